/** What can be asked of a pool, by its owner or by a reader. Every answer is a page of bounded size. */
import type { Stream, Ticket, Verdict } from '../model/attempt.ts';
import type { Input } from '../model/input.ts';
import type { MergeRecord } from '../model/merge.ts';
import type { PilotRecord, WorkerRecord } from '../model/pilot.ts';
import type { Activity, Ending, RunId, RunSpec, StoredTaskState, Totals } from '../model/run.ts';
import { MIB } from '../model/units.ts';
import type { Columns, Database } from './database.ts';

/** A pool that is open, for writing or not. */
export interface Pool {
  readonly folder: string;
  /** `ask` may be called more than once, and sees one consistent state each time. */
  read<T>(ask: (database: Database) => T): T;
}

export interface StoredRun extends Totals {
  id: RunId;
  name: string;
  spec: RunSpec;
  startedAtMs: number;
  updatedAtMs: number;
  /** Null while it is live, and after its coordinator was killed. */
  ending: Ending | null;
  activity: Activity | null;
  inputComplete: 0 | 1;
  listedTo: number;
  merge: MergeRecord | null;
}

const RUN: Columns<StoredRun> = {
  id: 'id',
  name: 'name',
  spec: 'spec',
  startedAtMs: 'started_at',
  updatedAtMs: 'updated_at',
  ending: 'ending',
  activity: 'activity',
  inputComplete: 'input_complete',
  listedTo: 'listed_to',
  total: 'total',
  done: 'done',
  failed: 'failed',
  skipped: 'skipped',
  merge: 'merge',
};

export function findRun(pool: Pool, name: string): StoredRun | undefined {
  type Json = 'spec' | 'ending' | 'activity' | 'merge';
  const [row] = pool.read((database) =>
    database.rows<Omit<StoredRun, Json> & Record<Json, string>>(RUN, 'FROM runs WHERE name = ?', name),
  );
  if (!row) return undefined;
  const [spec, ending, activity, merge] = [row.spec, row.ending, row.activity, row.merge].map((text) =>
    JSON.parse(text),
  );
  return { ...row, spec, ending, activity, merge };
}

/** The name under which a run stays, once it has been restarted, until a task of the new run succeeds. */
export const earlierOf = (run: string): string => `${run}/earlier`;

/** Where the latest listing starts. Undefined if the run has never had a task. */
export function firstPosition(pool: Pool, run: RunId): number | undefined {
  return (
    Number(pool.read((database) => database.value('SELECT min(position) FROM tasks WHERE run = ?', run))) || undefined
  );
}

/** How many rows to fetch at once, so that even the longest values of the run fit in a few megabytes. */
export function pageLength(database: Database, run: RunId, most: number, withResults = false): number {
  const sql = 'SELECT longest_input + ? * longest_result FROM runs WHERE id = ?';
  return Math.max(1, Math.min(most, Math.floor((4 * MIB) / Number(database.value(sql, Number(withResults), run)))));
}

/** A task, joined to one of its attempts. Without one, `id` is 0. */
export interface Result {
  task: number;
  position: number;
  input: Input;
  state: StoredTaskState;
  attempts: number;
  /** This attempt is the task's outcome. */
  final: 0 | 1;
  id: number;
  ticket: Ticket;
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
  /** What a function returned or threw. */
  result: string | null;
  steps: string | null;
  seconds: number | null;
  weight: number;
  cpuSeconds: number | null;
  readBytes: number | null;
  writeBytes: number | null;
  outputKept: 0 | 1;
  /** What has changed since the attempt ran, if its result was kept all the same. */
  outdated: string | null;
  stdoutBytes: number;
  stderrBytes: number;
  stdoutTailHex: string;
  stderrTailHex: string;
}

