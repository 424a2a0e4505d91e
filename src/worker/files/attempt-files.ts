/**
 * The files of one attempt. They are laid out in its slot's folder before it starts, and afterwards those that are
 * asked for are sent back. A command's checkpoint goes the same way, where the worker cannot see the store.
 */
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readdir, realpath, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { dirname, join } from 'node:path';
import { type Outcome, succeeded } from '../../model/attempt.ts';
import { bytesFromText, printable, textFromBytes } from '../../model/bytes.ts';
import { DroverError, errorCode, errorMessage, inputError } from '../../model/errors.ts';
import { CHECKPOINT_NAME, type FileEntry, type FileSet, MAX_ENTRIES, returnPatterns } from '../../model/staging.ts';
import { parseDependencyIds } from '../../model/tasks.ts';
import { formatCount } from '../../model/units.ts';
import { fileVersion, listTree, readChunks, type TreeEntry } from '../../system/file-tree.ts';
import { OWNER_ONLY_FOLDER, removeTree, setMode } from '../../system/files.ts';
import type { FileRequests } from '../link/file-requests.ts';
import type { Outbox } from '../link/outbox.ts';
import type { Assignment } from '../run-context.ts';
import type { CachedFile, FileCache } from './file-cache.ts';

class MissingReturnError extends DroverError {}

const CONCURRENT_FILES = 16;
/** The errors that no name or content of a task's files can cause. */
const MACHINE_ERROR_CODES = new Set(['ENOSPC', 'EDQUOT', 'EROFS', 'EIO', 'ESTALE', 'EMFILE', 'ENFILE', 'ENOMEM']);

export interface StagingServices {
  fileRequests: FileRequests;
  fileCache: FileCache;
  outbox: Outbox;
}

export interface StagingPaths {
  /** Where the task runs, if it has files. */
  folder: string | undefined;
  checkpoint: string | undefined;
}

export class AttemptFiles {
  readonly #services: StagingServices;
  readonly #assignment: Assignment;
  readonly #paths: StagingPaths;
  readonly #acquired: CachedFile[] = [];
  readonly #hardLinks = new Map<CachedFile, string>();
  /** The stamp of each file as it was laid out. */
  readonly #stagedVersions = new Map<string, string>();
  /** Files are fetched side by side, and placed one after another. */
  #placing = Promise.resolve();
  #isAbandoned = false;

  constructor(services: StagingServices, assignment: Assignment, paths: StagingPaths) {
    this.#services = services;
    this.#assignment = assignment;
    this.#paths = paths;
  }

  /** A fault of this task's own files has the code `INPUT`. Any other would be met by every task here. */
  async stageIn(): Promise<void> {
    const { context, attempt, task, input } = this.#assignment;
    const { folder, checkpoint } = this.#paths;
    const { staging } = context.spec;
    const inFolder = (path: string): string => join(folder ?? '', path);
    if (staging?.hasCommon) {
      const listing = (context.commonFiles ??= this.#list('common'));
      await this.#stageFileSet('common', listing, inFolder).catch((cause: unknown) => {
        throw new DroverError('SETUP', describeFailure(cause), { cause });
      });
    }
    try {
      const inherits = staging?.returns.length && staging.returnTo.shape.tasks && parseDependencyIds(input).length > 0;
      if (staging?.own.length || inherits) await this.#stageFileSet('own', this.#list('own'), inFolder);
      for (const { text } of returnPatterns(staging?.returns ?? [], { task, input, slot: 0 })) {
        // So that `> out/{}` works, as it would in a working folder that has `out`.
        const parent = inFolder(dirname(text));
        if (/[*?[{]/.test(dirname(text)) || !(await mkdir(bytesFromText(parent), { recursive: true }))) continue;
        this.#stagedVersions.set(parent, '');
      }
      if (checkpoint === undefined || attempt === 1) return;
      await this.#stageFileSet(
        'checkpoint',
        this.#list('checkpoint'),
        (path) => checkpoint + path.slice(CHECKPOINT_NAME.length),
      );
    } catch (cause) {
      throw new DroverError(
        MACHINE_ERROR_CODES.has(errorCode(cause) ?? '') ? 'SETUP' : 'INPUT',
        describeFailure(cause),
        {
          cause,
        },
      );
    }
  }

