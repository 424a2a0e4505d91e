/** A task file that can be read only once is kept until it has been checked, so that a bad graph leaves the run as it was. */
import { deserialize, serialize } from 'node:v8';
import { inputError } from '../model/errors.ts';
import { countInputChars, type InputBatch } from '../model/input.ts';
import { withTimeout } from '../model/timers.ts';
import { formatBytes, MIB, SECOND_MS } from '../model/units.ts';

/** A pipe that is silent this long, or has given this much, is taken for one that makes tasks as it goes. */
const QUIET_MS = SECOND_MS;
const STREAM_CHARS = 16 * MIB;
const MAX_CHARS = 1024 * MIB;

/**
 * The batches of a pipe, once it has ended. One that makes tasks as it goes is passed on, until a task comes after
 * another: from there on, the end is waited for.
 */
export async function* gathered(batches: AsyncGenerator<InputBatch>): AsyncGenerator<InputBatch> {
  // As bytes they are far smaller, and off the heap.
  const kept: Buffer[] = [];
  let [chars, isGraph, isAnyHeld, isStream] = [0, false, false, false];
  function* passOn(isHeld: boolean): Generator<InputBatch> {
    for (let bytes = kept.shift(); bytes; bytes = kept.shift())
      yield { ...deserialize(bytes), needsWholeInput: isHeld };
    [chars, isAnyHeld] = [0, false];
  }
  for (let coming = batches.next(); ; ) {
    const mayBeStream = kept.length > 0 && !isGraph;
    const next: IteratorResult<InputBatch> | undefined = await (mayBeStream ? withTimeout(coming, QUIET_MS) : coming);
    if (next?.done) return yield* passOn(isAnyHeld);
    if (next) {
      kept.push(serialize(next.value));
      chars += countInputChars(next.value);
      isGraph ||= next.value.taskOptions?.some((taskOptions) => taskOptions?.after) ?? false;
      isAnyHeld ||= next.value.needsWholeInput ?? false;
    }
    if (isGraph && chars > MAX_CHARS)
      throw inputError(
        `a graph from a pipe is over the limit of ${formatBytes(MAX_CHARS)}`,
        'Write it to a file first.',
      );
    isStream ||= !next || chars > STREAM_CHARS;
    if (isStream && !isGraph) yield* passOn(false);
    if (next) coming = batches.next();
  }
}
