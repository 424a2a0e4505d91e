/** The methods of the client protocol, with the schemas of their parameters and results. docs/protocol.md explains them. */

import * as v from 'valibot';
import { objectKeyMessage } from '../inputs/validation.ts';
import { STREAMS } from '../model/attempt.ts';
import { TASK_STATES } from '../model/views.ts';
import { SITE_OPTION_KEYS } from '../options/parse.ts';
import { FILE_SOURCES, type RunRequest } from '../options/request.ts';
import { RUN_OPTION_ENTRIES } from '../options/run-options.ts';

const Scalar = v.union([v.string(), v.number(), v.boolean()]);
const OptionValue = v.nullish(v.union([Scalar, v.array(Scalar), v.record(v.string(), v.nullable(Scalar))]));

function optionsSchema(helpByKey: [key: string, help: string][]): v.GenericSchema<Record<string, unknown>> {
  const keys = Object.fromEntries(helpByKey.map(([key, help]) => [key, v.pipe(OptionValue, v.description(help))]));
  return v.strictObject(keys, objectKeyMessage(keys));
}

const entries = [...RUN_OPTION_ENTRIES];
const RunOptions = optionsSchema(entries.map(([key, { help }]) => [key, help]));
const TaskOptions = optionsSchema(entries.flatMap(([key, { help, perTask }]) => (perTask ? [[key, help]] : [])));
const SiteOptions = optionsSchema(SITE_OPTION_KEYS.map((key) => [key, 'an option of the sites']));

const [Text, Flag, Count] = [v.string(), v.optional(v.boolean()), v.number()];
const Source = v.variant('kind', [
  v.strictObject({ kind: v.literal('values'), values: v.array(Text), linked: Flag }),
  v.strictObject({ kind: v.literal('range'), text: Text, linked: Flag }),
  v.strictObject({ kind: v.picklist(FILE_SOURCES), path: Text, linked: Flag }),
]);
const Choice = v.strictObject({
  tasks: v.optional(v.array(Text), []),
  where: v.optional(v.array(v.strictObject({ column: Text, value: Text })), []),
  states: v.optional(v.array(v.picklist(TASK_STATES)), []),
});
const REQUEST = {
  command: v.optional(Text),
  sources: v.optional(v.pipe(v.array(Source), v.minLength(1))),
  resume: v.optional(v.strictObject({ name: v.optional(Text), failed: Flag, verify: Flag, redo: v.optional(Choice) })),
  options: v.optional(RunOptions),
  sites: v.optional(SiteOptions),
} satisfies { [Field in keyof RunRequest]-?: v.GenericSchema<unknown, RunRequest[Field]> };
const Code = v.optional(
  v.strictObject({
    entry: Text,
    member: Text,
    modules: v.array(v.strictObject({ name: v.pipe(Text, v.regex(/^\w+(?:\.\w+)*$/)), file: Text, source: Text })),
  }),
);
const Indexes = v.array(v.pipe(Count, v.safeInteger(), v.minValue(0)));
const ValueIds = v.optional(v.array(v.pipe(Text, v.regex(/^[0-9a-f]{16,64}$/))), []);
const OpenedPool = v.object({ slots: Count, valuesFolder: Text });

const [MaybeText, MaybeCount] = [v.nullable(Text), v.nullable(Count)];
const TaskRecord = v.looseObject({
  run: Text,
  task: Count,
  index: Count,
  input: Text,
  state: v.picklist(['done', 'failed', 'skipped', 'cancelled']),
  result: MaybeText,
  error: MaybeText,
  thrown: v.optional(Text),
  exitCode: MaybeCount,
  signal: MaybeText,
  stdout: MaybeText,
  stderr: MaybeText,
  attempts: Count,
  worker: MaybeText,
  seconds: MaybeCount,
});
const TOTALS = { total: Count, done: Count, failed: Count, skipped: Count };
const NONE = v.strictObject({});
const RUN = { run: Count };

