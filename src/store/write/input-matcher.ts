/**
 * The matcher finds a continued run's inputs among its stored tasks, by key. Keys are not stored: they are worked out
 * afresh, so `--key` can be added or changed later. They are held in temporary tables, so memory does not grow with the
 * run.
 */
import { createHash } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import type { Input, TaskIdentity } from '../../model/input.ts';
import { getOrInsert } from '../../model/maps.ts';
import type { RunId } from '../../model/run.ts';
import { column, type Database } from '../engine/database.ts';
import { pageLength } from '../read/store-reader.ts';

const MAX_KEY_LENGTH = 200;
const TASKS_PER_STEP = 4096;
/** A task that has dropped out has this added to its precedence, so that a listed one with its key goes first. */
const DROPPED = 2 ** 40;

/** Gives the form in which an input's key is stored. */
export function encodeKey(identity: TaskIdentity, input: Input): string {
  const key = JSON.stringify(identity.computeKey(input));
  return key.length > MAX_KEY_LENGTH ? createHash('sha256').update(key).digest('base64') : key;
}

export class InputMatcher {
  readonly #database: Database;
  readonly #identity: TaskIdentity;
  readonly #run: RunId;
  #unmatchedCount = 0;

  constructor(database: Database, run: RunId, identity: TaskIdentity) {
    this.#database = database;
    this.#identity = identity;
    this.#run = run;
    if (identity.explicitKey) database.resetTempTable(`seen_${run}`, '(key TEXT PRIMARY KEY) WITHOUT ROWID');
  }

  async indexStoredTasks(endPosition: number): Promise<void> {
    const database = this.#database;
    const table = `unmatched_${this.#run}`;
    database.resetTempTable(table, '(key TEXT, precedence INTEGER, PRIMARY KEY (key, precedence)) WITHOUT ROWID');
    const columns = { task: column('task'), position: column('position'), input: column<Input>('input') };
    const rest = 'FROM tasks WHERE task > ? AND run = ? ORDER BY task LIMIT ?';
    const limit = pageLength(database, this.#run, TASKS_PER_STEP);
    for (const tasks of database.pages(columns, 'task', rest, this.#run, limit)) {
      const rows = tasks.map(({ task, position, input }) => [
        this.#storedKey(input),
        position < endPosition ? task : task + DROPPED,
      ]);
      database.transaction(() => database.runForRows(`INSERT INTO ${table} VALUES ?`, rows));
      this.#unmatchedCount += rows.length;
      await setImmediate();
    }
  }

  /** Gives the stored task for each input that has one, by the input's index. No task is matched twice. */
  match(inputs: Input[]): Map<number, number> {
    const matches = new Map<number, number>();
    this.refuseRepeats(inputs);
    if (this.#unmatchedCount === 0) return matches;
    const indexesByKey = new Map<string, number[]>();
    for (const [index, input] of inputs.entries())
      getOrInsert(indexesByKey, this.#storedKey(input), () => []).push(index);
    const table = `unmatched_${this.#run}`;
    const lowest = column<number | null>(`(SELECT min(precedence) FROM ${table} u WHERE u.key = j.value)`);
    const firsts = this.#database.list(lowest, 'FROM json_each(?) j', JSON.stringify([...indexesByKey.keys()]));
    const taken: [string, number][] = [];
    for (const [place, [key, indexes]] of [...indexesByKey].entries()) {
      const rest = `FROM ${table} WHERE key = ? ORDER BY precedence LIMIT ?`;
      const found =
        indexes.length === 1 ? [firsts[place]] : this.#database.list<number>('precedence', rest, key, indexes.length);
      for (const [nth, index] of indexes.entries()) {
        const precedence = found[nth];
        if (!precedence) break;
        matches.set(index, precedence % DROPPED);
        taken.push([key, precedence]);
      }
    }
    this.#database.runForRows(`DELETE FROM ${table} WHERE (key, precedence) IN (SELECT * FROM (VALUES ?))`, taken);
    this.#unmatchedCount -= taken.length;
    return matches;
  }

  /** Lists the tasks that came from `drover add`, and that no input has been matched to so far. */
  listUnmatchedAdded(): number[] {
    const added = 'SELECT task FROM added_tasks WHERE run = ?';
    if (this.#unmatchedCount === 0 || this.#database.value(added, this.#run) === undefined) return [];
    const task = `precedence % ${DROPPED}`;
    return this.#database.list<number>(
      task,
      `FROM unmatched_${this.#run} WHERE ${task} IN (${added}) ORDER BY ${task}`,
      this.#run,
    );
  }

  /** True if an earlier input has this one's key, which no two may share. */
  isRepeat(input: Input): boolean {
    const sql = `SELECT 1 FROM seen_${this.#run} WHERE key = ?`;
    return (
      this.#identity.explicitKey?.isUnique(input) === true &&
      this.#database.value(sql, this.#storedKey(input)) !== undefined
    );
  }

  /** Once the input has ended, this frees the keys of the tasks that have dropped out of it. */
  dropUnseenKeys(): void {
    this.#database.run(`DELETE FROM task_keys WHERE run = ? AND key NOT IN seen_${this.#run}`, this.#run);
  }

  refuseRepeats(inputs: Input[]): void {
    const { explicitKey } = this.#identity;
    if (!explicitKey) return;
    const sql = `INSERT OR IGNORE INTO seen_${this.#run} VALUES (?)`;
    for (const input of inputs) {
      const inserted = this.#database.run(sql, this.#storedKey(input));
      if (inserted === 0 && explicitKey.isUnique(input)) throw explicitKey.repeated(input);
    }
  }

  #storedKey(input: Input): string {
    return encodeKey(this.#identity, input);
  }
}
