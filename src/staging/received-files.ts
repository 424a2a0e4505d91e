/**
 * Files that come from workers gather in the store's folder, where they outlast a crash. Each is put in its place in
 * one step once it is known to be whole.
 */
import { constants, existsSync, mkdirSync, rmSync, writeSync } from 'node:fs';
import { lstat, mkdir, realpath } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { AttemptId } from '../model/attempt.ts';
import { bytesFromText, printable, textFromBytes } from '../model/bytes.ts';
import { errorCode, inputError } from '../model/errors.ts';
import { spell } from '../model/option-names.ts';
import type { RunId } from '../model/run.ts';
import type { FileEntry } from '../model/staging.ts';
import { AtomicFiles } from '../store/atomic-files.ts';
import { stageOutFolder } from '../store/layout.ts';
import { hashFile } from '../system/file-tree.ts';
import { listFolder, OWNER_ONLY_FOLDER, setMode, syncFolder, withFile } from '../system/files.ts';

export interface FileChunk {
  attemptId: AttemptId;
  /** This is the file's index in the attempt's manifest. */
  index: number;
  offset: number;
  bytes: Uint8Array;
}

export class ReceivedFiles {
  readonly #storeFolder: string;
  readonly #folder: string;
  readonly #attemptIds: Set<AttemptId>;

  constructor(storeFolder: string, run: RunId) {
    this.#storeFolder = storeFolder;
    this.#folder = stageOutFolder(storeFolder, run);
    this.#attemptIds = new Set(listFolder(this.#folder).map(Number));
  }

  /** The same chunk may come twice. */
  add({ attemptId, index, offset, bytes }: FileChunk): void {
    if (!this.#attemptIds.has(attemptId))
      mkdirSync(join(this.#folder, String(attemptId)), { recursive: true, mode: OWNER_ONLY_FOLDER });
    this.#attemptIds.add(attemptId);
    withFile(this.#partPath(attemptId, index), constants.O_WRONLY | constants.O_CREAT, (fd) => {
      for (let done = 0; done < bytes.length; ) done += writeSync(fd, bytes, done, bytes.length - done, offset + done);
    });
  }

  async isWhole(attemptId: AttemptId, entries: FileEntry[]): Promise<boolean> {
    for (const [index, { hash }] of entries.entries()) {
      const part = this.#partPath(attemptId, index);
      if (hash !== null && (!existsSync(part) || (await hashFile(part)) !== hash)) return false;
    }
    return true;
  }

  /** No file gets its name until all are beside their places. They are on disk for good when it resolves. */
  async place(attemptId: AttemptId, entries: FileEntry[], destination: string): Promise<void> {
    await mkdir(bytesFromText(destination), { recursive: true }).catch((error: unknown) => {
      throw ['EEXIST', 'ENOTDIR'].includes(errorCode(error) ?? '')
        ? inputError(`${printable(destination, 200)} is not a folder`)
        : error;
    });
    const root = textFromBytes(await realpath(bytesFromText(destination), 'buffer'));
    const files = new AtomicFiles(this.#storeFolder);
    const folders = new Set([root]);
    try {
      for (const [index, { path, hash, mode }] of entries.entries()) {
        const target = join(root, path);
        const isNewFolder = hash === null && !existsSync(bytesFromText(target));
        await makeFoldersInside(root, hash === null ? path : dirname(path), folders);
        if (isNewFolder) await setMode(bytesFromText(target), mode | OWNER_ONLY_FOLDER);
        if (hash === null) continue;
        if ((await lstat(bytesFromText(target)).catch(() => undefined))?.isDirectory())
          throw inputError(`${printable(target, 200)} is a folder`);
        await setMode(await files.add(this.#partPath(attemptId, index), target), mode | 0o400);
      }
      await files.commit();
      for (const folder of folders) syncFolder(bytesFromText(folder));
    } finally {
      await files.cleanUp();
    }
  }

  sweep(isLive: (attemptId: AttemptId) => boolean): void {
    for (const attemptId of this.#attemptIds) {
      if (isLive(attemptId)) continue;
      rmSync(join(this.#folder, String(attemptId)), { recursive: true, force: true });
      this.#attemptIds.delete(attemptId);
    }
  }

  #partPath(attemptId: AttemptId, index: number): string {
    return join(this.#folder, String(attemptId), String(index));
  }
}

async function makeFoldersInside(root: string, path: string, made: Set<string>): Promise<void> {
  const folder = join(root, path);
  if (made.has(folder)) return;
  await makeFoldersInside(root, dirname(path), made);
  await mkdir(bytesFromText(folder), { recursive: true });
  const real = textFromBytes(await realpath(bytesFromText(folder), 'buffer'));
  if (!`${real}/`.startsWith(join(root, '/'))) {
    throw inputError(
      spell`${printable(basename(folder))} is a link that leads out of ${printable(root, 200)}; name its target with --return-to`,
    );
  }
  made.add(folder);
}
