/** These queries read tasks without their attempts. */

import type { Input } from '../../model/input.ts';
import type { TaskOptions } from '../../model/resources.ts';
import type { RunId, StoredTaskState } from '../../model/run.ts';
import { column, Database, jsonColumn, type RowFrom } from '../engine/database.ts';
import { pageLength, type StoreReader, selectRows, selectValue } from './store-reader.ts';

const TASKS_PER_PAGE = 4096;

export type TaskSummary = RowFrom<typeof TASK_SUMMARY>;
const TASK_SUMMARY = {
  task: column('task'),
  position: column('position'),
  id: column<string | null>('id'),
  state: column<StoredTaskState>('state'),
  input: column<Input>('input'),
};

/** Reads the next page of tasks in input order, from one position up to but not including another. */
export function readTasksBetween(store: StoreReader, run: RunId, from: number, to: number): TaskSummary[] {
  const rest = `FROM tasks INDEXED BY tasks_by_position
    WHERE run = ? AND position >= ? AND position < ? ORDER BY position LIMIT ?`;
  const limit = store.read((database) => pageLength(database, run, TASKS_PER_PAGE));
  return selectRows(store, TASK_SUMMARY, rest, run, from, to, limit);
}

/** Reads those of the tasks that come before `end`, in input order. */
export function readTaskSummaries(store: StoreReader, run: RunId, tasks: number[], end: number): TaskSummary[] {
  const rest =
    'FROM tasks WHERE run = ? AND task IN (SELECT value FROM json_each(?)) AND +position < ? ORDER BY +position';
  return selectRows(store, TASK_SUMMARY, rest, run, JSON.stringify(tasks), end);
}

export function isInInput(store: StoreReader, run: RunId, task: number, endPosition: number): boolean {
  const sql = 'SELECT 1 FROM tasks WHERE run = ? AND task = ? AND position < ?';
  return selectValue(store, sql, run, task, endPosition) !== undefined;
}

export function hasTaskIds(store: StoreReader, run: RunId): boolean {
  const sql = 'SELECT 1 FROM tasks WHERE run = ? AND id IS NOT NULL LIMIT 1';
  return selectValue(store, sql, run) !== undefined;
}

/** Without `from`, this finds where the latest reading of the input starts, or undefined if the run has never had a task. */
export function findFirstPosition(store: StoreReader, run: RunId, from = Number.MIN_SAFE_INTEGER): number | undefined {
  const sql = 'SELECT min(position) FROM tasks WHERE run = ? AND position >= ?';
  return Number(selectValue(store, sql, run, from)) || undefined;
}

export function findFirstWaitingPosition(store: StoreReader, run: RunId, from: number, to: number): number | undefined {
  const sql = `SELECT position FROM tasks INDEXED BY tasks_by_position
    WHERE run = ? AND position >= ? AND position < ? AND state = 'waiting' ORDER BY position LIMIT 1`;
  return Number(selectValue(store, sql, run, from, to)) || undefined;
}

/** Gives the task at each of these positions, if it waits and comes before `end`. */
export function findWaitingTasks(
  store: StoreReader,
  run: RunId,
  positions: number[],
  end: number,
): Map<number, number> {
  const rest = `FROM json_each(?) j CROSS JOIN tasks t INDEXED BY tasks_by_position ON t.run = ? AND t.position = j.value
    WHERE t.position < ? AND t.state = 'waiting'`;
  const columns = { position: TASK_SUMMARY.position, task: TASK_SUMMARY.task };
  const rows = selectRows(store, columns, rest, JSON.stringify(positions), run, end);
  return new Map(rows.map(({ position, task }) => [position, task]));
}

/** Gives the positions of those of the tasks that come before `end`. */
export function readPositions(store: StoreReader, run: RunId, tasks: number[], end: number): number[] {
  const rest = 'FROM json_each(?) j CROSS JOIN tasks t ON t.run = ? AND t.task = j.value WHERE t.position < ?';
  return store.read((database) => database.list<number>('t.position', rest, JSON.stringify(tasks), run, end));
}

export function readTaskState(store: StoreReader, run: RunId, task: number): StoredTaskState | undefined {
  return selectRows(store, { state: TASK_SUMMARY.state }, 'FROM tasks WHERE run = ? AND task = ?', run, task)[0]?.state;
}

export function findTaskById(store: StoreReader, run: RunId, id: string): number | undefined {
  const sql = 'SELECT task FROM tasks WHERE run = ? AND id = ? ORDER BY position LIMIT 1';
  return Number(selectValue(store, sql, run, id)) || undefined;
}

export function readTaskInput(store: StoreReader, run: RunId, task: number): Input {
  return String(selectValue(store, 'SELECT input FROM tasks WHERE run = ? AND task = ?', run, task));
}

export type TaskCounters = RowFrom<typeof TASK_COUNTERS>;

const TASK_COUNTERS = {
  task: TASK_SUMMARY.task,
  state: TASK_SUMMARY.state,
  rank: column('rank'),
  attempts: column('attempts'),
  failures: column('failures'),
  losses: column('losses'),
};

/** Reads those of the tasks that come before `end`. */
export function readTaskCounters(store: StoreReader, run: RunId, tasks: number[], end: number): TaskCounters[] {
  const rest = 'FROM json_each(?) j CROSS JOIN tasks t ON t.run = ? AND t.task = j.value WHERE t.position < ?';
  return selectRows(store, TASK_COUNTERS, rest, JSON.stringify(tasks), run, end);
}

export function hasTaskKey(store: StoreReader, run: RunId, key: string): boolean {
  return selectValue(store, 'SELECT 1 FROM task_keys WHERE run = ? AND key = ?', run, key) !== undefined;
}

export function hasTaskOptions(store: StoreReader, run: RunId): boolean {
  const sql = 'SELECT 1 FROM tasks WHERE run = ? AND coalesce(terms, id, affinity) IS NOT NULL LIMIT 1';
  return selectValue(store, sql, run) !== undefined;
}

export function countAddedTasks(store: StoreReader, run: RunId): number {
  return Number(selectValue(store, 'SELECT count(*) FROM added_tasks WHERE run = ?', run));
}

/** Reads tasks as an input would list them. */
export function readAsInput(
  database: Database,
  run: RunId,
  tasks: number[],
): { input: Input; taskOptions: TaskOptions }[] {
  const columns = {
    input: column<Input>('ifnull((SELECT input FROM relisted r WHERE r.run = t.run AND r.task = t.task), t.input)'),
    taskOptions: jsonColumn<TaskOptions>(
      "json_patch(ifnull(t.terms, '{}'), json_object('id', t.id, 'affinity', json(t.affinity)))",
    ),
  };
  const rest = 'FROM json_each(?) j CROSS JOIN tasks t ON t.run = ? AND t.task = j.value ORDER BY j.key';
  return database.rows(columns, rest, JSON.stringify(tasks), run);
}
