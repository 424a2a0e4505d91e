/**
 * A broken node fails every task at once, so it would eat the queue before any other worker finished one. A worker
 * that keeps failing therefore pauses while others retry its tasks. If those fail there too, it goes on; if they
 * succeed, it is set aside. Without retries there is no such evidence, and none of this applies.
 */
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import type { Turn } from './events.ts';
import { chargeSite } from './retire.ts';
import { type Attempt, type TrackRecord, takesTasks, type Worker } from './state.ts';

const STREAK_TO_PAUSE = 3;
/** The pause doubles with each failure, so a sound worker is never held up for long by bad tasks. */
const FIRST_PAUSE_MS = 5 * SECOND_MS;
const MAX_PAUSE_MS = 10 * MINUTE_MS;

export function cleanRecord(trusted: boolean): TrackRecord {
  return { trusted, streak: 0, disproved: 0, firstFailureAtMs: 0, lastFailureAtMs: 0 };
}

function acquit(worker: Worker): void {
  if (worker.record.streak > 0 || !worker.record.trusted) worker.record = cleanRecord(true);
}

export function noteFailure({ nowMs }: Turn, { task, worker }: Attempt): void {
  const others = task.failedOn.filter((other) => other !== worker);
  task.failedOn = [...others, worker];
  if (others.length > 0) return task.failedOn.forEach(acquit);
  const { record } = worker;
  if (record.streak++ === 0) record.firstFailureAtMs = nowMs;
  record.lastFailureAtMs = nowMs;
}

export function noteSuccess(turn: Turn, { task, worker }: Attempt): void {
  acquit(worker);
  for (const other of task.failedOn) {
    const { record } = other;
    if (other === worker || !takesTasks(other) || record.disproved >= record.streak) continue;
    if (++record.disproved < STREAK_TO_PAUSE) continue;
    const message = `worker ${other.id} on ${other.host} is set aside: it failed ${record.disproved} tasks that succeeded elsewhere`;
    turn.effects.notices.push(message);
    chargeSite(turn, other.pilot, { message });
    other.draining = true;
  }
}

/** Whether the worker should leave the tasks that it failed to others, for now. */
export function isDoubted({ state, nowMs }: Turn, worker: Worker): boolean {
  const { trusted, streak, firstFailureAtMs, lastFailureAtMs } = worker.record;
  if (streak < (trusted ? STREAK_TO_PAUSE : 1)) return false;
  const pauseMs = Math.min(MAX_PAUSE_MS, FIRST_PAUSE_MS * 2 ** (streak - 1));
  for (const { record, workers } of state.pilots.values()) {
    if (record.state === 'ending') continue;
    // A pilot that has not started may stay queued for hours, so it is waited for only briefly.
    if (workers.length === 0 && nowMs < firstFailureAtMs + FIRST_PAUSE_MS) return true;
    // Workers that all fail must not wait for each other.
    const canRetry = (other: Worker): boolean =>
      other !== worker && other.record.streak < STREAK_TO_PAUSE && takesTasks(other);
    if (nowMs < lastFailureAtMs + pauseMs && workers.some(canRetry)) return true;
  }
  return false;
}

/** Whether it should take no fresh tasks either. */
export function isPaused(turn: Turn, worker: Worker): boolean {
  return worker.record.streak >= STREAK_TO_PAUSE && isDoubted(turn, worker);
}
