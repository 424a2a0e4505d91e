/**
 * Holds the tasks that come after unfinished ones, each with its edges and a count of its unmet dependencies, so that
 * the coordinator's memory does not grow with them. A task stays until the scheduler has room for it.
 *
 * The tables are temporary. They follow from `tasks`, and each coordinator fills them as it loads that table, so no
 * crash or repair can leave them out of step with it.
 */
import { quoteId } from '../../model/bytes.ts';
import { getOrInsert } from '../../model/maps.ts';
import { classifyRequest } from '../../model/resources.ts';
import type { OpenTask, ReleasedTasks, RunId, SettledTask, StoredTaskState } from '../../model/run.ts';
import { column, type Database, type RowFrom, type SqlValue } from '../engine/database.ts';
import { pageLength } from '../read/store-reader.ts';
import { OPEN_TASK, parseTaskOptions } from './task-loader.ts';

/** `kind` is the resource class. A task to be skipped has `SKIP` there, an `error`, and as `cause` the id at fault. */
const TABLES = `CREATE TEMP TABLE IF NOT EXISTS blocked_tasks (
    run INTEGER, task INTEGER, unmet INTEGER, kind TEXT, lateness NUMERIC, rank INTEGER, error TEXT, cause TEXT,
    PRIMARY KEY (run, task)
  ) WITHOUT ROWID;
  CREATE INDEX IF NOT EXISTS temp.unblocked_tasks ON blocked_tasks (run, kind, lateness, rank) WHERE unmet = 0;
  CREATE TEMP TABLE IF NOT EXISTS edges (run INTEGER, parent INTEGER, child INTEGER, PRIMARY KEY (run, parent, child)) WITHOUT ROWID`;
const SKIP = 'skip';

/** A release follows about this many edges, and leaves the rest to the next, so that no turn takes long. */
const ROWS_PER_RELEASE = 16_384;
/** A round of statements takes about as long as this many rows. */
const ROWS_PER_ROUND = 16;

/** Why the tasks that come after a task are skipped. The `cause` is that task itself, unless it is given. */
interface Failure {
  why: string;
  cause?: string;
}

/** A blocked task's row, after some of its edges have been followed. */
interface Child {
  task: number;
  unmet: number;
  kind: string;
  error?: string;
  cause?: string;
}

const EDGE = {
  parent: column('e.parent'),
  child: column('e.child'),
  /** These two are the child's, and null if it has been skipped. */
  unmet: column<number | null>('b.unmet'),
  kind: column<string | null>('b.kind'),
};
const PARENT = { id: column<string>('j.value'), task: column('t.task'), state: column<StoredTaskState>('t.state') };
const FREED_TASK = { ...OPEN_TASK, state: PARENT.state };
const UNBLOCKED_TASK = { ...FREED_TASK, error: column<string>('b.error'), cause: column<string>('b.cause') };
type FreedTask = RowFrom<typeof FREED_TASK>;
type UnblockedTask = RowFrom<typeof UNBLOCKED_TASK>;
type RoomQuery = (kind: string) => number;

const formatSkipError = (parent: string, why: string): string => `it comes after ${quoteId(parent)}, which ${why}`;

export class BlockedTasks {
  /** How many tasks have unmet dependencies or are yet to be skipped. */
  count = 0;
  /** By kind, how many tasks are free to run and have not been released. */
  readonly unblocked = new Map<string, number>();
  readonly #database: Database;
  readonly #run: RunId;
  #hasTables = false;
  #skipCount = 0;
  /** The tasks that have an outcome, and whose edges are yet to be followed, with null for one that is done. */
  readonly #settled = new Map<number, Failure | null>();
  /** The edges of the first of those have been followed as far as this child. */
  #lastChild = 0;
  #longestPage = 1;

  constructor(database: Database, run: RunId) {
    this.#database = database;
    this.#run = run;
  }

  /** Whether `release` has work left over from its last call. */
  get isBehind(): boolean {
    return this.#settled.size + this.#skipCount > 0;
  }

  /** Keeps the tasks that cannot run yet, and returns the others. The run's tasks are those at positions before `end`. */
  block(tasks: OpenTask[], end: number, isExempt: (task: number) => boolean): OpenTask[] {
    if (!tasks.some(({ taskOptions }) => taskOptions?.after)) return tasks;
    const parentIds = tasks.flatMap(({ taskOptions }) => taskOptions?.after ?? []);
    const parents = this.#findParents(parentIds, end);
    const free: OpenTask[] = [];
    const [rows, edges]: [SqlValue[][], SqlValue[][]] = [[], []];
    for (const open of tasks) {
      const { task, rank, taskOptions = {} } = open;
      const unmet = taskOptions.after?.filter((id) => parents.get(id)?.state !== 'done') ?? [];
      const failed = unmet.find((id) => parents.get(id)?.state !== 'waiting');
      if (unmet.length === 0 || isExempt(task)) {
        free.push(open);
      } else if (failed === undefined) {
        rows.push([task, unmet.length, classifyRequest(taskOptions), 0 - (taskOptions.priority ?? 0), rank]);
        for (const id of unmet) edges.push([parents.get(id)?.task ?? 0, task]);
      } else {
        const state = parents.get(failed)?.state;
        const why = state === 'failed' ? 'failed' : state ? `was ${state}` : 'is missing: the input was cut off';
        rows.push([task, 0, SKIP, 0, rank, formatSkipError(failed, why), failed]);
        this.#skipCount++;
      }
    }
    if (rows.length === 0) return free;
    if (!this.#hasTables) {
      this.#database.exec(TABLES);
      this.#hasTables = true;
      this.#longestPage = pageLength(this.#database, this.#run, ROWS_PER_RELEASE);
      this.clear();
    }
    this.#insert('blocked_tasks', 7, rows);
    this.#insert('edges', 2, edges);
    this.count += rows.length;
    return free;
  }

