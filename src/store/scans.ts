/** Queries that go through many rows. Each takes one bounded step, so that its caller can let others have a turn. */
import type { Ticket, Verdict } from '../model/attempt.ts';
import type { Ended } from '../model/digest.ts';
import type { Input } from '../model/input.ts';
import type { RunId, StoredTaskState } from '../model/run.ts';
import type { Terms } from '../model/wants.ts';
import type { Columns } from './database.ts';
import { PLACES, type Pool, pageLength, RESULT, type Result, storedBytes } from './queries.ts';

export const ROWS_PER_STEP = 50_000;

export function lastAttemptOf(pool: Pool): number {
  return Number(pool.read((database) => database.value('SELECT max(id) FROM attempts')));
}

type EndedRow = Ended & { id: number };

const ENDED: Columns<EndedRow> = {
  id: 'a.id',
  task: 'a.task',
  worker: 'a.worker',
  site: 'a.site',
  verdict: 'a.verdict',
  startedAtMs: 'a.started_at',
  seconds: 'a.seconds',
  weight: 'ifnull(a.weight, 1)',
  checkpointed: '0',
  cpuSeconds: 'a.cpu_seconds',
  readBytes: 'a.read_bytes',
  writeBytes: 'a.write_bytes',
  hasFailed: `a.verdict = 'failed' AND EXISTS (SELECT 1 FROM tasks t
    WHERE t.run = a.run AND t.task = a.task AND t.state = 'failed' AND t.last_attempt = a.id)`,
};

/** The next attempts, with only what a digest takes. Whether one that was stopped had a checkpoint is not stored. */
export function endedAfter(pool: Pool, run: RunId, id: number): EndedRow[] {
  const rest = 'FROM attempts a WHERE a.id > ? AND a.run = ? ORDER BY a.id LIMIT 4096';
  return pool.read((database) => database.rows(ENDED, rest, id, run));
}

/** The attempts that started in one slot within one column of a timeline. `task`, `attempt` and `verdict` are of one of them. */
export interface Cell {
  worker: string;
  slot: number;
  fromMs: number;
  toMs: number;
  count: number;
  bad: number;
  task: number;
  attempt: number;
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
  attempt: 'attempt',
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
  /** The text to look for, as `folded` gives it. */
  text: string;
  task: number;
}

/** Up to `most` tasks that may match, from one position up to but not including another. The caller decides which do. */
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
    AND (t.task = ?5 OR (t.state != 'done' AND a.error IS NOT NULL) 
      OR instr(lower(t.input), ?7) AND instr(lower(t.input), ?8) AND (?9 = '*' OR t.input GLOB ?9 OR instr(t.input, '\\u')))
    ORDER BY t.position LIMIT ?6`;
  // SQLite folds the case of ASCII alone. The two longest stretches of that narrow the search enough.
  const [one = '', other = ''] = text
    .split(/[^!-~]|=/)
    .toSorted((a, b) => b.length - a.length)
    .map((word) => JSON.stringify(word).slice(1, -1));
  // The first few other letters must be there in either case, unless they can be written in more than one way.
  const letters = (text.match(/[^ -~]/gu) ?? []).filter(
    (letter) => /\p{L}/u.test(letter) && letter.normalize('NFD') === letter,
  );
  const glob = `*${letters
    .slice(0, 3)
    .map((letter) => `[${letter.replace('σ', 'σς')}${letter.toUpperCase()}]*`)
    .join('')}`;
  return pool.read((database) =>
    database.rows(
      RESULT,
      rest,
      run,
      from,
      to,
      state ?? null,
      task,
      pageLength(database, run, most, true),
      one,
      other,
      glob,
    ),
  );
}

export function taskWithId(pool: Pool, run: RunId, id: string): number | undefined {
  const sql = 'SELECT task FROM tasks WHERE run = ? AND id = ? ORDER BY position LIMIT 1';
  return Number(pool.read((database) => database.value(sql, run, id))) || undefined;
}

/** How much is stored of an attempt that has not ended, or was lost. */
export function storedSizesOf(pool: Pool, ticket: Ticket): Record<'stdoutBytes' | 'stderrBytes', number> {
  const columns = { stdoutBytes: storedBytes('stdout'), stderrBytes: storedBytes('stderr') };
  type Sizes = Record<keyof typeof columns, number>;
  const [sizes] = pool.read((database) => database.rows<Sizes>(columns, 'FROM (SELECT ? AS ticket) s', ticket));
  return sizes ?? { stdoutBytes: 0, stderrBytes: 0 };
}

/** When its coordinator was last seen, for each worker that one left behind by dying. */
export function orphanings(pool: Pool): Map<string, number> {
  const columns = { id: 'id', atMs: 'orphaned_at' };
  type Row = { id: string; atMs: number };
  const rows = pool.read((database) => database.rows<Row>(columns, 'FROM workers WHERE orphaned_at IS NOT NULL'));
  return new Map(rows.map(({ id, atMs }) => [id, atMs]));
}

/** Undefined too if it has dropped out of the input. */
export function taskOf(pool: Pool, run: RunId, task: number): (Result & { terms: Terms | undefined }) | undefined {
  const rest = `FROM tasks t LEFT JOIN attempts a ON a.id = t.last_attempt ${PLACES}
    WHERE t.run = ?1 AND t.task = ?2 AND t.position < (SELECT listed_to FROM runs WHERE id = ?1)`;
  const [row] = pool.read((database) =>
    database.rows<Result & { terms: string }>({ ...RESULT, terms: 't.terms' }, rest, run, task),
  );
  return row && { ...row, terms: JSON.parse(row.terms) ?? undefined };
}

export function inputOf(pool: Pool, run: RunId, task: number): Input {
  return String(
    pool.read((database) => database.value('SELECT input FROM tasks WHERE run = ? AND task = ?', run, task)),
  );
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
