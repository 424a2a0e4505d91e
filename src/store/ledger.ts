/**
 * The tasks of a run that is being worked on, and their totals.
 *
 * Each reading of the input is a listing, which gives its tasks positions after all earlier ones. Until the input has
 * ended, tasks of the previous listing that have not turned up stay in the stored totals, so a crash hides nothing.
 */
import type { Assignment, EndedAttempt } from '../model/attempt.ts';
import type { Input } from '../model/input.ts';
import type { Activity, Ending, OpenTask, RunId, StoredTaskState, Totals } from '../model/run.ts';
import type { Columns, Database, Value } from './database.ts';
import { type Keying, Matcher } from './matching.ts';
import { pageLength, type StoredRun } from './queries.ts';

const OPEN_TASK: Columns<OpenTask> = {
  task: 't.task',
  input: 't.input',
  attempts: 't.attempts',
  failures: 't.failures',
  losses: 't.losses',
};
const SHUFFLE_RANKS = 2 ** 48;

export type Write = (work: () => void) => void;

export class Ledger {
  readonly id: RunId;
  readonly #database: Database;
  readonly #write: Write;
  readonly #shuffle: boolean;
  /** Of the listing that is being run. */
  totals: Totals;
  /** The first position of that listing. */
  from: number;
  inputOpen = false;
  /** Adopted tasks that ended before the input had listed them. */
  readonly endedEarly = new Set<number>();
  #inputComplete: boolean;
  #leftover: Totals = { total: 0, done: 0, failed: 0 };
  #listedFrom: number;
  #matcher: Matcher | undefined;
  #lastTask: number;
  #nextPosition: number;
  #longestInput = 0;
  #loaded = { rank: 0, task: 0 };

  constructor(database: Database, write: Write, run: StoredRun) {
    this.id = run.id;
    this.#database = database;
    this.#write = write;
    this.#shuffle = run.spec.shuffle;
    this.totals = { total: run.total, done: run.done, failed: run.failed };
    this.from = this.#listedFrom = run.listedFrom;
    this.#inputComplete = run.inputComplete === 1;
    const last = (column: string): number =>
      Number(database.value(`SELECT max(${column}) FROM tasks WHERE run = ?`, run.id));
    this.#lastTask = last('task');
    this.#nextPosition = Math.max(this.from, last('position') + 1);
  }

  get waiting(): number {
    return this.totals.total - this.totals.done - this.totals.failed;
  }

  /** The position after the last one listed. */
  get end(): number {
    return this.#nextPosition;
  }

  get hasEverHadTasks(): boolean {
    return this.#lastTask > 0;
  }

  async beginListing(keying: Keying): Promise<void> {
    this.#matcher = new Matcher(this.#database, this.id, keying);
    if (this.hasEverHadTasks) await this.#matcher.indexStoredTasks();
    this.#leftover = this.totals;
    this.totals = { total: 0, done: 0, failed: 0 };
    this.from = this.#nextPosition;
    this.inputOpen = true;
  }

