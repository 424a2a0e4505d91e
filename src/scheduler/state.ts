/** The scheduler's state. It holds a bounded window of each run's tasks; the rest wait in the store. */
import type { AttemptId } from '../model/attempt.ts';
import type { CancelFailure, PilotFault, PilotInfo } from '../model/pilot.ts';
import { type ResourceRequest, type Resources, resolveRequest } from '../model/resources.ts';
import type { Ending, OpenTask, RunId, RunPolicy, SettledTask } from '../model/run.ts';
import type { SiteCapabilities, SiteSpec, Timeouts } from '../model/site.ts';
import type { WorkerTotals } from '../model/views.ts';
import { Deque } from './deque.ts';
import { Forecast } from './explain/forecast.ts';
import type { Heap } from './heap.ts';

/** Shared, since most tasks have no use for lists of their own. */
export const NONE: readonly never[] = [];

export interface Task extends OpenTask {
  run: Run;
  /** Where it waits, and what its next attempt needs. */
  queue: TaskQueue;
  resources: Resources;
  /** How many more speculative attempts it may get. */
  copiesLeft: number;
  live: readonly Attempt[];
  settled: boolean;
  /** False for a task adopted with its worker, until it turns up in today's input. */
  confirmed: boolean;
  failedOn: readonly Worker[];
  /** How often a signal to its worker cut it short, not counting those that the site owned up to. */
  signals: number;
  /** The time that a worker must have left for it, after walltime cut it short. */
  minWalltimeMs: number;
}

export interface Attempt {
  attemptId: AttemptId;
  task: Task;
  number: number;
  worker: Worker;
  resources: Resources;
  /** It went ahead of a task that is waiting for room on its worker. */
  isBackfill: boolean;
  /** The slot that it was sent to, if it has an affinity for one. */
  affinitySlot: AffinitySlot | null;
  /** Its assignment is in the store. */
  stored: boolean;
  checkpointed: boolean;
  slot: number | null;
  startedAtMs: number | null;
  /** It began with its pilot's whole walltime ahead of it. */
  hadFullWalltime: boolean;
  /** Recorded as lost. A success that still arrives counts; nothing else does. */
  givenUp: boolean;
}

/** A worker's slot, as a home for affinity keys. */
export interface AffinitySlot {
  worker: Worker;
  slot: number;
  assignedCount: number;
  /** Since when it has had no task of its own while others' were waiting. */
  starvedSinceMs: number | null;
}

/** The waiting tasks of one run that are of one kind, and so suit about the same workers. */
export interface TaskQueue {
  run: Run;
  site: string | undefined;
  /** Tasks that any slot can take. */
  ready: Deque<Task> | Heap<Task>;
  /** Tasks with conditions on where they go: retries, suspects, and those that walltime cut short. */
  constrained: Deque<Task>;
  /** Tasks that wait for the slot that has their affinity key. */
  byAffinity: Map<AffinitySlot, Deque<Task>>;
  affinityCount: number;
  /** How many are waiting out a retry delay, and how many are still in the store only. */
  delayed: number;
  backlog: number;
  /** The last to have joined it, which stands for those that are not in its queues. */
  latest: Task | undefined;
  /** Enough for any of its tasks, and no more than any needs. */
  maxResources: Resources;
  minResources: Resources;
  /** The workers that are being left to make room for its tasks. */
  reservedWorkers: Set<Worker>;
}

/** The times of a run's attempts. */
export interface AttemptTimes {
  count: number;
  sumMs: number;
  sumOfSquares: number;
  /** The latest successes, in no order. */
  recentMs: number[];
}

