/** The transfer log records which files each finished task of a run has returned. */
import type { RunId } from '../model/run.ts';
import type { Database, InTransaction } from '../store/engine/database.ts';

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
    const task = this.#database.value(
      'SELECT task FROM returned_files WHERE run = ? AND path = ?',
      this.#run,
      JSON.stringify(path),
    );
    return typeof task === 'number' ? task : undefined;
  }

  /** The paths come in the order of their bytes. */
  returnedBy(task: number): string[] {
    const rest = 'FROM returned_files INDEXED BY returned_by_task WHERE run = ? AND task = ? ORDER BY path';
    return this.#database
      .rows<{ path: string }>({ path: 'path' }, rest, this.#run, task)
      .map(({ path }) => JSON.parse(path));
  }

  returnedByIds(ids: string[]): string[] {
    const rest = 'FROM json_each(?) j CROSS JOIN tasks t INDEXED BY tasks_by_id ON t.run = ? AND t.id = j.value';
    return this.#database
      .rows<{ task: number }>({ task: 't.task' }, rest, JSON.stringify(ids), this.#run)
      .flatMap(({ task }) => this.returnedBy(task));
  }

  noteReturned(task: number, returned: string[]): void {
    if (returned.length === 0 && this.returnedBy(task).length === 0) return;
    const run = this.#run;
    this.#write(() => {
      // An earlier attempt's files may have been put in place just before a crash.
      this.#database.run(
        'DELETE FROM returned_files INDEXED BY returned_by_task WHERE run = ? AND task = ?',
        run,
        task,
      );
      this.#database.runForRows(
        'INSERT OR REPLACE INTO returned_files VALUES ?',
        returned.map((path) => [run, JSON.stringify(path), task]),
      );
    });
  }
}
