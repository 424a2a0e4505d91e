/** A task's outcome as a script gets it. */
import { constants, isUtf8 } from 'node:buffer';
import { inspect } from 'node:util';
import { STREAMS } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import type { Thrown } from '../model/runner.ts';
import { decodeValue } from '../model/value.ts';
import type { EndedUpdate } from '../results/updates.ts';
import { TaskError } from './errors.ts';
import type { TaskRecord } from './types.ts';

const SHOWN_STDERR_LINES = 5;

/** A function's prints are shown on stderr. What it threw is in the record and in the error, and is not shown twice. */
export function recordOf(report: EndedUpdate, run: string, input: unknown, isCall: boolean): TaskRecord {
  const { row: result } = report;
  const { task, exitCode, signal, attempts, worker, site, startedAtMs, seconds, cpuSeconds, readBytes, writeBytes } =
    result;
  const startedAt = startedAtMs === null ? null : new Date(startedAtMs).toISOString();
  const ending =
    result.state === 'done'
      ? { state: 'done' as const, result: result.result === null ? null : decodeValue(result.result), error: null }
      : {
          state: result.state === 'waiting' ? ('cancelled' as const) : result.state,
          result: null,
          error: result.error,
        };
  const record: TaskRecord = {
    run,
    task,
    input,
    ...ending,
    exitCode,
    signal,
    stdout: '',
    stderr: '',
    attempts,
    worker,
    site,
    startedAt,
    seconds,
    cpuSeconds,
    readBytes,
    writeBytes,
  };
  if (result.outdated !== null) record.outdated = result.outdated;
  for (const stream of STREAMS) {
    const size = result[`${stream}Bytes`];
    if (size === 0) continue;
    // More than a string can hold is cut off. A named run's store still has it all.
    const bytes = Buffer.concat([...limited(report.output(stream), constants.MAX_STRING_LENGTH / 2)]);
    record[stream] = bytes.toString();
    if (!isUtf8(bytes)) record[`${stream}Base64`] = bytes.toString('base64');
  }
  if (isCall && (record.stdout || record.stderr)) {
    const stack = result.state === 'failed' ? reviveError(result.result)?.stack : undefined;
    process.stderr.write(record.stdout + (stack ? record.stderr.replace(`${stack}\n`, '') : record.stderr));
  }
  return record;
}

function* limited(pieces: Iterable<Buffer>, maxBytes: number): Generator<Buffer> {
  let bytes = 0;
  for (const piece of pieces) {
    if ((bytes += piece.length) > maxBytes) return;
    yield piece;
  }
}

/** The error that was thrown on a worker, from its stored form. */
export function reviveError(thrown: string | null | undefined): Error | undefined {
  if (!thrown) return undefined;
  const { name, message, stack, fields }: Thrown = JSON.parse(thrown);
  return Object.defineProperties(Object.assign(new Error(message), fields), {
    name: { value: name },
    stack: { value: stack || `${name}: ${message}` },
  });
}

export function buildTaskError(record: TaskRecord, thrown: string | null): TaskError {
  const { task, input, worker, error, stderr } = record;
  const shown = printable(
    inspect(input, { breakLength: Infinity, depth: 1, maxArrayLength: 8, maxStringLength: 60 }),
    120,
  );
  const cause = reviveError(thrown);
  const said = cause ? [] : stderr.trim().split('\n').slice(-SHOWN_STDERR_LINES).filter(Boolean);
  const lines = [
    `task ${task} (${shown}) ${record.state === 'skipped' ? 'was skipped' : 'failed'}${worker ? ` on ${worker}` : ''}: ${error}`,
    ...said.map((line) => `  | ${printable(line, 200)}`),
  ];
  return new TaskError(lines.join('\n'), record, cause);
}
