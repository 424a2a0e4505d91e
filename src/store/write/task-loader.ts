/**
 * The loader reads a run's waiting tasks in order of execution, each once. Each resource class is read on its own, so
 * that a million tasks which wait for one size of worker do not hide those that another could run.
 */
import type { Input } from '../../model/input.ts';
import { getOrInsert } from '../../model/maps.ts';
import { classifyRequest, hasPriorities } from '../../model/resources.ts';
import type { OpenTask, RunId } from '../../model/run.ts';
import { type Columns, column, type Database } from '../engine/database.ts';
import { pageLength } from '../read/store-reader.ts';

export const OPEN_TASK: Columns<OpenTask> = {
  task: 't.task',
  input: 't.input',
  affinity: 't.affinity',
  rank: 't.rank',
  taskOptions: 't.terms',
  attempts: 't.attempts',
  failures: 't.failures',
  losses: 't.losses',
};
const MAX_PASSED_THROUGH_BATCHES = 8;

/** A task's options come out of its row as JSON text. */
export function parseTaskOptions<Row extends OpenTask>(rows: Row[]): Row[] {
  for (const row of rows)
    row.taskOptions = typeof row.taskOptions === 'string' ? JSON.parse(row.taskOptions) : undefined;
  return rows;
}

interface Cursor {
  /** These three are of the last task that was read. Lateness is the negative of priority. */
  lateness: number;
  rank: number;
  task: number;
  /** These tasks were added after the cursor had passed their priority. */
  missed: number[];
  hasMore: boolean;
  /** This many are still to be read. It is not kept for the default class, which has the rest. */
  count: number;
}

/** The run's tasks are those at positions before `end`. With `ranksArePositions`, so are their ranks. */
interface Bounds {
  end: number;
  ranksArePositions: boolean;
}

export class TaskLoader {
  readonly #database: Database;
  readonly #run: RunId;
  readonly #cursors = new Map<string, Cursor>();
  /** Every waiting task of the default class before this position has been loaded, or is in `#passedThrough`. */
  #caughtUpTo: number | undefined;
  readonly #passedThrough: { position: number; task: number; inputs: Input[] }[] = [];

