/** A client of a remote pool keeps its value files in a temporary folder. It uploads its own, and downloads results. */
import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { NO_BYTES } from '../model/attempt.ts';
import { DroverError, errorMessage } from '../model/errors.ts';
import { isValueId } from '../model/value-file.ts';
import type { PoolCaller } from '../server/client-connection.ts';
import { measureValueFile } from '../server/client-files.ts';
import type { ClientValues } from '../server/handles.ts';
import { checkChunk, downloadChunks, forEachChunk, readChunkAt } from '../system/file-chunks.ts';
import { removeInBackground, removeTree } from '../system/files.ts';
import { guardFolder } from './pool-guard.ts';

export class RemoteValues implements ClientValues {
  readonly #connect: () => Promise<PoolCaller>;
  /** The pool has each of these files, or will, for as long as that link lasts. */
  readonly #added = new Map<string, { caller: PoolCaller; uploaded: Promise<void> }>();
  #made: { folder: string; callOffGuard(): void } | undefined;
  /** Uploads go one after another, so that they take little memory and few descriptors. */
  #lastUpload: Promise<unknown> = Promise.resolve();
  #fileCount = 0;

  constructor(connect: () => Promise<PoolCaller>) {
    this.#connect = connect;
  }

  get folder(): string {
    try {
      const folder = this.#made?.folder ?? mkdtempSync(join(tmpdir(), '.drover-values-'));
      this.#made ??= { folder, callOffGuard: guardFolder(folder) };
      return folder;
    } catch (cause) {
      throw temporaryFolderError(cause);
    }
  }

  async add(ids: string[]): Promise<void> {
    const caller = await this.#connect();
    await Promise.all(ids.map((id) => this.#addOnce(caller, id)));
  }

  /** A pool forgets a client's files when its link is lost, so a new link is given them again. */
  async restore(caller: PoolCaller): Promise<void> {
    const lost = [...this.#added].filter(([, added]) => added.caller !== caller);
    await Promise.all(lost.map(([id]) => this.#addOnce(caller, id)));
  }

  release(ids: string[]): void {
    for (const id of ids.filter(isValueId)) {
      const added = this.#added.get(id);
      this.#added.delete(id);
      void removeInBackground(join(this.folder, id));
      // After a failed upload or a lost link, the pool has nothing to release.
      added?.uploaded
        .then(() => (this.#added.has(id) ? null : added.caller.call('values.release', { id })))
        .catch(() => {});
    }
  }

  /** Takes the file of a broadcast's result, which the pool holds for this client. */
  async adopt(caller: PoolCaller, id: string): Promise<void> {
    this.#added.set(id, { caller, uploaded: Promise.resolve() });
    await download(caller, { id }, join(this.folder, id));
  }

  /** Gives the path of a copy of a run's file, which the caller removes. */
  async downloadResult(caller: PoolCaller, run: number, id: string): Promise<string> {
    this.#fileCount++;
    const path = join(this.folder, `result-${this.#fileCount}`);
    await download(caller, { run, id }, path);
    return path;
  }

  async close(): Promise<void> {
    const made = this.#made;
    this.#made = undefined;
    this.#added.clear();
    if (made) await removeTree(made.folder);
    made?.callOffGuard();
  }

  #addOnce(caller: PoolCaller, id: string): Promise<void> {
    const known = this.#added.get(id);
    if (known?.caller === caller) return known.uploaded;
    const uploaded = this.#lastUpload.then(() => this.#upload(caller, id));
    this.#added.set(id, { caller, uploaded });
    this.#lastUpload = uploaded.catch(() => {
      if (this.#added.get(id)?.uploaded === uploaded) this.#added.delete(id);
    });
    return uploaded;
  }

  async #upload(caller: PoolCaller, id: string): Promise<void> {
    const size = measureValueFile(this.folder, id);
    const isPresent = await caller.call('values.hold', { id });
    if (isPresent) return;
    try {
      await forEachChunk(size, async (offset) => {
        const chunk = await readChunkAt(join(this.folder, id), offset);
        checkChunk(chunk, offset, size);
        await caller.call('values.write', { offset, bytes: [chunk] });
      });
    } catch (error) {
      await caller.call('values.finish', { id: null });
      throw error;
    }
    await caller.call('values.finish', { id });
  }
}

async function download(caller: PoolCaller, file: { run?: number; id: string }, path: string): Promise<void> {
  const size = await caller.call('values.measure', file);
  const read = async (offset: number): Promise<Uint8Array> =>
    (await caller.call('values.read', { ...file, offset })).bytes[0] ?? NO_BYTES;
  await downloadChunks(path, size, read).catch((error: unknown) => {
    throw error instanceof DroverError ? error : temporaryFolderError(error);
  });
}

function temporaryFolderError(cause: unknown): DroverError {
  const message = `cannot keep a value in the temporary folder ${tmpdir()}: ${errorMessage(cause)}`;
  return new DroverError('OUTPUT', message, { hint: 'Set TMPDIR to another folder.', cause });
}
