/**
 * Reads a run's waiting tasks in order of execution, each once. Each kind of task is read on its own, so that a million
 * which are waiting for one kind of worker do not hide those that another could run.
 */
import type { Input } from '../../model/input.ts';
import { hasPriorities } from '../../model/resources.ts';
import type { OpenTask, RunId } from '../../model/run.ts';
import type { Columns, Database } from '../engine/database.ts';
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
const MAX_UNLOADED_BATCHES = 8;

/** The terms come out of a row as JSON text. */
export function withTerms<Row extends OpenTask>(rows: Row[]): Row[] {
  for (const row of rows)
    row.taskOptions = typeof row.taskOptions === 'string' ? JSON.parse(row.taskOptions) : undefined;
  return rows;
}

interface Cursor {
  /** Of the last task that was read. Lateness is the negative of priority. */
  lateness: number;
  rank: number;
  task: number;
  /** Tasks that were listed after the cursor had passed their priority. */
  missed: number[];
  more: boolean;
  /** How many are still to be read. It is not kept for the plain kind, which has the rest. */
  count: number;
}

/** The run's tasks are those at positions before `end`. With `ranksArePositions`, so are their ranks. */
export interface Bounds {
  end: number;
  ranksArePositions: boolean;
}

export class TaskLoader {
  readonly #database: Database;
  readonly #run: RunId;
  readonly #cursors = new Map<string, Cursor>();
  /** Every plain waiting task before this position has been loaded, or is in `#unloaded`. */
  #caughtUpTo: number | undefined;
  readonly #unloaded: { position: number; task: number; inputs: Input[] }[] = [];

  /** With `listedFrom` it is told of each task as that is listed. Without, it finds those before `end` in the store. */
  constructor(database: Database, run: RunId, start: { listedFrom: number } | { end: number }) {
    this.#database = database;
    this.#run = run;
    if ('listedFrom' in start) {
      this.#caughtUpTo = start.listedFrom;
      return;
    }
    this.#cursorOf('').more = true;
    const rest = `FROM tasks INDEXED BY waiting_tasks WHERE run = ? AND state = 'waiting' AND kind > '' AND position < ? GROUP BY kind`;
    for (const { kind, count } of database.rows<{ kind: string; count: number }>(
      { kind: 'kind', count: 'count(*)' },
      rest,
      run,
      start.end,
    ))
      Object.assign(this.#cursorOf(kind), { count, more: true });
  }

  /** The kinds of which the store may have more, with how many. */
  get backlog(): Map<string, number> {
    return new Map([...this.#cursors].flatMap(([kind, { more, count }]) => (more ? [[kind, count]] : [])));
  }

  noteListed(kind: string, task: number, priority = 0): void {
    const cursor = this.#cursorOf(kind);
    cursor.more = true;
    if (kind !== '') cursor.count++;
    if (-priority < cursor.lateness) cursor.missed.push(task);
  }

  /** New plain tasks in order go to the scheduler without being read back, if it has caught up. */
  noteAppended(position: number, task: number, inputs: Input[]): void {
    this.#cursorOf('').more = true;
    if (this.#caughtUpTo !== position || this.#unloaded.length >= MAX_UNLOADED_BATCHES) return;
    this.#unloaded.push({ position, task, inputs });
    this.#caughtUpTo = position + inputs.length;
  }

  load(kind: string, most: number, bounds: Bounds): OpenTask[] {
    const cursor = this.#cursorOf(kind);
    const batch = kind === '' ? this.#unloaded.shift() : undefined;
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
      : this.#read(kind, cursor, pageLength(this.#database, this.#run, most), bounds);
    const last = batch && tasks.at(-1);
    if (last)
      Object.assign(cursor, { lateness: 0, rank: last.rank, task: last.task, more: last.rank + 1 < bounds.end });
    cursor.count = cursor.more ? Math.max(0, cursor.count - tasks.length) : 0;
    return tasks;
  }

  #cursorOf(kind: string): Cursor {
    let cursor = this.#cursors.get(kind);
    const first = -Number.MAX_SAFE_INTEGER;
    if (!cursor)
      this.#cursors.set(kind, (cursor = { lateness: first, rank: first, task: 0, missed: [], more: false, count: 0 }));
    return cursor;
  }

  #read(kind: string, cursor: Cursor, limit: number, { end, ranksArePositions }: Bounds): OpenTask[] {
    const rows = (rest: string, ...values: (string | number)[]): OpenTask[] =>
      withTerms(this.#database.rows<OpenTask>(OPEN_TASK, rest, ...values));
    if (cursor.missed.length > 0) {
      const rest = "FROM json_each(?) j CROSS JOIN tasks t ON t.run = ? AND t.task = j.value WHERE t.state = 'waiting'";
      return rows(rest, JSON.stringify(cursor.missed.splice(0, limit)), this.#run);
    }
    // Without a bound on the rank, each load during a listing would look through all the waiting tasks of the last one.
    const [beyond, ...values] = hasPriorities(kind)
      ? ['(lateness, rank, task) > (?, ?, ?)', cursor.lateness, cursor.rank, cursor.task]
      : [
          'lateness = 0 AND (rank, task) > (?, ?) AND rank < ?',
          cursor.rank,
          cursor.task,
          ranksArePositions ? end : Number.MAX_SAFE_INTEGER,
        ];
    const tasks = rows(
      `FROM tasks t INDEXED BY waiting_tasks WHERE run = ? AND state = 'waiting' AND kind = ? AND ${beyond}
       AND position < ? ORDER BY lateness, rank, task LIMIT ?`,
      this.#run,
      kind,
      ...values,
      end,
      limit,
    );
    const last = tasks.at(-1);
    if (last) Object.assign(cursor, { lateness: -(last.taskOptions?.priority ?? 0), rank: last.rank, task: last.task });
    cursor.more = tasks.length === limit;
    if (!cursor.more && kind === '') this.#caughtUpTo = end;
    return tasks;
  }
}
