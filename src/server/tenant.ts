/** A run on a pool that has others. A named one has a store of its own; any other is kept in the pool's for a while. */
import { setTimeout as sleep } from 'node:timers/promises';
import { keyingFor, type Order } from '../client/order.ts';
import type { Reading, RunHandle, Source } from '../client/pool/access.ts';
import type { Coordinator } from '../coordinator/coordinator.ts';
import { usageError } from '../model/errors.ts';
import { isAdoptable } from '../model/pilot.ts';
import type { Ending, RunId } from '../model/run.ts';
import { MIB, SECOND_MS } from '../model/units.ts';
import type { ReturnValue } from '../results/result-stream.ts';
import type { RunStatus } from '../results/status.ts';
import type { TaskUpdate } from '../results/updates.ts';
import { getCapabilities } from '../sites/registry.ts';
import { toStoreError } from '../store/engine/database.ts';
import { folderOfRun, removeStore } from '../store/layout.ts';
import { readPilots } from '../store/read/pilots.ts';
import { hasTaskIds } from '../store/read/tasks.ts';
import { Store } from '../store/store.ts';
import { admit } from './continuing/admit.ts';
import { Job, type Progress } from './job.ts';

/** An unnamed run's outcomes are removed from the store once this many, or this much, have been taken. */
const DISCARD_AFTER = { tasks: 250_000, chars: 256 * MIB };

export interface Landlord {
  coordinator: Coordinator;
  store: Store;
  /** A name for a run that has none. */
  invent(): string;
}

/** How the pool's workers know a run. With it, a pool that starts again can adopt the attempts that they hold. */
export interface Tenancy {
  id: RunId;
  ticketShift: number;
}

export class Tenant implements RunHandle {
  readonly order: Order;
  readonly tenancy: Tenancy;
  readonly job: Job;
  /** Resolves when a named run has let go of its store. */
  readonly closed: Promise<void>;
  readonly #landlord: Landlord;
  #onClosed = (): void => {};
  #closed: Promise<RunStatus | undefined> | undefined;

  static async open(landlord: Landlord, order: Order, source: Source, earlier?: Tenancy): Promise<Tenant> {
    const { name, spec } = order;
    const { notify, stopped } = source;
    const store =
      name === undefined ? landlord.store : await Store.open(folderOfRun(name), { notify, signal: stopped.signal });
    try {
      stopped.signal.throwIfAborted();
      if (
        name !== undefined &&
        readPilots(store, 'unended').some(({ link, siteType }) => isAdoptable(link, getCapabilities(siteType)))
      ) {
        throw usageError(`run ${name} may still have pilots of its own`, 'Remove them first, with "drover cancel".');
      }
      const runName = name ?? landlord.invent();
      const { writer, input } =
        name === undefined
          ? { ...source, writer: store.openRun(runName, spec) }
          : await admit(store, name, order, source);
      const ticketShift = store.attemptIdBase - landlord.store.attemptIdBase;
      // Otherwise, what it had handed out was with the workers of another pool.
      const isAdopted = earlier?.ticketShift === ticketShift;
      if (name !== undefined && !isAdopted) store.dismissPilots('a pool took the run over');
      if (name === undefined && input) await writer.beginInput(keyingFor(order));
      const job = new Job(landlord.coordinator, {
        ...order,
        ...source,
        input,
        name: runName,
        isKept: name !== undefined,
        store,
        writer,
        id: earlier?.id,
        isNeverAdopted: order.face === 'script',
      });
      return new Tenant(order, job, { id: job.id, ticketShift }, landlord);
    } catch (error) {
      if (name !== undefined) await store.close();
      throw stopped.signal.aborted ? error : toStoreError(store.folder, error);
    }
  }

  private constructor(order: Order, job: Job, tenancy: Tenancy, landlord: Landlord) {
    this.order = order;
    this.job = job;
    this.tenancy = tenancy;
    this.#landlord = landlord;
    this.closed = new Promise((resolve) => {
      this.#onClosed = resolve;
    });
  }

  get name(): string {
    return this.job.options.name;
  }

  get from(): number {
    return this.job.options.writer.firstPosition;
  }

  get progress(): Progress {
    return this.job.progress;
  }

  async *pages(reading: Reading): AsyncGenerator<(TaskUpdate | ReturnValue)[], Ending | undefined> {
    const { job } = this;
    const { store, writer } = job.options;
    let kept = { after: job.feed.lastAttempt, tasks: 0, chars: 0 };
    for await (const page of reading === 'values' ? job.values() : job.reports(reading === 'delivered')) {
      yield page;
      if (this.order.name !== undefined || this.order.spec.reduce) continue;
      kept.tasks += page.length;
      for (const item of page) kept.chars += item.kind === 'value' ? item.chars : sizeOf(item);
      if (kept.tasks < DISCARD_AFTER.tasks && kept.chars < DISCARD_AFTER.chars) continue;
      // A task that others come after must stay, since they look it up only when their own turn comes.
      if (!hasTaskIds(store, writer.id)) store.discardEndedTasks(writer.id, kept.after, job.feed.lastAttempt);
      kept = { after: job.feed.lastAttempt, tasks: 0, chars: 0 };
    }
    const failure = job.ending ? undefined : (store.failure ?? this.#landlord.store.failure);
    if (failure) throw failure;
    return job.ending;
  }

  stop(ending: Ending): void {
    this.job.stop(ending);
  }

  close(): Promise<RunStatus | undefined> {
    if (this.#closed === undefined && this.order.name === undefined) void this.#discardLater();
    return (this.#closed ??= this.order.name === undefined ? Promise.resolve(undefined) : this.#release());
  }

  async #release(): Promise<RunStatus | undefined> {
    const { store, writer } = this.job.options;
    let status: RunStatus | undefined;
    try {
      await this.job.over();
      // A script's runners stay for its next map, until it closes its pool.
      if (this.order.face === 'command' && this.order.spec.function)
        (await this.#landlord.coordinator.releaseRunners()).forEach((words) => this.job.options.notify(words));
      status = store.failure ? undefined : this.job.conclude();
    } finally {
      await store.close();
      this.#onClosed();
    }
    if (status?.ending?.kind === 'badInput' && !writer.hasEverHadTasks && !status.restart) removeStore(store.folder);
    return status;
  }

  /** Not at once: a pool that is about to close need not bother. */
  async #discardLater(): Promise<void> {
    const { store } = this.job.options;
    await Promise.all([this.job.over(), sleep(SECOND_MS, undefined, { ref: false })]);
    try {
      for (const writer of store.closed ? [] : this.job.ledgers) store.discardRun(writer, this.job.earlierAttempts);
    } catch (error) {
      store.fail(error);
    }
  }
}

function sizeOf({ kind, row: result }: TaskUpdate): number {
  return kind === 'running'
    ? 0
    : result.input.length + (result.result?.length ?? 0) + result.stdoutBytes + result.stderrBytes;
}
