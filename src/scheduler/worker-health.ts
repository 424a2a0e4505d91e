/**
 * A broken node fails every task at once, so it would eat the queue before any other worker finished one. A worker that
 * keeps failing therefore pauses while others retry its tasks. If those fail there too, it goes on. If they succeed, it
 * is excluded, and so is its node if they succeeded on another. Without retries there is no such evidence, and none of
 * this applies.
 */
import { HOUR_MS, MINUTE_MS, SECOND_MS } from '../model/units.ts';
import { canHold } from './dispatch/packing.ts';
import type { Turn } from './events.ts';
import { drainWorker } from './retire.ts';
import { noteSiteFailure, suspendTarget } from './site-failures.ts';
import { type Attempt, type Worker, WorkerHealth } from './state.ts';
import { takesTasks } from './state-queries.ts';
import { mayRun } from './walltime.ts';

const FAILURES_TO_PAUSE = 3;
/** The pause doubles with each failure, so a sound worker is never held up for long by bad tasks. */
const FIRST_PAUSE_MS = 5 * SECOND_MS;
const MAX_PAUSE_MS = 10 * MINUTE_MS;
/** After this long a node gets another chance, since it may have been mended. */
const EXCLUSION_MS = HOUR_MS;

function markHealthy(worker: Worker): void {
  if (worker.health.failuresInRow > 0 || !worker.health.trusted) worker.health = new WorkerHealth(true);
}

export function noteFailure({ nowMs }: Turn, { task, worker }: Attempt): void {
  const others = task.failedOn.filter((other) => other !== worker);
  task.failedOn = [...others, worker];
  if (others.length > 0) return task.failedOn.forEach(markHealthy);
  const { health } = worker;
  if (health.failuresInRow === 0) health.firstFailureAtMs = nowMs;
  health.failuresInRow++;
  health.lastFailureAtMs = nowMs;
  health.lastFailed = task;
}

export function noteSuccess(turn: Turn, { task, worker }: Attempt): void {
  markHealthy(worker);
  for (const other of task.failedOn) {
    const { health } = other;
    if (other === worker || !takesTasks(other) || health.succeededElsewhere >= health.failuresInRow) continue;
    health.succeededElsewhere++;
    if (health.succeededElsewhere >= FAILURES_TO_PAUSE) excludeWorker(turn, other, worker.host !== other.host);
  }
}

function excludeWorker(turn: Turn, worker: Worker, withItsNode: boolean): void {
  const { state, effects, nowMs } = turn;
  const { id, host, pilot, health } = worker;
  const who = withItsNode ? `node ${host} is set aside: its worker ${id}` : `worker ${id} on ${host} is set aside: it`;
  const message = `${who} failed ${health.succeededElsewhere} tasks that succeeded elsewhere`;
  effects.notices.push(message);
  worker.draining = true;
  if (withItsNode) {
    state.excludedNodes.set(host, { untilMs: nowMs + EXCLUSION_MS, site: pilot.site });
    for (const other of state.workers.values()) if (other.host === host && takesTasks(other)) drainWorker(turn, other);
  }
  // Only a site that picks the node could put the next pilot on another. A named host is a target of its own.
  const { placement } = pilot.capabilities;
  const isFixed = placement === 'namedHost' || (placement === 'fixed' && withItsNode);
  if (isFixed) suspendTarget(pilot, message, nowMs + EXCLUSION_MS);
  else noteSiteFailure(turn, pilot, { message });
}

/** A worker may start on an excluded node, since not every batch system can be told to avoid one. */
export function isOnExcludedNode({ state, nowMs }: Turn, { host, pilot }: Worker): boolean {
  return nowMs < (state.excludedNodes.get(host)?.untilMs ?? 0) && pilot.capabilities.startsPilots;
}

export function drainExcluded(turn: Turn, worker: Worker): void {
  const { host, pilot } = worker;
  const message = `pilot ${pilot.info.id} started on ${host}, which is set aside for failing tasks`;
  if (!worker.draining && pilot.info.nodes === 1) noteSiteFailure(turn, pilot, { message });
  worker.draining = true;
}

/** A suspect worker leaves the tasks that it failed to others, for now. */
export function isSuspect(turn: Turn, worker: Worker): boolean {
  const { state, nowMs } = turn;
  const { failuresInRow, firstFailureAtMs, lastFailureAtMs, lastFailed } = worker.health;
  if (!lastFailed || !state.runs.has(lastFailed.run.id)) return false;
  const pauseMs = Math.min(MAX_PAUSE_MS, FIRST_PAUSE_MS * 2 ** (failuresInRow - 1));
  for (const { info, workers } of state.pilots.values()) {
    if (info.state === 'ending') continue;
    // A pilot that has not started may stay queued for hours, so it is waited for only briefly.
    if (workers.length === 0 && nowMs < firstFailureAtMs + FIRST_PAUSE_MS) return true;
    // Workers that all fail must not wait for each other.
    const canRetry = (other: Worker): boolean =>
      other !== worker &&
      other.health.failuresInRow < FAILURES_TO_PAUSE &&
      takesTasks(other) &&
      canHold(other, lastFailed) &&
      mayRun(turn, other, lastFailed.run);
    if (nowMs < lastFailureAtMs + pauseMs && workers.some(canRetry)) return true;
  }
  return false;
}

/** A paused worker takes no new tasks either. */
export function isPaused(turn: Turn, worker: Worker): boolean {
  return worker.health.failuresInRow >= FAILURES_TO_PAUSE && isSuspect(turn, worker);
}
