/** The bookkeeping of attempts. Every way in which one begins or ends passes through here. */
import { type AttemptId, emptyOutcome, type Outcome, type Verdict } from '../model/attempt.ts';
import { invariant } from '../model/errors.ts';
import type { StoredTaskState } from '../model/run.ts';
import type { Turn } from './events.ts';
import { enqueue, relocate } from './lines.ts';
import { charge, weightOf } from './resources.ts';
import { type Attempt, type Lane, NONE, type Task, type Worker } from './state.ts';

/** A task lost this often runs alone on a worker, and fails if that one vanishes too. */
export const LOSSES_BEFORE_ALONE = 2;

export function hold(
  turn: Turn,
  worker: Worker,
  task: Task,
  attemptId: AttemptId,
  number: number,
  fresh: boolean,
  lane: Lane | null = null,
): Attempt {
  invariant(!task.settled, () => `task ${task.task} has an outcome, yet was given to ${worker.id}`);
  const attempt: Attempt = {
    attemptId,
    task,
    number,
    worker,
    needs: task.needs,
    overtook: false,
    lane,
    stored: false,
    checkpointed: false,
    slot: null,
    startedAtMs: null,
    onFreshWorker: fresh,
    givenUp: false,
  };
  turn.state.attempts.set(attemptId, attempt);
  worker.held.set(attemptId, attempt);
  worker.heldOf.set(task.run, (worker.heldOf.get(task.run) ?? 0) + 1);
  worker.quota--;
  worker.lastLine = task.line;
  charge(attempt, 1);
  if (lane) lane.held++;
  if (worker.held.size > worker.slots) turn.state.stocked.add(worker);
  worker.alone ||= task.losses >= LOSSES_BEFORE_ALONE;
  task.live = task.live.length === 0 ? [attempt] : [...task.live, attempt];
  task.run.liveAttempts++;
  return attempt;
}

export function storeAssignment({ effects }: Turn, attempt: Attempt): void {
  const { attemptId, task, number, worker } = attempt;
  if (attempt.stored || attempt.givenUp) return;
  attempt.stored = true;
  effects.changes.assigned.push({ attemptId, run: task.run.id, task: task.task, attempt: number, worker: worker.id });
}

export function release({ state, nowMs }: Turn, attempt: Attempt): void {
  const { worker, task, attemptId } = attempt;
  state.attempts.delete(attemptId);
  if (!worker.held.delete(attemptId)) return;
  charge(attempt, -1);
  const others = (worker.heldOf.get(task.run) ?? 0) - 1;
  if (others > 0) worker.heldOf.set(task.run, others);
  else worker.heldOf.delete(task.run);
  if (attempt.lane) attempt.lane.held--;
  task.live = task.live.length === 1 ? NONE : task.live.filter((other) => other !== attempt);
  task.run.liveAttempts--;
  if (!worker.lost) state.roomy.add(worker);
  if (worker.held.size > 0) return;
  worker.idleSinceMs = nowMs;
  worker.alone = false;
}

/** Records an attempt, with the state in which it leaves its task. */
export function record(turn: Turn, attempt: Attempt, verdict: Verdict, outcome: Outcome, state: StoredTaskState): void {
  const { task } = attempt;
  const { run, attempts, failures, losses } = task;
  turn.effects.changes.attempts.push({
    attemptId: attempt.attemptId,
    run: run.id,
    task: task.task,
    attempt: attempt.number,
    worker: attempt.worker.id,
    wasStored: attempt.stored,
    site: attempt.worker.pilot.record.site,
    slot: attempt.slot,
    startedAtMs: attempt.startedAtMs,
    weight: weightOf(attempt),
    verdict,
    outcome,
    leaves: task.settled ? null : { state, attempts, failures, losses },
    unconfirmed: !task.confirmed,
  });
  if (!task.settled && state !== 'waiting') settle(task, state, undefined);
}

function settle(task: Task, state: StoredTaskState, blame: string | undefined): void {
  const { run } = task;
  task.settled = true;
  run.tasks.delete(task.task);
  if (task.unmet > 0) run.blockedCount--;
  if (state === 'failed') run.newFailures++;
  if (run.dependants) run.newlySettled.push({ task: task.task, isDone: state === 'done', blame });
}

/** Ends a task that is in no queue and on no worker. */
export function settleUnrun(turn: Turn, task: Task, state: 'failed' | 'skipped', error: string, blame?: string): void {
  const { run, attempts, failures, losses } = task;
  turn.effects.changes.attempts.push({
    attemptId: turn.state.nextAttemptId++,
    run: run.id,
    task: task.task,
    attempt: 0,
    worker: '',
    wasStored: false,
    site: '',
    slot: null,
    startedAtMs: null,
    weight: 1,
    verdict: state,
    outcome: emptyOutcome(error, false),
    leaves: { state, attempts, failures, losses },
    unconfirmed: false,
  });
  settle(task, state, blame);
}

/** Puts a task that has no outcome and no live attempt back at the front, or to wait until `dueAtMs`. */
export function requeue(task: Task, dueAtMs?: number): void {
  const { run } = task;
  if (task.settled || task.live.length > 0) return;
  // If it is in today's input at all, it is still to be loaded from the store.
  if (!task.confirmed) return void run.tasks.delete(task.task);
  relocate(task);
  if (dueAtMs === undefined) return enqueue(task, 'front');
  run.delayed.push({ task, dueAtMs });
  task.line.delayed++;
  task.line.latest = task;
}

/** Ends an attempt whose worker cannot be asked. If `suspect`, the task may be what made the worker vanish. */
export function giveUpAttempt(turn: Turn, attempt: Attempt, reason: string, suspect: boolean): void {
  const { task, worker } = attempt;
  const guilty = suspect && !task.settled && task.losses >= LOSSES_BEFORE_ALONE;
  release(turn, attempt);
  attempt.givenUp = true;
  turn.state.attempts.set(attempt.attemptId, attempt);
  worker.late.push(attempt.attemptId);
  if (suspect) task.losses++;
  const error = guilty
    ? `its worker vanished ${task.losses} times, the last with this task alone on it (${reason})`
    : `lost with worker ${worker.id}: ${reason}`;
  const outcome = emptyOutcome(error, !guilty);
  outcome.seconds = (turn.nowMs - (attempt.startedAtMs ?? turn.nowMs)) / 1000;
  record(turn, attempt, guilty ? 'failed' : 'lost', outcome, guilty && task.live.length === 0 ? 'failed' : 'waiting');
  requeue(task);
}

/** Forgets an attempt that never started, so that it does not count as one. */
export function takeBack(turn: Turn, attempt: Attempt): void {
  release(turn, attempt);
  if (attempt.givenUp) return;
  attempt.worker.quota++;
  if (attempt.stored) turn.effects.changes.unassigned.push({ run: attempt.task.run.id, attemptId: attempt.attemptId });
  if (attempt.task.attempts === attempt.number) attempt.task.attempts--;
  requeue(attempt.task);
}
