/**
 * These types are the scheduler's state. It holds a bounded window of each run's tasks, and the rest wait in the store.
 * Many fields are counters or indexes that are kept by hand. `test/scheduler/validate-state.ts` recomputes each of them
 * after every step, and so must learn of any new one.
 */
import type Denque from 'denque';
import type { AttemptId } from '../model/attempt.ts';
import type { CancelFailure, PilotFault, PilotInfo } from '../model/pilot.ts';
import type { ResourceRequest, Resources } from '../model/resources.ts';
import type { Ending, OpenTask, RunId, RunPolicy, SettledTask } from '../model/run.ts';
import type { SiteCapabilities, SiteSpec, Timeouts } from '../model/site.ts';
import type { WorkerTotals } from '../model/views.ts';
import type { Forecast } from './explain/forecast.ts';

/** Most tasks have no use for lists of their own, and share this empty one. */
export const NONE: readonly never[] = [];

export interface Task extends OpenTask {
  run: Run;
  /** The queue and the resources are those of the task's next attempt. */
  queue: TaskQueue;
  resources: Resources;
  /** The task may get this many more speculative attempts. */
  copiesLeft: number;
  live: readonly Attempt[];
  settled: boolean;
  /** A task that was adopted with its worker is unconfirmed until it turns up in the present input. */
  confirmed: boolean;
  failedOn: readonly Worker[];
  /** This counts the signals to a worker that interrupted the task, except those that the site explained. */
  signals: number;
  /** After walltime has interrupted the task, a worker must have this much time left to take it. */
  minWalltimeMs: number;
}

export interface Attempt {
  attemptId: AttemptId;
  task: Task;
  number: number;
  worker: Worker;
  resources: Resources;
  /** The attempt went ahead of a task for which its worker is reserved. */
  isBackfill: boolean;
  affinitySlot: AffinitySlot | null;
  /** The attempt has a row in the store's `assignments`. */
  stored: boolean;
  checkpointed: boolean;
  slot: number | null;
  startedAtMs: number | null;
  /** The attempt began with its pilot's whole walltime ahead of it. */
  hadFullWalltime: boolean;
  /** The attempt is recorded as lost. A success that still arrives counts, and nothing else does. */
  givenUp: boolean;
}

/** A worker's slot has one of these once tasks with affinity keys are sent to it. */
export interface AffinitySlot {
  worker: Worker;
  slot: number;
  assignedCount: number;
  /** Since this time the slot has had no task of its own, while tasks were waiting for other slots. */
  starvedSinceMs: number | null;
}

/** This is the part of a deque that a priority queue can offer too. */
export interface List<Item> extends Pick<Denque<Item>, 'length' | 'shift' | 'peekAt'> {
  push(item: Item): void;
  unshift(item: Item): void;
}

/** A task queue holds one run's waiting tasks of one resource class, which suit about the same workers. */
export interface TaskQueue {
  run: Run;
  site: string | undefined;
  /** Any slot can take these tasks. */
  ready: List<Task>;
  /** These tasks suit only some workers, because they have failed, been lost or run out of walltime. */
  constrained: Denque<Task>;
  /** These tasks wait for the slot that last ran their affinity key. */
  byAffinity: Map<AffinitySlot, Denque<Task>>;
  affinityCount: number;
  /** These two count the tasks that wait out a retry delay, and those that are only in the store. */
  delayed: number;
  backlog: number;
  /** The task that joined last stands for the delayed and stored ones when their size is needed. */
  latest: Task | undefined;
  /** These two bound the resources of the queue's tasks. */
  maxResources: Resources;
  minResources: Resources;
  reservedWorkers: Set<Worker>;
}

export interface AttemptTimes {
  count: number;
  sumMs: number;
  sumOfSquares: number;
  /** These are the times of the latest successes, in no order. */
  recentMs: number[];
}

export interface Run {
  id: RunId;
  policy: RunPolicy;
  request: ResourceRequest;
  /** A task with no request of its own takes these resources in its first attempt. */
  resources: Resources;
  /** These are true once the run, or any of its tasks, has said how many it needs. */
  declaresCpus: boolean;
  declaresGpus: boolean;
  /** This has every open task that is in memory, whether queued, delayed or assigned. */
  tasks: Map<number, Task>;
  queues: Map<string, TaskQueue>;
  /** This counts the tasks in `backlog` that wait for others. */
  blockedCount: number;
  /** These tasks' outcomes have yet to be passed on to the blocked ones. */
  newlySettled: SettledTask[];
  hasAffinity: boolean;
  openedAtMs: number;
  /** Runs take turns by the ids of their latest attempts. */
  lastAttemptId: AttemptId;
  /** A task of the run has ended on each of these workers, so its setup works there. */
  provenWorkers: Set<Worker>;
  /** These workers cannot take the run's tasks for now, each for the reason given. */
  blockedWorkers: Map<Worker, string>;
  /** These retries are in order of time, since all wait equally long. */
  delayed: Denque<{ task: Task; dueAtMs: number }>;
  liveCount: number;
  /** This counts the open tasks that are only in the store. */
  backlog: number;
  total: number;
  inputOpen: boolean;
  /** The input has ended, and every open task that was not blocked has been loaded. */
  isFullyLoaded: boolean;
  newFailures: number;
  /** This moving mean rises quickly and falls slowly, so that slow tasks soon stop being prefetched. */
  meanTaskMs: number | null;
  times: AttemptTimes;
  forecast: Forecast;
  /** The user has been told that the deadline is out of reach. */
  isLate: boolean;
  /** Since this time every task has had its outcome, and only superseded attempts are left. */
  finishedAtMs: number | null;
  stopping: Ending | null;
}

