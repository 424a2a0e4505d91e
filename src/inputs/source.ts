/** What a source of values is, and how the file or pipe behind one is read. */
import { constants, createReadStream, fstatSync, openSync, type Stats, statSync } from 'node:fs';
import { Socket } from 'node:net';
import { addAbortSignal, type Readable } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { bytesFromText, printable } from '../model/bytes.ts';
import { errorMessage, inputError } from '../model/errors.ts';
import { type Input, MAX_INPUT_BYTES } from '../model/input.ts';
import type { TaskLine } from '../model/tasks.ts';
import { MIB } from '../model/units.ts';

export interface SourceValue {
  value: Input;
  /** The value's line in its file, or 0 if it comes from no file. */
  line: number;
  /** The value as `JSON.parse` gave it, if its source had to parse it. */
  parsed?: unknown;
  /** The checked value of a task file or an experiment. */
  taskLine?: TaskLine;
}

export interface InputSource {
  /** What messages call the source, such as its path. */
  label: string;
  batches: AsyncIterable<SourceValue[]> | Iterable<SourceValue[]>;
  columns: string[];
  /** How many values there are, where that is known without reading them. */
  count?: number;
}

export const VALUES_PER_BATCH = 2048;
export const STDIN = '-';
export const INPUT_LIMIT = `the limit of ${MAX_INPUT_BYTES / MIB} MiB`;

export function* generateBatches<Value>(count: number, valueAt: (index: number) => Value): Generator<Value[]> {
  for (let from = 0; from < count; from += VALUES_PER_BATCH)
    yield Array.from({ length: Math.min(VALUES_PER_BATCH, count - from) }, (_, at) => valueAt(from + at));
}

export function formatPath(path: string): string {
  return path === STDIN ? 'stdin' : printable(path, 200);
}

export function lineError(label: string, line: number, what: string, hint?: string): Error {
  return inputError(`${label}, line ${line}: ${what}`, hint);
}

export function statInput(path: string): Stats {
  try {
    const stats = path === STDIN ? fstatSync(0) : statSync(bytesFromText(path));
    if (stats.isDirectory()) throw new Error('it is a folder');
    return stats;
  } catch (error) {
    throw unreadableError(path, error);
  }
}

function unreadableError(path: string, error: unknown): Error {
  return inputError(
    `cannot read ${formatPath(path)}: ${errorMessage(error)}`,
    `Check the path; a relative one starts from ${process.cwd()}.`,
  );
}

function open(path: string, stats: Stats): Readable {
  if (path === STDIN) return process.stdin;
  if (!stats.isFIFO()) return createReadStream(bytesFromText(path));
  // A blocking read of a named pipe could not be given up on Ctrl-C.
  return new Socket({ fd: openSync(bytesFromText(path), constants.O_RDONLY | constants.O_NONBLOCK), writable: false });
}

export async function* readChunks(path: string, signal: AbortSignal): AsyncGenerator<Buffer> {
  const stats = statInput(path);
  try {
    yield* addAbortSignal(signal, open(path, stats));
  } catch (error) {
    signal.throwIfAborted();
    throw unreadableError(path, error);
  }
  // Ctrl-C also ends the program that writes to the pipe. These waits let the signal arrive, so that the end of the
  // pipe does not pass for the end of the input.
  await setImmediate();
  await setImmediate();
  signal.throwIfAborted();
}

/** Gives the first batch that is not empty, and all the batches from that one on. */
export async function peek<Item>(
  batches: AsyncGenerator<Item[]>,
): Promise<[first: Item[] | undefined, all: AsyncGenerator<Item[]>]> {
  let next = await batches.next();
  while (!next.done && next.value.length === 0) next = await batches.next();
  const first = next.done ? undefined : next.value;
  async function* all(): AsyncGenerator<Item[]> {
    if (first) yield first;
    yield* batches;
  }
  return [first, all()];
}
