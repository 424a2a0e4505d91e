/** The public library. What is exported here is kept working in every later release. */
import { openScriptPool } from './pool.ts';
import { registerTask } from './tasks.ts';
import type { Pool, PoolOptions, ResultOf, ShellTask, Task, TaskDefinition } from './types.ts';

export { DroverError } from '../model/errors.ts';
export { TaskError } from './errors.ts';
export type {
  Answer,
  BroadcastOptions,
  Cache,
  Duration,
  MapOptions,
  MapProgress,
  Pool,
  PoolOptions,
  ShellTask,
  Suspension,
  Task,
  TaskContext,
  TaskRecord,
  TaskReference,
  WorkerInfo,
} from './types.ts';

/** Local workers have started when it resolves. Batch pilots are submitted when there is work for them. */
export function openPool(options: PoolOptions = {}): Promise<Pool> {
  return openScriptPool(options);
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
