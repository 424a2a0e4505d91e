/** How far the input is read ahead of the work, and the limit of one that must be read whole. */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { deserialize, serialize } from 'node:v8';
import { inputError } from '../model/errors.ts';
import { countInputChars, type InputBatch, MAX_WHOLE_INPUT_TASKS } from '../model/input.ts';
import { formatBytes, formatCount, MIB } from '../model/units.ts';
import type { Store } from '../store/store.ts';
import type { RunWriter } from '../store/write/run-writer.ts';
import { Spool } from '../system/spool.ts';

interface Amount {
  tasks: number;
  chars: number;
}

/**
 * A file is worth storing whole, so that `resume` can do without it; a pipe may be endless; and a script will bring
 * its inputs again, so it gives only three of the feeder's windows.
 */
export const READ_AHEAD = {
  little: { tasks: 24_576, chars: 256 * MIB },
  endless: { tasks: 250_000, chars: 64 * MIB },
  finite: { tasks: MAX_WHOLE_INPUT_TASKS, chars: 4096 * MIB },
} satisfies Record<string, Amount>;

/** Whether so many of the tasks that have been read, if they are of the usual size, are more than the limit. */
export function exceeds(limit: Amount, waiting: number, read: Amount): boolean {
  return waiting > limit.tasks || (read.chars * waiting) / read.tasks > limit.chars;
}

export function checkWholeInputLimit(waiting: number, read: Amount): void {
  const limit = READ_AHEAD.finite;
  if (!exceeds(limit, waiting, read)) return;
  throw inputError(
    `shuffling, priorities and dependencies need the whole input first, and this is over the limit of ${formatCount(limit.tasks)} tasks or ${formatBytes(limit.chars)}`,
  );
}

/**
 * Storing tasks up to that limit takes minutes, and counting them seconds. So once an input that must be whole has
 * proved long, its rest waits in a file until the end has been seen.
 */
export async function* spoolLongInput(
  batches: AsyncIterable<InputBatch>,
  { writer, store }: { writer: RunWriter; store: Store },
  stopped: AbortSignal,
): AsyncGenerator<InputBatch> {
  const read = { tasks: 0, chars: 0 };
  const places: [position: number, length: number][] = [];
  let spool: Spool | undefined;
  const onDisk = <T>(use: (file: Spool) => T): T => {
    try {
      return use((spool ??= new Spool(join(store.folder, `.input-${randomUUID()}`))));
    } catch (error) {
      throw store.fail(error);
    }
  };
  try {
    for await (const batch of batches) {
      if (stopped.aborted) return;
      const isAside = spool || (writer.awaitsWholeInput && exceeds(READ_AHEAD.endless, writer.waiting, read));
      read.tasks += batch.inputs.length;
      read.chars += countInputChars(batch);
      if (!isAside) {
        yield batch;
        continue;
      }
      checkWholeInputLimit(writer.minWaitingAtTotal(read.tasks), read);
      const bytes = serialize(batch);
      places.push([onDisk((file) => file.add(bytes)), bytes.length]);
      await setImmediate();
    }
    for (const place of places) yield onDisk((file): InputBatch => deserialize(file.read(...place)));
  } finally {
    spool?.close();
  }
}
