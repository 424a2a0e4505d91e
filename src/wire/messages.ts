/** These schemas are the protocol between a coordinator and a worker. Times are on the sender's own monotonic clock. */
import * as v from 'valibot';
import { STREAMS } from '../model/attempt.ts';
import { FILE_SETS } from '../model/staging.ts';
import { isValueId } from '../model/value-file.ts';
import { VERSION } from '../model/version.ts';
import { decodeAttemptRow, encodeAttemptRow, isAmount, isCount, MAX_SHORT_TEXT_CHARS } from './attempt-rows.ts';

/** Raise this with any change to the messages. A worker and its coordinator must match exactly. */
const PROTOCOL = 9;
export const WIRE_VERSION = `${VERSION} (protocol ${PROTOCOL})`;

const count = v.custom<number>(isCount);
const amount = v.custom<number>(isAmount);
const bytes: v.GenericSchema<Uint8Array> = v.instance(Uint8Array);
const attemptIds = v.array(count);
const shortText = v.pipe(v.string(), v.maxLength(MAX_SHORT_TEXT_CHARS));

/** A column may have thousands of elements, which a schema for each would slow down. */
function column<Element = number>(isElement: (element: unknown) => boolean): v.GenericSchema<Element[]> {
  return v.custom<Element[]>((array) => Array.isArray(array) && array.every((element) => isElement(element)));
}

const integers = column(Number.isSafeInteger);
const strings = column<string>((element) => typeof element === 'string');

const message = <Kind extends string, Fields extends v.ObjectEntries>(kind: Kind, fields: Fields) =>
  v.object({ kind: v.literal(kind), ...fields });

const entries = v.array(
  v.object({ path: v.string(), mode: v.pipe(count, v.maxValue(0o777)), size: count, hash: v.nullable(shortText) }),
);

/** A request without `part` asks for the list of the file set's entries, as JSON. */
const fileRequest = v.object({
  run: count,
  attemptId: count,
  fileSet: v.picklist([...FILE_SETS, 'pythonEnv']),
  part: v.nullable(v.object({ index: count, offset: count })),
});
export type FileRequest = v.InferOutput<typeof fileRequest>;

const valueId = v.custom<string>(isValueId);
/** Either side asks for a chunk of a value file. A request without an offset asks for its size, as text. */
const valueRequest = v.object({ run: count, value: valueId, offset: v.nullable(count) });
export type ValueRequest = v.InferOutput<typeof valueRequest>;

const fileReply = message('fileReply', { id: count, bytes, error: v.nullable(v.string()) });
export type FileReply = v.InferOutput<typeof fileReply>;

const assignedResources = v.partial(
  v.object({
    cpus: amount,
    memoryBytes: amount,
    gpus: amount,
    ranks: count,
    nodes: v.array(v.object({ host: shortText, ranks: count })),
    isCopy: v.boolean(),
    sharers: count,
  }),
);

const isEntries = (value: unknown): value is v.InferOutput<typeof entries> => v.is(entries, value);
const attemptRow = v.pipe(
  v.custom<unknown[]>(Array.isArray),
  v.transform((row) => decodeAttemptRow(row, isEntries)),
);

const otherEvent = v.variant('kind', [
  /** The chunk is part of one of the files that the attempt's `ended` will list. */
  message('fileChunk', { attemptId: count, index: count, offset: count, bytes }),
  /** These calls followed each other in a slot, succeeded and printed nothing. The arrays run in step. */
  message('results', {
    slot: count,
    startedAtMs: amount,
    attemptIds: integers,
    seconds: column(Number.isFinite),
    results: strings,
  }),
  message('checkpoint', { attemptId: count, value: v.string() }),
  message('setupFailed', {
    run: count,
    message: v.string(),
    thrown: v.nullable(v.string()),
    hint: v.nullable(v.string()),
    isGeneral: v.boolean(),
  }),
  /** The worker can take no tasks of this run for now or, without a reason, can take them again. */
  message('blocked', { run: count, reason: v.nullable(shortText) }),
  /** The worker runs only this many tasks at once for now. The cause is the machine's limit, if that holds it down. */
  message('resized', {
    slots: v.pipe(count, v.minValue(1)),
    cause: v.nullable(shortText),
    cpuLimit: v.optional(v.nullable(amount)),
  }),
  message('slowSetup', { run: count }),
  /** A runner that made calls for these runs printed something as it exited, or did not exit well. */
  message('runnerEnded', { message: v.string(), hasFailed: v.boolean(), runs: v.array(count) }),
  message('released', { id: count }),
  message('ranksEnded', { attemptId: count }),
  message('measured', { cpuSeconds: v.nullable(amount), memoryBytes: v.nullable(amount) }),
  message('output', { attemptId: count, stream: v.picklist(STREAMS), offset: count, bytes }),
  message('returned', { attemptIds }),
  message('leaving', { reason: shortText }),
  message('warning', {
    run: count,
    code: v.picklist(['unmatchedReturn', 'slowPythonEnv', 'missingWorkdir', 'forcedExit']),
  }),
]);
const workerEvent = v.lazy((event) => (Array.isArray(event) ? attemptRow : otherEvent));
export type WorkerEvent = v.InferOutput<typeof workerEvent>;
export type EndedEvent = Extract<WorkerEvent, { kind: 'ended' }>;

