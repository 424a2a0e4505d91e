/** Every attempt begins and ends through these functions, which keep the counters and indexes in step. */
import {
  type AttemptId,
  buildUnassignedEnd,
  CANCELLED,
  emptyOutcome,
  type Outcome,
  type Verdict,
} from '../model/attempt.ts';
import { invariant } from '../model/errors.ts';
import type { StoredTaskState } from '../model/run.ts';
import { chargeResources, countSlotsUsed } from './dispatch/packing.ts';
import { enqueue, reclassify } from './dispatch/task-queue.ts';
import type { Turn, WithdrawalAnswer } from './events.ts';
import { type AffinitySlot, type Attempt, NONE, type Task, type Worker } from './state.ts';

/** A task lost this often runs alone on a worker, and fails if that one vanishes too. */
export const LOSSES_BEFORE_EXCLUSIVE = 2;

export function beginAttempt(
  turn: Turn,
  worker: Worker,
  task: Task,
  attemptId: AttemptId,
  number: number,
  hadFullWalltime: boolean,
  affinitySlot: AffinitySlot | null = null,
): Attempt {
  invariant(!task.settled, () => `task ${task.task} has an outcome, yet was given to ${worker.id}`);
  const attempt: Attempt = {
    attemptId,
    task,
    number,
    worker,
    resources: task.resources,
    isBackfill: false,
    affinitySlot,
    stored: false,
    checkpointed: false,
    slot: null,
    startedAtMs: null,
    hadFullWalltime,
    givenUp: false,
  };
  turn.state.attempts.set(attemptId, attempt);
  worker.assigned.set(attemptId, attempt);
  worker.assignedByRun.set(task.run, (worker.assignedByRun.get(task.run) ?? 0) + 1);
  worker.taskQuota--;
  worker.lastQueue = task.queue;
  chargeResources(attempt, 1);
  if (affinitySlot) affinitySlot.assignedCount++;
  if (worker.assigned.size > worker.slots) turn.state.withPrefetched.add(worker);
  worker.isExclusive ||= task.losses >= LOSSES_BEFORE_EXCLUSIVE;
  task.live = task.live.length === 0 ? [attempt] : [...task.live, attempt];
  task.run.liveCount++;
  return attempt;
}

export function storeAssignment({ effects }: Turn, attempt: Attempt): void {
  const { attemptId, task, number, worker, startedAtMs } = attempt;
  if (attempt.givenUp || task.unloadedBecause !== null) return;
  attempt.stored = true;
  effects.changes.assigned.push({
    attemptId,
    run: task.run.id,
    task: task.task,
    attempt: number,
    worker: worker.id,
    startedAtMs,
  });
}

export function releaseAttempt({ state, nowMs }: Turn, attempt: Attempt): void {
  const { worker, task, attemptId } = attempt;
  state.attempts.delete(attemptId);
  if (!worker.assigned.has(attemptId)) return;
  worker.assigned.delete(attemptId);
  chargeResources(attempt, -1);
  const others = (worker.assignedByRun.get(task.run) ?? 0) - 1;
  if (others > 0) worker.assignedByRun.set(task.run, others);
  else worker.assignedByRun.delete(task.run);
  if (attempt.affinitySlot) attempt.affinitySlot.assignedCount--;
  task.live = task.live.length === 1 ? NONE : task.live.filter((other) => other !== attempt);
  task.run.liveCount--;
  if (!worker.lost) state.withFreeSlots.add(worker);
  if (worker.assigned.size > 0) return;
  worker.idleSinceMs = nowMs;
  worker.isExclusive = false;
}

/** `state` is the state in which the attempt leaves its task. */
export function recordAttempt(
  turn: Turn,
  attempt: Attempt,
  verdict: Verdict,
  outcome: Outcome,
  state: StoredTaskState,
): void {
  const { task } = attempt;
  const { run, attempts, failures, losses } = task;
  noteStarted(turn, task);
  turn.effects.changes.attempts.push({
    attemptId: attempt.attemptId,
    run: run.id,
    task: task.task,
    rank: task.rank,
    attempt: attempt.number,
    worker: attempt.worker.id,
    wasStored: attempt.stored,
    site: attempt.worker.pilot.info.site,
    slot: attempt.slot,
    startedAtMs: attempt.startedAtMs,
    weight: countSlotsUsed(attempt),
    verdict,
    outcome,
    leaves: task.settled ? null : { state, attempts, failures, losses },
    unconfirmed: !task.confirmed,
  });
  if (!task.settled && state !== 'waiting') settleTask(turn, task, state);
}

