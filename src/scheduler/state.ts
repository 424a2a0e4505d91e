/**
 * These classes and types are the scheduler's state. It holds a bounded window of each run's tasks, and the rest wait in the store.
 * Many fields are counters or indexes that are kept by hand. `test/scheduler/validate-state.ts` recomputes each of them
 * after every step, and so must learn of any new one.
 */

import Denque from 'denque';
import type { Amounts } from '../model/amounts.ts';
import type { AttemptId, Outcome } from '../model/attempt.ts';
import { FIRST_GUESS_BYTES, noPeaks } from '../model/peaks.ts';
import type { CancelFailure, PilotFault, PilotInfo, WorkerRegistration } from '../model/pilot.ts';
import type { Hardware } from '../model/resources.ts';
import { noResources, type ResourceRequest, type Resources, resolveRequest } from '../model/resources.ts';
import type { Ending, OpenTask, RunId, RunPolicy, SettledTask } from '../model/run.ts';
import type { SiteCapabilities, SiteSpec, Timeouts } from '../model/site.ts';

import type { WorkerTotals } from '../model/views.ts';
import { Forecast } from './explain/forecast.ts';

/** Most tasks have no use for lists of their own, and share this empty one. */
export const NONE: readonly never[] = [];

export interface Task extends OpenTask {
  run: Run;
  /** The queue and the resources are those of the task's next attempt. */
  queue: TaskQueue;
  resources: Resources;
  /** This is 1 unless the task is an MPI task of several ranks. */
  ranks: number;
  hasAutoMemory: boolean;
  /**
   * A task with automatic memory gets `bytes` of its own once it has run out, or once the run's estimate has been refused for
   * it. It is always given more than `outgrownBytes`.
   */
  grownMemory: { bytes: number; outgrownBytes: number } | undefined;
  /** The task may get this many more speculative attempts. */
  copiesLeft: number;
  live: readonly Attempt[];
  /** True if the task has its outcome, or has been unloaded so that no attempt of it can give it one. */
  settled: boolean;
  /** This says why the task's attempts are being stopped, if it was unloaded while it had any. */
  unloadedBecause: string | null;
  /** A task that was adopted with its worker is unconfirmed until it turns up in the present input. */
  confirmed: boolean;
  /** Under this coordinator, an attempt of the task has been adopted, been reported as started, or ended. */
  hasStarted: boolean;
  /** The task is to be withdrawn, and a worker has yet to hand it back or stop it. */
  withdrawal: 'ifUnstarted' | 'kill' | null;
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
  /** The attempt takes these of its own worker, and `gpus` are the places of its GPUs in that worker's `gpuLoads`. */
  resources: Resources;
  gpus: readonly number[];
  span: Span | undefined;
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

/** An attempt whose ranks are on several nodes has the whole of its own worker, and of each of its partners. */
export interface Span {
  partners: readonly Worker[];
  /** This partner has left or vanished, so the attempt's failure says nothing of its task. */
  gone?: { worker: Worker; reason: string };
  /** The attempt has failed. That counts only once each of the `unheard` partners has shown that it is still there. */
  failure?: { outcome: Outcome; unheard: Set<Worker> };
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
export class TaskQueue {
  /** Any slot can take these tasks. */
  ready: List<Task>;
  /** These tasks suit only some workers, because they have failed, been lost or run out of walltime. */
  constrained = new Denque<Task>();
  /** These tasks wait for the slot that last ran their affinity key. */
  byAffinity = new Map<AffinitySlot, Denque<Task>>();
  affinityCount = 0;
  /** These two count the tasks that wait out a retry delay, and those that are only in the store. */
  delayed = 0;
  backlog = 0;
  /** The task that joined last stands for the delayed and stored ones when their size is needed. */
  latest: Task | undefined;
  /** These two bound the resources of the queue's tasks. */
  maxResources: Resources;
  minResources: Resources;
  reservedWorkers = new Set<Worker>();

