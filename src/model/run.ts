import type { Input, InputShape } from './input.ts';
import type { Declarations } from './prerequisites.ts';
import type { ResourceRequest, TaskOptions } from './resources.ts';
import type { StagingSpec } from './staging.ts';
import type { Template } from './template.ts';

export type RunId = number;

export interface HaltPolicy {
  /** `now` kills the running tasks; `soon` lets them finish. */
  when: 'now' | 'soon';
  failures: number;
  /** `failures` is a percentage of all tasks. */
  percent: boolean;
}

export interface Deadline {
  /** By the calendar, so that it holds across restarts. */
  dueAtMs: number;
  /** The user's guess at one task's time. */
  estimateMs?: number;
  leastPilots?: number;
}

/** What the scheduler needs to know of a run. */
export interface RunPolicy {
  retries: number;
  retryDelayMs: number;
  halt: HaltPolicy | null;
  /** No later coordinator will go on with its attempts, as none does with a script's. */
  isNeverAdopted?: boolean;
  /** The only worker that may run its tasks. */
  worker?: string;
  wants?: ResourceRequest;
  speculate?: boolean;
  deadline?: Deadline;
  /** Its tasks serve another run, whose deadline says how many pilots there are. */
  isAuxiliary?: boolean;
}

export interface ReduceSpec {
  command: string;
  to: string;
  maxBytes?: number;
}

/** How a run's results are shown and kept. */
export interface OutputSpec {
  format: 'text' | 'jsonl' | 'csv';
  keepOrder: boolean;
  tag: boolean;
  lineBuffer: boolean;
  /** The columns of the CSV, if it is not to have them all. */
  columns?: string[] | null;
  /** The file of `-o`, which gets what stdout would. */
  file?: string | null;
  /** The files that the inputs were read from. `resume` may not be given one of them as its `file`. */
  inputFiles?: string[];
  joblog: string | null;
  resultsDir: string | null;
  /** If set, this path from `resultsDir` is each task's folder, in place of its number. It has placeholders. */
  ownResultsDir?: string | null;
  keepOutput: 'all' | 'failed' | 'none';
}

/** Such a run needs a client to follow it, since the client writes those files. */
export function hasOutputFiles({ file, joblog, resultsDir }: Partial<OutputSpec>): boolean {
  return [file, joblog, resultsDir].some(Boolean);
}

/** A function, and how a runner finds it. */
export interface FunctionSpec {
  /** `other` is any program that speaks the runner protocol. */
  runner: 'node' | 'python' | 'other';
  /** Python's interpreter, or the other runner's command. */
  program: string | null;
  /** Null for an inline function, and for another runner. */
  file: string | null;
  /** The name of a Python module, if it was given by that and not as a file. */
  module?: string;
  /** An export's name, or which of the file's `defineTask` calls it is. Null for the default. */
  member: string | number | null;
  setupArgs: string;
  cacheBytes: number | null;
  /** Changes when the source does. */
  hash: string;
}

/** Where commands run: in a container that is there, or in one of an image, which each worker starts. */
export interface Container {
  kind: 'existing' | 'image';
  name: string;
  runtime?: string;
  args?: string[];
}

/** The text that a runner loads. A worker is sent each once. */
export interface FunctionCode {
  id: string;
  text: string;
  /** A Python function's own modules, in base64, by their paths as modules. Its `text` is then their manifest. */
  beside?: Record<string, string>;
}

/** What `--background` may say to do with the processes that a command leaves running. */
export const BACKGROUND_POLICIES = ['fail', 'wait', 'kill'] as const;
export type BackgroundPolicy = (typeof BACKGROUND_POLICIES)[number];

/** These options decide when a command counts as done. */
export interface ShellRules {
  /** Unless this is false, a failed stage fails its pipeline. */
  pipefail?: boolean;
  /** The default is `fail`. */
  background?: BackgroundPolicy;
}

