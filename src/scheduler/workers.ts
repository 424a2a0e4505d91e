/** Workers joining, going away and coming back. */
import type { WorkerRecord } from '../model/pilot.ts';
import { formatDuration, SECOND_MS } from '../model/units.ts';
import { cleanRecord } from './doubt.ts';
import type { EventOf, Turn } from './events.ts';
import { giveUpAttempt } from './holding.ts';
import { chargeSite, dismissPilot, loseWorker, markLeaving, releaseWorker, updatePilot } from './retire.ts';
import { haltIfDue, killAttempts, stopRun } from './runs.ts';
import { type Pilot, queuedCount, type Worker } from './state.ts';
import { fitsRun, marginMs, usableMs } from './walltime.ts';

/** However short the heartbeat timeout, a worker gets this long to dial again. */
const MIN_RETURN_MS = 5 * SECOND_MS;

export function addWorker(
  { state, nowMs }: Turn,
  pilot: Pilot,
  { id, host, pid, slots, joinedAtMs }: WorkerRecord,
): Worker {
  const worker: Worker = {
    id,
    pilot,
    host,
    pid,
    slots,
    joinedAtMs,
    connected: false,
    giveUpAtMs: nowMs + Math.max(MIN_RETURN_MS, state.timeouts.heartbeatMs),
    lost: false,
    draining: false,
    leaving: null,
    signalled: null,
    held: new Map(),
    heldOf: new Map(),
    lanes: [],
    totals: { done: 0, failed: 0, seconds: 0, readBytes: 0, writeBytes: 0 },
    late: [],
    recallAtMs: 0,
    alone: false,
    idleSinceMs: nowMs,
    record: cleanRecord(false),
  };
  pilot.worker = worker;
  state.workers.set(id, worker);
  return worker;
}

export function onWorkerJoined(turn: Turn, event: EventOf<'workerJoined'>): void {
  const { state, effects, nowMs } = turn;
  const { worker: id, host, pid, slots } = event;
  const pilot = state.pilots.get(id);
  if (!pilot) {
    effects.orders.push({ worker: id, order: { kind: 'stop', reason: 'its pilot has ended', graceMs: null } });
    return;
  }
  const record = { id, pilot: id, host, pid, slots, joinedAtMs: nowMs };
  if (!pilot.worker) effects.changes.workers.push(record);
  const worker = pilot.worker ?? addWorker(turn, pilot, record);
  pilot.adopted = false;
  worker.connected = true;
  worker.recallAtMs = 0;
  if (pilot.endsAtMs === Infinity) pilot.endsAtMs = nowMs - event.ageMs + (pilot.record.walltimeMs ?? Infinity);
  reconcile(turn, worker, new Set(event.tickets));

  if (pilot.record.state === 'ending' || state.closing) {
    return releaseWorker(turn, worker, pilot.record.reason ?? 'it is no longer needed');
  }
  if (pilot.record.state === 'running' || pilot.record.state === 'draining') return void state.roomy.add(worker);
  if (usableMs(turn, pilot) <= 0) {
    const message = `pilot ${id} took ${formatDuration(event.ageMs)} to start, which left none of its walltime`;
    chargeSite(turn, pilot, { message, hint: 'Give a longer --walltime.' });
    return releaseWorker(turn, worker, 'no walltime was left');
  }
  updatePilot(turn, pilot, { state: 'running', reason: null });
  state.roomy.add(worker);
  Object.assign(pilot.site, { failures: 0, trouble: null, givenUp: false });
  if (pilot.site.deferredBy === null) pilot.site.submitAtMs = 0;
  pilot.wave = 0;
}

/** Messages may have been lost in both directions. The worker's list of tickets settles what it really holds. */
function reconcile(turn: Turn, worker: Worker, tickets: Set<number>): void {
  const attempts = [...worker.held.values()];
  for (const attempt of attempts.toReversed()) {
    if (!tickets.delete(attempt.ticket))
      giveUpAttempt(turn, attempt, 'it did not arrive, or its outcome did not', false);
  }
  const unwanted = [...worker.held.values()].filter(
    ({ task }) => task.settled || (task.run.exhausted && !task.confirmed),
  );
  killAttempts(turn, unwanted, 'it is no longer needed');
  if (tickets.size === 0) return;
  const order = { kind: 'kill' as const, tickets: [...tickets], reason: 'it was given up' };
  turn.effects.orders.push({ worker: worker.id, order });
}

