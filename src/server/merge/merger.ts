/**
 * Merges a run's results while it goes on. The merges are the tasks of a second run in the same store, each named for
 * all that goes into it. So they are scheduled, retried and matched on a restart as any tasks are.
 */

import { createHash, randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, statSync } from 'node:fs';
import { mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import type { Coordinator } from '../../coordinator/coordinator.ts';
import type { LiveRun } from '../../coordinator/live-run.ts';
import { Prerequisites } from '../../coordinator/prerequisites.ts';
import { bytesFromText, printable } from '../../model/bytes.ts';
import { errorMessage, inputError } from '../../model/errors.ts';
import type { InputBatch } from '../../model/input.ts';
import { type MergeRecord, mergeRunName } from '../../model/merge.ts';
import { spell } from '../../model/option-names.ts';
import type { ReduceSpec } from '../../model/run.ts';
import { formatCount, plural } from '../../model/units.ts';
import { parseReference } from '../../model/value-file.ts';
import { ResultStream } from '../../results/result-stream.ts';
import { readLastStderrLines, UpdateReader } from '../../results/updates.ts';
import { readValueJson } from '../../results/value-json.ts';
import { listSource, type SourceFile } from '../../staging/file-set.ts';
import { TransferLog } from '../../staging/transfer-log.ts';
import { mergesFolder } from '../../store/layout.ts';
import { readOutput } from '../../store/read/output.ts';
import { readLastResult, readResultsBetween, type StoredResult } from '../../store/read/results.ts';
import { findRun } from '../../store/read/runs.ts';
import { missingValueError } from '../../store/read/value-files.ts';
import type { Store } from '../../store/store.ts';
import { OWNER_ONLY_FOLDER, readIfExists, replaceFile } from '../../system/files.ts';
import { stampIdentity } from '../../system/stamps.ts';
import { MergeTree } from './merge-tree.ts';
import { arePartsIntact, findStrayParts, listPartPaths, placeParts } from './parts.ts';
import { buildMergeRun, MERGE_SHAPE, type MergeMember } from './reduce.ts';

/** A node of the merge tree is a file, or else what a task printed. Its `id` changes when its content may have. */
interface MergeNode {
  id: string;
  name: string;
  path?: string;
  task?: number;
  isMerge?: true;
}

const UNMERGED: MergeRecord = { state: 'pending', files: [], message: null, hash: null, written: [] };

const failedMerge = (message: string): Partial<MergeRecord> => ({ state: 'failed', message, files: [], hash: null });

export class Merger {
  readonly run: LiveRun;
  /** Resolves when nothing more will be merged or stored. */
  readonly ended: Promise<void>;

  status: MergeRecord;
  readonly #coordinator: Coordinator;
  readonly #main: LiveRun;
  readonly #reduce: ReduceSpec;
  readonly #folder: string;
  readonly #earlier: MergeRecord;
  readonly #prerequisites: Prerequisites;
  #code = '';
  #inputBytes = 0;
  #plan: { hash: string; parts: MergeNode[]; isSplit: boolean } | 'unchanged' | undefined;

  constructor(coordinator: Coordinator, main: LiveRun, reduce: ReduceSpec) {
    const { store, writer: tasks, spec, execution } = main.options;
    const writer = store.openRun(mergeRunName(execution.name), { ...spec, shape: MERGE_SHAPE });
    writer.keepStatistics(store);
    this.#coordinator = coordinator;
    this.#main = main;
    this.#reduce = reduce;
    this.#folder = mergesFolder(store.folder, writer.id);
    this.#earlier = findRun(store, execution.name)?.merge ?? UNMERGED;
    this.status = { ...this.#earlier, state: 'pending', message: null };
    tasks.saveMerge(this.status);
    // Merges are never adopted, because this coordinator may give their run another number than its workers know.
    writer.dropAssignments();
    const indexed = writer.beginInput({ computeKey: (input) => input });
    const stopped = new AbortController();
    const merges = buildMergeRun(spec, execution, reduce, this.#folder, writer.checkpoints.makePathPrefix());
    this.#prerequisites = new Prerequisites(merges.spec, merges.execution, {}, '');
    this.run = coordinator.start({
      ...merges,
      store,
      writer,
      stopped,
      code: null,
      isNeverAdopted: true,
      notify: () => {},
      input: { batches: this.#generateMerges(indexed, stopped.signal), readAhead: 'finite' },
      fileSets: { common: () => main.stageIn.list('common', undefined), own: (input) => this.#listInputs(input) },
    });
    this.ended = this.#follow().catch((error: unknown) => void store.fail(error));
  }

  async *#generateMerges(indexed: Promise<void>, stopped: AbortSignal): AsyncGenerator<InputBatch> {
    await indexed;
    this.#code = await this.#stampCode();
    if (await this.#isUnchanged(stopped)) {
      this.#plan = 'unchanged';
      return;
    }
    const { command, to, maxBytes = Infinity } = this.#reduce;
    const salt = this.#readOrMakeSalt();
    const batch: Required<Pick<InputBatch, 'inputs' | 'taskOptions'>> = { inputs: [], taskOptions: [] };
    const tree = new MergeTree<MergeNode>(maxBytes, (children) => {
      const id = createHash('sha256')
        .update(JSON.stringify([salt, command, this.#code, basename(to), children]))
        .digest('hex')
        .slice(0, 24);
      const output = `${id}/${basename(to)}`;
      const members = children.map(({ name, path, task }, at) => ({ inputs: `in/${at + 1}/${name}`, path, task }));
      batch.inputs.push(JSON.stringify([{ output }, ...members] satisfies MergeMember[]));
      batch.taskOptions.push({ id, after: children.flatMap((child) => (child.isMerge ? child.id : [])) });
      return { id, name: basename(to), path: join(this.#folder, output), isMerge: true };
    });
    const take = (): InputBatch => ({ inputs: batch.inputs.splice(0), taskOptions: batch.taskOptions.splice(0) });
    const hash = createHash('sha256').update(JSON.stringify(this.#reduce));
    for await (const results of this.#readLeaves(stopped)) {
      for (const { node, bytes } of results) {
        hash.update(node.id);
        this.#inputBytes += bytes;
        tree.add(node, bytes);
      }
      if (batch.inputs.length > 0) yield take();
    }
    if (stopped.aborted) return;
    this.#plan = { hash: hash.digest('hex'), ...tree.finish() };
    if (batch.inputs.length > 0) yield take();
  }

  async #stampCode(): Promise<string> {
    const code = this.#prerequisites.shared.filter(({ role }) => role === 'program' || role === 'script');
    const stamps = await Promise.all(code.map(async (one) => this.#prerequisites.stamp(one, { isShared: true })));
    return stamps.map((stamp) => stamp && stampIdentity(stamp)).join();
  }

  /** The merges' files are removed once they have served. Their names then change, so that they are made again. */
  #readOrMakeSalt(): string {
    const file = join(this.#folder, 'salt');
    mkdirSync(this.#folder, { recursive: true, mode: OWNER_ONLY_FOLDER });
    if (!existsSync(file)) replaceFile(file, randomBytes(8).toString('hex'));
    return readIfExists(file) ?? '';
  }

  /** A merge is unchanged if no task has had to run, its command's code is the same, and its parts are intact. */
  async #isUnchanged(stopped: AbortSignal): Promise<boolean> {
    const main = this.#main;
    const { writer } = main.options;
    const { state, code = this.#code } = this.#earlier;
    if (state !== 'done' || code !== this.#code || !arePartsIntact(this.#earlier)) return false;
    await main.changed.waitUntil(() => main.isOver || writer.waiting > 0);
    if (!main.isOver || writer.totals.done < writer.totals.total) return false;
    const hash = createHash('sha256').update(JSON.stringify(this.#reduce));
    for await (const results of this.#readLeaves(stopped)) for (const { node } of results) hash.update(node.id);
    return hash.digest('hex') === this.#earlier.hash;
  }

  /** Yields the results in input order until the run ends. A run that ends unfinished stops its merges too. */
  async *#readLeaves(stopped: AbortSignal): AsyncGenerator<{ node: MergeNode; bytes: number }[]> {
    const main = this.#main;
    const { store, writer, spec } = main.options;
    const stream = new ResultStream(store, writer, { ...spec.output, keepOrder: true, lineBuffer: false });
    while (!stopped.aborted && !store.failure) {
      if (main.isOver && main.ending?.kind !== 'finished') break;
      const page = stream.next();
      if (!page && main.isOver) return;
      const leaves = [];
      for (const update of page ?? [])
        if (update.kind === 'taskEnded') leaves.push(await this.#buildLeaves(update.row));
      if (page) yield leaves.flat();
      await (page ? setImmediate() : main.changed.wait());
    }
    if (!stopped.aborted) this.#coordinator.stop(this.run, { kind: 'interrupted' });
  }

  async #buildLeaves(result: StoredResult): Promise<{ node: MergeNode; bytes: number }[]> {
    const { store, writer, spec } = this.#main.options;
    const { task, attemptId, state, stdoutBytes } = result;
    if (state !== 'done') return [];
    if (!spec.staging?.returns.length) {
      const bytes = spec.function ? await measureValueLine(store, result) : stdoutBytes;
      return [{ node: { id: `${task} ${attemptId} ${result.startedAtMs}\n`, name: `${task}.out`, task }, bytes }];
    }
    return new TransferLog(store.database, store.transaction, writer.id).listReturnedBy(task).map((path) => {
      const stats = statSync(bytesFromText(path), { throwIfNoEntry: false });
      const id = JSON.stringify([path, stats?.size, stats?.mtimeMs]);
      return { node: { id, name: basename(path), path, task }, bytes: stats?.size ?? 0 };
    });
  }

  #stdoutFolder(input: string): string {
    const [first]: MergeMember[] = JSON.parse(input);
    return join(this.#folder, `${first && 'output' in first ? first.output.split('/')[0] : ''}.in`);
  }

  async #listInputs(input: string): Promise<SourceFile[]> {
    const members: MergeMember[] = JSON.parse(input);
    const listed: SourceFile[] = [];
    for (const { inputs, path, task = 0 } of members.filter((member) => 'inputs' in member)) {
      const source = path ?? (await this.#saveStdout(task, this.#stdoutFolder(input)));
      if (!existsSync(bytesFromText(source)))
        throw inputError(
          spell`${printable(source, 300)}${task ? `, which task ${task} returned,` : ''} is gone; put it back, or use --restart`,
        );
      listed.push(...(await listSource(source, inputs)));
    }
    return listed;
  }

  async #saveStdout(task: number, folder: string): Promise<string> {
    const { store, writer, spec } = this.#main.options;
    const file = join(folder, String(task));
    if (existsSync(file)) return file;
    const result = readLastResult(store, writer.id, task);
    if (!result || (!spec.function && !result.outputKept)) throw inputError(`the output of task ${task} was not kept`);
    const draft = `${file}.${randomBytes(4).toString('hex')}`;
    await mkdir(folder, { recursive: true });
    await writeFile(draft, spec.function ? formatValueLine(store, result) : readOutput(store, result, 'stdout'));
    await rename(draft, file);
    return file;
  }

  async #follow(): Promise<void> {
    const { run } = this;
    const { store, writer, spec } = run.options;
    const stream = new ResultStream(store, writer, { ...spec.output, keepOrder: false, lineBuffer: false });
    for (;;) {
      const page = store.failure ? undefined : stream.next();
      for (const { kind, row: result } of page ?? [])
        if (kind === 'taskEnded') await rm(this.#stdoutFolder(result.input), { recursive: true, force: true });
      if (!page && run.isOver) break;
      if (!page) await run.changed.wait();
    }
    if (store.failure || !run.ending) return;
    this.status = { ...this.status, ...(await this.#conclude()) };
    this.#main.options.writer.saveMerge(this.status);
    if (this.status.state === 'done') await rm(this.#folder, { recursive: true, force: true });
  }

  async #conclude(): Promise<Partial<MergeRecord>> {
    const plan = this.#plan;
    const { ending, options } = this.run;
    const { totals } = this.#main.options.writer;
    if (ending?.kind !== 'finished' || !plan) return { message: ending?.message ?? null, files: [], hash: null };
    if (plan !== 'unchanged' && this.#hasOnlyOutputs(totals.done))
      return failedMerge(
        spell`no task printed anything. --reduce merges what tasks print, or the files that they --return; --out gives it no file`,
      );
    if (plan === 'unchanged') return { state: 'done', code: this.#code };
    if (options.writer.totals.failed > 0) return failedMerge(this.#describeFirstFailure());
    const lacking = totals.total - totals.done;
    const parts = {
      ...plan,
      sources: plan.parts.flatMap(({ path }) => path ?? []),
      to: this.#reduce.to,
      isComplete: lacking === 0,
    };
    const transfers = new TransferLog(options.store.database, options.store.transaction, this.#main.options.writer.id);
    const isReturned = (path: string): boolean => transfers.findReturningTask(path) !== undefined;
    const taken = listPartPaths(parts).find(isReturned);
    if (taken) {
      return failedMerge(
        spell`task ${transfers.findReturningTask(taken) ?? ''} returned ${printable(taken, 300)}, which it would replace; give another --reduce-to`,
      );
    }
    try {
      const placed = await placeParts(options.store.folder, parts, this.status.written);
      const strays = findStrayParts(parts).filter((path) => !isReturned(path));
      if (strays.length > 0)
        this.#main.options.notify(
          `from earlier, and no part of this merge: ${printable(strays.map((path) => basename(path)).join(', '), 300)}`,
        );
      if (lacking === 0 && plan.parts.length === 0) this.#main.options.notify('there is nothing to merge');
      const message = lacking > 0 ? `it lacks ${formatCount(lacking)} of ${plural(totals.total, 'task')}` : null;
      return { ...placed, state: lacking > 0 ? 'incomplete' : 'done', message, hash: plan.hash, code: this.#code };
    } catch (error) {
      return failedMerge(`cannot write ${printable(parts.to, 300)}: ${errorMessage(error)}`);
    }
  }

  /** Tasks that declare output files and print nothing leave nothing that the user can have meant to merge. */
  #hasOnlyOutputs(done: number): boolean {
    const { spec } = this.#main.options;
    return spec.out !== undefined && !spec.staging?.returns.length && done > 0 && this.#inputBytes === 0;
  }

  #describeFirstFailure(): string {
    const { store, writer } = this.run.options;
    const [result] = readResultsBetween(store, writer.id, writer.firstPosition, writer.endPosition, 'failed');
    const lines = result ? readLastStderrLines(new UpdateReader(store).ended(result)) : [];
    // The worker's messages speak of --return and --file, which the user did not give.
    let error = result?.error;
    if (result?.failureCode === 'missingReturn') error = 'the command did not write {output}';
    else if (result?.failureCode === 'exitStatus' && result.exitCode === 127)
      error = 'exit code 127 (command not found)';
    return [error, ...lines.map((line) => `  | ${line}`)].join('\n');
  }
}

async function findResultPath(store: Store, result: string | null): Promise<string | undefined> {
  const file = parseReference(result);
  if (!file) return undefined;
  const path = await store.values.find(file.id);
  if (path === undefined) throw missingValueError(file.id);
  return path;
}

/** A large value takes long to turn into JSON, so heartbeats get a turn after each piece of it. */
async function measureValueLine(store: Store, { result }: StoredResult): Promise<number> {
  const path = await findResultPath(store, result);
  let bytes = '\n'.length;
  for (const piece of readValueJson(result ?? 'null', path)) {
    bytes += Buffer.byteLength(piece);
    if (path) await setImmediate();
  }
  return bytes;
}

/** A function's value is merged in the form in which it is printed. */
async function* formatValueLine(store: Store, { task, result }: StoredResult): AsyncGenerator<string> {
  yield* readValueJson(result ?? 'null', await findResultPath(store, result), (_file, why) => {
    throw inputError(`the result of task ${task} cannot be merged as JSON: ${why}`);
  });
  yield '\n';
}
