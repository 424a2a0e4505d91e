/**
 * An attempt's files are staged in to its slot's folder before it starts, and those that are asked for are staged out
 * afterwards. A command's checkpoint goes the same way, where the worker cannot see the store.
 */
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, unlinkSync, writeFileSync } from 'node:fs';
import { mkdir, readdir, realpath, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import { dirname, join } from 'node:path';
import { type Outcome, succeeded } from '../../model/attempt.ts';
import { bytesFromText, printable, textFromBytes } from '../../model/bytes.ts';
import { DroverError, errorCode, errorMessage, inputError } from '../../model/errors.ts';
import {
  CHECKPOINT_NAME,
  type FileEntry,
  type FileSet,
  MAX_ENTRIES,
  type ReturnPattern,
  returnPatterns,
  type SentEntry,
} from '../../model/staging.ts';
import { formatCount } from '../../model/units.ts';
import { encodeValue } from '../../model/value.ts';
import { fileVersion, isSameContent, listTree, readChunks, type TreeEntry } from '../../system/file-tree.ts';
import { OWNER_ONLY_FOLDER, removeTree, setMode, unlessFailing } from '../../system/files.ts';
import type { FileRequests } from '../../wire/file-requests.ts';
import type { FileRequest } from '../../wire/messages.ts';
import type { Outbox } from '../link/outbox.ts';
import type { MachineFault } from '../machine-faults.ts';
import type { Assignment } from '../run-context.ts';
import { type CachedFile, downloadEntry, type FileCache } from './file-cache.ts';
import { buildLostFilesFault, emptyFolder, listLeftFiles } from './left-files.ts';

class MissingReturnError extends DroverError {}

const CONCURRENT_FILES = 16;
/** These are the results of a command, and of a function that returns no value. */
const EMPTY_RESULTS = [null, 'null', encodeValue(undefined)];
/** No name or content of a task's files can cause these errors. */
const MACHINE_ERROR_CODES = new Set(['ENOSPC', 'EDQUOT', 'EROFS', 'EIO', 'ESTALE', 'EMFILE', 'ENFILE', 'ENOMEM']);

export interface StagingServices {
  fileRequests: Pick<FileRequests<FileRequest>, 'request'>;
  fileCache: FileCache;
  outbox: Outbox;
}

export class AttemptFiles {
  readonly #services: StagingServices;
  readonly #assignment: Assignment;
  readonly #folder: string | undefined;
  readonly #checkpoint: string | undefined;
  readonly #acquired: CachedFile[] = [];
  readonly #hardLinks = new Map<CachedFile, string>();
  /** These small files came in their manifest. Each call on one takes less time than handing it to a thread would. */
  readonly #enclosed: Buffer[] = [];
  /** Maps each path that was staged in to the file's version at that time. */
  readonly #stagedVersions = new Map<string, string>();
  /** Files are fetched side by side, and placed one after another. */
  #placing = Promise.resolve();
  #isAbandoned = false;

  /** `folder` is where the task runs, if its run stages files. */
  constructor(services: StagingServices, assignment: Assignment, folder: string | undefined) {
    const { context, task, resources } = assignment;
    this.#services = services;
    this.#assignment = assignment;
    this.#folder = folder;
    this.#checkpoint = context.stagesCheckpoints && !resources?.isCopy ? context.checkpointPrefix + task : undefined;
  }

  /** An error in this task's own files has the code `INPUT`. Any other error would be met by every task on this worker. */
  async stageIn(): Promise<void> {
    const { context, attempt } = this.#assignment;
    const [folder, checkpoint] = [this.#folder, this.#checkpoint];
    const { staging } = context.spec;
    const inFolder = (path: string): string => join(folder ?? '', path);
    if (staging?.hasCommon) {
      context.commonFiles ??= this.#list('common');
      await this.#stageFileSet('common', inFolder, context.commonFiles).catch((cause: unknown) => {
        throw new DroverError('SETUP', describeFailure(cause), { cause });
      });
    }
    try {
      const inherits = staging?.returns.length && this.#assignment.options?.hasParents;
      if (staging?.own.length || inherits) await this.#stageFileSet('own', inFolder);
      for (const { text } of this.#listReturnPatterns()) {
        if (/[*?[{]/.test(dirname(text))) continue;
        // The parent is made so that `> out/{}` works, as it would in a working folder that has `out`.
        const parent = inFolder(dirname(text));
        const made = await mkdir(bytesFromText(parent), { recursive: true });
        if (made) this.#stagedVersions.set(parent, '');
      }
      if (checkpoint !== undefined && attempt > 1)
        await this.#stageFileSet('checkpoint', (path) => checkpoint + path.slice(CHECKPOINT_NAME.length));
    } catch (cause) {
      const code = MACHINE_ERROR_CODES.has(errorCode(cause) ?? '') ? 'SETUP' : 'INPUT';
      throw new DroverError(code, describeFailure(cause), { cause });
    }
  }

  /**
   * It is a fault if a task has made files, and would succeed with nothing returned. A change to a sent file counts only
   * if the task has no other result, since many tasks adapt their copy of an input before they use it.
   */
  async findLostFiles({ stdoutBytes, result }: Outcome): Promise<MachineFault | undefined> {
    const folder = this.#folder;
    const patterns = this.#listReturnPatterns();
    // A path that is named exactly is returned, or else its task fails.
    if (folder === undefined || patterns.some(({ isExact }) => isExact)) return undefined;
    const hasResult = stdoutBytes > 0 || !EMPTY_RESULTS.includes(result);
    const left = await listLeftFiles(folder, async (source) => {
      if (!this.#stagedVersions.has(source)) return false;
      const stats = hasResult ? undefined : await stat(bytesFromText(source)).catch(() => undefined);
      return !stats || isSameContent(this.#stagedVersions.get(source) ?? '', fileVersion(stats));
    });
    if (left.length === 0 || left.some((path) => patterns.some(({ matches }) => matches(path)))) return undefined;
    if (patterns.length === 0) return buildLostFilesFault(left, '--return and a glob that matches such files');
    // A glob may also match a hidden file, or a sent one that has changed. An error is met again in `stageOut`.
    const returned = await this.#findReturns(folder).catch(() => undefined);
    if (!returned || returned.some(({ stats }) => stats.isFile())) return undefined;
    const globs = printable(patterns.map(({ text }) => text).join(' or '), 200);
    return buildLostFilesFault(left, 'a --return that matches', `nothing matches ${globs}`);
  }

  /** Sends files back and lists them. If that fails, so does the outcome. */
  async stageOut(outcome: Outcome): Promise<{ outcome: Outcome; files: FileEntry[] }> {
    const [folder, checkpoint] = [this.#folder, this.#checkpoint];
    try {
      for (const [cached, path] of this.#hardLinks) {
        const isIntact = await this.#services.fileCache.verify(cached);
        if (isIntact || !succeeded(outcome)) continue;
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
      if (found.every((entry) => this.#isAsStaged(entry))) return { outcome, files: [] };
      return { outcome, files: await this.#send(found.filter(({ stats }) => stats.isFile() || stats.isDirectory())) };
    } catch (error) {
      const why = error instanceof DroverError ? error.message : `cannot send its files back: ${errorMessage(error)}`;
      const failed = { ...outcome, result: null, suspended: false, checkpointed: false, error: outcome.error ?? why };
      if (error instanceof MissingReturnError) failed.failureCode = 'missingReturn';
      return { outcome: failed, files: [] };
    }
  }

  /** Ends any staging in, and empties the folder. The folder itself stays, since the slot's warm processes are in it. */
  async clear(): Promise<void> {
    this.#isAbandoned = true;
    await this.#placing.catch(() => {});
    for (const cached of this.#acquired.splice(0)) this.#services.fileCache.release(cached);
    for (const path of this.#enclosed.splice(0)) unlessFailing(() => unlinkSync(path));
    if (this.#folder !== undefined) await emptyFolder(this.#folder);
    if (this.#checkpoint !== undefined) await removeTree(this.#checkpoint);
  }

  #listReturnPatterns(): ReturnPattern[] {
    const { context, task, input } = this.#assignment;
    return returnPatterns(context.spec.staging?.returns ?? [], { task, input, slot: 0 });
  }

  #isAsStaged({ source, stats }: TreeEntry): boolean {
    return this.#stagedVersions.get(source) === fileVersion(stats);
  }

  #request(fileSet: FileSet, part: FileRequest['part']): Promise<Uint8Array> {
    const { context, attemptId } = this.#assignment;
    return this.#services.fileRequests.request({ run: context.id, attemptId, fileSet, part });
  }

  async #list(fileSet: FileSet): Promise<SentEntry[]> {
    return JSON.parse(Buffer.from(await this.#request(fileSet, null)).toString());
  }

  async #stageFileSet(
    fileSet: FileSet,
    locate: (path: string) => string,
    files: Promise<SentEntry[]> = this.#list(fileSet),
  ): Promise<void> {
    const { fileCache } = this.#services;
    const entries = (await files).entries();
    const stageEach = async (): Promise<void> => {
      for (const [index, entry] of entries) {
        if (entry.content !== undefined) {
          this.#placeEnclosed(entry.content, entry.mode, locate(entry.path));
          continue;
        }
        const read = (offset: number): Promise<Uint8Array> => this.#request(fileSet, { index, offset });
        const download = (path: string): Promise<void> => downloadEntry(path, entry, read);
        const cached = entry.hash === null ? undefined : await fileCache.acquire(entry.hash, entry.size, download);
        if (this.#isAbandoned) return cached && fileCache.release(cached);
        if (cached) this.#acquired.push(cached);
        this.#placing = this.#placing.then(() => this.#place(entry, cached, locate(entry.path), fileSet === 'common'));
        await this.#placing;
      }
    };
    await Promise.all(Array.from({ length: CONCURRENT_FILES }, stageEach));
  }

  #placeEnclosed(content: string, mode: number, target: string): void {
    if (this.#isAbandoned) return;
    const path = bytesFromText(target);
    if (!this.#stagedVersions.has(dirname(target))) mkdirSync(bytesFromText(dirname(target)), { recursive: true });
    writeFileSync(path, content, { encoding: 'base64', mode });
    this.#enclosed.push(path);
    this.#stagedVersions.set(dirname(target), '');
  }

  /** An entry with no cached file is a folder. */
  async #place(entry: FileEntry, cached: CachedFile | undefined, target: string, mayShare: boolean): Promise<void> {
    if (this.#isAbandoned) return;
    await mkdir(bytesFromText(cached ? dirname(target) : target), { recursive: true });
    if (cached) {
      const isHardLink = await this.#services.fileCache.place(cached, target, entry.mode, mayShare);
      if (isHardLink) this.#hardLinks.set(cached, entry.path);
    } else await setMode(bytesFromText(target), entry.mode | OWNER_ONLY_FOLDER);
    this.#stagedVersions.set(target, fileVersion(await stat(bytesFromText(target))));
  }

  /** A file that was staged in, and is unchanged, goes back only if it is named exactly. */
  async #findReturns(folder: string): Promise<TreeEntry[]> {
    const { context } = this.#assignment;
    const patterns = this.#listReturnPatterns();
    if (patterns.length === 0) return [];
    const all = await listCandidates(folder, patterns);
    for (const { text, isExact, matches } of patterns) {
      if (all.some(({ path }) => matches(path))) continue;
      if (isExact) throw new MissingReturnError('INPUT', `it made no ${printable(text, 200)} to return`);
      this.#services.outbox.add({ kind: 'warning', code: 'unmatchedReturn', run: context.id });
    }
    const found: TreeEntry[] = [];
    for (const entry of all.filter((file) => patterns.some(({ matches }) => matches(file.path)))) {
      const { source, path, stats } = entry;
      const wasStaged = stats.isDirectory() ? this.#stagedVersions.has(source) : this.#isAsStaged(entry);
      if (wasStaged && !patterns.some(({ text }) => text === path)) continue;
      if (stats.isFile() || stats.isDirectory()) found.push(entry);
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

/** A folder may have many files that were only sent, so exact patterns lead straight to the members that they name. */
async function listCandidates(folder: string, patterns: ReturnPattern[]): Promise<TreeEntry[]> {
  if (patterns.some(({ text, isExact }) => !isExact || text === '')) return listTree(folder, '', 'keep', Infinity);
  const named = new Set(patterns.map(({ text }) => text.split('/')[0]));
  const members = (await readdir(folder, 'buffer')).map(textFromBytes).filter((name) => named.has(name));
  const trees = members.toSorted().map((name) => listTree(`${folder}/${name}`, name, 'keep', Infinity));
  return (await Promise.all(trees)).flat();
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
