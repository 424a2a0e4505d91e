/** A pool in this process, as its clients use it. */

import type { Order } from '../client/order.ts';
import type { Broadcast, PoolAccess, Reply, Source, WorkerFacts } from '../client/pool/access.ts';
import type { Coordinator } from '../coordinator/coordinator.ts';
import { usageError } from '../model/errors.ts';
import type { TaskOptions } from '../model/resources.ts';
import { type ExecutionSpec, NO_CHECKPOINTS } from '../model/run.ts';
import { countSlots, type WhereOptions } from '../model/site.ts';
import { SECOND_MS } from '../model/units.ts';
import {
  buildSnapshot,
  type PoolSnapshot,
  type RunningAttempt,
  snapshotRunningAttempts,
} from '../scheduler/explain/snapshot.ts';
import { explainRun, explainTask } from '../scheduler/explain/wait-reasons.ts';
import { buildSiteSpecs } from '../sites/specs.ts';
import type { Store } from '../store/store.ts';
import { availableCpus } from '../system/cpus.ts';
import { type Landlord, type Tenancy, Tenant } from './tenant.ts';

const MEASURE_TIMEOUT_MS = 2 * SECOND_MS;

const MAX_RUNNING = 5000;

export interface Question {
  run: string;
  /** Asks why this task waits, in place of the whole run. */
  task?: { number: number; taskOptions: TaskOptions | undefined };
  /** Asks for the running attempts of these workers alone. */
  workers?: string[];
}

export interface Answer {
  scene: PoolSnapshot;
  explanation: string[];
  /** Where there are very many, some stand for others by their weight. */
  running: RunningAttempt[];
}

function checkWorker(id: string, workers: { id: string }[]): void {
  if (workers.some((worker) => worker.id === id)) return;
  throw usageError(
    `the pool has no worker ${id}`,
    `Its workers are: ${workers.map((worker) => worker.id).join(', ') || 'none yet'}.`,
  );
}

/** A shell command, for every worker to run in this folder. */
export function broadcastOf(command: string, timeoutMs: number): Broadcast {
  const template = { parts: [command], shape: { grouped: false, json: false, columns: [], width: null } };
  const execution: ExecutionSpec = {
    name: 'broadcast',
    work: { kind: 'command', template, checkpoints: NO_CHECKPOINTS },
    workdir: process.cwd(),
    workdirIsDefault: true,
    staging: null,
    container: null,
    env: {},
    timeoutMs: null,
    eagerOutput: false,
  };
  return { work: { execution, code: null }, scope: 'worker', timeoutMs };
}

export class PoolService implements PoolAccess, Landlord {
  readonly coordinator: Coordinator;
  readonly store: Store;
  readonly #mostSlots: number;
  #runs = 0;

  constructor(coordinator: Coordinator, store: Store, where: WhereOptions) {
    this.coordinator = coordinator;
    this.store = store;
    this.#mostSlots = buildSiteSpecs(where).reduce(
      (sum, site) => sum + site.workers * site.nodes * countSlots(site.slots, availableCpus()),
      0,
    );
  }

  get slots(): number {
    return Math.max(
      1,
      this.#mostSlots,
      this.coordinator.view.workers.reduce((sum, { slots }) => sum + slots, 0),
    );
  }

  invent(): string {
    return `map-${++this.#runs}`;
  }

  async open(order: Order, source: Source, earlier?: Tenancy): Promise<Tenant> {
    if (order.spec.worker !== undefined) checkWorker(order.spec.worker, this.coordinator.view.workers);
    return Tenant.open(this, order, source, earlier);
  }

  workers(): Promise<WorkerFacts[]> {
    const { coordinator } = this;
    return Promise.all(
      coordinator.view.workers.map(async (worker) => ({
        ...worker,
        ...(await coordinator.measure(worker.id, MEASURE_TIMEOUT_MS)),
      })),
    );
  }

  /** Once a run's tasks are done, it is its merges that are explained. */
  answer({ run: name, task, workers }: Question): Answer {
    const { turn, runs } = this.coordinator.inspect();
    const { live, run, shift = 0 } = runs.find((found) => found.live.options.execution.name === name) ?? {};
    const explanation = !run
      ? []
      : task
        ? explainTask(turn, run, task.number, task.taskOptions, live?.feeder.findUnmet(task.taskOptions))
        : explainRun(turn, run);
    const all = (run && !run.policy.isAuxiliary ? snapshotRunningAttempts(turn.state, run) : []).filter(
      (attempt) => (workers?.includes(attempt.worker) ?? true) && (!task || attempt.task === task.number),
    );
    const step = Math.ceil(all.length / MAX_RUNNING);
    const running = all.flatMap((attempt, index) =>
      index % step ? [] : { ...attempt, attemptId: attempt.attemptId + shift, weight: attempt.weight * step },
    );
    return { scene: buildSnapshot(turn), explanation, running };
  }

  async drain(worker: string): Promise<void> {
    const { coordinator } = this;
    checkWorker(worker, coordinator.view.workers);
    coordinator.drain(worker);
    await coordinator.turned.waitUntil(
      () => coordinator.hasEnded || !coordinator.view.workers.some(({ id }) => id === worker),
    );
  }

  async broadcast({ work, scope, timeoutMs }: Broadcast): Promise<Reply[]> {
    const targets = this.coordinator.view.workers.flatMap(({ id: worker, slots }) =>
      scope === 'worker'
        ? [{ worker, slot: 0 }]
        : Array.from({ length: slots }, (_, index) => ({ worker, slot: index + 1 })),
    );
    const outcomes = await this.coordinator.broadcast(work, targets, timeoutMs);
    return outcomes.map((outcome, index) => ({ worker: '', slot: 0, ...targets[index], outcome }));
  }
}
