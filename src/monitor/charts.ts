/** Turns a run's statistics into time series, a histogram and a throughput. */
import {
  addInterval,
  BINS_PER_DOUBLING,
  type RunStatistics,
  SHORTEST_POWER,
  widenSeriesTo,
} from '../model/statistics.ts';
import { sumBy } from '../model/sum.ts';
import { SECOND_MS } from '../model/units.ts';
import type { DurationHistogram, TimeSeries } from '../model/views.ts';
import type { RunningAttempt } from '../scheduler/explain/snapshot.ts';
import type { WorkerLifetime } from './pool-history.ts';

const WINDOW_MS = 30 * SECOND_MS;
/** Slow tasks need a longer window, to have this many ends in it. */
const MIN_ENDS_IN_WINDOW = 20;
const MAX_BARS = 48;
/** A bar of the histogram is at least a quarter of a doubling wide. */
const BINS_PER_BAR = BINS_PER_DOUBLING / 4;

const rounded = (amount: number): number => Number(amount.toPrecision(4));

/** Adds the running attempts to `statistics`. A last bin that has only just begun is left out, as it would mislead. */
export function buildTimeSeries(
  statistics: RunStatistics,
  toMs: number,
  running: RunningAttempt[],
  workers: WorkerLifetime[],
): TimeSeries {
  const last = widenSeriesTo(statistics, toMs);
  const { series } = statistics;
  const { fromMs, widthMs } = series;
  const slotsMs: number[] = [];
  for (const { startedAtMs, weight } of running)
    addInterval(statistics, () => series.busyMs, startedAtMs ?? toMs, toMs, weight);
  for (const worker of workers)
    addInterval(statistics, () => slotsMs, worker.fromMs, Math.min(toMs, worker.toMs), worker.slots);
  const lastMs = toMs - fromMs - last * widthMs;
  const length = last + Number(last === 0 || lastMs > widthMs / 2);
  const per = (amounts: number[], unitMs: number): number[] =>
    Array.from({ length }, (_, bin) =>
      rounded(((amounts[bin] ?? 0) * unitMs) / (bin === last ? Math.max(1, lastMs) : widthMs)),
    );
  const slots = workers.length > 0 ? per(slotsMs, 1) : [];
  return {
    fromMs,
    widthMs,
    done: per(series.done, SECOND_MS),
    failed: per(series.failed, SECOND_MS),
    // An attempt that has ended since the coordinator answered is counted twice.
    busy: per(series.busyMs, 1).map((busy, bin) => Math.min(busy, slots[bin] || Infinity)),
    slots,
  };
}

/**
 * Computes how many tasks have lately ended in a second. The time before any had started under this coordinator does not
 * count, and neither does the time in each bin for which the run stood still.
 */
export function computeThroughput(statistics: RunStatistics, nowMs: number, stillBins: number[]): number {
  const last = widenSeriesTo(statistics, Math.max(nowMs, statistics.resumedAtMs));
  const { fromMs, widthMs, done, failed, busyMs } = statistics.series;
  const resumed = widenSeriesTo(statistics, statistics.resumedAtMs);
  const firstBusy = busyMs.findIndex((ms, bin) => bin >= resumed && ms > 0);
  const first = Math.max(resumed, firstBusy);
  let [ends, spanMs, stillMs] = [0, 0, 0];
  for (let bin = last; bin >= first && (ends < MIN_ENDS_IN_WINDOW || spanMs < WINDOW_MS); bin--) {
    ends += (done[bin] ?? 0) + (failed[bin] ?? 0);
    stillMs += stillBins[bin] ?? 0;
    spanMs = nowMs - fromMs - bin * widthMs - stillMs;
  }
  return ends && (ends * SECOND_MS) / Math.max(1, spanMs);
}

export function buildHistogram(statistics: RunStatistics, label: (task: number) => string): DurationHistogram | null {
  const { histogram, slowest } = statistics;
  const filled = Object.entries(histogram).map(([bin, [count, seconds]]) => ({ bin: Number(bin), count, seconds }));
  const total = sumBy(filled, ({ count }) => count);
  if (total === 0) return null;
  /** The time of the task at this rank, from 1, is taken to be the mean of its bin. */
  const timeAt = (rank: number): number => {
    let below = 0;
    for (const { count, seconds } of filled) {
      below += count;
      if (below >= rank) return seconds / count;
    }
    return 0;
  };
  const upperEdge = (bin: number): number => 2 ** (bin / BINS_PER_DOUBLING + SHORTEST_POWER);
  const [first, last] = [(filled[0]?.bin ?? 0) - 1, filled.at(-1)?.bin ?? 0];
  const step = BINS_PER_BAR * Math.ceil((last - first) / (BINS_PER_BAR * MAX_BARS));
  const bins: DurationHistogram['bins'] = [];
  for (let from = step * (Math.floor(first / step) - 1); from < last + step; from += step) {
    const count = sumBy(filled, (bar) => (bar.bin > from && bar.bin <= from + step ? bar.count : 0));
    bins.push({ fromSeconds: upperEdge(from), toSeconds: upperEdge(from + step), count });
  }
  return {
    bins,
    medianSeconds: (timeAt(Math.floor((total + 1) / 2)) + timeAt(Math.ceil((total + 1) / 2))) / 2,
    p95Seconds: timeAt(Math.ceil(0.95 * total)),
    slowest: slowest.map(({ task, seconds }) => ({ task, seconds, label: label(task) })),
  };
}
