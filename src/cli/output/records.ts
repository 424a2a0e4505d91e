/** A task's record, and its JSON form. Output of any size is written a piece at a time. */
import { StringDecoder } from 'node:string_decoder';
import { STREAMS } from '../../model/attempt.ts';
import { bytesFromText } from '../../model/bytes.ts';
import { codeOf } from '../../model/errors.ts';
import { type InputShape, inputToWords } from '../../model/input.ts';
import type { RunSpec } from '../../model/run.ts';
import { jsonOfValue } from '../../model/value.ts';
import { readLastStepOutput, readStepRecords } from '../../results/steps.ts';
import type { EndedUpdate } from '../../results/updates.ts';
import type { StoredResult } from '../../store/read/results.ts';

export interface RunFacts {
  name: string;
  shape: InputShape;
  /** Its tasks are calls of a function. */
  isCall: boolean;
}

export function factsOf({ name, spec }: { name: string; spec: RunSpec }): RunFacts {
  return { name, shape: spec.shape, isCall: spec.function !== null };
}

/** What a function returned, as JSON. Undefined for a command, and for a task that is not done. */
export function resultOf({ verdict, result }: StoredResult): string | undefined {
  return verdict === 'done' && result !== null ? jsonOfValue(result) : undefined;
}

export function stateOf({ state }: StoredResult): string {
  return state === 'waiting' ? 'cancelled' : state;
}

/** The fields that come after the output. */
export function detailsOf(result: StoredResult): Record<string, string | number | null> {
  const { error, attempts, worker, site, startedAtMs, seconds, cpuSeconds, readBytes, writeBytes } = result;
  const startedAt = startedAtMs === null ? null : new Date(startedAtMs).toISOString();
  return { error, attempts, worker, site, startedAt, seconds, cpuSeconds, readBytes, writeBytes };
}

/** The bytes of each of the input's values, if any is not UTF-8. */
export function inputBase64({ input }: StoredResult, shape: InputShape): string[] | undefined {
  if (shape.json || !input.includes('\\udc')) return undefined;
  const words = inputToWords(input, shape);
  return words.every((word) => word.isWellFormed())
    ? undefined
    : words.map((word) => bytesFromText(word).toString('base64'));
}

export function* decoded(pieces: Iterable<Buffer>, encoding: 'utf8' | 'base64'): Generator<string> {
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
    if (codeOf(error) === 'ERR_ENCODING_INVALID_ENCODED_DATA') return false;
    throw error;
  }
}

/** One line of JSON. `lead` replaces the task's state, for a record of one attempt. */
export function* jsonRecord(
  report: EndedUpdate,
  { name, shape }: RunFacts,
  options: { withOutput: boolean; lead?: object } = { withOutput: true },
): Generator<string> {
  const { row: result } = report;
  const { task, exitCode, signal } = result;
  const members = (fields: object): string => JSON.stringify(fields).slice(1, -1);
  const bytes = inputBase64(result, shape);
  if (bytes) {
    const words = inputToWords(result.input, shape).map((word) => word.toWellFormed());
    yield `{${members({ run: name, task, input: shape.grouped ? words : words[0], inputBase64: shape.grouped ? bytes : bytes[0] })}`;
  } else {
    // The input goes in as it was written, so that no number is rounded.
    yield `{${members({ run: name, task })},"input":${jsonOfValue(result.input)}`;
  }
  yield `,${members({ ...(options.lead ?? { state: stateOf(result) }), exitCode, signal })}`;
  for (const stream of options.withOutput ? STREAMS : []) {
    if (!result.outputKept) {
      yield `,"${stream}":null`;
      continue;
    }
    let doubtful = false;
    yield `,"${stream}":"`;
    for (const text of decoded(report.output(stream), 'utf8')) {
      doubtful ||= text.includes('\uFFFD');
      yield JSON.stringify(text).slice(1, -1);
    }
    if (doubtful && !isText(report.output(stream))) {
      yield `","${stream}Base64":"`;
      yield* decoded(report.output(stream), 'base64');
    }
    yield '"';
  }
  const value =
    result.steps !== null && options.withOutput ? JSON.stringify(readLastStepOutput(report)) : resultOf(result);
  yield `,"result":${value ?? null},${members(detailsOf(result))}`;
  if (result.outdated !== null) yield `,${members({ outdated: result.outdated })}`;
  if (result.steps !== null) yield* stepsJson(report, options.withOutput);
  yield '}\n';
}

function* stepsJson(report: EndedUpdate, withOutput: boolean): Generator<string> {
  yield ',"steps":[';
  for (const record of readStepRecords(report, withOutput))
    yield `${record.step > 1 ? ',' : ''}${JSON.stringify(record)}`;
  yield ']';
}
