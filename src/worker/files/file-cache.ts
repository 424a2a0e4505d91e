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
const SHARED_BYTES = 16 * MIB;
/** Past this, or past the room that is left beside them, the idle files that were used longest ago go. */
const MAX_IDLE_BYTES = 4096 * MIB;
const MAX_IDLE_FILES = 200_000;
const LEAST_KEPT = 4;
const CHUNKS_AHEAD = 8;
export const MAX_CONCURRENT_FETCHES = 24;

export interface CachedFile {
  hash: string;
  path: string;
  size: number;
  /** Resolves with its stamp. */
  fetched: Promise<string>;
  users: number;
}

export class FileCache {
  readonly #host: Host;
  readonly #blobs = new Map<string, CachedFile>();
  /** Oldest first. */
  readonly #idle = new Set<CachedFile>();
  #idleBytes = 0;
  #made = 0;
  #fetching = 0;
  readonly #fetchEnded = new Condition();

  constructor(host: Host) {
    this.#host = host;
  }

  /** It stays until it is released. */
  async acquire(
    entry: FileEntry & { hash: string },
    read: (offset: number) => Promise<Uint8Array>,
  ): Promise<CachedFile> {
    const known = this.#blobs.get(entry.hash);
    const blob = known ?? this.#add(entry, read);
    blob.users++;
    if (this.#idle.delete(blob)) this.#idleBytes -= blob.size;
    try {
      await blob.fetched;
      return blob;
    } catch (error) {
      this.#discard(blob);
      this.release(blob);
      // Another task asked for it, and may have been withdrawn.
      if (known) return this.acquire(entry, read);
      throw error;
    }
  }

  release(blob: CachedFile): void {
    if (--blob.users > 0) return;
    if (this.#blobs.get(blob.hash) !== blob) return void rm(blob.path, { force: true }).catch(() => {});
    this.#idle.add(blob);
    this.#idleBytes += blob.size;
    while (this.#idle.size > LEAST_KEPT && (this.#idleBytes > MAX_IDLE_BYTES || this.#idle.size > MAX_IDLE_FILES))
      void rm(this.#evictOldest(), { force: true }).catch(() => {});
  }

  /** Whether the file at `target` is then shared with other tasks. */
  async place(blob: CachedFile, target: string, mode: number, mayShare: boolean): Promise<boolean> {
    const path = bytesFromText(target);
    const isLarge = mayShare && blob.size >= SHARED_BYTES && ((await stat(blob.path)).mode & 0o777) === (mode | 0o400);
    const isCloned = isLarge && (await succeeds(copyFile(blob.path, path, constants.COPYFILE_FICLONE_FORCE)));
    if (isLarge && !isCloned && (await succeeds(link(blob.path, path)))) return true;
    if (!isCloned) await copyFile(blob.path, path);
    await setMode(path, mode);
    return false;
  }

  /** One that a task has written to is not used again. */
  async isIntact(blob: CachedFile): Promise<boolean> {
    const stats = unlessMissing(() => statSync(blob.path));
    if (stats && fileVersion(stats) === (await blob.fetched)) return true;
    this.#discard(blob);
    return false;
  }

  #discard(blob: CachedFile): void {
    if (this.#blobs.get(blob.hash) === blob) this.#blobs.delete(blob.hash);
  }

  #add(entry: FileEntry & { hash: string }, read: (offset: number) => Promise<Uint8Array>): CachedFile {
    const path = this.#host.file(`sent-${++this.#made}`);
    const blob = { hash: entry.hash, path, size: entry.size, users: 0, fetched: this.#fetch(path, entry, read) };
    this.#blobs.set(entry.hash, blob);
    return blob;
  }

  async #fetch(path: string, entry: FileEntry, read: (offset: number) => Promise<Uint8Array>): Promise<string> {
    while (this.#fetching >= MAX_CONCURRENT_FETCHES) await this.#fetchEnded.wait();
    this.#fetching++;
    try {
      // Idle files must leave room for this one, for its task's copy, and for what tasks write.
      while (this.#idleBytes > 0 && readDiskSpace(this.#host.scratch).freeBytes < 2 * entry.size + this.#idleBytes)
        rmSync(this.#evictOldest(), { force: true });
      return await fetchTo(path, entry, read);
    } finally {
      this.#fetching--;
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
