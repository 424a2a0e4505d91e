/** One run's files: what its tasks are sent, what they return, and checkpoints of workers that cannot see the store. */
import { existsSync } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { join, relative, resolve } from 'node:path';
import { type AttemptId, emptyOutcome, type Outcome } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import { codeOf, DroverError, inputError, messageOf } from '../model/errors.ts';
import type { Input } from '../model/input.ts';
import type { ExecutionSpec, RunSpec } from '../model/run.ts';
import {
  CHECKPOINT_NAME,
  type FileEntry,
  type FileSet,
  fillPaths,
  hasPlaceholder,
  isInsideFolder,
  returnPatterns,
} from '../model/staging.ts';
import { parseDependencyIds } from '../model/tasks.ts';
import type { TemplateValues } from '../model/template.ts';
import type { Store } from '../store/store.ts';
import type { RunWriter } from '../store/write/run-writer.ts';
import { hashManifest, listFiles, listSource, readChunk, type SourceFile, withoutReturned } from './file-set.ts';
import { ReceivedFiles } from './received-files.ts';
import { openTransferLog, type TransferLog } from './transfer-log.ts';

/** An attempt, under the attempt id that its run's store knows it by. */
export interface StagedAttempt {
  attemptId: AttemptId;
  task: number;
  input: Input;
}

/** For a run whose files are not the ones that its `--file` names. */
export interface FileSetProvider {
  common(): Promise<SourceFile[]>;
  own(input: Input): Promise<SourceFile[]>;
}

const OUT_OF_ROOM = new Set(['ENOSPC', 'EDQUOT', 'EROFS', 'EIO']);

const fillingOf = ({ task, input }: StagedAttempt): TemplateValues => ({ task, input, slot: 0 });

export class Shipping {
  readonly arrivals: ReceivedFiles;
  readonly #spec: RunSpec;
  readonly #execution: ExecutionSpec;
  readonly #writer: RunWriter;
  readonly #transferLog: TransferLog;
  readonly #fileSets: FileSetProvider | undefined;
  readonly #listings = new Map<AttemptId, Partial<Record<FileSet, Promise<SourceFile[]>>>>();
  /** The task that is returning each path, until the store has it. */
  readonly #claimed = new Map<string, number>();
  #common: Promise<SourceFile[]> | undefined;

  constructor({
    spec,
    execution,
    store,
    writer,
    fileSets,
  }: { spec: RunSpec; execution: ExecutionSpec; store: Store; writer: RunWriter; fileSets?: FileSetProvider }) {
    this.#fileSets = fileSets;
    this.#spec = spec;
    this.#execution = execution;
    this.#writer = writer;
    this.arrivals = new ReceivedFiles(store.folder, writer.id);
    this.#transferLog = openTransferLog(store, writer.id);
  }

  /** Every part of a transfer sees the same listing. */
  list(parcel: FileSet, shipment: StagedAttempt | undefined): Promise<SourceFile[]> {
    if (parcel === 'common') return (this.#common ??= this.#fileSets?.common() ?? this.#listCommon());
    if (!shipment) return Promise.reject(inputError('its task is no longer wanted'));
    const listings = this.#listings.get(shipment.attemptId) ?? {};
    this.#listings.set(shipment.attemptId, listings);
    return (listings[parcel] ??= parcel === 'own' ? this.#listOwn(shipment) : this.#listCheckpoint(shipment));
  }

  async read(parcel: FileSet, shipment: StagedAttempt | undefined, index: number, offset: number): Promise<Buffer> {
    const entry = (await this.list(parcel, shipment))[index];
    if (!entry) throw inputError('its files have changed');
    return readChunk(entry, offset);
  }

  /**
   * Puts the files of the first attempt to succeed in their places, and gives its outcome as that leaves it. Throws
   * if the destination can take no more, which is no fault of the task.
   */
  finish(shipment: StagedAttempt, outcome: Outcome, entries: FileEntry[]): Promise<Outcome> {
    return this.#finish(shipment, outcome, entries).finally(() => {
      for (const [path, task] of this.#claimed) if (task === shipment.task) this.#claimed.delete(path);
    });
  }

  async #finish(shipment: StagedAttempt, outcome: Outcome, entries: FileEntry[]): Promise<Outcome> {
    const { attemptId, task } = shipment;
    if (!(await this.arrivals.isWhole(attemptId, entries)))
      return emptyOutcome('part of the files that it returned was lost', true);
    let paths: string[] = [];
    try {
      if (entries.length > 0) paths = await this.#bringBack(shipment, entries);
    } catch (error) {
      if (!OUT_OF_ROOM.has(codeOf(error) ?? ''))
        return { ...outcome, result: null, error: `cannot return its files: ${messageOf(error)}` };
      throw new DroverError('OUTPUT', `cannot write the files that task ${task} returned: ${messageOf(error)}`);
    }
    this.#transferLog.noteReturned(task, paths);
    return outcome;
  }