  constructor(
    readonly run: Run,
    readonly site: string | undefined,
    ready: List<Task>,
    resources: Resources,
  ) {
    this.ready = ready;
    this.maxResources = resources;
    this.minResources = resources;
  }
}

/** This is what a run has learnt of its tasks' memory. */
export class AutoMemory {
  /** A task with automatic memory is counted as this much, unless it has run out before. */
  bytes = FIRST_GUESS_BYTES;
  peaks = noPeaks();
  /** So many attempts ran out, after this long in all. The largest of them was given `grownBytes` next. */
  wastedCount = 0;
  wastedSeconds = 0;
  grownBytes = 0;
}

export class Run {
  request: ResourceRequest = {};
  /** A task with no request of its own takes these resources in its first attempt. */
  resources = noResources();
  /** These are true once the run, or any of its tasks, has said how many it needs. */
  declaresCpus = false;
  declaresGpus = false;
  declaresAutoMemory = false;
  declaresRanks = false;
  autoMemory = new AutoMemory();
  /** This has every open task that is in memory, whether queued, delayed or assigned. */
  tasks = new Map<number, Task>();
  queues = new Map<string, TaskQueue>();
  /** This counts the tasks in `backlog` that wait for others. */
  blockedCount = 0;
  /** These tasks' outcomes have yet to be passed on to the blocked ones. */
  newlySettled: SettledTask[] = [];
  hasAffinity = false;
  /** The run has had open tasks since this time. A slot that was idle before it has not been waiting for them. */
  busySinceMs: number;
  /** Runs take turns by the ids of their latest attempts. */
  lastAttemptId: AttemptId = 0;
  lastAssignedAtMs = -Infinity;
  /** A task of the run has ended on each of these workers, so its setup works there. */
  provenWorkers = new Set<Worker>();
  /** These workers cannot take the run's tasks for now, each for the reason given. */
  blockedWorkers = new Map<Worker, string>();
  /** These retries are in order of time, since all wait equally long. */
  delayed = new Denque<{ task: Task; dueAtMs: number }>();
  liveCount = 0;
  /** This counts the open tasks that are only in the store. */
  backlog = 0;
  total = 0;
  inputOpen = true;
  /** The input has ended, and every open task that was not blocked has been loaded. */
  isFullyLoaded = false;
  newFailures = 0;
  /** This moving mean rises quickly and falls slowly, so that slow tasks soon stop being prefetched. */
  meanTaskMs: number | null = null;
  /** These sum up the durations of attempts. `recentMs` has those of the latest successes, in no order. */
  times = { count: 0, sumMs: 0, sumOfSquares: 0, recentMs: new Array<number>() };
  /** The longest success took this long. */
  longestMs = 0;
  forecast = new Forecast();
  /** The user has been told that the deadline is out of reach. */
  isLate = false;
  /** The user has been told that the run's tasks take longer than a pilot lasts. */
  isTooLong = false;
  /** Since this time every task has had its outcome, and only superseded attempts are left. */
  finishedAtMs: number | null = null;
  stopping: Ending | null = null;

  constructor(
    readonly id: RunId,
    public policy: RunPolicy,
    readonly openedAtMs: number,
  ) {
    this.busySinceMs = openedAtMs;
    this.setPolicy(policy);
  }

