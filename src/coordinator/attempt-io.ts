/** What attempts send besides news: their output and their files. It is stored before the scheduler hears of them. */
import { type AttemptId, emptyOutcome, type Outcome, succeeded } from '../model/attempt.ts';
import { DroverError, explainError } from '../model/errors.ts';
import type { RunId } from '../model/run.ts';
import type { FileEntry } from '../model/staging.ts';
import { canWin } from '../scheduler/attempts.ts';
import type { Effects, Event, EventOf } from '../scheduler/events.ts';
import type { State, Task } from '../scheduler/state.ts';
import type { StagedAttempt } from '../staging/stage-in.ts';
import type { Store } from '../store/store.ts';
import { Condition } from '../system/clock.ts';
import type { FileRequest } from '../wire/messages.ts';
import type { EventBatch, Inbox } from './inbox.ts';
import type { LiveRun } from './live-run.ts';
import type { TrackedAttempt } from './prerequisite-tracker.ts';

export interface AttemptIoOptions {
  /** The pool's own. */
  store: Store;
  state: State;
  inbox: Inbox;
  runs: Map<RunId, LiveRun>;
  stop(run: LiveRun, message: string): void;
  acknowledge(worker: string): void;
}

interface Owner extends StagedAttempt {
  run: LiveRun;
}

export class AttemptIo {
  readonly #options: AttemptIoOptions;
  /** By worker, the attempts whose files are being put in their places. */
  readonly #placing = new Map<string, Set<AttemptId>>();
  /** A task's attempts place their files in turn. Each waits until the scheduler has judged the one before it. */
  readonly #judged = new WeakMap<Task, Promise<void>>();

  constructor(options: AttemptIoOptions) {
    this.#options = options;
  }

  /** Another store has seen other pools, so this one's attempt ids are moved into the range of its present owner. */
  shiftIn(store: Store): number {
    return store.attemptIdBase - this.#options.store.attemptIdBase;
  }

  isPlacing(worker: string): boolean {
    return this.#placing.has(worker);
  }

  /**
   * It may change the outcomes in the batch, for attempts of which something is missing. The end of an attempt that
   * has files is taken out, and posted again once they are in their places.
   */
  async take(batch: EventBatch): Promise<void> {
    const { events, outputChunks: chunks, fileChunks: pieces, manifests: listings } = batch;
    if (chunks.length > 0) await this.#takeOutput(chunks);
    for (const { worker, ...piece } of pieces) {
      const owner = this.#ownerOf(worker, piece.attemptId);
      owner?.run.withStore(() => owner.run.shipping.arrivals.add({ ...piece, attemptId: owner.attemptId }));
    }
    for (const event of events) if (event.kind === 'attemptEnded' && !this.#checkOutput(event)) listings.delete(event);
    if (listings.size > 0) this.#placeAll(batch);
    await this.#trackEnded(batch.events);
  }

  /** The stamps of what the attempts depend on are stored before any worker is told of them. */
  async trackAssigned(orders: Effects['orders']): Promise<void> {
    const assigned = orders.flatMap(({ order }) => (order.kind === 'assign' ? order.tasks : []));
    for (const [run, attempts] of this.#tracked(assigned))
      await run.options.tracker?.beforeAttempts(attempts).catch((error: unknown) => run.options.store.fail(error));
  }

  async #trackEnded(events: Event[]): Promise<void> {
    for (const [run, attempts] of this.#tracked(events.filter((event) => event.kind === 'attemptEnded')))
      await run.options.tracker?.afterAttempts(attempts).catch((error: unknown) => run.options.store.fail(error));
  }

  /** The attempts that the news is of, for each run that has a tracker. */
  #tracked(news: { attemptId: AttemptId; outcome?: Outcome }[]): Map<LiveRun, TrackedAttempt[]> {
    const { state, runs } = this.#options;
    const byRun = new Map<LiveRun, TrackedAttempt[]>();
    if (![...runs.values()].some(({ options }) => options.tracker)) return byRun;
    for (const { attemptId, outcome } of news) {
      const task = state.attempts.get(attemptId)?.task;
      const run = task && runs.get(task.run.id);
      if (!task || !run?.options.tracker || run.options.store.failure) continue;
      const { input, taskOptions } = task;
      const attempt = {
        attemptId: attemptId + this.shiftIn(run.options.store),
        task: task.task,
        input,
        taskOptions,
        outcome,
      };
      if (!byRun.get(run)?.push(attempt)) byRun.set(run, [attempt]);
    }
    return byRun;
  }

  #placeAll(batch: EventBatch): void {
    const { events, manifests: listings } = batch;
    batch.events = events.filter((event) => {
      const entries = listings.get(event);
      if (entries && event.kind === 'attemptEnded') void this.#place(event, entries);
      return !entries;
    });
  }

