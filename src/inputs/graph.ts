/** The ids of a run's tasks, and which come after which. A graph that could not be run is refused. */
import { getHeapStatistics } from 'node:v8';
import { closest, distance } from 'fastest-levenshtein';
import { printable } from '../model/bytes.ts';
import { inputError } from '../model/errors.ts';
import type { TaskOptions } from '../model/resources.ts';
import { formatBytes } from '../model/units.ts';
import { MAX_NODES, tooManyNodes } from './graph-size.ts';

const SHOWN_IDS = 8;
const MAX_SUGGESTED_FROM = 100_000;
/** V8 gives up on a heap that stays fuller than this. */
const USABLE_HEAP = 0.8;
const STRING_BYTES = 20;
const BEYOND_LATIN = /[\u0100-\uffff]/;
const MAP_PLACE_BYTES = 28;

/** Who has an id: nobody yet, a task that comes after no other, or from `DEPENDANT` on, that one of the dependants. */
const [NOBODY, ROOT, DEPENDANT] = [0, 1, 2];
const [UNSEEN, OPEN, SOUND] = [0, 1, 2];

const quoted = (id: string): string => `"${printable(id)}"`;

/** A list of whole numbers, off the heap. */
class Numbers {
  #values = new Uint32Array(16);
  length = 0;

  get(index: number): number {
    return this.#values[index] ?? 0;
  }

  set(index: number, value: number): void {
    this.#values[index] = value;
  }

  push(value: number): void {
    if (this.length === this.#values.length) {
      const longer = new Uint32Array(2 * this.length);
      longer.set(this.#values);
      this.#values = longer;
    }
    this.#values[this.length++] = value;
  }
}

/** Only the text of each id is on the heap, and only once, so edges cost it nothing. */
export class Graph {
  readonly #placeOf: (at: number) => string;
  readonly #heapLimit = getHeapStatistics().heap_size_limit;
  /** Every id that has been named, numbered in that order. */
  readonly #ids = new Map<string, number>();
  #idBytes = 0;
  /** By id. */
  readonly #owners = new Numbers();
  /** By dependant, which is a task that comes after another: where it was written, and where its edges end. */
  readonly #places = new Numbers();
  readonly #ends = new Numbers();
  /** The ids that each dependant comes after. */
  readonly #edges = new Numbers();

  /** `placeOf` says in words where a task was written. */
  constructor(placeOf: (at: number) => string) {
    this.#placeOf = placeOf;
  }

  add({ id, after = [] }: TaskOptions, at: number): void {
    if (id !== undefined) {
      const number = this.#numberOf(id, at);
      if (this.#owners.get(number) !== NOBODY)
        throw inputError(`${this.#placeOf(at)}: two tasks have the id ${quoted(id)}`, 'Give each its own, or none.');
      this.#owners.set(number, after.length > 0 ? DEPENDANT + this.#places.length : ROOT);
    }
    if (after.length === 0) return;
    if (this.#places.length === MAX_NODES) throw tooManyNodes(this.#placeOf(at));
    for (const parent of after) this.#edges.push(this.#numberOf(parent, at));
    this.#places.push(at);
    this.#ends.push(this.#edges.length);
  }

  /** Once all tasks have been added. */
  check(): void {
    const count = this.#places.length;
    for (let dependant = 0, edge = 0; dependant < count; dependant++)
      for (; edge < this.#ends.get(dependant); edge++)
        if (this.#ownerAt(edge) === NOBODY) throw this.#unknown(dependant, edge);

    // Depth first, with a stack of its own, since a chain may be long. `next` is the edge that each step takes next.
    const states = new Uint8Array(count);
    const [path, next] = [new Uint32Array(count), new Uint32Array(count)];
    let top = -1;
    const enter = (dependant: number): void => {
      states[dependant] = OPEN;
      path[++top] = dependant;
      next[top] = dependant === 0 ? 0 : this.#ends.get(dependant - 1);
    };
    for (let start = 0; start < count; start++) {
      if (states[start] === UNSEEN) enter(start);
      while (top >= 0) {
        const [dependant = 0, edge = 0] = [path[top], next[top]];
        if (edge === this.#ends.get(dependant)) {
          states[dependant] = SOUND;
          top--;
          continue;
        }
        next[top] = edge + 1;
        const parent = this.#ownerAt(edge) - DEPENDANT;
        if (parent < 0) continue;
        if (states[parent] === OPEN) throw this.#cycle(parent, next.subarray(path.indexOf(parent), top + 1));
        if (states[parent] === UNSEEN) enter(parent);
      }
    }
  }

  #numberOf(id: string, at: number): number {
    const known = this.#ids.get(id);
    if (known !== undefined) return known;
    const { size } = this.#ids;
    if (size === MAX_NODES) throw tooManyNodes(this.#placeOf(at));
    this.#idBytes += STRING_BYTES + id.length * (BEYOND_LATIN.test(id) ? 2 : 1);
    // A full Map makes twice as many places, before it lets go of the old ones.
    const places = 2 ** Math.ceil(Math.log2(size));
    if (this.#idBytes + MAP_PLACE_BYTES * places * (size === places ? 3 : 1) > USABLE_HEAP * this.#heapLimit)
      throw inputError(
        `${this.#placeOf(at)}: the ids are too many to check in Node's heap of ${formatBytes(this.#heapLimit)}`,
        'Raise that with NODE_OPTIONS=--max-old-space-size=MEGABYTES.',
      );
    this.#ids.set(id, size);
    this.#owners.push(NOBODY);
    return size;
  }

  #ownerAt(edge: number): number {
    return this.#owners.get(this.#edges.get(edge));
  }

  #idAt(edge: number): string {
    const wanted = this.#edges.get(edge);
    for (const [id, number] of this.#ids) if (number === wanted) return id;
    return '';
  }

  #unknown(dependant: number, edge: number): Error {
    const unknown = this.#idAt(edge);
    const named = this.#ids.size <= MAX_SUGGESTED_FROM ? [...this.#ids.keys()] : [];
    const owned = named.filter((_id, number) => this.#owners.get(number) !== NOBODY);
    const meant = owned.length > 0 ? closest(unknown, owned) : undefined;
    return inputError(
      `${this.#placeOf(this.#places.get(dependant))}: it comes after ${quoted(unknown)}, and no task has that id`,
      meant !== undefined && distance(meant, unknown) <= 2 ? `Did you mean ${quoted(meant)}?` : undefined,
    );
  }

  /** Each of `nexts` is one past an edge of the cycle, the last of which leads back to `first`. */
  #cycle(first: number, nexts: Uint32Array): Error {
    const idBefore = (next = 0): string => quoted(this.#idAt(next - 1));
    const own = idBefore(nexts.at(-1));
    const others = Array.from(nexts.subarray(0, Math.min(SHOWN_IDS, nexts.length) - 1), (next) => idBefore(next));
    const ids = [own, ...others, ...(nexts.length > SHOWN_IDS ? ['…'] : []), own];
    return inputError(
      `${this.#placeOf(this.#places.get(first))}: the tasks wait for each other in a cycle: ${ids.join(' after ')}`,
    );
  }
}
