/** The files that a worker has been sent, by their content, so that none comes twice. */
import { createHash } from 'node:crypto';
import { constants, rmSync, statSync } from 'node:fs';
import { copyFile, link, open, rm, stat } from 'node:fs/promises';
import { bytesFromText, printable } from '../../model/bytes.ts';
import { DroverError, invariant } from '../../model/errors.ts';
import { CHUNK_BYTES, type FileEntry } from '../../model/staging.ts';
import { MIB } from '../../model/units.ts';
import { Condition } from '../../system/clock.ts';
import { fileVersion } from '../../system/file-tree.ts';
import { readDiskSpace, setMode, unlessMissing } from '../../system/files.ts';
import type { Host } from '../host.ts';

/** A file this large that all tasks get is a link to the worker's, unless it can be cloned or has no links. */
const MIN_HARD_LINK_BYTES = 16 * MIB;
/** Past this, or past the room that is left beside them, the idle files that were used longest ago go. */
const MAX_IDLE_BYTES = 4096 * MIB;
const MAX_IDLE_FILES = 200_000;
const MIN_IDLE_FILES = 4;
const CHUNKS_AHEAD = 8;
export const MAX_CONCURRENT_FETCHES = 24;

export interface CachedFile {
  hash: string;
  path: string;
  size: number;
  /** Resolves with its stamp. */
  version: Promise<string>;
  users: number;
}

export class FileCache {
  readonly #host: Host;
  readonly #files = new Map<string, CachedFile>();
  /** Oldest first. */
  readonly #idle = new Set<CachedFile>();
  #idleBytes = 0;
  #lastFileNumber = 0;
  #activeFetches = 0;
  readonly #fetchEnded = new Condition();

  constructor(host: Host) {
    this.#host = host;
  }

  /** It stays until it is released. */
  async acquire(
    entry: FileEntry & { hash: string },
    read: (offset: number) => Promise<Uint8Array>,
  ): Promise<CachedFile> {
    const known = this.#files.get(entry.hash);
    const cached = known ?? this.#add(entry, read);
    cached.users++;
    if (this.#idle.delete(cached)) this.#idleBytes -= cached.size;
    try {
      await cached.version;
      return cached;
    } catch (error) {
      this.#discard(cached);
      this.release(cached);
      // Another task asked for it, and may have been withdrawn.
      if (known) return this.acquire(entry, read);
      throw error;
    }
  }

  release(cached: CachedFile): void {
    if (--cached.users > 0) return;
    if (this.#files.get(cached.hash) !== cached) return void rm(cached.path, { force: true }).catch(() => {});
    this.#idle.add(cached);
    this.#idleBytes += cached.size;
    while (this.#idle.size > MIN_IDLE_FILES && (this.#idleBytes > MAX_IDLE_BYTES || this.#idle.size > MAX_IDLE_FILES))
      void rm(this.#evictOldest(), { force: true }).catch(() => {});
  }

  /** Whether the file at `target` is then shared with other tasks. */
  async place(cached: CachedFile, target: string, mode: number, mayShare: boolean): Promise<boolean> {
    const path = bytesFromText(target);
    const isLarge =
      mayShare && cached.size >= MIN_HARD_LINK_BYTES && ((await stat(cached.path)).mode & 0o777) === (mode | 0o400);
    const isCloned = isLarge && (await succeeds(copyFile(cached.path, path, constants.COPYFILE_FICLONE_FORCE)));
    if (isLarge && !isCloned && (await succeeds(link(cached.path, path)))) return true;
    if (!isCloned) await copyFile(cached.path, path);
    await setMode(path, mode);
    return false;
  }

  /** One that a task has written to is not used again. */
  async isIntact(cached: CachedFile): Promise<boolean> {
    const stats = unlessMissing(() => statSync(cached.path));
    if (stats && fileVersion(stats) === (await cached.version)) return true;
    this.#discard(cached);
    return false;
  }

  #discard(cached: CachedFile): void {
    if (this.#files.get(cached.hash) === cached) this.#files.delete(cached.hash);
  }

  #add(entry: FileEntry & { hash: string }, read: (offset: number) => Promise<Uint8Array>): CachedFile {
    const path = this.#host.file(`sent-${++this.#lastFileNumber}`);
    const cached = { hash: entry.hash, path, size: entry.size, users: 0, version: this.#fetch(path, entry, read) };
    this.#files.set(entry.hash, cached);
    return cached;
  }

  async #fetch(path: string, entry: FileEntry, read: (offset: number) => Promise<Uint8Array>): Promise<string> {
    while (this.#activeFetches >= MAX_CONCURRENT_FETCHES) await this.#fetchEnded.wait();
    this.#activeFetches++;
    try {
      // Idle files must leave room for this one, for its task's copy, and for what tasks write.
      while (this.#idleBytes > 0 && readDiskSpace(this.#host.scratch).freeBytes < 2 * entry.size + this.#idleBytes)
        rmSync(this.#evictOldest(), { force: true });
      return await fetchTo(path, entry, read);
    } finally {
      this.#activeFetches--;
      this.#fetchEnded.notify();
    }
  }

  /** Gives the path of the file, which the caller removes. */
  #evictOldest(): string {
    const [oldest] = this.#idle;
    invariant(oldest, () => 'there is no idle file to evict');
    this.#idle.delete(oldest);
    this.#idleBytes -= oldest.size;
    this.#discard(oldest);
    return oldest.path;
  }
}

const succeeds = (work: Promise<void>): Promise<boolean> =>
  work.then(
    () => true,
    () => false,
  );

async function fetchTo(path: string, entry: FileEntry, read: (offset: number) => Promise<Uint8Array>): Promise<string> {
  const file = await open(path, 'wx');
  try {
    const hash = createHash('sha256');
    const ahead: Promise<Uint8Array>[] = [];
    for (let offset = 0; offset < entry.size || ahead.length > 0; ) {
      for (; offset < entry.size && ahead.length < CHUNKS_AHEAD; offset += CHUNK_BYTES) {
        const chunk = read(offset);
        chunk.catch(() => {}); // The first failure says it all.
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
    return fileVersion(await file.stat());
  } finally {
    await file.close();
  }
}
