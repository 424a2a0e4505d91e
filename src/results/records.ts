/** A task's record, which is its public result. JSON lines, CSV, the library and the client protocol all start from it. */
import { constants } from 'node:buffer';
import { STREAMS } from '../model/attempt.ts';
import type { StoredResult } from '../store/read/results.ts';
import { type OutputFields, readStepRecords, type StepRecord, setOutput } from './steps.ts';
import type { EndedUpdate } from './updates.ts';

/** A string cannot hold more, so longer output is cut off. A named run's store still has all of it. */
const MAX_OUTPUT_BYTES = constants.MAX_STRING_LENGTH / 2;

/** A record as plain data. Values stay JSON text as they are stored, so that no number is rounded. */
export interface PlainRecord extends OutputFields {
  run: string;
  task: number;
  input: string;
  state: 'done' | 'failed' | 'skipped' | 'cancelled';
  /** What a function returned, or what a task's last step printed. It is null for a command, and without a success. */
  result: string | null;
  error: string | null;
  exitCode: number | null;
  signal: string | null;
  attempts: number;
  worker: string | null;
  site: string | null;
  startedAt: string | null;
  seconds: number | null;
  cpuSeconds: number | null;
  readBytes: number | null;
  writeBytes: number | null;
  /** This field says what has changed since the task ran, if its result was kept all the same. */
  outdated?: string;
  steps?: StepRecord[];
  /** This field is the `Thrown` of a function that failed, as JSON text. It is no part of the public record. */
  thrown?: string;
}

/** Builds the fields that need no output, and leaves `stdout` and `stderr` null. */
export function buildRecord(run: string, row: StoredResult): PlainRecord {
  const record: PlainRecord = {
    run,
    task: row.task,
    input: row.input,
    state: row.state === 'waiting' ? 'cancelled' : row.state,
    result: row.verdict === 'done' ? row.result : null,
    error: row.error,
    exitCode: row.exitCode,
    signal: row.signal,
    stdout: null,
    stderr: null,
    attempts: row.attempts,
    worker: row.worker,
    site: row.site,
    startedAt: row.startedAtMs === null ? null : new Date(row.startedAtMs).toISOString(),
    seconds: row.seconds,
    cpuSeconds: row.cpuSeconds,
    readBytes: row.readBytes,
    writeBytes: row.writeBytes,
  };
  if (row.outdated !== null) record.outdated = row.outdated;
  return record;
}

/** Builds the whole record in memory. A printer streams the output instead, since it may be of any size. */
export function readRecord(run: string, update: EndedUpdate): PlainRecord {
  const { row } = update;
  const record = buildRecord(run, row);
  for (const stream of row.outputKept ? STREAMS : []) {
    if (row[`${stream}Bytes`] === 0) record[stream] = '';
    else setOutput(record, stream, concatUpToLimit(update.output(stream)));
  }
  if (row.state === 'failed' && row.result !== null) record.thrown = row.result;
  if (row.steps === null) return record;
  return { ...record, result: readStepsResult(update), steps: [...readStepRecords(update)] };
}

/** The result of a task that has steps is what its last step printed. */
export function readStepsResult(update: EndedUpdate): string | null {
  let stdout: string | null = null;
  if (update.row.verdict === 'done') for (const step of readStepRecords(update)) stdout = step.stdout;
  return stdout === null ? null : JSON.stringify(stdout);
}

function concatUpToLimit(pieces: Iterable<Buffer>): Buffer {
  const kept: Buffer[] = [];
  let bytes = 0;
  for (const piece of pieces) {
    bytes += piece.length;
    if (bytes > MAX_OUTPUT_BYTES) break;
    kept.push(piece);
  }
  return Buffer.concat(kept);
}
