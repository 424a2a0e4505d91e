/** These statements store tasks as they come from the input. */
import type { Input } from '../../model/input.ts';
import { classifyRequest, type TaskOptions } from '../../model/resources.ts';
import type { RunId } from '../../model/run.ts';
import { column, type Database, type InTransaction, type SqlValue } from '../engine/database.ts';

export interface TaskRow {
  isNew: boolean;
  /** The task keeps its outcome, even if that is a failure. */
  isSettled: boolean;
  task: number;
  position: number;
  rank: number;
  input: Input;
  options: TaskOptions;
  resourceClass: string;
}

/** Gives the values of the columns `affinity`, `kind`, `lateness`, `id` and `terms`. */
export function encodeTaskOptions(options: TaskOptions, resourceClass = classifyRequest(options)): SqlValue[] {
  const { id = null, affinity, ...rest } = options;
  const affinityJson = affinity === undefined ? null : JSON.stringify(affinity);
  const restJson = Object.keys(rest).length > 0 ? JSON.stringify(rest) : null;
  return [affinityJson, resourceClass, 0 - (rest.priority ?? 0), id, restJson];
}

/** A stored task that is done keeps its input. It also keeps its state, as a cancelled one does, and any other waits again. */
export function writeTaskRows(database: Database, run: RunId, rows: TaskRow[]): void {
  const [inserted, updated]: [SqlValue[][], SqlValue[][]] = [[], []];
  for (const { isNew, isSettled, task, position, rank, input, options, resourceClass } of rows) {
    const values = [run, task, position, rank, input, ...encodeTaskOptions(options, resourceClass)];
    if (isNew) inserted.push(values);
    else updated.push([...values, Number(isSettled)]);
  }
  const insert = 'INSERT INTO tasks (run, task, position, rank, input, affinity, kind, lateness, id, terms) VALUES ?';
  const update = `UPDATE tasks SET position = column3, rank = column4, affinity = column6,
      kind = column7, lateness = column8, id = column9, terms = column10, input = iif(state = 'done', input, column5),
      failures = iif(state = 'failed' AND NOT column11, 0, failures),
      losses = iif(state = 'failed' AND NOT column11, 0, losses),
      state = iif(state IN ('done', 'cancelled') OR column11, state, 'waiting')
    FROM (VALUES ?) WHERE run = column1 AND task = column2`;
  database.runForRows(insert, inserted);
  database.runForRows(update, updated);
}

/** A name such as `env.HOME` stands for one variable. Each page of tasks has a transaction of its own. */
export function dropTaskOptions(database: Database, write: InTransaction, run: RunId, names: string[]): void {
  const rest =
    "FROM tasks WHERE task > ? AND run = ? AND state != 'done' AND terms IS NOT NULL ORDER BY task LIMIT 4096";
  const sql = 'UPDATE tasks SET kind = column3, terms = column4 FROM (VALUES ?) WHERE run = column1 AND task = column2';
  for (const page of database.pages({ task: column('task'), json: column<string>('terms') }, 'task', rest, run)) {
    const rows = page.map(({ task, json }) => {
      const options: TaskOptions = JSON.parse(json);
      for (const [name = '', variable] of names.map((path) => path.split('.')))
        Reflect.deleteProperty(variable ? (options.env ?? {}) : options, variable ?? name);
      return [run, task, classifyRequest(options), JSON.stringify(options)];
    });
    write(() => database.runForRows(sql, rows));
  }
}
