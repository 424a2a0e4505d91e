/**
 * The fewest pilots that will finish in time. Pilots are counted in, those that are running first, until the time
 * that they have left covers the work that is left. A pilot that has yet to start has less of it, by the site's queue
 * wait, and so has one that must be replaced at its walltime.
 *
 * A late pilot cannot make up for a low guess, so little evidence is answered with more pilots. They are let go as
 * the evidence comes in.
 */
import { formatDuration, plural, SECOND_MS } from '../model/units.ts';
import type { Turn } from './events.ts';
import { allowanceOf } from './fallback.ts';
import { tasksPerPilot, type Want } from './shortfall.ts';
import { sizeFor } from './sizing.ts';
import { inSlotsOf, isActive, type Pilot, type Run, type Site } from './state.ts';

/** The share of a run's whole time that is kept in hand. Near the end it may be spent, rather than start more pilots. */
const RESERVE = 0.08;
/** Pilots are let go only if this many times the work would still be done. */
const HYSTERESIS = 1.12;
/** An input that takes longer to read has an unknown length. */
const READING_MS = 3 * SECOND_MS;
const KEPT_WAITS = 16;

/** Pilots are submitted up to `least`, and let go beyond `most`. */
export type PilotRange = Record<'least' | 'most', number>;

interface Load {
  run: Run;
  tasks: number;
  meanMs: number;
  /** In one slot's time. */
  workMs: number;
  /** What the work is multiplied by, for what is not known of it. */
  doubt: number;
  leftMs: number;
  /** By then the work must be as good as done: the last tasks run on alone. */
  windowMs: number;
  reserveMs: number;
}

interface Offer {
  site: Site;
  slots: number;
  startsInMs: number;
  /** When it must first be replaced. */
  endsInMs: number;
  waitMs: number;
}

export function noteWait({ nowMs }: Turn, { site, record }: Pilot): void {
  site.waitsMs = [...site.waitsMs.slice(1 - KEPT_WAITS), nowMs - record.submittedAtMs];
}

/** Pilots that are still queued are evidence too: they will have waited longer than they have so far. */
export function queueWaitMs({ nowMs }: Turn, { waitsMs, pilots }: Site): number {
  const ages = [...pilots].flatMap((pilot) =>
    pilot.workers.length === 0 && isActive(pilot) ? nowMs - pilot.record.submittedAtMs : [],
  );
  const mean = waitsMs.reduce((sum, ms) => sum + ms, 0) / Math.max(1, waitsMs.length);
  const all = [...waitsMs, ...ages.map((ms) => Math.max(mean, 1.5 * ms))];
  return all.reduce((sum, ms) => sum + ms, 0) / Math.max(1, all.length);
}

function loadOf(turn: Turn, run: Run, dueAtMs: number, waitMs: number): Load {
  const { state, nowMs } = turn;
  const { count, sumMs, sumOfSquares } = run.times;
  const { estimateMs } = run.policy.deadline ?? {};
  const running = [...state.workers.values()].flatMap((worker) =>
    inSlotsOf(worker, run).map(({ startedAtMs }) => ({
      ms: nowMs - (startedAtMs ?? nowMs),
      draining: worker.draining,
    })),
  );
  // The first tasks to end are the short ones, so those that are running count with what they have taken so far.
  const soFarMs = count > 0 ? sumMs / count : (estimateMs ?? 0);
  const expected = (ms: number): number => Math.max(soFarMs, 1.3 * ms);
  const samples = count + running.length;
  const meanMs = samples > 0 ? running.reduce((sum, { ms }) => sum + expected(ms), sumMs) / samples : soFarMs;
  const spreadMs = count > 1 ? Math.sqrt(Math.max(0, sumOfSquares / count - soFarMs ** 2)) : meanMs / 4;
  const waiting = Math.max(0, run.tasks.size + run.backlog - running.length);
  const underWayMs = running.reduce((sum, { ms, draining }) => sum + (draining ? 0 : expected(ms) - ms), 0);
  const leftMs = dueAtMs - nowMs;
  // The more of the time a correction would take, the less a wrong guess can be put right later.
  const risk = Math.min(1, (4 * (waitMs + meanMs)) / Math.max(1, leftMs));
  const doubt = 1 + (count === 0 ? 2 * risk : (risk * (0.5 + spreadMs / Math.max(1, meanMs))) / Math.sqrt(count));
  const windowMs = leftMs - meanMs / 2 - 5 * spreadMs;
  const reserveMs = RESERVE * (dueAtMs - run.openedAtMs);
  return {
    run,
    tasks: waiting + running.length,
    meanMs,
    workMs: waiting * meanMs + underWayMs,
    doubt,
    leftMs,
    windowMs,
    reserveMs,
  };
}

