/** A digest as series and a spread that can be drawn, and the pace that it shows. */
import { addStretch, BINS_PER_DOUBLING, binAt, type Digest, SHORTEST_POWER } from '../../model/digest.ts';
import { SECOND_MS } from '../../model/units.ts';
import type { Series, Spread } from '../../model/views.ts';
import type { Running } from '../../scheduler/scene.ts';

const PACE_MS = 30 * SECOND_MS;
/** Slow tasks need a longer look back, to have this many ends in it. */
const PACE_ENDS = 20;
const MAX_SPREAD_BINS = 48;

export interface Presence {
  fromMs: number;
  toMs: number;
  slots: number;
}

const rounded = (amount: number): number => Number(amount.toPrecision(4));

/** It adds the running attempts to the digest. A last bin that has only just begun is left out, as it would mislead. */
export function seriesOf(digest: Digest, toMs: number, running: Running[], workers: Presence[]): Series {
  const last = binAt(digest, toMs);
  const { series } = digest;
  const { fromMs, widthMs } = series;
  const slotsMs: number[] = [];
  for (const { startedAtMs, weight } of running)
    addStretch(digest, () => series.busyMs, startedAtMs ?? toMs, toMs, weight);
  for (const worker of workers)
    addStretch(digest, () => slotsMs, worker.fromMs, Math.min(toMs, worker.toMs), worker.slots);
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
export function paceOf(digest: Digest, nowMs: number): number {
  const last = binAt(digest, Math.max(nowMs, digest.resumedAtMs));
  const { fromMs, widthMs, done, failed, busyMs } = digest.series;
  const resumed = binAt(digest, digest.resumedAtMs);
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

/** Quantiles are as exact as the bins: to a fifth at worst. */
export function spreadOf({ spread, slowest }: Digest, labelOf: (task: number) => string): Spread | null {
  const total = spread.reduce((sum, count) => sum + count, 0);
  if (total === 0) return null;
  const edgeOf = (bin: number): number => 2 ** (bin / BINS_PER_DOUBLING + SHORTEST_POWER);
  const quantile = (share: number): number => {
    let below = 0;
    const bin = spread.findIndex((count) => (below += count) >= share * total);
    return Math.min(slowest[0]?.seconds ?? 0, edgeOf(bin - (below - share * total) / (spread[bin] ?? 1)));
  };
  const first = spread.findIndex((count) => count > 0);
  const step = Math.ceil((spread.length - first) / MAX_SPREAD_BINS);
  const bins: Spread['bins'] = [];
  for (let bin = first - step; bin < spread.length + step; bin += step) {
    const count = spread.slice(Math.max(0, bin), Math.max(0, bin + step)).reduce((sum, more) => sum + more, 0);
    bins.push({ fromSeconds: edgeOf(bin - 1), toSeconds: edgeOf(bin - 1 + step), count });
  }
  return {
    bins,
    medianSeconds: quantile(0.5),
    p95Seconds: quantile(0.95),
    slowest: slowest.map(({ task, seconds }) => ({ task, seconds, label: labelOf(task) })),
  };
}
