/**
 * The fewest pilots that will finish in time. Pilots are counted in, those that are running first, until the time
 * that they have left covers the work that is left. A pilot that has yet to start has less of it, by the site's queue
 * wait, and so has one that must be replaced at its walltime.
 *
 * A late pilot cannot make up for a low guess, so little evidence is answered with more pilots. They are let go as
 * the evidence comes in.
 */
import { formatDuration, plural, SECOND_MS } from '../../model/units.ts';
import type { Turn } from '../events.ts';
import { isActive, listRunningAttempts, type Pilot, type Run, type Site } from '../state.ts';
import { type Demand, tasksPerPilot } from './demand.ts';
import { computeSlotAllowance } from './fallback.ts';
import { pilotSizeFor } from './pilot-size.ts';

/** The share of a run's whole time that is kept in hand. Near the end it may be spent, rather than start more pilots. */
const RESERVE = 0.08;
/** Pilots are let go only if this many times the work would still be done. */
const HYSTERESIS = 1.12;
/** An input that takes longer to read has an unknown length. */
const READING_MS = 3 * SECOND_MS;
const KEPT_WAITS = 16;

/** Pilots are submitted up to `least`, and let go beyond `most`. */
export type PilotRange = Record<'least' | 'most', number>;

interface RemainingWork {
  run: Run;
  tasks: number;
  meanMs: number;
  /** In one slot's time. */
  workMs: number;
  /** What the work is multiplied by, for what is not known of it. */
  safetyFactor: number;
  leftMs: number;
  /** By then the work must be as good as done: the last tasks run on alone. */
  windowMs: number;
  reserveMs: number;
}

interface Candidate {
  site: Site;
  slots: number;
  startsInMs: number;
  /** When it must first be replaced. */
  endsInMs: number;
  waitMs: number;
}

export function noteQueueWait({ nowMs }: Turn, { site, info }: Pilot): void {
  site.waitsMs = [...site.waitsMs.slice(1 - KEPT_WAITS), nowMs - info.submittedAtMs];
}

/** Pilots that are still queued are evidence too: they will have waited longer than they have so far. */
export function queueWaitMs({ nowMs }: Turn, { waitsMs, pilots }: Site): number {
  const ages = [...pilots].flatMap((pilot) =>
    pilot.workers.length === 0 && isActive(pilot) ? nowMs - pilot.info.submittedAtMs : [],
  );
  const mean = waitsMs.reduce((sum, ms) => sum + ms, 0) / Math.max(1, waitsMs.length);
  const all = [...waitsMs, ...ages.map((ms) => Math.max(mean, 1.5 * ms))];
  return all.reduce((sum, ms) => sum + ms, 0) / Math.max(1, all.length);
}

function estimateWork(turn: Turn, run: Run, dueAtMs: number, waitMs: number): RemainingWork {
  const { state, nowMs } = turn;
  const { count, sumMs, sumOfSquares } = run.times;
  const { estimateMs } = run.policy.deadline ?? {};
  const running = [...state.workers.values()].flatMap((worker) =>
    listRunningAttempts(worker, run).map(({ startedAtMs }) => ({
      ms: nowMs - (startedAtMs ?? nowMs),
      draining: worker.draining,
    })),
  );
  // The first tasks to end are the short ones, so those that are running count with what they have taken so far.
  const soFarMs = count > 0 ? sumMs / count : (estimateMs ?? 0);
  const expected = (ms: number): number => Math.max(soFarMs, 1.3 * ms);
  const samples = count + running.length;
  const meanMs = samples > 0 ? running.reduce((sum, { ms }) => sum + expected(ms), sumMs) / samples : soFarMs;
  const deviationMs = count > 1 ? Math.sqrt(Math.max(0, sumOfSquares / count - soFarMs ** 2)) : meanMs / 4;
  const waiting = Math.max(0, run.tasks.size + run.backlog - running.length);
  const underWayMs = running.reduce((sum, { ms, draining }) => sum + (draining ? 0 : expected(ms) - ms), 0);
  const leftMs = dueAtMs - nowMs;
  // The more of the time a correction would take, the less a wrong guess can be put right later.
  const risk = Math.min(1, (4 * (waitMs + meanMs)) / Math.max(1, leftMs));
  const safetyFactor =
    1 + (count === 0 ? 2 * risk : (risk * (0.5 + deviationMs / Math.max(1, meanMs))) / Math.sqrt(count));
  const windowMs = leftMs - meanMs / 2 - 5 * deviationMs;
  const reserveMs = RESERVE * (dueAtMs - run.openedAtMs);
  return {
    run,
    tasks: waiting + running.length,
    meanMs,
    workMs: waiting * meanMs + underWayMs,
    safetyFactor,
    leftMs,
    windowMs,
    reserveMs,
  };
}