  setPolicy(policy: RunPolicy): void {
    const { isNeverAdopted, sharesRunners } = this.policy;
    this.policy = { isNeverAdopted, sharesRunners, ...policy };
    this.request = policy.wants ?? {};
    this.resources = resolveRequest(this.request, 0);
    if (this.request.memory === 'auto') this.resources.memoryBytes = this.autoMemory.bytes;
    this.declaresCpus ||= this.request.cpus !== undefined;
    this.declaresGpus ||= this.request.gpus !== undefined;
  }
}

export class Worker {
  id: string;
  host: string;
  pid: number;
  slots: number;
  granted: Hardware;
  /** The worker's tasks may take `capacity` together, and one of them may take `taskLimit`. */
  capacity: Resources;
  taskLimit: Resources;
  used: Resources = noResources();
  /** This much of each GPU is taken. */
  gpuLoads: number[];
  /** This counts the assigned attempts that take more than a slot's share of the capacity. */
  oversized = 0;
  /** No waiting task fits beside the running ones. Each tick clears this, since smaller tasks may have come. */
  isOutOfResources = false;
  /** The worker is left to make room for this queue's first task. */
  reservedFor: TaskQueue | undefined;
  /** The worker is left to empty for this task, which needs several nodes. */
  keptFor: Task | undefined;
  /** The worker is one of this attempt's nodes, and runs nothing else. */
  spannedBy: Attempt | undefined;
  lastQueue: TaskQueue | undefined;
  /** The worker may be given this many more tasks. */
  taskQuota = 0;
  joinedAtMs: number;
  connected = false;
  /** A worker that has not reconnected by this time is given up. */
  giveUpAtMs = 0;
  lost = false;
  draining = false;
  /** This says why the worker is going, if that is known. Its tasks are then not suspected of killing it. */
  leaving: string | null = null;
  /** The worker itself has said that it is leaving. */
  hasSignedOff = false;
  /** If the worker is leaving because of a signal, these are the tasks that it interrupted. */
  signalledTasks: Task[] | null = null;
  assigned = new Map<AttemptId, Attempt>();
  assignedByRun = new Map<Run, number>();
  affinitySlots: AffinitySlot[] = [];
  totals: WorkerTotals = { done: 0, failed: 0, seconds: 0, readBytes: 0, writeBytes: 0 };
  lostAttemptIds: AttemptId[] = [];
  /** No recall is sent before this time, which is infinite while one is unanswered. */
  recallAtMs = 0;
  /** The worker runs a task that was lost twice, and nothing beside it. */
  isExclusive = false;
  health = new WorkerHealth(false);

  constructor(
    readonly pilot: Pilot,
    registration: WorkerRegistration,
    public idleSinceMs: number,
  ) {
    const { slots, cpus, memoryBytes, gpus, cpuLimit } = registration;
    this.id = registration.id;
    this.host = registration.host;
    this.pid = registration.pid;
    this.joinedAtMs = registration.joinedAtMs;
    this.slots = slots;
    this.granted = { cpus, memoryBytes, gpus };
    this.gpuLoads = Array.from({ length: gpus }, () => 0);
    this.capacity = { cpus: cpuLimit ?? Infinity, memoryBytes, gpus };
    this.taskLimit = { cpus: Math.max(cpus, cpuLimit ?? slots), memoryBytes, gpus };
  }
}

/** This is the evidence on whether a worker, and not its tasks, is what fails. */
export class WorkerHealth {
  /** These two count the failures since the worker last proved sound, and those that then succeeded elsewhere. */
  failuresInRow = 0;
  succeededElsewhere = 0;
  firstFailureAtMs = 0;
  lastFailureAtMs = 0;
  lastFailed: Task | undefined;

  /** A worker is trusted once a task has succeeded on it, or has failed both there and elsewhere. */
  constructor(readonly trusted: boolean) {}
}

export class Pilot {
  /** These differ from the site's only for an adopted pilot whose site has since changed its type. */
  capabilities: SiteCapabilities;
  target: SubmitTarget;
  /** A pilot has a worker for each of its nodes that has connected. */
  workers: Worker[] = [];
  /** An earlier coordinator submitted the pilot, and this one has not yet heard from it. */
  adopted = false;
  /** The target had this many failures at the submission. Pilots that fail together thus count once. */
  failuresAtSubmit: number;
  /** The pilot was submitted with this walltime, which its batch system may have rounded. */
  askedWalltimeMs: number;
  /** The pilot's walltime runs out at this time. */
  endsAtMs = Infinity;
  missedListings = 0;
  cancelAtMs: number | null = null;
  cancelledAtMs: number | null = null;

