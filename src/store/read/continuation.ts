/** These queries let a stored run be checked before it is continued. */
import type { AttemptId } from '../../model/attempt.ts';
import type { Input, TaskIdentity } from '../../model/input.ts';
import type { TaskOptions } from '../../model/resources.ts';
import type { RunId, StoredTaskState } from '../../model/run.ts';
import { column, type Database, type RowFrom } from '../engine/database.ts';
import { pageLength } from './store-reader.ts';

/** A stored task is read together with its last attempt. */
export type StoredTask = RowFrom<typeof STORED_TASK>;
const STORED_TASK = {
  task: column('t.task'),
  position: column('t.position'),
  state: column<StoredTaskState>('t.state'),
  /** A done task keeps the values that it used. `latestInput` is another that has been matched to it since. */
  input: column<Input>('t.input'),
  latestInput: column<Input | null>('(SELECT input FROM relisted r WHERE r.run = t.run AND r.task = t.task)'),
  /** These two are JSON. */
  taskOptions: column<string | null>('t.terms'),
  stamps: column<string | null>('(SELECT stamps FROM own_stamps s WHERE s.ticket = a.ticket)'),
  attemptRow: column('ifnull(a.id, 0)'),
  attemptId: column('ifnull(a.ticket, 0)'),
  startedAtMs: column<number | null>('a.started_at'),
  droppedStdoutBytes: column('iif(NOT a.output_kept, a.stdout_bytes, 0)'),
};
const TASKS_PER_PAGE = 2048;

export type TaskRange = [first: number, last: number];

export function readStoredTasks(database: Database, run: RunId, tasks: number[]): StoredTask[] {
  const rest = `FROM json_each(?) j CROSS JOIN tasks t ON t.run = ? AND t.task = j.value
    LEFT JOIN attempts a ON a.id = t.last_attempt`;
  return database.rows(STORED_TASK, rest, JSON.stringify(tasks), run);
}

/** Gives pages of the numbers of the run's tasks, those that have dropped out of its input included. */
export function* pageTaskNumbers(database: Database, run: RunId, range?: TaskRange): Generator<number[]> {
  const [from, last] = range ?? [1, Number(database.value('SELECT max(task) FROM tasks WHERE run = ?', run))];
  const length = pageLength(database, run, TASKS_PER_PAGE);
  for (let first = from; first <= last; first += length)
    yield Array.from({ length: Math.min(length, last - first + 1) }, (_, at) => first + at);
}

/** True if each of these tasks is done, has no options of its own, and stands before the position `end`. */
export function areAllPlainlyDone(database: Database, run: RunId, [first, last]: TaskRange, end: number): boolean {
  const sql = `SELECT 1 FROM tasks WHERE run = ? AND task BETWEEN ? AND ?
    AND (state != 'done' OR terms IS NOT NULL OR +position >= ?)`;
  return database.value(sql, run, first, last, end) === undefined;
}

/**
 * Finds the tasks that come after a chosen one, directly or through others. The edges are indexed in temporary tables,
 * so memory does not grow with the graph.
 */
export function* findDownstreamTasks(
  database: Database,
  run: RunId,
  isChosen: (task: number) => boolean,
): Generator<number> {
  const edges = '(parent INTEGER, child INTEGER, PRIMARY KEY (parent, child)) WITHOUT ROWID';
  database.resetTempTable('downstream_edges', edges);
  for (const name of ['chosen_tasks', 'downstream_tasks']) database.resetTempTable(name, '(task INTEGER PRIMARY KEY)');
  for (const tasks of pageTaskNumbers(database, run)) {
    database.run('INSERT INTO chosen_tasks SELECT value FROM json_each(?)', JSON.stringify(tasks.filter(isChosen)));
    database.run(
      `INSERT OR IGNORE INTO downstream_edges SELECT p.task, t.task FROM tasks t CROSS JOIN json_each(t.terms, '$.after') a
       CROSS JOIN tasks p INDEXED BY tasks_by_id ON p.run = ?1 AND p.id = a.value WHERE t.run = ?1 AND t.task BETWEEN ?2 AND ?3`,
      run,
      tasks[0] ?? 0,
      tasks.at(-1) ?? 0,
    );
  }
  database.run(`INSERT INTO downstream_tasks WITH RECURSIVE reached (task) AS (
      SELECT child FROM chosen_tasks CROSS JOIN downstream_edges ON parent = task
      UNION SELECT child FROM reached CROSS JOIN downstream_edges ON parent = task
    ) SELECT task FROM reached`);
  const rest = `FROM downstream_tasks WHERE task > ? ORDER BY task LIMIT ${TASKS_PER_PAGE}`;
  for (const page of database.pages({ task: column('task') }, 'task', rest)) for (const { task } of page) yield task;
}

const OUTDATED_AFTER_ATTEMPT = `FROM outdated o CROSS JOIN attempts a ON a.id = o.attempt CROSS JOIN tasks t ON t.run = a.run AND t.task = a.task
  WHERE o.attempt > ? AND o.run = ? AND t.state = 'done' AND t.last_attempt = a.id`;

export function countOutdatedTasks(database: Database, run: RunId): number {
  return Number(database.value(`SELECT count(*) ${OUTDATED_AFTER_ATTEMPT}`, 0, run));
}

/** Gives pages of the done tasks whose results were kept across a change. */
export function* pageOutdatedTasks(database: Database, run: RunId): Generator<number[]> {
  const rest = `${OUTDATED_AFTER_ATTEMPT} ORDER BY o.attempt LIMIT ${TASKS_PER_PAGE}`;
  for (const page of database.pages({ row: column('o.attempt'), task: column('t.task') }, 'row', rest, run))
    yield page.map(({ task }) => task);
}

export function hasDependencies(database: Database, run: RunId): boolean {
  return database.value("SELECT 1 FROM tasks WHERE run = ? AND terms ->> '$.after' IS NOT NULL", run) !== undefined;
}

export function readAttemptIdsUnderWay(database: Database, run: RunId): Map<number, AttemptId> {
  const rows = database.rows(
    { task: column('task'), attemptId: column('ticket') },
    'FROM assignments WHERE run = ?',
    run,
  );
  return new Map(rows.map(({ task, attemptId }) => [task, attemptId]));
}

const haveSameItems = (a: string[] = [], b: string[] = []): boolean =>
  a.length === b.length && new Set([...a, ...b]).size === new Set(a).size;

/** Says how a stored task differs from the input that has been matched to it, if that matters to its result. */
export function compareWithInput(
  stored: Pick<StoredTask, 'input' | 'latestInput' | 'taskOptions'>,
  current: { input: Input; taskOptions: TaskOptions | null | undefined },
  { explicitKey }: TaskIdentity,
): 'after' | 'in' | 'command' | undefined {
  const before: TaskOptions = stored.taskOptions === null ? {} : JSON.parse(stored.taskOptions);
  if (!haveSameItems(before.after, current.taskOptions?.after)) return 'after';
  if (before.in && current.taskOptions?.in && !haveSameItems(before.in, current.taskOptions.in)) return 'in';
  const listVariables = (options?: TaskOptions | null): string[] => Object.entries(options?.env ?? {}).map(String);
  if (!explicitKey?.coversVariables && !haveSameItems(listVariables(before), listVariables(current.taskOptions)))
    return 'command';
  const isAccepted = (input: Input | null): boolean => input !== null && !explicitKey?.differs(input, current.input);
  return isAccepted(stored.input) || isAccepted(stored.latestInput) ? undefined : 'command';
}