export interface Run {
  id: RunId;
  policy: RunPolicy;
  request: ResourceRequest;
  /** Of the first attempt of a task that has no wants of its own. */
  resources: Resources;
  /** Whether any of its tasks has said how many it needs. */
  declaresCpus: boolean;
  declaresGpus: boolean;
  /** Every task in memory: queued, delayed or handed out. */
  tasks: Map<number, Task>;
  queues: Map<string, TaskQueue>;
  /** How many of the tasks in `backlog` wait for others. */
  blockedCount: number;
  /** The tasks whose outcomes have yet to be passed on to the blocked ones. */
  newlySettled: SettledTask[];
  hasAffinity: boolean;
  openedAtMs: number;
  /** The attempt id of its latest attempt, by which runs take turns. */
  lastAttemptId: AttemptId;
  /** The workers on which a task of it has ended. */
  provenWorkers: Set<Worker>;
  /** The workers that cannot take its tasks for now, and why. */
  blockedWorkers: Map<Worker, string>;
  /** In order of time, since all wait equally long. */
  delayed: Deque<{ task: Task; dueAtMs: number }>;
  liveCount: number;
  /** Open tasks that are still in the store only. */
  backlog: number;
  total: number;
  inputOpen: boolean;
  /** Whether the input has ended, and every open task that was not blocked has been loaded. */
  isFullyLoaded: boolean;
  newFailures: number;
  /** A moving mean of task time that rises at once and falls slowly. */
  meanTaskMs: number | null;
  times: AttemptTimes;
  forecast: Forecast;
  /** The user has been told that the deadline is out of reach. */
  isLate: boolean;
  /** Since when only attempts that have lost are left. */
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
  /** The most that its tasks may take together, and that one may take. */
  capacity: Resources;
  taskLimit: Resources;
  used: Resources;
  /** How many of its attempts take more than a slot's share. */
  oversized: number;
  /** It has no room for the tasks that wait. Others may come that it has room for, so it is looked at each tick. */
  isOutOfResources: boolean;
  /** The line for which it is making room, and that of its latest task. */
  reservedFor: TaskQueue | undefined;
  lastQueue: TaskQueue | undefined;
  /** How many more tasks it may be given. */
  taskQuota: number;
  joinedAtMs: number;
  connected: boolean;
  /** When a worker that is not connected is given up. */
  giveUpAtMs: number;
  /** Tasks given up with it are kept in `late`. */
  lost: boolean;
  /** It takes no more tasks. */
  draining: boolean;
  /** Why it is going, if that is known. Its tasks are then not suspects. */
  leaving: string | null;
  /** It has said so itself. */
  hasSignedOff: boolean;
  /** The tasks that it cut short, if it is going because of a signal. */
  signalledTasks: Task[] | null;
  assigned: Map<AttemptId, Attempt>;
  assignedByRun: Map<Run, number>;
  affinitySlots: AffinitySlot[];
  totals: WorkerTotals;
  lostAttemptIds: AttemptId[];
  /** When it may next be asked for tasks back: never while it has yet to answer. */
  recallAtMs: number;
  /** It runs a twice-lost task, and nothing beside it. */
  isExclusive: boolean;
  idleSinceMs: number;
  health: WorkerHealth;
}

