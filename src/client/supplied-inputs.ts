/** Gathers into batches the inputs that a script supplies one by one, each with the options that it has of its own. */
import { setImmediate } from 'node:timers/promises';
import { type InputBatch, type InputShape, splitMembers, untag } from '../model/input.ts';
import type { TaskOptions } from '../model/resources.ts';
import { MIB } from '../model/units.ts';
import { isTagged, isV8 } from '../model/value.ts';
import { GraphChecker } from '../store/graph-checker.ts';
import { Condition } from '../system/clock.ts';

const MAX_BATCH = 4096;
const MAX_BATCH_CHARS = 4 * MIB;

export interface SuppliedOptions {
  /** Tasks may come after others, so their ids are checked. */
  isGraph: boolean;
  /** No task starts until the input has ended, since its rest bears on their order. */
  needsWholeInput: boolean;
  /** Inputs that come one promise at a time are gathered for a turn of the event loop. */
  gathers: boolean;
  /** The inputs are an executor's calls. They are stored as fast as they come, and the run never waits for the next. */
  isExecutor?: boolean;
  stopped: AbortSignal;
}

export class SuppliedInputs {
  /** This is notified when a batch is begun or taken, and when the input ends or is stopped. */
  readonly changed = new Condition();
  count = 0;
  readonly #options: SuppliedOptions;
  readonly #graph = new GraphChecker((index) => `input ${index}`);
  #batch: InputBatch = { inputs: [] };
  #batchChars = 0;
  /** The batch is given only once its inputs' value files have been added to the pool. */
  #batchFiles: Promise<void>[] = [];
  #hasEnded = false;

  constructor(options: SuppliedOptions) {
    this.#options = options;
    options.stopped.addEventListener('abort', () => {
      this.#graph.close();
      this.changed.notify();
    });
  }

  get isExecutor(): boolean {
    return this.#options.isExecutor ?? false;
  }

  /** The supplier should add no more until the batch has been taken. */
  get isFull(): boolean {
    return this.#batch.inputs.length >= MAX_BATCH || this.#batchChars >= MAX_BATCH_CHARS;
  }

  add(input: string, options: TaskOptions | null): void {
    const batch = this.#batch;
    if (options) {
      batch.taskOptions ??= [];
      batch.taskOptions[batch.inputs.length] = options;
    }
    if (options && this.#options.isGraph) this.#graph.add(options, this.count);
    if (this.#options.needsWholeInput) batch.needsWholeInput = true;
    batch.inputs.push(input);
    this.#batchChars += input.length;
    this.count++;
    if (batch.inputs.length === 1) this.changed.notify();
  }

  /** Says that the next input needs a value file, whose `bytes` count towards the size of the batch. */
  awaitFile(added: Promise<void>, bytes: number): void {
    this.#batchFiles.push(added);
    this.#batchChars += bytes;
  }

  /** Throws if the tasks make a graph that could not be run. */
  end(): void {
    try {
      this.#graph.checkEdges();
    } finally {
      this.#graph.close();
    }
    this.#hasEnded = true;
    this.changed.notify();
  }

  /** Waits for the first input. An object gives `{name}` and an array `{1}`, and no input gives no shape. */
  async readShape(): Promise<InputShape | undefined> {
    await this.#untilAny();
    const [given] = this.#batch.inputs;
    if (given === undefined) return undefined;
    const first = untag(given);
    // A value file or a handle shows only its description, which is not its shape.
    if (isTagged(given) && !isV8(given) && first.startsWith('"')) return undefined;
    const columns = first.startsWith('{') ? splitMembers(first).flatMap(({ name }) => name ?? []) : [];
    const grouped = first.startsWith('[');
    return { grouped, json: columns.length > 0, columns, width: grouped || columns.length > 0 ? null : 1 };
  }

  /** `check` sees each input before its batch is given, and may refuse it. */
  async *batches(check?: (input: string, place: () => string) => void): AsyncGenerator<InputBatch> {
    const { stopped, gathers } = this.#options;
    for (;;) {
      await this.#untilAny();
      if (gathers && !this.#hasEnded) await setImmediate();
      const batch = this.#batch;
      if (batch.inputs.length === 0 || stopped.aborted) return;
      this.#batch = { inputs: [] };
      this.#batchChars = 0;
      const first = this.count - batch.inputs.length;
      if (check) for (const [at, input] of batch.inputs.entries()) check(input, () => `input ${first + at}`);
      const files = this.#batchFiles.splice(0);
      this.changed.notify();
      if (files.length > 0) await Promise.all(files);
      yield batch;
    }
  }

  #untilAny(): Promise<void> {
    return this.changed.waitUntil(
      () => this.#batch.inputs.length > 0 || this.#hasEnded || this.#options.stopped.aborted,
    );
  }
}
