/** These rules fit tasks into the walltime that a pilot has left. */

import type { Outcome } from '../model/attempt.ts';
import { spell } from '../model/option-names.ts';
import type { SiteSpec } from '../model/site.ts';
import { formatDuration, SECOND_MS } from '../model/units.ts';
import type { Turn } from './events.ts';
import type { Attempt, Pilot, Run, Site, Task, Worker } from './state.ts';
import { hasSettledAllTasks } from './state-queries.ts';

/** A pilot's tasks are stopped this long before its walltime, so that they can clean up and be reported. */
export function walltimeMarginMs({ info, site }: Pilot): number {
  return computeMarginMs(info.walltimeMs, site.spec.graceMs);
}

export function computeMarginMs(walltimeMs: number | null, graceMs?: number): number {
  return graceMs ?? Math.min(30 * SECOND_MS, Math.max(SECOND_MS, (walltimeMs ?? 0) / 10));
}

export function usableWalltimeMs({ nowMs }: Turn, pilot: Pilot): number {
  return pilot.endsAtMs - walltimeMarginMs(pilot) - nowMs;
}

/** This is true while the worker has about as much time ahead of it as any of its site ever will. */
export function hasFullWalltime(turn: Turn, worker: Worker): boolean {
  const leftMs = usableWalltimeMs(turn, worker.pilot);
  return leftMs === Infinity || turn.nowMs - worker.joinedAtMs <= Math.max(250, leftMs / 50);
}

/** `own` is the walltime of a pilot that was submitted before its site's was changed. */
function hasLongestWalltime({ state }: Turn, site: Site, own = site.spec.walltimeMs ?? Infinity): boolean {
  // The next job that Drover is run in may be longer.
  if (site.spec.capabilities.endsWithEnclosingJob) return false;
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
    (hasFullWalltime(turn, worker) && hasLongestWalltime(turn, worker.pilot.site, worker.pilot.askedWalltimeMs))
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
  if (!hadFullWalltime || !hasLongestWalltime(turn, worker.pilot.site, worker.pilot.askedWalltimeMs)) return null;
  const walltime = formatDuration(worker.pilot.info.walltimeMs ?? 0);
  return (
    `it does not fit the walltime of ${walltime}: it had a new pilot's whole time, and had not ended when that was up; it ran for ` +
    `${formatDuration(seconds * SECOND_MS)}; give a longer --walltime`
  );
}

/** Says why a task that takes this long could not finish on any of these sites, unless one could see it through. */
export function describeShortWalltime(sites: SiteSpec[], what: string, taskMs: number): string | undefined {
  const usableMs = ({ walltimeMs, graceMs }: SiteSpec): number =>
    (walltimeMs ?? Infinity) - computeMarginMs(walltimeMs, graceMs);
  const [longest] = sites
    .filter(({ workers, isFallbackOnly }) => workers > 0 && !isFallbackOnly)
    .toSorted((a, b) => usableMs(b) - usableMs(a) || 0);
  if (!longest || taskMs <= usableMs(longest)) return undefined;
  const limit = `a pilot on ${longest.name} has a walltime of ${formatDuration(longest.walltimeMs ?? 0)}, of which tasks get ${formatDuration(usableMs(longest))}`;
  return spell`${what} ${formatDuration(taskMs)}, but ${limit}. A task that takes so long is stopped, and fails unless it saves checkpoints; give a longer --walltime`;
}

/** The tasks were measured elsewhere, such as on a fallback, or in pilots from before the walltime was lowered. */
export function warnOfLongTasks({ state, effects }: Turn): void {
  for (const run of state.runs.values()) {
    if (run.isTooLong || run.longestMs === 0 || hasSettledAllTasks(run)) continue;
    const sites = [...state.sites.values()].map(({ spec }) => spec);
    const message = describeShortWalltime(sites, 'a task has taken', run.longestMs);
    if (message) effects.runNotices.push({ run: run.id, message });
    run.isTooLong = message !== undefined;
  }
}
