/** These functions find the value files that a store keeps, and check them against their rows. */
import { createHash, type Hash } from 'node:crypto';
import { readSync } from 'node:fs';
import { join } from 'node:path';
import { DroverError } from '../../model/errors.ts';
import type { Input } from '../../model/input.ts';
import type { RunId } from '../../model/run.ts';
import { CHUNK_BYTES } from '../../model/staging.ts';
import { readChunks } from '../../system/file-tree.ts';
import { unlessMissing, withFile } from '../../system/files.ts';
import { column, type Database, type RowFrom } from '../engine/database.ts';
import { valuesFolder } from '../layout.ts';
import { pageLength, type StoreReader, selectRows } from './store-reader.ts';

const MAX_INPUTS_PER_PAGE = 4096;

export type StoredValueFile = RowFrom<typeof VALUE_FILE>;
export const VALUE_FILE = {
  id: column<string>('id'),
  task: column('task'),
  checksum: column<number | null>('checksum'),
  epoch: column('epoch'),
};

export const valueFilePath = (storeFolder: string, id: string): string => join(valuesFolder(storeFolder), id);

const toChecksum = (hash: Hash): number => hash.digest().readUIntBE(0, 6);

export async function computeFileChecksum(path: string): Promise<number> {
  const hash = createHash('sha1');
  for await (const chunk of readChunks(path)) hash.update(chunk);
  return toChecksum(hash);
}

/** Holds up the whole thread, so a coordinator may call it only before it has workers. */
export function isIntact(storeFolder: string, { id, checksum }: StoredValueFile): boolean {
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  const compute = (fd: number): number => {
    const hash = createHash('sha1');
    for (let length = readSync(fd, buffer); length > 0; length = readSync(fd, buffer))
      hash.update(buffer.subarray(0, length));
    return toChecksum(hash);
  };
  return checksum === null || unlessMissing(() => withFile(valueFilePath(storeFolder, id), 'r', compute)) === checksum;
}

export function readValueFile(store: StoreReader, id: string): StoredValueFile | undefined {
  return selectRows(store, VALUE_FILE, 'FROM value_files WHERE id = ? LIMIT 1', id)[0];
}

/** Reads pages of those inputs of a run that could refer to files, with those that wait to replace others. */
export function* readTaggedInputs(database: Database, run: RunId): Generator<Input[]> {
  const columns = { task: column('task'), input: column<Input>('input') };
  const length = pageLength(database, run, MAX_INPUTS_PER_PAGE);
  for (const table of ['tasks', 'relisted']) {
    const rest = `FROM ${table} WHERE task > ? AND run = ? AND input GLOB '{"$drover.*' ORDER BY task LIMIT ?`;
    for (const page of database.pages(columns, 'task', rest, run, length)) yield page.map(({ input }) => input);
  }
}

export function damagedValueError(store: StoreReader, { task }: StoredValueFile): DroverError {
  const what = task > 0 ? `the stored result of task ${task}` : 'a stored input';
  return new DroverError('STORE', `${what} is damaged, in ${store.folder}`, {
    hint: '"drover resume --verify" checks all that is stored, and runs again the tasks whose results are damaged.',
  });
}

export function missingValueError(id: string): DroverError {
  return new DroverError('INPUT', `the value file ${id} is no longer there`);
}

/**
 * Gives the path of a stored run's value file, once it has read it through and found it whole. A result that has been
 * replaced has none. A process with a live run uses `RunHandle.findValueFile`, which holds up no heartbeat.
 */
export function findStoredValueFile(store: StoreReader, id: string): string | undefined {
  const row = readValueFile(store, id);
  if (!row) return undefined;
  if (!isIntact(store.folder, row)) throw damagedValueError(store, row);
  return valueFilePath(store.folder, id);
}