  /**
   * Follows the edges of tasks that have just got an outcome. It gives the tasks that are skipped because of them, and
   * for each kind as many that are free to run as `roomFor` allows, in order of execution.
   *
   * `isIdle` says that the run has no other open task, so that only a cycle could keep the blocked ones waiting.
   */
  release(settled: SettledTask[], isIdle: boolean, roomFor: RoomQuery): ReleasedTasks {
    for (const { task, state } of settled)
      this.#settled.set(task, state === 'done' ? null : { why: state === 'skipped' ? 'was skipped' : 'failed' });
    if (isIdle && !this.isBehind && this.unblocked.size === 0) this.#breakCycles();
    const ready: FreedTask[] = [];
    const skipped: UnblockedTask[] = [];
    for (let budget = ROWS_PER_RELEASE; budget > 0 && this.isBehind; budget -= ROWS_PER_ROUND) {
      if (this.#settled.size > 0) {
        const { edgeCount, children } = this.#followEdges(budget);
        ready.push(...this.#updateChildren(children, roomFor));
        budget -= edgeCount;
        continue;
      }
      const page = this.#take(SKIP, budget);
      this.#skipCount -= page.length;
      this.count -= page.length;
      for (const task of page) {
        this.#settled.set(task.task, { why: `was skipped because of ${quoteId(task.cause)}`, cause: task.cause });
        skipped.push(task);
        // A long input counts for more, since all of these tasks are in memory at once.
        budget -= 1 + Math.floor(task.input.length / 1024);
      }
    }
    for (const kind of this.unblocked.keys()) {
      const room = roomFor(kind);
      const page = room > 0 ? this.#take(kind, room) : [];
      this.#countReleased(kind, page.length);
      ready.push(...page);
    }
    // A lost attempt of an adopted task may have reported its success while the task was blocked.
    const isOpen = ({ state }: FreedTask): boolean => state === 'waiting';
    return { ready: ready.filter(isOpen), skipped: skipped.filter(isOpen), blockedCount: this.count };
  }

  /** Lets go of any of these tasks that it holds, and gives their numbers. None of them may have been released. */
  remove(tasks: number[]): number[] {
    if (!this.#hasTables) return [];
    const rest = 'FROM blocked_tasks WHERE run = ? AND task IN (SELECT value FROM json_each(?))';
    const columns = { task: column('task'), unmet: column('unmet'), kind: column<string>('kind') };
    const rows = this.#database.rows(columns, rest, this.#run, JSON.stringify(tasks));
    this.#database.run(`DELETE ${rest}`, this.#run, JSON.stringify(tasks));
    for (const { unmet, kind } of rows) {
      if (kind === SKIP) this.#skipCount--;
      if (kind === SKIP || unmet > 0) this.count--;
      else this.#countReleased(kind, 1);
    }
    return rows.map(({ task }) => task);
  }

  /** Those of the ids whose tasks are not done. */
  findUnmet(ids: string[], end: number): string[] {
    const parents = this.#findParents(ids, end);
    return ids.filter((id) => parents.get(id)?.state !== 'done');
  }

  /** Frees the run's rows, for a store that outlives the run. */
  clear(): void {
    if (!this.#hasTables) return;
    for (const table of ['blocked_tasks', 'edges']) this.#database.run(`DELETE FROM ${table} WHERE run = ?`, this.#run);
  }

  #countReleased(kind: string, count: number): void {
    const left = (this.unblocked.get(kind) ?? 0) - count;
    if (left > 0) this.unblocked.set(kind, left);
    else this.unblocked.delete(kind);
  }

  #findParents(ids: string[], end: number): Map<string, RowFrom<typeof PARENT>> {
    if (ids.length === 0) return new Map();
    // After an input that was cut off, an id may be there twice. The later reading has the lower positions.
    const rest = `FROM json_each(?) j CROSS JOIN tasks t INDEXED BY tasks_by_id ON t.run = ? AND t.id = j.value
      WHERE t.position < ? ORDER BY t.position DESC`;
    const found = this.#database.rows(PARENT, rest, JSON.stringify([...new Set(ids)]), this.#run, end);
    return new Map(found.map((parent) => [parent.id, parent]));
  }

  #insert(table: string, width: number, rows: SqlValue[][]): void {
    const cells = Array.from({ length: width }, (_, index) => `value ->> ${index}`).join();
    this.#database.run(`INSERT INTO ${table} SELECT ?, ${cells} FROM json_each(?)`, this.#run, JSON.stringify(rows));
  }

