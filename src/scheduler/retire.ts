/** The ways in which workers and pilots leave the pool, and what that costs their site. */
import { DroverError, explainError } from '../model/errors.ts';
import type { PilotInfo } from '../model/pilot.ts';
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import type { Turn } from './events.ts';
import { giveUpAttempt } from './holding.ts';
import { keep } from './resources.ts';
import type { Pilot, Site, Trouble, Worker } from './state.ts';

/** After this many failures with no worker joining in between, a site or SSH host is only tried now and then. */
export const MAX_SITE_FAILURES = 4;
const MAX_BACKOFF_MS = 15 * MINUTE_MS;
/** How long a worker that was told to stop has to exit by itself before its pilot is cancelled. */
const EXIT_PATIENCE_MS = 30 * SECOND_MS;

export function updatePilot({ effects, nowMs }: Turn, pilot: Pilot, change: Partial<PilotInfo>): void {
  if (change.state !== undefined && change.state !== pilot.record.state) pilot.stateSinceMs = nowMs;
  pilot.record = { ...pilot.record, ...change };
  if (change.state === 'starting') pilot.record.startedAtMs ??= nowMs;
  effects.changes.pilots.push(pilot.record);
}

/** Has the pilot cancelled, unless it ends by itself within `patienceMs`. */
export function dismissPilot(turn: Turn, pilot: Pilot, reason: string, patienceMs = 0): void {
  pilot.cancelAtMs = Math.min(pilot.cancelAtMs ?? Infinity, turn.nowMs + patienceMs);
  if (pilot.record.state !== 'ending') updatePilot(turn, pilot, { state: 'ending', reason });
}

/** It finishes the tasks that it has started, and hands back the rest. */
export function drainWorker({ effects }: Turn, worker: Worker): void {
  worker.draining = true;
  if (worker.connected) effects.orders.push({ worker: worker.id, order: { kind: 'recall', count: worker.held.size } });
}

/** Notes that a worker is going for a known reason. Whatever it still holds goes back at no cost. */
export function markLeaving(turn: Turn, worker: Worker, reason: string, graceMs = 0): void {
  worker.draining = true;
  worker.leaving ??= reason;
  dismissIfDeserted(turn, worker.pilot, reason, graceMs + EXIT_PATIENCE_MS);
}

/** A pilot of several nodes goes on for as long as any of its workers does. */
export function dismissIfDeserted(turn: Turn, pilot: Pilot, reason: string, patienceMs = 0): void {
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
  turn.state.roomy.delete(worker);
  keep(worker, undefined);
  const attempts = [...worker.held.values()];
  const suspect = worker.leaving === null;
  if (suspect && attempts.length > 0) {
    const { site, place } = worker.pilot;
    const host = site.spec.capabilities.placement === 'namedHost' ? place.host : worker.host;
    turn.effects.notices.push(`lost worker ${worker.id} on ${host} (${reason}); its tasks will run again`);
  }
  for (const attempt of attempts.toReversed()) giveUpAttempt(turn, attempt, worker.leaving ?? reason, suspect);
}

/** The pilot is known to be gone. Its key is void from here on. */
export function endPilot(turn: Turn, pilot: Pilot, reason: string): void {
  const { state } = turn;
  const { workers, record } = pilot;
  for (const worker of workers) {
    loseWorker(turn, worker, reason);
    for (const attemptId of worker.late) state.attempts.delete(attemptId);
    state.workers.delete(worker.id);
    state.stocked.delete(worker);
    for (const run of state.runs.values()) {
      run.workedOn.delete(worker);
      run.blocked.delete(worker);
    }
  }
  state.pilots.delete(record.id);
  state.dismissed.delete(pilot);
  pilot.site.pilots.delete(pilot);
  const why = record.state === 'ending' ? record.reason : reason;
  updatePilot(turn, pilot, { state: 'ended', reason: why, endedAtMs: pilot.adopted ? null : turn.nowMs });
}

/** A pilot never became a worker, or its submission was refused: back off, and in the end stop using the site. */
export function chargeSite(turn: Turn, pilot: Pilot, trouble: Trouble, weight = 1): void {
  const { site, place } = pilot;
  // What an earlier coordinator's pilots died of says nothing about today's.
  if (pilot.adopted || pilot.wave < place.failures) return;
  if (site.places.length > 1 && place.failures === 0) {
    turn.effects.notices.push(`going on without ${place.host} for now: ${troubleText(trouble)}`);
  }
  place.failures += weight;
  place.trouble = trouble;
  place.submitAtMs = turn.nowMs + Math.min(MAX_BACKOFF_MS, SECOND_MS * 2 ** (place.failures - 1));
}

/** The job that Drover runs in cannot be replaced by a new one. */
export function noteTimeIsUp({ site, place }: Pilot): void {
  if (!site.spec.capabilities.endsWithEnclosingJob) return;
  const trouble = { message: 'too little is left of the walltime of the job that Drover runs in' };
  Object.assign(place, { failures: MAX_SITE_FAILURES, trouble, submitAtMs: Infinity });
}

function troubleText(trouble: Trouble): string {
  return explainError(new DroverError('SITE', trouble.message, trouble));
}

export function troublesOf({ places }: Site): string {
  return places.flatMap(({ trouble }) => (trouble ? troubleText(trouble) : [])).join('\n');
}
