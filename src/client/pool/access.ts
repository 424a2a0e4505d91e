/** What a client can do with a pool, whether that is in its own process or at the far end of a link. */

import type { Work } from '../../coordinator/live-run.ts';
import type { TaskStream } from '../../coordinator/queue-feeder.ts';
import type { WorkerUsage } from '../../coordinator/worker-requests.ts';
import type { Outcome } from '../../model/attempt.ts';
import type { Ending } from '../../model/run.ts';
import type { ReturnValue } from '../../results/result-stream.ts';
import type { RunStatus } from '../../results/status.ts';
import type { TaskUpdate } from '../../results/updates.ts';
import type { WorkerView } from '../../scheduler/explain/snapshot.ts';
import type { Progress } from '../../server/job.ts';
import type { Order } from '../order.ts';

/** The client's side of a run. */
export interface Source {
  input: TaskStream | undefined;
  /** Aborted when the input should be read no further. */
  stopped: AbortController;
  notify: (message: string) => void;
}

/** With `values`, a call that succeeded and printed nothing may come as just its value. With `delivered`, asking for
 * the next page lets `--keep-output` drop the last one's output. */
export type Reading = 'reports' | 'delivered' | 'values';

export interface RunHandle {
  readonly name: string;
  /** The position of its first input. */
  readonly from: number;
  readonly progress: Progress;
  /** They end with the run, and reject if a store has failed. */
  pages(reading: Reading): AsyncGenerator<(TaskUpdate | ReturnValue)[], Ending | undefined>;
  /** Running tasks are killed, and cost nothing. */
  stop(ending: Ending): void;
  /** Waits until a named run has ended and its name is free, and gives how it stands. */
  close(): Promise<RunStatus | undefined>;
}

export type WorkerFacts = WorkerView & WorkerUsage;

export interface Broadcast {
  work: Work;
  scope: 'worker' | 'runner';
  timeoutMs: number;
}

export interface Reply {
  worker: string;
  slot: number;
  outcome: Outcome;
}

export interface PoolAccess {
  /** How many slots it may come to have. */
  readonly slots: number;
  open(order: Order, source: Source): Promise<RunHandle>;
  workers(): Promise<WorkerFacts[]>;
  /** Resolves when the worker has finished its started tasks and gone. */
  drain(worker: string): Promise<void>;
  broadcast(broadcast: Broadcast): Promise<Reply[]>;
}
