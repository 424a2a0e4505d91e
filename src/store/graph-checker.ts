/**
 * Refuses a graph that could not be run: one with a repeated id, an unknown id or a cycle. The ids and edges wait in a
 * scratch database, so they take no room on the heap.
 */
import { closest, distance } from 'fastest-levenshtein';
import { quoteId } from '../model/bytes.ts';
import { inputError } from '../model/errors.ts';
import type { TaskOptions } from '../model/resources.ts';
import { column, Database } from './engine/database.ts';

const ROWS_PER_STATEMENT = 4096;
const SHOWN_IDS = 8;
/** With more ids than this, none is suggested in place of an unknown one. */
const MAX_SUGGESTED_FROM = 100_000;
const [UNVISITED, ON_PATH, ACYCLIC] = [0, 1, 2];

/** Each edge, as `d.task` after `p.task`. The latter is null if no task has the id `a.value`. */
const EDGES = 'FROM graph_dependants d CROSS JOIN json_each(d.parents) a LEFT JOIN graph_ids p ON p.id = a.value';

/** Tasks are numbered from 0 as they are added. `line` is where a task was written. */
type Row = [task: number, line: number, value: string | string[]];

export class GraphChecker {
  readonly #formatPlace: (line: number) => string;
  #scratch: Database | undefined;
  #taskCount = 0;
  #edgeCount = 0;
  readonly #newIds: Row[] = [];
  readonly #newDependants: Row[] = [];

  constructor(formatPlace: (line: number) => string) {
    this.#formatPlace = formatPlace;
  }

  /** Whether any task comes after another. */
  get hasEdges(): boolean {
    return this.#edgeCount > 0;
  }