export interface Worker {
  id: string;
  pilot: Pilot;
  host: string;
  pid: number;
  slots: number;
  granted: Resources;
  /** The worker's tasks may take `capacity` together, and one of them may take `taskLimit`. */
  capacity: Resources;
  taskLimit: Resources;
  used: Resources;
  /** This counts the assigned attempts that take more than a slot's share of the capacity. */
  oversized: number;
  /** No waiting task fits beside the running ones. Each tick clears this, since smaller tasks may have come. */
  isOutOfResources: boolean;
  /** The worker is left to make room for this queue's first task. */
  reservedFor: TaskQueue | undefined;
  lastQueue: TaskQueue | undefined;
  /** The worker may be given this many more tasks. */
  taskQuota: number;
  joinedAtMs: number;
  connected: boolean;
  /** A worker that has not reconnected by this time is given up. */
  giveUpAtMs: number;
  lost: boolean;
  draining: boolean;
  /** This says why the worker is going, if that is known. Its tasks are then not suspected of killing it. */
  leaving: string | null;
  /** The worker itself has said that it is leaving. */
  hasSignedOff: boolean;
  /** If the worker is leaving because of a signal, these are the tasks that it interrupted. */
  signalledTasks: Task[] | null;
  assigned: Map<AttemptId, Attempt>;
  assignedByRun: Map<Run, number>;
  affinitySlots: AffinitySlot[];
  totals: WorkerTotals;
  lostAttemptIds: AttemptId[];
  /** No recall is sent before this time, which is infinite while one is unanswered. */
  recallAtMs: number;
  /** The worker runs a task that was lost twice, and nothing beside it. */
  isExclusive: boolean;
  idleSinceMs: number;
  health: WorkerHealth;
}

/** This is the evidence on whether a worker, and not its tasks, is what fails. */
export interface WorkerHealth {
  /** A task has succeeded on the worker, or has failed both there and elsewhere. */
  trusted: boolean;
  /** These two count the failures since the worker last proved sound, and those that then succeeded elsewhere. */
  failuresInRow: number;
  succeededElsewhere: number;
  firstFailureAtMs: number;
  lastFailureAtMs: number;
  lastFailed: Task | undefined;
}

export interface Pilot {
  info: PilotInfo;
  /** These differ from the site's only for an adopted pilot whose site has since changed its type. */
  capabilities: SiteCapabilities;
  site: Site;
  target: SubmitTarget;
  /** A pilot has a worker for each of its nodes that has connected. */
  workers: Worker[];
  /** An earlier coordinator submitted the pilot, and this one has not yet heard from it. */
  adopted: boolean;
  /** The target had this many failures at the submission. Pilots that fail together thus count once. */
  failuresAtSubmit: number;
  stateSinceMs: number;
  /** The pilot's walltime runs out at this time. */
  endsAtMs: number;
  missedListings: number;
  cancelAtMs: number | null;
  cancelledAtMs: number | null;
}

export interface SiteFailure {
  message: string;
  detail?: string;
  hint?: string;
  fault?: PilotFault;
}

/** A site submits pilots to each of its SSH hosts, or else to one target. Each fails and recovers on its own. */
export interface SubmitTarget {
  host: string | null;
  failures: number;
  lastFailure: SiteFailure | null;
  submitAtMs: number;
  /** One task can get this much on the host, as a worker has told. It is unknown where nodes differ. */
  taskLimit: Resources | undefined;
}

export interface Site {
  spec: SiteSpec;
  targets: SubmitTarget[];
  pilots: Set<Pilot>;
  wanted: number;
  /** This says why the site has fewer pilots than the waiting tasks could use. */
  limitedBy: 'cap' | 'deadline' | 'fallbackOnly' | null;
  /** The site has said that it can never grant pilots of these sizes. */
  refused: { size: Resources; detail: string }[];
  /** The site's latest pilots took this long to become workers. */
  waitsMs: number[];
  /** Submissions name the excluded nodes, until the site refuses one that does. */
  excludesNodes: boolean;
  endsAtMs: number;
  surplusSinceMs: number | null;
  /** Since this time the site has had fewer pilots at work than are wanted, and has delivered none. */
  shortSinceMs: number | null;
  /** The site's fallback stands in for it, until it delivers a worker. */
  stalled: boolean;
  givenUp: boolean;
  /** These pilots are being submitted. A site gets one submission at a time, so that a refusal is not multiplied. */
  submitting: readonly string[];
  /** The size of job arrays falls when the site refuses one. */
  arraySize: number;
  deferredUntilMs: number;
  /** This counts the submissions in a row that met the user's job limit or had no clear answer. */
  deferrals: number;
  deferredBy: string | null;
  listing: boolean;
  listedAtMs: number;
  listingError: string | null;
  cancelling: boolean;
  cancelFailure: CancelFailure | null;
}

export interface State {
  timeouts: Timeouts;
  nextAttemptId: AttemptId;
  nextPilot: number;
  runs: Map<RunId, Run>;
  attempts: Map<AttemptId, Attempt>;
  workers: Map<string, Worker>;
  /** Every worker with a free slot is here, and perhaps others, so that dispatch need not look at all workers. */
  withFreeSlots: Set<Worker>;
  /** Every worker with more attempts than slots is here, and perhaps others. */
  withPrefetched: Set<Worker>;
  slotsByKey: Record<'recent' | 'older', Map<string, AffinitySlot>>;
  pilots: Map<string, Pilot>;
  sites: Map<string, Site>;
  /** These pilots of an earlier coordinator are being ended. No task starts while their tasks may still run. */
  stalePilots: Set<Pilot>;
  excludedNodes: Map<string, { untilMs: number; site: Site }>;
  closing: { sinceMs: number; closed: boolean } | null;
}