export function noteStarted(turn: Turn, task: Task): void {
  task.hasStarted = true;
  if (task.withdrawal === 'ifUnstarted') answerWithdrawal(turn, task, 'refused');
}

/** This does nothing for a task that is not being withdrawn. */
export function answerWithdrawal({ effects }: Turn, task: Task, answer: WithdrawalAnswer): void {
  if (task.withdrawal) effects.withdrawals.push({ run: task.run.id, task: task.task, answer });
  task.withdrawal = null;
}

/** The task must be in no queue and on no worker. */
export function settleWithdrawn(turn: Turn, task: Task): void {
  answerWithdrawal(turn, task, task.hasStarted ? 'killed' : 'unstarted');
  settleWithoutAttempt(turn, task, 'skipped', CANCELLED);
}

function settleTask(turn: Turn, task: Task, state: StoredTaskState): void {
  const { run } = task;
  answerWithdrawal(turn, task, 'refused');
  task.settled = true;
  run.tasks.delete(task.task);
  if (state === 'failed') run.newFailures++;
  if (run.blockedCount > 0) run.newlySettled.push({ task: task.task, state });
}

/** The task must be in no queue and on no worker. */
export function settleWithoutAttempt(turn: Turn, task: Task, state: 'failed' | 'skipped', error: string): void {
  const { run, attempts, failures, losses } = task;
  const ids = { attemptId: turn.state.nextAttemptId++, run: run.id, task: task.task, rank: task.rank };
  turn.effects.changes.attempts.push(buildUnassignedEnd(ids, { state, attempts, failures, losses }, error));
  settleTask(turn, task, state);
}

/** A task with no outcome and no live attempt goes to the front of its queue, or waits until `dueAtMs`, or is withdrawn. */
export function requeue(turn: Turn, task: Task, dueAtMs?: number): void {
  const { run } = task;
  if (task.settled || task.live.length > 0) return;
  if (task.withdrawal) return settleWithdrawn(turn, task);
  // If the task is in the present input at all, it is still to be loaded from the store.
  if (!task.confirmed) {
    run.tasks.delete(task.task);
    return;
  }
  reclassify(task);
  if (dueAtMs === undefined) return enqueue(task, 'front');
  run.delayed.push({ task, dueAtMs });
  task.queue.delayed++;
  task.queue.latest = task;
}

/** This ends an attempt whose worker cannot be asked. If `suspect`, the task may have made the worker vanish. */
export function giveUpAttempt(turn: Turn, attempt: Attempt, reason: string, suspect: boolean): void {
  const { task, worker } = attempt;
  const isAtFault = suspect && !task.settled && task.losses >= LOSSES_BEFORE_EXCLUSIVE;
  releaseAttempt(turn, attempt);
  attempt.givenUp = true;
  turn.state.attempts.set(attempt.attemptId, attempt);
  worker.lostAttemptIds.push(attempt.attemptId);
  if (suspect) task.losses++;
  const error = isAtFault
    ? `its worker vanished ${task.losses} times, the last with this task alone on it (${reason})`
    : `lost with worker ${worker.id}: ${reason}`;
  const outcome = emptyOutcome(error, !isAtFault);
  outcome.seconds = (turn.nowMs - (attempt.startedAtMs ?? turn.nowMs)) / 1000;
  const state = isAtFault && task.live.length === 0 ? 'failed' : 'waiting';
  recordAttempt(turn, attempt, isAtFault ? 'failed' : 'lost', outcome, state);
  requeue(turn, task);
}

/** An attempt that never started is forgotten, so that it does not count as one. */
export function forgetAttempt(turn: Turn, attempt: Attempt): void {
  releaseAttempt(turn, attempt);
  if (attempt.givenUp) return;
  attempt.worker.taskQuota++;
  if (attempt.stored) turn.effects.changes.unassigned.push({ run: attempt.task.run.id, attemptId: attempt.attemptId });
  if (attempt.task.attempts === attempt.number) attempt.task.attempts--;
  requeue(turn, attempt.task);
}
