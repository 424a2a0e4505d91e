/**
 * A withdrawn task ends as skipped. One that waits here is withdrawn at once. One that a worker holds is asked for, and
 * the worker's next word of it decides: it is handed back, or it has started.
 */
import { CANCELLED } from '../model/attempt.ts';
import { groupBy } from '../model/maps.ts';
import { answerWithdrawal, giveUpAttempt, settleWithdrawn } from './attempt-lifecycle.ts';
import { dequeueAll } from './dispatch/task-queue.ts';
import { type EventOf, sendOrder, type Turn } from './events.ts';
import { killAttempts } from './runs.ts';
import type { Attempt, Task, Worker } from './state.ts';

export function onTasksWithdrawn(turn: Turn, { run: id, tasks, kill }: EventOf<'tasksWithdrawn'>): void {
  const run = turn.state.runs.get(id);
  const waiting = new Set<Task>();
  const attempts: Attempt[] = [];
  for (const number of tasks) {
    const task = run?.tasks.get(number);
    // The answer to the earlier request serves for this one too.
    if (task?.withdrawal === 'kill' || (task?.withdrawal && !kill)) continue;
    if (!task || (!kill && (task.hasStarted || task.live.some(({ worker }) => !worker.connected)))) {
      turn.effects.withdrawals.push({ run: id, task: number, answer: 'refused' });
      continue;
    }
    task.withdrawal = kill ? 'kill' : 'ifUnstarted';
    if (task.live.length === 0) waiting.add(task);
    attempts.push(...task.live);
  }
  if (run) dequeueAll(run, waiting);
  for (const task of waiting) settleWithdrawn(turn, task);
  for (const [worker, held] of groupBy(attempts, (attempt) => attempt.worker)) {
    if (worker.connected) stopAttempts(turn, held, CANCELLED);
    else abandonWithdrawals(turn, worker);
  }
}

/** An attempt is killed only once it is known to have started, since a kill stops whichever call of its batch is running. */
export function stopAttempts(turn: Turn, attempts: readonly Attempt[], reason: string): void {
  const unstarted = attempts.filter(({ startedAtMs }) => startedAtMs === null);
  for (const [worker, held] of groupBy(unstarted, (attempt) => attempt.worker))
    sendOrder(turn, worker, { kind: 'withdraw', attemptIds: held.map(({ attemptId }) => attemptId) });
  killAttempts(
    turn,
    attempts.filter(({ startedAtMs }) => startedAtMs !== null),
    reason,
  );
}

/** A worker that is away cannot answer. It is told to kill the attempts that are given up here when it comes back. */
export function abandonWithdrawals(turn: Turn, worker: Worker): void {
  for (const attempt of worker.assigned.values()) {
    if (attempt.task.withdrawal === 'kill') giveUpAttempt(turn, attempt, CANCELLED, false);
    else answerWithdrawal(turn, attempt.task, 'refused');
  }
}