export const METHODS = {
  'rpc.discover': {
    about: 'Describes these methods as an OpenRPC document.',
    params: NONE,
    result: v.looseObject({ openrpc: Text }),
  },
  'pool.open': {
    about: 'Opens a pool that lasts until it is closed or this process ends.',
    params: v.strictObject({ sites: v.optional(SiteOptions, {}) }),
    result: OpenedPool,
  },
  'pool.connect': {
    about: "Joins a standing pool, by its name or a client's access file.",
    params: v.strictObject({ pool: Text, config: v.optional(Text) }),
    result: OpenedPool,
  },
  'pool.workers': {
    about: "Lists the pool's workers.",
    params: NONE,
    result: v.array(v.looseObject({ id: Text, host: Text, site: Text, state: Text, slots: Count, running: Count })),
  },
  'pool.drain': {
    about: 'Has a worker finish its tasks and go, and waits for that.',
    params: v.strictObject({ worker: Text }),
    result: v.null(),
  },
  'pool.broadcast': {
    about: 'Runs a command or a function once on every worker, or in every slot.',
    params: v.strictObject({
      command: REQUEST.command,
      options: REQUEST.options,
      code: Code,
      input: v.optional(Text),
      scope: v.optional(v.picklist(['worker', 'runner']), 'worker'),
    }),
    result: v.array(
      v.object({
        worker: Text,
        slot: Count,
        result: MaybeText,
        error: MaybeText,
        thrown: v.optional(Text),
        stdout: Text,
        stderr: Text,
      }),
    ),
  },
  'pool.close': { about: 'Interrupts the runs, and closes or leaves the pool.', params: NONE, result: v.null() },
  'values.update': {
    about: "Lets tasks read value files that the client has written to the pool's valuesFolder, and removes others.",
    params: v.strictObject({ add: ValueIds, release: ValueIds }),
    result: v.null(),
  },
  'run.check': {
    about: 'Checks the options of a run whose inputs will be added, and starts nothing.',
    params: v.strictObject({ options: RunOptions }),
    result: v.null(),
  },
  'run.read': {
    about: 'Opens a stored run, whose records run.results then gives in input order.',
    params: v.strictObject({ name: v.optional(Text), choice: v.optional(Choice, {}), hasPickles: Flag }),
    result: v.object(RUN),
  },
  'run.submit': {
    about: 'Checks the options of a request, and begins to open its run.',
    params: v.strictObject({ ...REQUEST, code: Code, isGraph: Flag, isCompact: Flag, isExecutor: Flag }),
    result: v.object(RUN),
  },
  'run.add': {
    about: 'Adds inputs to a run that has no sources, and waits until it has room for more.',
    params: v.strictObject({
      ...RUN,
      inputs: v.array(v.union([Text, v.strictObject({ input: Text, options: v.optional(TaskOptions) })])),
      isLast: Flag,
    }),
    result: v.object({ wantsMore: v.boolean() }),
  },
  'run.results': {
    about: 'Gives the records of the next tasks to end, or none if that takes more than a moment.',
    params: v.strictObject(RUN),
    result: v.object({
      name: MaybeText,
      records: v.array(TaskRecord),
      indexes: Indexes,
      results: v.array(Text),
      started: Indexes,
      output: v.array(v.object({ index: Count, stream: v.picklist(STREAMS), base64: Text })),
      files: v.record(Text, Text),
      progress: v.object({ ...TOTALS, running: Count, waitingFor: MaybeText }),
      ending: v.nullable(v.looseObject({ kind: Text, message: v.optional(Text) })),
    }),
  },
  'run.withdraw': {
    about: 'Cancels the tasks of these inputs if they have not started, or with kill even so, and gives their indexes.',
    params: v.strictObject({ ...RUN, indexes: Indexes, kill: Flag }),
    result: Indexes,
  },
  'run.close': {
    about: 'Cancels what is left of a run, and frees its name.',
    params: v.strictObject(RUN),
    result: v.object({ status: v.nullable(v.looseObject({ run: Text, state: Text, tasks: v.looseObject(TOTALS) })) }),
  },
};

export type MethodName = keyof typeof METHODS;
export type Params<Name extends MethodName> = v.InferOutput<(typeof METHODS)[Name]['params']>;
