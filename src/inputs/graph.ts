/** The ids of a run's tasks, and which come after which. A graph that could not be run is refused. */
import { closest, distance } from 'fastest-levenshtein';
import { printable } from '../model/bytes.ts';
import { inputError } from '../model/errors.ts';
import type { Terms } from '../model/wants.ts';
import { MAX_NODES, tooManyNodes } from './graph-size.ts';

const SHOWN_IDS = 8;
const MAX_SUGGESTED_FROM = 100_000;

interface Node {
  id: string | undefined;
  after: string[];
  place: string;
}

const quoted = (id: string): string => `"${printable(id)}"`;

export class Graph {
  /** Null for a task that comes after no other. */
  readonly #byId = new Map<string, Node | null>();
  readonly #dependants: Node[] = [];

  /** `place` says where the task was written. */
  add({ id, after = [] }: Terms, place: () => string): void {
    const node = after.length > 0 ? { id, after, place: place() } : null;
    if ((id !== undefined && this.#byId.size === MAX_NODES) || (node && this.#dependants.length === MAX_NODES))
      throw tooManyNodes(place());
    if (node) this.#dependants.push(node);
    if (id === undefined) return;
    if (this.#byId.has(id))
      throw inputError(`${place()}: two tasks have the id ${quoted(id)}`, 'Give each its own, or none.');
    this.#byId.set(id, node);
  }

  /** Once all tasks have been added. */
  check(): void {
    for (const { after, place } of this.#dependants) {
      const unknown = after.find((id) => !this.#byId.has(id));
      if (unknown === undefined) continue;
      const meant = this.#byId.size <= MAX_SUGGESTED_FROM ? closest(unknown, [...this.#byId.keys()]) : undefined;
      const hint = meant !== undefined && distance(meant, unknown) <= 2 ? `Did you mean ${quoted(meant)}?` : undefined;
      throw inputError(`${place}: it comes after ${quoted(unknown)}, and no task has that id`, hint);
    }
    const states = new Map<Node, 'open' | 'sound'>();
    for (const node of this.#dependants) if (!states.has(node)) this.#walk(node, states);
  }

  /** Depth first, with a stack of its own, since a chain may be long. */
  #walk(start: Node, states: Map<Node, 'open' | 'sound'>): void {
    const path = [{ node: start, next: 0 }];
    states.set(start, 'open');
    for (let top = path.at(-1); top; top = path.at(-1)) {
      const id = top.node.after[top.next++];
      const node = id === undefined ? undefined : this.#byId.get(id);
      if (id === undefined) {
        states.set(top.node, 'sound');
        path.pop();
      } else if (node && states.get(node) === 'open') {
        const ids = path.slice(path.findIndex((step) => step.node === node)).map((step) => quoted(step.node.id ?? ''));
        const shown = ids.length > SHOWN_IDS ? [...ids.slice(0, SHOWN_IDS), '…'] : ids;
        throw inputError(
          `${node.place}: the tasks wait for each other in a cycle: ${[...shown, quoted(id)].join(' after ')}`,
        );
      } else if (node && !states.has(node)) {
        states.set(node, 'open');
        path.push({ node, next: 0 });
      }
    }
  }
}
