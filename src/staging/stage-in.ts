/** Stage in lists and reads the files that one run's tasks are sent. A worker names its task, and never a path. */
import { existsSync } from 'node:fs';
import { relative } from 'node:path';
import type { AttemptId } from '../model/attempt.ts';
import { inputError } from '../model/errors.ts';
import type { Input } from '../model/input.ts';
import { spell } from '../model/option-names.ts';
import type { ExecutionSpec, RunSpec } from '../model/run.ts';
import { CHECKPOINT_NAME, type FileSet, fillPaths, hasPlaceholder } from '../model/staging.ts';
import type { TemplateValues } from '../model/template.ts';
import type { Store } from '../store/store.ts';
import type { RunWriter } from '../store/write/run-writer.ts';
import { findHashedFiles, listFiles, listSource, readChunk, type SourceFile, withoutPythonCache } from './file-set.ts';
import { TransferLog } from './transfer-log.ts';

/** The id of this attempt is the one that its run's store knows. */
export interface StagedAttempt {
  attemptId: AttemptId;
  task: number;
  input: Input;
  /** The task is sent the files that the tasks with these ids have returned. */
  after?: string[];
}

/** A provider replaces the files of `--file`, as for merges, which are sent the results of other tasks. */
export interface FileSetProvider {
  common(): Promise<SourceFile[]>;
  own(input: Input): Promise<SourceFile[]>;
}

export interface StagingOptions {
  spec: RunSpec;
  execution: ExecutionSpec;
  store: Store;
  writer: RunWriter;
  fileSets?: FileSetProvider;
}

export const toTemplateValues = ({ task, input }: StagedAttempt): TemplateValues => ({ task, input, slot: 0 });

export class StageIn {
  readonly #options: StagingOptions;
  readonly #transferLog: TransferLog;
  readonly #manifests = new Map<AttemptId, Partial<Record<FileSet, Promise<SourceFile[]>>>>();
  #common: Promise<SourceFile[]> | undefined;

  constructor(options: StagingOptions) {
    this.#options = options;
    this.#transferLog = new TransferLog(options.store.database, options.store.transaction, options.writer.id);
  }

  /** A file set is listed once, so that every part of a transfer sees the same manifest. */
  list(fileSet: FileSet, attempt: StagedAttempt | undefined): Promise<SourceFile[]> {
    if (fileSet === 'common') return (this.#common ??= this.#options.fileSets?.common() ?? this.#listCommon());
    if (!attempt) return Promise.reject(inputError('its task is no longer wanted'));
    const manifests = this.#manifests.get(attempt.attemptId) ?? {};
    this.#manifests.set(attempt.attemptId, manifests);
    return (manifests[fileSet] ??= fileSet === 'own' ? this.#listOwn(attempt) : this.#listCheckpoint(attempt));
  }

  async read(fileSet: FileSet, attempt: StagedAttempt | undefined, index: number, offset: number): Promise<Buffer> {
    const entry = (await this.list(fileSet, attempt))[index];
    if (!entry || entry.content !== undefined) throw inputError('its files have changed');
    return readChunk(entry, offset);
  }

  sweep(isLive: (attemptId: AttemptId) => boolean): void {
    for (const attemptId of this.#manifests.keys()) if (!isLive(attemptId)) this.#manifests.delete(attemptId);
  }

  async #listCommon(): Promise<SourceFile[]> {
    const { staging, folder } = this.#options.spec;
    const files = await listFiles(staging?.files.filter((file) => !hasPlaceholder(file)) ?? [], folder);
    const hashed = findHashedFiles(files, staging?.hash, this.#transferLog);
    if (!hashed) throw inputError(spell`a file given with --file has changed since the run began`);
    return hashed;
  }

  async #listOwn(attempt: StagedAttempt): Promise<SourceFile[]> {
    const { fileSets, execution, spec } = this.#options;
    if (fileSets) return fileSets.own(attempt.input);
    const paths = execution.staging?.own.flatMap((template) => fillPaths(template, toTemplateValues(attempt))) ?? [];
    const inherited = this.#transferLog
      .listReturnedByIds(attempt.after ?? [])
      .map((path) => relative(spec.folder, path));
    const common = await this.list('common', undefined);
    return withoutPythonCache(await listFiles([...paths, ...inherited], spec.folder, common));
  }

  async #listCheckpoint({ task }: StagedAttempt): Promise<SourceFile[]> {
    const stored = this.#options.writer.checkpoints.makePathPrefix() + task;
    return existsSync(stored) ? listSource(stored, CHECKPOINT_NAME) : [];
  }
}
