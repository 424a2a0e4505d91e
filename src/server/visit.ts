/** The pool's side of one client's link: the calls that it answers. */
import type { Duplex } from 'node:stream';
import type { Order } from '../client/order.ts';
import type { Broadcast, Reading, Source } from '../client/pool/access.ts';
import { itemsOf, type Part, partsOf } from '../client/pool/pages.ts';
import type { TaskStream } from '../coordinator/queue-feeder.ts';
import { type Access, CLIENT_IDENTITY, MANUAL_IDENTITY } from '../model/access.ts';
import { NO_BYTES } from '../model/attempt.ts';
import { DroverError, inputError, usageError } from '../model/errors.ts';
import type { InputBatch } from '../model/input.ts';
import type { Ending } from '../model/run.ts';
import { withTimeout } from '../model/timers.ts';
import { Condition } from '../system/clock.ts';
import { answerCalls, WithBytes } from '../wire/calls.ts';
import type { PoolService, Question } from './service.ts';
import type { Tenant } from './tenant.ts';

/** A client that waits for results hears of the run's progress this often. */
const PROGRESS_MS = 200;
/** A client that has left its run to the pool takes none. */
const MAX_NOTICES = 100;

/** What only a standing pool does. */
export interface Standing {
  open(order: Order, source: Source): Promise<Tenant>;
  /** Its client has gone, or has no more use for it. */
  release(tenant: Tenant): void;
  stop(): void;
}

/** A client's input, a batch at a time. Each call returns when its batch has been taken, and the last when all are stored. */
class Chute {
  readonly #changed = new Condition();
  /** It is aborted when no more input is wanted. */
  readonly stopped = new AbortController();
  readonly #stopped = this.stopped.signal;
  #next: InputBatch | DroverError | null | undefined;

  constructor() {
    this.#stopped.addEventListener('abort', () => this.#changed.notify());
  }

  /** Null ends the input. False if no more is wanted. */
  async put(next: InputBatch | DroverError | null): Promise<boolean> {
    this.#next = next;
    this.#changed.notify();
    await this.#changed.waitUntil(() => this.#next === undefined || this.#stopped.aborted);
    return !this.#stopped.aborted;
  }

  async *batches(): AsyncGenerator<InputBatch> {
    for (;;) {
      await this.#changed.waitUntil(() => this.#next !== undefined || this.#stopped.aborted);
      const next = this.#next;
      if (next instanceof DroverError) throw next;
      if (!next) return;
      yield next;
      this.answer();
    }
  }

  answer(): void {
    this.#next = undefined;
    this.#changed.notify();
  }
}

interface Stay {
  tenant: Tenant;
  notices: string[];
  pages?: ReturnType<Tenant['pages']>;
  coming?: ReturnType<ReturnType<Tenant['pages']>['next']>;
  parts?: ReturnType<typeof partsOf>;
}

