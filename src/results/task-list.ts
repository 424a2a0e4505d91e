/** Lists a run's tasks as they stand, for `drover tasks`. It reads only the store, and so works from any host that sees that. */

import type { Choice } from '../model/choice.ts';
import type { Notify } from '../model/context.ts';
import type { Input } from '../model/input.ts';
import { untag } from '../model/input.ts';
import { SECOND_MS } from '../model/units.ts';
import type { TaskState } from '../model/views.ts';
import { Chain } from '../store/chain.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { readRunningAttempts } from '../store/read/attempts.ts';
import type { StoredResult } from '../store/read/results.ts';
import { readTaskResults } from '../store/read/results.ts';
import type { StoredRun } from '../store/read/runs.ts';
import type { StoreReader } from '../store/read/store-reader.ts';
import { selectTasks } from './select-tasks.ts';
import { resolveTaskState } from './status.ts';

/** `input` is JSON text. A running task has the worker and the time so far of its attempt. */
export interface ListedTask {
  run: string;
  task: number;
  state: TaskState;
  input: Input;
  attempts: number;
  worker: string | null;
  startedAt: string | null;
  seconds: number | null;
  error: string | null;
}

/** Yields pages of the chosen tasks in input order. */
export function* listTasks(
  store: StoreReader,
  run: StoredRun,
  choice: Choice,
  notify?: Notify,
): Generator<ListedTask[]> {
  const assignments =
    (findLiveOwner(store.folder) ?? Chain.findActive(store.folder)) ? readRunningAttempts(store, run.id) : [];
  // The first attempt of a task that has speculative copies stands for it.
  const running = new Map(assignments.toReversed().map((assignment) => [assignment.task, assignment]));
  const describe = (row: StoredResult): ListedTask => {
    const { task, input, error } = row;
    const attempt = row.state === 'waiting' ? running.get(task) : undefined;
    const { worker, startedAtMs } = attempt ?? row;
    return {
      run: run.name,
      task,
      state: resolveTaskState(run, row.state, attempt !== undefined),
      input: untag(input),
      attempts: attempt?.attempt ?? row.attempts,
      worker,
      startedAt: startedAtMs === null ? null : new Date(startedAtMs).toISOString(),
      seconds: attempt ? Math.max(0, Date.now() - (startedAtMs ?? Infinity)) / SECOND_MS : row.seconds,
      error,
    };
  };
  for (const tasks of selectTasks(store, run, choice, notify))
    for (const page of readTaskResults(store, run.id, tasks)) yield page.map(describe);
}

/** The input goes in as it is stored, so that no number is rounded. */
export function formatListedTask({ input, ...fields }: ListedTask): string {
  return `${JSON.stringify(fields).slice(0, -1)},"input":${input}}`;
}