/** Builds a report as it travels. `FromWorker` reads it back. */
export function encodeReport(sequence: number, events: WorkerEvent[]): v.InferInput<typeof FromWorker> {
  const encode = (event: WorkerEvent): v.InferInput<typeof workerEvent> =>
    event.kind === 'started' || event.kind === 'ended' ? encodeAttemptRow(event) : event;
  return { kind: 'report', sequence, events: events.map(encode) };
}

/** Every version's first message has these fields, which are checked before the rest. */
export const AnyHello = message('hello', { version: shortText });

export const FromWorker = v.variant('kind', [
  /** A worker keeps each report until it is acknowledged, and sends it again on a new link. */
  message('report', { sequence: count, events: v.array(workerEvent) }),
  message('fileRequest', { id: count, request: v.union([valueRequest, fileRequest]) }),
  fileReply,
  v.object({
    ...AnyHello.entries,
    host: shortText,
    pid: count,
    /** The pilot has a worker on each of several nodes. */
    isMultiNode: v.boolean(),
    slots: v.pipe(count, v.minValue(1)),
    cpuLimit: v.nullable(amount),
    cpus: amount,
    memoryBytes: amount,
    gpus: amount,
    clockMs: amount,
    /** The pilot has been running for this long. */
    ageMs: amount,
    /** This much of the walltime is left, if the batch system tells. */
    leftMs: v.nullable(amount),
    /** The worker holds these attempts, or has yet to report them. */
    attemptIds,
  }),
]);
export type FromWorker = v.InferOutput<typeof FromWorker>;
export type Hello = Extract<FromWorker, { kind: 'hello' }>;

export const ToWorker = v.variant('kind', [
  /** The arrays run in step. A slot of 0 means any. */
  message('assign', {
    run: count,
    attemptIds: integers,
    tasks: integers,
    attempts: integers,
    slots: integers,
    inputs: strings,
    /** The array is empty if none of the tasks has assigned resources. */
    resources: v.array(v.nullable(assignedResources)),
    /** Each is a task's `WorkerTaskOptions` as JSON. This array too is empty if no task has any. */
    options: v.array(v.nullable(v.string())),
  }),
  /** The worker makes this call ahead of its queue, in that slot and no other. Slot 0 is an extra one that tasks never use. */
  message('broadcast', { run: count, attemptId: count, slot: count, input: v.string() }),
  /** The checkpoint is for a task in the next `assign`. */
  message('resume', { attemptId: count, value: v.string() }),
  message('code', {
    id: v.pipe(v.string(), v.hexadecimal()),
    text: v.string(),
    beside: v.optional(v.record(v.string(), v.string())),
  }),
  message('fileRequest', { id: count, request: valueRequest }),
  fileReply,
  /** No task needs this value file any more. */
  message('dropValue', { id: valueId }),
  /** The worker must keep `codes`, since they will not be sent again. */
  message('forget', { run: count, codes: v.array(v.string()) }),
  /** The worker ends the runners that have served a finished run and have work left for their exit, and answers `released`. */
  message('release', { id: count }),
  message('measure', {}),
  /** The reports up to this one are stored. */
  message('ack', { sequence: count }),
  /** A worker that sees the pool's `store` writes its value files in `newValues`. */
  message('welcome', {
    worker: shortText,
    site: shortText,
    heartbeatMs: amount,
    store: v.string(),
    newValues: v.string(),
  }),
  message('refused', { reason: shortText }),
  /** The spec is JSON, which keeps bytes that are not UTF-8. It comes before the run's first task. */
  message('executionSpec', { run: count, json: v.string(), valueFolders: v.array(v.string()) }),
  /** The run's timeout has been changed. */
  message('timeout', { run: count, timeoutMs: v.nullable(amount) }),
  /** The worker changes its number of slots by this rule, and answers `resized` with its `cpuLimit`. */
  message('resize', { perCpu: amount, plus: amount }),
  /** The worker hands back up to this many tasks that have not started. */
  message('recall', { count }),
  /** The worker hands back those of the attempts that have not started. It reports the others as usual. */
  message('withdraw', { attemptIds: integers }),
  message('kill', { attemptIds, reason: shortText }),
  /** The worker kills the ranks that another worker's attempt has left on its node, and answers `ranksEnded`. */
  message('endRanks', { attemptId: count }),
  /** The worker stops every task, reports, and exits. With `graceMs`, tasks get that long to checkpoint. */
  message('stop', { reason: shortText, graceMs: v.nullable(amount) }),
]);
export type ToWorker = v.InferOutput<typeof ToWorker>;
