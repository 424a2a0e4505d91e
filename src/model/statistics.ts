/**
 * A run's attempts, summed up as they end, so that showing a million costs no more than showing ten. Its size is
 * bounded, and it is plain JSON. It can be made again from the attempts.
 */
import type { Verdict } from './attempt.ts';
import { truncate } from './labels.ts';
import { MINUTE_MS, SECOND_MS } from './units.ts';
import type { WorkerTotals } from './views.ts';

export const STATISTICS_VERSION = 2;
/** The times in one bin of the spread differ by about one percent at most. */
export const BINS_PER_DOUBLING = 64;
/** The first bin of the spread ends at 2 to this power, in seconds. */
export const SHORTEST_POWER = -20;
const MAX_TIME_BINS = 360;
const FIRST_WIDTH_MS = 125;
/** After a pause this long, and longer than the run so far, its series begin anew. */
const PAUSE_MS = MINUTE_MS;
const MAX_WORKERS = 4000;
const MAX_GROUPS = 60;
const KEPT = 8;
export const OTHER_FAILURES = 'other';

export interface CountedAttempt {
  task: number;
  worker: string;
  site: string;
  verdict: Verdict;
  /** True if the attempt failed and its task was not retried. */
  hasFailed: boolean | 0 | 1;
  startedAtMs: number | null;
  seconds: number;
  /** How many slots' worth of its worker it took. */
  weight: number;
  /** It was stopped, and had saved its progress. */
  checkpointed: boolean;
  cpuSeconds: number | null;
  readBytes: number | null;
  writeBytes: number | null;
}

export interface WorkerStatistics extends WorkerTotals {
  site: string;
  cpuSeconds: number;
  /** In slots' time. */
  workingSeconds: number;
  lostSeconds: number;
  lastMs: number;
}

export interface RunStatistics {
  version: number;
  /** The id of the last attempt in it. */
  upTo: number;
  series: { fromMs: number; widthMs: number; done: number[]; failed: number[]; busyMs: number[] };
  /** When its latest coordinator began, and whether that has yet to end the pause before it. */
  resumedAtMs: number;
  isPaused: boolean;
  /** The pauses within the series. */
  pausedMs: number;
  lastStartMs: number;
  lastEndMs: number;
  /** The times of the successes, by bin. Only the bins that have any are there. */
  spread: Record<number, [count: number, seconds: number]>;
  slowest: { task: number; seconds: number; endMs: number }[];
  verdicts: Partial<Record<Verdict, { count: number; seconds: number }>>;
  /** Of the attempts whose use of CPUs is known: that, and their time. */
  measured: { cpuSeconds: number; seconds: number };
  workers: Record<string, WorkerStatistics | undefined>;
  workerCount: number;
  /** Of the tasks that are failed now. */
  failures: { key: string; message: string; count: number; tasks: number[] }[];
  recentFailures: { task: number; message: string; atMs: number }[];
}

export function emptyStatistics(fromMs: number): RunStatistics {
  return {
    version: STATISTICS_VERSION,
    upTo: 0,
    series: { fromMs, widthMs: FIRST_WIDTH_MS, done: [], failed: [], busyMs: [] },
    resumedAtMs: fromMs,
    isPaused: false,
    pausedMs: 0,
    lastStartMs: fromMs,
    lastEndMs: fromMs,
    spread: {},
    slowest: [],
    verdicts: {},
    measured: { cpuSeconds: 0, seconds: 0 },
    workers: {},
    workerCount: 0,
    failures: [],
    recentFailures: [],
  };
}

function add(bins: number[], index: number, amount: number): void {
  while (bins.length <= index) bins.push(0);
  bins[index] = (bins[index] ?? 0) + amount;
}

/** Makes the bins wide enough to reach that time, and gives the one that has it. */
export function widenSeriesTo({ series }: RunStatistics, atMs: number): number {
  while (atMs - series.fromMs >= MAX_TIME_BINS * series.widthMs) {
    series.widthMs *= 2;
    for (const name of ['done', 'failed', 'busyMs'] as const)
      series[name] = series[name].flatMap((amount, at, all) => (at % 2 ? [] : amount + (all[at + 1] ?? 0)));
  }
  return Math.max(0, Math.floor((atMs - series.fromMs) / series.widthMs));
}

/** Spreads a stretch of time over the bins that it covers. */
export function addInterval(
  digest: RunStatistics,
  binsOf: () => number[],
  fromMs: number,
  toMs: number,
  weight: number,
): void {
  const last = widenSeriesTo(digest, toMs);
  const { series } = digest;
  for (let bin = widenSeriesTo(digest, fromMs); bin <= last; bin++) {
    const startMs = series.fromMs + bin * series.widthMs;
    add(binsOf(), bin, weight * Math.max(0, Math.min(toMs, startMs + series.widthMs) - Math.max(fromMs, startMs)));
  }
}

/** Only once there is work, so that a run that is continued with nothing to do keeps its charts. */
export function endPause(digest: RunStatistics): void {
  const { lastEndMs, series, resumedAtMs, isPaused } = digest;
  if (!isPaused) return;
  const pauseMs = Math.max(0, resumedAtMs - lastEndMs);
  const isLong = pauseMs > Math.max(PAUSE_MS, lastEndMs - series.fromMs);
  if (isLong) digest.series = emptyStatistics(resumedAtMs).series;
  digest.pausedMs = isLong ? 0 : digest.pausedMs + pauseMs;
  digest.lastEndMs += pauseMs;
  digest.isPaused = false;
}

