/** The records of an attempt's steps, each with its part of the output. */
import { isUtf8 } from 'node:buffer';
import { STREAMS, type Stream } from '../model/attempt.ts';
import type { StepOutcome } from '../model/tasks.ts';
import { MIB } from '../model/units.ts';
import type { EndedUpdate } from './updates.ts';

/** A longer stream is null in a step's record, since a part would pass for the whole. The task's own record has it all. */
const MAX_STEP_BYTES = 16 * MIB;

/** A stream is null if it was not kept. One that is not UTF-8 has a sibling with its exact bytes. */
export type OutputFields = Record<Stream, string | null> & Partial<Record<`${Stream}Base64`, string>>;

export interface StepRecord extends Omit<StepOutcome, 'stdoutBytes' | 'stderrBytes'>, OutputFields {
  /** Steps are numbered from 1. */
  step: number;
  state: 'done' | 'failed';
}

export function setOutput(record: OutputFields, stream: Stream, bytes: Buffer): void {
  record[stream] = bytes.toString();
  if (!isUtf8(bytes)) record[`${stream}Base64`] = bytes.toString('base64');
}

/** Returns a function that reads the next `length` bytes each time, and cuts them off at the limit. */
function createByteReader(pieces: Iterable<Buffer>): (length: number) => Buffer {
  const iterator = pieces[Symbol.iterator]();
  let rest: Buffer | undefined = Buffer.alloc(0);
  return (length) => {
    const kept: Buffer[] = [];
    for (let taken = 0; taken < length && rest; ) {
      const part: Buffer = rest.subarray(0, length - taken);
      if (taken < MAX_STEP_BYTES) kept.push(part);
      taken += part.length;
      rest = part.length < rest.length ? rest.subarray(part.length) : iterator.next().value;
    }
    return Buffer.concat(kept).subarray(0, MAX_STEP_BYTES);
  };
}

export function* readStepRecords(update: EndedUpdate, withOutput = true): Generator<StepRecord> {
  const { steps, outputKept, error } = update.row;
  const outcomes: StepOutcome[] = JSON.parse(steps ?? '[]');
  const readNext = {
    stdout: createByteReader(update.output('stdout')),
    stderr: createByteReader(update.output('stderr')),
  };
  for (const [index, outcome] of outcomes.entries()) {
    const { id, exitCode, signal, seconds } = outcome;
    const state = index === outcomes.length - 1 && error !== null ? 'failed' : 'done';
    const record: StepRecord = { step: index + 1, id, state, exitCode, signal, seconds, stdout: null, stderr: null };
    for (const stream of outputKept && withOutput ? STREAMS : []) {
      const bytes = readNext[stream](outcome[`${stream}Bytes`]);
      if (outcome[`${stream}Bytes`] <= MAX_STEP_BYTES) setOutput(record, stream, bytes);
    }
    yield record;
  }
}
