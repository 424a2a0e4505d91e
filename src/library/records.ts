/** A task's record and its error as a script gets them, with values in place of JSON text. */
import { inspect } from 'node:util';
import { printable } from '../model/bytes.ts';
import { errorMessage } from '../model/errors.ts';
import type { Thrown } from '../model/runner.ts';
import type { PlainRecord } from '../results/records.ts';
import { TaskError } from './errors.ts';
import type { TaskRecord } from './types.ts';

const SHOWN_STDERR_LINES = 5;

/** `input` is the script's own value, which needs no decoding. A task whose result cannot be decoded has failed. */
export function decodeRecord(
  { thrown: _thrown, ...plain }: PlainRecord,
  input: unknown,
  decode: (result: string) => unknown,
): TaskRecord {
  const { state, result, stdout, stderr } = plain;
  const record = { ...plain, input, stdout: stdout ?? '', stderr: stderr ?? '' };
  if (state !== 'done') return { ...record, state, result: null };
  try {
    return { ...record, state, result: result === null ? null : decode(result), error: null };
  } catch (error) {
    return { ...record, state: 'failed', result: null, error: `its result cannot be read: ${errorMessage(error)}` };
  }
}

/** Shows a function's prints on stderr. What it threw is in the record and in the error, and is not shown twice. */
export function echoOutput({ stdout, stderr, thrown }: PlainRecord): void {
  if (!stdout && !stderr) return;
  const stack = reviveError(thrown)?.stack;
  process.stderr.write((stdout ?? '') + ((stack ? stderr?.replace(`${stack}\n`, '') : stderr) ?? ''));
}

/** Rebuilds the error that was thrown on a worker. */
export function reviveError(thrown: string | null | undefined): Error | undefined {
  if (!thrown) return undefined;
  const { name, message, stack, fields }: Thrown = JSON.parse(thrown);
  return Object.defineProperties(Object.assign(new Error(message), fields), {
    name: { value: name },
    stack: { value: stack || `${name}: ${message}` },
  });
}

export function buildTaskError(record: TaskRecord, thrown: string | undefined): TaskError {
  const { task, input, worker, error, stderr } = record;
  const label = printable(
    inspect(input, { breakLength: Infinity, depth: 1, maxArrayLength: 8, maxStringLength: 60 }),
    120,
  );
  const cause = reviveError(thrown);
  const stderrLines = cause ? [] : stderr.trim().split('\n').slice(-SHOWN_STDERR_LINES).filter(Boolean);
  const lines = [
    `task ${task} (${label}) ${record.state === 'failed' ? 'failed' : `was ${record.state}`}${worker ? ` on ${worker}` : ''}: ${error}`,
    ...stderrLines.map((line) => `  | ${printable(line, 200)}`),
  ];
  return new TaskError(lines.join('\n'), record, cause);
}
