/**
 * A pool's folder, open for writing by its owner.
 *
 * A commit reaches the kernel before it returns, so it outlasts `kill -9`. The log is synced each second in the
 * background, so a power cut loses about that much.
 */
import { randomBytes } from 'node:crypto';
import { closeSync, existsSync, fdatasync, fdatasyncSync, fstatSync, openSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';
import type { AttemptId } from '../model/attempt.ts';
import { DroverError, invariant } from '../model/errors.ts';
import type { RunId, RunSpec } from '../model/run.ts';
import type { WhereOptions } from '../model/site.ts';
import { MIB } from '../model/units.ts';
import { makeFolder, OWNER_ONLY_FILE, syncFolder } from '../system/files.ts';
import { removeAbandonedTempFiles } from './atomic-files.ts';
import { type Database, toStoreError } from './engine/database.ts';
import { type ClaimOptions, Lease, RENEW_MS } from './engine/lease.ts';
import { openForWriting } from './engine/open.ts';
import { RUN_TABLES } from './engine/schema.ts';
import type { Seqlock } from './engine/seqlock.ts';
import { cancelRequestFile, listFileNumbers, mergesFolder, pilotsFolder, walFile } from './layout.ts';
import { findRun, nameBeforeRestart } from './read/runs.ts';
import type { StoreReader } from './read/store-reader.ts';
import { type PoolChanges, type RunChanges, writePoolChanges } from './write/changes.ts';
import { Checkpoints } from './write/checkpoints.ts';
import { OutputWriter } from './write/output-writer.ts';
import { RunWriter } from './write/run-writer.ts';
import { StampTables } from './write/stamp-tables.ts';

/** Readers go through the whole log when they open the pool, so it is kept short. */
const MAX_LOG_BYTES = 16 * MIB;
const ATTEMPT_IDS_PER_EPOCH = 2 ** 36;

export interface Settings {
  token: string;
  secret: string;
  where: WhereOptions;
}

export interface OpenOptions extends ClaimOptions {
  /** Check every page and every pack, however large. */
  verify?: boolean;
  /** Nobody could come back to it after a power cut, so it is never synced. */
  disposable?: boolean;
  /** Its attempts are removed once they have been taken, so that fewer of them are no sign of damage. */
  forgetful?: boolean;
}

export class Store implements StoreReader {
  readonly folder: string;
  readonly epoch: number;
  readonly output: OutputWriter;
  /** Why nothing more can be stored, once that is so. */
  failure: DroverError | undefined;
  /** Another owner has the pool, and so its pilots too. */
  superseded = false;
  closed = false;
  readonly #lease: Lease;
  readonly #database: Database;
  readonly #head: Seqlock;
  readonly #log: number;
  readonly #disposable: boolean;
  readonly #forgetful: boolean;
  readonly #timer: NodeJS.Timeout;
  #lastAttempt = 0;
  #unsynced = false;
  #syncing: Promise<void> | undefined;
  #chunksDropped = false;
  /** The pack that is being written was spared when the unused ones went, and may be unused itself. */
  #packSpared = false;

  static async open(folder: string, options: OpenOptions): Promise<Store> {
    let lease: Lease | undefined;
    try {
      makeFolder(pilotsFolder(folder));
      lease = await Lease.claim(folder, options);
      return new Store(lease, options);
    } catch (error) {
      lease?.release();
      throw options.signal?.aborted ? error : toStoreError(folder, error);
    }
  }

  private constructor(lease: Lease, options: OpenOptions) {
    const { file, database, head } = openForWriting(lease, options);
    this.folder = lease.folder;
    this.epoch = lease.epoch;
    this.#lease = lease;
    this.#disposable = options.disposable ?? false;
    this.#forgetful = options.forgetful ?? this.#disposable;
    this.#database = database;
    this.#head = head;
    this.#log = openSync(walFile(file), 'a', OWNER_ONLY_FILE);
    this.output = new OutputWriter(database, this.folder, this.epoch);
    this.#write(() => {
      const [token, secret] = [randomBytes(4), randomBytes(32)].map((bytes) => bytes.toString('hex'));
      database.run(
        "INSERT INTO settings SELECT ?, ?, '{}' WHERE NOT EXISTS (SELECT 1 FROM settings)",
        token ?? '',
        secret ?? '',
      );
      const orphans = "orphaned_at IS NULL AND pilot IN (SELECT id FROM pilots WHERE state != 'ended')";
      if (lease.orphanedAtMs)
        database.run(`UPDATE workers SET orphaned_at = ? WHERE ${orphans}`, Math.round(lease.orphanedAtMs));
      this.#findLastAttempt();
    });
    removeAbandonedTempFiles(this.folder);
    for (const folder of [this.folder, dirname(this.folder)]) syncFolder(folder);
    this.#timer = setInterval(() => this.#upkeep(), RENEW_MS).unref();
  }

  read<T>(ask: (database: Database) => T): T {
    return ask(this.#database);
  }

  get settings(): Settings {
    type Row = Record<keyof Settings, string>;
    const [row] = this.#database.rows<Row>(
      { token: 'token', secret: 'secret', where: 'where_options' },
      'FROM settings',
    );
    invariant(row, () => 'the pool has no settings');
    return { ...row, where: JSON.parse(row.where) };
  }

  get lastAttemptRow(): number {
    return this.#lastAttempt;
  }

  /** Each owner has a range of attempt ids to itself. The first owner's are small integers, which are faster. */
  get attemptIdBase(): AttemptId {
    return (this.epoch - 1) * ATTEMPT_IDS_PER_EPOCH;
  }

  /** Taken from the pilots' files too, which may outlast the last rows of a damaged store. */
  get nextPilot(): number {
    const stored = Number(this.#database.value('SELECT count(*) FROM pilots'));
    return Math.max(stored, listFileNumbers(pilotsFolder(this.folder), /-(\d+)\.sh$/)[0] ?? 0) + 1;
  }

  get cancelRequested(): boolean {
    return existsSync(cancelRequestFile(this.folder, this.epoch));
  }

  saveWhere(where: WhereOptions): void {
    this.#write(() => this.#database.run('UPDATE settings SET where_options = ?', JSON.stringify(where)));
  }

  /** Marks every pilot to be ended rather than adopted, and forgets what it holds. */
  dismissPilots(reason: string): void {
    this.#write(() => {
      this.#database.run("UPDATE pilots SET state = 'ending', reason = ? WHERE state != 'ended'", reason);
      this.#database.run('DELETE FROM assignments');
    });
  }

  /** Marks a site's pilots to be replaced: at once if they have no worker, and else when they hold nothing more. */
  retirePilots(site: string, reason: string): void {
    const sql = `UPDATE pilots SET state = iif(state = 'running', 'draining', 'ending'), reason = ?
      WHERE site = ? AND state NOT IN ('draining', 'ending', 'ended')`;
    this.#write(() => this.#database.run(sql, reason, site));
  }

  /** Makes all that `work` writes one transaction. */
  transaction<T>(work: (database: Database) => T): T {
    return this.#write(() => work(this.#database));
  }

  /** Creates the run, or makes a stored one live again under `spec`. */
  openRun(name: string, spec: RunSpec): RunWriter {
    const database = this.#database;
    this.#write(() =>
      database.run(
        `INSERT INTO runs (name, spec, started_at, updated_at) VALUES (?1, ?2, ?3, ?3)
         ON CONFLICT (name) DO UPDATE SET spec = ?2, updated_at = ?3, ending = NULL, activity = NULL`,
        name,
        JSON.stringify(spec),
        Date.now(),
      ),
    );
    const run = findRun(this, name);
    invariant(run, () => `run ${name} was not stored`);
    const writer = new RunWriter(
      database,
      (work) => this.#write(work),
      run,
      new Checkpoints(database, this.folder, run.id),
    );
    writer.onFirstSuccess = () => {
      database.run('DELETE FROM replaced WHERE run = ?', run.id);
      this.#removeRun(nameBeforeRestart(name));
    };
    return writer;
  }

  /** Frees a run's name for a restart. If it has any results or checkpoints, they stay until a task of the new run succeeds. */
  setAsideForRestart(name: string): void {
    const run = findRun(this, name);
    if (!run) return;
    const sql = "SELECT 1 FROM attempts WHERE run = ? AND verdict = 'done'";
    this.#write(() => {
      this.dismissPilots('the run was restarted');
      const hasWork =
        this.#database.value(sql, run.id) !== undefined ||
        new Checkpoints(this.#database, this.folder, run.id).isAnyStored();
      if (!hasWork || findRun(this, nameBeforeRestart(name))) this.#removeRun(name);
      else this.#database.run('UPDATE runs SET name = ? WHERE id = ?', nameBeforeRestart(name), run.id);
    });
  }

  /** Undoes a restart of which no task has succeeded. */
  undoRestart(name: string): void {
    this.#write(() => {
      this.dismissPilots('the restart was given up');
      this.#removeRun(name);
      this.#database.run('UPDATE runs SET name = ? WHERE name = ?', name, nameBeforeRestart(name));
    });
  }

  stampTables(run: RunId): StampTables {
    return new StampTables(this.#database, (work) => this.#write(work), run);
  }

  /** One transaction, for the pool's own changes and for those of its runs. */
  commit(pool: PoolChanges | undefined, runs: [RunWriter, RunChanges][]): void {
    if (!this.output.hasRows && runs.length === 0 && !pool?.pilots.length && !pool?.workers.length) return;
    this.#write(() => {
      this.output.writeRows();
      if (pool) writePoolChanges(this.#database, pool);
      for (const [writer, changes] of runs) {
        writer.apply(changes, this.#lastAttempt);
        this.output.forget(changes.attempts);
        this.#lastAttempt += changes.attempts.length;
      }
      for (const [writer, { attempts }] of runs) writer.noteSuccess(attempts);
    });
  }

  /** Removes a run's tasks that ended with attempts in a range of ids, for a run that nobody can come back to. */
  discardEndedTasks(run: RunId, after: number, upTo: number): void {
    const attempts = 'FROM attempts WHERE id > ?2 AND id <= ?3 AND run = ?1';
    const remove = (sql: string): number => this.#database.run(sql, run, after, upTo);
    this.#write(() => {
      if (
        remove(`DELETE FROM chunks WHERE ticket IN (SELECT ticket ${attempts} AND stdout_bytes + stderr_bytes > 0)`) > 0
      )
        this.#chunksDropped = true;
      remove(
        `DELETE FROM tasks WHERE run = ?1 AND task IN (SELECT task ${attempts}) AND state != 'waiting' AND last_attempt <= ?3`,
      );
      remove(`DELETE ${attempts}`);
    });
  }

  /** Removes all that is left of such a run, once it is over. Its attempts have ids after `after`. */
  discardRun({ id, checkpoints }: RunWriter, after: number): void {
    this.#write(() => {
      checkpoints.dropAll();
      rmSync(mergesFolder(this.folder, id), { recursive: true, force: true });
      this.#database.run('DELETE FROM attempts WHERE id > ? AND run = ?', after, id);
      for (const table of ['tasks', 'returned_files']) this.#database.run(`DELETE FROM ${table} WHERE run = ?`, id);
      if (this.#database.run('DELETE FROM chunks WHERE run = ?', id) > 0) this.#chunksDropped = true;
      this.#database.run('DELETE FROM runs WHERE id = ?', id);
    });
  }

  /** For a standing pool that starts again: the clients of its unnamed runs have lost them. */
  discardAllRuns(): void {
    this.#write(() => {
      for (const table of ['runs', ...RUN_TABLES]) this.#database.run(`DELETE FROM ${table}`);
      this.#findLastAttempt();
      this.#chunksDropped = true;
    });
  }

  dropOutput(attempts: { id: number; attemptId: AttemptId }[]): void {
    if (attempts.length === 0) return;
    this.#write(() => {
      if (this.output.drop(attempts)) this.#chunksDropped = true;
    });
  }

  /** Drops the output of the other attempts of tasks that have ended in one of `states`. */
  dropEarlierOutput(run: RunId, states: string[]): void {
    const rest = `FROM attempts a CROSS JOIN tasks t ON t.run = a.run AND t.task = a.task
      WHERE a.run = ? AND a.output_kept AND a.id != t.last_attempt AND t.state IN (SELECT value FROM json_each(?))`;
    type Row = { id: number; attemptId: AttemptId };
    this.dropOutput(this.#database.rows<Row>({ id: 'a.id', attemptId: 'a.ticket' }, rest, run, JSON.stringify(states)));
  }

  /** Records why the store can be used no more, and returns that. */
  fail(cause: unknown): DroverError {
    return (this.failure ??= toStoreError(this.folder, cause));
  }

  /** Safe after any failure: if the log cannot be folded into the database, it stays beside it. */
  async close(): Promise<void> {
    this.closed = true;
    clearInterval(this.#timer);
    await this.#syncing;
    this.output.close();
    try {
      this.#chunksDropped ||= this.#packSpared;
      if (this.#lease.held) this.#freePacks();
      this.#head.whileRewriting(() => this.#database.close());
    } catch (error) {
      this.fail(error);
    }
    closeSync(this.#log);
    this.#head.close();
    this.#lease.release();
  }

  /** Part of a transaction. */
  #removeRun(name: string): void {
    const run = findRun(this, name);
    if (!run) return;
    new Checkpoints(this.#database, this.folder, run.id).dropAll();
    for (const table of RUN_TABLES) this.#database.run(`DELETE FROM ${table} WHERE run = ?`, run.id);
    this.#database.run('DELETE FROM runs WHERE id = ?', run.id);
    this.#findLastAttempt();
    this.#chunksDropped = true;
  }

  #findLastAttempt(): void {
    this.#lastAttempt = Number(this.#database.value('SELECT ifnull(max(id), 0) FROM attempts'));
  }

  #write<T>(work: () => T): T {
    if (this.failure) throw this.failure;
    if (this.#database.isInTransaction) return work();
    try {
      const result = this.#database.transaction(work);
      this.#unsynced = true;
      if (!this.#forgetful) this.#head.recordLastAttemptRow(this.#lastAttempt);
      if (fstatSync(this.#log).size >= MAX_LOG_BYTES)
        this.#head.whileRewriting(() => this.#database.value('PRAGMA pool.wal_checkpoint(TRUNCATE)'));
      return result;
    } catch (error) {
      throw error instanceof DroverError && error.code === 'INPUT' ? error : this.fail(error);
    }
  }

  #freePacks(): void {
    if (!this.#chunksDropped || this.failure) return;
    fdatasyncSync(this.#log);
    this.output.removeUnusedPacks();
    this.#packSpared = true;
  }

  #upkeep(): void {
    try {
      if (!this.#lease.held) {
        this.superseded = true;
        throw new DroverError('STORE', `another coordinator has taken over ${this.folder}, or it has been removed`);
      }
      this.#lease.renew();
      this.#freePacks();
      this.#chunksDropped &&= this.output.hasRows;
    } catch (error) {
      this.fail(error);
    }
    if (!this.#unsynced || this.#syncing || this.#disposable) return;
    this.#unsynced = false;
    this.#syncing = new Promise((resolve) => {
      fdatasync(this.#log, (error) => {
        if (error) this.fail(error);
        this.#syncing = undefined;
        resolve();
      });
    });
  }
}
