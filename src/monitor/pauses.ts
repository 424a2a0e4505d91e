/** The statistics leave out the time between two coordinators. These are the pauses that a coordinator has sat through. */
import { addInterval, type RunStatistics } from '../model/statistics.ts';
import { sum, sumBy } from '../model/sum.ts';
import { SECOND_MS } from '../model/units.ts';
import { readEvents } from '../store/events.ts';
import type { Observation } from './observation.ts';
import type { PoolHistory } from './pool-history.ts';

const MAX_EVENTS = 10_000;

/** A pause that has not ended lasts for ever. */
export type Pause = [fromMs: number, toMs: number];

export function readPauses({ store, run }: Observation): Pause[] {
  const pauses: Pause[] = [];
  let fromMs: number | undefined;
  for (const { kind, atMs } of readEvents(store, run.id, MAX_EVENTS)) {
    if (kind === 'pause' || (kind === 'coordinatorStart' && fromMs !== undefined)) fromMs = atMs;
    if (fromMs === undefined || kind !== 'resume') continue;
    pauses.push([fromMs, atMs]);
    fromMs = undefined;
  }
  return fromMs !== undefined && run.spec.isPaused ? [...pauses, [fromMs, Infinity]] : pauses;
}

/** The series must reach `endMs` already, since widening them would leave these bins as they are. */
function binPauses(pauses: Pause[], statistics: RunStatistics, endMs: number): number[] {
  const bins: number[] = [];
  for (const [fromMs, toMs] of pauses)
    if (fromMs < endMs) addInterval(statistics, () => bins, fromMs, Math.min(toMs, endMs), 1);
  return bins;
}

/** Gives how long the run stood still in each bin of its series. It does so once the running tasks have finished. */
export function computeStillBins(pauses: Pause[], statistics: RunStatistics, endMs: number): number[] {
  return binPauses(pauses, statistics, endMs).map((ms, bin) => Math.max(0, ms - (statistics.series.busyMs[bin] ?? 0)));
}

/** Computes which share of the slots' idle time lay in pauses. */
export function computePausedIdleShare(pauses: Pause[], { statistics, lifetimes }: PoolHistory): number {
  const sumSlotMs = ([from, to]: Pause): number =>
    sumBy(lifetimes, ({ slots, fromMs, toMs }) => slots * Math.max(0, Math.min(to, toMs) - Math.max(from, fromMs)));
  const { busyMs, widthMs } = statistics.series;
  const finishing = binPauses(pauses, statistics, statistics.lastEndMs).map((ms, bin) => ms * (busyMs[bin] ?? 0));
  const pausedMs = sumBy(pauses, sumSlotMs) - sum(finishing) / widthMs;
  const busySeconds = sumBy(Object.values(statistics.workers), (sums) =>
    sums ? sums.workingSeconds + sums.lostSeconds : 0,
  );
  const idleMs = sumSlotMs([0, Infinity]) - busySeconds * SECOND_MS;
  return pausedMs > 0 ? pausedMs / Math.max(pausedMs, idleMs) : 0;
}