  /** Answers a worker that needs the list of some files, or a part of one. */
  async supply(worker: string, { run: id, attemptId, parcel, part }: FileRequest): Promise<Buffer> {
    const run = this.#options.runs.get(id);
    const owner = this.#ownerOf(worker, attemptId);
    if (!run) throw new DroverError('CLOSED', 'its run has ended');
    const shipment = owner?.run === run ? owner : undefined;
    if (part) return run.shipping.read(parcel, shipment, part.index, part.offset);
    const listed = await run.shipping.list(parcel, shipment);
    return Buffer.from(JSON.stringify(listed.map(({ path, mode, size, hash }) => ({ path, mode, size, hash }))));
  }

  /** Drops what was kept for attempts that are over. */
  sweep(run: LiveRun): void {
    const { attempts } = this.#options.state;
    const shift = this.shiftIn(run.options.store);
    const isLive = (attemptId: AttemptId): boolean => attempts.get(attemptId - shift)?.task.run.id === run.id;
    run.withStore(() => run.shipping.sweep(isLive));
    run.options.tracker?.sweep(isLive);
  }

  #ownerOf(worker: string, attemptId: AttemptId): Owner | undefined {
    const attempt = this.#options.state.attempts.get(attemptId);
    const run = attempt?.worker.id === worker ? this.#options.runs.get(attempt.task.run.id) : undefined;
    if (!attempt || !run) return undefined;
    return {
      run,
      attemptId: attemptId + this.shiftIn(run.options.store),
      task: attempt.task.task,
      input: attempt.task.input,
    };
  }

  async #takeOutput(chunks: EventBatch['outputChunks']): Promise<void> {
    const owned = chunks.flatMap((chunk) => {
      const owner = this.#ownerOf(chunk.worker, chunk.attemptId);
      if (!owner) return [];
      const { store, writer } = owner.run.options;
      return [{ ...chunk, store, attemptId: owner.attemptId, run: writer.id, task: owner.task }];
    });
    for (const store of new Set(owned.map((chunk) => chunk.store))) {
      const own = owned.filter((chunk) => chunk.store === store);
      if (!store.failure) await store.output.add(own).catch((error: unknown) => store.fail(error));
    }
  }

  #checkOutput(event: EventOf<'attemptEnded'>): boolean {
    const { worker, attemptId, outcome } = event;
    if (outcome.stdoutBytes === outcome.stdoutTail.length && outcome.stderrBytes === outcome.stderrTail.length)
      return true;
    const owner = this.#ownerOf(worker, attemptId);
    if (owner?.run.withStore(() => owner.run.options.store.output.isWhole(owner.attemptId, outcome))) return true;
    event.outcome = emptyOutcome('part of its output was lost', true);
    return false;
  }

  async #place(event: EventOf<'attemptEnded'>, entries: FileEntry[]): Promise<void> {
    const { worker, attemptId } = event;
    const attemptIds = this.#placing.get(worker) ?? new Set();
    const task = this.#options.state.attempts.get(attemptId)?.task;
    // It is sent again after a reconnection.
    if (attemptIds.has(attemptId)) return;
    this.#placing.set(worker, attemptIds.add(attemptId));
    const earlier = task && this.#judged.get(task);
    const judged = new Condition();
    if (task) this.#judged.set(task, judged.wait());
    await earlier;
    await this.#takeFiles(event, entries);
    const { events, afterCommit: receipts } = this.#options.inbox.nextBatch();
    events.push(event);
    receipts.push((stored) => {
      judged.notify();
      if (!stored) return;
      if (attemptIds.delete(attemptId) && attemptIds.size === 0) this.#placing.delete(worker);
      this.#options.acknowledge(worker);
    });
  }

  async #takeFiles(event: EventOf<'attemptEnded'>, entries: FileEntry[]): Promise<void> {
    const owner = this.#ownerOf(event.worker, event.attemptId);
    const attempt = this.#options.state.attempts.get(event.attemptId);
    if (!owner || !attempt || !canWin(this.#options.state, attempt)) return;
    const { run } = owner;
    try {
      if (succeeded(event.outcome)) event.outcome = await run.shipping.finish(owner, event.outcome, entries);
      else if (!attempt.givenUp && entries.length > 0) await run.shipping.keepCheckpoint(owner, entries);
    } catch (error) {
      event.outcome = emptyOutcome('its files could not be written', true);
      // If its pilot or its run has ended meanwhile, its files have been swept away.
      if (run.isOver || !this.#ownerOf(event.worker, event.attemptId)) return;
      if (error instanceof DroverError && error.code === 'OUTPUT') this.#options.stop(run, explainError(error));
      else run.options.store.fail(error);
    }
  }
}
