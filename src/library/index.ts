/** The public library. What is exported here is kept working in every later release. */

import { connectScriptPool, openScriptPool, type ScriptPool } from '../client/script-pool.ts';
import type { Notify } from '../model/context.ts';
import { usageError } from '../model/errors.ts';
import { setOptionStyle } from '../model/option-names.ts';
import { keepAlive } from '../model/timers.ts';
import { SITE_OPTION_KEYS } from '../options/parse.ts';
import { storeName } from '../options/values.ts';
import { checkKeys } from './options.ts';
import { LibraryPool } from './pool.ts';
import { registerTask } from './tasks.ts';
import type { ConnectOptions, Pool, PoolOptions, ResultOf, ShellTask, Task, TaskDefinition } from './types.ts';

export { DroverError, type ErrorCode } from '../model/errors.ts';
export { TaskError } from './errors.ts';
export type {
  Arrived,
  BroadcastAnswer,
  BroadcastOptions,
  Cache,
  ConnectOptions,
  Duration,
  Handle,
  MapOptions,
  MapProgress,
  Pool,
  PoolOptions,
  ShellTask,
  Site,
  Size,
  Suspension,
  Task,
  TaskContext,
  TaskDefinition,
  TaskRecord,
  TaskReference,
  WorkerInfo,
} from './types.ts';

setOptionStyle('camelCase');

const writeNotice = (message: string): void => void process.stderr.write(`drover: ${message}\n`);

async function wrapPool(
  { name, onNotice = writeNotice }: ConnectOptions,
  open: (notify: Notify) => Promise<ScriptPool>,
): Promise<Pool> {
  if (name !== undefined) storeName('run')(name);
  if (typeof onNotice !== 'function') throw usageError('the option onNotice must be a function');
  // Notices come from within the coordinator's turn, which a script's mistake must not end.
  const notify: Notify = (message) => {
    try {
      onNotice(message);
    } catch (error) {
      writeNotice(`onNotice threw ${String(error)}, on being told: ${message}`);
    }
  };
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
