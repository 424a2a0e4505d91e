/** A digest as series and a spread that can be drawn, and the pace that it shows. */
import {
  addInterval,
  BINS_PER_DOUBLING,
  type RunStatistics,
  SHORTEST_POWER,
  widenSeriesTo,
} from '../model/statistics.ts';
import { SECOND_MS } from '../model/units.ts';
import type { DurationHistogram, TimeSeries } from '../model/views.ts';
import type { RunningAttempt } from '../scheduler/explain/snapshot.ts';

const PACE_MS = 30 * SECOND_MS;
/** Slow tasks need a longer look back, to have this many ends in it. */
const PACE_ENDS = 20;
const MAX_BARS = 48;
/** A bar of the histogram is at least a quarter of a doubling wide. */
const BINS_PER_BAR = BINS_PER_DOUBLING / 4;

export interface WorkerLifetime {
  fromMs: number;
  toMs: number;
  slots: number;
}

const rounded = (amount: number): number => Number(amount.toPrecision(4));

/** It adds the running attempts to the digest. A last bin that has only just begun is left out, as it would mislead. */
export function buildTimeSeries(
  digest: RunStatistics,
  toMs: number,
  running: RunningAttempt[],
  workers: WorkerLifetime[],
): TimeSeries {
  const last = widenSeriesTo(digest, toMs);
  const { series } = digest;
  const { fromMs, widthMs } = series;
  const slotsMs: number[] = [];
  for (const { startedAtMs, weight } of running)
    addInterval(digest, () => series.busyMs, startedAtMs ?? toMs, toMs, weight);
  for (const worker of workers)
    addInterval(digest, () => slotsMs, worker.fromMs, Math.min(toMs, worker.toMs), worker.slots);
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

/** Tasks that end in a second, of late. The time before any had started under this coordinator does not count. */
export function computeThroughput(digest: RunStatistics, nowMs: number): number {
  const last = widenSeriesTo(digest, Math.max(nowMs, digest.resumedAtMs));
  const { fromMs, widthMs, done, failed, busyMs } = digest.series;
  const resumed = widenSeriesTo(digest, digest.resumedAtMs);
  const first = Math.max(
    resumed,
    busyMs.findIndex((ms, bin) => bin >= resumed && ms > 0),
  );
  let [ends, spanMs] = [0, 0];
  for (let bin = last; bin >= first && (ends < PACE_ENDS || spanMs < PACE_MS); bin--) {
    ends += (done[bin] ?? 0) + (failed[bin] ?? 0);
    spanMs = nowMs - fromMs - bin * widthMs;
  }
  return ends && (ends * SECOND_MS) / Math.max(1, spanMs);
}

export function buildHistogram(
  { histogram, slowest }: RunStatistics,
  labelOf: (task: number) => string,
): DurationHistogram | null {
  const filled = Object.entries(histogram).map(([bin, [count, seconds]]) => ({ bin: Number(bin), count, seconds }));
  const total = filled.reduce((sum, { count }) => sum + count, 0);
  if (total === 0) return null;
  /** The time of the task at this rank, from 1, is taken to be the mean of its bin. */
  const timeAt = (rank: number): number => {
    let below = 0;
    const { count = 1, seconds = 0 } = filled.find((bin) => (below += bin.count) >= rank) ?? {};
    return seconds / count;
  };
  const edgeOf = (bin: number): number => 2 ** (bin / BINS_PER_DOUBLING + SHORTEST_POWER);
  const [first, last] = [(filled[0]?.bin ?? 0) - 1, filled.at(-1)?.bin ?? 0];
  const step = BINS_PER_BAR * Math.ceil((last - first) / (BINS_PER_BAR * MAX_BARS));
  const bins: DurationHistogram['bins'] = [];
  for (let from = step * (Math.floor(first / step) - 1); from < last + step; from += step) {
    const count = filled.reduce((sum, { bin, count: more }) => sum + (bin > from && bin <= from + step ? more : 0), 0);
    bins.push({ fromSeconds: edgeOf(from), toSeconds: edgeOf(from + step), count });
  }
  return {
    bins,
    medianSeconds: (timeAt(Math.floor((total + 1) / 2)) + timeAt(Math.ceil((total + 1) / 2))) / 2,
    p95Seconds: timeAt(Math.ceil(0.95 * total)),
    slowest: slowest.map(({ task, seconds }) => ({ task, seconds, label: labelOf(task) })),
  };
}
