import type { StreamSpec } from './block.ts';
import type { Input, InputShape } from './input.ts';
import type { Declarations } from './prerequisites.ts';
import type { ResourceRequest, TaskOptions } from './resources.ts';
import type { SlotRule } from './site.ts';
import type { StagingSpec } from './staging.ts';
import type { Template } from './template.ts';

export type RunId = number;

export interface HaltPolicy {
  /** `now` kills the running tasks; `soon` lets them finish. */
  when: 'now' | 'soon';
  failures: number;
  /** If true, `failures` is a percentage of all tasks. */
  percent: boolean;
}

export interface Deadline {
  /** This time is on the calendar clock, so that it holds across restarts. */
  dueAtMs: number;
  /** This is the user's guess at one task's time. */
  estimateMs?: number;
  leastPilots?: number;
}

/** What the scheduler needs to know of a run. */
export interface RunPolicy {
  retries: number;
  retryDelayMs: number;
  /** Any two of the run's attempts start at least this far apart. */
  startDelayMs?: number;
  /** No task starts on a host whose load is this or more. */
  maxLoad?: SlotRule;
  halt: HaltPolicy | null;
  /** No later coordinator will go on with the run's attempts, as none does with a script's. */
  isNeverAdopted?: boolean;
  /** The run's calls go to runners that other runs have warmed, and so must have the same variables. */
  sharesRunners?: boolean;
  /** Only this worker may run the run's tasks. */
  worker?: string;
  /** This is the resource request of every task that makes none of its own. */
  wants?: ResourceRequest;
  speculate?: boolean;
  deadline?: Deadline;
  /** The run's tasks serve another run, whose deadline says how many pilots there are. */
  isAuxiliary?: boolean;
  /** No task starts, and the run asks for no pilots. */
  isPaused?: boolean;
}

export interface ReduceSpec {
  /** This is the text of `--reduce`, even if it names a function. */
  command: string;
  function?: FunctionSpec;
  to: string;
  maxBytes?: number;
}

/** How a run's results are shown and kept. */
export interface OutputSpec {
  format: 'text' | 'jsonl' | 'csv';
  keepOrder: boolean;
  tag: boolean;
  /** If set, this text with placeholders is the tag, in place of the input. */
  tagString?: string;
  /** Each task's command is printed there, before its output. */
  commandOnStdout?: boolean;
  commandOnStderr?: boolean;
  lineBuffer: boolean;
  /** If this is set, the CSV has only these columns. */
  columns?: string[] | null;
  /** This is the file of `-o`, which gets what stdout would. */
  file?: string | null;
  /** The inputs were read from these files. `resume` may not be given one of them as its `file`. */
  inputFiles?: string[];
  joblog: string | null;
  resultsDir: string | null;
  /** If set, this path from `resultsDir` is each task's folder, in place of its number. It has placeholders. */
  ownResultsDir?: string | null;
  keepOutput: 'all' | 'failed' | 'none';
  /** This much of the done tasks' output, and as much of the failed ones', is kept all the same. */
  keptBytes?: number;
}

/** A run with output files needs a client to follow it, since the client writes them. */
export function hasOutputFiles({ file, joblog, resultsDir }: Partial<OutputSpec>): boolean {
  return [file, joblog, resultsDir].some(Boolean);
}

/** A function, and how a runner finds it. */
export interface FunctionSpec {
  /** `other` is any program that speaks the runner protocol. */
  runner: 'node' | 'python' | 'other';
  /** The program is Python's interpreter, or the other runner's command. */
  program: string | null;
  /** The file is null for an inline function, and for another runner. */
  file: string | null;
  /** This is set if a Python module was given by its name, and not as a file. */
  module?: string;
  /** The member is an export's name, the index of one of the file's `defineTask` calls, or null for the default. */
  member: string | number | null;
  setupArgs: string;
  cacheBytes: number | null;
  /** The hash changes when the function's source does. */
  hash: string;
  /** The client brought the code, as a Python pool does. Each input's key then covers all that its result depends on. */
  isSupplied?: boolean;
  /** The function combines two values into one, and each of its tasks is a merge. */
  isCombiner?: true;
  /** If this is set, its Python makes the calls, and `program` only finds the function's imports. */
  pythonEnv?: PythonEnv;
}