export function addAttempt(digest: RunStatistics, ended: CountedAttempt): void {
  const { task, verdict, seconds, weight, cpuSeconds } = ended;
  const sums = (digest.verdicts[verdict] ??= { count: 0, seconds: 0 });
  sums.count++;
  sums.seconds += seconds;
  if (ended.startedAtMs === null) return;
  endPause(digest);
  const endMs = ended.startedAtMs + seconds * SECOND_MS;
  addToSeries(digest, ended, ended.startedAtMs, endMs);
  addToWorker(digest, ended, endMs);
  if (cpuSeconds !== null) {
    digest.measured.cpuSeconds += cpuSeconds;
    digest.measured.seconds += seconds * weight;
  }
  if (verdict !== 'done') return;
  const bin = (digest.spread[Math.max(0, Math.ceil(BINS_PER_DOUBLING * (Math.log2(seconds) - SHORTEST_POWER)))] ??= [
    0, 0,
  ]);
  bin[0]++;
  bin[1] += seconds;
  if (seconds > (digest.slowest[KEPT - 1]?.seconds ?? -1))
    digest.slowest = [...digest.slowest, { task, seconds, endMs }]
      .toSorted((a, b) => b.seconds - a.seconds)
      .slice(0, KEPT);
}

function addToSeries(
  digest: RunStatistics,
  { verdict, hasFailed, weight }: CountedAttempt,
  startMs: number,
  endMs: number,
): void {
  // An attempt from before the series began anew would count in their first bin.
  if (endMs < digest.series.fromMs - SECOND_MS) return;
  const bin = widenSeriesTo(digest, endMs);
  const { series } = digest;
  if (startMs >= series.fromMs + bin * series.widthMs) add(series.busyMs, bin, weight * (endMs - startMs));
  else addInterval(digest, () => series.busyMs, startMs, endMs, weight);
  if (verdict === 'done') add(series.done, bin, 1);
  else if (hasFailed) add(series.failed, bin, 1);
  if (startMs > digest.lastStartMs) digest.lastStartMs = startMs;
  if (endMs > digest.lastEndMs) digest.lastEndMs = endMs;
}

/** Past the limit, further workers share one entry, whose name is empty. */
function addToWorker(digest: RunStatistics, ended: CountedAttempt, endMs: number): void {
  const { worker, site, verdict, seconds, weight } = ended;
  const none = (): WorkerStatistics => {
    digest.workerCount++;
    return {
      site,
      done: 0,
      failed: 0,
      seconds: 0,
      cpuSeconds: 0,
      readBytes: 0,
      writeBytes: 0,
      workingSeconds: 0,
      lostSeconds: 0,
      lastMs: 0,
    };
  };
  const sums = digest.workers[worker] ?? (digest.workers[digest.workerCount < MAX_WORKERS ? worker : ''] ??= none());
  const isLost = verdict === 'lost' || verdict === 'superseded' || (verdict === 'interrupted' && !ended.checkpointed);
  if (verdict === 'done') sums.done++;
  else if (verdict === 'failed') sums.failed++;
  if (isLost) sums.lostSeconds += seconds * weight;
  else sums.workingSeconds += seconds * weight;
  sums.seconds += seconds;
  sums.cpuSeconds += ended.cpuSeconds ?? 0;
  sums.readBytes += ended.readBytes ?? 0;
  sums.writeBytes += ended.writeBytes ?? 0;
  if (endMs > sums.lastMs) sums.lastMs = endMs;
}

export function addFailure(digest: RunStatistics, task: number, { key, message }: FailureKind, atMs: number): void {
  const { failures } = digest;
  const has = (wanted: string): RunStatistics['failures'][number] | undefined =>
    failures.find((group) => group.key === wanted);
  const isOverflow = !has(key) && failures.length >= MAX_GROUPS;
  let group = has(isOverflow ? OTHER_FAILURES : key);
  if (!group) {
    group = {
      ...(isOverflow ? { key: OTHER_FAILURES, message: 'other messages' } : { key, message }),
      count: 0,
      tasks: [],
    };
    failures.push(group);
  }
  if (group.count++ < KEPT) group.tasks.push(task);
  if (digest.recentFailures.unshift({ task, message, atMs }) > KEPT) digest.recentFailures.pop();
}

export interface FailureKind {
  /** The same for messages that differ only in their numbers, paths and inputs. */
  key: string;
  message: string;
}

const MAX_MESSAGE_CHARS = 300;

/** `words` are those of the task's input. */
export function classifyFailure(error: string, lastLine: string, words: string[]): FailureKind {
  const [head = '', rest] = /^((?:step .*?: )?(?:exit code \d+|killed by SIG\w+))(.*)$/s.exec(error)?.slice(1) ?? [
    '',
    error,
  ];
  const said = truncate(`${rest}${lastLine && !error.includes(lastLine) ? `: ${lastLine}` : ''}`, MAX_MESSAGE_CHARS);
  const own = new Set(words.flatMap((word) => word.slice(0, MAX_MESSAGE_CHARS).match(/[\p{L}\p{N}_]+/gu) ?? []));
  const general = said
    .replace(/[^\s:]+/g, (word) => (word.includes('/') ? '…' : word))
    .replace(/[\p{L}\p{N}_]+/gu, (word) => (own.has(word) || /\d/.test(word) ? '…' : word))
    .replace(/\u2026(?:[ .,_+-]?\u2026)+/g, '…');
  return { key: head + general, message: head + said };
}
