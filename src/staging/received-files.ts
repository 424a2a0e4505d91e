/**
 * Files on their way from workers. They gather in the pool's folder, where they outlast a crash, and each is put in
 * its place in one step once it is known to be whole.
 */
import { constants, existsSync, mkdirSync, rmSync, writeSync } from 'node:fs';
import { lstat, mkdir, realpath } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Ticket } from '../model/attempt.ts';
import { bytesFromText, printable, textFromBytes } from '../model/bytes.ts';
import { codeOf, inputError } from '../model/errors.ts';
import type { RunId } from '../model/run.ts';
import type { FileEntry } from '../model/staging.ts';
import { AtomicFiles } from '../store/atomic-files.ts';
import { stageOutFolder } from '../store/layout.ts';
import { hashFile } from '../system/file-tree.ts';
import { listFolder, OWNER_ONLY_FOLDER, setMode, syncFolder, withFile } from '../system/files.ts';

export interface FileChunk {
  ticket: Ticket;
  /** Which of the attempt's files. */
  index: number;
  offset: number;
  bytes: Uint8Array;
}

const raw = bytesFromText;

export class ReceivedFiles {
  readonly #poolFolder: string;
  readonly #folder: string;
  readonly #tickets: Set<Ticket>;

  constructor(poolFolder: string, run: RunId) {
    this.#poolFolder = poolFolder;
    this.#folder = stageOutFolder(poolFolder, run);
    this.#tickets = new Set(listFolder(this.#folder).map(Number));
  }

  /** The same piece may come twice. */
  add({ ticket, index, offset, bytes }: FileChunk): void {
    if (!this.#tickets.has(ticket))
      mkdirSync(join(this.#folder, String(ticket)), { recursive: true, mode: OWNER_ONLY_FOLDER });
    this.#tickets.add(ticket);
    withFile(this.#partOf(ticket, index), constants.O_WRONLY | constants.O_CREAT, (fd) => {
      for (let done = 0; done < bytes.length; ) done += writeSync(fd, bytes, done, bytes.length - done, offset + done);
    });
  }

  async isWhole(ticket: Ticket, entries: FileEntry[]): Promise<boolean> {
    for (const [index, { hash }] of entries.entries()) {
      const part = this.#partOf(ticket, index);
      if (hash !== null && (!existsSync(part) || (await hashFile(part)) !== hash)) return false;
    }
    return true;
  }

  /** No file gets its name until all are beside their places. They are on disk for good when it resolves. */
  async place(ticket: Ticket, entries: FileEntry[], destination: string): Promise<void> {
    await mkdir(raw(destination), { recursive: true }).catch((error: unknown) => {
      throw ['EEXIST', 'ENOTDIR'].includes(codeOf(error) ?? '')
        ? inputError(`${printable(destination, 200)} is not a folder`)
        : error;
    });
    const root = textFromBytes(await realpath(raw(destination), 'buffer'));
    const drafts = new AtomicFiles(this.#poolFolder);
    const folders = new Set([root]);
    try {
      for (const [index, { path, hash, mode }] of entries.entries()) {
        const target = join(root, path);
        const isNewFolder = hash === null && !existsSync(raw(target));
        await makeFoldersInside(root, hash === null ? path : dirname(path), folders);
        if (isNewFolder) await setMode(raw(target), mode | OWNER_ONLY_FOLDER);
        if (hash === null) continue;
        if ((await lstat(raw(target)).catch(() => undefined))?.isDirectory())
          throw inputError(`${printable(target, 200)} is a folder`);
        await setMode(await drafts.add(this.#partOf(ticket, index), target), mode | 0o400);
      }
      await drafts.commit();
      for (const folder of folders) syncFolder(raw(folder));
    } finally {
      await drafts.cleanUp();
    }
  }

  sweep(isLive: (ticket: Ticket) => boolean): void {
    for (const ticket of this.#tickets) {
      if (isLive(ticket)) continue;
      rmSync(join(this.#folder, String(ticket)), { recursive: true, force: true });
      this.#tickets.delete(ticket);
    }
  }

  #partOf(ticket: Ticket, index: number): string {
    return join(this.#folder, String(ticket), String(index));
  }
}

async function makeFoldersInside(root: string, path: string, made: Set<string>): Promise<void> {
  const folder = join(root, path);
  if (made.has(folder)) return;
  await makeFoldersInside(root, dirname(path), made);
  await mkdir(raw(folder), { recursive: true });
  const real = textFromBytes(await realpath(raw(folder), 'buffer'));
  if (!`${real}/`.startsWith(join(root, '/'))) {
    throw inputError(
      `${printable(basename(folder))} is a link that leads out of ${printable(root, 200)}; name its target with --return-to`,
    );
  }
  made.add(folder);
}
