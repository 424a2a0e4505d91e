/** Stage out puts what one run's tasks return in its place, and keeps the checkpoints of workers that cannot see the store. */
import { existsSync } from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { emptyOutcome, type Outcome } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import { DroverError, errorCode, errorMessage, inputError } from '../model/errors.ts';
import { spell } from '../model/option-names.ts';
import { CHECKPOINT_NAME, type FileEntry, fillPaths, isInsideFolder, returnPatterns } from '../model/staging.ts';
import { ReceivedFiles } from './received-files.ts';
import { type StagedAttempt, type StagingOptions, toTemplateValues } from './stage-in.ts';
import { TransferLog } from './transfer-log.ts';

const DESTINATION_FAILURES = new Set(['ENOSPC', 'EDQUOT', 'EROFS', 'EIO']);

export class StageOut {
  readonly received: ReceivedFiles;
  readonly #options: StagingOptions;
  readonly #transferLog: TransferLog;
  /** This holds the task that is returning each path, until the transfer log has it. */
  readonly #claimed = new Map<string, number>();

  constructor(options: StagingOptions) {
    const { store, writer } = options;
    this.#options = options;
    this.#transferLog = new TransferLog(store.database, store.transaction, writer.id);
    this.received = new ReceivedFiles(store.folder, writer.id);
  }

  /**
   * Puts the files of the first attempt to succeed in their places, and gives its outcome as that leaves it. Throws
   * if the destination can take no more, which is no fault of the task.
   */
  async placeReturned(attempt: StagedAttempt, outcome: Outcome, entries: FileEntry[]): Promise<Outcome> {
    const { attemptId, task } = attempt;
    if (!(await this.received.isWhole(attemptId, entries)))
      return emptyOutcome('part of the files that it returned was lost', true);
    let paths: string[] = [];
    try {
      if (entries.length > 0) paths = await this.#claimAndPlace(attempt, entries);
    } catch (error) {
      if (!DESTINATION_FAILURES.has(errorCode(error) ?? ''))
        return { ...outcome, result: null, error: `cannot return its files: ${errorMessage(error)}` };
      throw new DroverError('OUTPUT', `cannot write the files that task ${task} returned: ${errorMessage(error)}`);
    } finally {
      for (const [path, claimant] of this.#claimed) if (claimant === task) this.#claimed.delete(path);
    }
    this.#transferLog.noteReturned(task, paths);
    return outcome;
  }

  /** The earlier checkpoint stays until the new one is whole. */
  async keepCheckpoint({ attemptId, task }: StagedAttempt, entries: FileEntry[]): Promise<void> {
    const stored = this.#options.writer.checkpoints.makePathPrefix() + task;
    const tempFolder = `${stored}.arriving`;
    if (!entries.every(({ path }) => isInsideFolder(path)) || !(await this.received.isWhole(attemptId, entries)))
      return;
    await rm(tempFolder, { recursive: true, force: true });
    await this.received.place(attemptId, entries, tempFolder);
    if (!existsSync(join(tempFolder, CHECKPOINT_NAME))) return;
    if (existsSync(stored)) await rename(stored, join(tempFolder, 'earlier'));
    await rename(join(tempFolder, CHECKPOINT_NAME), stored);
    await rm(tempFolder, { recursive: true, force: true });
  }

  /** Gives the paths of the files. */
  async #claimAndPlace(attempt: StagedAttempt, entries: FileEntry[]): Promise<string[]> {
    const patterns = returnPatterns(this.#options.execution.staging?.returns ?? [], toTemplateValues(attempt));
    const stray = entries.find(
      ({ path }) => !isInsideFolder(path) || !patterns.some((pattern) => pattern.matches(path)),
    );
    if (stray) throw inputError(`${printable(stray.path, 200)} was not asked for`);
    const destination = this.#resolveDestination(attempt);
    const paths = entries.flatMap(({ path, hash }) => (hash === null ? [] : join(destination, path)));
    for (const path of paths) {
      const other = this.#claimed.get(path) ?? this.#transferLog.findReturningTask(path);
      if (other === undefined || other === attempt.task) continue;
      throw inputError(
        spell`task ${other} has already returned ${printable(path, 200)}; give each task a place of its own, as with --return-to 'out/{#}'`,
      );
    }
    for (const path of paths) this.#claimed.set(path, attempt.task);
    await this.received.place(attempt.attemptId, entries, destination);
    return paths;
  }

  /** An input may choose a place under the folder that the user wrote, but not climb out of it. */
  #resolveDestination(attempt: StagedAttempt): string {
    const { folder } = this.#options.spec;
    const template = this.#options.execution.staging?.returnTo;
    const destination = resolve(folder, (template && fillPaths(template, toTemplateValues(attempt))[0]) ?? '');
    if (!template || template.parts.length === 1) return destination;
    const [start] = template.parts;
    const literalFolder = resolve(folder, typeof start === 'string' ? start.replace(/[^/]*$/, '') : '');
    if (`${destination}/`.startsWith(join(literalFolder, '/'))) return destination;
    throw inputError(
      spell`its input would put them in ${printable(destination, 200)}, outside the folder of --return-to`,
    );
  }
}
