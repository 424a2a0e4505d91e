/** Readers for what tasks want, shared by flags, task files and the library. */
import { printable } from '../model/bytes.ts';
import { DroverError, usageError } from '../model/errors.ts';
import type { ResourceRequest, TaskOptions } from '../model/resources.ts';
import { parseSize } from '../model/units.ts';

const MAX_SIZES = 16;
const NUMBER = /^[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$/i;

function number(text: string, what: string, holds: (value: number) => boolean): number {
  if (NUMBER.test(text.trim()) && holds(Number(text))) return Number(text);
  throw usageError(`"${printable(text)}" is not ${what}`);
}

/** Batch systems read a bare number as megabytes, and Drover as bytes. So a small one is refused. */
export function sizeWithUnit(text: string): number {
  if (NUMBER.test(text.trim()) && Number(text) < 2 ** 20)
    throw usageError(`"${text}" has no unit`, 'Write it like 512M or 4G.');
  return parseSize(text);
}

function sizes(text: string): number[] {
  if (/^\s*\d+,\d/.test(text) && !/^\s*\d{7}/.test(text))
    throw usageError(`"${printable(text)}" is ambiguous`, 'Write 1.5G for one size, or 16G,64G for more on a retry.');
  const all = text.split(',').map(sizeWithUnit);
  if (all.length <= MAX_SIZES && all.every((size, at) => size > 0 && size >= (all[at - 1] ?? 0))) return all;
  throw usageError(
    `"${printable(text)}" is not a size, or up to ${MAX_SIZES} that grow`,
    'Write it like 4G, or 16G,64G for more on a retry.',
  );
}

const READERS: { [Key in keyof ResourceRequest]-?: (text: string) => ResourceRequest[Key] } = {
  cpus: (text) => number(text, 'a number of CPUs from 0.01 to 100,000', (cpus) => cpus >= 0.01 && cpus <= 1e5),
  memory: sizes,
  gpus: (text) =>
    number(text, 'a whole number of GPUs up to 1,024', (gpus) => Number.isInteger(gpus) && gpus >= 0 && gpus <= 1024),
  priority: (text) => number(text, 'a number between -1e15 and 1e15', (priority) => Math.abs(priority) <= 1e15),
  site: (text) => text.trim(),
};
export const WANTS = ['cpus', 'memory', 'gpus', 'priority', 'site'] as const;
type Given = string | number | readonly (string | number)[] | null | undefined;
type WantTexts = Partial<Record<keyof ResourceRequest, Given>>;

/** What is null or blank is not given. `nameOf` gives what an error calls each. */
export function readWants(given: WantTexts, nameOf: (key: string) => string): ResourceRequest {
  const wants: ResourceRequest = {};
  for (const key of WANTS) {
    const value = given[key];
    const text = value === undefined || value === null ? '' : [value].flat().join();
    try {
      if (text.trim() !== '') Reflect.set(wants, key, READERS[key](text));
    } catch (error) {
      throw error instanceof DroverError ? usageError(`${nameOf(key)}: ${error.message}`, error.hint) : error;
    }
  }
  return wants;
}

const idOf = (id: string | number): string => String(id).toWellFormed();

function idsOf(ids: Given): string[] {
  if (ids === undefined || ids === null) return [];
  return typeof ids === 'object' ? [...new Set(ids.map(idOf))] : [idOf(ids)];
}

/** Null if the task has nothing of its own. */
export function parseTaskOptions(
  given: WantTexts & { id?: Given; after?: Given; in?: Given; out?: Given },
  nameOf: (key: string) => string,
): TaskOptions | null {
  const taskOptions: TaskOptions = readWants(given, nameOf);
  const [[id], after] = [idsOf(given.id), idsOf(given.after)];
  if (id !== undefined) taskOptions.id = id;
  if (after.length > 0) taskOptions.after = after;
  for (const kind of ['in', 'out'] as const) {
    const paths = [given[kind] ?? []].flat().map(String);
    if (paths.length > 0) taskOptions[kind] = [...new Set(paths)];
  }
  return Object.keys(taskOptions).length > 0 ? taskOptions : null;
}

/** Whether the rest of the input may change when this task should start, or what it is counted against. */
export function needsWholeInput(taskOptions: TaskOptions | null): boolean {
  return taskOptions !== null && Object.keys(taskOptions).some((key) => !['id', 'in', 'out'].includes(key));
}
