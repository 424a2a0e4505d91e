/** The public library. What is exported here is kept working in every later release. */

import { joinedPool, ownPool } from './backing.ts';
import { poolOn } from './pool.ts';
import { registerTask } from './tasks.ts';
import type { ConnectOptions, Pool, PoolOptions, ResultOf, ShellTask, Task, TaskDefinition } from './types.ts';

export { DroverError, type ErrorCode } from '../model/errors.ts';
export { TaskError } from './errors.ts';
export type {
  BroadcastAnswer,
  BroadcastOptions,
  Cache,
  ConnectOptions,
  Duration,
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

/** Local workers have started when it resolves. Batch pilots are submitted when there is work for them. */
export async function openPool(options: PoolOptions = {}): Promise<Pool> {
  return poolOn(await ownPool(options), options.name);
}

/** Joins a standing pool, by its name or by the path of a client's access file. Closing leaves the pool running. */
export async function connectPool(nameOrFile: string, options: ConnectOptions = {}): Promise<Pool> {
  return poolOn(await joinedPool(nameOrFile, options), options.name);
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
