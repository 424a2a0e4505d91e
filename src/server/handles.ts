/** A handle lets a client use a pool or a run, whether that is in its own process or at the far end of a link. */

import type { Work } from '../coordinator/live-run.ts';
import type { TaskStream } from '../coordinator/queue-feeder.ts';
import type { WorkerUsage } from '../coordinator/worker-requests.ts';
import type { Outcome } from '../model/attempt.ts';
import type { Notify } from '../model/context.ts';
import type { Activity, Ending, TaskTotals } from '../model/run.ts';
import type { SiteSpec } from '../model/site.ts';
import type { RunStatus } from '../model/views.ts';
import type { ReturnValue } from '../results/result-stream.ts';
import type { TaskUpdate } from '../results/updates.ts';
import type { WorkerView } from '../scheduler/explain/snapshot.ts';
import type { RunDefinition } from './run-definition.ts';
import type { PoolSteering, SteeringReply } from './steering/steering.ts';

/** The client's end of a run. */
export interface Submitter {
  /** A resumed run has no input. */
  input: TaskStream | undefined;
  /** Either side aborts this when the input should be read no further. */
  stopped: AbortController;
  notify: Notify;
}

export interface Progress extends TaskTotals {
  inputOpen: boolean;
  /** This counts the attempts that have ended under this coordinator, so that a rate can be measured. */
  ended: number;
  /** All the tasks have ended, and their results are being merged. */
  isMerging: boolean;
  /** The activity is undefined once the run has ended. */
  activity: Activity | undefined;
}

/** A worker has reported that the task has started. This comes again for a retry, and not at all for a short task. */
export interface TaskStart {
  kind: 'started';
  position: number;
}

/**
 * These tasks have lost the outcomes that may have been given for them. The pages after this one give every task's outcome
 * again. It comes in a page of its own, and never to a run that has fixed tasks.
 */
export interface Reopening {
  kind: 'reopened';
  tasks: number[];
}

export type Page = (TaskUpdate | ReturnValue | TaskStart | Reopening)[];
export type Pages = AsyncGenerator<Page, Ending | undefined>;

/**
 * With `values`, a call that succeeded and printed nothing may come as just its value. `live` is the same, and also
 * tells of starts, as `liveUpdates` does beside whole updates.
 * With `consume`, asking for the next page lets `--keep-output` drop the output of the last one.
 */
export const PAGE_MODES = ['updates', 'values', 'live', 'liveUpdates', 'consume'] as const;
export type PageMode = (typeof PAGE_MODES)[number];

export interface WithdrawOptions {
  /** Tasks that have started are withdrawn too, and killed if they are running. One that ends first keeps its outcome. */
  kill?: boolean;
}

export interface RunHandle {
  readonly name: string;
  readonly definition: RunDefinition;
  /** A task's position, less this, is the index of its input. */
  readonly firstPosition: number;
  readonly progress: Progress;
  /** Yields each task's outcome once, unless there is a `Reopening`, and returns how the run ended. It rejects if a store has failed. */
  pages(mode: PageMode): Pages;
  /**
   * Gives the path of the value file that a result of the latest page refers to, or an input of the run. The file may be
   * removed once the next page is asked for. It rejects if the file is missing or damaged.
   */
  findValueFile(id: string): Promise<string>;
  /**
   * Withdraws the tasks of these inputs, if they have not started, and gives the indexes of those. They never run, and
   * end as skipped. An input need not have reached the pool yet. A task whose worker is away is not withdrawn.
   */
  withdraw(indexes: number[], options?: WithdrawOptions): Promise<number[]>;
  /** Kills the running tasks, at no cost to their retries. */
  stop(ending: Ending): void;
  /** Waits until a named run has ended and its name is free, and gives its status. */
  close(): Promise<RunStatus | undefined>;
}

export interface Broadcast {
  work: Work;
  /** The default is null. */
  input?: string;
  scope: 'worker' | 'runner';
  timeoutMs: number;
}

export interface BroadcastReply {
  worker: string;
  slot: number;
  outcome: Outcome;
}

/** These are a client's own value files: its large inputs, and the values that it has `put`. */
export interface ClientValues {
  /**
   * The client writes each file here, under its id. The file of a broadcast's result is put here too, and is then the
   * client's to release.
   */
  readonly folder: string;
  /** Resolves when tasks can read these files. Adding a file again does nothing. */
  add(ids: string[]): Promise<void>;
  /** Removes the files at once, however often they were added. Those that are left go when the pool is closed. */
  release(ids: string[]): void;
}

export interface PoolHandle {
  readonly values: ClientValues;
  /** The pool may come to have this many slots. */
  readonly slots: number;
  /** The sites of a remote pool are not known, so it has none here. */
  readonly sites: SiteSpec[];
  openRun(definition: RunDefinition, submitter: Submitter): Promise<RunHandle>;
  workers(): Promise<(WorkerView & WorkerUsage)[]>;
  /** Resolves when the worker has finished its started tasks and gone. */
  drain(worker: string): Promise<void>;
  broadcast(broadcast: Broadcast): Promise<BroadcastReply[]>;
  /** Changes the pool's sites, or pauses all its runs. A standing pool cannot be paused. */
  steer(steering: PoolSteering): Promise<SteeringReply>;
  /** Ends a pool that is in this process, with its pilots. A remote pool goes on. */
  close(): Promise<void>;
}
