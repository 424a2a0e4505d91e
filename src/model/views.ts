/** What is shown of a run: by `status`, `explain`, the dashboard and the report. All of it is JSON of bounded size. */
import type { Verdict } from './attempt.ts';
import type { MergeRecord } from './merge.ts';
import type { PilotState } from './pilot.ts';
import type { Resources } from './resources.ts';
import type { Ending } from './run.ts';

/** `interrupted` is any run that has more to do and nobody doing it. */
export type RunState = 'running' | 'done' | 'failed' | 'cancelled' | 'interrupted';
export const TASK_STATES = ['done', 'failed', 'skipped', 'cancelled', 'running', 'waiting'] as const;
export type TaskState = (typeof TASK_STATES)[number];

export interface RunStatus {
  run: string;
  state: RunState;
  tasks: Record<'total' | TaskState, number>;
  /** False while the input is being read, and if it was cut off. */
  inputComplete: boolean;
  /** Why nothing runs, if the run is live and nothing does. */
  waitingFor: string | null;
  /** How long a live run will still take, if that can be told. */
  leftMs: number | null;
  ending: Ending | null;
  /** It has just ended after a restart of which no task succeeded. If none even ran, the restart was `undone`. */
  restart?: 'fruitless' | 'undone';
  /** How its `--reduce` stands, if it has one. */
  merge: Pick<MergeRecord, 'state' | 'files' | 'message'> | null;
  /** When it is due, if it has a deadline. */
  deadline: string | null;
  command: string | null;
  folder: string;
  startedAt: string;
  updatedAt: string;
  coordinator: { host: string; pid: number } | null;
  /** The standing pool that it was given to, which has the pilots. */
  pool: string | null;
  /** Those not known to have ended. Only a batch pilot has a `job`, and only it can outlive the coordinator. */
  pilots: { id: string; site: string; batch: boolean; state: string; job: string | null; reason: string | null }[];
}

/** A run in a list of them. */
export type RunRow = Pick<RunStatus, 'run' | 'state' | 'tasks' | 'inputComplete' | 'command' | 'updatedAt' | 'leftMs'>;

export interface SiteView {
  name: string;
  type: string;
  /** Null, as are the next two, unless its coordinator can be asked. */
  cap: number | null;
  wanted: number | null;
  /** What it is waiting for, or what is wrong with it. */
  reason: string | null;
  queued: number;
  running: number;
  ended: number;
  /** The mean of its pilots'. */
  waitMs: number | null;
}

export interface PilotView {
  id: string;
  site: string;
  job: string | null;
  state: PilotState;
  reason: string | null;
  /** So far, if it has not started. */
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
  /** How many CPUs it is using at the moment, and how much memory. */
  load: number | null;
  memoryBytes: number | null;
}

export interface TaskRef {
  task: number;
  label: string;
}

export interface FailureGroup {
  key: string;
  /** The first one's. */
  message: string;
  count: number;
  examples: TaskRef[];
}

/** Bins of equal width. */
export interface TimeSeries {
  fromMs: number;
  widthMs: number;
  /** The tasks that got their outcome, for each second. */
  done: number[];
  failed: number[];
  /** Means. `slots` is empty if the run has no workers of its own. */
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
/** Where its pilots' time went. A task on one of four slots takes a quarter of its pilot. */
export type PilotHours = Record<(typeof PILOT_USES)[number], number>;

export interface Overview {
  status: RunStatus;
  atMs: number;
  /** Its coordinator has answered, so what is said of the moment is first-hand. */
  isLive: boolean;
  elapsedMs: number;
  perSecond: number;
  leftMs: number | null;
  slots: number;
  explanation: string[];
  advice: string | null;
  series: TimeSeries;
  durations: DurationHistogram | null;
  /** Null for a run whose pilots were a pool's. */
  pilotHours: PilotHours | null;
  failures: FailureGroup[];
  recentFailures: (TaskRef & { message: string; atMs: number })[];
  sites: SiteView[];
  /** The live ones first, up to a limit. */
  pilots: PilotView[];
  pilotCount: number;
  workers: WorkerRow[];
  workerCount: number;
}

/** One attempt, or with a count above 1 those that started at about the same time. `bad` of them did not succeed. */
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
  page: number;
  pages: number;
}

export interface TaskQuery {
  state?: TaskState;
  /** A task's number, or a part of its input or its error. */
  text?: string;
  /** The key of a group of failures. */
  failure?: string;
  /** How many of the matching tasks to pass over. It is the `next` of the page before. */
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

export interface AttemptView {
  /** It names the attempt's output. */
  attemptId: number;
  attempt: number;
  verdict: Verdict | 'running';
  worker: string | null;
  slot: number | null;
  startedAtMs: number | null;
  seconds: number | null;
  cpuSeconds: number | null;
  error: string | null;
}

export interface TaskDetail extends TaskRow {
  /** What it runs, where that is known. */
  command: string | null;
  explanation: string[];
  /** The latest last. */
  history: AttemptView[];
}

/** A stretch of output that is not plain. A colour is CSS, or the number of one of a terminal's eight. */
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

/** The ends of an attempt's streams. `omitted` bytes come before each. */
export interface AttemptOutput {
  isKept: boolean;
  result: string | null;
  stdout: StyledText & { omitted: number };
  stderr: StyledText & { omitted: number };
}

/** All that a report has. */
export interface ReportData {
  overview: Overview;
  timelines: Timeline[];
  tasks: TaskDetail[];
  outputs: Record<number, AttemptOutput | undefined>;
  /** It is written anew this often. */
  refreshMs: number | null;
}