export const RESULT: Columns<Result> = {
  task: 't.task',
  position: 't.position',
  input: 't.input',
  state: 't.state',
  attempts: 't.attempts',
  final: "t.state != 'waiting' AND t.last_attempt IS a.id",
  id: 'ifnull(a.id, 0)',
  ticket: 'ifnull(a.ticket, 0)',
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
export const PLACES = 'LEFT JOIN workers w ON w.id = a.worker';
const RESULTS_PER_PAGE = 256;

export type Selection = 'all' | 'settled' | 'waiting' | 'failed';

const SELECTED: Record<Selection, string> = {
  all: '1',
  settled: "t.state != 'waiting'",
  waiting: "t.state = 'waiting'",
  failed: "t.state IN ('failed', 'skipped')",
};

/** The next tasks in input order, from one position up to but not including another, each with any outcome. */
export function resultsBetween(pool: Pool, run: RunId, from: number, to: number, selection: Selection): Result[] {
  const rest = `FROM tasks t INDEXED BY tasks_by_position
    LEFT JOIN attempts a ON a.id = t.last_attempt AND t.state != 'waiting' ${PLACES}
    WHERE t.run = ? AND t.position >= ? AND t.position < ? AND ${SELECTED[selection]} ORDER BY t.position LIMIT ?`;
  return pool.read((database) =>
    database.rows(RESULT, rest, run, from, to, pageLength(database, run, RESULTS_PER_PAGE, true)),
  );
}

export function resultOfTask(pool: Pool, run: RunId, task: number): Result | undefined {
  const rest = `FROM tasks t JOIN attempts a ON a.id = t.last_attempt ${PLACES} WHERE t.run = ? AND t.task = ?`;
  return pool.read((database) => database.rows(RESULT, rest, run, task))[0];
}

export function firstWaitingPosition(pool: Pool, run: RunId, from: number, to: number): number | undefined {
  const sql = `SELECT position FROM tasks INDEXED BY tasks_by_position
    WHERE run = ? AND position >= ? AND position < ? AND state = 'waiting' ORDER BY position LIMIT 1`;
  return Number(pool.read((database) => database.value(sql, run, from, to))) || undefined;
}

/** The next attempts in the order in which they ended, of one task or of all. */
export function attemptsAfter(pool: Pool, run: RunId, id: number, task: number | null = null): Result[] {
  const rest = `FROM attempts a CROSS JOIN tasks t ON t.run = a.run AND t.task = a.task ${PLACES}
    WHERE a.id > ?2 AND a.run = ?1 AND (?3 IS NULL OR a.task = ?3) ORDER BY a.id LIMIT ?4`;
  return pool.read((database) =>
    database.rows(RESULT, rest, run, id, task, pageLength(database, run, RESULTS_PER_PAGE, true)),
  );
}

export function stateOfTask(pool: Pool, run: RunId, task: number): StoredTaskState | undefined {
  type Row = { state: StoredTaskState };
  const rest = 'FROM tasks WHERE run = ? AND task = ?';
  return pool.read((database) => database.rows<Row>({ state: 'state' }, rest, run, task))[0]?.state;
}

/** An attempt that is under way and has written something. */
export interface Talker extends Record<`${Stream}Bytes`, number> {
  ticket: Ticket;
  task: number;
  position: number;
  input: Input;
  attempt: number;
  worker: string;
}

export const storedBytes = (stream: Stream): string =>
  `ifnull((SELECT start + length FROM chunks WHERE ticket = s.ticket AND stream = '${stream}' ORDER BY start DESC), 0)`;

const TALKER: Columns<Talker> = {
  ticket: 's.ticket',
  task: 't.task',
  position: 't.position',
  input: 't.input',
  attempt: 's.attempt',
  worker: 's.worker',
  stdoutBytes: storedBytes('stdout'),
  stderrBytes: storedBytes('stderr'),
};

export function talkers(pool: Pool, run: RunId): Talker[] {
  const rest = `FROM assignments s CROSS JOIN tasks t ON t.run = s.run AND t.task = s.task
    WHERE s.run = ? AND EXISTS (SELECT 1 FROM chunks WHERE ticket = s.ticket) ORDER BY s.ticket`;
  return pool.read((database) => database.rows(TALKER, rest, run));
}

const PILOT: Columns<PilotRecord> = {
  id: 'id',
  site: 'site',
  siteType: 'site_type',
  host: 'host',
  link: 'link',
  nodes: 'nodes',
  size: 'size',
  seat: 'seat',
  state: 'state',
  job: 'job',
  reason: 'reason',
  walltimeMs: 'walltime',
  submittedAtMs: 'submitted_at',
  startedAtMs: 'started_at',
  endedAtMs: 'ended_at',
};

export function whereJsonOf(pool: Pool): string {
  return String(pool.read((database) => database.value('SELECT where_options FROM settings')));
}

export function pilotsOf(pool: Pool, which: 'all' | 'unended'): PilotRecord[] {
  const rest = `FROM pilots WHERE ${which === 'all' ? '1' : "state != 'ended'"} ORDER BY submitted_at`;
  const rows = pool.read((database) => database.rows<Omit<PilotRecord, 'size'> & { size: string }>(PILOT, rest));
  return rows.map((row) => ({ ...row, size: JSON.parse(row.size) }));
}

const WORKER: Columns<WorkerRecord> = {
  id: 'w.id',
  pilot: 'w.pilot',
  host: 'w.host',
  pid: 'w.pid',
  slots: 'w.slots',
  cpuLimit: 'w.cpu_limit',
  cpus: 'w.cpus',
  memoryBytes: 'w.memory_bytes',
  gpus: 'w.gpus',
  joinedAtMs: 'w.joined_at',
};

export function workersOf(pool: Pool, which: 'all' | 'unended'): WorkerRecord[] {
  const rest = `FROM workers w JOIN pilots p ON p.id = w.pilot WHERE ${which === 'all' ? '1' : "p.state != 'ended'"} ORDER BY w.joined_at`;
  return pool.read((database) => database.rows(WORKER, rest));
}
