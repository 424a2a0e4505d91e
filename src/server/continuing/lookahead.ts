/** A continued run reads its input ahead, so that it can be judged as a whole before anything in the store changes. */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { deserialize, serialize } from 'node:v8';
import type { TaskStream } from '../../coordinator/queue-feeder.ts';
import { READ_AHEAD } from '../../coordinator/read-ahead.ts';
import type { InputBatch } from '../../model/input.ts';
import { withTimeout } from '../../model/timers.ts';
import { SECOND_MS } from '../../model/units.ts';
import { Spool } from '../../system/spool.ts';

/** A pipe that is silent this long makes its inputs as it goes. A script's iterator waits for results to be taken. */
const QUIET_MS = { finite: Infinity, endless: SECOND_MS, little: SECOND_MS / 10 };

export interface Lookahead {
  /** These are all the batches, from the first. */
  batches: AsyncGenerator<InputBatch>;
  /** The input has been read to its end. */
  isWhole: boolean;
}

export interface LookaheadOptions {
  /** The batches wait in a nameless file in this folder. */
  folder: string;
  stopped: AbortSignal;
  /** A graph is always read to its end. */
  isGraph: boolean;
  /** It takes each batch, and may add to it. It returns whether any stored task has yet to be listed. */
  see(batch: InputBatch): Promise<boolean>;
}

export async function lookAhead({ batches, readAhead }: TaskStream, options: LookaheadOptions): Promise<Lookahead> {
  const rest = batches[Symbol.asyncIterator]();
  const spool = new Spool(join(options.folder, `.input-${randomUUID()}`));
  const places: [position: number, length: number][] = [];
  let { isGraph } = options;
  let [count, next] = [0, rest.next()];

  async function* replay(): AsyncGenerator<InputBatch> {
    try {
      for (const place of places) yield deserialize(spool.read(...place));
      for (let step = await next; !step.done; step = await rest.next()) yield step.value;
    } finally {
      spool.close();
      void rest.return?.();
    }
  }

  try {
    for (;;) {
      const step = await withTimeout(next, isGraph ? Infinity : QUIET_MS[readAhead], options.stopped);
      if (!step || step.done) return { batches: replay(), isWhole: step !== undefined };
      const batch = step.value;
      const isAnyUnlisted = await options.see(batch);
      const bytes = serialize(batch);
      places.push([spool.add(bytes), bytes.length]);
      count += batch.inputs.length;
      isGraph ||= batch.taskOptions?.some((taskOptions) => taskOptions?.after) ?? false;
      next = rest.next();
      next.catch(() => {}); // Whoever takes the next batch gets the error.
      const mayMatter = isGraph || (isAnyUnlisted && readAhead === 'finite');
      const most = READ_AHEAD[mayMatter ? 'finite' : 'endless'];
      if (count > most.tasks || spool.length > most.chars) return { batches: replay(), isWhole: false };
      await setImmediate();
    }
  } catch (error) {
    spool.close();
    throw error;
  }
}
