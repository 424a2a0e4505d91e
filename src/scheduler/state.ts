/** The scheduler's state. It holds a bounded window of each run's tasks; the rest wait in the store. */
import type { AttemptId } from '../model/attempt.ts';
import type { Capacity, PilotInfo } from '../model/pilot.ts';
import type { Ending, OpenTask, RunId, RunPolicy } from '../model/run.ts';
import type { SiteCapabilities, SiteSpec, Timeouts } from '../model/site.ts';
import type { WorkerTotals } from '../model/views.ts';
import { type Needs, needsOf, type Wants } from '../model/wants.ts';
import { Deque } from './deque.ts';
import { Forecast } from './forecast.ts';
import type { Heap } from './heap.ts';

/** Shared, since most tasks have no use for lists of their own. */
export const NONE: readonly never[] = [];

export interface Task extends Omit<OpenTask, 'parents'> {
  run: Run;
  /** Where it waits, and what its next attempt needs. */
  line: Line;
  needs: Needs;
  /** How many of the tasks that it comes after are not done. */
  unmet: number;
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
  needsMs: number;
}

export interface Attempt {
  attemptId: AttemptId;
  task: Task;
  number: number;
  worker: Worker;
  needs: Needs;
  /** It went ahead of a task that is waiting for room on its worker. */
  overtook: boolean;
  /** The slot that it was sent to, if it has an affinity for one. */
  lane: Lane | null;
  /** Its assignment is in the store. */
  stored: boolean;
  checkpointed: boolean;
  slot: number | null;
  startedAtMs: number | null;
  /** It began with its pilot's whole walltime ahead of it. */
  onFreshWorker: boolean;
  /** Recorded as lost. A success that still arrives counts; nothing else does. */
  givenUp: boolean;
}

/** A worker's slot, as a home for affinity keys. */
export interface Lane {
  worker: Worker;
  slot: number;
  held: number;
  /** Since when it has had no task of its own while others' were waiting. */
  hungrySinceMs: number | null;
}

/** The waiting tasks of one run that are of one kind, and so suit about the same workers. */
export interface Line {
  run: Run;
  site: string | undefined;
  /** Tasks that any slot can take. */
  ready: Deque<Task> | Heap<Task>;
  /** Tasks with conditions on where they go: retries, suspects, and those that walltime cut short. */
  choosy: Deque<Task>;
  /** Tasks that wait for the slot that has their affinity key. */
  homed: Map<Lane, Deque<Task>>;
  homedCount: number;
  /** How many are waiting out a retry delay, and how many are still in the store only. */
  delayed: number;
  backlog: number;
  /** The last to have joined it, which stands for those that are not in its queues. */
  latest: Task | undefined;
  /** Enough for any of its tasks, and no more than any needs. */
  widest: Needs;
  narrowest: Needs;
  /** The workers that are being left to make room for its tasks. */
  keepers: Set<Worker>;
}

/** The times of a run's attempts. */
export interface Times {
  count: number;
  sumMs: number;
  sumOfSquares: number;
  /** The latest successes, in no order. */
  recentMs: number[];
}

