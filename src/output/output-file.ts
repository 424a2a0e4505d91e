/**
 * The file of `-o`. Each process that works on a run writes all of it, as it would write all of stdout.
 *
 * The writing begins under a hidden name. It replaces an existing file only once a new task is done, or once every
 * task has its outcome, so a line that gets nowhere costs nothing. Where `--keep-output` has dropped an attempt's
 * output from the store, its bytes are copied from the earlier file, which stays until it has nothing more to give.
 */

import { existsSync, renameSync, statSync } from 'node:fs';
import { type FileHandle, open, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { bytesFromText } from '../model/bytes.ts';
import { DroverError, errorMessage, usageError } from '../model/errors.ts';
import { KIB } from '../model/units.ts';
import type { EndedUpdate } from '../results/updates.ts';
import type { RunHandle } from '../server/handles.ts';
import { folderOfRun, outputsFolder } from '../store/layout.ts';
import {
  finishChecksum,
  type IndexEntry,
  newHash,
  OutputFileVersion,
  OutputIndex,
  tempPathFor,
} from '../store/output-index.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { readLastResult } from '../store/read/results.ts';
import { findRun } from '../store/read/runs.ts';
import { readIfExists, replaceFile, setMode, syncFolder, unlessMissing } from '../system/files.ts';
import { resolveOutputPath } from './output-file-checks.ts';

const FLUSH_BYTES = 256 * KIB;
const NEWLINE = 0x0a;

type Piece = Buffer | string;

export class OutputFile {
  readonly path: string;
  /** True if the store drops output, so that its place in the file must be noted. */
  readonly isIndexed: boolean;
  atLineStart = true;
  readonly #run: RunHandle;
  readonly #handle: FileHandle;
  /** Undefined for a device or a pipe, which is written as it is. */
  readonly #tempPath: string | undefined;
  /** These two are undefined too if the run has no folder, or has it on another machine. */
  readonly #version: OutputFileVersion | undefined;
  readonly #index: OutputIndex | undefined;
  /** The tasks whose output only an earlier version has. */
  readonly #uncopied = new Set<number>();
  #pending: Buffer[] = [];
  #entries: IndexEntry[] = [];
  #length = 0;
  #flushedLength = 0;
  #style = { text: '', checksum: 0 };
  #counts = { settled: 0, done: 0, newlyDone: 0 };
  #holdsOnlyCopy = false;
  #lacksOutput = false;
  #isNoted = false;
  #isPublished: boolean;

  static async open(run: RunHandle, typed: string): Promise<OutputFile> {
    return guarded(typed, async () => {
      const path = resolveOutputPath(typed);
      const stats = unlessMissing(() => statSync(path));
      if (stats && !stats.isFile()) return new OutputFile(run, path, await open(path, 'a'));
      const folder = folderOfRun(run.name);
      const index = run.definition.name !== undefined && existsSync(folder) ? new OutputIndex(folder) : undefined;
      const version = index && OutputFileVersion.create(folder, path);
      const draft = version?.draft ?? tempPathFor(path);
      const handle = await open(draft, 'ax', stats?.mode);
      if (stats) await setMode(draft, stats.mode);
      return new OutputFile(run, path, handle, draft, version, index);
    });
  }

  private constructor(
    run: RunHandle,
    path: string,
    handle: FileHandle,
    draft?: string,
    version?: OutputFileVersion,
    index?: OutputIndex,
  ) {
    this.path = path;
    this.isIndexed = version !== undefined && run.definition.spec.output.keepOutput !== 'all';
    this.#run = run;
    this.#handle = handle;
    this.#tempPath = draft;
    this.#version = version;
    this.#index = index;
    this.#isPublished = draft === undefined;
    for (const earlier of index?.versions ?? []) for (const { task } of earlier.entries()) this.#uncopied.add(task);
  }

  /** What goes to a pipe or a device is gone, as it is from stdout. */
  get mayDropOutput(): boolean {
    return this.#version !== undefined || this.#tempPath === undefined;
  }

  get isFull(): boolean {
    return this.#length - this.#flushedLength >= FLUSH_BYTES;
  }

  write(data: Piece): void {
    if (data.length === 0) return;
    const bytes = typeof data === 'string' ? bytesFromText(data) : data;
    this.#pending.push(bytes);
    this.#length += bytes.length;
    this.atLineStart = bytes.at(-1) === NEWLINE;
  }

  /** Gives what an earlier file has for an attempt whose output the store has dropped. */
  recover({ row: { attemptId, task } }: EndedUpdate, style: string, isNeeded: boolean): Iterable<Buffer> | undefined {
    const places = [...(this.#index?.find(attemptId) ?? [])];
    const alike = places.filter(([, entry]) => entry.style === this.#styleChecksum(style));
    for (const [version, entry] of alike) {
      const bytes = version.read(entry);
      if (bytes) return bytes;
    }
    if (isNeeded && places.length > 0 && alike.length === 0) {
      throw usageError(
        `the output of task ${task} is only in ${places[0]?.[0].file}, in another format`,
        'Give the --format, --columns and --tag with which that file was written.',
      );
    }
    this.#lacksOutput ||= isNeeded;
    return undefined;
  }

  /** Passes on the pieces of one task's outcome, and notes where they are. The caller must `write` each as it comes. */
  *track({ row: result }: EndedUpdate, style: string, pieces: Iterable<Piece>): Generator<Piece> {
    const { attemptId, task, state, outputKept, stdoutBytes, stderrBytes } = result;
    const willBeDropped =
      this.isIndexed && (state === 'done' || this.#run.definition.spec.output.keepOutput === 'none');
    const hash = stdoutBytes + stderrBytes > 0 && (willBeDropped || !outputKept) ? newHash() : undefined;
    const offset = this.#length;
    for (const piece of pieces) {
      const bytes = hash && typeof piece === 'string' ? bytesFromText(piece) : piece;
      hash?.update(bytes);
      yield bytes;
    }
    if (state !== 'waiting') this.#uncopied.delete(task);
    if (!hash) return;
    const length = this.#length - offset;
    this.#entries.push({
      attemptId,
      task,
      offset,
      length,
      checksum: finishChecksum(hash),
      style: this.#styleChecksum(style),
    });
    this.#holdsOnlyCopy ||= outputKept === 1;
  }

  async flush(): Promise<void> {
    const bytes = Buffer.concat(this.#pending.splice(0));
    this.#flushedLength = this.#length;
    if (bytes.length > 0) await guarded(this.path, () => this.#handle.writeFile(bytes));
  }

  /** Follows each page of outcomes. Once it has resolved, the store may drop their output. */
  async commit(outcomes: EndedUpdate[]): Promise<void> {
    const counts = this.#counts;
    for (const { row: result, isReplayed: isKept } of outcomes) {
      if (result.state === 'waiting') continue;
      counts.settled++;
      if (result.state === 'done') counts.done++;
      if (!isKept && result.state === 'done') counts.newlyDone++;
    }
    await this.flush();
    await guarded(this.path, async () => {
      const entries = this.#entries.splice(0);
      if (entries.length > 0 && this.#version)
        await Promise.all([this.#handle.datasync(), this.#version.append(entries)]);
      if (this.#isPublished) return this.#noteResults();
      const isWorking = counts.newlyDone > 0 && this.#uncopied.size === 0 && !this.#lacksOutput;
      if (isWorking || (this.#length > 0 && this.#isVacant())) await this.#publish();
    });
  }

  /** Follows the last page. Returns false if an existing file has been left as it was. */
  async finish(): Promise<boolean> {
    await this.commit([]);
    const { total, inputOpen } = this.#run.progress;
    const { settled, done } = this.#counts;
    const isWhole = !inputOpen && settled === total && !this.#lacksOutput;
    return guarded(this.path, async () => {
      if (!this.#isPublished && isWhole && (done > 0 || !this.#hasResults() || this.#isVacant())) await this.#publish();
      if (!this.#isPublished) return this.#isVacant();
      if (this.#tempPath === undefined) return true;
      await this.#handle.datasync();
      const [own, named] = [await this.#handle.stat(), unlessMissing(() => statSync(this.path))];
      if (own.size !== this.#length || named?.size !== own.size)
        throw new Error('something else has changed or removed it during the run');
      if (!this.#lacksOutput)
        for (const earlier of this.#index?.versions ?? []) if (!this.#isNeeded(earlier)) earlier.remove();
      return true;
    });
  }

  /** A hidden file stays only while it has output that is nowhere else. */
  async close(): Promise<void> {
    await this.#handle.close();
    for (const version of [this.#version, ...(this.#index?.versions ?? [])]) version?.close();
    if (this.#isPublished || this.#holdsOnlyCopy || this.#tempPath === undefined) return;
    this.#version?.remove();
    await rm(this.#tempPath, { force: true });
  }

  #styleChecksum(style: string): number {
    if (style !== this.#style.text) this.#style = { text: style, checksum: finishChecksum(newHash().update(style)) };
    return this.#style.checksum;
  }

  #isVacant(): boolean {
    return !unlessMissing(() => statSync(this.path))?.size;
  }

  /** This file in the run's folder names the output file once that has held a done task. */
  get #marker(): string {
    return join(outputsFolder(folderOfRun(this.#run.name)), 'filled');
  }

  #hasResults(): boolean {
    return readIfExists(this.#marker) === this.path;
  }

  #noteResults(): void {
    if (this.#isNoted || this.#counts.done === 0 || !this.#version) return;
    replaceFile(this.#marker, this.path);
    this.#isNoted = true;
  }

  /** An version is needed for a task that has dropped out of the input, since that may be listed again. */
  #isNeeded(version: OutputFileVersion): boolean {
    if (this.#uncopied.size === 0) return false;
    const reader = new ReadOnlyStore(folderOfRun(this.#run.name));
    try {
      const run = findRun(reader, this.#run.name);
      for (const { task, attemptId } of version.entries())
        if (run && this.#uncopied.has(task) && readLastResult(reader, run.id, task)?.attemptId === attemptId)
          return true;
      return false;
    } finally {
      reader.refresh();
    }
  }

  async #publish(): Promise<void> {
    if (this.#tempPath === undefined) return;
    await this.#handle.datasync();
    const present = this.#index?.versions.find((version) => version.file === this.path && !version.isHidden);
    if (present && this.#isNeeded(present)) unlessMissing(() => renameSync(this.path, present.draft));
    renameSync(this.#tempPath, this.path);
    syncFolder(dirname(this.path));
    this.#isPublished = true;
    this.#noteResults();
  }
}

async function guarded<T>(path: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof DroverError) throw error;
    throw new DroverError('OUTPUT', `cannot write to ${path}: ${errorMessage(error)}`, {
      hint: 'Once that is mended, "drover resume" goes on and writes the whole file.',
    });
  }
}
