/** The ways in which workers and pilots leave the pool, and what that costs their site. */
import { DroverError, explainError } from '../model/errors.ts';
import type { PilotInfo } from '../model/pilot.ts';
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import { giveUpAttempt } from './attempt-lifecycle.ts';
import { reserve } from './dispatch/packing.ts';
import type { Turn } from './events.ts';
import type { Pilot, Site, SiteFailure, Worker } from './state.ts';

/** After this many failures with no worker joining in between, a site or SSH host is only tried now and then. */
export const MAX_SITE_FAILURES = 4;
const MAX_BACKOFF_MS = 15 * MINUTE_MS;
/** How long a worker that was told to stop has to exit by itself before its pilot is cancelled. */
const EXIT_PATIENCE_MS = 30 * SECOND_MS;

export function updatePilot({ effects, nowMs }: Turn, pilot: Pilot, change: Partial<PilotInfo>): void {
  if (change.state !== undefined && change.state !== pilot.info.state) pilot.stateSinceMs = nowMs;
  pilot.info = { ...pilot.info, ...change };
  if (change.state === 'starting') pilot.info.startedAtMs ??= nowMs;
  effects.changes.pilots.push(pilot.info);
}

/** Has the pilot cancelled, unless it ends by itself within `patienceMs`. */
export function dismissPilot(turn: Turn, pilot: Pilot, reason: string, patienceMs = 0): void {
  pilot.cancelAtMs = Math.min(pilot.cancelAtMs ?? Infinity, turn.nowMs + patienceMs);
  if (pilot.info.state !== 'ending') updatePilot(turn, pilot, { state: 'ending', reason });
}

/** It finishes the tasks that it has started, and hands back the rest. */
export function drainWorker({ effects }: Turn, worker: Worker): void {
  worker.draining = true;
  if (worker.connected)
    effects.orders.push({ worker: worker.id, order: { kind: 'recall', count: worker.assigned.size } });
}

/** Notes that a worker is going for a known reason. Whatever it still holds goes back at no cost. */
export function markLeaving(turn: Turn, worker: Worker, reason: string, graceMs = 0): void {
  worker.draining = true;
  worker.leaving ??= reason;
  dismissIfNoWorkers(turn, worker.pilot, reason, graceMs + EXIT_PATIENCE_MS);
}

/** A pilot of several nodes goes on for as long as any of its workers does. */
export function dismissIfNoWorkers(turn: Turn, pilot: Pilot, reason: string, patienceMs = 0): void {
  if (pilot.workers.every(({ leaving, lost }) => leaving !== null || lost))
    dismissPilot(turn, pilot, reason, patienceMs);
}

/** With `graceMs`, its tasks get that long to checkpoint. Without, they get only a moment. */
export function releaseWorker(turn: Turn, worker: Worker, reason: string, graceMs: number | null = null): void {
  markLeaving(turn, worker, reason, graceMs ?? 0);
  if (worker.connected) turn.effects.orders.push({ worker: worker.id, order: { kind: 'stop', reason, graceMs } });
}

/** Requeues all that a worker holds. Unless its going has a known cause, those tasks are suspects. */
export function loseWorker(turn: Turn, worker: Worker, reason: string): void {
  if (worker.lost) return;
  worker.lost = true;
  turn.state.withFreeSlots.delete(worker);
  reserve(worker, undefined);
  const attempts = [...worker.assigned.values()];
  const suspect = worker.leaving === null;
  if (suspect && attempts.length > 0) {
    const { site, target } = worker.pilot;
    const host = site.spec.capabilities.placement === 'namedHost' ? target.host : worker.host;
    turn.effects.notices.push(`lost worker ${worker.id} on ${host} (${reason}); its tasks will run again`);
  }
  for (const attempt of attempts.toReversed()) giveUpAttempt(turn, attempt, worker.leaving ?? reason, suspect);
}

/** The pilot is known to be gone. Its key is void from here on. */
export function endPilot(turn: Turn, pilot: Pilot, reason: string): void {
  const { state } = turn;
  const { workers, info } = pilot;
  for (const worker of workers) {
    loseWorker(turn, worker, reason);
    for (const attemptId of worker.lostAttemptIds) state.attempts.delete(attemptId);
    state.workers.delete(worker.id);
    state.withPrefetched.delete(worker);
    for (const run of state.runs.values()) {
      run.provenWorkers.delete(worker);
      run.blockedWorkers.delete(worker);
    }
  }
  state.pilots.delete(info.id);
  state.stalePilots.delete(pilot);
  pilot.site.pilots.delete(pilot);
  const why = info.state === 'ending' ? info.reason : reason;
  updatePilot(turn, pilot, { state: 'ended', reason: why, endedAtMs: pilot.adopted ? null : turn.nowMs });
}

/** A pilot never became a worker, or its submission was refused: back off, and in the end stop using the site. */
export function noteSiteFailure(turn: Turn, pilot: Pilot, lastFailure: SiteFailure, weight = 1): void {
  const { site, target } = pilot;
  // What an earlier coordinator's pilots died of says nothing about today's.
  if (pilot.adopted || pilot.failuresAtSubmit < target.failures) return;
  if (site.targets.length > 1 && target.failures === 0) {
    turn.effects.notices.push(`going on without ${target.host} for now: ${formatFailure(lastFailure)}`);
  }
  target.failures += weight;
  target.lastFailure = lastFailure;
  target.submitAtMs = turn.nowMs + Math.min(MAX_BACKOFF_MS, SECOND_MS * 2 ** (target.failures - 1));
}

/** The job that Drover runs in cannot be replaced by a new one. */
export function noteEnclosingJobEnding({ site, target }: Pilot): void {
  if (!site.spec.capabilities.endsWithEnclosingJob) return;
  const lastFailure = { message: 'too little is left of the walltime of the job that Drover runs in' };
  Object.assign(target, { failures: MAX_SITE_FAILURES, lastFailure, submitAtMs: Infinity });
}

function formatFailure(lastFailure: SiteFailure): string {
  return explainError(new DroverError('SITE', lastFailure.message, lastFailure));
}

export function formatSiteFailures({ targets }: Site): string {
  return targets.flatMap(({ lastFailure }) => (lastFailure ? formatFailure(lastFailure) : [])).join('\n');
}
