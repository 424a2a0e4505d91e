/** The public library. What is exported here is kept working in every later release. */

import { connectScriptPool, openScriptPool, type ScriptPool } from '../client/script-pool.ts';
import type { Notify } from '../model/context.ts';
import { usageError } from '../model/errors.ts';
import { setOptionStyle } from '../model/option-names.ts';
import { keepAlive } from '../model/timers.ts';
import { useConfig } from '../options/config.ts';
import { SITE_OPTION_KEYS } from '../options/parse.ts';
import { storeName } from '../options/values.ts';
import { resolveRunName } from '../results/run-names.ts';
import { checkKeys } from './options.ts';
import { LibraryPool } from './pool.ts';
import { LibraryRun } from './stored-run.ts';
import { registerTask } from './tasks.ts';
import type { ConnectOptions, Pool, PoolOptions, ResultOf, Run, ShellTask, Task, TaskDefinition } from './types.ts';

export { DroverError, type ErrorCode } from '../model/errors.ts';
export { TaskError } from './errors.ts';
export type {
  AddedFile,
  Arrived,
  BroadcastAnswer,
  BroadcastOptions,
  Cache,
  Change,
  ConnectOptions,
  Duration,
  Handle,
  ListedTask,
  MapOptions,
  MapProgress,
  Pool,
  PoolOptions,
  PoolSettings,
  Run,
  RunSettings,
  RunStatus,
  ShellTask,
  Site,
  Size,
  Suspension,
  Task,
  TaskChoice,
  TaskContext,
  TaskDefinition,
  TaskRecord,
  TaskReference,
  TaskState,
  WorkerInfo,
} from './types.ts';

setOptionStyle('camelCase');

const writeNotice = (message: string): void => void process.stderr.write(`drover: ${message}\n`);

/** A file of settings may say where runs are kept, and the one that a pool has read stays in force for `getRun`. */
let hasReadConfig = false;

function buildNotify({ onNotice = writeNotice }: ConnectOptions): Notify {
  if (typeof onNotice !== 'function') throw usageError('the option onNotice must be a function');
  // Notices come from within the coordinator's turn, which a script's mistake must not end.
  return (message) => {
    try {
      onNotice(message);
    } catch (error) {
      writeNotice(`onNotice threw ${String(error)}, on being told: ${message}`);
    }
  };
}

async function wrapPool(options: ConnectOptions, open: (notify: Notify) => Promise<ScriptPool>): Promise<Pool> {
  const { name } = options;
  if (name !== undefined) storeName('run')(name);
  const notify = buildNotify(options);
  hasReadConfig = true;
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- The overloads say what each kind of task gives.
  return new LibraryPool(await keepAlive(open(notify)), name, notify) as unknown as Pool;
}

/** Local workers have started when it resolves. Batch pilots are submitted when there is work for them. */
export async function openPool(options: PoolOptions = {}): Promise<Pool> {
  if (typeof options !== 'object')
    writeNotice('openPool takes an object, such as { slots: 4 }, and ignores anything else');
  checkKeys(options, ['name', 'onNotice', ...SITE_OPTION_KEYS]);
  const { name: _name, onNotice: _onNotice, ...sites } = options;
  return wrapPool(options, (notify) => openScriptPool(sites, notify));
}

/** Joins a standing pool, by its name or by the path of a client's access file. Closing leaves the pool running. */
export async function connectPool(nameOrFile: string, options: ConnectOptions = {}): Promise<Pool> {
  checkKeys(options, ['name', 'onNotice', 'config']);
  return wrapPool(options, (notify) => connectScriptPool(nameOrFile, options.config, notify));
}

/** Gives a handle on a stored run, live or not. The default is the latest run that was started from this folder. */
export async function getRun(name?: string, options: Omit<ConnectOptions, 'name'> = {}): Promise<Run> {
  checkKeys(options, ['onNotice', 'config']);
  if (name !== undefined && typeof name !== 'string') throw usageError("getRun takes a run's name");
  if (options.config !== undefined || !hasReadConfig) useConfig(options.config);
  hasReadConfig = true;
  return new LibraryRun(resolveRunName(name), buildNotify(options));
}

/** `module` is `import.meta.url`, or in CommonJS `__filename`. Workers import that module, so it should do no more. */
export function defineTask<Input, Returned, Args = undefined, State = undefined, Progress = unknown>(
  module: string | URL,
  definition: TaskDefinition<Input, Returned, Args, State, Progress>,
): Task<Input, ResultOf<Returned>, Args> & TaskDefinition<Input, Returned, Args, State, Progress> {
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- The signature exists only for the type checker.
  return registerTask(module, definition) as Task<Input, ResultOf<Returned>, Args> & typeof definition;
}

/** A command with placeholders, as `drover run` takes it. Objects give `{name}`, and arrays `{1}` and `{2}`. */
export function shell(command: string): ShellTask {
  return { command };
}