/** The mean number of the waiting tasks that one of its pilots runs at once; 0 if it can run none. */
function meanTasksPerPilot(site: Site, demands: Demand[]): number {
  let [tasks, pilots] = [0, 0];
  for (const { task, count } of demands) {
    const size = pilotSizeFor(site, task);
    if (size === undefined) continue;
    tasks += count;
    pilots += count / tasksPerPilot(site, size, task);
  }
  return tasks && tasks / pilots;
}

/** Every pilot that there is or could be, in the order in which they are counted in. */
function listCandidates(turn: Turn, demands: Demand[], mostUseful: number): Candidate[] {
  const { state, nowMs } = turn;
  const candidates = [...state.sites.values()].flatMap((site) => {
    const { workers: cap, walltimeMs } = site.spec;
    const [slots, waitMs] = [meanTasksPerPilot(site, demands), queueWaitMs(turn, site)];
    const candidate = (startsInMs: number): Candidate => ({
      site,
      slots,
      startsInMs,
      endsInMs: startsInMs + (walltimeMs ?? Infinity),
      waitMs,
    });
    const present = [...site.pilots].filter(isActive).map(({ workers, info, endsAtMs }) => {
      const ageMs = nowMs - info.submittedAtMs;
      if (workers.length === 0) return candidate(Math.max(waitMs - ageMs, Math.min(waitMs, ageMs / 2)));
      const own = workers.reduce((sum, worker) => sum + worker.slots, 0);
      const isOutOfResources = workers.some(({ oversized }) => oversized > 0);
      return {
        ...candidate(0),
        slots: isOutOfResources ? Math.min(own, slots || own) : own,
        endsInMs: endsAtMs - nowMs,
      };
    });
    const allowed =
      site.givenUp || slots === 0 ? 0 : Math.min(cap, mostUseful, Math.ceil(computeSlotAllowance(state, site) / slots));
    return [...present, ...Array.from({ length: allowed - present.length }, () => candidate(waitMs + 1))];
  });
  return candidates.toSorted((a, b) => a.startsInMs - b.startsInMs);
}

function usableSlotTimeMs(
  { site, slots, startsInMs, endsInMs, waitMs }: Candidate,
  { meanMs }: RemainingWork,
  windowMs: number,
): number {
  const renewals =
    windowMs > endsInMs ? Math.ceil((windowMs - endsInMs) / ((site.spec.walltimeMs ?? Infinity) + waitMs)) : 0;
  return slots * Math.max(0, windowMs - startsInMs - renewals * (waitMs + meanMs));
}

/** How many of the offers it takes, or undefined if all are too few. Runs share the pilots by their work. */
function countNeeded(
  candidates: Candidate[],
  loads: RemainingWork[],
  workOf: (load: RemainingWork) => number,
  windowOf: (load: RemainingWork) => number,
): number | undefined {
  const times = loads.map(() => 0);
  for (const [index, candidate] of candidates.entries()) {
    let used = 0;
    for (const [at, load] of loads.entries())
      used += workOf(load) / (times[at] = (times[at] ?? 0) + usableSlotTimeMs(candidate, load, windowOf(load)));
    if (used <= 1) return index + 1;
  }
  return undefined;
}

