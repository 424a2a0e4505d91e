/** These queries read tasks together with their attempts. */
import type { AttemptId, FailureCode, Verdict } from '../../model/attempt.ts';
import type { Input } from '../../model/input.ts';
import type { TaskOptions } from '../../model/resources.ts';
import type { RunId, StoredTaskState } from '../../model/run.ts';
import type { Columns } from '../engine/database.ts';
import { pageLength, ROWS_PER_STEP, type StoreReader, selectRows } from './store-reader.ts';

/** A result is a task, joined to one of its attempts. `id` is the attempt's row, and 0 if there is none. */
export interface StoredResult {
  task: number;
  position: number;
  input: Input;
  state: StoredTaskState;
  attempts: number;
  /** This is 1 if the attempt is the task's outcome. */
  final: 0 | 1;
  id: number;
  attemptId: AttemptId;
  attempt: number;
  verdict: Verdict | null;
  worker: string | null;
  host: string | null;
  site: string | null;
  slot: number | null;
  startedAtMs: number | null;
  exitCode: number | null;
  signal: string | null;
  error: string | null;
  failureCode: FailureCode | null;
  /** This is what a function returned or threw. */
  result: string | null;
  steps: string | null;
  seconds: number | null;
  weight: number;
  cpuSeconds: number | null;
  readBytes: number | null;
  writeBytes: number | null;
  outputKept: 0 | 1;
  /** This says what has changed since the attempt ran, if its result was kept all the same. */
  outdated: string | null;
  stdoutBytes: number;
  stderrBytes: number;
  stdoutTailHex: string;
  stderrTailHex: string;
}

export const RESULT: Columns<StoredResult> = {
  task: 't.task',
  position: 't.position',
  input: 't.input',
  state: 't.state',
  attempts: 't.attempts',
  final: "t.state != 'waiting' AND t.last_attempt IS a.id",
  id: 'ifnull(a.id, 0)',
  attemptId: 'ifnull(a.ticket, 0)',
  attempt: 'ifnull(a.attempt, 0)',
  verdict: 'a.verdict',
  worker: "nullif(a.worker, '')",
  host: 'w.host',
  site: "nullif(a.site, '')",
  slot: 'a.slot',
  startedAtMs: 'a.started_at',
  exitCode: 'a.exit_code',
  signal: 'a.signal',
  error: 'a.error',
  failureCode: 'a.failure_code',
  result: 'a.result',
  steps: 'a.steps',
  seconds: 'iif(a.attempt, a.seconds, NULL)',
  weight: 'ifnull(a.weight, 1)',
  cpuSeconds: 'a.cpu_seconds',
  readBytes: 'a.read_bytes',
  writeBytes: 'a.write_bytes',
  outputKept: 'ifnull(a.output_kept, 1)',
  outdated: '(SELECT reason FROM outdated WHERE attempt = a.id)',
  stdoutBytes: 'ifnull(a.stdout_bytes, 0)',
  stderrBytes: 'ifnull(a.stderr_bytes, 0)',
  stdoutTailHex: 'hex(a.stdout_tail)',
  stderrTailHex: 'hex(a.stderr_tail)',
};
export const JOIN_WORKER = 'LEFT JOIN workers w ON w.id = a.worker';
const RESULTS_PER_PAGE = 256;

export type StateFilter = 'all' | 'settled' | 'waiting' | 'failed';

const STATE_FILTERS: Record<StateFilter, string> = {
  all: '1',
  settled: "t.state != 'waiting'",
  waiting: "t.state = 'waiting'",
  failed: "t.state IN ('failed', 'skipped')",
};

/** Reads the next page of tasks in input order, from one position up to but not including another. */
export function readResultsBetween(
  store: StoreReader,
  run: RunId,
  from: number,
  to: number,
  filter: StateFilter,
): StoredResult[] {
  const rest = `FROM tasks t INDEXED BY tasks_by_position
    LEFT JOIN attempts a ON a.id = t.last_attempt AND t.state != 'waiting' ${JOIN_WORKER}
    WHERE t.run = ? AND t.position >= ? AND t.position < ? AND ${STATE_FILTERS[filter]} ORDER BY t.position LIMIT ?`;
  return store.read((database) =>
    database.rows(RESULT, rest, run, from, to, pageLength(database, run, RESULTS_PER_PAGE, true)),
  );
}