/** A conda-pack archive, which is at `source` on the coordinator's host. */
export interface PythonEnv {
  source: string;
  size: number;
  hash: string;
}

/** Commands run in a container that already exists, or in one that each worker starts from an image. */
export interface Container {
  kind: 'existing' | 'image';
  name: string;
  runtime?: string;
  args?: string[];
}

/** A runner loads this text. Each worker is sent it only once. */
export interface FunctionCode {
  id: string;
  text: string;
  /** These are a Python function's own modules, in base64, by their paths. `text` is then their manifest. */
  beside?: Record<string, string>;
}

/** What `--background` may say to do with the processes that a command leaves running. */
export const BACKGROUND_POLICIES = ['fail', 'wait', 'kill'] as const;
export type BackgroundPolicy = (typeof BACKGROUND_POLICIES)[number];

/** A run's lines or rows were made into tasks with these options, and so are any that are added later. */
export interface InputOptions {
  colsep?: string;
  maxArgs?: number;
  /** These are GNU parallel's `--xargs`, `-m`, `-X` and `-I`. */
  xargs?: boolean;
  multiple?: boolean;
  contextReplace?: boolean;
  replace?: string;
  /** `-m` and `-X` shared the last inputs among this many slots. Another count would make other tasks of them. */
  slotCount?: number;
  /** The per-task options whose values come from each input, as texts with placeholders. */
  templates: Record<string, string[]>;
}

/** All that is stored of how a run was asked for. With its tasks, it is enough to resume it. */
export interface RunSpec extends RunPolicy, Declarations {
  /** The command is null for a function, and if each input is itself a command. */
  command: string | null;
  function: FunctionSpec | null;
  shape: InputShape;
  key: string | null;
  shuffle: boolean;
  stream?: StreamSpec;
  /** This is null if a program supplies the inputs. A run of format 1 lacks it. */
  inputOptions?: InputOptions | null;
  /** `drover run` was typed in this folder. */
  folder: string;
  workdir: string;
  /** If set, each task runs at this path from `workdir`. It has placeholders. */
  ownWorkdir?: string | null;
  staging: StagingSpec | null;
  container: Container | null;
  /** The run was last given to this standing pool. */
  pool?: string;
  /** A null value is taken from the coordinator's environment, and so is never stored. */
  env: Record<string, string | null>;
  /** `env` passes these variables on, but they were not set, so no task has had them. */
  unsetEnv?: string[];
  timeoutMs: number | null;
  /** Unless this is false, a failed stage fails its pipeline. */
  pipefail?: boolean;
  /** The default is `fail`. */
  background?: BackgroundPolicy;
  /** A task may leave files in a scratch folder although it returns none. */
  discardsFiles?: boolean;
  /** Each task is bound to CPUs of its own. */
  pin?: boolean;
  reduce?: ReduceSpec;
  /** This command runs once for each ending of the run. */
  onEnd?: string;
  output: OutputSpec;
}

/** A worker gets these fields of the run spec as they are, in its execution spec. */
export const WORKER_FIELDS = [
  'workdir',
  'container',
  'timeoutMs',
  'pipefail',
  'background',
  'discardsFiles',
  'pin',
  'stream',
  'maxLoad',
] as const;
type WorkerFields = Pick<RunSpec, (typeof WORKER_FIELDS)[number]>;

export function pickWorkerFields(spec: RunSpec): WorkerFields {
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- `fromEntries` forgets which keys it was given.
  return Object.fromEntries(WORKER_FIELDS.map((field) => [field, spec[field]])) as WorkerFields;
}

/** A command that is no task has this as its `checkpoints`. No worker sees that folder, so each uses its scratch folder. */
export const NO_CHECKPOINTS = '/drover-no-checkpoints/-';

export const BROADCAST_TIMEOUT_MS = 30_000;

