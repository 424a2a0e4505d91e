/**
 * Merges a run's results while it goes on. The merges are the tasks of a second run in the same store, each named for
 * all that goes into it. So they are scheduled, retried and matched on a restart as any tasks are.
 */

import { createHash, randomBytes } from 'node:crypto';
import { existsSync, mkdirSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import type { Coordinator } from '../../coordinator/coordinator.ts';
import type { LiveRun } from '../../coordinator/live-run.ts';
import { Prerequisites } from '../../coordinator/prerequisites.ts';
import { printable } from '../../model/bytes.ts';
import { errorMessage } from '../../model/errors.ts';
import type { InputBatch } from '../../model/input.ts';
import { type MergeRecord, mergeRunName } from '../../model/merge.ts';
import { spell } from '../../model/option-names.ts';
import type { FunctionCode, ReduceSpec } from '../../model/run.ts';
import { formatCount, plural } from '../../model/units.ts';
import { ResultStream } from '../../results/result-stream.ts';
import { readLastStderrLines, UpdateReader } from '../../results/updates.ts';
import { TransferLog } from '../../staging/transfer-log.ts';
import { mergesFolder } from '../../store/layout.ts';
import { readResultsBetween } from '../../store/read/results.ts';
import { findRun } from '../../store/read/runs.ts';
import { OWNER_ONLY_FOLDER, readIfExists, replaceFile } from '../../system/files.ts';
import { stampIdentity } from '../../system/stamps.ts';
import { type Leaf, Leaves, type MergeNode } from './leaves.ts';
import { MergeInputs } from './merge-inputs.ts';
import { MergeTree } from './merge-tree.ts';
import { arePartsIntact, findStrayParts, listPartPaths, placeParts } from './parts.ts';
import { buildMergeRun, MERGE_SHAPE, type MergeMember } from './reduce.ts';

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
  readonly #inputs: MergeInputs;
  #code = '';
  #inputBytes = 0;
  #plan: { hash: string; parts: MergeNode[]; isSplit: boolean } | 'unchanged' | undefined;

  constructor(coordinator: Coordinator, main: LiveRun, reduce: ReduceSpec, code: FunctionCode | null) {
    const { store, writer: tasks, spec, execution } = main.options;
    const writer = store.openRun(mergeRunName(execution.name), { ...spec, shape: MERGE_SHAPE });
    writer.keepStatistics(store);
    this.#coordinator = coordinator;
    this.#main = main;
    this.#reduce = reduce;
    this.#folder = mergesFolder(store.folder, writer.id);
    this.#inputs = new MergeInputs(main.options, reduce, writer.id, this.#folder);
    this.#earlier = findRun(store, execution.name)?.merge ?? UNMERGED;
    this.status = { ...this.#earlier, state: 'pending', message: null };
    tasks.saveMerge(this.status);
    // Merges are never adopted, because this coordinator may give their run another number than its workers know.
    writer.dropAssignments();
    const indexed = writer.beginInput({ computeKey: (input) => input });
    const stopped = new AbortController();
    const merges = buildMergeRun(spec, execution, reduce, code, this.#folder, writer.checkpoints.makePathPrefix());
    this.#prerequisites = new Prerequisites(merges.spec, merges.execution, {}, '');
    this.run = coordinator.start({
      ...merges,
      store,
      writer,
      stopped,
      code,
      isNeverAdopted: true,
      notify: () => {},
      input: { batches: this.#generateMerges(indexed, stopped.signal), readAhead: 'finite' },
      fileSets: { common: () => main.stageIn.list('common', undefined), own: (input) => this.#inputs.list(input) },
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
    const { command, to, maxBytes = Infinity, function: combiner } = this.#reduce;
    const salt = this.#readOrMakeSalt();
    const batch: Required<Pick<InputBatch, 'inputs' | 'taskOptions'>> = { inputs: [], taskOptions: [] };
    const tree = new MergeTree<MergeNode>(maxBytes, (children) => {
      const id = createHash('sha256')
        .update(JSON.stringify([salt, command, this.#code, basename(to), children]))
        .digest('hex')
        .slice(0, 24);
      const output = `${id}/${basename(to)}`;
      // Two files may have one name, but each task's output has a name of its own.
      const members = children.map(({ name, path, task, tasks, merge }, at) => ({
        inputs: path === undefined ? `in/${name}` : `in/${at + 1}/${name}`,
        path,
        task,
        tasks,
        merge,
      }));
      batch.inputs.push(JSON.stringify([{ output }, ...members] satisfies MergeMember[]));
      batch.taskOptions.push({ id, after: children.flatMap((child) => (child.isMerge ? child.id : [])) });
      return { id, name: basename(to), path: join(this.#folder, output), isMerge: true, merge: combiner && id };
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
    if (this.#reduce.function) return this.#reduce.function.hash;
    const code = this.#prerequisites.shared.filter(({ role }) => ['program', 'script', 'imports'].includes(role));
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
  async *#readLeaves(stopped: AbortSignal): AsyncGenerator<Leaf[]> {
    const main = this.#main;
    const { store, writer, spec } = main.options;
    const stream = new ResultStream(store, writer, { ...spec.output, keepOrder: true, lineBuffer: false });
    const leaves = new Leaves(main.options, this.#reduce);
    while (!stopped.aborted && !store.failure) {
      if (main.isOver && main.ending?.kind !== 'finished') break;
      const page = stream.next();
      if (!page && main.isOver) return yield leaves.finish();
      const done = page?.flatMap(({ kind, row }) => (kind === 'taskEnded' && row.state === 'done' ? row : []));
      if (done) yield await leaves.add(done);
      await (page ? setImmediate() : main.changed.wait());
    }
    if (!stopped.aborted) this.#coordinator.stop(this.run, { kind: 'interrupted' });
  }

  async #follow(): Promise<void> {
    const { run } = this;
    const { store, writer, spec } = run.options;
    const stream = new ResultStream(store, writer, { ...spec.output, keepOrder: false, lineBuffer: false });
    for (;;) {
      const page = store.failure ? undefined : stream.next();
      for (const { kind, row: result } of page ?? [])
        if (kind === 'taskEnded') await this.#inputs.release(result.input);
      if (!page && run.isOver) break;
      if (!page) await run.changed.wait();
    }
    if (store.failure || !run.ending) return;
    this.status = { ...this.status, ...(await this.#conclude()) };
    this.#main.options.writer.saveMerge(this.status);
    if (this.status.state !== 'done') return;
    await rm(this.#folder, { recursive: true, force: true });
    store.values.discardResults(writer.id);
  }

  async #conclude(): Promise<Partial<MergeRecord>> {
    const plan = this.#plan;
    const { ending, options } = this.run;
    const { totals } = this.#main.options.writer;
    if (ending?.kind === 'setupFailed' && this.#reduce.function) return failedMerge(ending.message ?? '');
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
      for (const { merge, path } of plan.parts) if (merge && path) await this.#inputs.writeResult(merge, path);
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
