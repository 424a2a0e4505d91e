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

const SetOptions = optionsSchema([
  ...entries.map(([key, { help }]): [string, string] => [key, help]),
  ...SITE_OPTION_KEYS.map((key): [string, string] => [key, 'an option of the sites']),
]);

const [Text, Flag, Count] = [v.string(), v.optional(v.boolean()), v.number()];
const Source = v.variant('kind', [
  v.strictObject({ kind: v.literal('values'), values: v.array(Text), linked: Flag }),
  v.strictObject({ kind: v.picklist(['range', 'param']), text: Text, linked: Flag }),
  v.strictObject({ kind: v.picklist(FILE_SOURCES), path: Text, linked: Flag }),
]);
const Choice = v.strictObject({
  tasks: v.optional(v.array(Text), []),
  where: v.optional(v.array(v.strictObject({ column: Text, value: Text })), []),
  states: v.optional(v.array(v.picklist(TASK_STATES)), []),
  outdated: Flag,
});
/** Here an empty list is refused, so that a list which happens to be empty never stands for every task. */
const NOT_EMPTY = 'an empty list chooses no task, so leave out the call';
const StrictChoice = v.strictObject({
  tasks: v.optional(v.pipe(v.array(Text), v.minLength(1, NOT_EMPTY))),
  where: Choice.entries.where,
  states: v.optional(v.pipe(v.array(v.picklist(TASK_STATES)), v.minLength(1, NOT_EMPTY))),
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
const NAME = { name: v.optional(Text) };
const OnEnd = v.optional(v.strictObject({ command: Text, ...NAME }));
const Status = v.looseObject({ run: Text, state: Text, tasks: v.looseObject(TOTALS) });
const Change = v.object({ message: Text, isLive: v.boolean() });

export const METHODS = {
  'rpc.discover': {
    about: 'Describes these methods as an OpenRPC document.',
    params: NONE,
    result: v.looseObject({ openrpc: Text }),
  },
  'pool.open': {
    about: 'Opens a pool that lasts until it is closed or this process ends.',
    params: v.strictObject({ sites: v.optional(SiteOptions, {}), onEnd: OnEnd }),
    result: OpenedPool,
  },
  'pool.connect': {
    about: "Joins a standing pool, by its name or a client's access file.",
    params: v.strictObject({ pool: Text, config: v.optional(Text), onEnd: OnEnd }),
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
  'pool.set': {
    about: "Changes the pool's sites or its size, and gives the slots that it will have.",
    params: v.strictObject({ sites: SiteOptions }),
    result: v.object({ slots: Count }),
  },
  'pool.pause': { about: 'Lets the running tasks finish, and starts no more.', params: NONE, result: v.null() },
  'pool.resume': { about: 'Lets a paused pool go on.', params: NONE, result: v.null() },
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
      progress: v.object({ ...TOTALS, cancelled: Count, running: Count, waitingFor: MaybeText }),
      slots: v.optional(Count),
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
    result: v.object({ status: v.nullable(Status) }),
  },
  'stored.status': { about: 'Says how a stored run stands.', params: v.strictObject(NAME), result: Status },
  'stored.tasks': {
    about: "Lists a stored run's chosen tasks, or all of them.",
    params: v.strictObject({ ...NAME, choice: v.optional(StrictChoice, {}) }),
    result: v.array(
      v.looseObject({
        task: Count,
        state: v.picklist(TASK_STATES),
        input: Text,
        attempts: Count,
        worker: MaybeText,
        startedAt: MaybeText,
        seconds: MaybeCount,
        error: MaybeText,
      }),
    ),
  },
  'stored.set': {
    about: "Changes a stored run's options or its sites.",
    params: v.strictObject({ ...NAME, options: SetOptions }),
    result: Change,
  },
  'stored.add': {
    about: 'Adds tasks to a stored run, from values or from sources.',
    params: v.strictObject({
      ...NAME,
      values: v.optional(v.array(Text)),
      sources: REQUEST.sources,
      options: REQUEST.options,
    }),
    result: Change,
  },
  'stored.pause': {
    about: "Lets a stored run's running tasks finish, and starts no more.",
    params: v.strictObject(NAME),
    result: Change,
  },
  'stored.resume': {
    about: 'Lets a paused run go on, or starts one that is not live in the background.',
    params: v.strictObject(NAME),
    result: Change,
  },
  'stored.redo': {
    about: 'Runs the chosen tasks again, and starts a run that is not live in the background.',
    params: v.strictObject({ ...NAME, choice: StrictChoice }),
    result: Change,
  },
  'stored.cancel': {
    about: 'Cancels the chosen tasks, or with no choice the whole run.',
    params: v.strictObject({ ...NAME, choice: v.optional(StrictChoice) }),
    result: Change,
  },
  'stored.wait': {
    about: 'Gives the status once the run is no longer live, or null after timeout seconds.',
    params: v.strictObject({ ...NAME, timeout: v.optional(v.pipe(Count, v.minValue(0))) }),
    result: v.nullable(Status),
  },
};

export type MethodName = keyof typeof METHODS;
export type Params<Name extends MethodName> = v.InferOutput<(typeof METHODS)[Name]['params']>;
export type Handlers = { [Name in MethodName]: (params: Params<Name>) => unknown };
