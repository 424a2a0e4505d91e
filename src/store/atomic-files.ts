/**
 * A file that is to appear whole in a folder of the user's is first put beside its place, under a hidden name. The
 * pool keeps a note of each such draft, by which whoever comes after a crash can remove it.
 */
import { randomBytes } from 'node:crypto';
import { lstatSync, mkdirSync, readFileSync, readlinkSync, unlinkSync, writeFileSync } from 'node:fs';
import { copyFile, link, open, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { bytesFromText } from '../model/bytes.ts';
import { listFolder, OWNER_ONLY_FILE, OWNER_ONLY_FOLDER, unlessMissing } from '../system/files.ts';

const SYNCS_AT_ONCE = 4;

const notesFolder = (poolFolder: string): string => join(poolFolder, 'drafts');

/** Files that get their names together. Whoever makes one must `clear` it. */
export class AtomicFiles {
  readonly #notes: string;
  readonly #drafts: { note: string; draft: Buffer; target: Buffer }[] = [];

  constructor(poolFolder: string) {
    this.#notes = notesFolder(poolFolder);
  }

  /** Gives the path of the draft. */
  async add(source: string, target: string): Promise<Buffer> {
    const name = randomBytes(8).toString('hex');
    const [note, draft] = [join(this.#notes, name), bytesFromText(join(dirname(target), `.drover-${name}`))];
    if (this.#drafts.length === 0) mkdirSync(this.#notes, { recursive: true, mode: OWNER_ONLY_FOLDER });
    writeFileSync(note, draft, { mode: OWNER_ONLY_FILE });
    this.#drafts.push({ note, draft, target: bytesFromText(target) });
    await link(source, draft).catch(() => copyFile(source, draft));
    return draft;
  }

  /** None gets its name until all are on the disk. */
  async commit(): Promise<void> {
    // Syncs that are under way together share the file system's journal commits.
    const unsynced = this.#drafts.values();
    const syncEach = async (): Promise<void> => {
      for (const { draft } of unsynced) {
        const file = await open(draft);
        await file.sync().finally(() => file.close());
      }
    };
    await Promise.all(Array.from({ length: SYNCS_AT_ONCE }, syncEach));
    for (const { draft, target } of this.#drafts) await rename(draft, target);
  }

  async cleanUp(): Promise<void> {
    for (const { note, draft } of this.#drafts.splice(0)) {
      await rm(draft, { force: true });
      unlessMissing(() => unlinkSync(note));
    }
  }
}

/** Removes what earlier owners of the pool have left. */
export function removeAbandonedTempFiles(poolFolder: string): void {
  for (const name of listFolder(notesFolder(poolFolder))) {
    const note = join(notesFolder(poolFolder), name);
    // A note may be a symbolic link to its draft. One that a crash has cut short names some other file.
    const draft = unlessMissing(() =>
      lstatSync(note).isSymbolicLink() ? readlinkSync(note, 'buffer') : readFileSync(note),
    );
    if (draft?.toString().endsWith(`.drover-${name}`)) unlessMissing(() => unlinkSync(draft));
    unlessMissing(() => unlinkSync(note));
  }
}
