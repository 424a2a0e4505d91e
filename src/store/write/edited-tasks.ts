/**
 * The edited tasks are those that a continued run's input describes anew. Their descriptions wait in a temporary table
 * until the run is opened, and are then stored together with the reopening. Otherwise a run that was cut off before it
 * had stored its input would be resumed with the commands that the user had just replaced.
 */
import type { Input } from '../../model/input.ts';
import type { TaskOptions } from '../../model/resources.ts';
import type { RunId } from '../../model/run.ts';
import type { Database } from '../engine/database.ts';
import { encodeTaskOptions } from './task-rows.ts';

const COLUMNS = 'input, affinity, kind, lateness, id, terms';

export class EditedTasks {
  readonly #database: Database;
  readonly #run: RunId;
  readonly #table: string;

  constructor(database: Database, run: RunId) {
    this.#database = database;
    this.#run = run;
    this.#table = `edited_${run}`;
    database.resetTempTable(this.#table, `(task INTEGER PRIMARY KEY, ${COLUMNS})`);
  }

  add(tasks: { task: number; input: Input; taskOptions?: TaskOptions | null }[]): void {
    if (tasks.length === 0) return;
    const rows = tasks.map(({ task, input, taskOptions }) => [task, input, ...encodeTaskOptions(taskOptions ?? {})]);
    this.#database.transaction(() => this.#database.runForRows(`INSERT INTO ${this.#table} VALUES ?`, rows));
  }

  /** Stores the new descriptions of those tasks that wait. The caller must have begun a transaction. */
  saveWaiting(): void {
    const sql = `UPDATE tasks SET (${COLUMNS}) = (SELECT ${COLUMNS} FROM ${this.#table} e WHERE e.task = tasks.task)
      WHERE run = ? AND task IN (SELECT task FROM ${this.#table}) AND +state = 'waiting'`;
    this.#database.run(sql, this.#run);
    this.#database.run(`DELETE FROM ${this.#table}`);
  }
}