  constructor(
    readonly site: Site,
    public info: PilotInfo,
    public stateSinceMs: number,
  ) {
    this.capabilities = site.spec.capabilities;
    this.target = site.targets.find(({ host }) => host === info.host) ?? new SubmitTarget(info.host);
    this.failuresAtSubmit = this.target.failures;
    const usualMs = site.spec.walltimeMs ?? Infinity;
    // An adopted pilot has only the rounded walltime, and may be from before the site's was raised.
    this.askedWalltimeMs = (info.walltimeMs ?? Infinity) < 0.9 * usualMs ? (info.walltimeMs ?? usualMs) : usualMs;
  }
}

export interface SiteFailure {
  message: string;
  detail?: string;
  hint?: string;
  fault?: PilotFault;
}

/** A site submits pilots to each of its SSH hosts, or else to one target. Each fails and recovers on its own. */
export class SubmitTarget {
  failures = 0;
  lastFailure: SiteFailure | null = null;
  submitAtMs = 0;
  /** One task can get this much on the host, as a worker has told. It is unknown where nodes differ. */
  taskLimit: Hardware | undefined;

  constructor(readonly host: string | null) {}
}

export const listTargetHosts = (spec: SiteSpec): (string | null)[] => spec.hosts ?? [spec.submitHost ?? null];

export class Site {
  targets: SubmitTarget[];
  pilots = new Set<Pilot>();
  wanted = 0;
  /** This says why the site has fewer pilots than the waiting tasks could use. */
  limitedBy: 'cap' | 'deadline' | 'fallbackOnly' | null = null;
  /** The site has said that it can never grant pilots of these sizes. */
  refused: { size: Hardware; detail: string }[] = [];
  /** The site's latest pilots took this long to become workers. */
  waitsMs: number[] = [];
  /** Submissions name the excluded nodes, until the site refuses one that does. */
  excludesNodes = true;
  endsAtMs = Infinity;
  surplusSinceMs: number | null = null;
  /** Since this time the site has had fewer pilots at work than are wanted, and has delivered none. */
  shortSinceMs: number | null = null;
  /** The site's fallback stands in for it, until it delivers a worker. */
  stalled = false;
  givenUp = false;
  /** These pilots are being submitted. A site gets one submission at a time, so that a refusal is not multiplied. */
  submitting: readonly string[] = NONE;
  /** The size of job arrays falls when the site refuses one. */
  arraySize: number;
  deferredUntilMs = 0;
  /** This counts the submissions in a row that met the user's job limit or had no clear answer. */
  deferrals = 0;
  deferredBy: string | null = null;
  listing = false;
  listedAtMs = -Infinity;
  listingError: string | null = null;
  cancelling = false;
  cancelFailure: CancelFailure | null = null;

  constructor(public spec: SiteSpec) {
    this.targets = listTargetHosts(spec).map((host) => new SubmitTarget(host));
    this.arraySize = spec.maxArraySize;
  }
}

export class State {
  runs = new Map<RunId, Run>();
  attempts = new Map<AttemptId, Attempt>();
  workers = new Map<string, Worker>();
  /** Every worker with a free slot is here, and perhaps others, so that dispatch need not look at all workers. */
  withFreeSlots = new Set<Worker>();
  /** Every worker with more attempts than slots is here, and perhaps others. */
  withPrefetched = new Set<Worker>();
  /** These workers have `keptFor` set. */
  keptWorkers: Worker[] = [];
  /** All workers have these named resources between them. */
  shared: Record<'capacity' | 'used', Amounts> = { capacity: {}, used: {} };
  slotsByKey: Record<'recent' | 'older', Map<string, AffinitySlot>> = { recent: new Map(), older: new Map() };
  pilots = new Map<string, Pilot>();
  sites = new Map<string, Site>();
  /** These pilots of an earlier coordinator are being ended. No task starts while their tasks may still run. */
  stalePilots = new Set<Pilot>();
  excludedNodes = new Map<string, { untilMs: number; site: Site }>();
  /** This is a moving mean like a run's `meanTaskMs`, of the first task of each run. */
  firstTaskMs: number | null = null;
  /** No run of the pool starts any task. */
  isPaused = false;
  closing: { sinceMs: number; closed: boolean } | null = null;

  constructor(
    readonly timeouts: Timeouts,
    public nextAttemptId: AttemptId,
    public nextPilot: number,
  ) {}
}
