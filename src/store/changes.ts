/** The rows that one turn of the scheduler makes, written with a few statements however many they are. */
import type { EndedAttempt } from '../model/attempt.ts';
import type { Changes } from '../model/change.ts';
import type { Database, Value } from './database.ts';

const whole = (ms: number | null): number | null => (ms === null ? null : Math.round(ms));
const blob = (bytes: Uint8Array): Uint8Array | null => (bytes.length > 0 ? bytes : null);

/** Attempts are numbered on from `lastAttempt`. */
export function writeChanges(database: Database, changes: Changes, lastAttempt: number): void {
  database.runForRows(
    'INSERT INTO assignments VALUES ?',
    changes.assigned.map(({ ticket, run, task, attempt, worker }) => [ticket, run, task, attempt, worker]),
  );
  database.runForRows('DELETE FROM assignments WHERE ticket IN (VALUES ?)', [
    ...changes.unassigned.map((ticket) => [ticket]),
    ...changes.attempts.map(({ ticket }) => [ticket]),
  ]);
  writeAttempts(database, changes.attempts, lastAttempt);
  database.runForRows(
    'INSERT OR REPLACE INTO pilots VALUES ?',
    changes.pilots.map(({ id, site, siteType, state, job, reason, walltimeMs, submittedAtMs, endedAtMs }) => [
      id,
      site,
      siteType,
      state,
      job,
      reason,
      ...[walltimeMs, submittedAtMs, endedAtMs].map(whole),
    ]),
  );
  database.runForRows(
    'INSERT OR REPLACE INTO workers VALUES ?',
    changes.workers.map(({ id, pilot, host, pid, slots, joinedAtMs }) => [
      id,
      pilot,
      host,
      pid,
      slots,
      whole(joinedAtMs),
    ]),
  );
}

function writeAttempts(database: Database, attempts: EndedAttempt[], lastAttempt: number): void {
  const rows: Value[][] = [];
  const tasks = new Map<string, Value[]>();
  for (const { ticket, run, task, attempt, worker, slot, startedAtMs, verdict, outcome, leaves } of attempts) {
    const id = lastAttempt + rows.length + 1;
    rows.push([
      id,
      ticket,
      run,
      task,
      attempt,
      worker,
      slot,
      whole(startedAtMs),
      verdict,
      outcome.exitCode,
      outcome.signal,
      outcome.error,
      outcome.seconds,
      outcome.cpuSeconds,
      outcome.readBytes,
      outcome.writeBytes,
      outcome.stdoutBytes,
      outcome.stderrBytes,
      1,
      blob(outcome.stdoutTail),
      blob(outcome.stderrTail),
    ]);
    if (leaves)
      tasks.set(`${run} ${task}`, [run, task, leaves.state, leaves.attempts, leaves.failures, leaves.losses, id]);
  }
  database.runForRows('INSERT INTO attempts VALUES ?', rows);
  database.runForRows(
    `UPDATE tasks SET state = column3, attempts = column4, failures = column5, losses = column6, last_attempt = column7
     FROM (VALUES ?) WHERE run = column1 AND task = column2`,
    [...tasks.values()],
  );
}
