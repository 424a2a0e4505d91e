/** The rows that one turn of the scheduler makes, written with a few statements however many they are. */
import type { EndedAttempt } from '../../model/attempt.ts';
import type { Changes } from '../../model/change.ts';
import type { RunId } from '../../model/run.ts';
import type { Database, SqlValue } from '../engine/database.ts';

export type PoolChanges = Pick<Changes, 'pilots' | 'workers'>;
export type RunChanges = Omit<Changes, keyof PoolChanges>;

const MAX_PLAIN_CHARS = 1000;
const MIN_STRETCH = 4;

const whole = (ms: number | null): number | null => (ms === null ? null : Math.round(ms));
const blob = (bytes: Uint8Array): Uint8Array | null => (bytes.length > 0 ? bytes : null);

export function writePoolChanges(database: Database, changes: PoolChanges): void {
  database.runForRows(
    'INSERT OR REPLACE INTO pilots VALUES ?',
    changes.pilots.map(
      ({
        id,
        site,
        siteType,
        host,
        link,
        nodes,
        size,
        seat,
        state,
        job,
        reason,
        walltimeMs,
        submittedAtMs,
        startedAtMs,
        endedAtMs,
      }) => [
        id,
        site,
        siteType,
        host,
        link,
        nodes,
        size && JSON.stringify(size),
        seat,
        state,
        job,
        reason,
        ...[walltimeMs, submittedAtMs, startedAtMs, endedAtMs].map(whole),
      ],
    ),
  );
  database.runForRows(
    'INSERT OR REPLACE INTO workers VALUES ?',
    changes.workers.map(({ id, pilot, host, pid, slots, cpuLimit, cpus, memoryBytes, gpus, joinedAtMs }) => [
      id,
      pilot,
      host,
      pid,
      slots,
      ...[cpuLimit, cpus, memoryBytes, gpus, joinedAtMs, null].map(whole),
    ]),
  );
}

/** `run` is its id in this database, whatever the scheduler calls it. Attempts are numbered on from `lastAttempt`. */
export function writeRunChanges(database: Database, run: RunId, changes: RunChanges, lastAttempt: number): void {
  database.runForRows(
    'INSERT INTO assignments VALUES ?',
    changes.assigned.map(({ attemptId, task, attempt, worker }) => [attemptId, run, task, attempt, worker]),
  );
  const over = [...changes.unassigned, ...changes.attempts.filter(({ wasStored }) => wasStored)].map(
    ({ attemptId }) => [attemptId],
  );
  database.runForRows('DELETE FROM assignments WHERE ticket IN (VALUES ?)', over);
  for (const { task, value } of changes.checkpoints)
    database.run('INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?)', run, task, value);
  writeAttempts(database, run, changes.attempts, lastAttempt);
}

/** Whether all that it has to tell is its time and a small result. */
function isPlain({ verdict, outcome, leaves, weight }: EndedAttempt): boolean {
  const { result, stdoutBytes, stderrBytes, cpuSeconds, readBytes } = outcome;
  const small = result !== null && result.length < MAX_PLAIN_CHARS && stdoutBytes + stderrBytes === 0;
  return (
    verdict === 'done' &&
    small &&
    weight === 1 &&
    cpuSeconds === null &&
    readBytes === null &&
    leaves?.attempts === 1 &&
    leaves.failures + leaves.losses === 0
  );
}

function follows(first: EndedAttempt, next: EndedAttempt | undefined, distance: number): boolean {
  return (
    next?.task === first.task + distance &&
    next.attemptId === first.attemptId + distance &&
    next.worker === first.worker &&
    next.slot === first.slot &&
    whole(next.startedAtMs) === whole(first.startedAtMs) &&
    isPlain(next)
  );
}

/** Binding a value costs more than storing it. A stretch of calls that differ only in their results binds one text. */
function writeAttempts(database: Database, run: RunId, attempts: EndedAttempt[], lastAttempt: number): void {
  let written = 0;
  for (let from = 0, length = 1; from < attempts.length; from += length) {
    const first = attempts[from];
    length = 1;
    if (!first || !isPlain(first)) continue;
    while (follows(first, attempts[from + length], length)) length++;
    if (length < MIN_STRETCH) continue;
    writeEach(database, run, attempts.slice(written, from), lastAttempt + written);
    written = from + length;
    const { attemptId, task, worker, site, slot, startedAtMs } = first;
    const id = lastAttempt + from + 1;
    const calls = attempts
      .slice(from, written)
      .map(({ outcome }) => `${Math.round(outcome.seconds * 1e6)} ${outcome.result}`);
    database.run(
      `INSERT INTO attempts (id, ticket, run, task, attempt, worker, site, slot, started_at, verdict, seconds, stdout_bytes,
         stderr_bytes, result)
       SELECT ? + key, ? + key, ?, ? + key, 1, ?, ?, ?, ?, 'done', CAST(value AS INTEGER) / 1e6, 0, 0,
         substr(value, instr(value, ' ') + 1) FROM json_each(?)`,
      id,
      attemptId,
      run,
      task,
      worker,
      site,
      slot,
      whole(startedAtMs),
      JSON.stringify(calls),
    );
    database.run(
      "UPDATE tasks SET state = 'done', attempts = 1, last_attempt = task + ? WHERE run = ? AND task BETWEEN ? AND ?",
      id - task,
      run,
      task,
      task + length - 1,
    );
  }
  writeEach(database, run, attempts.slice(written), lastAttempt + written);
}

function writeEach(database: Database, run: RunId, attempts: EndedAttempt[], lastAttempt: number): void {
  const rows: SqlValue[][] = [];
  const tasks = new Map<number, SqlValue[]>();
  for (const {
    attemptId,
    task,
    attempt,
    worker,
    site,
    slot,
    startedAtMs,
    weight,
    verdict,
    outcome,
    leaves,
  } of attempts) {
    const id = lastAttempt + rows.length + 1;
    const { exitCode, signal, error, seconds, cpuSeconds, readBytes, writeBytes, stdoutBytes, stderrBytes, result } =
      outcome;
    rows.push([
      id,
      attemptId,
      run,
      task,
      attempt,
      worker,
      site,
      slot,
      whole(startedAtMs),
      verdict,
      exitCode,
      signal,
      error,
      seconds,
      cpuSeconds,
      readBytes,
      writeBytes,
      stdoutBytes,
      stderrBytes,
      1,
      blob(outcome.stdoutTail),
      blob(outcome.stderrTail),
      result,
      outcome.steps ?? null,
      weight === 1 ? null : weight,
      outcome.failureCode ?? null,
    ]);
    if (leaves) tasks.set(task, [run, task, leaves.state, leaves.attempts, leaves.failures, leaves.losses, id]);
  }
  database.runForRows('INSERT INTO attempts VALUES ?', rows);
  database.runForRows(
    `UPDATE tasks SET state = column3, attempts = column4, failures = column5, losses = column6, last_attempt = column7
     FROM (VALUES ?) WHERE run = column1 AND task = column2`,
    [...tasks.values()],
  );
}
