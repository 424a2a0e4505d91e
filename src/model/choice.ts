/** Which of a run's tasks a command is about. A choice is plain JSON, so that it can be sent to a standing pool. */
import type { TaskState } from './views.ts';

/** A task is chosen if it meets every part that is not empty. */
export interface Choice {
  /** Each `--task` as it was typed: numbers, ranges, ids and keys, with commas between them. Any one may match. */
  tasks: string[];
  /** Every one of these must match. */
  where: { column: string; value: string }[];
  /** Any one of these may match. */
  states: TaskState[];
  /** If true, a task must have a result that was kept across a change. */
  outdated?: boolean;
}

export function isEveryTask({ tasks, where, states, outdated }: Choice): boolean {
  return tasks.length + where.length + states.length === 0 && !outdated;
}
