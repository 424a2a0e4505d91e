/**
 * Pilots follow demand: enough to give every open task a slot, up to each site's cap. Sites in use at once each
 * ask for pilots for all the waiting tasks, since nobody knows which will deliver first.
 */
import { slotsFor } from '../model/site.ts';
import { MINUTE_MS } from '../model/units.ts';
import { CHOOSY_DEPTH } from './dispatch.ts';
import { isPaused } from './doubt.ts';
import type { Turn } from './events.ts';
import { allowanceOf, reviewStall } from './fallback.ts';
import { dismissPilot, drainWorker, MAX_SITE_FAILURES, noteTimeIsUp, releaseWorker, troublesOf } from './retire.ts';
import { stopRun } from './runs.ts';
import { isActive, isWorking, type Pilot, queuedCount, type Run, type Site, type Worker } from './state.ts';
import { submitPilots } from './submit.ts';
import { fitsTask, suitsSite } from './walltime.ts';

/** A pilot is not kept idle for a retry that is further off than this. */
const RETRY_HORIZON_MS = 10 * MINUTE_MS;

function demandOf({ nowMs }: Turn, run: Run): number {
  if (run.policy.worker !== undefined) return 0;
  const distant = (run.delayed.at(0)?.dueAtMs ?? 0) > nowMs + RETRY_HORIZON_MS;
  return run.tasks.size + run.backlog - (distant ? run.delayed.length : 0);
}

function busySlots(workers: Iterable<Worker>): number {
  let busy = 0;
  for (const { held, slots } of workers) busy += Math.min(held.size, slots);
  return busy;
}

export function reviewDemand(turn: Turn): void {
  const { state } = turn;
  const runs = [...state.runs.values()].filter((run) => !run.stopping);
  // Tasks for which no present worker has the time left need pilots of their own.
  const workers = [...state.workers.values()].filter(({ pilot }) => isActive(pilot));
  const homeless = runs.flatMap((run) =>
    run.choosy.peek(
      CHOOSY_DEPTH,
      (task) => task.needsMs > 0 && !workers.some((worker) => fitsTask(turn, worker, task)),
    ),
  );
  const waiting = runs.reduce((sum, run) => sum + demandOf(turn, run), 0) - busySlots(state.workers.values());
  for (const site of state.sites.values()) {
    const suited = homeless.filter((task) => suitsSite(turn, site, task)).length;
    reviewSite(turn, site, waiting - (homeless.length - suited), suited);
  }
  for (const run of runs) stopIfStuck(turn, run);
}

function reviewSite(turn: Turn, site: Site, waiting: number, homeless: number): void {
  const { spec } = site;
  if (spec.type === 'manual') return;
  reviewHealth(turn, site);
  const active = [...site.pilots].filter(isActive);
  const working = active.filter(isWorking);
  const slotsEach = working[0]?.workers[0]?.slots ?? slotsFor(spec.slots, spec.cpus ?? 1);
  const slots = spec.nodes * Math.min(slotsEach, spec.tasksPerWorker ?? Infinity);
  const needed = Math.max(
    spec.standing,
    Math.ceil((waiting + busySlots(working.flatMap(({ workers }) => workers))) / slots),
    homeless > 0 ? working.length + Math.ceil(homeless / slots) : 0,
  );
  const cap = Math.min(spec.workers, Math.ceil(allowanceOf(turn.state, site) / slots));
  site.wanted = Math.min(cap, needed);
  reviewStall(turn, site);
  // A site that was given up is still tried now and then, for as long as others keep the run going.
  if (active.length < site.wanted && (!site.givenUp || hasAlternative(turn))) submitPilots(turn, site, active);
  shrink(turn, site, active, cap, homeless > 0 && working.length === active.length && needed > cap);
}

function hasAlternative({ state }: Turn): boolean {
  return [...state.sites.values()].some(({ givenUp, spec, pilots }) =>
    spec.type === 'manual' ? [...pilots].some(isWorking) : !givenUp && spec.workers > 0,
  );
}

/** In a pool that lasts, a site that failed yesterday's run gets one more try for today's. */
export function forgiveSites(turn: Turn): void {
  if (hasAlternative(turn)) return;
  for (const site of turn.state.sites.values()) {
    if (!site.givenUp || site.spec.type === 'allocation') continue;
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

/** Lets go of what has been surplus for the idle timeout: queued pilots, newest first, and then idle ones. */
function shrink(turn: Turn, site: Site, active: Pilot[], cap: number, makeRoom: boolean): void {
  const { nowMs } = turn;
  const { idleTimeoutMs } = site.spec;
  const release = ({ workers }: Pilot, reason: string): void => {
    for (const worker of workers) releaseWorker(turn, worker, reason);
  };
  const idle = active.filter(
    ({ workers }) => workers.some(({ connected }) => connected) && workers.every(({ held }) => held.size === 0),
  );
  if (makeRoom && idle[0]) {
    noteTimeIsUp(idle[0]);
    return release(idle[0], 'too little of its walltime was left');
  }

  let surplus = active.length - site.wanted;
  site.surplusSinceMs = surplus > 0 ? (site.surplusSinceMs ?? nowMs) : null;
  if (active.length <= cap && nowMs < (site.surplusSinceMs ?? Infinity) + idleTimeoutMs) return;
  for (const pilot of active.toReversed()) {
    const unborn = pilot.record.state === 'queued' || (pilot.record.state === 'starting' && active.length > cap);
    if (unborn && surplus-- > 0) dismissPilot(turn, pilot, 'it was no longer needed');
  }
  for (const pilot of idle) {
    const rested = pilot.workers.every(
      (worker) => nowMs >= worker.idleSinceMs + idleTimeoutMs && !isPaused(turn, worker),
    );
    if (rested && surplus-- > 0) release(pilot, 'it was idle');
  }
  let excess = active.filter(isActive).length - cap;
  for (const pilot of active.filter(isWorking)) {
    if (excess-- > 0) for (const worker of pilot.workers) drainWorker(turn, worker);
  }
}

function stopIfStuck(turn: Turn, run: Run): void {
  const sites = [...turn.state.sites.values()].filter(({ spec }) => spec.workers > 0);
  if (run.liveAttempts > 0 || queuedCount(run) + run.backlog + run.delayed.length === 0) return;
  if (sites.length === 0 || hasAlternative(turn)) return;
  stopRun(turn, run, { kind: 'stuck', message: sites.map(troublesOf).join('\n') }, 'now');
}
