/** Whether a task file is too large, told in a small part of the time that checking its lines takes. */
import { getHeapStatistics } from 'node:v8';
import { inputError } from '../model/errors.ts';
import { MAX_WHOLE_INPUT_TASKS, splitMembers } from '../model/input.ts';
import { formatBytes, formatCount, MIB } from '../model/units.ts';
import { readNonBlankLines } from './lines.ts';
import type { Warn } from './placeholders.ts';
import { formatPath, statInput } from './source.ts';
import { WANTS } from './wants.ts';

/** The most that a Map holds. */
export const MAX_NODES = 2 ** 24;
/** No task's line is shorter, so a smaller file is within the limits of a count. */
const MIN_LINE_BYTES = 16;
const NOT_GIVEN = /^(?:null|"\s*"|\[\s*\])$/;
/** The rest of the heap is for the check of ids, the program and its garbage. */
const HEAP_FOR_WAITING = 0.7;

export function tooManyNodes(place: string): Error {
  return inputError(`${place}: over the limit of ${formatCount(MAX_NODES)} tasks with an id, or with an "after"`);
}

/** Somewhat more than the coordinator's heap holds for a task while it waits for others. */
export const waitingBytesOf = (line: string, after: string[]): number => 700 + 12 * after.length + line.length;

/** Only a warning, since how many tasks wait at once depends on their order. */
export function warnOfWaiting(label: string, bytes: number, warn: Warn): void {
  const heapLimit = getHeapStatistics().heap_size_limit;
  if (bytes <= HEAP_FOR_WAITING * heapLimit) return;
  warn(
    `the graph of ${label} may not fit in Node's heap of ${formatBytes(heapLimit)}; if memory runs out, go on with NODE_OPTIONS=--max-old-space-size=${Math.ceil((2 * bytes) / MIB)}`,
  );
}

/** Without parsing the line. Undefined if it is plainly not JSON. */
function keysGivenIn(line: string): (string | undefined)[] | undefined {
  try {
    return splitMembers(line.trim())
      .filter(({ name, value }) => name !== 'command' && !NOT_GIVEN.test(value))
      .map(({ name }) => name);
  } catch {
    return undefined;
  }
}

/** `isFresh` says that all of its tasks would wait to be run. */
export async function checkSize(path: string, isFresh: boolean, signal: AbortSignal): Promise<void> {
  if (statInput(path).size < MAX_NODES * MIN_LINE_BYTES) return;
  const label = formatPath(path);
  let [tasks, ids, dependants, isWhole] = [0, 0, 0, false];
  for await (const lines of readNonBlankLines(path, signal)) {
    for (const { text, line } of lines) {
      const keys = keysGivenIn(text);
      // The full check says what is wrong with it.
      if (!keys) return;
      tasks++;
      if (keys.includes('id')) ids++;
      if (keys.includes('after')) dependants++;
      isWhole ||= dependants > 0 || WANTS.some((want) => keys.includes(want));
      if (Math.max(ids, dependants) > MAX_NODES) throw tooManyNodes(`${label}, line ${line}`);
    }
    if (isFresh && isWhole && tasks > MAX_WHOLE_INPUT_TASKS)
      throw inputError(
        `${label} must be read whole, for its priorities, needs or dependencies, and is over the limit of ${formatCount(MAX_WHOLE_INPUT_TASKS)} tasks`,
      );
  }
}