/** All that is stored of how a run was asked for. With its tasks, it is enough to resume it. */
export interface RunSpec extends RunPolicy, ShellRules, Declarations {
  /** Null for a function, and if each input is itself a command. */
  command: string | null;
  function: FunctionSpec | null;
  shape: InputShape;
  key: string | null;
  shuffle: boolean;
  /** Where `drover run` was typed. */
  folder: string;
  workdir: string;
  /** If set, each task runs at this path from `workdir`. It has placeholders. */
  ownWorkdir?: string | null;
  staging: StagingSpec | null;
  container: Container | null;
  /** The standing pool that it was last given to. */
  pool?: string;
  /** A null value is taken from the coordinator's environment, and so is never stored. */
  env: Record<string, string | null>;
  /** The variables that `env` passes on but that were not set, so that no task has had them. */
  unsetEnv?: string[];
  timeoutMs: number | null;
  reduce?: ReduceSpec;
  output: OutputSpec;
}

/** For a command that is no task. No worker sees that folder, so each uses its scratch folder. */
export const NO_CHECKPOINTS = '/drover-no-checkpoints/-';

export const BROADCAST_TIMEOUT_MS = 30_000;

/** What a worker needs to execute the tasks of a run. */
export interface ExecutionSpec {
  name: string;
  work:
    | ({
        kind: 'command';
        template: Template;
        /** Followed by a task's number, it is `$DROVER_CHECKPOINT`. */
        checkpoints: string;
      } & ShellRules)
    | ({ kind: 'function'; code: string | null; isTable: boolean } & FunctionSpec);
  workdir: string;
  /** If set, each task runs at this path from `workdir`. */
  ownWorkdir?: Template;
  /** A container gets this folder. It is `workdir`, or the one where the run was started if tasks have folders in it. */
  mounted?: string;
  /** The user did not choose it, so a worker that lacks it may do without. */
  workdirIsDefault: boolean;
  /** If set, each task runs in a scratch folder. */
  staging: {
    hash: string;
    hasCommon: boolean;
    own: Template[];
    returns: Template[];
    returnTo: Template;
    /** The command runs in the working folder after all, and its placeholders are paths into the scratch folder. */
    isAside?: boolean;
  } | null;
  container: Container | null;
  env: Record<string, string>;
  timeoutMs: number | null;
  /** Someone is watching lines as they come. */
  eagerOutput: boolean;
}

/** Why a coordinator stopped working on a run. */
export interface Ending {
  kind: 'finished' | 'halted' | 'cancelled' | 'interrupted' | 'badInput' | 'stuck' | 'setupFailed' | 'mergeFailed';
  message?: string;
  /** The name, message and stack of what a function's setup threw, and where. */
  thrown?: { worker: string; error: string | null };
  /** A runner did not exit well, so what the done tasks wrote is in doubt. */
  hasFailedExit?: true;
}

/** A task that has no outcome yet, with what has been charged to it. */
export interface OpenTask {
  task: number;
  input: Input;
  affinity: string | null;
  /** Its place in the run's order of execution. */
  rank: number;
  taskOptions?: TaskOptions;
  attempts: number;
  failures: number;
  /** How often its worker vanished without a known cause. */
  losses: number;
}

/** A task that has just got its outcome. */
export interface SettledTask {
  task: number;
  isDone: boolean;
}

/** The tasks that no longer wait for others, and how many still do. */
export interface ReleasedTasks {
  ready: OpenTask[];
  skipped: (OpenTask & { error: string })[];
  blockedCount: number;
}

export type StoredTaskState = 'waiting' | 'done' | 'failed' | 'skipped';

export interface TaskTotals {
  total: number;
  done: number;
  failed: number;
  skipped: number;
}

export function countOpen({ total, done, failed, skipped }: TaskTotals): number {
  return total - done - failed - skipped;
}

/** What a live run is doing at the moment. */
export interface Activity {
  running: number;
  slots: number;
  pilotsQueued: number;
  pilotsRunning: number;
  /** Why nothing runs, if nothing does. */
  waitingFor: string | null;
  /** How long the run will still take, if that can be told. */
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
  if (call.file === null) return call.program ?? '(an inline function)';
  return `${call.file.split('/').at(-1)}${typeof call.member === 'string' ? `:${call.member}` : ''}`;
}
