/** These queries read attempts for statistics, timelines and status. */
import type { Assignment, Verdict } from '../../model/attempt.ts';
import type { RunId } from '../../model/run.ts';
import type { CountedAttempt } from '../../model/statistics.ts';
import { type Columns, column, type RowFrom } from '../engine/database.ts';
import { ROWS_PER_STEP, type StoreReader, selectRows, selectValue } from './store-reader.ts';

export function readLastAttemptRow(store: StoreReader): number {
  return Number(selectValue(store, 'SELECT max(id) FROM attempts'));
}

type EndedRow = CountedAttempt & { id: number };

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

/** Reads the next attempts for statistics. Whether one that was stopped had a checkpoint is not stored. */
export function readCountedAttempts(store: StoreReader, run: RunId, id: number): EndedRow[] {
  const rest = 'FROM attempts a WHERE a.id > ? AND a.run = ? ORDER BY a.id LIMIT 4096';
  return selectRows(store, ENDED, rest, id, run);
}

/** A cell has the attempts that started in one slot and column. `task`, `attempt` and `verdict` are of one of them. */
export type TimelineCell = RowFrom<typeof CELL>;
const CELL = {
  worker: column<string>('worker'),
  slot: column('ifnull(slot, 1)'),
  fromMs: column('min(started_at)'),
  toMs: column('max(started_at + 1000 * seconds)'),
  count: column('count(*)'),
  bad: column("total(verdict NOT IN ('done', 'suspended'))"),
  task: column('task'),
  attempt: column('attempt'),
  verdict: column<Verdict>('verdict'),
};

export function readTimelineCells(
  store: StoreReader,
  run: RunId,
  id: number,
  workers: string[],
  [fromMs, toMs, columnMs]: number[],
): TimelineCell[] {
  const rest = `FROM attempts WHERE id > ?1 AND id <= ?1 + ${ROWS_PER_STEP} AND run = ?2 AND started_at <= ?4
    AND started_at + 1000 * seconds >= ?3 AND worker IN (SELECT value FROM json_each(?6))
    GROUP BY CAST((started_at - ?3) / ?5 AS INTEGER), slot, worker`;
  return selectRows(store, CELL, rest, id, run, fromMs ?? 0, toMs ?? 0, columnMs ?? 1, JSON.stringify(workers));
}

const ASSIGNMENT = { attemptId: 'ticket', task: 'task', attempt: 'attempt', worker: 'worker' };

/** A short attempt may have no stored assignment, and one that has may still be waiting for a slot on its worker. */
export function readAssignments(store: StoreReader, run: RunId): Omit<Assignment, 'run'>[] {
  return selectRows<Omit<Assignment, 'run'>>(store, ASSIGNMENT, 'FROM assignments WHERE run = ? ORDER BY ticket', run);
}