  /** Sends what goes back, and gives the outcome as that leaves it, with the list of what was sent. */
  async stageOut(outcome: Outcome): Promise<{ outcome: Outcome; files: FileEntry[] }> {
    const { folder, checkpoint } = this.#paths;
    try {
      for (const [cached, path] of this.#hardLinks) {
        if ((await this.#services.fileCache.isIntact(cached)) || !succeeded(outcome)) continue;
        throw inputError(
          `${printable(path, 200)} was written to, and tasks share a file of that size; have each copy it first`,
        );
      }
      if (succeeded(outcome))
        return { outcome, files: folder === undefined ? [] : await this.#send(await this.#findReturns(folder)) };
      if (folder !== undefined && outcome.exitCode === 127)
        outcome.error += '; its scratch folder has only what --file sends';
      if (checkpoint === undefined || !existsSync(checkpoint)) return { outcome, files: [] };
      const found = await listTree(checkpoint, CHECKPOINT_NAME, 'follow');
      if (found.every(({ source, stats }) => this.#stagedVersions.get(source) === fileVersion(stats)))
        return { outcome, files: [] };
      return { outcome, files: await this.#send(found.filter(({ stats }) => stats.isFile() || stats.isDirectory())) };
    } catch (error) {
      const why = error instanceof DroverError ? error.message : `cannot send its files back: ${errorMessage(error)}`;
      const failed = { ...outcome, result: null, suspended: false, checkpointed: false, error: outcome.error ?? why };
      if (error instanceof MissingReturnError) failed.failureCode = 'missingReturn';
      return { outcome: failed, files: [] };
    }
  }

  /** No more is laid out. The folder itself stays, since the slot's shells and runners are in it. */
  async clear(): Promise<void> {
    const { folder, checkpoint } = this.#paths;
    this.#isAbandoned = true;
    await this.#placing.catch(() => {});
    for (const cached of this.#acquired.splice(0)) this.#services.fileCache.release(cached);
    const names = folder === undefined ? [] : await readdir(folder, { encoding: 'buffer' }).catch(() => []);
    for (const name of names) await removeTree(join(folder ?? '', textFromBytes(name)));
    if (checkpoint !== undefined) await removeTree(checkpoint);
  }

  async #list(parcel: FileSet): Promise<FileEntry[]> {
    const { context, attemptId } = this.#assignment;
    return JSON.parse(
      Buffer.from(
        await this.#services.fileRequests.request({ run: context.id, attemptId, parcel, part: null }),
      ).toString(),
    );
  }

  async #stageFileSet(
    parcel: FileSet,
    listing: Promise<FileEntry[]>,
    resolveTarget: (path: string) => string,
  ): Promise<void> {
    const { fileRequests, fileCache } = this.#services;
    const { context, attemptId } = this.#assignment;
    const entries = (await listing).entries();
    const stageEach = async (): Promise<void> => {
      for (const [index, { hash, ...entry }] of entries) {
        const read = (offset: number): Promise<Uint8Array> =>
          fileRequests.request({ run: context.id, attemptId, parcel, part: { index, offset } });
        const cached = hash === null ? undefined : await fileCache.acquire({ ...entry, hash }, read);
        if (this.#isAbandoned) return cached && fileCache.release(cached);
        if (cached) this.#acquired.push(cached);
        await (this.#placing = this.#placing.then(() =>
          this.#place(entry, cached, resolveTarget(entry.path), parcel === 'common'),
        ));
      }
    };
    await Promise.all(Array.from({ length: CONCURRENT_FILES }, stageEach));
  }

  async #place(
    { path, mode }: Omit<FileEntry, 'hash'>,
    cached: CachedFile | undefined,
    target: string,
    mayShare: boolean,
  ): Promise<void> {
    if (this.#isAbandoned) return;
    await mkdir(bytesFromText(cached ? dirname(target) : target), { recursive: true });
    if (cached && (await this.#services.fileCache.place(cached, target, mode, mayShare)))
      this.#hardLinks.set(cached, path);
    if (!cached) await setMode(bytesFromText(target), mode | OWNER_ONLY_FOLDER);
    this.#stagedVersions.set(target, fileVersion(await stat(bytesFromText(target))));
  }

  /** What was sent here, and is as it was, goes back only if it is named exactly. */
  async #findReturns(folder: string): Promise<TreeEntry[]> {
    const { context, task, input } = this.#assignment;
    const patterns = returnPatterns(context.spec.staging?.returns ?? [], { task, input, slot: 0 });
    if (patterns.length === 0) {
      const staged = new Set(
        [...this.#stagedVersions.keys()].map((path) => path.slice(folder.length + 1).split('/')[0]),
      );
      if ((await readdir(folder).catch(() => [])).some((name) => !staged.has(name)))
        this.#services.outbox.add({ kind: 'remark', about: 'discarded' });
      return [];
    }
    const all = await listTree(folder, '', 'keep', Infinity);
    for (const { text, isExact, matches } of patterns) {
      if (all.some(({ path }) => matches(path))) continue;
      if (isExact) throw new MissingReturnError('INPUT', `it made no ${printable(text, 200)} to return`);
      this.#services.outbox.add({ kind: 'remark', about: 'unmatched' });
    }
    const found: TreeEntry[] = [];
    for (const { source, path, stats } of all.filter((file) => patterns.some(({ matches }) => matches(file.path)))) {
      const wasStaged = stats.isDirectory()
        ? this.#stagedVersions.has(source)
        : this.#stagedVersions.get(source) === fileVersion(stats);
      if (wasStaged && !patterns.some(({ text }) => text === path)) continue;
      if (stats.isFile() || stats.isDirectory()) found.push({ source, path, stats });
      else if (stats.isSymbolicLink()) found.push(await resolveLink(folder, source, path));
    }
    if (found.length > MAX_ENTRIES)
      throw inputError(`it would return more than the limit of ${formatCount(MAX_ENTRIES)} files`);
    return found;
  }

  async #send(found: TreeEntry[]): Promise<FileEntry[]> {
    const { outbox } = this.#services;
    const { attemptId } = this.#assignment;
    const entries: FileEntry[] = [];
    for (const [index, { source, path, stats }] of found.entries()) {
      const hash = createHash('sha256');
      let size = 0;
      for await (const chunk of stats.isFile() ? readChunks(source) : []) {
        hash.update(chunk);
        outbox.add({ kind: 'fileChunk', attemptId, index, offset: size, bytes: Buffer.from(chunk) });
        size += chunk.length;
        await outbox.waitForRoom();
      }
      if (stats.isFile() && size === 0)
        outbox.add({ kind: 'fileChunk', attemptId, index, offset: 0, bytes: new Uint8Array() });
      entries.push({ path, mode: stats.mode & 0o777, size, hash: stats.isFile() ? hash.digest('hex') : null });
    }
    return entries;
  }
}

function describeFailure(error: unknown): string {
  return error instanceof DroverError ? error.message : `cannot put its files on ${hostname()}: ${errorMessage(error)}`;
}

async function resolveLink(folder: string, link: string, path: string): Promise<TreeEntry> {
  const source = textFromBytes(await realpath(bytesFromText(link), 'buffer').catch(() => Buffer.alloc(0)));
  const stats = source.startsWith(`${await realpath(folder)}/`) ? await stat(bytesFromText(source)) : undefined;
  if (stats?.isFile()) return { source, path, stats };
  throw inputError(
    `${printable(path, 200)} is a link, and not to a file in the task's folder, so it cannot be returned`,
  );
}