export interface Run {
  id: RunId;
  policy: RunPolicy;
  wants: Wants;
  /** Of the first attempt of a task that has no wants of its own. */
  needs: Needs;
  /** Whether any of its tasks has said how many it needs. */
  statesCpus: boolean;
  statesGpus: boolean;
  /** Every task in memory: blocked, queued, delayed or handed out. */
  tasks: Map<number, Task>;
  lines: Map<string, Line>;
  /** By task, those that come after it. Undefined until it has any such task. */
  dependants: Map<number, { id: string; tasks: Task[] }> | undefined;
  blockedCount: number;
  /** Tasks whose dependants have yet to hear of their end. For one that was skipped, `blame` is what had failed. */
  newlySettled: { task: number; isDone: boolean; blame?: string }[];
  hasAffinity: boolean;
  openedAtMs: number;
  /** The attempt id of its latest attempt, by which runs take turns. */
  lastAttemptId: AttemptId;
  /** The workers on which a task of it has ended. */
  workedOn: Set<Worker>;
  /** The workers that cannot take its tasks for now, and why. */
  blocked: Map<Worker, string>;
  /** In order of time, since all wait equally long. */
  delayed: Deque<{ task: Task; dueAtMs: number }>;
  liveAttempts: number;
  /** Open tasks that are still in the store only. */
  backlog: number;
  total: number;
  inputOpen: boolean;
  /** Every open task is in memory, and no more will come. */
  exhausted: boolean;
  newFailures: number;
  /** A moving mean of task time that rises at once and falls slowly. */
  taskMs: number | null;
  times: Times;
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
  grant: Capacity;
  /** The most that its tasks may take together, and that one may take. */
  capacity: Capacity;
  widest: Capacity;
  used: Needs;
  /** How many of its attempts take more than a slot's share. */
  heavy: number;
  /** It has no room for the tasks that wait. Others may come that it has room for, so it is looked at each tick. */
  isPacked: boolean;
  /** The line for which it is making room, and that of its latest task. */
  keptFor: Line | undefined;
  lastLine: Line | undefined;
  /** How many more tasks it may be given. */
  quota: number;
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
  signalled: Task[] | null;
  held: Map<AttemptId, Attempt>;
  heldOf: Map<Run, number>;
  lanes: Lane[];
  totals: WorkerTotals;
  late: AttemptId[];
  /** When it may next be asked for tasks back: never while it has yet to answer. */
  recallAtMs: number;
  /** It runs a twice-lost task, and nothing beside it. */
  alone: boolean;
  idleSinceMs: number;
  record: TrackRecord;
}

/** The evidence on whether a worker, and not its tasks, is what fails. */
export interface TrackRecord {
  /** A task succeeded on it, or failed on it and elsewhere too. */
  trusted: boolean;
  /** Failures since it was last shown to be sound. */
  streak: number;
  /** How many of those then succeeded elsewhere. */
  disproved: number;
  firstFailureAtMs: number;
  lastFailureAtMs: number;
  lastFailed: Task | undefined;
}

export interface Pilot {
  record: PilotInfo;
  /** These differ from the site's only for an adopted pilot whose site has since changed its type. */
  capabilities: SiteCapabilities;
  site: Site;
  place: Place;
  /** One for each of its nodes that has connected. */
  workers: Worker[];
  /** Submitted by an earlier coordinator, and not yet heard from. */
  adopted: boolean;
  /** How many failures its place had when it was submitted. Pilots that fail together are charged once. */
  wave: number;
  stateSinceMs: number;
  /** When its walltime runs out. */
  endsAtMs: number;
  missedListings: number;
  cancelAtMs: number | null;
  cancelledAtMs: number | null;
}

export interface Trouble {
  message: string;
  detail?: string;
  hint?: string;
}

/** Where a site's pilots go: one of its SSH hosts, or else the whole site. Each fails and recovers on its own. */
export interface Place {
  host: string | null;
  failures: number;
  trouble: Trouble | null;
  submitAtMs: number;
  /** The most that one task can get there, once a worker has told. A batch system's nodes are not alike. */
  widest: Capacity | undefined;
}

export interface Site {
  spec: SiteSpec;
  places: Place[];
  pilots: Set<Pilot>;
  wanted: number;
  /** Why it has fewer pilots than the waiting tasks could use. */
  heldBackBy: 'cap' | 'deadline' | 'standby' | null;
  /** The sizes that it has said it can never grant. */
  refused: { size: Capacity; words: string }[];
  /** How long its latest pilots took to become workers. */
  waitsMs: number[];
  /** Its submissions name the nodes that are set aside. */
  avoids: boolean;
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
  unreachable: string | null;
  cancelling: boolean;
  cancelFailed: boolean;
}

