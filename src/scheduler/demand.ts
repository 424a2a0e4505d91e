/**
 * Pilots follow demand: enough to give every open task a slot, up to each site's cap. Sites in use at once each
 * ask for pilots for all the waiting tasks, since nobody knows which will deliver first.
 */
import { SECOND_MS } from '../model/units.ts';
import { type PilotRange, queueWaitMs, rangesForDeadlines } from './deadline.ts';
import { isPaused } from './doubt.ts';
import type { Turn } from './events.ts';
import { allowanceOf, reviewStall } from './fallback.ts';
import { precedes } from './lines.ts';
import { isReachable } from './misfits.ts';
import { dismissPilot, drainWorker, MAX_SITE_FAILURES, noteTimeIsUp, releaseWorker, troublesOf } from './retire.ts';
import { stopRun } from './runs.ts';
import { type Shortfall, shortfallOf, tasksPerPilot, type Want, wantsOf } from './shortfall.ts';
import { placeHolds, sizeFor } from './sizing.ts';
import { isActive, isWorking, type Pilot, type Run, type Site, type Task } from './state.ts';
import { submitPilots } from './submit.ts';

/** A pilot gives way to one of another size only when it has worked this long, and this many times its queue wait. */
const TENURE_MS = 30 * SECOND_MS;
const TENURE_IN_WAITS = 5;

const heldBy = ({ workers }: Pilot): number => workers.reduce((sum, { held }) => sum + held.size, 0);

export function reviewDemand(turn: Turn): void {
  const { state } = turn;
  const runs = [...state.runs.values()].filter((run) => !run.stopping);
  const wants = wantsOf(turn, runs);
  const ranges = rangesForDeadlines(turn, runs, wants);
  for (const site of state.sites.values())
    if (site.spec.capabilities.startsPilots) reviewSite(turn, site, wants, ranges?.get(site));
  for (const run of runs) stopIfStuck(turn, run, wants);
}

/** A standby site makes up for others, and also runs what no other can. */
function capOf({ state }: Turn, site: Site, wants: Want[]): number {
  const { isFallbackOnly: standby, workers } = site.spec;
  if (!standby) return workers;
  const first = [...state.sites.values()].filter(({ spec }) => !spec.isFallbackOnly);
  const own = wants.filter(({ task }) => sizeFor(site, task) !== undefined);
  if (own.some(({ task }) => first.every((other) => sizeFor(other, task) === undefined))) return workers;
  const allowance = allowanceOf(state, site);
  const [like] = own;
  return Math.min(
    workers,
    Math.ceil(allowance / (like ? tasksPerPilot(site, sizeFor(site, like.task) ?? null, like.task) : 1)),
  );
}

function reviewSite(turn: Turn, site: Site, wants: Want[], range: PilotRange | undefined): void {
  const { minWorkers: standing, capabilities } = site.spec;
  reviewHealth(turn, site);
  const active = [...site.pilots].filter(isActive);
  const { used, essential, short } = shortfallOf(turn, site, active, wants);
  const more = short.reduce((sum, { pilots }) => sum + pilots, 0);
  const cap = capOf(turn, site, wants);
  // A deadline holds back no pilot without which some task could not run at all.
  const isShortOfASize = (range?.most ?? 0) > 0 && short.some(({ isHomeless }) => isHomeless);
  const bound = (pilots = Infinity): number =>
    Math.min(cap, Math.max(standing, pilots, pilots && essential.size, isShortOfASize ? active.length + 1 : 0));
  // A machine that is too small for the waiting tasks would be no larger if its worker were started again.
  if (!capabilities.sizesPilots && short.some(({ task }) => task.needsMs === 0 && !isBetterElsewhere(site, task)))
    for (const pilot of active) used.add(pilot);
  site.wanted = Math.min(bound(range?.least), Math.max(standing, used.size + more));
  reviewStall(turn, site);
  const room = Math.min(bound(range?.least), Math.max(standing, active.length + more)) - active.length;
  const limit = active.length >= site.spec.workers ? 'cap' : active.length >= cap ? 'standby' : 'deadline';
  site.heldBackBy = room <= 0 && more > 0 ? limit : null;
  // A site that was given up is still tried now and then, for as long as others keep the run going.
  if (room > 0 && (!site.givenUp || hasAlternative(turn))) submitPilots(turn, site, active, short, room);
  const unused = active.filter((pilot) => !used.has(pilot));
  if (room <= 0 && short.length > 0 && site.pilots.size === active.length) makeRoom(turn, site, unused, short, wants);
  shrink(turn, site, unused, essential, bound(range?.most));
}

/** Whether the site is at its cap, and has a host without a pilot that may hold the task. */
function isBetterElsewhere({ places, pilots, spec }: Site, { needs }: Task): boolean {
  const taken = new Set([...pilots].map(({ place }) => place));
  return (
    pilots.size >= spec.workers &&
    places.some((place) => !taken.has(place) && place.failures < MAX_SITE_FAILURES && placeHolds(place, needs))
  );
}

