/** These writes bring the stored tasks of a continued or steered run up to date. */
import type { Input } from '../../model/input.ts';
import type { RunId } from '../../model/run.ts';
import type { Database } from '../engine/database.ts';

const CHOSEN = 'run = ?1 AND task IN (SELECT value FROM json_each(?2))';

/** Makes tasks wait again, with their latest inputs. Their earlier attempts stay. The totals are not changed. */
export function reopenTasks(database: Database, run: RunId, tasks: number[]): void {
  const chosen = JSON.stringify(tasks);
  for (const sql of [
    `INSERT OR REPLACE INTO replaced SELECT run, task, last_attempt FROM tasks WHERE ${CHOSEN} AND state = 'done'`,
    `UPDATE tasks SET state = 'waiting', failures = 0, losses = 0,
       input = ifnull((SELECT input FROM relisted r WHERE r.run = tasks.run AND r.task = tasks.task), input) WHERE ${CHOSEN}`,
    `DELETE FROM relisted WHERE ${CHOSEN}`,
    `DELETE FROM assignments WHERE ${CHOSEN}`,
  ])
    database.run(sql, run, chosen);
}

/** Counts the attempts that workers hold of these tasks, which will be stopped and leave no mark on their rows. */
export function countAssignedAttempts(database: Database, run: RunId, tasks: number[]): void {
  const sql = `UPDATE tasks SET attempts = max(attempts, s.attempt)
    FROM (SELECT task AS assigned, attempt FROM assignments WHERE ${CHOSEN}) s WHERE run = ?1 AND task = s.assigned`;
  database.run(sql, run, JSON.stringify(tasks));
}

/** Notes in the records of done tasks what has changed since they ran. */
export function markOutdated(database: Database, run: RunId, marks: [task: number, reason: string][]): void {
  database.runForRows(
    `INSERT OR REPLACE INTO outdated SELECT t.last_attempt, t.run, column3
     FROM (VALUES ?) CROSS JOIN tasks t ON t.run = column1 AND t.task = column2 WHERE t.state = 'done'`,
    marks.map(([task, reason]) => [run, task, reason]),
  );
}

/** Gives a done task an input that would have run it in just the same way as the one that it had. */
export function replaceInput(database: Database, run: RunId, task: number, input: Input): void {
  database.run('UPDATE tasks SET input = ? WHERE run = ? AND task = ?', input, run, task);
}

/** Null says that the task's input is the one that it ran with. */
export function saveLatestInput(database: Database, run: RunId, task: number, input: Input | null): void {
  if (input === null) database.run('DELETE FROM relisted WHERE run = ? AND task = ?', run, task);
  else database.run('INSERT OR REPLACE INTO relisted VALUES (?, ?, ?)', run, task, input);
}
