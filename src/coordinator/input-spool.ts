/** Reads an input ahead of its consumer, so that it can be checked or counted before any of it is stored. */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { deserialize, serialize } from 'node:v8';
import { countInputChars, type InputBatch } from '../model/input.ts';
import { withTimeout } from '../model/timers.ts';
import { MIB } from '../model/units.ts';
import { toStoreError } from '../store/engine/database.ts';
import { Spool } from '../system/spool.ts';

const MAX_BYTES_IN_MEMORY = 16 * MIB;

export interface InputSize {
  tasks: number;
  chars: number;
}

export function countBatch(size: InputSize, batch: InputBatch): void {
  size.tasks += batch.inputs.length;
  size.chars += countInputChars(batch);
}

interface SpoolOptions {
  /** The batches that do not fit in memory wait in a nameless file in this folder. */
  folder: string;
  stopped: AbortSignal;
  /** How long the next batch is waited for. By default it is waited for until it comes. */
  patienceMs?: (spooled: InputSize) => number;
  /** Sees each batch before it is spooled, and may add to it or throw. It returns whether to read on. */
  inspect: (batch: InputBatch, spooled: InputSize) => boolean | Promise<boolean>;
}

export interface SpooledInput {
  /** The spooled batches, followed by the rest of the input. */
  batches: AsyncGenerator<InputBatch>;
  /** Whether the input was read to its end. */
  isWhole: boolean;
}

export async function spoolInput(input: AsyncIterator<InputBatch>, options: SpoolOptions): Promise<SpooledInput> {
  const { folder, stopped, patienceMs, inspect } = options;
  const spooled = { tasks: 0, chars: 0 };
  const entries: (Buffer | [position: number, length: number])[] = [];
  let bytesInMemory = 0;
  let file: Spool | undefined;
  let next = input.next();
  // An error reaches whoever takes that batch. Nobody does, if the spooling has been stopped.
  next.catch(() => {});

  function withFile<T>(use: (spool: Spool) => T): T {
    try {
      file ??= new Spool(join(folder, `.input-${randomUUID()}`));
      return use(file);
    } catch (error) {
      throw toStoreError(folder, error);
    }
  }

  function close(): void {
    file?.close();
    input.return?.().catch(() => {});
  }

  async function* replay(): AsyncGenerator<InputBatch> {
    try {
      for (const entry of entries)
        yield deserialize(Array.isArray(entry) ? withFile((spool) => spool.read(...entry)) : entry);
      for (let step = await next; !step.done; step = await input.next()) yield step.value;
    } finally {
      close();
    }
  }

  try {
    for (let readsOn = true; readsOn; await setImmediate()) {
      const step = await withTimeout(next, patienceMs?.(spooled) ?? Infinity, stopped);
      if (!step) break;
      if (step.done) return { batches: replay(), isWhole: true };
      countBatch(spooled, step.value);
      readsOn = await inspect(step.value, spooled);
      const bytes = serialize(step.value);
      const fitsInMemory = bytesInMemory + bytes.length <= MAX_BYTES_IN_MEMORY;
      if (fitsInMemory) bytesInMemory += bytes.length;
      entries.push(fitsInMemory ? bytes : [withFile((spool) => spool.add(bytes)), bytes.length]);
      next = input.next();
      next.catch(() => {});
    }
    return { batches: replay(), isWhole: false };
  } catch (error) {
    close();
    throw error;
  }
}
