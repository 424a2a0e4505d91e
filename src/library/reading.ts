/**
 * Reads a script's inputs only a little ahead of the results that the script has taken: enough for every slot, and for
 * about a second of work at the pace so far. The originals are kept until then, to be handed back with their results.
 */
import { setImmediate } from 'node:timers/promises';
import { errorMessage, usageError } from '../model/errors.ts';
import type { InputBatch } from '../model/input.ts';
import { MIB, SECOND_MS } from '../model/units.ts';
import { encodeValue, unsendable } from '../model/value.ts';
import { GraphChecker } from '../store/graph-checker.ts';
import { Condition, nowMs } from '../system/clock.ts';
import type { Settings } from './options.ts';

const MAX_BATCH = 4096;
const MAX_BATCH_CHARS = 4 * MIB;
const MAX_AHEAD = 32_768;

export interface InputReaderOptions extends Pick<Settings, 'affinity' | 'readTaskOptions' | 'isGraph'> {
  /** All inputs are read at once, since their number or their order matters. */
  isEager: boolean;
  convert: (encoded: string) => string;
  /** How many slots the pool may come to have. */
  slots: number;
  stopped: AbortSignal;
  /** The inputs, or `affinity`, threw. */
  onError: (error: unknown) => void;
}

function encodeInput(input: unknown): string {
  try {
    return encodeValue(input);
  } catch (error) {
    return unsendable(errorMessage(error));
  }
}

/** An input as it was at the moment of a call, whatever the script does to it next. */
export class Snapshot {
  readonly input: unknown;
  readonly text: string;

  constructor(input: unknown) {
    this.input = input;
    this.text = encodeInput(input);
  }
}

export class InputReader {
  readonly #options: InputReaderOptions;
  readonly #array: readonly unknown[] | undefined;
  readonly #originals = new Map<number, unknown>();
  readonly #changed = new Condition();
  readonly #graph = new GraphChecker((index) => `input ${index}`);
  #batch: InputBatch = { inputs: [] };
  #batchChars = 0;
  #count = 0;
  readonly #gathers: boolean;
  #ended = false;
  #taken = { now: 0, before: 0, sinceMs: nowMs() };

  /** With no `inputs`, they are added one by one. */
  constructor(options: InputReaderOptions, inputs?: unknown) {
    this.#options = options;
    this.#gathers = inputs !== undefined;
    this.#array = Array.isArray(inputs) ? inputs : undefined;
    options.stopped.addEventListener('abort', () => this.#graph.close());
    options.stopped.addEventListener('abort', () => this.#changed.notify());
    if (inputs !== undefined) this.#pump(this.#array ?? inputs).catch(options.onError);
  }

  /** An array is copied, so that the script may go on to change it. */
  static accept(inputs: unknown): unknown {
    if (Array.isArray(inputs)) return [...inputs];
    if (typeof inputs === 'object' && inputs !== null && (Symbol.iterator in inputs || Symbol.asyncIterator in inputs))
      return inputs;
    throw usageError(
      'the inputs must be an array, or another iterable or async iterable',
      typeof inputs === 'function' ? 'The task comes first, and then its inputs.' : 'For one input, use pool.call.',
    );
  }

  /** How many inputs there will be, where that is known. */
  get length(): number | undefined {
    return this.#array?.length;
  }

  /** Returns the input's index. */
  add(given: unknown, affinity = this.#options.affinity): number {
    const input = given instanceof Snapshot ? given.input : given;
    const key = affinity?.(input);
    const text = this.#options.convert(given instanceof Snapshot ? given.text : encodeInput(input));
    if (key !== undefined && key !== null)
      (this.#batch.affinities ??= [])[this.#batch.inputs.length] = JSON.stringify(String(key));
    const taskOptions = this.#options.readTaskOptions?.(input, this.#count);
    if (taskOptions) (this.#batch.taskOptions ??= [])[this.#batch.inputs.length] = taskOptions;
    if (taskOptions && this.#options.isGraph) this.#graph.add(taskOptions, this.#count);
    if (this.#options.isGraph || (this.#array && this.#options.readTaskOptions)) this.#batch.needsWholeInput = true;
    if (this.#batch.inputs.push(text) === 1) this.#changed.notify();
    this.#batchChars += text.length;
    if (!this.#array) this.#originals.set(this.#count, input);
    return this.#count++;
  }

  end(): void {
    try {
      this.#graph.checkEdges();
    } finally {
      this.#graph.close();
    }
    this.#ended = true;
    this.#changed.notify();
  }

  /** The original of an input whose result the script is taking, which makes room for another. */
  take(index: number): unknown {
    if (this.#array) return this.#array[index];
    const input = this.#originals.get(index);
    this.#originals.delete(index);
    this.#taken.now++;
    this.#changed.notify();
    return input;
  }

  /** The first input, once it has been read; undefined if there is none. */
  async first(): Promise<string | undefined> {
    await this.#changed.waitUntil(() => this.#count > 0 || this.#ended || this.#options.stopped.aborted);
    return this.#batch.inputs[0];
  }

  async *batches(): AsyncGenerator<InputBatch> {
    const { stopped } = this.#options;
    for (;;) {
      await this.#changed.waitUntil(() => this.#batch.inputs.length > 0 || this.#ended || stopped.aborted);
      // Inputs that come one promise at a time are gathered first.
      if (!this.#ended && this.#gathers) await setImmediate();
      const batch = this.#batch;
      if (batch.inputs.length === 0 || stopped.aborted) return;
      this.#batch = { inputs: [] };
      this.#batchChars = 0;
      this.#changed.notify();
      yield batch;
    }
  }

  #hasRoom(): boolean {
    if (this.#batch.inputs.length >= MAX_BATCH || this.#batchChars >= MAX_BATCH_CHARS) return false;
    if (this.#options.isEager) return true;
    const taken = this.#taken;
    const ahead = this.#originals.size - 2 * this.#options.slots;
    return ahead < Math.min(MAX_AHEAD, Math.max(taken.now, taken.before));
  }

  async #room(): Promise<void> {
    const { now, sinceMs } = this.#taken;
    const elapsedMs = nowMs() - sinceMs;
    if (elapsedMs > SECOND_MS) this.#taken = { now: 0, before: (now * SECOND_MS) / elapsedMs, sinceMs: nowMs() };
    await this.#changed.waitUntil(() => this.#hasRoom() || this.#options.stopped.aborted);
  }

  /** Leaving either loop lets a generator run its `finally`. */
  async #pump(inputs: unknown): Promise<void> {
    const { stopped } = this.#options;
    if (isIterable(inputs)) {
      for (const input of inputs) {
        this.add(input);
        if (!this.#hasRoom()) await this.#room();
        if (stopped.aborted) return;
      }
    } else if (isAsyncIterable(inputs)) {
      for await (const input of inputs) {
        this.add(input);
        if (!this.#hasRoom()) await this.#room();
        if (stopped.aborted) return;
      }
    }
    this.end();
  }
}

const isIterable = (value: unknown): value is Iterable<unknown> => Symbol.iterator in Object(value);
const isAsyncIterable = (value: unknown): value is AsyncIterable<unknown> => Symbol.asyncIterator in Object(value);
