/** Asks a run's coordinator about the present. One that is dead, stopped or on another host gives no answer. */
import { RemotePool } from '../client/remote-pool.ts';
import { DroverError } from '../model/errors.ts';
import { withTimeout } from '../model/timers.ts';
import { SECOND_MS } from '../model/units.ts';
import type { Inspection, InspectionQuery } from '../server/inspection.ts';
import { nowMs } from '../system/clock.ts';

const TIMEOUT_MS = 3 * SECOND_MS;
/** A worker looks through all the processes of its machine to answer. */
const MEASURE_GAP_MS = 5 * SECOND_MS;

export interface Usage {
  atMs: number;
  cpuSeconds: number;
  load: number | null;
  memoryBytes: number | null;
}

export class CoordinatorLink {
  noAnswerReason: string | undefined;
  usage = new Map<string, Usage>();
  readonly #run: string;
  #pool: Promise<RemotePool> | undefined;
  /** No more calls are made until an overdue one is back. */
  #overdue: Promise<unknown> | undefined;
  #measuredAtMs = -Infinity;

  constructor(run: string) {
    this.#run = run;
  }

  ask(question: Omit<InspectionQuery, 'run'>): Promise<Inspection | undefined> {
    return this.#call((pool) => pool.inspect({ ...question, run: this.#run }));
  }

  /** Measures the workers' usage. Their load is known from the second measurement on. */
  async measure(): Promise<void> {
    if (nowMs() < this.#measuredAtMs + MEASURE_GAP_MS) return;
    // The first reading has no load, so the second comes sooner.
    this.#measuredAtMs = nowMs() - (this.usage.size === 0 ? MEASURE_GAP_MS - SECOND_MS : 0);
    const workers = (await this.#call((pool) => pool.workers())) ?? [];
    const atMs = nowMs();
    this.usage = new Map(
      workers.flatMap(({ id, cpuSeconds, memoryBytes }) => {
        if (cpuSeconds === null) return [];
        const last = this.usage.get(id);
        const load = last ? Math.max(0, ((cpuSeconds - last.cpuSeconds) * SECOND_MS) / (atMs - last.atMs)) : null;
        return [[id, { atMs, cpuSeconds, load, memoryBytes }]];
      }),
    );
  }

  async close(): Promise<void> {
    const pool = this.#pool;
    this.#pool = undefined;
    if (!this.#overdue) await (await pool?.catch(() => undefined))?.close();
  }

  async #call<T>(use: (pool: RemotePool) => Promise<T>): Promise<T | undefined> {
    if (this.#overdue) return undefined;
    const call = (this.#pool ??= RemotePool.connect({ run: this.#run })).then(use);
    try {
      const answer = await withTimeout(call, TIMEOUT_MS);
      this.noAnswerReason = answer === undefined ? 'it does not answer' : undefined;
      if (answer === undefined) {
        this.#overdue ??= Promise.allSettled([call]).then(() => {
          this.#overdue = undefined;
          return this.close();
        });
      }
      return answer;
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      this.noAnswerReason = error.message;
      void this.close();
      return undefined;
    }
  }
}
