/**
 * Finds a continued run's inputs among its stored tasks, by key. Keys are not stored: they are worked out afresh, so
 * `--key` can be added or changed later. They are held in temporary tables, so memory does not grow with the run.
 */
import { createHash } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import type { Input, TaskIdentity } from '../../model/input.ts';
import type { RunId } from '../../model/run.ts';
import type { Database } from '../engine/database.ts';
import { pageLength } from '../read/store-reader.ts';

const MAX_KEY_LENGTH = 200;
const TASKS_PER_STEP = 4096;
/** Added to the turn of a task that has dropped out, so that a listed one with the same key is matched first. */
const DROPPED = 2 ** 40;

export class InputMatcher {
  readonly #database: Database;
  readonly #keying: TaskIdentity;
  readonly #run: RunId;
  #unmatchedCount = 0;

  constructor(database: Database, run: RunId, keying: TaskIdentity) {
    this.#database = database;
    this.#keying = keying;
    this.#run = run;
    if (keying.explicitKey) database.exec(`CREATE TEMP TABLE seen_${run} (key TEXT PRIMARY KEY) WITHOUT ROWID`);
  }

  async indexStoredTasks(listedTo: number): Promise<void> {
    const database = this.#database;
    database.exec(
      `CREATE TEMP TABLE unmatched_${this.#run} (key TEXT, turn INTEGER, PRIMARY KEY (key, turn)) WITHOUT ROWID`,
    );
    const rest = 'FROM tasks WHERE run = ? AND task > ? ORDER BY task LIMIT ?';
    const most = pageLength(database, this.#run, TASKS_PER_STEP);
    for (let after: number | undefined = 0; after !== undefined; await setImmediate()) {
      type Row = { task: number; position: number; input: Input };
      const tasks: Row[] = database.rows<Row>(
        { task: 'task', position: 'position', input: 'input' },
        rest,
        this.#run,
        after,
        most,
      );
      const rows = tasks.map(({ task, position, input }) => [
        this.#storedKey(input),
        position < listedTo ? task : task + DROPPED,
      ]);
      database.transaction(() => database.runForRows(`INSERT INTO unmatched_${this.#run} VALUES ?`, rows));
      this.#unmatchedCount += rows.length;
      after = tasks.at(-1)?.task;
    }
  }

  /** The stored task for each input that has one, by the input's index. No task is matched twice. */
  match(inputs: Input[]): Map<number, number> {
    const matches = new Map<number, number>();
    this.#refuseRepeats(inputs);
    if (this.#unmatchedCount === 0) return matches;
    const indexesByKey = new Map<string, number[]>();
    for (const [index, input] of inputs.entries()) {
      const key = this.#storedKey(input);
      if (!indexesByKey.get(key)?.push(index)) indexesByKey.set(key, [index]);
    }
    const table = `unmatched_${this.#run}`;
    type Row = { turn: number | null };
    const firsts = this.#database.rows<Row>(
      { turn: `(SELECT min(turn) FROM ${table} u WHERE u.key = j.value)` },
      'FROM json_each(?) j',
      JSON.stringify([...indexesByKey.keys()]),
    );
    const taken: [string, number][] = [];
    for (const [place, [key, indexes]] of [...indexesByKey].entries()) {
      const rest = `FROM ${table} WHERE key = ? ORDER BY turn LIMIT ?`;
      const found =
        indexes.length === 1 ? [firsts[place]] : this.#database.rows<Row>({ turn: 'turn' }, rest, key, indexes.length);
      for (const [nth, index] of indexes.entries()) {
        const turn = found[nth]?.turn;
        if (!turn) break;
        matches.set(index, turn % DROPPED);
        taken.push([key, turn]);
      }
    }
    this.#database.runForRows(`DELETE FROM ${table} WHERE (key, turn) IN (SELECT * FROM (VALUES ?))`, taken);
    this.#unmatchedCount -= taken.length;
    return matches;
  }

  #refuseRepeats(inputs: Input[]): void {
    const { explicitKey: byKey } = this.#keying;
    if (!byKey) return;
    const sql = `INSERT OR IGNORE INTO seen_${this.#run} VALUES (?)`;
    for (const input of inputs)
      if (this.#database.run(sql, this.#storedKey(input)) === 0 && byKey.isUnique(input)) throw byKey.repeated(input);
  }

  #storedKey(input: Input): string {
    const key = JSON.stringify(this.#keying.computeKey(input));
    return key.length > MAX_KEY_LENGTH ? createHash('sha256').update(key).digest('base64') : key;
  }
}
