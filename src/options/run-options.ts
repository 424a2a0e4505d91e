/**
 * Every option of a run, once. The command line, its help, completion and reference, the library's checks, the keys of
 * a task file and the schema of a request are all made from this table. An entry's key is its name in the library.
 */

import { resolve } from 'node:path';
import type { NamedAmounts } from '../model/amounts.ts';
import { mergeRequests } from '../model/resources.ts';
import { BACKGROUND_POLICIES } from '../model/run.ts';
import { splitFolder } from '../model/task-folder.ts';
import { parseDuration, parseSize } from '../model/units.ts';
import { GNU_OPTIONS } from './gnu-options.ts';
import { group, inOutput, inResources, inSpec, option, type RunOption, toggle } from './option.ts';
import { gpuCount, memoryRequest, namedResource } from './resource-values.ts';
import { STREAM_OPTIONS } from './stream-options.ts';
import * as values from './values.ts';

const EVERY_REQUEST = ['run', 'resume', 'map', 'broadcast'] as const;
const ANY_RUN = ['run', 'resume', 'map'] as const;
const NEW_WORK = ['run', 'map', 'broadcast'] as const;
const NEW_RUN = ['run', 'map'] as const;
const COMMAND_LINE = ['run', 'resume'] as const;
const READ_INPUT = ['run', 'add'] as const;
/** These can be changed while the run is live. */
const LIVE_RUN = [...ANY_RUN, 'set'] as const;

const choice = <Choice extends string>(...choices: Choice[]): Pick<RunOption<Choice>, 'choices' | 'read'> => ({
  choices,
  read: values.oneOf(...choices),
});
const list = { read: values.textList, repeats: true } as const;

export const INPUTS_HEADING = 'Inputs (default: the lines of stdin):';