  /** Done tasks are kept as they are; failed, waiting and new ones will run. */
  list(inputs: Input[]): void {
    this.#write(() => {
      const matches = this.#matcher?.match(inputs) ?? new Map<number, number>();
      this.#moveFromLeftover([...matches.values()]);
      const fresh: Value[][] = [];
      const known: Value[][] = [];
      for (const [index, input] of inputs.entries()) {
        const position = this.#nextPosition++;
        const rank = this.#shuffle ? position + Math.floor(Math.random() * SHUFFLE_RANKS) : position;
        const task = matches.get(index);
        (task ? known : fresh).push([this.id, task ?? ++this.#lastTask, position, rank, input]);
        this.#longestInput = Math.max(this.#longestInput, input.length);
      }
      this.#database.runForRows('INSERT INTO tasks (run, task, position, rank, input) VALUES ?', fresh);
      this.#database.runForRows(
        `UPDATE tasks SET position = column3, rank = column4, input = iif(state = 'done', input, column5),
           failures = iif(state = 'failed', 0, failures), losses = iif(state = 'failed', 0, losses),
           state = iif(state = 'done', state, 'waiting')
         FROM (VALUES ?) WHERE run = column1 AND task = column2`,
        known,
      );
      this.totals.total += inputs.length;
      this.#inputComplete = false;
      this.save();
    });
  }

  /** The input has ended. Tasks that it did not list drop out, but stay stored in case they come back. */
  seal(): void {
    this.#listedFrom = this.from;
    this.#leftover = { total: 0, done: 0, failed: 0 };
    this.#inputComplete = true;
    this.inputOpen = false;
    this.#write(() => this.save());
  }

  retryFailed(): void {
    this.#write(() => {
      const reset = "UPDATE tasks SET state = 'waiting', failures = 0, losses = 0";
      this.#database.run(`${reset} WHERE run = ? AND position >= ? AND state = 'failed'`, this.id, this.from);
      this.totals.failed = 0;
      this.save();
    });
  }

  /** The next waiting tasks in order of execution, and whether the store has more. */
  load(most: number): { tasks: OpenTask[]; more: boolean } {
    if (this.#shuffle && this.inputOpen) return { tasks: [], more: true };
    const limit = pageLength(this.#database, this.id, most);
    const tasks = this.#database.rows<OpenTask & { rank: number }>(
      { ...OPEN_TASK, rank: 't.rank' },
      `FROM tasks t INDEXED BY waiting_tasks WHERE run = ? AND state = 'waiting' AND (rank, task) > (?, ?)
       AND position >= ? ORDER BY rank, task LIMIT ?`,
      this.id,
      Math.max(this.#loaded.rank, this.from),
      this.#loaded.task,
      this.from,
      limit,
    );
    this.#loaded = tasks.at(-1) ?? this.#loaded;
    return { tasks, more: tasks.length === limit };
  }

  /** What an earlier coordinator had handed out. */
  held(): (Assignment & OpenTask)[] {
    return this.#database.rows<Assignment & OpenTask>(
      { ...OPEN_TASK, ticket: 's.ticket', run: 's.run', attempt: 's.attempt', worker: 's.worker' },
      `FROM assignments s CROSS JOIN tasks t ON t.run = s.run AND t.task = s.task
       WHERE s.run = ? AND t.state = 'waiting' ORDER BY s.ticket`,
      this.id,
    );
  }

  count({ task, leaves, unconfirmed }: EndedAttempt): void {
    if (!leaves || leaves.state === 'waiting') return;
    const sql = 'SELECT position FROM tasks WHERE run = ? AND task = ?';
    const position = unconfirmed ? Number(this.#database.value(sql, this.id, task)) : this.from;
    if (position >= this.#listedFrom) (position >= this.from ? this.totals : this.#leftover)[leaves.state]++;
    if (position < this.from) this.endedEarly.add(task);
  }

  save(): void {
    const sum = (count: keyof Totals): number => this.totals[count] + this.#leftover[count];
    this.#database.run(
      `UPDATE runs SET total = ?, done = ?, failed = ?, listed_from = ?, input_complete = ?,
         longest_input = max(longest_input, ?), updated_at = ? WHERE id = ?`,
      sum('total'),
      sum('done'),
      sum('failed'),
      this.#listedFrom,
      Number(this.#inputComplete),
      this.#longestInput,
      Date.now(),
      this.id,
    );
  }

  saveActivity(activity: Activity): void {
    this.#write(() =>
      this.#database.run('UPDATE runs SET activity = ? WHERE id = ?', JSON.stringify(activity), this.id),
    );
  }

  saveEnding(ending: Ending): void {
    // Input that was being read when the run ended is cut off, even if none of it had come.
    if (this.inputOpen && ending.kind !== 'badInput') this.#inputComplete = false;
    this.#database.run('UPDATE runs SET ending = ?, activity = NULL WHERE id = ?', JSON.stringify(ending), this.id);
    this.save();
  }

  #moveFromLeftover(tasks: number[]): void {
    if (tasks.length === 0) return;
    const rows = this.#database.rows<{ task: number; position: number; state: StoredTaskState }>(
      { task: 't.task', position: 't.position', state: 't.state' },
      'FROM json_each(?) j CROSS JOIN tasks t ON t.run = ? AND t.task = j.value',
      JSON.stringify(tasks),
      this.id,
    );
    for (const { task, position, state } of rows) {
      if (state === 'done') this.totals.done++;
      else this.endedEarly.delete(task);
      if (position < this.#listedFrom) continue;
      this.#leftover.total--;
      if (state !== 'waiting') this.#leftover[state]--;
    }
  }
}