/** The mean number of the waiting tasks that one of its pilots runs at once; 0 if it can run none. */
function slotsAt(site: Site, wants: Want[]): number {
  let [tasks, pilots] = [0, 0];
  for (const { task, count } of wants) {
    const size = sizeFor(site, task);
    if (size === undefined) continue;
    tasks += count;
    pilots += count / tasksPerPilot(site, size, task);
  }
  return tasks && tasks / pilots;
}

/** Every pilot that there is or could be, in the order in which they are counted in. */
function offersOf(turn: Turn, wants: Want[], mostUseful: number): Offer[] {
  const { state, nowMs } = turn;
  const offers = [...state.sites.values()].flatMap((site) => {
    const { workers: cap, walltimeMs } = site.spec;
    const [slots, waitMs] = [slotsAt(site, wants), queueWaitMs(turn, site)];
    const offer = (startsInMs: number): Offer => ({
      site,
      slots,
      startsInMs,
      endsInMs: startsInMs + (walltimeMs ?? Infinity),
      waitMs,
    });
    const present = [...site.pilots].filter(isActive).map(({ workers, record, endsAtMs }) => {
      const ageMs = nowMs - record.submittedAtMs;
      if (workers.length === 0) return offer(Math.max(waitMs - ageMs, Math.min(waitMs, ageMs / 2)));
      const own = workers.reduce((sum, worker) => sum + worker.slots, 0);
      const isPacked = workers.some(({ heavy }) => heavy > 0);
      return { ...offer(0), slots: isPacked ? Math.min(own, slots || own) : own, endsInMs: endsAtMs - nowMs };
    });
    const allowed =
      site.givenUp || slots === 0 ? 0 : Math.min(cap, mostUseful, Math.ceil(allowanceOf(state, site) / slots));
    return [...present, ...Array.from({ length: allowed - present.length }, () => offer(waitMs + 1))];
  });
  return offers.toSorted((a, b) => a.startsInMs - b.startsInMs);
}

function timeOf({ site, slots, startsInMs, endsInMs, waitMs }: Offer, { meanMs }: Load, windowMs: number): number {
  const renewals =
    windowMs > endsInMs ? Math.ceil((windowMs - endsInMs) / ((site.spec.walltimeMs ?? Infinity) + waitMs)) : 0;
  return slots * Math.max(0, windowMs - startsInMs - renewals * (waitMs + meanMs));
}

/** How many of the offers it takes, or undefined if all are too few. Runs share the pilots by their work. */
function countFor(
  offers: Offer[],
  loads: Load[],
  workOf: (load: Load) => number,
  windowOf: (load: Load) => number,
): number | undefined {
  const times = loads.map(() => 0);
  for (const [index, offer] of offers.entries()) {
    let used = 0;
    for (const [at, load] of loads.entries())
      used += workOf(load) / (times[at] = (times[at] ?? 0) + timeOf(offer, load, windowOf(load)));
    if (used <= 1) return index + 1;
  }
  return undefined;
}

