// The store's part in a graph, for tests that drive the scheduler without a coordinator.
import { createRequire } from 'node:module';
import { Database } from '../../src/store/engine/database.ts';
import { SCHEMA } from '../../src/store/engine/schema.ts';
import { BlockedTasks } from '../../src/store/write/blocked-tasks.ts';

// The store loads libsql with `require`, which the benchmark's loader of TypeScript does not provide.
globalThis.require ??= createRequire(import.meta.url);

/**
 * Blocks those tasks of run 1 whose `taskOptions.after` has ids, where task 7 has the id `t7`. It gives the event that loads
 * the others, and the query to pass to `step`.
 */
export function loadTasks(all) {
  const { length } = all;
  const event = { kind: 'tasksLoaded', run: 1, tasks: all, open: length, total: length, inputOpen: false, more: false };
  if (!all.some(({ taskOptions }) => taskOptions?.after)) return { event, query: undefined };
  const database = new Database('', 'scratch');
  database.exec(SCHEMA);
  database.run("INSERT INTO runs (id, name, spec, started_at, updated_at) VALUES (1, '', '', 0, 0)");
  database.runForRows(
    'INSERT INTO tasks (run, task, position, rank, id, terms, input) VALUES ?',
    all.map(({ task, rank, taskOptions, input }) => [
      1,
      task,
      rank,
      rank,
      `t${task}`,
      JSON.stringify(taskOptions) ?? null,
      input,
    ]),
  );
  const blocked = new BlockedTasks(database, 1);
  const tasks = blocked.block(all, length, () => false);
  const query = (run, settled) =>
    blocked.count > 0 ? blocked.release(settled, run.tasks.size === 0, () => length) : undefined;
  return { event: { ...event, tasks, blockedCount: blocked.count }, query };
}