/** At the cap, pilots that suit none of the waiting tasks give way to ones that do. */
function makeRoom(turn: Turn, site: Site, unused: Pilot[], short: Shortfall[], wants: Want[]): void {
  const wanted = short.reduce((sum, { pilots }) => sum + pilots, 0);
  const useless = unused.filter(({ record }) => record.state === 'queued' || record.state === 'running');
  const isLong = short.some(({ task }) => task.needsMs > 0);
  for (const pilot of useless.slice(0, wanted)) {
    noteTimeIsUp(pilot);
    release(turn, pilot, isLong ? 'too little of its walltime was left' : 'it was too small for the waiting tasks');
  }
  const isNext = ({ task, isHomeless }: Shortfall): boolean =>
    isHomeless && task.needsMs === 0 && wants.every((other) => !precedes(other.task, task));
  if (useless.length > 0 || !site.spec.capabilities.sizesPilots || !short.some(isNext)) return;
  const tenureMs = Math.max(TENURE_MS, TENURE_IN_WAITS * queueWaitMs(turn, site));
  const [pilot] = [...site.pilots]
    .filter((other) => isWorking(other) && turn.nowMs >= other.stateSinceMs + tenureMs)
    .toSorted((a, b) => heldBy(a) - heldBy(b));
  for (const worker of pilot?.workers ?? []) drainWorker(turn, worker);
}

function release(turn: Turn, pilot: Pilot, reason: string): void {
  if (pilot.workers.length === 0) dismissPilot(turn, pilot, reason);
  for (const worker of pilot.workers) releaseWorker(turn, worker, reason);
}

function hasAlternative({ state }: Turn): boolean {
  return [...state.sites.values()].some(({ givenUp, spec, pilots }) =>
    spec.capabilities.startsPilots ? !givenUp && spec.workers > 0 : [...pilots].some(isWorking),
  );
}

/** In a pool that lasts, a site that failed yesterday's run gets one more try for today's. */
export function forgiveSites(turn: Turn): void {
  if (hasAlternative(turn)) return;
  for (const site of turn.state.sites.values()) {
    if (!site.givenUp || site.spec.capabilities.endsWithEnclosingJob) continue;
    site.givenUp = false;
    for (const place of site.places) Object.assign(place, { failures: MAX_SITE_FAILURES - 1, submitAtMs: 0 });
  }
}

function reviewHealth(turn: Turn, site: Site): void {
  if (site.givenUp || site.places.some(({ failures }) => failures < MAX_SITE_FAILURES)) return;
  // One bad node can fail many pilots while others work. Such a site is only tried less and less often.
  if ([...site.pilots].some(isWorking)) return;
  site.givenUp = true;
  if (hasAlternative(turn)) turn.effects.notices.push(`going on without ${site.spec.name}: ${troublesOf(site)}`);
}

/**
 * Lets go of what has had no use for the idle timeout: queued pilots, newest first, and then idle ones. Those beyond
 * `most` go at once, in the same order, and then the least busy are drained.
 */
function shrink(turn: Turn, site: Site, unused: Pilot[], essential: Set<Pilot>, most: number): void {
  const { nowMs } = turn;
  const { idleTimeoutMs, minWorkers: standing } = site.spec;
  const active = [...site.pilots].filter(isActive);
  const isUnborn = ({ workers }: Pilot): boolean => workers.length === 0;
  const inOrder = active
    .toReversed()
    .toSorted((a, b) => Number(isUnborn(b)) - Number(isUnborn(a)) || heldBy(a) - heldBy(b));
  const excess = inOrder.toSorted((a, b) => Number(essential.has(a)) - Number(essential.has(b)));
  for (const pilot of excess.slice(0, Math.max(0, active.length - most))) {
    if (pilot.record.state === 'submitting' || pilot.record.state === 'unconfirmed') continue;
    if (heldBy(pilot) === 0) release(turn, pilot, 'it was no longer needed');
    else for (const worker of pilot.workers) drainWorker(turn, worker);
  }

  let surplus = Math.min(unused.length, active.filter(isActive).length - standing);
  site.surplusSinceMs = surplus > 0 ? (site.surplusSinceMs ?? nowMs) : null;
  if (nowMs < (site.surplusSinceMs ?? Infinity) + idleTimeoutMs) return;
  const isRested = ({ workers }: Pilot): boolean =>
    workers.some(({ connected }) => connected) &&
    workers.every((worker) => nowMs >= worker.idleSinceMs + idleTimeoutMs && !isPaused(turn, worker));
  for (const pilot of inOrder.filter((other) => isActive(other) && unused.includes(other))) {
    const isQueued = pilot.record.state === 'queued';
    if ((isQueued || isRested(pilot)) && surplus-- > 0)
      release(turn, pilot, isQueued ? 'it was no longer needed' : 'it was idle');
  }
}

function stopIfStuck(turn: Turn, run: Run, wants: Want[]): void {
  const sites = [...turn.state.sites.values()].filter(({ spec }) => spec.workers > 0);
  const own = wants.filter(({ task }) => task.run === run);
  if (run.liveAttempts > 0 || own.length === 0 || sites.length === 0) return;
  if (own.some(({ task }) => isReachable(turn, task))) return;
  const message = sites.map(troublesOf).filter(Boolean).join('\n');
  // Without trouble at any site, they are about to fail for their size.
  if (message) stopRun(turn, run, { kind: 'stuck', message }, 'now');
}
