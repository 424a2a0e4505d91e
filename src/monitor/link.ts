/** Asks a run's coordinator about the moment. One that is dead, stopped or on another host gives no answer, and why. */

import { RemotePool } from '../client/remote-pool.ts';
import { DroverError } from '../model/errors.ts';
import { withTimeout } from '../model/timers.ts';
import { SECOND_MS } from '../model/units.ts';
import type { Inspection, InspectionQuery } from '../server/inspection.ts';
import { nowMs } from '../system/clock.ts';

const PATIENCE_MS = 3 * SECOND_MS;
/** A worker looks through all the processes of its machine to answer. */
const MEASURE_GAP_MS = 5 * SECOND_MS;
const SILENT = 'it does not answer';

export interface Usage {
  atMs: number;
  cpuSeconds: number;
  load: number | null;
  memoryBytes: number | null;
}

export class CoordinatorLink {
  /** Why the last question got no answer. */
  trouble: string | undefined;
  usage = new Map<string, Usage>();
  readonly #run: string;
  #pool: Promise<RemotePool> | undefined;
  /** A call that is overdue. No more are made until it is back. */
  #overdue: Promise<unknown> | undefined;
  #measuredAtMs = -Infinity;

  constructor(run: string) {
    this.#run = run;
  }

  ask(question: Omit<InspectionQuery, 'run'> = {}): Promise<Inspection | undefined> {
    return this.#call((pool) => pool.inspect({ ...question, run: this.#run }));
  }

  /** The second time, it also finds how many CPUs each worker is using. */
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
      const answer = await withTimeout(call, PATIENCE_MS);
      this.trouble = answer === undefined ? SILENT : undefined;
      if (answer === undefined) {
        this.#overdue ??= Promise.allSettled([call]).then(() => {
          this.#overdue = undefined;
          return this.close();
        });
      }
      return answer;
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      this.trouble = error.message;
      void this.close();
      return undefined;
    }
  }
}
