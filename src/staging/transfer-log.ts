/** The transfer log records which files each finished task of a run has returned. */
import type { RunId } from '../model/run.ts';
import { type Database, type InTransaction, jsonColumn } from '../store/engine/database.ts';

/** Paths are kept as JSON, which holds any bytes. */
export class TransferLog {
  readonly #database: Database;
  readonly #write: InTransaction;
  readonly #run: RunId;

  constructor(database: Database, write: InTransaction, run: RunId) {
    this.#database = database;
    this.#write = write;
    this.#run = run;
  }

  findReturningTask(path: string): number | undefined {
    const sql = 'SELECT task FROM returned_files WHERE run = ? AND path = ?';
    const task = this.#database.value(sql, this.#run, JSON.stringify(path));
    return typeof task === 'number' ? task : undefined;
  }

  /** The paths come in the order of their bytes. */
  listReturnedBy(task: number): string[] {
    const rest = 'FROM returned_files INDEXED BY returned_by_task WHERE run = ? AND task = ? ORDER BY path';
    return this.#database.list(jsonColumn<string>('path'), rest, this.#run, task);
  }

  listReturnedByIds(ids: string[]): string[] {
    const rest = 'FROM json_each(?) j CROSS JOIN tasks t INDEXED BY tasks_by_id ON t.run = ? AND t.id = j.value';
    const tasks = this.#database.list<number>('t.task', rest, JSON.stringify(ids), this.#run);
    return tasks.flatMap((task) => this.listReturnedBy(task));
  }

  noteReturned(task: number, returned: string[]): void {
    if (returned.length === 0 && this.listReturnedBy(task).length === 0) return;
    const rows = returned.map((path) => [this.#run, JSON.stringify(path), task]);
    this.#write(() => {
      // An earlier attempt's files may have been put in place just before a crash.
      const sql = 'DELETE FROM returned_files INDEXED BY returned_by_task WHERE run = ? AND task = ?';
      this.#database.run(sql, this.#run, task);
      this.#database.runForRows('INSERT OR REPLACE INTO returned_files VALUES ?', rows);
    });
  }
}
