/** The queries by which tasks are chosen. Each answer is a page of bounded size. */
import type { Input } from '../model/input.ts';
import type { RunId, StoredTaskState } from '../model/run.ts';
import type { Columns } from './database.ts';
import { PLACES, type Pool, pageLength, RESULT, type Result } from './queries.ts';

const TASKS_PER_PAGE = 4096;
const RESULTS_PER_PAGE = 256;

export interface ListedTask {
  task: number;
  position: number;
  id: string | null;
  state: StoredTaskState;
  input: Input;
}

const LISTED: Columns<ListedTask> = { task: 'task', position: 'position', id: 'id', state: 'state', input: 'input' };

/** The next tasks in input order, from one position up to but not including another. */
export function listedBetween(pool: Pool, run: RunId, from: number, to: number): ListedTask[] {
  const rest = `FROM tasks INDEXED BY tasks_by_position
    WHERE run = ? AND position >= ? AND position < ? ORDER BY position LIMIT ?`;
  return pool.read((database) => database.rows(LISTED, rest, run, from, to, pageLength(database, run, TASKS_PER_PAGE)));
}

/** Whether the run has a task of this number that has not dropped out of its input. */
export function isListed(pool: Pool, run: RunId, task: number, listedTo: number): boolean {
  const sql = 'SELECT 1 FROM tasks WHERE run = ? AND task = ? AND position < ?';
  return pool.read((database) => database.value(sql, run, task, listedTo)) !== undefined;
}

export function hasIds(pool: Pool, run: RunId): boolean {
  const sql = 'SELECT 1 FROM tasks WHERE run = ? AND id IS NOT NULL LIMIT 1';
  return pool.read((database) => database.value(sql, run)) !== undefined;
}

/** Pages of these tasks in the order given, each with any outcome. */
export function* resultsOfTasks(pool: Pool, run: RunId, tasks: number[]): Generator<Result[]> {
  const rest = `FROM json_each(?2) j CROSS JOIN tasks t ON t.run = ?1 AND t.task = j.value
    LEFT JOIN attempts a ON a.id = t.last_attempt AND t.state != 'waiting' ${PLACES} ORDER BY j.key`;
  const length = pool.read((database) => pageLength(database, run, RESULTS_PER_PAGE, true));
  for (let from = 0; from < tasks.length; from += length)
    yield pool.read((database) => database.rows(RESULT, rest, run, JSON.stringify(tasks.slice(from, from + length))));
}

/** The last successes of those of these tasks that have been reopened, for as long as no task has succeeded since. */
export function replacedResults(pool: Pool, run: RunId, tasks: number[]): Map<number, Result> {
  const rest = `FROM json_each(?2) j CROSS JOIN replaced r ON r.run = ?1 AND r.task = j.value
    CROSS JOIN tasks t ON t.run = ?1 AND t.task = r.task CROSS JOIN attempts a ON a.id = r.attempt ${PLACES}`;
  const results =
    tasks.length > 0 ? pool.read((database) => database.rows(RESULT, rest, run, JSON.stringify(tasks))) : [];
  return new Map(results.map((result) => [result.task, { ...result, state: 'done', final: 1 }]));
}
