/** What is shown of a run: by `status`, `explain`, the dashboard and the report. All of it is JSON of bounded size. */

import type { EndedAttempt, Verdict } from './attempt.ts';
import type { MergeRecord } from './merge.ts';
import type { PilotInfo } from './pilot.ts';
import type { AttemptUse, Measure } from './resource-use.ts';
import type { Resources } from './resources.ts';
import type { Ending } from './run.ts';

/** `interrupted` is any run that has more to do and nobody doing it, unless it is `paused`. */
export type RunState = 'running' | 'paused' | 'done' | 'failed' | 'cancelled' | 'interrupted';
export const TASK_STATES = ['done', 'failed', 'skipped', 'cancelled', 'running', 'waiting'] as const;
export type TaskState = (typeof TASK_STATES)[number];

/** A run has this `waitingFor` while its input is open and has no task ready. */
export const WAITING_FOR_INPUT = 'input';

export interface RunStatus {
  run: string;
  state: RunState;
  tasks: Record<'total' | TaskState, number>;
  /** So many tasks have no outcome. They count as cancelled once the run is, but `resume` runs them. */
  open: number;
  /** So many done tasks keep results from before a change. It is left out if none does, and while the run is live. */
  outdated?: number;
  /** This is false while the input is being read, and if it was cut off. */
  inputComplete: boolean;
  /** Only the script that made the run's calls can continue it. */
  needsScript?: true;
  /** A live run in which nothing runs says here what it waits for. */
  waitingFor: string | null;
  /** A live run will take about this much longer, if that can be told. */
  leftMs: number | null;
  ending: Ending | null;
  /** The run has just ended after a restart of which no task succeeded. If none even ran, the restart was `undone`. */
  restart?: 'fruitless' | 'undone';
  /** The merge is null for a run without `--reduce`. */
  merge: Pick<MergeRecord, 'state' | 'files' | 'message'> | null;
  deadline: string | null;
  command: string | null;
  folder: string;
  startedAt: string;
  updatedAt: string;
  coordinator: { host: string; pid: number } | null;
  /** This is set for as long as a chain of batch jobs on this site runs the coordinators. The oldest job comes first. */
  chain: { site: string; jobs: string[] } | null;
  /** A run that was given to a standing pool names it here. The pilots are then the pool's. */
  pool: string | null;
  /** These are the few tasks that have been running the longest. */
  longestRunning: (TaskRef & { worker: string; startedAt: string })[];
  /** These are the latest events, the oldest first. */
  events: RunEvent[];
  /** These pilots are not known to have ended. Only a batch pilot has a `job`, and only it can outlive the coordinator. */
  pilots: { id: string; site: string; batch: boolean; state: string; job: string | null; reason: string | null }[];
}

/** An event is a change that the user has made to a run, or a step of the run's own, such as a handover. */
export interface RunEvent {
  kind: 'set' | 'add' | 'pause' | 'resume' | 'redo' | 'cancel' | 'coordinatorStart' | 'onEnd';
  atMs: number;
  message: string;
}

/** A run is under way if it will go on with no further command, or would if it were not paused. */
export function isUnderWay(status: RunStatus): boolean {
  return status.state === 'running' || (status.state === 'paused' && isAttended(status));
}

/** A run is attended while it has a coordinator, or a chain of jobs that will bring one. It may have ended all the same. */
export function isAttended({ coordinator, chain }: RunStatus): boolean {
  return coordinator !== null || chain !== null;
}

export type RunRow = Pick<RunStatus, 'run' | 'state' | 'tasks' | 'inputComplete' | 'command' | 'updatedAt' | 'leftMs'>;

export interface SiteView {
  name: string;
  type: string;
  /** `cap`, `wanted` and `reason` are null unless the coordinator can be asked. */
  cap: number | null;
  wanted: number | null;
  /** The reason says what the site is waiting for, or what is wrong with it. */
  reason: string | null;
  queued: number;
  running: number;
  ended: number;
  /** This is the mean time that the site's pilots waited in the queue. */
  waitMs: number | null;
}

export interface PilotView extends Pick<PilotInfo, 'id' | 'site' | 'job' | 'state' | 'reason'> {
  /** A pilot that has not started has waited this long so far. */
  waitMs: number | null;
  leftMs: number | null;
}

export interface WorkerTotals {
  done: number;
  failed: number;
  seconds: number;
  readBytes: number;
  writeBytes: number;
}

export type WorkerState = 'idle' | 'busy' | 'draining' | 'disconnected';

export interface WorkerRow extends WorkerTotals {
  id: string;
  host: string | null;
  site: string;
  state: WorkerState | 'ended' | 'unknown';
  slots: number;
  running: number;
  granted: Resources | null;
  cpuSeconds: number;
  /** The load is how many CPUs the worker is using at the moment. */
  load: number | null;
  memoryBytes: number | null;
}

export interface TaskRef {
  task: number;
  label: string;
}

export interface FailureGroup {
  key: string;
  /** The message is that of the group's first failure. */
  message: string;
  count: number;
  examples: TaskRef[];
}