  /** Follows up to `most` edges of the settled tasks, and works out the new rows of the tasks that they lead to. */
  #followEdges(most: number): { edgeCount: number; children: Child[] } {
    const rest = `FROM json_each(?1) j CROSS JOIN edges e ON e.run = ?2 AND e.parent = j.value AND e.child > iif(j.key = 0, ?4, 0)
      LEFT JOIN blocked_tasks b ON b.run = ?2 AND b.task = e.child LIMIT ?3`;
    const parents = JSON.stringify([...this.#settled.keys()]);
    const edges = this.#database.rows(EDGE, rest, parents, this.#run, most, this.#lastChild);
    const children = new Map<number, Child>();
    const parentIds = new Map<number, string>();
    for (const { parent, child, unmet, kind } of edges) {
      const task = children.get(child) ?? { task: child, unmet: unmet ?? 0, kind: kind ?? SKIP };
      if (task.unmet === 0) continue;
      children.set(child, task);
      const failure = this.#settled.get(parent);
      if (failure) {
        const id = getOrInsert(parentIds, parent, () => this.#readId(parent));
        const error = formatSkipError(id, failure.why);
        Object.assign(task, { unmet: 0, kind: SKIP, error, cause: failure.cause ?? id });
        this.#skipCount++;
      } else {
        task.unmet--;
      }
    }
    const last = edges.length === most ? edges.at(-1) : undefined;
    this.#lastChild = last?.child ?? 0;
    for (const parent of this.#settled.keys()) {
      if (parent === last?.parent) break;
      this.#settled.delete(parent);
    }
    return { edgeCount: edges.length, children: [...children.values()] };
  }

  /**
   * Stores the rows. Usually the scheduler has room for the tasks that have been freed, and they are returned instead,
   * which saves two writes. Their old rows do no harm, since no edge that is yet to be followed leads to them.
   */
  #updateChildren(children: Child[], roomFor: RoomQuery): FreedTask[] {
    const isFreed = ({ unmet, kind }: Child): boolean => unmet === 0 && kind !== SKIP;
    const freed = children.filter(isFreed);
    this.count -= freed.length;
    const fit =
      this.unblocked.size === 0 &&
      freed.every(({ kind }) => freed.length <= Math.min(roomFor(kind), this.#longestPage));
    const stored = fit ? children.filter((child) => !isFreed(child)) : children;
    this.#database.runForRows(
      `UPDATE blocked_tasks SET unmet = column3, kind = column4, error = column5, cause = column6
       FROM (VALUES ?) WHERE run = column1 AND task = column2`,
      stored.map(({ task, unmet, kind, error = null, cause = null }) => [this.#run, task, unmet, kind, error, cause]),
    );
    if (!fit) for (const { kind } of freed) this.unblocked.set(kind, (this.unblocked.get(kind) ?? 0) + 1);
    if (!fit || freed.length === 0) return [];
    const rest = 'FROM json_each(?) j CROSS JOIN tasks t ON t.run = ? AND t.task = j.value';
    const numbers = JSON.stringify(freed.map(({ task }) => task));
    const tasks = parseTaskOptions(this.#database.rows<FreedTask>(FREED_TASK, rest, numbers, this.#run));
    return tasks.toSorted((a, b) => a.rank - b.rank);
  }

  #readId(task: number): string {
    return String(this.#database.value('SELECT id FROM tasks WHERE run = ? AND task = ?', this.#run, task));
  }

  /** Removes the first tasks of a kind that have no unmet dependency. */
  #take(kind: string, most: number): UnblockedTask[] {
    const rest = `FROM blocked_tasks b INDEXED BY unblocked_tasks CROSS JOIN tasks t ON t.run = b.run AND t.task = b.task
      WHERE b.run = ? AND b.kind = ? AND b.unmet = 0 ORDER BY b.lateness, b.rank LIMIT ?`;
    const limit = Math.min(most, this.#longestPage);
    const tasks = parseTaskOptions(this.#database.rows<UnblockedTask>(UNBLOCKED_TASK, rest, this.#run, kind, limit));
    const sql = 'DELETE FROM blocked_tasks WHERE run = ? AND task IN (SELECT value FROM json_each(?))';
    this.#database.run(sql, this.#run, JSON.stringify(tasks.map(({ task }) => task)));
    return tasks;
  }

  /** An input that was cut off leaves some tasks as they were listed before, and the two graphs together may have a cycle. */
  #breakCycles(): void {
    const rest = `FROM edges e CROSS JOIN blocked_tasks b ON b.run = e.run AND b.task = e.child
      CROSS JOIN tasks t ON t.run = e.run AND t.task = e.parent
      WHERE e.run = ? AND t.state = 'waiting' GROUP BY e.parent LIMIT ${ROWS_PER_RELEASE}`;
    for (const parent of this.#database.list<number>('parent', rest, this.#run))
      this.#settled.set(parent, { why: 'can never start' });
  }
}
