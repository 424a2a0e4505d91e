/** A task waits until all that it comes after are done, and is skipped if one of them fails. Each edge is looked at once. */
import { printable } from '../model/bytes.ts';
import type { OpenTask } from '../model/run.ts';
import { settleWithoutAttempt } from './attempt-lifecycle.ts';
import { countQueuedInRun, enqueue } from './dispatch/task-queue.ts';
import type { Turn } from './events.ts';
import type { Run, Task } from './state.ts';

const quoted = (id: string): string => `"${printable(id)}"`;

function skip(turn: Turn, task: Task, id: string, why: string, blame = id): void {
  if (!task.settled) settleWithoutAttempt(turn, task, 'skipped', `it comes after ${quoted(id)}, which ${why}`, blame);
}

export function awaitParents(turn: Turn, task: Task, parents: NonNullable<OpenTask['parents']>): void {
  const dependants = (task.run.dependants ??= new Map());
  for (const { id, task: parent, state } of parents) {
    if (parent === null) return skip(turn, task, id, 'is missing: the input was cut off');
    if (state !== 'waiting') return skip(turn, task, id, state === 'failed' ? 'failed' : 'was skipped');
    if (task.unmet++ === 0) task.run.blockedCount++;
    if (!dependants.get(parent)?.tasks.push(task)) dependants.set(parent, { id, tasks: [task] });
  }
}

function unblock(task: Task): void {
  task.run.blockedCount--;
  enqueue(task, 'back');
}

export function releaseDependants(turn: Turn): void {
  for (const run of turn.state.runs.values()) {
    // Skipping adds to the list while it is gone through.
    for (const { task: parent, isDone, blame } of run.newlySettled) {
      const { id = '', tasks = [] } = run.dependants?.get(parent) ?? {};
      run.dependants?.delete(parent);
      for (const task of tasks) {
        if (blame !== undefined) skip(turn, task, id, `was skipped because of ${quoted(blame)}`, blame);
        else if (!isDone) skip(turn, task, id, 'failed');
        else if (--task.unmet === 0 && !task.settled) unblock(task);
      }
    }
    run.newlySettled.length = 0;
    if (isDeadlocked(run)) breakDeadlock(turn, run);
  }
}

function isDeadlocked(run: Run): boolean {
  const { isFullyLoaded, dependants, liveCount: liveAttempts, delayed, stopping } = run;
  return (
    isFullyLoaded &&
    !stopping &&
    Boolean(dependants?.size) &&
    liveAttempts + delayed.length + countQueuedInRun(run) === 0
  );
}

/** An input that was cut off leaves some tasks as they were listed before, and the two graphs may not agree. */
function breakDeadlock(turn: Turn, { dependants }: Run): void {
  for (const { id, tasks } of dependants?.values() ?? [])
    for (const task of tasks) skip(turn, task, id, 'can never start');
  dependants?.clear();
}
