/** A task that comes after unfinished ones waits in the store. The scheduler counts such tasks, and takes them in once they are free. */
import type { ReleasedTasks, SettledTask } from '../model/run.ts';
import { settleWithoutAttempt } from './attempt-lifecycle.ts';
import { createTask } from './dispatch/task-queue.ts';
import type { Turn } from './events.ts';
import { queueNewTask } from './runs.ts';
import type { Run } from './state.ts';

/**
 * Says what follows from the outcomes of these tasks, or gives undefined if the run has no blocked task. It is asked in
 * the middle of a step, so that a task competes for the very slot that its last dependency has freed.
 */
export type ReleaseQuery = (run: Run, settled: SettledTask[]) => ReleasedTasks | undefined;

export function releaseBlockedTasks(turn: Turn, query: ReleaseQuery): void {
  for (const run of turn.state.runs.values()) {
    const released = query(run, run.newlySettled);
    if (!released) continue;
    for (const open of released.ready) queueNewTask(run, open);
    for (const open of released.skipped) settleWithoutAttempt(turn, createTask(run, open, true), 'skipped', open.error);
    run.backlog = Math.max(0, run.backlog - released.ready.length - released.skipped.length);
    run.blockedCount = released.blockedCount;
    // The store has itself followed the edges of the tasks that it skipped.
    run.newlySettled = [];
  }
}
