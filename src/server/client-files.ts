/**
 * These are the value files that a pool has from its clients. A client in the pool's own process writes straight into
 * their folder. One on a link uploads its files, and several such clients may hold the same one.
 */
import { appendFileSync, constants, mkdtempSync, renameSync, statSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { quoteId } from '../model/bytes.ts';
import { DroverError, errorMessage, inputError, usageError } from '../model/errors.ts';
import { formatBytes } from '../model/units.ts';
import { isValueId, MAX_VALUE_FILE_BYTES } from '../model/value-file.ts';
import { writeChunkAt } from '../system/file-chunks.ts';
import { makeFolder, OWNER_ONLY_FILE, removeInBackground } from '../system/files.ts';
import type { ClientValues } from './handles.ts';

export class ClientFiles implements ClientValues {
  readonly #folder: string;
  readonly #onRemoved: (id: string) => void;
  /** This many clients on links hold each file. */
  readonly #holderCounts = new Map<string, number>();
  #isMade = false;

  constructor(folder: string, onRemoved: (id: string) => void) {
    this.#folder = folder;
    this.#onRemoved = onRemoved;
  }

  get folder(): string {
    if (!this.#isMade) makeFolder(this.#folder);
    this.#isMade = true;
    return this.#folder;
  }

  pathOf(id: string): string {
    return join(this.#folder, id);
  }

  async add(ids: string[]): Promise<void> {
    for (const id of ids) measureValueFile(this.#folder, id);
  }

  release(ids: string[]): void {
    for (const id of ids.filter(isValueId)) {
      void removeInBackground(this.pathOf(id));
      this.#onRemoved(id);
    }
  }

  isHeld(id: string): boolean {
    return this.#holderCounts.has(id);
  }

  countHolder(id: string, change: 1 | -1): void {
    const count = (this.#holderCounts.get(id) ?? 0) + change;
    this.#holderCounts.set(id, count);
    if (count > 0) return;
    this.#holderCounts.delete(id);
    this.release([id]);
  }
}

/** Gives the size of a file that a client is adding, and throws if it cannot be used. */
export function measureValueFile(folder: string, id: string): number {
  const size = isValueId(id) ? statSync(join(folder, id), { throwIfNoEntry: false })?.size : undefined;
  if (size === undefined) throw usageError(`there is no value file ${quoteId(id)} in ${folder}`);
  if (size <= MAX_VALUE_FILE_BYTES) return size;
  throw inputError(`a value of ${formatBytes(size)} is over the limit of ${formatBytes(MAX_VALUE_FILE_BYTES)}`);
}

/** These are the files of one client on a link. It uploads one at a time, and they go when it does. */
export class Uploads {
  readonly #files: ClientFiles;
  readonly #held = new Set<string>();
  #draftFolder: string | undefined;
  #isClosed = false;

  constructor(files: ClientFiles) {
    this.#files = files;
  }

  /** Returns false if the pool lacks the file, which must then be uploaded. */
  holdIfPresent(id: string): boolean {
    if (this.#files.isHeld(id)) this.hold(id);
    return this.#files.isHeld(id);
  }

  hold(id: string): void {
    if (!this.#held.has(id)) this.#files.countHolder(id, 1);
    this.#held.add(id);
    if (this.#isClosed) this.release(id);
  }

  async write(offset: number, bytes: Uint8Array): Promise<void> {
    try {
      const file = await open(this.#draftPath(), constants.O_WRONLY | constants.O_CREAT, OWNER_ONLY_FILE);
      await writeChunkAt(file, offset, bytes).finally(() => file.close());
    } catch (cause) {
      throw new DroverError('STORE', `the pool cannot keep a value: ${errorMessage(cause)}`, { cause });
    }
  }

  /** Without an id, the upload is given up. */
  finish(id: string | null): void {
    const draft = this.#draftPath();
    if (id === null || this.holdIfPresent(id)) return void removeInBackground(draft);
    // An empty file has had no chunk.
    appendFileSync(draft, '');
    renameSync(draft, this.#files.pathOf(id));
    this.hold(id);
  }

  release(id: string): void {
    if (this.#held.has(id)) this.#files.countHolder(id, -1);
    this.#held.delete(id);
  }

  close(): void {
    this.#isClosed = true;
    for (const id of this.#held) this.release(id);
    if (this.#draftFolder !== undefined) void removeInBackground(this.#draftFolder);
  }

  #draftPath(): string {
    this.#draftFolder ??= mkdtempSync(join(this.#files.folder, 'uploads-'));
    return join(this.#draftFolder, 'draft');
  }
}