function methodsOf(
  service: PoolService,
  standing: Standing | undefined,
  stays: Map<number, Stay>,
  chutes: Map<number, Chute>,
  isGone: () => boolean,
) {
  const stayOf = (run: number): Stay => {
    const stay = stays.get(run);
    if (!stay) throw new DroverError('CLOSED', 'the run has been closed');
    return stay;
  };
  const pool = (): Standing => {
    if (standing) return standing;
    throw usageError(
      "this is a run's own pool, which takes no other runs",
      'Start a standing one with "drover serve".',
    );
  };
  const nextPart = (stay: Stay): [Part, Buffer[]] => stay.parts?.next().value ?? [{ pieces: [], isLast: true }, []];
  return {
    hello: () => ({ slots: service.slots }),
    answer: (question: Question) => service.answer(question),
    workers: () => service.workers(),
    drain: (worker: string) => service.drain(worker),
    releaseRunners: () => service.coordinator.releaseRunners(),
    stop: () => pool().stop(),

    async access(isClient: boolean): Promise<Access> {
      await service.coordinator.listeners.listenRemotely();
      return service.coordinator.listeners.accessFor(isClient ? CLIENT_IDENTITY : MANUAL_IDENTITY, false);
    },

    async broadcast(broadcast: Broadcast) {
      const replies = await service.broadcast(broadcast);
      const bare = replies.map((reply) => ({
        ...reply,
        outcome: { ...reply.outcome, stdoutTail: NO_BYTES, stderrTail: NO_BYTES },
      }));
      return new WithBytes(
        bare,
        replies.flatMap(({ outcome }) => [outcome.stdoutTail, outcome.stderrTail]),
      );
    },

    /** The client numbers its runs, so that it can send input at once: a continued run reads that before it opens. */
    async open({
      run,
      order,
      readAhead,
    }: {
      run: number;
      order: Order;
      readAhead: TaskStream['readAhead'] | undefined;
    }) {
      const [chute, notices] = [new Chute(), new Array<string>()];
      const { stopped } = chute;
      const input = readAhead && { batches: chute.batches(), readAhead, onStored: () => chute.answer() };
      chutes.set(run, chute);
      stopped.signal.addEventListener('abort', () => chutes.delete(run));
      const notify = (notice: string): void => {
        if (notices.length < MAX_NOTICES) notices.push(notice);
      };
      const tenant = await pool()
        .open(order, { input, stopped, notify })
        .catch((error: unknown) => {
          stopped.abort();
          throw error;
        });
      if (!input) chutes.delete(run);
      if (isGone()) pool().release(tenant);
      stays.set(run, { tenant, notices });
      return {
        name: tenant.name,
        from: tenant.from,
        progress: tenant.progress,
        notices: notices.splice(0),
      };
    },

    input: ({ run, batch, flaw }: { run: number; batch: InputBatch | null; flaw?: string }) =>
      chutes.get(run)?.put(flaw === undefined ? batch : inputError(flaw)) ?? false,

    async page({ run, reading }: { run: number; reading: Reading }) {
      const stay = stayOf(run);
      stay.coming ??= (stay.pages ??= stay.tenant.pages(reading)).next();
      const next = await withTimeout(stay.coming, PROGRESS_MS);
      const page = next && !next.done ? next.value : [];
      if (next) stay.coming = undefined;
      stay.parts = partsOf(page);
      const [part, bytes] = nextPart(stay);
      const end = next?.done ? { ending: next.value } : undefined;
      return new WithBytes(
        { items: itemsOf(page), part, end, progress: stay.tenant.progress, notices: stay.notices.splice(0) },
        bytes,
      );
    },

    part: (run: number) => new WithBytes(...nextPart(stayOf(run))),
    interrupt: ({ run, ending }: { run: number; ending: Ending }) =>
      stays.has(run) ? stays.get(run)?.tenant.stop(ending) : chutes.get(run)?.stopped.abort(),

    async close(run: number) {
      const { tenant, notices } = stayOf(run);
      const status = await tenant.close();
      stays.delete(run);
      return { status, notices };
    },
  };
}

export type PoolMethods = ReturnType<typeof methodsOf>;

/** Answers the pool's clients for as long as its coordinator lasts. */
export function receiveClients(service: PoolService, standing?: Standing): void {
  const visits = new Map<() => void, Map<number, Stay>>();
  const left = new Condition();
  service.coordinator.onClient = (link: Duplex, isHere: boolean) => {
    const [stays, chutes] = [new Map<number, Stay>(), new Map<number, Chute>()];
    const hangUp: () => void = answerCalls(
      link,
      isHere,
      methodsOf(service, standing, stays, chutes, () => !visits.has(hangUp)),
      () => {
        visits.delete(hangUp);
        for (const { tenant } of stays.values()) standing?.release(tenant);
        for (const [run, chute] of chutes) if (!stays.has(run)) chute.stopped.abort();
        left.notify();
      },
    );
    visits.set(hangUp, stays);
  };
  service.coordinator.beforeClosing = async () => {
    if (visits.size === 0) return;
    // Those who are following a run get a moment to hear how it ended.
    const heard = left.waitUntil(() => [...visits.values()].every((stays) => stays.size === 0));
    await withTimeout(heard, 10 * PROGRESS_MS);
    await new Promise((resolve) => setImmediate(resolve));
    for (const hangUp of visits.keys()) hangUp();
  };
}
