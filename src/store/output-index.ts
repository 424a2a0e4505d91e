/**
 * The index records where each attempt's output is in the file of `-o`, for a run whose store does not keep it.
 *
 * Each process that works on the run writes a new version of the file, under a hidden name at first, and copies the
 * dropped output from earlier versions. In the run's `outputs/` folder, `N.json` names the files of version N, and
 * `N.index` has an entry of fixed size for each attempt in it.
 */
import { createHash, type Hash, randomBytes } from 'node:crypto';
import { closeSync, existsSync, fdatasync, openSync, readFileSync, readSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import * as v from 'valibot';
import type { AttemptId } from '../model/attempt.ts';
import { KIB } from '../model/units.ts';
import { makeFolder, OWNER_ONLY_FILE, readIfExists, replaceFile, syncFolder, unlessMissing } from '../system/files.ts';
import { listFileNumbers, outputsFolder } from './layout.ts';

const READ_BYTES = 256 * KIB;
const FIELDS = ['attemptId', 'task', 'offset', 'length', 'checksum', 'style'] as const;
const FIELD_BYTES = 8;
const ENTRY_BYTES = FIELDS.length * FIELD_BYTES;

/** `style` is a checksum of the options that shaped the bytes, such as the format. */
export type IndexEntry = Record<(typeof FIELDS)[number], number>;

const Paths = v.pipe(v.string(), v.parseJson(), v.object({ file: v.string(), draft: v.string() }));

export const newHash = (): Hash => createHash('sha1');
export const finishChecksum = (hash: Hash): number => hash.digest().readUIntBE(0, 6);
export const tempPathFor = (file: string): string => join(dirname(file), `.drover-${randomBytes(8).toString('hex')}`);

export class OutputFileVersion {
  readonly file: string;
  /** The version has this name until it replaces `file`, and again if it is replaced while it is still needed. */
  readonly draft: string;
  readonly #stem: string;
  #index: Buffer | undefined;
  #indexFd: number | undefined;
  #contentFd: number | undefined;

  /** Gives a run's versions, the oldest first. */
  static list(runFolder: string): OutputFileVersion[] {
    const folder = outputsFolder(runFolder);
    return listFileNumbers(folder, /^(\d+)\.json$/)
      .toReversed()
      .flatMap((number) => {
        const paths = v.safeParse(Paths, readIfExists(join(folder, `${number}.json`)));
        return paths.success ? [new OutputFileVersion(join(folder, String(number)), paths.output)] : [];
      });
  }

  static create(runFolder: string, file: string): OutputFileVersion {
    const folder = outputsFolder(runFolder);
    makeFolder(folder);
    const stem = join(folder, String((listFileNumbers(folder, /^(\d+)\./)[0] ?? 0) + 1));
    const paths = { file, draft: tempPathFor(file) };
    replaceFile(`${stem}.json`, JSON.stringify(paths));
    return new OutputFileVersion(stem, paths);
  }

  private constructor(stem: string, { file, draft }: v.InferOutput<typeof Paths>) {
    this.#stem = stem;
    this.file = file;
    this.draft = draft;
  }

  get isHidden(): boolean {
    return existsSync(this.draft);
  }

  /** A last entry that a crash has cut short is not counted. */
  get entryCount(): number {
    this.#index ??= unlessMissing(() => readFileSync(`${this.#stem}.index`)) ?? Buffer.alloc(0);
    return Math.floor(this.#index.length / ENTRY_BYTES);
  }

  entryAt(at: number): IndexEntry {
    const [attemptId = 0, task = 0, offset = 0, length = 0, checksum = 0, style = 0] = FIELDS.map((_, field) =>
      this.#index?.readDoubleLE(at * ENTRY_BYTES + field * FIELD_BYTES),
    );
    return { attemptId, task, offset, length, checksum, style };
  }

  *entries(): Generator<IndexEntry> {
    for (let at = 0; at < this.entryCount; at++) yield this.entryAt(at);
  }

  /** Resolves once the entries would outlast a power cut. */
  async append(entries: IndexEntry[]): Promise<void> {
    const bytes = Buffer.alloc(entries.length * ENTRY_BYTES);
    let at = 0;
    for (const entry of entries) for (const field of FIELDS) at = bytes.writeDoubleLE(entry[field], at);
    if (this.#indexFd === undefined) {
      this.#indexFd = openSync(`${this.#stem}.index`, 'a', OWNER_ONLY_FILE);
      syncFolder(dirname(this.#stem));
    }
    writeFileSync(this.#indexFd, bytes);
    await promisify(fdatasync)(this.#indexFd);
  }

  /** Gives the bytes of an entry, or undefined if they are no longer what was written. */
  read(entry: IndexEntry): Iterable<Buffer> | undefined {
    this.#contentFd ??= unlessMissing(() => openSync(this.isHidden ? this.draft : this.file, 'r'));
    const fd = this.#contentFd;
    if (fd === undefined) return undefined;
    const small = entry.length <= READ_BYTES ? [...readPieces(fd, entry)] : undefined;
    const hash = newHash();
    for (const piece of small ?? readPieces(fd, entry)) hash.update(piece);
    return finishChecksum(hash) === entry.checksum ? (small ?? readPieces(fd, entry)) : undefined;
  }

  close(): void {
    for (const fd of [this.#indexFd, this.#contentFd]) if (fd !== undefined) closeSync(fd);
    this.#indexFd = this.#contentFd = undefined;
  }

  /** The user's own file is never removed. */
  remove(): void {
    this.close();
    for (const path of [this.draft, `${this.#stem}.index`, `${this.#stem}.json`])
      unlessMissing(() => rmSync(path, { force: true }));
  }
}

function* readPieces(fd: number, { offset, length }: IndexEntry): Generator<Buffer> {
  for (let at = 0; at < length; at += READ_BYTES) {
    const bytes = Buffer.allocUnsafe(Math.min(READ_BYTES, length - at));
    yield bytes.subarray(0, readSync(fd, bytes, 0, bytes.length, offset + at));
  }
}

/** Finds attempts in a run's versions. An attempt that is in several is taken from the newest. */
export class OutputIndex {
  readonly versions: OutputFileVersion[];
  readonly #places = new Map<OutputFileVersion, Map<AttemptId, number>>();

  /** Versions that hold nothing of their own, as crashes leave them, are removed. */
  constructor(runFolder: string) {
    for (const version of OutputFileVersion.list(runFolder).toReversed()) {
      const newer = [...this.#places.values()];
      const places = new Map<AttemptId, number>();
      for (let at = 0; at < version.entryCount; at++) {
        const { attemptId } = version.entryAt(at);
        if (!version.isHidden || !newer.some((other) => other.has(attemptId))) places.set(attemptId, at);
      }
      if (places.size > 0) this.#places.set(version, places);
      else version.remove();
    }
    this.versions = [...this.#places.keys()];
  }

  *find(attemptId: AttemptId): Generator<[OutputFileVersion, IndexEntry]> {
    for (const [version, places] of this.#places) {
      const at = places.get(attemptId);
      if (at !== undefined) yield [version, version.entryAt(at)];
    }
  }
}
