/** Records as JSON lines. Output of any size is written a piece at a time. */
import { StringDecoder } from 'node:string_decoder';
import { STREAMS, type Stream } from '../model/attempt.ts';
import { bytesFromText } from '../model/bytes.ts';
import { errorCode } from '../model/errors.ts';
import { type InputShape, inputToWords } from '../model/input.ts';
import type { RunSpec } from '../model/run.ts';
import { toPlainJson } from '../model/value.ts';
import { buildRecord, readStepRecords, readStepsResult } from '../results/records.ts';
import type { EndedUpdate } from '../results/updates.ts';
import { readValueJson } from '../results/value-json.ts';

export interface RunInfo {
  name: string;
  shape: InputShape;
  /** True if the run's tasks are calls of a function. */
  isCall: boolean;
}

export function buildRunInfo({ name, spec }: { name: string; spec: RunSpec }): RunInfo {
  return { name, shape: spec.shape, isCall: spec.function !== null };
}

/** Returns the bytes of each of the input's values, or undefined if all of them are UTF-8. */
export function encodeInputBase64(input: string, shape: InputShape): string[] | undefined {
  if (shape.json || !input.includes('\\udc')) return undefined;
  const words = inputToWords(input, shape);
  if (words.every((word) => word.isWellFormed())) return undefined;
  return words.map((word) => bytesFromText(word).toString('base64'));
}

export function* decodePieces(pieces: Iterable<Buffer>, encoding: 'utf8' | 'base64'): Generator<string> {
  const decoder = new StringDecoder(encoding);
  for (const piece of pieces) yield decoder.write(piece);
  yield decoder.end();
}

export function isText(pieces: Iterable<Buffer>): boolean {
  const decoder = new TextDecoder('utf-8', { fatal: true });
  try {
    for (const piece of pieces) decoder.decode(piece, { stream: true });
    decoder.decode();
    return true;
  } catch (error) {
    if (errorCode(error) === 'ERR_ENCODING_INVALID_ENCODED_DATA') return false;
    throw error;
  }
}

const formatMembers = (fields: object): string => JSON.stringify(fields).slice(1, -1);

function formatInput(input: string, shape: InputShape): string {
  const bytes = encodeInputBase64(input, shape);
  // The input goes in as it was written, so that no number is rounded.
  if (!bytes) return `"input":${toPlainJson(input)}`;
  const words = inputToWords(input, shape).map((word) => word.toWellFormed());
  const [shown, inputBase64] = shape.grouped ? [words, bytes] : [words[0], bytes[0]];
  return formatMembers({ input: shown, inputBase64 });
}

function* formatStream(update: EndedUpdate, stream: Stream): Generator<string> {
  if (!update.row.outputKept) return yield `,"${stream}":null`;
  let mayBeBinary = false;
  yield `,"${stream}":"`;
  for (const text of decodePieces(update.output(stream), 'utf8')) {
    mayBeBinary ||= text.includes('\uFFFD');
    yield JSON.stringify(text).slice(1, -1);
  }
  if (mayBeBinary && !isText(update.output(stream))) {
    yield `","${stream}Base64":"`;
    yield* decodePieces(update.output(stream), 'base64');
  }
  yield '"';
}

/** With `perAttempt`, the line has the attempt's number and verdict in place of the task's state. */
export function* formatJsonLine(
  update: EndedUpdate,
  { name, shape }: RunInfo,
  { withOutput = true, perAttempt = false } = {},
): Generator<string> {
  const { row } = update;
  const record = buildRecord(name, row);
  const { run, task, input, state, result, exitCode, signal, stdout: _out, stderr: _err, ...rest } = record;
  const status = perAttempt
    ? { attempt: row.attempt, state: row.verdict, exitCode, signal }
    : { state, exitCode, signal };
  yield `{${formatMembers({ run, task })},${formatInput(input, shape)},${formatMembers(status)}`;
  if (withOutput) for (const stream of STREAMS) yield* formatStream(update, stream);
  if (result !== null && update.resultPath) {
    yield ',"result":';
    yield* readValueJson(result, update.resultPath);
    yield `,${formatMembers(rest)}`;
  } else {
    const value = row.steps !== null && withOutput ? readStepsResult(update) : result && toPlainJson(result);
    yield `,"result":${value},${formatMembers(rest)}`;
  }
  if (row.steps === null) return yield '}\n';
  yield ',"steps":[';
  for (const step of readStepRecords(update, withOutput)) yield `${step.step > 1 ? ',' : ''}${JSON.stringify(step)}`;
  yield ']}\n';
}