function warnIfLate({ effects }: Turn, candidates: Candidate[], load: RemainingWork): void {
  const { run, tasks, meanMs, workMs, leftMs } = load;
  const slots = candidates.reduce((sum, candidate) => sum + candidate.slots, 0);
  const isInReach =
    meanMs <= leftMs &&
    countNeeded(
      candidates,
      [load],
      () => workMs,
      () => leftMs,
    ) !== undefined;
  // More pilots could not help the tasks that are running.
  if (run.isLate || slots === 0 || (leftMs > 0 && (isInReach || tasks <= run.liveCount))) return;
  run.isLate = true;
  const startMs = candidates.reduce((sum, candidate) => sum + candidate.slots * candidate.startsInMs, 0) / slots;
  const guess = run.times.count === 0 && meanMs === run.policy.deadline?.estimateMs ? ' by the estimate' : '';
  const estimate = `${plural(tasks, 'task')} of about ${formatDuration(meanMs)}${guess} would take ${formatDuration(startMs + Math.max(meanMs, workMs / slots))}`;
  const message =
    leftMs <= 0
      ? `the deadline has passed, with ${plural(tasks, 'task')} to go`
      : `the deadline cannot be met: ${estimate} on ${plural(candidates.length, 'pilot')}, and ${formatDuration(leftMs)} is left; going on with as many as --workers allows`;
  effects.runNotices.push({ run: run.id, message });
}

/** Undefined if some run has no deadline, and so a use for every pilot. */
export function rangesForDeadlines(turn: Turn, runs: Run[], demands: Demand[]): Map<Site, PilotRange> | undefined {
  const { state, nowMs } = turn;
  const busy = runs.filter((run) => run.tasks.size + run.backlog > 0 && !run.policy.isAuxiliary);
  if (!busy.some(({ policy }) => policy.deadline)) return undefined;
  const waitMs = Math.max(...[...state.sites.values()].map((site) => queueWaitMs(turn, site)));
  const loads = busy.flatMap((run) =>
    run.policy.deadline ? estimateWork(turn, run, run.policy.deadline.dueAtMs, waitMs) : [],
  );
  const candidates = listCandidates(
    turn,
    demands,
    loads.reduce((sum, { tasks }) => sum + tasks, 0),
  );
  for (const load of loads) warnIfLate(turn, candidates, load);
  if (
    busy.some(({ policy, inputOpen, openedAtMs }) => !policy.deadline || (inputOpen && nowMs > openedAtMs + READING_MS))
  )
    return undefined;
  const floor = Math.max(...busy.map(({ policy }) => policy.deadline?.leastPilots ?? 1));
  const ranges = new Map([...state.sites.values()].map((site) => [site, { least: 0, most: 0 }]));
  widen(ranges, candidates, loads, 1, floor);
  // Tasks that only some sites can run must also be done in time by those alone.
  const waiting = demands.filter(({ isSpare }) => !isSpare);
  const sitesFor = ({ task }: Demand): Site[] =>
    [...state.sites.values()].filter((site) => pilotSizeFor(site, task) !== undefined);
  const groups = new Map<string, Demand[]>();
  for (const demand of waiting) {
    const key = sitesFor(demand)
      .map(({ spec }) => spec.name)
      .join();
    groups.set(key, [...(groups.get(key) ?? []), demand]);
  }
  const countTasks = (some: Demand[]): number => some.reduce((sum, { count }) => sum + count, 0);
  for (const group of groups.values()) {
    const sites = group.slice(0, 1).flatMap(sitesFor);
    if (candidates.every(({ site }) => sites.includes(site))) continue;
    const own = listCandidates(turn, group, countTasks(group)).filter(({ site }) => sites.includes(site));
    widen(ranges, own, loads, countTasks(group) / countTasks(waiting), 1);
  }
  return ranges;
}

/** Raises each site's range to what that share of the work needs of the offers: all of them, if they are too few. */
function widen(
  ranges: Map<Site, PilotRange>,
  candidates: Candidate[],
  loads: RemainingWork[],
  share: number,
  floor: number,
): void {
  for (const end of ['least', 'most'] as const) {
    const factor = share * (end === 'most' ? HYSTERESIS : 1);
    const count = countNeeded(
      candidates,
      loads,
      ({ workMs, safetyFactor }) => workMs * safetyFactor * factor,
      ({ windowMs, reserveMs }) => windowMs - (end === 'most' ? reserveMs : Math.min(reserveMs, windowMs / 5)),
    );
    const taken = candidates.slice(0, Math.max(floor, count ?? Infinity));
    for (const [site, range] of ranges)
      range[end] = Math.max(range[end], taken.filter((candidate) => candidate.site === site).length);
  }
}
