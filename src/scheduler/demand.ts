/** Pilots follow demand: enough to give every open task a slot, up to each site's cap. */
import { DroverError, explainError } from '../model/errors.ts';
import { slotsFor } from '../model/site.ts';
import { MINUTE_MS } from '../model/units.ts';
import { isPaused } from './doubt.ts';
import { CHOOSY_DEPTH } from './dispatch.ts';
import type { Turn } from './events.ts';
import { addPilot } from './pilots.ts';
import { dismissPilot, MAX_SITE_FAILURES, releaseWorker } from './retire.ts';
import { stopRun } from './runs.ts';
import { type Pilot, queuedCount, type Run, type Site } from './state.ts';
import { fitsTask } from './walltime.ts';

/** A pilot is not kept idle for a retry that is further off than this. */
const RETRY_HORIZON_MS = 10 * MINUTE_MS;

function demandOf({ nowMs }: Turn, run: Run): number {
  if (run.policy.worker !== undefined) return 0;
  const distant = (run.delayed.at(0)?.dueAtMs ?? 0) > nowMs + RETRY_HORIZON_MS;
  return run.tasks.size + run.backlog - (distant ? run.delayed.length : 0);
}

function isActive({ record, worker }: Pilot): boolean {
  return record.state !== 'ending' && !worker?.draining;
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
  ).length;
  let demand = runs.reduce((sum, run) => sum + demandOf(turn, run), 0);
  for (const site of state.sites.values()) {
    reviewHealth(turn, site);
    const active = [...site.pilots].filter(isActive);
    const slots = active.find(({ worker }) => worker)?.worker?.slots ?? slotsFor(site.spec.slots, 1);
    const working = active.filter(({ worker }) => worker).length;
    const needed = Math.max(
      site.spec.standing,
      Math.ceil(demand / slots),
      homeless > 0 ? working + Math.ceil(homeless / slots) : 0,
    );
    site.wanted = site.givenUp ? 0 : Math.min(site.spec.workers, needed);
    demand = Math.max(0, demand - site.wanted * slots);
    if (active.length < site.wanted) submit(turn, site, active);
    shrink(turn, site, active, homeless > 0 && working === active.length && needed > site.spec.workers);
  }
  for (const run of runs) stopIfStuck(turn, run);
}

function reviewHealth(turn: Turn, site: Site): void {
  if (site.givenUp || site.failures < MAX_SITE_FAILURES || !site.trouble) return;
  // One bad node can fail many pilots while others work. Such a site is only tried less and less often.
  if ([...site.pilots].some((pilot) => pilot.worker && isActive(pilot))) return;
  site.givenUp = true;
  const alternatives = [...turn.state.sites.values()].some((other) => !other.givenUp && other.spec.workers > 0);
  if (alternatives) turn.effects.notices.push(`no longer using ${site.spec.name}: ${troubleText(site)}`);
}

export function troubleText({ trouble }: Site): string {
  return trouble ? explainError(new DroverError('SITE', trouble.message, trouble)) : '';
}

function submit(turn: Turn, site: Site, active: Pilot[]): void {
  const { state, effects, nowMs } = turn;
  const { spec } = site;
  if (site.submitting !== null || nowMs < site.submitAtMs || site.pilots.size >= spec.workers) return;
  // After a failure or an unclear answer, one pilot at a time finds out whether the site works.
  if (active.some(({ worker, record }) => record.state === 'unconfirmed' || (site.failures > 0 && !worker))) return;
  const id = `${spec.name}-${state.nextPilot++}`;
  const { record } = addPilot(
    turn,
    site,
    {
      id,
      site: spec.name,
      siteType: spec.type,
      state: 'submitting',
      job: null,
      reason: null,
      walltimeMs: spec.walltimeMs,
      submittedAtMs: nowMs,
      endedAtMs: null,
    },
    false,
  );
  site.submitting = id;
  effects.changes.pilots.push(record);
  effects.calls.push({ kind: 'submit', site: spec.name, pilot: id });
}

/** Lets go of what has been surplus for the idle timeout: queued pilots, newest first, and then idle workers. */
function shrink(turn: Turn, site: Site, active: Pilot[], makeRoom: boolean): void {
  const { nowMs, state } = turn;
  const idle = active.flatMap(({ worker }) => (worker?.connected && worker.held.size === 0 ? [worker] : []));
  if (makeRoom && idle[0]) return releaseWorker(turn, idle[0], 'too little of its walltime was left');

  let surplus = active.length - site.wanted;
  site.surplusSinceMs = surplus > 0 ? (site.surplusSinceMs ?? nowMs) : null;
  const overCap = active.length > site.spec.workers;
  if (!overCap && nowMs < (site.surplusSinceMs ?? Infinity) + state.timeouts.idleMs) return;
  for (const pilot of active.toReversed()) {
    if (pilot.record.state === 'queued' && surplus-- > 0) dismissPilot(turn, pilot, 'it was no longer needed');
  }
  for (const worker of idle) {
    const rested = nowMs >= worker.idleSinceMs + state.timeouts.idleMs && !isPaused(turn, worker);
    if (rested && surplus-- > 0) releaseWorker(turn, worker, 'it was idle');
  }
  if (!overCap) return;
  for (const { worker } of active) if (worker && !worker.draining && surplus-- > 0) worker.draining = true;
}

function stopIfStuck(turn: Turn, run: Run): void {
  const sites = [...turn.state.sites.values()].filter(({ spec }) => spec.workers > 0);
  if (run.liveAttempts > 0 || queuedCount(run) + run.backlog + run.delayed.length === 0) return;
  if (sites.length === 0 || !sites.every(({ givenUp }) => givenUp)) return;
  stopRun(turn, run, { kind: 'stuck', message: sites.map(troubleText).join('\n') }, 'now');
}
