/** Keeps the files that a worker has been sent by their content, so that none comes twice. A key stands for one content. */
import { createHash } from 'node:crypto';
import { constants, rmSync, statSync } from 'node:fs';
import { copyFile, link, open, rm, stat } from 'node:fs/promises';
import { LRUCache } from 'lru-cache';
import { bytesFromText, printable } from '../../model/bytes.ts';
import { DroverError, invariant } from '../../model/errors.ts';
import { CHUNK_BYTES, type FileEntry } from '../../model/staging.ts';
import { MIB } from '../../model/units.ts';
import { Condition } from '../../system/clock.ts';
import { fileVersion } from '../../system/file-tree.ts';
import { readDiskSpace, setMode, unlessMissing } from '../../system/files.ts';
import type { Host } from '../host.ts';

/** A common file of this size is cloned or hard-linked in place of being copied, where the file system can. */
const MIN_HARD_LINK_BYTES = 16 * MIB;
/** The least recently used idle files are removed past these limits, or when the disk is short of room. */
const MAX_IDLE_BYTES = 4096 * MIB;
const MAX_IDLE_FILES = 200_000;
const MIN_IDLE_FILES = 4;
const CHUNKS_AHEAD = 8;
export const MAX_CONCURRENT_FETCHES = 24;

/** Writes the file at `path`. */
type Download = (path: string) => Promise<void>;

export interface CachedFile {
  key: string;
  path: string;
  size: number;
  /** The promise resolves once the file has been fetched. */
  version: Promise<string>;
  users: number;
}

export class FileCache {
  readonly #host: Host;
  readonly #files = new Map<string, CachedFile>();
  /** The cache never evicts by itself, since a few files stay whatever their size. */
  readonly #idle = new LRUCache<CachedFile, CachedFile>({
    maxSize: Number.MAX_SAFE_INTEGER,
    sizeCalculation: ({ size }) => size || 1,
  });
  #lastFileNumber = 0;
  #activeFetches = 0;
  readonly #fetchEnded = new Condition();

  constructor(host: Host) {
    this.#host = host;
  }

  /** The file stays until it is released. */
  async acquire(key: string, size: number, download: Download): Promise<CachedFile> {
    const known = this.#files.get(key);
    const cached = known ?? this.#add(key, size, download);
    cached.users++;
    this.#idle.delete(cached);
    try {
      await cached.version;
      return cached;
    } catch (error) {
      this.#discard(cached);
      this.release(cached);
      // The fetch was for another task, which may have been withdrawn.
      if (known) return this.acquire(key, size, download);
      throw error;
    }
  }

  release(cached: CachedFile): void {
    cached.users--;
    if (cached.users > 0) return;
    if (this.#files.get(cached.key) !== cached) return void rm(cached.path, { force: true }).catch(() => {});
    const idle = this.#idle.set(cached, cached);
    while (idle.size > MIN_IDLE_FILES && (idle.calculatedSize > MAX_IDLE_BYTES || idle.size > MAX_IDLE_FILES))
      void rm(this.#evictOldest(), { force: true }).catch(() => {});
  }

  findSize(key: string): number | undefined {
    return this.#files.get(key)?.size;
  }

  /** Removes a file as soon as it has no users. */
  drop(key: string): void {
    const cached = this.#files.get(key);
    if (!cached) return;
    this.#discard(cached);
    this.#idle.delete(cached);
    if (cached.users === 0) void rm(cached.path, { force: true }).catch(() => {});
  }

  /** Returns true if `target` has become a hard link, which other tasks share. */
  async place(cached: CachedFile, target: string, mode: number, mayShare: boolean): Promise<boolean> {
    const path = bytesFromText(target);
    const isLarge =
      mayShare && cached.size >= MIN_HARD_LINK_BYTES && ((await stat(cached.path)).mode & 0o777) === (mode | 0o400);
    const isCloned = isLarge && (await succeeds(copyFile(cached.path, path, constants.COPYFILE_FICLONE_FORCE)));
    const isLinked = isLarge && !isCloned && (await succeeds(link(cached.path, path)));
    if (isLinked) return true;
    if (!isCloned) {
      this.#makeRoom(cached.size);
      await copyFile(cached.path, path);
    }
    await setMode(path, mode);
    return false;
  }

  /** Returns false for a file that a task has written to, which is then not used again. */
  async verify(cached: CachedFile): Promise<boolean> {
    const stats = unlessMissing(() => statSync(cached.path));
    if (stats && fileVersion(stats) === (await cached.version)) return true;
    this.#discard(cached);
    return false;
  }

  #discard(cached: CachedFile): void {
    if (this.#files.get(cached.key) === cached) this.#files.delete(cached.key);
  }

  #add(key: string, size: number, download: Download): CachedFile {
    this.#lastFileNumber++;
    const path = this.#host.file(`sent-${this.#lastFileNumber}`);
    const cached = { key, path, size, users: 0, version: this.#fetch(path, size, download) };
    this.#files.set(key, cached);
    return cached;
  }

  async #fetch(path: string, size: number, download: Download): Promise<string> {
    while (this.#activeFetches >= MAX_CONCURRENT_FETCHES) await this.#fetchEnded.wait();
    this.#activeFetches++;
    try {
      // The task's copy needs as much again.
      this.#makeRoom(2 * size);
      await download(path);
      return fileVersion(await stat(path));
    } finally {
      this.#activeFetches--;
      this.#fetchEnded.notify();
    }
  }

  /** Idle files must leave room for these bytes, and as much as they take themselves for what tasks write. */
  #makeRoom(bytes: number): void {
    const idle = this.#idle;
    while (idle.size > 0 && readDiskSpace(this.#host.scratch).freeBytes < bytes + idle.calculatedSize)
      rmSync(this.#evictOldest(), { force: true });
  }

  /** Gives the path of the file, which the caller removes. */
  #evictOldest(): string {
    const oldest = this.#idle.pop();
    invariant(oldest, () => 'there is no idle file to evict');
    this.#discard(oldest);
    return oldest.path;
  }
}

const succeeds = async (work: Promise<void>): Promise<boolean> =>
  (await Promise.allSettled([work]))[0].status === 'fulfilled';

/** Downloads a file of a task's, and checks it against its hash. */
export async function downloadEntry(
  path: string,
  entry: FileEntry,
  read: (offset: number) => Promise<Uint8Array>,
): Promise<void> {
  const file = await open(path, 'wx');
  try {
    const hash = createHash('sha256');
    const ahead: Promise<Uint8Array>[] = [];
    for (let offset = 0; offset < entry.size || ahead.length > 0; ) {
      for (; offset < entry.size && ahead.length < CHUNKS_AHEAD; offset += CHUNK_BYTES) {
        const chunk = read(offset);
        chunk.catch(() => {}); // Only the first failure is reported.
        ahead.push(chunk);
      }
      const bytes = (await ahead.shift()) ?? new Uint8Array();
      hash.update(bytes);
      await file.appendFile(bytes);
    }
    if (hash.digest('hex') !== entry.hash)
      throw new DroverError('INPUT', `${printable(entry.path, 200)} has changed since the run began`);
    await setMode(path, entry.mode | 0o400);
    // With a time in the past, any later write shows, however coarse the file system's clock.
    const past = new Date(Date.now() - 2000);
    await file.utimes(past, past);
  } finally {
    await file.close();
  }
}
