/**
 * The merge tree decides which results are merged with which. Results arrive in input order, and each is merged exactly
 * once, with its neighbours, as soon as there are enough of them. The same results always give the same merges, so a
 * continued run finds those that it has made. The tree holds at most `FAN_IN` nodes for each of its levels.
 */

/** This many inputs fit any command line, and a command can open them all at once. */
export const FAN_IN = 32;

export class MergeTree<Node> {
  readonly #maxBytes: number;
  readonly #merge: (children: Node[]) => Node;
  /** A higher level has earlier results. */
  #levels: Node[][] = [];
  #bytes = 0;
  #isSplit = false;
  readonly #parts: Node[] = [];

  /** A part's results add up to at most `maxBytes`, unless it has only one. */
  constructor(maxBytes: number, merge: (children: Node[]) => Node) {
    this.#maxBytes = maxBytes;
    this.#merge = merge;
  }

  add(result: Node, bytes: number): void {
    if (this.#bytes + bytes > this.#maxBytes) {
      this.#isSplit = true;
      this.#closePart();
    }
    this.#bytes += bytes;
    for (let level = 0, node: Node | undefined = result; node !== undefined; level++) {
      const nodes = (this.#levels[level] ??= []);
      nodes.push(node);
      node = nodes.length === FAN_IN ? this.#merge(nodes.splice(0)) : undefined;
    }
  }

  /** `isSplit` is true if the results came to more bytes than one part may hold. */
  finish(): { parts: Node[]; isSplit: boolean } {
    this.#closePart();
    return { parts: this.#parts, isSplit: this.#isSplit };
  }

  /** Even a lone result goes through the command, which may change its form. */
  #closePart(): void {
    const isLone = this.#levels.length === 1 && this.#levels[0]?.length === 1;
    let rest: Node[] = [];
    for (const nodes of this.#levels)
      rest = [...nodes, ...(nodes.length + rest.length > FAN_IN ? [this.#merge(rest)] : rest)];
    this.#parts.push(...(rest.length > 1 || isLone ? [this.#merge(rest)] : rest));
    this.#levels = [];
    this.#bytes = 0;
  }
}