function warnIfLate({ effects }: Turn, offers: Offer[], load: Load): void {
  const { run, tasks, meanMs, workMs, leftMs } = load;
  const slots = offers.reduce((sum, offer) => sum + offer.slots, 0);
  const isInReach =
    meanMs <= leftMs &&
    countFor(
      offers,
      [load],
      () => workMs,
      () => leftMs,
    ) !== undefined;
  // More pilots could not help the tasks that are running.
  if (run.isLate || slots === 0 || (leftMs > 0 && (isInReach || tasks <= run.liveAttempts))) return;
  run.isLate = true;
  const startMs = offers.reduce((sum, offer) => sum + offer.slots * offer.startsInMs, 0) / slots;
  const guess = run.times.count === 0 && meanMs === run.policy.deadline?.estimateMs ? ' by the estimate' : '';
  const needs = `${plural(tasks, 'task')} of about ${formatDuration(meanMs)}${guess} would take ${formatDuration(startMs + Math.max(meanMs, workMs / slots))}`;
  const message =
    leftMs <= 0
      ? `the deadline has passed, with ${plural(tasks, 'task')} to go`
      : `the deadline cannot be met: ${needs} on ${plural(offers.length, 'pilot')}, and ${formatDuration(leftMs)} is left; going on with as many as --workers allows`;
  effects.runNotices.push({ run: run.id, message });
}

/** Undefined if some run has no deadline, and so a use for every pilot. */
export function rangesForDeadlines(turn: Turn, runs: Run[], wants: Want[]): Map<Site, PilotRange> | undefined {
  const { state, nowMs } = turn;
  const busy = runs.filter((run) => run.tasks.size + run.backlog > 0 && !run.policy.isAuxiliary);
  if (!busy.some(({ policy }) => policy.deadline)) return undefined;
  const waitMs = Math.max(...[...state.sites.values()].map((site) => queueWaitMs(turn, site)));
  const loads = busy.flatMap((run) =>
    run.policy.deadline ? loadOf(turn, run, run.policy.deadline.dueAtMs, waitMs) : [],
  );
  const offers = offersOf(
    turn,
    wants,
    loads.reduce((sum, { tasks }) => sum + tasks, 0),
  );
  for (const load of loads) warnIfLate(turn, offers, load);
  if (
    busy.some(({ policy, inputOpen, openedAtMs }) => !policy.deadline || (inputOpen && nowMs > openedAtMs + READING_MS))
  )
    return undefined;
  const floor = Math.max(...busy.map(({ policy }) => policy.deadline?.leastPilots ?? 1));
  const ranges = new Map([...state.sites.values()].map((site) => [site, { least: 0, most: 0 }]));
  widen(ranges, offers, loads, 1, floor);
  // Tasks that only some sites can run must also be done in time by those alone.
  const waiting = wants.filter(({ isSpare }) => !isSpare);
  const sitesFor = ({ task }: Want): Site[] =>
    [...state.sites.values()].filter((site) => sizeFor(site, task) !== undefined);
  const groups = new Map<string, Want[]>();
  for (const want of waiting) {
    const key = sitesFor(want)
      .map(({ spec }) => spec.name)
      .join();
    groups.set(key, [...(groups.get(key) ?? []), want]);
  }
  const countOf = (some: Want[]): number => some.reduce((sum, { count }) => sum + count, 0);
  for (const group of groups.values()) {
    const sites = group.slice(0, 1).flatMap(sitesFor);
    if (offers.every(({ site }) => sites.includes(site))) continue;
    const own = offersOf(turn, group, countOf(group)).filter(({ site }) => sites.includes(site));
    widen(ranges, own, loads, countOf(group) / countOf(waiting), 1);
  }
  return ranges;
}

/** Raises each site's range to what that share of the work needs of the offers: all of them, if they are too few. */
function widen(ranges: Map<Site, PilotRange>, offers: Offer[], loads: Load[], share: number, floor: number): void {
  for (const end of ['least', 'most'] as const) {
    const factor = share * (end === 'most' ? HYSTERESIS : 1);
    const count = countFor(
      offers,
      loads,
      ({ workMs, doubt }) => workMs * doubt * factor,
      ({ windowMs, reserveMs }) => windowMs - (end === 'most' ? reserveMs : Math.min(reserveMs, windowMs / 5)),
    );
    const taken = offers.slice(0, Math.max(floor, count ?? Infinity));
    for (const [site, range] of ranges)
      range[end] = Math.max(range[end], taken.filter((offer) => offer.site === site).length);
  }
}
