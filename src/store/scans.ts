/** Queries that go through many rows. Each takes one bounded step, so that its caller can let others have a turn. */
import type { Ticket, Verdict } from '../model/attempt.ts';
import type { Input } from '../model/input.ts';
import type { RunId, StoredTaskState } from '../model/run.ts';
import type { Terms } from '../model/wants.ts';
import type { Columns } from './database.ts';
import { PLACES, type Pool, pageLength, RESULT, type Result } from './queries.ts';

export const ROWS_PER_STEP = 50_000;

export function lastAttemptOf(pool: Pool): number {
  return Number(pool.read((database) => database.value('SELECT max(id) FROM attempts')));
}

/** The attempts that started in one slot within one column of a timeline. `task` and `verdict` are of one of them. */
export interface Cell {
  worker: string;
  slot: number;
  fromMs: number;
  toMs: number;
  count: number;
  bad: number;
  task: number;
  verdict: Verdict;
}

const CELL: Columns<Cell> = {
  worker: 'worker',
  slot: 'ifnull(slot, 1)',
  fromMs: 'min(started_at)',
  toMs: 'max(started_at + 1000 * seconds)',
  count: 'count(*)',
  bad: "total(verdict NOT IN ('done', 'suspended'))",
  task: 'task',
  verdict: 'verdict',
};

export function cellsAfter(
  pool: Pool,
  run: RunId,
  id: number,
  workers: string[],
  [fromMs, toMs, columnMs]: number[],
): Cell[] {
  const rest = `FROM attempts WHERE id > ?1 AND id <= ?1 + ${ROWS_PER_STEP} AND run = ?2 AND started_at <= ?4
    AND started_at + 1000 * seconds >= ?3 AND worker IN (SELECT value FROM json_each(?6))
    GROUP BY CAST((started_at - ?3) / ?5 AS INTEGER), slot, worker`;
  return pool.read((database) =>
    database.rows(CELL, rest, id, run, fromMs ?? 0, toMs ?? 0, columnMs ?? 1, JSON.stringify(workers)),
  );
}

export interface Search {
  state: StoredTaskState | undefined;
  /** In lower case. It is looked for in the input's JSON, so it comes in that form too. */
  text: string;
  task: number;
}

/** Up to `most` tasks that match, of those from one position up to but not including another. */
export function searchTasks(
  pool: Pool,
  run: RunId,
  from: number,
  to: number,
  { state, text, task }: Search,
  most: number,
): Result[] {
  const rest = `FROM tasks t INDEXED BY tasks_by_position
    LEFT JOIN attempts a ON a.id = t.last_attempt ${PLACES}
    WHERE t.run = ?1 AND t.position >= ?2 AND t.position < ?3 AND (?4 IS NULL OR t.state = ?4)
    AND (?5 = '' OR t.task = ?7 OR instr(lower(t.input), ?6) OR (t.state != 'done' AND instr(lower(a.error), ?5)))
    ORDER BY t.position LIMIT ?8`;
  const json = JSON.stringify(text).slice(1, -1);
  return pool.read((database) =>
    database.rows(RESULT, rest, run, from, to, state ?? null, text, json, task, pageLength(database, run, most, true)),
  );
}

export function taskOf(pool: Pool, run: RunId, task: number): (Result & { terms: Terms | undefined }) | undefined {
  const rest = `FROM tasks t LEFT JOIN attempts a ON a.id = t.last_attempt ${PLACES} WHERE t.run = ? AND t.task = ?`;
  const [row] = pool.read((database) =>
    database.rows<Result & { terms: string }>({ ...RESULT, terms: 't.terms' }, rest, run, task),
  );
  return row && { ...row, terms: JSON.parse(row.terms) ?? undefined };
}

/** The ends of the inputs are cut off, which leaves no JSON, only where they are far too long to show. */
export function inputsOf(pool: Pool, run: RunId, tasks: number[]): Map<number, Input> {
  const rest = 'FROM json_each(?) j CROSS JOIN tasks t ON t.run = ? AND t.task = j.value';
  const columns = {
    task: 't.task',
    input: 'iif(length(t.input) > 65536, json_quote(substr(t.input, 1, 200)), t.input)',
  };
  const rows = pool.read((database) =>
    database.rows<{ task: number; input: Input }>(columns, rest, JSON.stringify([...new Set(tasks)]), run),
  );
  return new Map(rows.map(({ task, input }) => [task, input]));
}

/** All the attempts of some tasks, in the order in which they ended. */
export function attemptsOfTasks(pool: Pool, run: RunId, id: number, tasks: number[]): Result[] {
  const rest = `FROM attempts a CROSS JOIN tasks t ON t.run = a.run AND t.task = a.task ${PLACES}
    WHERE a.id > ?1 AND a.id <= ?1 + ${ROWS_PER_STEP} AND a.run = ?2 AND a.task IN (SELECT value FROM json_each(?3)) ORDER BY a.id`;
  const columns = { ...RESULT, input: "''", result: 'substr(a.result, 1, 65536)', steps: 'NULL' };
  return pool.read((database) => database.rows<Result>(columns, rest, id, run, JSON.stringify(tasks)));
}

export interface Held {
  ticket: Ticket;
  task: number;
  attempt: number;
  worker: string;
}

/** As the store has them: a short one may be missing, and one may be waiting for a slot on its worker. */
export function heldAttempts(pool: Pool, run: RunId): Held[] {
  const columns = { ticket: 'ticket', task: 'task', attempt: 'attempt', worker: 'worker' };
  return pool.read((database) => database.rows<Held>(columns, 'FROM assignments WHERE run = ? ORDER BY ticket', run));
}
