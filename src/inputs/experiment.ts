/** JQueuer's experiment files, of 2018 and later. A job becomes a task, and its tasks become steps. */
import { buffer } from 'node:stream/consumers';
import JSON5 from 'json5';
import * as v from 'valibot';
import { printable } from '../model/bytes.ts';
import { catchDroverError, errorMessage, inputError } from '../model/errors.ts';
import { MAX_INPUT_BYTES } from '../model/input.ts';
import type { Deadline, RunSpec } from '../model/run.ts';
import type { TaskId } from '../model/tasks.ts';
import { MIB, parseDuration, parseSize, SECOND_MS } from '../model/units.ts';
import { formatPath, INPUT_LIMIT, type InputSource, readChunks, type SourceValue, VALUES_PER_BATCH } from './source.ts';
import { Id, strictObject, Text, validate } from './validation.ts';

const MAX_FILE_BYTES = 64 * MIB;
const MAX_STEPS = 100_000;

export interface Experiment {
  /** It can be read more than once. */
  source(): InputSource;
  /** These fields of the run's spec hold unless options replace them. */
  spec: Pick<RunSpec, 'container' | 'retries' | 'retryDelayMs' | 'wants'>;
  workers: number | undefined;
  deadlineMs: number | undefined;
  /** A deadline starts from these, whether it is the experiment's or the user's. */
  pace: Omit<Deadline, 'dueAtMs'>;
}

/** The older form writes its numbers as strings. */
function count(least: number, most = 1e9): v.GenericSchema<unknown, number> {
  const message = `must be a whole number from ${least} to ${most}`;
  const read = v.transform((given) => (typeof given === 'string' && /^\s*\d+\s*$/.test(given) ? Number(given) : given));
  const integer = v.pipe(v.number(message), v.integer(message), v.minValue(least, message), v.maxValue(most, message));
  return v.pipe(v.unknown(), read, integer);
}

function amount(read: (text: string) => number, example: string): v.GenericSchema<unknown, number> {
  const message = `must be written like ${example}`;
  // An error is no number, so it fails the next check.
  const readOrError = v.transform((given: string | number): unknown => catchDroverError(() => read(String(given))));
  return v.pipe(v.union([v.string(), v.number()], message), readOrError, v.number(message), v.minValue(0, message));
}