  /** The earlier checkpoint stays until the new one is whole. */
  async keepCheckpoint({ attemptId, task }: StagedAttempt, entries: FileEntry[]): Promise<void> {
    const stored = this.#writer.checkpoints.prefix() + task;
    const draft = `${stored}.arriving`;
    if (!entries.every(({ path }) => isInsideFolder(path)) || !(await this.arrivals.isWhole(attemptId, entries)))
      return;
    await rm(draft, { recursive: true, force: true });
    await this.arrivals.place(attemptId, entries, draft);
    if (!existsSync(join(draft, CHECKPOINT_NAME))) return;
    if (existsSync(stored)) await rename(stored, join(draft, 'earlier'));
    await rename(join(draft, CHECKPOINT_NAME), stored);
    await rm(draft, { recursive: true, force: true });
  }

  sweep(isLive: (attemptId: AttemptId) => boolean): void {
    this.arrivals.sweep(isLive);
    for (const attemptId of this.#listings.keys()) if (!isLive(attemptId)) this.#listings.delete(attemptId);
  }

  async #listCommon(): Promise<SourceFile[]> {
    const { staging, folder } = this.#spec;
    const listed = await listFiles(staging?.files.filter((file) => !hasPlaceholder(file)) ?? [], folder);
    const own = withoutReturned(listed, this.#transferLog);
    if (hashManifest(own) === staging?.hash) return own;
    if (hashManifest(listed) !== staging?.hash)
      throw inputError('a file given with --file has changed since the run began');
    return listed;
  }

  async #listOwn(shipment: StagedAttempt): Promise<SourceFile[]> {
    if (this.#fileSets) return this.#fileSets.own(shipment.input);
    const paths = (this.#execution.staging?.own ?? []).flatMap((template) => fillPaths(template, fillingOf(shipment)));
    const inherited = this.#transferLog.returnedByIds(this.#spec.shape.tasks ? parseDependencyIds(shipment.input) : []);
    return listFiles(
      [...paths, ...inherited.map((path) => relative(this.#spec.folder, path))],
      this.#spec.folder,
      await this.list('common', undefined),
    );
  }

  async #listCheckpoint({ task }: StagedAttempt): Promise<SourceFile[]> {
    const stored = this.#writer.checkpoints.prefix() + task;
    return existsSync(stored) ? listSource(stored, CHECKPOINT_NAME) : [];
  }

  /** Gives the paths of the files. */
  async #bringBack(shipment: StagedAttempt, entries: FileEntry[]): Promise<string[]> {
    const patterns = returnPatterns(this.#execution.staging?.returns ?? [], fillingOf(shipment));
    const stray = entries.find(
      ({ path }) => !isInsideFolder(path) || !patterns.some((pattern) => pattern.matches(path)),
    );
    if (stray) throw inputError(`${printable(stray.path, 200)} was not asked for`);
    const destination = this.#destinationOf(shipment);
    const paths = entries.flatMap(({ path, hash }) => (hash === null ? [] : join(destination, path)));
    for (const path of paths) {
      const other = this.#claimed.get(path) ?? this.#transferLog.findReturningTask(path);
      if (other === undefined || other === shipment.task) continue;
      throw inputError(
        `task ${other} has already returned ${printable(path, 200)}; give each task a place of its own, as with --return-to 'out/{#}'`,
      );
    }
    for (const path of paths) this.#claimed.set(path, shipment.task);
    await this.arrivals.place(shipment.attemptId, entries, destination);
    return paths;
  }

  /** An input may choose a place under the folder that the user wrote, but not climb out of it. */
  #destinationOf(shipment: StagedAttempt): string {
    const { folder } = this.#spec;
    const template = this.#execution.staging?.returnTo;
    const [start] = template?.parts ?? [];
    const destination = resolve(folder, (template && fillPaths(template, fillingOf(shipment))[0]) ?? '');
    const written = typeof start === 'string' && template?.parts.length !== 1 ? start.replace(/[^/]*$/, '') : '';
    if (!template || template.parts.length === 1 || `${destination}/`.startsWith(join(resolve(folder, written), '/')))
      return destination;
    throw inputError(`its input would put them in ${printable(destination, 200)}, outside the folder of --return-to`);
  }
}