/** Each array has a value for each bin of `widthMs`. */
export interface TimeSeries {
  fromMs: number;
  widthMs: number;
  /** `done` and `failed` are in tasks per second. */
  done: number[];
  failed: number[];
  /** `busy` and `slots` are mean numbers of slots. `slots` is empty if the run has no workers of its own. */
  busy: number[];
  slots: number[];
}

export interface DurationHistogram {
  bins: { fromSeconds: number; toSeconds: number; count: number }[];
  medianSeconds: number;
  p95Seconds: number;
  slowest: (TaskRef & { seconds: number })[];
}

export const PILOT_USES = ['working', 'idle', 'starting', 'lost'] as const;
/** These hours say where the pilots' time went. A task on one of four slots takes a quarter of its pilot. */
export type PilotHours = Record<(typeof PILOT_USES)[number], number>;
export const totalHours = (hours: PilotHours): number => hours.working + hours.idle + hours.starting + hours.lost;

/** A row is of one resource, and its amounts are for one task. Those that are not known are null. */
export interface UseRow {
  resource: Measure;
  asked: { least: number; most: number } | null;
  /** The typical amount is the median. */
  typical: number | null;
  largest: number | null;
  /** True if an attempt that did not finish may have needed more than the largest. */
  isLowerBound: boolean;
  /** So many attempts were measured to their end. */
  measured: number;
}

export interface ResourceUse {
  rows: UseRow[];
  /** So many attempts ran out of memory. */
  outOfMemory: number;
  /** These are the options to change next time, as they are typed. */
  options: string | null;
  notes: string[];
}

export interface Overview {
  status: RunStatus;
  atMs: number;
  /** True if the coordinator has answered, so that what is said of the present is first-hand. */
  isLive: boolean;
  elapsedMs: number;
  perSecond: number;
  slots: number;
  explanation: string[];
  advice: string | null;
  series: TimeSeries;
  durations: DurationHistogram | null;
  /** The hours are null for a run whose pilots were a pool's. */
  pilotHours: PilotHours | null;
  /** The use is null until an attempt has been measured. */
  use: ResourceUse | null;
  failures: FailureGroup[];
  recentFailures: (TaskRef & { message: string; atMs: number })[];
  sites: SiteView[];
  /** Live pilots and workers come first, and both lists are cut off at a limit. */
  pilots: PilotView[];
  pilotCount: number;
  workers: WorkerRow[];
  workerCount: number;
}

/** A span is one attempt, or with a count above 1 those that started at about the same time. `bad` of them did not succeed. */
export type Span = [
  fromMs: number,
  toMs: number,
  count: number,
  bad: number,
  task: number,
  verdict: Verdict | 'running',
  attempt: number,
];

export interface Timeline {
  /** The spans' times count from `fromMs`. */
  fromMs: number;
  toMs: number;
  lanes: { worker: string; slot: number; spans: Span[] }[];
  /** These are the run's events, of which the latest are given if they are very many. */
  events: RunEvent[];
  page: number;
  pages: number;
}

export interface TaskQuery {
  state?: TaskState;
  /** The text is a task's number, or a part of its input or its error. */
  text?: string;
  /** This is the key of a `FailureGroup`. */
  failure?: string;
  /** This many matching tasks are passed over. It is the `next` of the page before. */
  from?: number;
}

export interface TaskRow extends TaskRef {
  state: TaskState;
  attempts: number;
  worker: string | null;
  seconds: number | null;
  error: string | null;
  failure: string | null;
}

export interface TaskPage {
  tasks: TaskRow[];
  next: number | null;
}

export interface AttemptView extends Pick<EndedAttempt, 'attemptId' | 'attempt' | 'slot' | 'startedAtMs'> {
  verdict: Verdict | 'running';
  worker: string | null;
  seconds: number | null;
  use: AttemptUse;
  error: string | null;
}

export interface TaskDetail extends TaskRow {
  /** The command is null if it cannot be made from the input. */
  command: string | null;
  explanation: string[];
  /** The latest attempt comes last. */
  history: AttemptView[];
}

/** A style covers a range of the text. A colour is CSS, or the number of one of a terminal's eight. */
export interface TextStyle {
  from: number;
  to: number;
  colour?: number | string;
  background?: number | string;
  isBold?: true;
  isUnderlined?: true;
}

export interface StyledText {
  text: string;
  styles?: TextStyle[];
}

/** Only the end of each stream is given, and `omitted` bytes come before it. */
export interface AttemptOutput {
  isKept: boolean;
  result: string | null;
  stdout: StyledText & { omitted: number };
  stderr: StyledText & { omitted: number };
}

/** The HTML file of `drover report` embeds this data. */
export interface ReportData {
  overview: Overview;
  timelines: Timeline[];
  tasks: TaskDetail[];
  outputs: Record<number, AttemptOutput | undefined>;
  /** With `--watch`, the page reloads itself this often. */
  refreshMs: number | null;
}