  add({ id, after }: TaskOptions, line: number): void {
    if (id !== undefined) this.#newIds.push([this.#taskCount, line, id]);
    if (after?.length) this.#newDependants.push([this.#taskCount, line, after]);
    this.#taskCount++;
    this.#edgeCount += after?.length ?? 0;
    if (this.#taskCount % ROWS_PER_STATEMENT === 0) this.checkIds();
  }

  /** Stores the tasks that have been added, and throws if an id is repeated. */
  checkIds(): void {
    const [ids, dependants] = [this.#newIds.splice(0), this.#newDependants.splice(0)];
    const rows = 'SELECT value ->> 0, value ->> 1, value ->> 2 FROM json_each(?)';
    if (dependants.length > 0) this.#database.run(`INSERT INTO graph_dependants ${rows}`, JSON.stringify(dependants));
    if (ids.length === 0) return;
    const inserted = this.#database.run(`INSERT OR IGNORE INTO graph_ids ${rows}`, JSON.stringify(ids));
    if (inserted === ids.length) return;
    const rest = 'FROM json_each(?) j CROSS JOIN graph_ids p ON p.id = j.value ->> 2 WHERE p.task != j.value ->> 0';
    const { id, line } = this.#readFirstId('p.id', 'j.value ->> 1', rest, JSON.stringify(ids));
    throw inputError(`${this.#formatPlace(line)}: two tasks have the id ${quoteId(id)}`, 'Give each its own, or none.');
  }

  /** Checks the whole graph, once every task has been added. */
  checkEdges(): void {
    this.checkIds();
    if (!this.hasEdges) return;
    const [backward, forward] = [column('sum(p.task < d.task)'), column('sum(p.task > d.task)')];
    const [summary] = this.#database.rows({ known: column('count(p.task)'), backward, forward }, EDGES);
    if (summary?.known !== this.#edgeCount) throw this.#unknownIdError();
    // Most graphs are written in order or in reverse, and such a graph has no cycle.
    if (Math.max(summary.backward, summary.forward) === this.#edgeCount) return;
    const cycle = findCycle(...this.#readEdges());
    if (cycle) throw this.#cycleError(cycle);
  }

  close(): void {
    this.#scratch?.close();
    this.#scratch = undefined;
  }

  /** An input without ids needs no database, so it is opened on first use. */
  get #database(): Database {
    if (this.#scratch) return this.#scratch;
    this.#scratch = new Database('', 'scratch');
    this.#scratch.exec('CREATE TABLE pool.graph_ids (task INTEGER, line INTEGER, id TEXT PRIMARY KEY) WITHOUT ROWID');
    this.#scratch.exec('CREATE TABLE pool.graph_dependants (task INTEGER PRIMARY KEY, line INTEGER, parents TEXT)');
    return this.#scratch;
  }

  #readEdges(): [starts: Uint32Array, parents: Uint32Array] {
    const [starts, parents] = [new Uint32Array(this.#taskCount + 1), new Uint32Array(this.#edgeCount)];
    const columns = { task: 'd.task', parents: 'json_group_array(p.task)' };
    const rest = `${EDGES} WHERE d.task >= ?1 AND d.task < ?1 + ${ROWS_PER_STATEMENT} GROUP BY d.task`;
    let [nextTask, edgeCount] = [0, 0];
    for (let first = 0; first < this.#taskCount; first += ROWS_PER_STATEMENT) {
      for (const row of this.#database.rows<{ task: number; parents: string }>(columns, rest, first)) {
        const own: number[] = JSON.parse(row.parents);
        starts.fill(edgeCount, nextTask, row.task + 1);
        parents.set(own, edgeCount);
        nextTask = row.task + 1;
        edgeCount += own.length;
      }
    }
    return [starts.fill(edgeCount, nextTask), parents];
  }

  #readFirstId(id: string, line: string, rest: string, ...values: string[]): { id: string; line: number } {
    const columns = { id: column<string>(id), line: column(line) };
    return this.#database.rows(columns, `${rest} LIMIT 1`, ...values)[0] ?? { id: '', line: 0 };
  }

  #unknownIdError(): Error {
    const { id, line } = this.#readFirstId('a.value', 'd.line', `${EDGES} WHERE p.task IS NULL`);
    const known = this.#database.list<string>('id', `FROM graph_ids LIMIT ${MAX_SUGGESTED_FROM + 1}`);
    const meant = known.length > 0 && known.length <= MAX_SUGGESTED_FROM ? closest(id, known) : undefined;
    return inputError(
      `${this.#formatPlace(line)}: it comes after ${quoteId(id)}, and no task has that id`,
      meant !== undefined && distance(meant, id) <= 2 ? `Did you mean ${quoteId(meant)}?` : undefined,
    );
  }

  #cycleError(cycle: Uint32Array): Error {
    const shown = [...cycle.subarray(0, SHOWN_IDS)];
    const columns = { task: column('task'), id: column<string>('id'), line: column('line') };
    const tasks = this.#database
      .rows(columns, 'FROM graph_ids WHERE task IN (SELECT value FROM json_each(?))', JSON.stringify(shown))
      .toSorted((a, b) => shown.indexOf(a.task) - shown.indexOf(b.task));
    const ids = tasks.map(({ id }) => quoteId(id));
    const path = [...ids, ...(cycle.length > SHOWN_IDS ? ['…'] : []), ids[0]].join(' after ');
    return inputError(`${this.#formatPlace(tasks[0]?.line ?? 0)}: the tasks wait for each other in a cycle: ${path}`);
  }
}

/**
 * The tasks of a cycle, each of which comes after the next. The parents of a task are those from `starts[task]` up to
 * `starts[task + 1]`. The search is depth first, with a stack of its own, since a chain may be millions long.
 */
function findCycle(starts: Uint32Array, parents: Uint32Array): Uint32Array | undefined {
  const states = new Uint8Array(starts.length - 1);
  const [path, nextEdges] = [new Uint32Array(states.length), starts.slice()];
  for (let root = 0; root < states.length; root++) {
    path[0] = root;
    for (let depth = 0; depth >= 0; ) {
      const task = path[depth] ?? 0;
      const edge = nextEdges[task] ?? 0;
      const isExhausted = edge === starts[task + 1];
      states[task] = isExhausted ? ACYCLIC : ON_PATH;
      if (isExhausted) {
        depth--;
        continue;
      }
      nextEdges[task] = edge + 1;
      const parent = parents[edge] ?? 0;
      if (states[parent] === ON_PATH) return path.subarray(path.indexOf(parent), depth + 1);
      if (states[parent] !== UNVISITED) continue;
      depth++;
      path[depth] = parent;
    }
  }
  return undefined;
}
