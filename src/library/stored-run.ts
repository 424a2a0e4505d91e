/** `getRun` gives this handle on a stored run. It holds nothing open. */

import { cancelChosen, changeRun, continueRun, readStatus, readTasks, waitForRun } from '../admin/run-control.ts';
import type { SteeringRequest } from '../client/steer.ts';
import { type Choice } from '../model/choice.ts';
import type { Context, Notify } from '../model/context.ts';
import { errorMessage, inputError, usageError } from '../model/errors.ts';
import { parseJson } from '../model/json.ts';
import { nearestJson } from '../model/nearest-json.ts';
import { keepAlive } from '../model/timers.ts';
import { isAttended, TASK_STATES } from '../model/views.ts';
import { FILE_SOURCES } from '../options/request.ts';
import { named, oneOf } from '../options/values.ts';
import { checkKeys } from './options.ts';
import type { AddedFile, Change, ListedTask, Run, RunSettings, RunStatus, TaskChoice } from './types.ts';

export class LibraryRun implements Run {
  readonly name: string;
  readonly #context: Context;

  constructor(name: string, notify: Notify) {
    this.name = name;
    this.#context = { notify, signal: new AbortController().signal };
  }

  status(): Promise<RunStatus> {
    return keepAlive(readStatus(this.name));
  }

  async tasks(given: TaskChoice = {}): Promise<ListedTask[]> {
    const choice = parseChoice(given);
    const tasks = choice ? readTasks(this.name, choice, this.#context) : [];
    return tasks.map((task) => ({ ...task, input: parseJson(task.input) }));
  }

  set(options: RunSettings): Promise<Change> {
    return this.#change({ kind: 'set', options: { ...options } });
  }

  async add(inputs: Iterable<unknown> | AsyncIterable<unknown> | AddedFile): Promise<Change> {
    return this.#change(await parseAddition(inputs));
  }

  pause(): Promise<Change> {
    return this.#change({ kind: 'pause' });
  }

  resume(): Promise<Change> {
    return keepAlive(continueRun(this.name, undefined, this.#context));
  }

  async redo(given: TaskChoice): Promise<Change> {
    const choice = parseChoice(given ?? {});
    return choice ? keepAlive(continueRun(this.name, choice, this.#context)) : this.#changeNothing();
  }

  async cancel(given?: TaskChoice): Promise<Change> {
    const choice = given === undefined ? undefined : parseChoice(given);
    return choice === null ? this.#changeNothing() : keepAlive(cancelChosen(this.name, choice, this.#context));
  }

  async wait(options: { signal?: AbortSignal } = {}): Promise<RunStatus> {
    checkKeys(options, ['signal']);
    return waitForRun(this.name, options.signal).catch((error: unknown) => {
      options.signal?.throwIfAborted();
      throw error;
    });
  }

  #change(request: SteeringRequest): Promise<Change> {
    return keepAlive(changeRun(this.name, request, this.#context));
  }

  async #changeNothing(): Promise<Change> {
    return { message: 'no task was chosen', isLive: isAttended(await readStatus(this.name)) };
  }
}

function toText(value: unknown): string {
  if (['string', 'number', 'bigint', 'boolean'].includes(typeof value)) return String(value);
  throw usageError('it takes text or a number');
}

/** Gives null if an empty list chooses nothing. In a `Choice`, an empty list would stand for every task. */
function parseChoice(given: TaskChoice): Choice | null {
  if (typeof given !== 'object' || given === null || Symbol.iterator in given)
    throw usageError(
      'tasks are chosen by an object',
      "Give { task: [3, 7] }, { where: { sample: 'S3' } } or the like.",
    );
  checkKeys(given, ['task', 'where', 'state', 'failed']);
  const { task, where = {}, state, failed } = given;
  if (typeof where !== 'object' || where === null) throw usageError("where is an object, such as { sample: 'S3' }");
  const tasks = task === undefined ? undefined : [task].flat().map(named('task', toText));
  const states = state === undefined ? undefined : [state].flat().map(named('state', oneOf(...TASK_STATES)));
  if (tasks?.length === 0 || (states?.length === 0 && !failed)) return null;
  return {
    tasks: tasks ?? [],
    where: Object.entries(where).map(([column, value]) => ({ column, value: named(`where.${column}`, toText)(value) })),
    states: [...(states ?? []), ...(failed ? (['failed', 'skipped'] as const) : [])],
  };
}

async function parseAddition(given: Iterable<unknown> | AsyncIterable<unknown> | AddedFile): Promise<SteeringRequest> {
  if (typeof given === 'object' && given !== null && (Symbol.iterator in given || Symbol.asyncIterator in given)) {
    const values: string[] = [];
    for await (const value of given) values.push(encodeInput(value, values.length));
    return { kind: 'add', values };
  }
  const fields: Record<string, unknown> = Object(given);
  const [kind, another] = FILE_SOURCES.filter((key) => typeof fields[key] === 'string');
  if (!kind || another)
    throw usageError('add takes an array of inputs, or one file', "Give [input], or a file as { table: 'more.csv' }.");
  const { [kind]: path, ...options } = fields;
  return { kind: 'add', sources: [{ kind, path: String(path) }], options };
}

function encodeInput(value: unknown, index: number): string {
  try {
    return nearestJson(value, 'python');
  } catch (error) {
    throw inputError(`input ${index} cannot be added: ${errorMessage(error)}`);
  }
}
