/** Gets a new owner a sound database that nobody else can write to. */
import { copyFileSync, fsyncSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { plural } from '../../model/units.ts';
import { OWNER_ONLY_FILE, OWNER_ONLY_FOLDER, syncFolder, unlessMissing, withFile } from '../../system/files.ts';
import { databaseFile, findDatabase, seqlockFile, walFile } from '../layout.ts';
import { ReadOnlyStore } from '../read/read-only-store.ts';
import { Database, isCorruption } from './database.ts';
import type { Lease } from './lease.ts';
import { findDamagedOutput, passesIntegrityCheck, reopenDamagedTasks, salvage } from './repair.ts';
import { createSchema, hasSchema, migrate } from './schema.ts';
import { hasDamagedTail, readSeqlock, Seqlock } from './seqlock.ts';

interface Options {
  notify: (message: string) => void;
  verify?: boolean;
  disposable?: boolean;
}

const databaseFiles = (file: string): string[] => [walFile(file), seqlockFile(file), file];

export function openForWriting(
  lease: Lease,
  { notify, verify = false, disposable = false }: Options,
): { file: string; database: Database; head: Seqlock } {
  const { folder, epoch } = lease;
  const old = findDatabase(folder);
  const finding = old ? examine(folder, old, verify) : undefined;
  const keptIn = join(folder, `damaged.${epoch}`);
  if (old && finding) {
    mkdirSync(keptIn, { mode: OWNER_ONLY_FOLDER });
    for (const name of databaseFiles(old)) unlessMissing(() => copyFileSync(name, join(keptIn, basename(name))));
  }

  const file = old && !lease.contested && !finding?.unsound ? old : databaseFile(folder, epoch);
  let again = 0;
  if (file !== old) {
    // The file gets its name last, so that nobody finds it half made.
    const draft = `${file}.draft`;
    writeFileSync(draft, '', { mode: OWNER_ONLY_FILE });
    if (old && !finding?.unsound) {
      unlessMissing(() => copyFileSync(walFile(old), walFile(draft)));
      copyFileSync(old, draft);
    }
    const database = connect(draft, 'OFF');
    database.transaction(() => {
      if (!hasSchema(database, folder)) createSchema(database);
      if (old && finding?.unsound)
        again = salvage(old, join(keptIn, 'salvaging'), database) ?? readSeqlock(old).lastAttempt;
    });
    database.close();
    withFile(draft, 'r', fsyncSync);
    renameSync(draft, file);
    if (old) syncFolder(folder);
    for (const name of old ? databaseFiles(old) : []) rmSync(name, { force: true });
    lease.clearContested();
  }

  const head = new Seqlock(file);
  const database = head.whileRewriting(() => connect(file, disposable ? 'OFF' : 'NORMAL'));
  migrate(database);
  if (finding) {
    again +=
      finding.lostAttempts +
      database.transaction(() => reopenDamagedTasks(database, findDamagedOutput(database, folder, verify)));
    notify(
      `the store was damaged, as by a power cut or a full disk. What was valid is kept, and ` +
        `${again > 0 ? `up to ${plural(again, 'finished task')}` : 'no finished task'} will run again. ` +
        `The damaged database is kept in ${keptIn}`,
    );
  }
  return { file, database, head };
}

function connect(file: string, synchronous: 'OFF' | 'NORMAL'): Database {
  const database = new Database(file, 'write');
  database.exec(`
    PRAGMA pool.synchronous = ${synchronous};
    PRAGMA pool.journal_mode = WAL;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA pool.cache_size = -16000;`);
  return database;
}

/** Looks without touching, so that a damaged or newer store stays as it was found. */
function examine(
  folder: string,
  file: string,
  verify: boolean,
): { unsound: boolean; lostAttempts: number } | undefined {
  const reader = new ReadOnlyStore(folder, true);
  try {
    return reader.read((database) => {
      if (hasDamagedTail(file) || !passesIntegrityCheck(database, verify)) return { unsound: true, lostAttempts: 0 };
      const lastAttempt = Number(database.value('SELECT ifnull(max(id), 0) FROM attempts'));
      const lostAttempts = Math.max(0, readSeqlock(file).lastAttempt - lastAttempt);
      return lostAttempts > 0 || findDamagedOutput(database, folder, verify).length > 0
        ? { unsound: false, lostAttempts }
        : undefined;
    });
  } catch (error) {
    if (isCorruption(error)) return { unsound: true, lostAttempts: 0 };
    throw error;
  } finally {
    reader.refresh();
  }
}