const Duration = amount((text) => parseDuration(text.replace(/\s*#\s*/, '')), '600 or "10#m"');
// A number would lose its digits, or its `.0`.
const Arguments = v.optional(
  v.array(v.pipe(v.string('must be a string, in quotes'), Text), 'must be a list of arguments'),
);

/** JQueuer takes a list, or a single object, which then has a `count`. */
function oneOrMany<One>(one: v.GenericSchema<unknown, One>): v.GenericSchema<unknown, One[]> {
  const many = v.pipe(v.array(one), v.minLength(1, 'is empty'));
  const toList = v.transform((only: One) => [only]);
  return v.lazy((given) => (Array.isArray(given) ? many : v.pipe(one, toList)));
}

/** Tasks, jobs and the file itself may each have these keys. */
const COMMAND_KEYS = { command: Arguments, data: Arguments, params: Arguments };
const Task = strictObject({ id: Id, ...COMMAND_KEYS, count: v.optional(count(1, MAX_STEPS)) });
const Job = strictObject({ id: Id, ...COMMAND_KEYS, count: v.optional(count(1)), tasks: oneOrMany(Task) });
const File = strictObject({
  container_name: v.optional(Text),
  image_url: v.optional(Text),
  experiment_deadline: v.optional(Duration),
  single_task_duration: v.optional(Duration),
  ...COMMAND_KEYS,
  replica_min: v.optional(count(0)),
  replica_max: v.optional(count(1)),
  reserve_memory: v.optional(amount(parseSize, '"200mb"')),
  reserve_cpu: v.optional(amount(Number, '"0.2"')),
  jobs: oneOrMany(Job),
});

function* expandIds({ id, count: times }: { id: TaskId; count?: number }): Generator<TaskId> {
  if (times === undefined) yield id;
  for (let index = 0; index < (times ?? 0); index++) yield `${id}_${index}`;
}

/** JQueuer reads a Python literal, which has other constants and comments, and keeps a backslash that escapes nothing. */
function pythonLiteralToJson5(text: string): string {
  const constants: Record<string, string | undefined> = { None: 'null', True: 'true', False: 'false' };
  return text.replace(
    /"(?:[^"\\]|\\[^])*"|'(?:[^'\\]|\\[^])*'|\/\/.*|\/\*[^]*?\*\/|#.*|\b(?:None|True|False)\b/g,
    (token) =>
      (token.startsWith('#') ? '' : constants[token]) ??
      token.replace(/\\([^])/g, (escape, after: string) =>
        /[\\'"/bfnrtvux0\r\n]/.test(after) ? escape : `\\${escape}`,
      ),
  );
}

async function parseFile(path: string, signal: AbortSignal): Promise<unknown> {
  const label = formatPath(path);
  async function* limited(): AsyncGenerator<Buffer> {
    let bytes = 0;
    for await (const chunk of readChunks(path, signal)) {
      bytes += chunk.length;
      if (bytes > MAX_FILE_BYTES)
        throw inputError(`${label} is over the limit of ${MAX_FILE_BYTES / MIB} MiB`, 'Use "count", or --tasks.');
      yield chunk;
    }
  }
  const bytes = await buffer(limited());
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    return JSON5.parse(pythonLiteralToJson5(text), (_key, value) => value ?? undefined);
  } catch (error) {
    if (error instanceof RangeError) throw inputError(`${label} is nested too deeply to be an experiment`);
    throw inputError(
      `${label}: ${printable(errorMessage(error).replace('JSON5: ', ''), 200)}`,
      'An experiment is JSON or JSON5, saved as UTF-8.',
    );
  }
}

export async function readExperiment(path: string, signal: AbortSignal): Promise<Experiment> {
  const label = formatPath(path);
  const parsed = await parseFile(path, signal);
  const file = validate(File, parsed, label);
  const formatJobPlace = (job: number): string =>
    `${label}: jobs${Array.isArray(Reflect.get(Object(parsed), 'jobs')) ? `[${job}]` : ''}`;
  const ids = new Set<string>();
  const counts = new Map(file.jobs.map((job) => [String(job.id), job.count]));
  const jobs = file.jobs.map((job, index) => {
    const id = String(job.id);
    const [, stem = '', number] = /^(.*)_(\d+)$/.exec(id) ?? [];
    const isNumbered = job.count === undefined && Number(number) < (counts.get(stem) ?? 0);
    if (ids.has(id) || isNumbered) throw inputError(`${formatJobPlace(index)}.id is "${printable(id)}" again`);
    ids.add(id);
    let chars = 0;
    const tasks = job.tasks.map((task, at) => {
      const command = [...(task.command ?? job.command ?? file.command ?? []), ...(task.data ?? job.data ?? [])];
      if (command.length === 0)
        throw inputError(`${formatJobPlace(index)}.tasks[${at}] has no command, of its own or inherited`);
      chars += (task.count ?? 1) * JSON.stringify({ id: `${task.id}_${task.count}`, command }).length;
      if (chars > MAX_INPUT_BYTES) throw inputError(`${formatJobPlace(index)}.tasks come to more than ${INPUT_LIMIT}`);
      return { ...task, command };
    });
    return { ...job, tasks };
  });
  function* batches(): Generator<SourceValue[]> {
    let [batch, chars] = [new Array<SourceValue>(), 0];
    for (const job of jobs) {
      const steps = job.tasks.flatMap((task) => [...expandIds(task)].map((id) => ({ id, command: task.command })));
      for (const id of expandIds(job)) {
        const taskLine = { id, steps };
        const value = JSON.stringify(taskLine);
        batch.push({ value, line: 0, taskLine });
        chars += value.length;
        if (batch.length < VALUES_PER_BATCH && chars < MIB) continue;
        yield batch;
        [batch, chars] = [[], 0];
      }
    }
    yield batch;
  }
  const { container_name: name, image_url: image, reserve_cpu: cpus = 1, reserve_memory: memory = 0 } = file;
  return {
    source: () => ({ label, batches: batches(), columns: ['id'] }),
    spec: {
      container: name ? { kind: 'existing', name } : image ? { kind: 'image', name: image } : null,
      retries: 3,
      retryDelayMs: 10 * SECOND_MS,
      // JQueuer runs one job in a container, however small a part of a CPU it reserves.
      wants: { ...(cpus > 1 && { cpus }), ...(memory > 0 && { memory: [memory] }) },
    },
    workers: file.replica_max,
    pace: { estimateMs: file.single_task_duration || 300 * SECOND_MS, leastPilots: file.replica_min || undefined },
    deadlineMs: file.experiment_deadline || undefined,
  };
}