/** What a worker needs to execute the tasks of a run. */
export interface ExecutionSpec extends WorkerFields {
  name: string;
  work:
    | {
        kind: 'command';
        template: Template;
        /** This path, followed by a task's number, is `$DROVER_CHECKPOINT`. */
        checkpoints: string;
      }
    | ({
        kind: 'function';
        code: string | null;
        isTable: boolean;
        /** The results go from Python to a Python combiner, so each has a pickle beside its JSON. */
        isDual?: boolean;
      } & FunctionSpec);
  /** If set, each task runs at this path from `workdir`. */
  ownWorkdir?: Template;
  /** A container gets this folder. It is `workdir`, or the one where the run was started if tasks have folders in it. */
  mounted?: string;
  /** The user did not choose `workdir`, so a worker that lacks it may do without. */
  workdirIsDefault: boolean;
  /** If set, each task runs in a scratch folder. */
  staging: {
    hash: string;
    hasCommon: boolean;
    own: Template[];
    returns: Template[];
    returnTo: Template;
    /** The task runs in the working folder after all, and a command's placeholders are paths into the scratch folder. */
    isAside?: boolean;
  } | null;
  env: Record<string, string>;
  /** Output is sent without delay, since someone is watching lines as they come. */
  eagerOutput: boolean;
}

/** Why a coordinator stopped working on a run. */
export interface Ending {
  kind: 'finished' | 'halted' | 'cancelled' | 'interrupted' | 'badInput' | 'stuck' | 'setupFailed' | 'mergeFailed';
  message?: string;
  /** A function's setup threw on this worker. `error` has the name, message and stack. */
  thrown?: { worker: string; error: string | null };
  /** The run would stop again as it is, and the message says which options to add. */
  needsOptions?: true;
  /** A runner did not exit well, so what the done tasks wrote is in doubt. */
  hasFailedExit?: true;
  /** The batch job that the coordinator runs in is ending, so the next job of a chain can go on. */
  isOutOfTime?: true;
}

/** A task that has no outcome yet, with what has been charged to it. */
export interface OpenTask {
  task: number;
  input: Input;
  affinity: string | null;
  /** The rank is the task's place in the run's order of execution. */
  rank: number;
  taskOptions?: TaskOptions;
  attempts: number;
  failures: number;
  /** This counts the times that the task's worker vanished without a known cause. */
  losses: number;
}

/** A task that has just got its outcome. */
export interface SettledTask {
  task: number;
  state: StoredTaskState;
}

/** The tasks that no longer wait for others, and how many still do. */
export interface ReleasedTasks {
  ready: OpenTask[];
  skipped: (OpenTask & { error: string })[];
  blockedCount: number;
}

/** A task is stored as `cancelled` only if the user chose it. Those of a cancelled run still wait. */
export type StoredTaskState = 'waiting' | 'done' | 'failed' | 'skipped' | 'cancelled';

export interface TaskTotals {
  total: number;
  done: number;
  failed: number;
  skipped: number;
  cancelled: number;
}

export function countOpen({ total, done, failed, skipped, cancelled }: TaskTotals): number {
  return total - done - failed - skipped - cancelled;
}

/** What a live run is doing at the moment. */
export interface Activity {
  running: number;
  slots: number;
  pilotsQueued: number;
  pilotsRunning: number;
  /** If nothing runs, this says why. */
  waitingFor: string | null;
  /** The run will take about this much longer, if that can be told. */
  leftMs?: number | null;
}

/** The run's tasks have had these variables passed on to them, and `env`, in which it is being resumed, lacks them. */
export function findMissingVariables(
  { env: passed, unsetEnv }: RunSpec,
  env: Record<string, string | undefined>,
): string[] {
  return Object.keys(passed).filter(
    (name) => passed[name] === null && env[name] === undefined && unsetEnv?.includes(name) === false,
  );
}

/** Names what a run's tasks run. It gives null if each input is itself a command. */
export function describeWork({ command, function: call }: Pick<RunSpec, 'command' | 'function'>): string | null {
  if (!call) return command;
  if (call.isSupplied) return '(the calls of a script)';
  if (call.file === null) return call.program ?? '(an inline function)';
  return `${call.file.split('/').at(-1)}${typeof call.member === 'string' ? `:${call.member}` : ''}`;
}
