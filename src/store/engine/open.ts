/** This module gets a new owner a sound database that nobody else can write to. */
import { copyFileSync, fsyncSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { plural } from '../../model/units.ts';
import { OWNER_ONLY_FILE, OWNER_ONLY_FOLDER, syncFolder, unlessMissing, withFile } from '../../system/files.ts';
import { databaseFile, findDatabase, seqlockFile, walFile } from '../layout.ts';
import { ReadOnlyStore } from '../read/read-only-store.ts';
import { Database, isCorruption } from './database.ts';
import type { ClaimOptions, Lease } from './lease.ts';
import { findDamagedOutput, findDamagedValues, passesIntegrityCheck, reopenDamagedTasks, salvage } from './repair.ts';
import { hasSchema, migrate, SCHEMA } from './schema.ts';
import { hasDamagedTail, readSeqlock, Seqlock } from './seqlock.ts';

export interface OpenOptions extends ClaimOptions {
  /** True to check every page, pack and value file, however large. */
  verify?: boolean;
  /** True if nobody could come back to the store after a power cut, so that it need never be synced. */
  disposable?: boolean;
  /** True if attempts are removed once they have been read, so that fewer of them are no sign of damage. */
  forgetful?: boolean;
}

type Damage = { isCorrupt: boolean; lostAttempts: number };

const databaseFiles = (file: string): string[] => [walFile(file), seqlockFile(file), file];

export function openForWriting(
  lease: Lease,
  { notify, verify = false, disposable = false }: OpenOptions,
): { file: string; database: Database; seqlock: Seqlock } {
  const { folder, epoch } = lease;
  const old = findDatabase(folder);
  const damage = old ? findDamage(folder, old, verify) : undefined;
  const damagedFolder = join(folder, `damaged.${epoch}`);
  if (old && damage) {
    mkdirSync(damagedFolder, { mode: OWNER_ONLY_FOLDER });
    for (const name of databaseFiles(old)) unlessMissing(() => copyFileSync(name, join(damagedFolder, basename(name))));
  }

  const file = old && !lease.contested && !damage?.isCorrupt ? old : databaseFile(folder, epoch);
  let rerunCount = 0;
  if (file !== old) {
    // The file gets its name last, so that nobody finds it half made.
    const tempFile = `${file}.draft`;
    writeFileSync(tempFile, '', { mode: OWNER_ONLY_FILE });
    if (old && !damage?.isCorrupt) {
      unlessMissing(() => copyFileSync(walFile(old), walFile(tempFile)));
      copyFileSync(old, tempFile);
    }
    const database = connect(tempFile, 'OFF');
    database.transaction(() => {
      if (!hasSchema(database, folder)) database.exec(SCHEMA);
      if (old && damage?.isCorrupt)
        rerunCount = salvage(old, join(damagedFolder, 'salvaging'), database) ?? readSeqlock(old).lastAttemptRow;
    });
    database.close();
    withFile(tempFile, 'r', fsyncSync);
    renameSync(tempFile, file);
    if (old) syncFolder(folder);
    for (const name of old ? databaseFiles(old) : []) rmSync(name, { force: true });
    lease.clearContested();
  }

  const seqlock = new Seqlock(file);
  const database = seqlock.whileRewriting(() => connect(file, disposable ? 'OFF' : 'NORMAL'));
  migrate(database);
  if (damage) {
    rerunCount += damage.lostAttempts;
    const [output, values] = [findDamagedOutput(database, folder, verify), findDamagedValues(database, folder, verify)];
    rerunCount += database.transaction(() => reopenDamagedTasks(database, output, values));
    notify(
      `the store was damaged, as by a power cut or a full disk. What was valid is kept, and ` +
        `${rerunCount > 0 ? `up to ${plural(rerunCount, 'finished task')}` : 'no finished task'} will run again. ` +
        `The damaged database is kept in ${damagedFolder}`,
    );
  }
  return { file, database, seqlock };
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
function findDamage(folder: string, file: string, verify: boolean): Damage | undefined {
  const reader = new ReadOnlyStore(folder, true);
  try {
    return reader.read((database) => {
      if (hasDamagedTail(file) || !passesIntegrityCheck(database, verify)) return { isCorrupt: true, lostAttempts: 0 };
      const lastAttemptRow = Number(database.value('SELECT max(id) FROM attempts'));
      const lostAttempts = Math.max(0, readSeqlock(file).lastAttemptRow - lastAttemptRow);
      const isDamaged =
        lostAttempts > 0 ||
        [findDamagedOutput, findDamagedValues].some((find) => find(database, folder, verify).length > 0);
      return isDamaged ? { isCorrupt: false, lostAttempts } : undefined;
    });
  } catch (error) {
    if (isCorruption(error)) return { isCorrupt: true, lostAttempts: 0 };
    throw error;
  } finally {
    reader.refresh();
  }
}
