import type { TaskRecord } from './types.ts';

/** A task of a `map`, `flatMap` or `call` has failed. What its function threw is the `cause`. */
export class TaskError<Input = unknown> extends Error {
  override readonly name = 'TaskError';
  readonly input: Input;
  readonly task: number;
  readonly worker: string | null;
  /** The stack, or Python's traceback, on the worker. */
  readonly remoteStack: string | undefined;
  /** Not enumerable, since it holds all that the task printed. */
  declare readonly record: TaskRecord<Input>;

  constructor(message: string, record: TaskRecord<Input>, cause?: Error) {
    super(message, cause && { cause });
    this.input = record.input;
    this.task = record.task;
    this.worker = record.worker;
    this.remoteStack = cause?.stack;
    if (cause?.stack) this.stack = `TaskError: ${message}\n${cause.stack}`;
    Object.defineProperties(this, {
      record: { value: record },
      remoteStack: { enumerable: false },
      cause: { enumerable: false, value: cause },
    });
  }
}
