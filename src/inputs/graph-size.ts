/** Whether a task file is too large, told in a small part of the time that checking its lines takes. */
import { getHeapStatistics } from 'node:v8';
import { inputError } from '../model/errors.ts';
import { MAX_WHOLE_TASKS, membersOf, textOf } from '../model/input.ts';
import { formatBytes, formatCount, MIB } from '../model/units.ts';
import type { Terms } from '../model/wants.ts';
import { linesOf } from './lines.ts';
import type { Warn } from './placeholders.ts';
import { labelOf, statsOf } from './source.ts';
import { WANTS } from './wants.ts';

/** The most that a Map holds. */
export const MAX_NODES = 2 ** 24;
export const MORE_HEAP = 'Raise that with NODE_OPTIONS=--max-old-space-size=MEGABYTES.';
/** No task's line is shorter, so a smaller file is within the limits of a count. */
const MIN_LINE_BYTES = 16;
/** No line takes more of the heap than so many times its length. */
const MAX_GROWTH = 16;
const WANT_KEYS = new Set<string | undefined>(WANTS);
const NOT_GIVEN = /^(?:null|"\s*"|\[\s*\])$/;

export function tooManyNodes(place: string): Error {
  return inputError(`${place}: over the limit of ${formatCount(MAX_NODES)} tasks with an id, or with an "after"`);
}

/** Somewhat more than it takes to check a task's place in the graph, or to hold it while it waits for another. */
export function heapBytesOf(terms: Terms | null): number {
  const { id, after } = terms ?? {};
  const edges = after?.reduce((sum, { length }) => sum + 48 + 2 * length, 350) ?? 0;
  return edges + (id === undefined ? 0 : 100 + 2 * id.length);
}

/** Less than it takes to check a task's place in the graph. */
function leastHeapBytesOf({ id, after }: Terms): number {
  return (after ? 200 + 8 * after.length : 0) + (id === undefined ? 0 : 44 + id.length);
}

/** Without parsing the line. Undefined if it is plainly not JSON. */
function glanceAt(line: string): (Terms & { hasWants: boolean }) | undefined {
  const seen: Terms & { hasWants: boolean } = { hasWants: false };
  try {
    for (const { name, value } of membersOf(line.trim())) {
      if (name === 'command' || NOT_GIVEN.test(value)) continue;
      if (name === 'id') seen.id = textOf(value);
      else if (name === 'after') seen.after = membersOf(value).map((parent) => textOf(parent.value));
      else seen.hasWants ||= WANT_KEYS.has(name);
    }
    return seen;
  } catch {
    return undefined;
  }
}

/** Refuses a file that is past a limit or cannot fit in the heap, and warns of one that may not fit. */
export async function checkSize(path: string, warn: Warn, signal: AbortSignal): Promise<void> {
  const heapLimit = getHeapStatistics().heap_size_limit;
  if (statsOf(path).size < Math.min(MAX_NODES * MIN_LINE_BYTES, heapLimit / MAX_GROWTH)) return;
  const label = labelOf(path);
  let [tasks, ids, dependants, leastBytes, mostBytes, isWhole] = [0, 0, 0, 0, 0, false];
  for await (const lines of linesOf(path, signal)) {
    for (const { text, line } of lines) {
      const seen = glanceAt(text);
      // The full check says what is wrong with it.
      if (!seen) return;
      tasks++;
      if (seen.id !== undefined) ids++;
      if (seen.after) dependants++;
      isWhole ||= seen.hasWants || dependants > 0;
      leastBytes += leastHeapBytesOf(seen);
      mostBytes += heapBytesOf(seen);
      if (Math.max(ids, dependants) > MAX_NODES) throw tooManyNodes(`${label}, line ${line}`);
    }
    if (isWhole && tasks > MAX_WHOLE_TASKS)
      throw inputError(
        `${label} must be read whole, for its priorities, needs or dependencies, and is over the limit of ${formatCount(MAX_WHOLE_TASKS)} tasks`,
      );
    if (leastBytes > heapLimit)
      throw inputError(`${label} is too large to check in Node's heap of ${formatBytes(heapLimit)}`, MORE_HEAP);
  }
  if (mostBytes > heapLimit)
    warn(
      `${label} may not fit in Node's heap of ${formatBytes(heapLimit)}; if memory runs out, go on with NODE_OPTIONS=--max-old-space-size=${Math.ceil((1.5 * mostBytes) / MIB)}`,
    );
}
