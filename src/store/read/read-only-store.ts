/**
 * A read-only store reads a folder while its owner may be writing, on this host or another, and never changes it.
 *
 * Even a read-only SQLite connection deletes an empty log when it closes, which would cost a live writer all that it
 * commits from then on. So a reader opens the files under names of its own, and removes those names at once.
 */
import { randomUUID } from 'node:crypto';
import { constants, copyFileSync, linkSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { DroverError } from '../../model/errors.ts';
import { sleepSync } from '../../system/clock.ts';
import { Database, toStoreError } from '../engine/database.ts';
import { findLiveOwner } from '../engine/lease.ts';
import { hasSchema, readAsCurrent } from '../engine/schema.ts';
import { readSeqlock } from '../engine/seqlock.ts';
import { findDatabase, walFile } from '../layout.ts';
import type { StoreReader } from './store-reader.ts';

const POLL_MS = 10;
/** An owner that takes longer over a checkpoint is suspended, and its files are at rest. */
const MAX_POLLS = 500;

/** A copy serves where there are no hard links. If the owner rewrites the file meanwhile, its generation says so. */
function linkOrCopy(file: string, alias: string): void {
  try {
    linkSync(file, alias);
  } catch {
    copyFileSync(file, alias, constants.COPYFILE_FICLONE);
  }
}

export class ReadOnlyStore implements StoreReader {
  readonly folder: string;
  readonly #isOwner: boolean;
  #opened: { file: string; generation: number; database: Database } | undefined;

  /** A new owner does not wait for a checkpoint to end, since any is one that the last owner died in. */
  constructor(folder: string, isOwner = false) {
    this.folder = folder;
    this.#isOwner = isOwner;
  }

  read<T>(query: (database: Database) => T): T {
    for (;;) {
      const { file, generation } = this.#opened ?? this.#awaitStableFiles();
      const unchanged = (): boolean => readSeqlock(file).generation === generation;
      try {
        this.#opened ??= { file, generation, database: this.#open(file) };
        const answer = query(this.#opened.database);
        if (unchanged()) return answer;
      } catch (error) {
        if (unchanged()) throw toStoreError(this.folder, error);
      }
      this.refresh();
    }
  }

  /** Lets go of the files. A later read sees what has been stored by then. */
  refresh(): void {
    this.#opened?.database.close();
    this.#opened = undefined;
  }

  #awaitStableFiles(): { file: string; generation: number } {
    for (let polls = 0; ; polls++) {
      const file = findDatabase(this.folder);
      if (!file) throw new DroverError('STORE', `the store in ${this.folder} has been removed`);
      const { generation } = readSeqlock(file);
      if (generation % 2 === 0 || polls >= MAX_POLLS || this.#isOwner || !findLiveOwner(this.folder))
        return { file, generation };
      sleepSync(POLL_MS);
    }
  }

  #open(file: string): Database {
    const hasLog = (statSync(walFile(file), { throwIfNoEntry: false })?.size ?? 0) > 0;
    const alias = join(this.folder, `reader-${randomUUID()}`);
    try {
      if (hasLog) {
        linkOrCopy(file, alias);
        linkOrCopy(walFile(file), walFile(alias));
      }
      const database = hasLog ? new Database(alias, 'read') : new Database(file, 'immutable');
      readAsCurrent(database);
      if (hasSchema(database, this.folder)) return database;
      database.close();
      throw Object.assign(new Error('its database is empty'), { code: 'SQLITE_CORRUPT' });
    } finally {
      if (hasLog) for (const name of [alias, walFile(alias)]) rmSync(name, { force: true });
    }
  }
}
