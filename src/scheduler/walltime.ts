/** These rules fit tasks into the walltime that a pilot has left. */
import type { Outcome } from '../model/attempt.ts';
import { formatDuration, SECOND_MS } from '../model/units.ts';
import type { Turn } from './events.ts';
import type { Attempt, Pilot, Run, Site, Task, Worker } from './state.ts';

/** A pilot's tasks are stopped this long before its walltime, so that they can clean up and be reported. */
export function walltimeMarginMs({ info, site }: Pilot): number {
  return site.spec.graceMs ?? Math.min(30 * SECOND_MS, Math.max(SECOND_MS, (info.walltimeMs ?? 0) / 10));
}

export function usableWalltimeMs({ nowMs }: Turn, pilot: Pilot): number {
  return pilot.endsAtMs - walltimeMarginMs(pilot) - nowMs;
}

/** This is true while the worker has about as much time ahead of it as any of its site ever will. */
export function hasFullWalltime(turn: Turn, worker: Worker): boolean {
  const leftMs = usableWalltimeMs(turn, worker.pilot);
  return leftMs === Infinity || turn.nowMs - worker.joinedAtMs <= Math.max(250, leftMs / 50);
}

function hasLongestWalltime({ state }: Turn, site: Site): boolean {
  // The next job that Drover is run in may be longer.
  if (site.spec.capabilities.endsWithEnclosingJob) return false;
  const own = site.spec.walltimeMs ?? Infinity;
  return [...state.sites.values()].every(
    ({ spec, givenUp, wanted }) =>
      givenUp || spec.workers === 0 || (spec.isFallbackOnly && wanted === 0) || (spec.walltimeMs ?? Infinity) <= own,
  );
}

/** A worker with its full walltime takes any task: if it did not, no worker ever would. */
export function hasTimeForRun(turn: Turn, worker: Worker, run: Run): boolean {
  return usableWalltimeMs(turn, worker.pilot) >= (run.meanTaskMs ?? 0) || hasFullWalltime(turn, worker);
}

export function mayRun(turn: Turn, worker: Worker, run: Run): boolean {
  return (
    (run.policy.worker ?? worker.id) === worker.id &&
    !run.blockedWorkers.has(worker) &&
    hasTimeForRun(turn, worker, run)
  );
}

export function hasTimeForTask(turn: Turn, worker: Worker, task: Task): boolean {
  return (
    task.minWalltimeMs === 0 ||
    usableWalltimeMs(turn, worker.pilot) >= task.minWalltimeMs ||
    (hasFullWalltime(turn, worker) && hasLongestWalltime(turn, worker.pilot.site))
  );
}

/** This is true if a new pilot of the site would take the task. */
export function siteHasTimeFor(turn: Turn, site: Site, task: Task): boolean {
  const { walltimeMs, graceMs } = site.spec;
  if (task.minWalltimeMs === 0) return true;
  return (
    (walltimeMs ?? Infinity) * 0.9 - (graceMs ?? 0) > task.minWalltimeMs + SECOND_MS || hasLongestWalltime(turn, site)
  );
}

export function hitWalltime(turn: Turn, { worker, task }: Attempt): boolean {
  return !task.run.stopping && usableWalltimeMs(turn, worker.pilot) <= SECOND_MS;
}

/** This says why a task that walltime interrupted can never finish, and is null if it still may. */
export function describeWalltimeFailure(
  turn: Turn,
  { worker, hadFullWalltime }: Attempt,
  { seconds }: Outcome,
): string | null {
  if (!hadFullWalltime || !hasLongestWalltime(turn, worker.pilot.site)) return null;
  const walltime = formatDuration(worker.pilot.info.walltimeMs ?? 0);
  return (
    `it does not fit the walltime of ${walltime}: it had a new pilot's whole time, and had not ended when that was up; it ran for ` +
    `${formatDuration(seconds * SECOND_MS)}; give a longer --walltime`
  );
}
