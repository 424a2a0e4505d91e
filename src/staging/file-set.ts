/** These functions list, hash and read files on the coordinator's host that are to be sent. */
import { createHash } from 'node:crypto';
import { open } from 'node:fs/promises';
import { basename, resolve } from 'node:path';
import { LRUCache } from 'lru-cache';
import { bytesFromText, printable } from '../model/bytes.ts';
import { DroverError, errorMessage, inputError } from '../model/errors.ts';
import { spell } from '../model/option-names.ts';
import {
  CHUNK_BYTES,
  type FileEntry,
  isInsideFolder,
  isPythonCache,
  normalizePath,
  type SentEntry,
} from '../model/staging.ts';
import { fileVersion, hashFile, listTree } from '../system/file-tree.ts';
import type { TransferLog } from './transfer-log.ts';

export interface SourceFile extends SentEntry {
  source: string;
  stamp: string;
}

const MAX_HASHES = 200_000;
/** A file written this recently could be written again with no change to its stamp. */
const SETTLED_MS = 20;
/** With `max`, the cache would allocate room for all its entries when Drover starts. */
const hashes = new LRUCache<string, Promise<string>>({ maxSize: MAX_HASHES, sizeCalculation: () => 1 });

function hashOnce(source: string, key: string): Promise<string> {
  const hash = hashes.get(key) ?? hashFile(source);
  hashes.set(key, hash);
  hash.catch(() => hashes.delete(key));
  return hash;
}

/** A path inside the working folder keeps its folders, and any other only its last name. */
function nameInTaskFolder(typed: string, source: string): string {
  const path = normalizePath(typed);
  return path === '' || isInsideFolder(path) ? path : basename(source);
}

export async function listSource(root: string, name: string): Promise<SourceFile[]> {
  const files: SourceFile[] = [];
  for (const { source, path, stats } of await listTree(root, name, 'follow')) {
    if (!stats.isFile() && !stats.isDirectory())
      throw inputError(`${printable(source, 200)} is neither a file nor a folder`);
    const stamp = fileVersion(stats);
    const isSettled = Math.abs(Date.now() - stats.mtimeMs) > SETTLED_MS;
    const hash = stats.isFile() ? await (isSettled ? hashOnce(source, `${source} ${stamp}`) : hashFile(source)) : null;
    files.push({ source, path, stamp, hash, mode: stats.mode & 0o777, size: hash ? stats.size : 0 });
  }
  return files;
}

export function enclose(bytes: Buffer, path: string, mode: number): SourceFile {
  const hash = createHash('sha256').update(bytes).digest('hex');
  return { source: '', stamp: '', path, mode, size: bytes.length, hash, content: bytes.toString('base64') };
}

/** `others` are files that the same tasks get anyway. They are left out, and must not clash with these. */
export async function listFiles(paths: string[], folder: string, others: SourceFile[] = []): Promise<SourceFile[]> {
  const taken = new Map(others.map((entry) => [entry.path, entry]));
  const files: SourceFile[] = [];
  for (const typed of paths) {
    if (typed === '') throw inputError(spell`--file has an empty path`);
    const source = resolve(folder, typed);
    const entries = await listSource(source, nameInTaskFolder(typed, source)).catch((error: unknown) => {
      if (error instanceof DroverError) throw error;
      const path = error instanceof Error && 'path' in error ? String(error.path) : source;
      const inner = path === source ? '' : `${printable(path, 200)}: `;
      const hint = /[*?]/.test(typed) ? spell`; --file takes a file or a folder, and no pattern` : '';
      throw inputError(`cannot send ${printable(typed, 200)}: ${inner}${errorMessage(error)}${hint}`);
    });
    for (const entry of entries) {
      const clash = taken.get(entry.path);
      if (!clash) files.push(entry);
      else if (clash.hash !== entry.hash) {
        throw inputError(
          `${printable(clash.source, 200)} and ${printable(entry.source, 200)} would both be ${printable(entry.path, 200)} in the task's folder`,
        );
      }
      taken.set(entry.path, entry);
    }
  }
  return files;
}

export function withoutPythonCache(files: SourceFile[]): SourceFile[] {
  return files.filter(({ path }) => !isPythonCache(path));
}

/**
 * Gives those of the files that a run's `hash` was made of, or undefined if they have changed. What the run has returned
 * into a folder that it sends is no input of its own. A hash of format 1 covers Python's cache too.
 */
export function findHashedFiles(
  files: SourceFile[],
  hash: string | undefined,
  transferLog: TransferLog,
): SourceFile[] | undefined {
  const unreturned = files.filter(({ source }) => transferLog.findReturningTask(source) === undefined);
  const choices = [withoutPythonCache(unreturned), withoutPythonCache(files), unreturned, files];
  return choices.find((choice) => hashManifest(choice) === hash);
}

export function hashManifest(entries: FileEntry[]): string {
  const hash = createHash('sha256');
  for (const entry of entries) if (entry.hash !== null) hash.update(JSON.stringify([entry.path, entry.hash]));
  return hash.digest('hex');
}

export async function readChunk(
  { source, size }: Pick<SourceFile, 'source' | 'size'>,
  offset: number,
): Promise<Buffer> {
  const file = await open(bytesFromText(source)).catch((error: unknown) => {
    throw inputError(`cannot send ${printable(source, 200)}: ${errorMessage(error)}`);
  });
  try {
    // The worker checks the content, so a file that was only touched is no trouble.
    if ((await file.stat()).size !== size)
      throw inputError(`${printable(source, 200)} has changed since the run began`);
    const buffer = Buffer.allocUnsafe(Math.max(0, Math.min(CHUNK_BYTES, size - offset)));
    return buffer.subarray(0, (await file.read({ buffer, position: offset })).bytesRead);
  } finally {
    await file.close();
  }
}
