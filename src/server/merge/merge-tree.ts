/**
 * Which results are merged with which. They arrive in input order, and each is merged exactly once, with its
 * neighbours, as soon as there are enough of them. The same results always give the same merges, so a run that is
 * continued finds those that it has made. It holds at most `FAN_IN` nodes for each level of the tree.
 */

/** Few enough for any command line, and for a command that opens all its inputs at once. */
export const FAN_IN = 32;

export class MergeTree<Node> {
  readonly #maxBytes: number;
  readonly #merge: (children: Node[]) => Node;
  /** A higher level has earlier results. */
  #levels: Node[][] = [];
  #bytes = 0;
  #isOver = false;
  readonly #parts: Node[] = [];

  /** A part's results add up to at most `maxBytes`, unless it has only one. */
  constructor(maxBytes: number, merge: (children: Node[]) => Node) {
    this.#maxBytes = maxBytes;
    this.#merge = merge;
  }

  add(result: Node, bytes: number): void {
    if (this.#bytes + bytes > this.#maxBytes) {
      this.#isOver = true;
      this.#closePart();
    }
    this.#bytes += bytes;
    for (let level = 0, node: Node | undefined = result; node !== undefined; level++) {
      const nodes = (this.#levels[level] ??= []);
      node = nodes.push(node) === FAN_IN ? this.#merge(nodes.splice(0)) : undefined;
    }
  }

  /** `isSplit` if the results came to more than one part may hold. */
  finish(): { parts: Node[]; isSplit: boolean } {
    this.#closePart();
    return { parts: this.#parts, isSplit: this.#isOver };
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
