/** These queries read tasks without their attempts. */
import type { Input } from '../../model/input.ts';
import type { RunId, StoredTaskState } from '../../model/run.ts';
import { column, type RowFrom } from '../engine/database.ts';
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
