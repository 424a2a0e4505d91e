/** A queue that is cheap at both ends, whatever its length. */
export class Deque<T> {
  /** The front, reversed, so that both halves grow and shrink at their ends. */
  #front: T[] = [];
  #back: T[] = [];

  get length(): number {
    return this.#front.length + this.#back.length;
  }

  push(item: T): void {
    this.#back.push(item);
  }

  unshift(item: T): void {
    this.#front.push(item);
  }

  at(index: number): T | undefined {
    const { length } = this.#front;
    return index < length ? this.#front[length - 1 - index] : this.#back[index - length];
  }

  shift(): T | undefined {
    if (this.#front.length === 0) [this.#front, this.#back] = [this.#back.toReversed(), []];
    return this.#front.pop();
  }

  /** The items among the first `depth` that match. */
  peek(depth: number, matches: (item: T) => boolean): T[] {
    const found: T[] = [];
    for (let index = 0; index < Math.min(depth, this.length); index++) {
      const item = this.at(index);
      if (item !== undefined && matches(item)) found.push(item);
    }
    return found;
  }

  /** Removes and returns the first item that matches, looking no deeper than `depth`. */
  take(matches: (item: T) => boolean, depth = Infinity): T | undefined {
    const passed: T[] = [];
    let found: T | undefined;
    while (found === undefined && passed.length < depth) {
      const item = this.shift();
      if (item === undefined) break;
      if (matches(item)) found = item;
      else passed.push(item);
    }
    for (const item of passed.toReversed()) this.unshift(item);
    return found;
  }
}
