/** Finds the tasks that match the dashboard's filters, in input order. */

import { setImmediate } from 'node:timers/promises';
import { OTHER_FAILURES } from '../model/statistics.ts';
import { createTaskFilter, parseSearchText } from '../model/task-query.ts';
import type { TaskPage, TaskQuery, TaskRow } from '../model/views.ts';
import { formatInput } from '../results/input-label.ts';
import { wasStopped } from '../results/status.ts';
import { readTask, type StoredResult, searchTasks, type TaskSearch } from '../store/read/results.ts';
import { ROWS_PER_STEP } from '../store/read/store-reader.ts';
import { findFirstPosition } from '../store/read/tasks.ts';
import { readStatistics } from '../store/statistics.ts';
import type { Observation } from './observation.ts';
import { buildTaskRow } from './task-views.ts';

/** Yields pages of the tasks that SQL cannot rule out. */
function* readCandidates({ store, run }: Observation, query: TaskQuery, limit: number): Generator<StoredResult[]> {
  // The cancelled tasks of a run that was stopped are stored in two states.
  const state =
    query.state === 'running' ? 'waiting' : query.state === 'cancelled' && wasStopped(run) ? undefined : query.state;
  const search: TaskSearch = { state, ...parseSearchText(query) };
  for (let from = findFirstPosition(store, run.id); from !== undefined && from < run.endPosition; ) {
    const to = Math.min(run.endPosition, from + ROWS_PER_STEP);
    const page = searchTasks(store, run.id, from, to, search, limit);
    yield page;
    const last = page.at(-1);
    // The positions of different readings of the input lie far apart.
    from = last ? last.position + 1 : findFirstPosition(store, run.id, to);
  }
}

function* readRunning({ store, run, runningTasks }: Observation): Generator<StoredResult[]> {
  for (const task of [...runningTasks.keys()].toSorted((a, b) => a - b)) {
    const row = readTask(store, run.id, task);
    if (row) yield [row];
  }
}

async function* matchTasks(seen: Observation, query: TaskQuery, pageLength: number): AsyncGenerator<TaskRow> {
  const { store, run } = seen;
  const { failure } = query;
  const state = failure === undefined ? query.state : 'failed';
  if (run.total === 0 || (state === 'cancelled' && !wasStopped(run) && run.cancelled === 0)) return;
  const listedFailures = failure === OTHER_FAILURES ? readStatistics(store, run).failures : [];
  const matches = createTaskFilter({ ...query, state }, listedFailures);
  const pages = state === 'running' ? readRunning(seen) : readCandidates(seen, { ...query, state }, pageLength);
  for (const page of pages) {
    for (const candidate of page) {
      const row = buildTaskRow(seen, candidate);
      if (matches(row, formatInput(candidate.input, run.spec.shape))) yield row;
    }
    await setImmediate();
  }
}

export async function findTasks(seen: Observation, query: TaskQuery, limit: number): Promise<TaskPage> {
  const { from = 0 } = query;
  const tasks: TaskRow[] = [];
  let matched = 0;
  for await (const row of matchTasks(seen, query, limit + 1)) {
    if (tasks.length === limit) return { tasks, next: from + limit };
    matched++;
    if (matched > from) tasks.push(row);
  }
  return { tasks, next: null };
}

/** Finds the numbers of all the tasks in the group of failures with this key. */
export async function findFailedTasks(seen: Observation, failure: string): Promise<number[]> {
  const numbers: number[] = [];
  for await (const { task } of matchTasks(seen, { failure }, ROWS_PER_STEP)) numbers.push(task);
  return numbers;
}