export interface State {
  timeouts: Timeouts;
  nextAttemptId: AttemptId;
  nextPilot: number;
  runs: Map<RunId, Run>;
  attempts: Map<AttemptId, Attempt>;
  workers: Map<string, Worker>;
  /** Workers that may have room, so that dispatch need not look at the others. */
  roomy: Set<Worker>;
  /** Workers that may hold more tasks than they have slots. */
  stocked: Set<Worker>;
  homes: Record<'recent' | 'older', Map<string, Lane>>;
  pilots: Map<string, Pilot>;
  sites: Map<string, Site>;
  /** An earlier coordinator's pilots that are being ended. No task starts while their tasks may still run. */
  dismissed: Set<Pilot>;
  /** The nodes that are set aside, by their names. */
  shunned: Map<string, { untilMs: number; site: Site }>;
  closing: { sinceMs: number; closed: boolean } | null;
}

export function newState(timeouts: Timeouts, firstAttemptId: AttemptId, nextPilot: number): State {
  return {
    timeouts,
    nextAttemptId: firstAttemptId,
    nextPilot,
    runs: new Map(),
    attempts: new Map(),
    workers: new Map(),
    roomy: new Set(),
    stocked: new Set(),
    homes: { recent: new Map(), older: new Map() },
    pilots: new Map(),
    sites: new Map(),
    dismissed: new Set(),
    shunned: new Map(),
    closing: null,
  };
}

export function newPlace(host: string | null): Place {
  return { host, failures: 0, trouble: null, submitAtMs: 0, widest: undefined };
}

export function newSite(spec: SiteSpec): Site {
  return {
    spec,
    places: (spec.hosts ?? [spec.submitHost ?? null]).map(newPlace),
    pilots: new Set(),
    wanted: 0,
    heldBackBy: null,
    refused: [],
    waitsMs: [],
    avoids: true,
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
    unreachable: null,
    cancelling: false,
    cancelFailed: false,
  };
}

export function newRun(id: RunId, policy: RunPolicy, openedAtMs: number): Run {
  const { wants = {} } = policy;
  return {
    id,
    policy,
    wants,
    needs: needsOf(wants, 0),
    statesCpus: wants.cpus !== undefined,
    statesGpus: wants.gpus !== undefined,
    tasks: new Map(),
    lines: new Map(),
    dependants: undefined,
    blockedCount: 0,
    newlySettled: [],
    hasAffinity: false,
    openedAtMs,
    lastAttemptId: 0,
    workedOn: new Set(),
    blocked: new Map(),
    delayed: new Deque(),
    liveAttempts: 0,
    backlog: 0,
    total: 0,
    inputOpen: true,
    exhausted: false,
    newFailures: 0,
    taskMs: null,
    forecast: new Forecast(),
    times: { count: 0, sumMs: 0, sumOfSquares: 0, recentMs: [] },
    isLate: false,
    finishedAtMs: null,
    stopping: null,
  };
}

export function takesTasks(worker: Worker): boolean {
  return worker.connected && !worker.draining && !worker.lost && worker.quota > 0;
}

/** It has a worker that takes tasks, or may yet get one. */
export function isActive({ record, workers }: Pilot): boolean {
  return (
    record.state !== 'ending' && (workers.length === 0 || workers.some((worker) => !worker.draining && !worker.lost))
  );
}

export function isWorking(pilot: Pilot): boolean {
  return pilot.workers.length > 0 && isActive(pilot);
}

/** Of a run's attempts, those that the worker is executing. It starts them in the order given, so they are the first. */
export function inSlotsOf({ held, slots }: Worker, run: Run): Attempt[] {
  const attempts: Attempt[] = [];
  let place = 0;
  for (const attempt of held.values()) {
    if (place++ >= slots) break;
    if (attempt.task.run === run && !attempt.task.settled) attempts.push(attempt);
  }
  return attempts;
}