export function readLastResult(store: StoreReader, run: RunId, task: number): StoredResult | undefined {
  const rest = `FROM tasks t JOIN attempts a ON a.id = t.last_attempt ${JOIN_WORKER} WHERE t.run = ? AND t.task = ?`;
  return selectRows(store, RESULT, rest, run, task)[0];
}

/** Reads the next page of attempts in the order in which they ended, of one task or of all. */
export function readAttemptsAfter(
  store: StoreReader,
  run: RunId,
  id: number,
  task: number | null = null,
): StoredResult[] {
  const rest = `FROM attempts a CROSS JOIN tasks t ON t.run = a.run AND t.task = a.task ${JOIN_WORKER}
    WHERE a.id > ?2 AND a.run = ?1 AND (?3 IS NULL OR a.task = ?3) ORDER BY a.id LIMIT ?4`;
  return store.read((database) =>
    database.rows(RESULT, rest, run, id, task, pageLength(database, run, RESULTS_PER_PAGE, true)),
  );
}

/** Gives undefined for a task that has dropped out of the input, as for one that does not exist. */
export function readTask(
  store: StoreReader,
  run: RunId,
  task: number,
): (StoredResult & { taskOptions: TaskOptions | undefined }) | undefined {
  const rest = `FROM tasks t LEFT JOIN attempts a ON a.id = t.last_attempt ${JOIN_WORKER}
    WHERE t.run = ?1 AND t.task = ?2 AND t.position < (SELECT listed_to FROM runs WHERE id = ?1)`;
  const [row] = selectRows<StoredResult & { taskOptions: string }>(
    store,
    { ...RESULT, taskOptions: 't.terms' },
    rest,
    run,
    task,
  );
  return row && { ...row, taskOptions: JSON.parse(row.taskOptions) ?? undefined };
}

/** Reads the attempts of some tasks from one step of rows, in the order in which they ended. */
export function readAttemptsOfTasks(store: StoreReader, run: RunId, id: number, tasks: number[]): StoredResult[] {
  const rest = `FROM attempts a CROSS JOIN tasks t ON t.run = a.run AND t.task = a.task ${JOIN_WORKER}
    WHERE a.id > ?1 AND a.id <= ?1 + ${ROWS_PER_STEP} AND a.run = ?2 AND a.task IN (SELECT value FROM json_each(?3)) ORDER BY a.id`;
  const columns = { ...RESULT, input: "''", result: 'substr(a.result, 1, 65536)', steps: 'NULL' };
  return selectRows<StoredResult>(store, columns, rest, id, run, JSON.stringify(tasks));
}

/** Reads pages of these tasks in the order given, each with any outcome. */
export function* readTaskResults(store: StoreReader, run: RunId, tasks: number[]): Generator<StoredResult[]> {
  const rest = `FROM json_each(?2) j CROSS JOIN tasks t ON t.run = ?1 AND t.task = j.value
    LEFT JOIN attempts a ON a.id = t.last_attempt AND t.state != 'waiting' ${JOIN_WORKER} ORDER BY j.key`;
  const length = store.read((database) => pageLength(database, run, RESULTS_PER_PAGE, true));
  for (let from = 0; from < tasks.length; from += length)
    yield selectRows(store, RESULT, rest, run, JSON.stringify(tasks.slice(from, from + length)));
}

/** Reads the last successes of tasks that have been reopened, which are kept until any task succeeds. */
export function readReplacedResults(store: StoreReader, run: RunId, tasks: number[]): Map<number, StoredResult> {
  const rest = `FROM json_each(?2) j CROSS JOIN replaced r ON r.run = ?1 AND r.task = j.value
    CROSS JOIN tasks t ON t.run = ?1 AND t.task = r.task CROSS JOIN attempts a ON a.id = r.attempt ${JOIN_WORKER}`;
  const results = tasks.length > 0 ? selectRows(store, RESULT, rest, run, JSON.stringify(tasks)) : [];
  return new Map(results.map((result) => [result.task, { ...result, state: 'done', final: 1 }]));
}