  /** With `firstPosition` the loader is told of each task as it is added. With `end` it finds them in the store. */
  constructor(database: Database, run: RunId, start: { firstPosition: number } | { end: number }) {
    this.#database = database;
    this.#run = run;
    if ('firstPosition' in start) {
      this.#caughtUpTo = start.firstPosition;
      return;
    }
    this.#cursorFor('').hasMore = true;
    const rest = `FROM tasks INDEXED BY waiting_tasks WHERE run = ? AND state = 'waiting' AND kind > '' AND position < ? GROUP BY kind`;
    const columns = { resourceClass: column<string>('kind'), count: column('count(*)') };
    for (const { resourceClass, count } of database.rows(columns, rest, run, start.end))
      Object.assign(this.#cursorFor(resourceClass), { count, hasMore: true });
  }

  /** Gives the resource classes of which the store may have more waiting tasks, with how many. */
  get backlog(): Map<string, number> {
    const unread = [...this.#cursors].filter(([, { hasMore }]) => hasMore);
    return new Map(unread.map(([resourceClass, { count }]) => [resourceClass, count]));
  }

  noteAdded(resourceClass: string, task: number, priority = 0): void {
    const cursor = this.#cursorFor(resourceClass);
    cursor.hasMore = true;
    if (resourceClass !== '') cursor.count++;
    if (-priority < cursor.lateness) cursor.missed.push(task);
  }

  /** New tasks without options go to the scheduler without being read back, if it has caught up. */
  noteAppended(position: number, task: number, inputs: Input[]): void {
    this.#cursorFor('').hasMore = true;
    if (this.#caughtUpTo !== position || this.#passedThrough.length >= MAX_PASSED_THROUGH_BATCHES) return;
    this.#passedThrough.push({ position, task, inputs });
    this.#caughtUpTo = position + inputs.length;
  }

  load(resourceClass: string, most: number, bounds: Bounds): OpenTask[] {
    const cursor = this.#cursorFor(resourceClass);
    const batch = resourceClass === '' ? this.#passedThrough.shift() : undefined;
    const tasks = batch
      ? batch.inputs.map((input, index) => ({
          task: batch.task + index,
          input,
          affinity: null,
          rank: batch.position + index,
          taskOptions: undefined,
          attempts: 0,
          failures: 0,
          losses: 0,
        }))
      : this.#read(resourceClass, cursor, pageLength(this.#database, this.#run, most), bounds);
    const last = batch && tasks.at(-1);
    if (last)
      Object.assign(cursor, { lateness: 0, rank: last.rank, task: last.task, hasMore: last.rank + 1 < bounds.end });
    cursor.count = cursor.hasMore ? Math.max(0, cursor.count - tasks.length) : 0;
    return tasks;
  }

  /** Reads those of the tasks that wait, out of their order. They lack their inputs, and must be ended without running. */
  loadChosen(tasks: number[], wereLoaded: Set<number>): OpenTask[] {
    const chosen = this.#readWaiting(tasks, { ...OPEN_TASK, input: "''" });
    for (const { task, taskOptions } of chosen) {
      const cursor = this.#cursorFor(classifyRequest(taskOptions ?? {}));
      if (!wereLoaded.has(task)) cursor.count = Math.max(0, cursor.count - 1);
    }
    // The batches that were passed through would not show which of their tasks no longer wait.
    if (this.#passedThrough.length > 0) this.#caughtUpTo = undefined;
    this.#passedThrough.length = 0;
    return chosen;
  }

  #readWaiting(tasks: number[], columns = OPEN_TASK): OpenTask[] {
    const rest = "FROM json_each(?) j CROSS JOIN tasks t ON t.run = ? AND t.task = j.value WHERE t.state = 'waiting'";
    return parseTaskOptions(this.#database.rows<OpenTask>(columns, rest, JSON.stringify(tasks), this.#run));
  }

  #cursorFor(resourceClass: string): Cursor {
    const first = Number.MIN_SAFE_INTEGER;
    const create = (): Cursor => ({ lateness: first, rank: first, task: 0, missed: [], hasMore: false, count: 0 });
    return getOrInsert(this.#cursors, resourceClass, create);
  }

  #read(resourceClass: string, cursor: Cursor, limit: number, { end, ranksArePositions }: Bounds): OpenTask[] {
    if (cursor.missed.length > 0) return this.#readWaiting(cursor.missed.splice(0, limit));
    // Without a bound on the rank, each load would look through all the waiting tasks of the input's last reading.
    const endRank = ranksArePositions ? end : Number.MAX_SAFE_INTEGER;
    const [beyond, ...values] = hasPriorities(resourceClass)
      ? ['(lateness, rank, task) > (?, ?, ?)', cursor.lateness, cursor.rank, cursor.task]
      : ['lateness = 0 AND (rank, task) > (?, ?) AND rank < ?', cursor.rank, cursor.task, endRank];
    const rest = `FROM tasks t INDEXED BY waiting_tasks WHERE run = ? AND state = 'waiting' AND kind = ? AND ${beyond}
      AND position < ? ORDER BY lateness, rank, task LIMIT ?`;
    const tasks = parseTaskOptions(
      this.#database.rows<OpenTask>(OPEN_TASK, rest, this.#run, resourceClass, ...values, end, limit),
    );
    const last = tasks.at(-1);
    if (last) Object.assign(cursor, { lateness: -(last.taskOptions?.priority ?? 0), rank: last.rank, task: last.task });
    cursor.hasMore = tasks.length === limit;
    if (!cursor.hasMore && resourceClass === '') this.#caughtUpTo = end;
    return tasks;
  }
}
