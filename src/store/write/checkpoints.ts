/**
 * These are the checkpoints of one run. A function's is a row. A command's is a file or folder that the task itself
 * writes in the store's folder, so it has no limit on size and outlasts every process. Each goes when its task is done.
 */
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { RunId } from '../../model/run.ts';
import { listFolder, OWNER_ONLY_FOLDER } from '../../system/files.ts';
import type { Database } from '../engine/database.ts';
import { checkpointsFolder } from '../layout.ts';

export class Checkpoints {
  readonly #database: Database;
  readonly #run: RunId;
  readonly #folder: string;
  /** These tasks have a row, so that the others cost no query. */
  readonly #stored: Set<number>;

  constructor(database: Database, storeFolder: string, run: RunId) {
    this.#database = database;
    this.#run = run;
    this.#folder = checkpointsFolder(storeFolder);
    this.#stored = new Set(database.list<number>('task', 'FROM checkpoints WHERE run = ?', run));
  }

  /** A command keeps its checkpoint at this path followed by its task's number. */
  makePathPrefix(): string {
    mkdirSync(this.#folder, { recursive: true, mode: OWNER_ONLY_FOLDER });
    return join(this.#folder, `${this.#run}-`);
  }

  isAnyStored(): boolean {
    return this.#stored.size > 0 || listFolder(this.#folder).some((name) => name.startsWith(`${this.#run}-`));
  }

  noteStored(task: number): void {
    this.#stored.add(task);
  }

  has(task: number): boolean {
    return this.#stored.has(task);
  }

  readValue(task: number): string | undefined {
    if (!this.#stored.has(task)) return undefined;
    return String(this.#database.value('SELECT value FROM checkpoints WHERE run = ? AND task = ?', this.#run, task));
  }

  dropValue(task: number): void {
    if (!this.#stored.has(task)) return;
    this.#stored.delete(task);
    this.#database.run('DELETE FROM checkpoints WHERE run = ? AND task = ?', this.#run, task);
    this.#database.run("DELETE FROM value_files WHERE run = ? AND task = ? AND role = 'checkpoint'", this.#run, task);
  }

  drop(task: number): void {
    this.dropValue(task);
    rmSync(join(this.#folder, `${this.#run}-${task}`), { recursive: true, force: true });
  }

  dropAll(): void {
    for (const task of this.#stored) this.dropValue(task);
    this.sweep(() => true);
  }

  /** Removes the files of done tasks, with any temporary files beside them. The folder is listed once for all. */
  sweep(isOver = (task: number): boolean => this.#isDone(task)): void {
    for (const name of listFolder(this.#folder)) {
      const [, run, task] = /^(\d+)-(\d+)/.exec(name) ?? [];
      if (Number(run) === this.#run && isOver(Number(task)))
        rmSync(join(this.#folder, name), { recursive: true, force: true });
    }
  }

  #isDone(task: number): boolean {
    return this.#database.value('SELECT state FROM tasks WHERE run = ? AND task = ?', this.#run, task) === 'done';
  }
}
