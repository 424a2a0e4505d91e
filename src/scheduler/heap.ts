/** A queue that gives its items in a stated order. It can stand in for a `Deque`. */
export class Heap<T> {
  #items: T[] = [];
  readonly #precedes: (a: T, b: T) => boolean;

  constructor(precedes: (a: T, b: T) => boolean) {
    this.#precedes = precedes;
  }

  get length(): number {
    return this.#items.length;
  }

  push(item: T): void {
    const items = this.#items;
    let at = items.length;
    for (let parent; at > 0 && (parent = items[(at - 1) >> 1]) && this.#precedes(item, parent); at = (at - 1) >> 1)
      items[at] = parent;
    items[at] = item;
  }

  unshift(item: T): void {
    this.push(item);
  }

  /** Exact for the first item, and for the others only roughly in order. */
  at(index: number): T | undefined {
    return this.#items[index];
  }

  shift(): T | undefined {
    const items = this.#items;
    const [first] = items;
    const last = items.pop();
    if (last === undefined || items.length === 0) return first;
    let at = 0;
    for (;;) {
      const [left, right] = [items[2 * at + 1], items[2 * at + 2]];
      const child = left && right && this.#precedes(right, left) ? right : left;
      if (!child || !this.#precedes(child, last)) break;
      items[at] = child;
      at = 2 * at + (child === left ? 1 : 2);
    }
    items[at] = last;
    return first;
  }
}
