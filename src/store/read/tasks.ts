/** The queries by which tasks are chosen. Each answer is a page of bounded size. */
import type { Input } from '../../model/input.ts';
import type { RunId, StoredTaskState } from '../../model/run.ts';
import type { Columns } from '../engine/database.ts';
import { pageLength, type StoreReader } from './store-reader.ts';

const TASKS_PER_PAGE = 4096;

export interface TaskSummary {
  task: number;
  position: number;
  id: string | null;
  state: StoredTaskState;
  input: Input;
}

const TASK_SUMMARY: Columns<TaskSummary> = {
  task: 'task',
  position: 'position',
  id: 'id',
  state: 'state',
  input: 'input',
};

/** The next tasks in input order, from one position up to but not including another. */
export function readTasksBetween(pool: StoreReader, run: RunId, from: number, to: number): TaskSummary[] {
  const rest = `FROM tasks INDEXED BY tasks_by_position
    WHERE run = ? AND position >= ? AND position < ? ORDER BY position LIMIT ?`;
  return pool.read((database) =>
    database.rows(TASK_SUMMARY, rest, run, from, to, pageLength(database, run, TASKS_PER_PAGE)),
  );
}

/** Whether the run has a task of this number that has not dropped out of its input. */
export function isInInput(pool: StoreReader, run: RunId, task: number, listedTo: number): boolean {
  const sql = 'SELECT 1 FROM tasks WHERE run = ? AND task = ? AND position < ?';
  return pool.read((database) => database.value(sql, run, task, listedTo)) !== undefined;
}

export function hasTaskIds(pool: StoreReader, run: RunId): boolean {
  const sql = 'SELECT 1 FROM tasks WHERE run = ? AND id IS NOT NULL LIMIT 1';
  return pool.read((database) => database.value(sql, run)) !== undefined;
}

/** Where the latest listing starts. Undefined if the run has never had a task. */
export function findFirstPosition(pool: StoreReader, run: RunId, from = Number.MIN_SAFE_INTEGER): number | undefined {
  const sql = 'SELECT min(position) FROM tasks WHERE run = ? AND position >= ?';
  return Number(pool.read((database) => database.value(sql, run, from))) || undefined;
}

export function findFirstWaitingPosition(pool: StoreReader, run: RunId, from: number, to: number): number | undefined {
  const sql = `SELECT position FROM tasks INDEXED BY tasks_by_position
    WHERE run = ? AND position >= ? AND position < ? AND state = 'waiting' ORDER BY position LIMIT 1`;
  return Number(pool.read((database) => database.value(sql, run, from, to))) || undefined;
}

export function readTaskState(pool: StoreReader, run: RunId, task: number): StoredTaskState | undefined {
  type Row = { state: StoredTaskState };
  const rest = 'FROM tasks WHERE run = ? AND task = ?';
  return pool.read((database) => database.rows<Row>({ state: 'state' }, rest, run, task))[0]?.state;
}

export function findTaskById(pool: StoreReader, run: RunId, id: string): number | undefined {
  const sql = 'SELECT task FROM tasks WHERE run = ? AND id = ? ORDER BY position LIMIT 1';
  return Number(pool.read((database) => database.value(sql, run, id))) || undefined;
}

export function readTaskInput(pool: StoreReader, run: RunId, task: number): Input {
  return String(
    pool.read((database) => database.value('SELECT input FROM tasks WHERE run = ? AND task = ?', run, task)),
  );
}
