/** Lists and hashes the files under a path. Paths are text that stands for any bytes. */
import { createHash } from 'node:crypto';
import type { Stats } from 'node:fs';
import { lstat, open, readdir, stat } from 'node:fs/promises';
import { bytesFromText, printable, textFromBytes } from '../model/bytes.ts';
import { inputError } from '../model/errors.ts';
import { CHUNK_BYTES, MAX_ENTRIES } from '../model/staging.ts';
import { formatCount } from '../model/units.ts';

const FIRST_CHUNK_BYTES = 4000;

export interface TreeEntry {
  /** The entry is at `source` on disk, and is listed under the name `path`. */
  source: string;
  path: string;
  stats: Stats;
}

/** The version changes whenever the file does. Unlike `ctime`, it does not change with each new link to the file. */
export function fileVersion({ size, mtimeMs, ino, mode }: Stats): string {
  return `${size} ${mtimeMs} ${ino} ${mode}`;
}

/** Two versions of a file have the same content if at most their modes differ. */
export function isSameContent(version: string, other: string): boolean {
  return version.startsWith(other.slice(0, other.lastIndexOf(' ') + 1));
}

/**
 * Lists `source` under the name `path` and, if it is a folder, all in it, parents first. `skipsBroken` leaves out the
 * members that cannot be listed, such as a link to nothing.
 */
export async function listTree(
  source: string,
  path: string,
  links: 'follow' | 'keep',
  most = MAX_ENTRIES,
  { skipsBroken = false } = {},
): Promise<TreeEntry[]> {
  const found: TreeEntry[] = [];
  const visit = async (at: string, name: string, above: string[]): Promise<void> => {
    const stats = await (links === 'follow' ? stat : lstat)(bytesFromText(at));
    const identity = `${stats.dev} ${stats.ino}`;
    if (above.includes(identity)) throw inputError(`${printable(at, 200)} is a link to a folder that it is in`);
    if (name !== '') found.push({ source: at, path: name, stats });
    if (found.length > most)
      throw inputError(`${printable(source, 200)} has more than the limit of ${formatCount(most)} files`);
    if (!stats.isDirectory()) return;
    const members = (await readdir(bytesFromText(at), { encoding: 'buffer' })).map(textFromBytes).toSorted();
    for (const member of members) {
      const visited = visit(`${at}/${member}`, name === '' ? member : `${name}/${member}`, [...above, identity]);
      await (skipsBroken ? visited.catch(() => {}) : visited);
    }
  };
  await visit(source, path, []);
  return found;
}

/** Each chunk is valid only until the next is asked for. */
export async function* readChunks(path: string): AsyncGenerator<Buffer> {
  const file = await open(bytesFromText(path));
  try {
    // A full-sized buffer for each of many small files would keep the garbage collector busy.
    let buffer = Buffer.allocUnsafe(FIRST_CHUNK_BYTES);
    for (let read = await file.read(buffer); read.bytesRead > 0; read = await file.read(buffer)) {
      yield buffer.subarray(0, read.bytesRead);
      if (read.bytesRead === FIRST_CHUNK_BYTES && buffer.length < CHUNK_BYTES) buffer = Buffer.allocUnsafe(CHUNK_BYTES);
    }
  } finally {
    await file.close();
  }
}

export async function hashFile(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of readChunks(path)) hash.update(chunk);
  return hash.digest('hex');
}