export const RUN_OPTIONS = {
  ...group(INPUTS_HEADING, {
    comment: option({
      flag: '--comment <TEXT>',
      help: "skip a table's rows that begin with this (repeatable); '' runs every row",
      usedBy: READ_INPUT,
      ...list,
    }),
    section: option({
      flag: '--section <NAME>',
      help: 'read the part of a table under [NAME]',
      usedBy: READ_INPUT,
      read: values.anyText,
    }),
    null: toggle({ flag: '-0, --null', help: 'NULs separate the inputs', usedBy: READ_INPUT }),
    link: toggle({ flag: '--link', help: 'pair the sources, instead of taking every combination', usedBy: READ_INPUT }),
    colsep: option({
      flag: '--colsep <REGEX>',
      help: 'split each line into {1} {2}',
      usedBy: READ_INPUT,
      read: values.anyText,
    }),
    maxArgs: option({
      flag: '-N, --max-args <COUNT>',
      help: 'several inputs a task',
      usedBy: READ_INPUT,
      read: values.wholeNumber(0),
    }),
    shuffle: toggle({ flag: '--shuffle', help: 'run in random order', usedBy: NEW_RUN, store: inSpec('shuffle') }),
  }),

  ...STREAM_OPTIONS,

  ...group('Continuing:', {
    name: option({
      flag: '--name <NAME>',
      help: 'name the run; repeating the line then continues it',
      usedBy: NEW_RUN,
      read: values.storeName('run'),
    }),
    key: option<string>({
      flag: '--key <TEMPLATE>',
      help: 'match tasks by this, instead of by their whole input',
      usedBy: NEW_RUN,
      read: values.anyText,
      store: inSpec('key'),
    }),
    in: option<string[]>({
      flag: '--in <PATH>',
      help: 'a finished task runs again if this file or folder changes (repeatable)',
      usedBy: NEW_RUN,
      ...list,
      store: inSpec('in'),
      perTask: 'in',
      keepsPlaceholders: true,
    }),
    out: option<string[]>({
      flag: '--out <PATH>',
      help: 'a task must make this, and runs again if it is gone (repeatable)',
      usedBy: NEW_RUN,
      ...list,
      store: inSpec('out'),
      perTask: 'out',
      keepsPlaceholders: true,
    }),
    restart: toggle({
      flag: '--restart',
      help: 'run everything again; the stored results go once a task has succeeded',
      usedBy: NEW_RUN,
    }),
    update: toggle({
      flag: '--update',
      help: 'run again the finished tasks whose program, files or variables have changed',
      usedBy: ANY_RUN,
    }),
    keepDone: toggle({
      flag: '--keep-done',
      help: 'keep finished tasks although they are out of date, and mark their records',
      usedBy: ANY_RUN,
    }),
  }),

  ...group("Each task (any of these can come from a column, as in --cpus '{threads}'):", {
    cpus: option<number>({
      flag: '--cpus <N>',
      help: 'the CPUs that one task needs, or each of its ranks',
      usedBy: LIVE_RUN,
      inPython: true,
      read: values.number('a number of CPUs from 0.01 to 100,000', (cpus) => cpus >= 0.01 && cpus <= 1e5),
      store: inResources('cpus'),
      perTask: 'cpus',
    }),
    memory: option<number[] | 'auto'>({
      flag: '--memory <SIZE[,SIZE...]>',
      help: 'the memory that one task needs: 4G; 16G,64G gives more on a retry; auto learns it',
      usedBy: LIVE_RUN,
      inPython: true,
      read: memoryRequest,
      store: inResources('memory'),
      perTask: 'memory',
    }),
    gpus: option<number>({
      flag: '--gpus <N>',
      help: 'the GPUs that one task needs; with 0.5, two tasks share one',
      usedBy: LIVE_RUN,
      inPython: true,
      read: gpuCount,
      store: inResources('gpus'),
      perTask: 'gpus',
    }),
    resource: option<NamedAmounts>({
      flag: '--resource <NAME=COUNT>',
      help: 'what one task needs of a named resource, such as a licence (repeatable)',
      usedBy: LIVE_RUN,
      inPython: true,
      read: namedResource,
      repeats: true,
      takesPairs: true,
      store: (spec, named) => {
        spec.wants = mergeRequests(spec.wants ?? {}, { named });
      },
      perTask: 'named',
    }),
    ranks: option<number>({
      flag: '--ranks <N>',
      help: 'an MPI task of N ranks, whose command starts mpirun or srun',
      usedBy: LIVE_RUN,
      inPython: true,
      read: values.wholeNumber(1, 1_000_000),
      store: inResources('ranks'),
      perTask: 'ranks',
    }),
    priority: option<number>({
      flag: '--priority <N>',
      help: 'higher goes first: among the runs of a pool, or as a column among tasks',
      usedBy: LIVE_RUN,
      inPython: true,
      read: values.number('a number between -1e15 and 1e15', (priority) => Math.abs(priority) <= 1e15),
      store: inResources('priority'),
      perTask: 'priority',
    }),
    site: option<string>({
      flag: '--site <SITE>',
      help: 'run only on this one of the sites in use',
      usedBy: LIVE_RUN,
      inPython: true,
      read: values.nonEmpty,
      store: inResources('site'),
      perTask: 'site',
    }),
    timeout: option<number>({
      flag: '--timeout <DURATION>',
      help: 'fail an attempt that takes longer: 90s, 1h30m, 01:30:00',
      usedBy: [...EVERY_REQUEST, 'set'],
      inPython: true,
      read: values.positiveDuration,
      store: inSpec('timeoutMs'),
      perTask: 'timeoutMs',
    }),
    retries: option<number>({
      flag: '--retries <N>',
      help: 'attempts after the first (default 0)',
      usedBy: LIVE_RUN,
      inPython: true,
      read: values.wholeNumber(0),
      store: inSpec('retries'),
      perTask: 'retries',
    }),
    env: option<Record<string, string | null>>({
      flag: '--env <NAME[=VALUE]>',
      help: 'set or pass on a variable (repeatable)',
      usedBy: EVERY_REQUEST,
      inPython: true,
      read: values.variable,
      repeats: true,
      takesPairs: true,
      store: (spec, env) => {
        spec.env = { ...spec.env, ...env };
      },
      perTask: 'env',
      keepsPlaceholders: true,
    }),
    affinity: option({
      flag: '--affinity <TEMPLATE>',
      help: 'prefer the slot that last ran this key',
      usedBy: NEW_RUN,
      inPython: true,
      read: values.anyText,
      perTask: 'affinity',
    }),
    id: option({
      flag: '--id <TEMPLATE>',
      help: 'what --after and --task know a task by (default: its --key)',
      usedBy: NEW_RUN,
      read: (text) => text.toWellFormed(),
      perTask: 'id',
    }),
    after: option<string[]>({
      flag: '--after <TEMPLATE>',
      help: 'the ids of the tasks that must be done first, separated by commas (repeatable)',
      usedBy: NEW_RUN,
      read: (text, earlier) => values.textList(text.toWellFormed(), earlier),
      repeats: true,
      perTask: 'after',
    }),
  }),

  ...group('Tasks:', {
    retryDelay: option<number>({
      flag: '--retry-delay <DURATION>',
      help: 'wait this long before a retry',
      usedBy: LIVE_RUN,
      inPython: true,
      read: parseDuration,
      store: inSpec('retryDelayMs'),
    }),
    delay: option<number>({
      flag: '--delay <DURATION>',
      help: 'start tasks at least this far apart, across all workers: 0.5, 2m',
      usedBy: LIVE_RUN,
      inPython: true,
      read: parseDuration,
      store: inSpec('startDelayMs'),
    }),
    halt: option({
      flag: '--halt <RULE>',
      help: 'stop early: now,fail=1 or soon,fail=10%',
      usedBy: LIVE_RUN,
      read: values.halt,
      choices: ['now,fail=1', 'soon,fail=1'],
      store: inSpec('halt'),
    }),
    speculate: toggle({
      flag: '--speculate',
      help: 'idle slots repeat the slowest tasks; the first success wins',
      negation: 'on resume: stop doing that',
      usedBy: LIVE_RUN,
      inPython: true,
      store: inSpec('speculate'),
    }),
    pin: toggle({
      flag: '--pin',
      help: 'bind each task to CPUs of its own, within one NUMA node where it fits',
      negation: 'on resume: stop doing that',
      usedBy: ANY_RUN,
      inPython: true,
      store: inSpec('pin'),
    }),
    pipefail: toggle({
      flag: '--pipefail',
      help: 'a failed stage fails its pipeline (default)',
      negation: 'only the last stage of a pipeline decides, as in plain bash',
      usedBy: EVERY_REQUEST,
      inPython: true,
      store: inSpec('pipefail'),
    }),
    background: option({
      flag: '--background <WHAT>',
      help: 'if a command leaves processes running: fail after 10 s (default), wait, kill',
      usedBy: EVERY_REQUEST,
      inPython: true,
      ...choice(...BACKGROUND_POLICIES),
      store: inSpec('background'),
    }),
    worker: option<string>({
      flag: '--worker <ID>',
      help: 'run only on this worker',
      usedBy: ['map'],
      inPython: true,
      read: values.nonEmpty,
      store: inSpec('worker'),
    }),
    workdir: option({
      flag: '--workdir <DIR>',
      help: 'where tasks run, with placeholders if you like (default: here)',
      usedBy: NEW_WORK,
      inPython: true,
      read: splitFolder,
      store: (spec, { shared, own }) => void Object.assign(spec, { workdir: shared, ownWorkdir: own }),
    }),
    file: option({
      flag: '--file <PATH>',
      help: 'send a file or folder, and run each task in a scratch folder (repeatable)',
      usedBy: NEW_RUN,
      inPython: true,
      ...list,
    }),
    return: option({
      flag: '--return <GLOB>',
      help: "bring these files back from each task's scratch folder (repeatable)",
      usedBy: NEW_RUN,
      inPython: true,
      ...list,
    }),
    returnTo: option({
      flag: '--return-to <DIR>',
      help: 'where returned files go (default: the working folder)',
      usedBy: NEW_RUN,
      inPython: true,
      read: values.anyText,
    }),
    discardFiles: toggle({
      flag: '--discard-files',
      help: 'let a task leave files in its scratch folder although it returns none',
      usedBy: EVERY_REQUEST,
      inPython: true,
      store: inSpec('discardsFiles'),
    }),
    container: option({
      flag: '--container <IMAGE>',
      help: 'run commands in a container that each worker starts, with the working folder',
      usedBy: NEW_WORK,
      inPython: true,
      read: values.containerName,
    }),
    execIn: option({
      flag: '--exec-in <NAME>',
      help: 'run commands in a container that is already running',
      usedBy: NEW_WORK,
      inPython: true,
      read: values.containerName,
    }),
    noContainer: toggle({ flag: '--no-container', help: "run an experiment's commands directly", usedBy: ['run'] }),
    containerRuntime: option({
      flag: '--container-runtime <PROGRAM>',
      help: 'docker, podman or apptainer (default: the first found)',
      usedBy: NEW_WORK,
      inPython: true,
      read: values.programPath,
      choices: ['docker', 'podman', 'apptainer'],
    }),
    containerArg: option<string[]>({
      flag: '--container-arg <ARG>',
      help: 'one more argument for starting or entering the container (repeatable)',
      usedBy: NEW_WORK,
      inPython: true,
      read: (text, earlier = []) => [...earlier, ...values.argument(text)],
      repeats: true,
    }),
  }),

  ...group('Functions:', {
    function: option({
      flag: '--function <FILE[:EXPORT]>',
      help: 'call a TypeScript, JavaScript or Python function, kept warm',
      usedBy: NEW_WORK,
      read: values.functionName,
    }),
    runner: option({
      flag: '--runner <COMMAND>',
      help: 'like --function, for any program that speaks the runner protocol',
      usedBy: NEW_WORK,
      read: values.anyText,
    }),
    setupArgs: option({
      flag: '--setup-args <JSON>',
      help: "the argument of the function's setup",
      usedBy: NEW_WORK,
      read: values.jsonLine,
    }),
    python: option({
      flag: '--python <PATH>',
      help: 'the interpreter (default python3)',
      usedBy: NEW_WORK,
      inPython: true,
      read: values.programPath,
    }),
    pythonEnv: option({
      flag: '--python-env <ARCHIVE>',
      help: 'a conda-pack archive, which each worker unpacks once and makes its calls in',
      usedBy: NEW_WORK,
      inPython: true,
      read: (text) => resolve(values.expandHome(values.nonEmpty(text))),
    }),
    cacheSize: option({
      flag: '--cache-size <SIZE>',
      help: "the bound on each runner's cache (default 512M)",
      usedBy: NEW_WORK,
      inPython: true,
      read: parseSize,
    }),
  }),

  ...group('Where:', {
    deadline: option({
      flag: '--deadline <DURATION>',
      help: 'use as few pilots as will finish in this time',
      usedBy: LIVE_RUN,
      read: values.positiveDuration,
    }),
    estimate: option({
      flag: '--estimate <DURATION>',
      help: "one task's time, until some have been measured",
      usedBy: LIVE_RUN,
      read: values.positiveDuration,
    }),
    pool: option<string>({
      flag: '--pool <NAME>',
      help: "use a standing pool, by its name or a client's access file",
      usedBy: COMMAND_LINE,
      read: (text) => (text.includes('/') ? resolve(text) : text),
      store: inSpec('pool'),
    }),
  }),

  ...group('Output:', {
    output: option({
      flag: '-o, --output <FILE>',
      help: 'write what stdout would get; the file stays whole when the run is continued',
      usedBy: ANY_RUN,
      read: values.outputPath,
      store: inOutput('file'),
    }),
    keepOrder: toggle({
      flag: '-k, --keep-order',
      help: 'print in input order',
      usedBy: ANY_RUN,
      store: inOutput('keepOrder'),
    }),
    tag: toggle({ flag: '--tag', help: 'start each line with its input', usedBy: ANY_RUN, store: inOutput('tag') }),
    lineBuffer: toggle({
      flag: '--line-buffer',
      help: 'print lines as they come',
      usedBy: COMMAND_LINE,
      store: inOutput('lineBuffer'),
    }),
    format: option({
      flag: '--format <FORMAT>',
      help: 'text (default), or a record per task: jsonl, csv',
      usedBy: ANY_RUN,
      ...choice('text', 'jsonl', 'csv'),
    }),
    columns: option({
      flag: '--columns <A,B>',
      help: 'print CSV with only these columns, of the input or the record',
      usedBy: ANY_RUN,
      read: values.columnNames,
      repeats: true,
    }),
    joblog: option<string>({
      flag: '--joblog <FILE>',
      help: "write GNU parallel's job log",
      usedBy: ANY_RUN,
      read: values.joblogPath,
      store: inOutput('joblog'),
    }),
    results: option({
      flag: '--results <DIR>',
      help: 'write a folder per task',
      usedBy: ANY_RUN,
      read: values.resultsFolder,
      store: (spec, { shared, own }) => {
        spec.output = { ...spec.output, resultsDir: shared, ownResultsDir: own };
      },
    }),
    keepOutput: option({
      flag: '--keep-output <WHICH>',
      help: 'what stays stored once printed: all (default), failed, none',
      usedBy: COMMAND_LINE,
      ...choice('all', 'failed', 'none'),
      store: inOutput('keepOutput'),
    }),
    reduce: option({
      flag: '--reduce <COMMAND>',
      help: "merge the results: 'cat {inputs} > {output}', or FILE:FUNCTION",
      usedBy: ANY_RUN,
      read: values.anyText,
    }),
    reduceTo: option({
      flag: '--reduce-to <FILE>',
      help: 'where the merged result goes',
      usedBy: ANY_RUN,
      read: values.mergedPath,
    }),
    maxSize: option({
      flag: '--max-size <SIZE>',
      help: 'over this size, merge into FILE_0.ext, FILE_1.ext',
      usedBy: ANY_RUN,
      read: values.positiveSize,
    }),
    detach: toggle({
      flag: '--detach',
      help: "go on in the background, and print the run's name",
      usedBy: COMMAND_LINE,
    }),
    detachTo: option({
      flag: '--detach-to <SITE>',
      help: 'like --detach, but in a chain of small batch jobs there, and not on this host',
      usedBy: COMMAND_LINE,
      read: values.nonEmpty,
    }),
    detachWalltime: option({
      flag: '--detach-walltime <DURATION>',
      help: "the time limit of each of those jobs (default: a pilot's)",
      usedBy: COMMAND_LINE,
      read: values.positiveDuration,
    }),
    onEnd: option<string>({
      flag: '--on-end <COMMAND>',
      help: 'run this when the run ends, with its summary on stdin',
      usedBy: LIVE_RUN,
      inPython: true,
      read: values.anyText,
      store: inSpec('onEnd'),
    }),
  }),

  ...GNU_OPTIONS,
};

export type RunOptionKey = keyof typeof RUN_OPTIONS;

/** Code that treats every option alike reads the table in this form. */
export const RUN_OPTION_ENTRIES = new Map<string, RunOption<unknown>>(Object.entries(RUN_OPTIONS));