/** The evidence on whether a worker, and not its tasks, is what fails. */
export interface WorkerHealth {
  /** A task succeeded on it, or failed on it and elsewhere too. */
  trusted: boolean;
  /** Failures since it was last shown to be sound. */
  failuresInRow: number;
  /** How many of those then succeeded elsewhere. */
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
  /** One for each of its nodes that has connected. */
  workers: Worker[];
  /** Submitted by an earlier coordinator, and not yet heard from. */
  adopted: boolean;
  /** How many failures its place had when it was submitted. Pilots that fail together are charged once. */
  failuresAtSubmit: number;
  stateSinceMs: number;
  /** When its walltime runs out. */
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

/** Where a site's pilots go: one of its SSH hosts, or else the whole site. Each fails and recovers on its own. */
export interface SubmitTarget {
  host: string | null;
  failures: number;
  lastFailure: SiteFailure | null;
  submitAtMs: number;
  /** The most that one task can get there, once a worker has told. A batch system's nodes are not alike. */
  taskLimit: Resources | undefined;
}

export interface Site {
  spec: SiteSpec;
  targets: SubmitTarget[];
  pilots: Set<Pilot>;
  wanted: number;
  /** Why it has fewer pilots than the waiting tasks could use. */
  limitedBy: 'cap' | 'deadline' | 'standby' | null;
  /** The sizes that it has said it can never grant. */
  refused: { size: Resources; detail: string }[];
  /** How long its latest pilots took to become workers. */
  waitsMs: number[];
  /** Its submissions name the nodes that are set aside. */
  excludesNodes: boolean;
  endsAtMs: number;
  surplusSinceMs: number | null;
  /** Since when it has had fewer pilots at work than are wanted, and delivered none. */
  shortSinceMs: number | null;
  /** Its fallback stands in for it, until it delivers a worker. */
  stalled: boolean;
  givenUp: boolean;
  /** The pilots whose submission is under way. One submission at a time, so that a refusal is not multiplied. */
  submitting: readonly string[];
  /** Falls when the site refuses an array. */
  arraySize: number;
  deferredUntilMs: number;
  /** Submissions in a row that met the user's job limit or had no clear answer. */
  deferrals: number;
  deferredBy: string | null;
  listing: boolean;
  listedAtMs: number;
  /** Why the last listing failed. */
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
  /** Workers that may have room, so that dispatch need not look at the others. */
  withFreeSlots: Set<Worker>;
  /** Workers that may hold more tasks than they have slots. */
  withPrefetched: Set<Worker>;
  slotsByKey: Record<'recent' | 'older', Map<string, AffinitySlot>>;
  pilots: Map<string, Pilot>;
  sites: Map<string, Site>;
  /** An earlier coordinator's pilots that are being ended. No task starts while their tasks may still run. */
  stalePilots: Set<Pilot>;
  /** The nodes that are set aside, by their names. */
  excludedNodes: Map<string, { untilMs: number; site: Site }>;
  closing: { sinceMs: number; closed: boolean } | null;
}

export function createState(timeouts: Timeouts, firstAttemptId: AttemptId, nextPilot: number): State {
  return {
    timeouts,
    nextAttemptId: firstAttemptId,
    nextPilot,
    runs: new Map(),
    attempts: new Map(),
    workers: new Map(),
    withFreeSlots: new Set(),
    withPrefetched: new Set(),
    slotsByKey: { recent: new Map(), older: new Map() },
    pilots: new Map(),
    sites: new Map(),
    stalePilots: new Set(),
    excludedNodes: new Map(),
    closing: null,
  };
}

export function createTarget(host: string | null): SubmitTarget {
  return { host, failures: 0, lastFailure: null, submitAtMs: 0, taskLimit: undefined };
}

export function createSite(spec: SiteSpec): Site {
  return {
    spec,
    targets: (spec.hosts ?? [spec.submitHost ?? null]).map(createTarget),
    pilots: new Set(),
    wanted: 0,
    limitedBy: null,
    refused: [],
    waitsMs: [],
    excludesNodes: true,
    endsAtMs: Infinity,
    surplusSinceMs: null,
    shortSinceMs: null,
    stalled: false,
    givenUp: false,
    submitting: NONE,
    arraySize: spec.maxArraySize,
    deferredUntilMs: 0,
    deferrals: 0,
    deferredBy: null,
    listing: false,
    listedAtMs: -Infinity,
    listingError: null,
    cancelling: false,
    cancelFailure: null,
  };
}

export function createRun(id: RunId, policy: RunPolicy, openedAtMs: number): Run {
  const { wants = {} } = policy;
  return {
    id,
    policy,
    request: wants,
    resources: resolveRequest(wants, 0),
    declaresCpus: wants.cpus !== undefined,
    declaresGpus: wants.gpus !== undefined,
    tasks: new Map(),
    queues: new Map(),
    blockedCount: 0,
    newlySettled: [],
    hasAffinity: false,
    openedAtMs,
    lastAttemptId: 0,
    provenWorkers: new Set(),
    blockedWorkers: new Map(),
    delayed: new Deque(),
    liveCount: 0,
    backlog: 0,
    total: 0,
    inputOpen: true,
    isFullyLoaded: false,
    newFailures: 0,
    meanTaskMs: null,
    forecast: new Forecast(),
    times: { count: 0, sumMs: 0, sumOfSquares: 0, recentMs: [] },
    isLate: false,
    finishedAtMs: null,
    stopping: null,
  };
}

export function takesTasks(worker: Worker): boolean {
  return worker.connected && !worker.draining && !worker.lost && worker.taskQuota > 0;
}

/** It has a worker that takes tasks, or may yet get one. */
export function isActive({ info, workers }: Pilot): boolean {
  return (
    info.state !== 'ending' && (workers.length === 0 || workers.some((worker) => !worker.draining && !worker.lost))
  );
}

export function isWorking(pilot: Pilot): boolean {
  return pilot.workers.length > 0 && isActive(pilot);
}

/** Of a run's attempts, those that the worker is executing. It starts them in the order given, so they are the first. */
export function listRunningAttempts({ assigned, slots }: Worker, run: Run): Attempt[] {
  const attempts: Attempt[] = [];
  let index = 0;
  for (const attempt of assigned.values()) {
    if (index++ >= slots) break;
    if (attempt.task.run === run && !attempt.task.settled) attempts.push(attempt);
  }
  return attempts;
}

export function hasSettledAllTasks(run: Run): boolean {
  return run.isFullyLoaded && run.tasks.size + run.blockedCount === 0;
}
