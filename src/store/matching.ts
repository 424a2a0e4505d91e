/**
 * Finds a continued run's inputs among its stored tasks, by key. Keys are not stored: they are worked out afresh, so
 * `--key` can be added or changed later. They are held in temporary tables, so memory does not grow with the run.
 */
import { createHash } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { printable } from '../model/bytes.ts';
import { inputError } from '../model/errors.ts';
import type { Input } from '../model/input.ts';
import type { RunId } from '../model/run.ts';
import type { Database } from './database.ts';
import { pageLength } from './queries.ts';

const MAX_KEY_LENGTH = 200;
const TASKS_PER_STEP = 4096;

export interface Keying {
  keyOf(input: Input): string;
  /** Two inputs with one key are a mistake. Otherwise the nth repeat of a key is the nth task that has it. */
  unique: boolean;
}

export class Matcher {
  readonly #database: Database;
  readonly #keying: Keying;
  readonly #run: RunId;
  #unmatchedCount = 0;

  constructor(database: Database, run: RunId, keying: Keying) {
    this.#database = database;
    this.#keying = keying;
    this.#run = run;
    database.exec(`
      CREATE TEMP TABLE unmatched_${run} (key TEXT, task INTEGER, PRIMARY KEY (key, task)) WITHOUT ROWID;
      CREATE TEMP TABLE seen_${run} (key TEXT PRIMARY KEY) WITHOUT ROWID;`);
  }

  async indexStoredTasks(): Promise<void> {
    const database = this.#database;
    const rest = 'FROM tasks WHERE run = ? AND task > ? ORDER BY task LIMIT ?';
    const most = pageLength(database, this.#run, TASKS_PER_STEP);
    for (let after: number | undefined = 0; after !== undefined; await setImmediate()) {
      type Row = { task: number; input: Input };
      const tasks: Row[] = database.rows<Row>({ task: 'task', input: 'input' }, rest, this.#run, after, most);
      const rows = tasks.map(({ task, input }) => [this.#storedKey(input), task]);
      database.transaction(() => database.runForRows(`INSERT INTO unmatched_${this.#run} VALUES ?`, rows));
      this.#unmatchedCount += rows.length;
      after = tasks.at(-1)?.task;
    }
  }

  /** The stored task for each input that has one, by the input's index. No task is matched twice. */
  match(inputs: Input[]): Map<number, number> {
    const matches = new Map<number, number>();
    if (this.#keying.unique) this.#refuseRepeats(inputs);
    if (this.#unmatchedCount === 0) return matches;
    const indexesByKey = new Map<string, number[]>();
    for (const [index, input] of inputs.entries()) {
      const key = this.#storedKey(input);
      if (!indexesByKey.get(key)?.push(index)) indexesByKey.set(key, [index]);
    }
    const table = `unmatched_${this.#run}`;
    type Row = { task: number | null };
    const firsts = this.#database.rows<Row>(
      { task: `(SELECT min(task) FROM ${table} u WHERE u.key = j.value)` },
      'FROM json_each(?) j',
      JSON.stringify([...indexesByKey.keys()]),
    );
    const taken: [string, number][] = [];
    for (const [place, [key, indexes]] of [...indexesByKey].entries()) {
      const rest = `FROM ${table} WHERE key = ? ORDER BY task LIMIT ?`;
      const found =
        indexes.length === 1 ? [firsts[place]] : this.#database.rows<Row>({ task: 'task' }, rest, key, indexes.length);
      for (const [nth, index] of indexes.entries()) {
        const task = found[nth]?.task;
        if (!task) break;
        matches.set(index, task);
        taken.push([key, task]);
      }
    }
    this.#database.runForRows(`DELETE FROM ${table} WHERE (key, task) IN (SELECT * FROM (VALUES ?))`, taken);
    this.#unmatchedCount -= taken.length;
    return matches;
  }

  #refuseRepeats(inputs: Input[]): void {
    for (const input of inputs) {
      if (this.#database.run(`INSERT OR IGNORE INTO seen_${this.#run} VALUES (?)`, this.#storedKey(input)) > 0)
        continue;
      throw inputError(
        `two inputs have the key "${printable(this.#keying.keyOf(input))}"; the second is ${printable(input)}`,
        '--key must tell every task apart. Add a column to it, or leave it out to match by the whole input.',
      );
    }
  }

  #storedKey(input: Input): string {
    const key = JSON.stringify(this.#keying.keyOf(input));
    return key.length > MAX_KEY_LENGTH ? createHash('sha256').update(key).digest('base64') : key;
  }
}
