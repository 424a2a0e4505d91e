/** A task file that can be read only once is kept until it has been checked, so that a bad graph leaves the run as it was. */
import { setTimeout as sleep } from 'node:timers/promises';
import { inputError } from '../model/errors.ts';
import type { InputBatch } from '../model/input.ts';
import { MIB, SECOND_MS } from '../model/units.ts';

/** A pipe that is silent this long, or has given this much, is taken for one that makes tasks as it goes. */
const QUIET_MS = SECOND_MS;
const STREAM_CHARS = 16 * MIB;
const MAX_CHARS = 1024 * MIB;

/**
 * The batches of a pipe, once it has ended. One that makes tasks as it goes is passed on, until a task comes after
 * another: from there on, the end is waited for.
 */
export async function* gathered(batches: AsyncGenerator<InputBatch>): AsyncGenerator<InputBatch> {
  const kept: InputBatch[] = [];
  let [chars, isGraph, isStream] = [0, false, false];
  for (let coming = batches.next(); ; ) {
    const waiting = new AbortController();
    const quiet = kept.length > 0 && !isGraph ? [sleep(QUIET_MS, undefined, waiting)] : [];
    const next: IteratorResult<InputBatch> | undefined = await Promise.race([coming, ...quiet]).finally(() =>
      waiting.abort(),
    );
    if (next?.done) {
      const isHeld = kept.some((batch) => batch.isHeld);
      return yield* kept.map((batch) => ({ ...batch, isHeld }));
    }
    if (next) {
      kept.push(next.value);
      chars += next.value.inputs.reduce((sum, { length }) => sum + length, 0);
      isGraph ||= next.value.terms?.some((terms) => terms?.after) ?? false;
    }
    if (isGraph && chars > MAX_CHARS)
      throw inputError(`a graph from a pipe may have up to ${MAX_CHARS / MIB} MiB`, 'Write it to a file first.');
    isStream ||= !next || chars > STREAM_CHARS;
    if (isStream && !isGraph) {
      yield* kept.splice(0).map((batch) => ({ ...batch, isHeld: false }));
      chars = 0;
    }
    if (next) coming = batches.next();
  }
}