export function onWorkerRefused(turn: Turn, { worker: id, reason }: EventOf<'workerRefused'>): void {
  const pilot = turn.state.pilots.get(id);
  if (!pilot || pilot.record.state === 'ending') return;
  const message = `refused the worker of pilot ${id}: ${reason}`;
  turn.effects.notices.push(message);
  chargeSite(turn, pilot, { message });
  if (pilot.worker) pilot.worker.leaving = reason;
  dismissPilot(turn, pilot, reason);
}

export function onWorkerLeaving(turn: Turn, { worker: id, reason }: EventOf<'workerLeaving'>): void {
  const worker = turn.state.workers.get(id);
  if (!worker) return;
  if (worker.leaving === null) worker.signalled = [];
  markLeaving(turn, worker, reason);
}

/** It finishes the tasks that it has started, and hands back the rest. */
export function onWorkerDraining({ state, effects }: Turn, { worker: id }: EventOf<'workerDraining'>): void {
  const worker = state.workers.get(id);
  if (!worker) return;
  worker.draining = true;
  if (worker.connected) effects.orders.push({ worker: id, order: { kind: 'recall', count: worker.held.size } });
}

export function onWorkerDisconnected(turn: Turn, { worker: id, reason, silent }: EventOf<'workerDisconnected'>): void {
  const worker = turn.state.workers.get(id);
  if (!worker?.connected) return;
  worker.connected = false;
  const { site } = worker.pilot;
  worker.giveUpAtMs = turn.nowMs + Math.max(MIN_RETURN_MS, turn.state.timeouts.heartbeatMs);
  if (silent && site.unreachable === null) giveUp(turn, worker, reason);
  // It cannot come back, but its tasks are held until its site has seen its processes end.
  else if (site.spec.piped) dismissPilot(turn, worker.pilot, reason, SECOND_MS);
}

function giveUp(turn: Turn, worker: Worker, reason: string): void {
  loseWorker(turn, worker, reason);
  dismissPilot(turn, worker.pilot, reason);
}

export function reviewWorkers(turn: Turn): void {
  const { state, nowMs } = turn;
  const runs = [...state.runs.values()];
  const busy = runs.filter((run) => run.tasks.size > 0);
  for (const worker of state.workers.values()) {
    if (worker.lost) continue;
    const { pilot } = worker;
    if (!worker.connected) {
      // If the batch system does not answer either, it is probably this host that is cut off.
      const patienceMs = pilot.site.unreachable === null ? 0 : state.timeouts.orphanMs;
      if (nowMs >= worker.giveUpAtMs + patienceMs) giveUp(turn, worker, 'it did not come back');
      else releaseStopped(turn, worker);
    } else if (worker.leaving === null) {
      worker.draining ||= busy.length > 0 && !busy.some((run) => fitsRun(turn, worker, run));
      if (usableMs(turn, pilot) <= 0) releaseWorker(turn, worker, 'its pilot reached its walltime', marginMs(pilot));
      else if (worker.draining && worker.held.size === 0) releaseWorker(turn, worker, 'it was drained');
    }
  }
  for (const run of runs) {
    haltIfDue(turn, run);
    const pinned = run.policy.worker === undefined ? undefined : (state.workers.get(run.policy.worker) ?? null);
    if (queuedCount(run) === 0 || (pinned !== null && !pinned?.lost && !pinned?.draining)) continue;
    stopRun(
      turn,
      run,
      { kind: 'stuck', message: `the tasks are pinned to worker ${run.policy.worker}, which takes no more` },
      'soon',
    );
  }
}

/** A run that is being stopped does not wait for a worker to come back. */
function releaseStopped(turn: Turn, worker: Worker): void {
  for (const attempt of worker.held.values()) {
    if (attempt.task.run.stopping) giveUpAttempt(turn, attempt, 'the run was stopped', false);
  }
}
