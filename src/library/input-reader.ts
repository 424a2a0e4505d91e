/**
 * Reads a script's inputs only a little ahead of the results that the script has taken: enough for every slot, and for
 * about a second of work at the pace so far. The originals are kept until then, to be handed back with their results.
 */
import { SuppliedInputs } from '../client/supplied-inputs.ts';
import { errorMessage, usageError } from '../model/errors.ts';
import { SECOND_MS } from '../model/units.ts';
import { encodeUnsendable, encodeValue, jsonForProgram } from '../model/value.ts';
import { nowMs } from '../system/clock.ts';
import type { ScriptRequest } from './options.ts';

const MAX_AHEAD = 32_768;

export type Inputs = Iterable<unknown> | AsyncIterable<unknown>;

/** An array is copied, so that the script may go on to change it. */
export function acceptInputs(inputs: unknown): Inputs {
  if (Array.isArray(inputs)) return [...inputs];
  if (isInputs(inputs)) return inputs;
  throw usageError(
    'the inputs must be an array, or another iterable or async iterable',
    typeof inputs === 'function' ? 'The task comes first, and then its inputs.' : 'For one input, use pool.call.',
  );
}

const isInputs = (value: unknown): value is Inputs =>
  typeof value === 'object' && value !== null && (Symbol.iterator in value || Symbol.asyncIterator in value);

/** A value that cannot be sent fails its own task, and no other. */
function encodeOrFail(encode: () => string): string {
  try {
    return encode();
  } catch (error) {
    return encodeUnsendable(errorMessage(error));
  }
}

/** An input as it was at the moment of a call, whatever the script does to it next. */
export class EncodedInput {
  readonly original: unknown;
  readonly text: string;

  constructor(original: unknown) {
    this.original = original;
    this.text = encodeOrFail(() => encodeValue(original));
  }
}

export interface InputReaderOptions {
  /** The pool may come to have this many slots. */
  slots: number;
  stopped: AbortSignal;
  /** This is called if the inputs, or a function that gives a task its options, threw. */
  onError: (error: unknown) => void;
}

export class InputReader {
  readonly supplied: SuppliedInputs;
  readonly #script: ScriptRequest;
  readonly #options: InputReaderOptions;
  readonly #array: readonly unknown[] | undefined;
  /** All inputs are read at once, since their number or their order matters. */
  readonly #isEager: boolean;
  readonly #originals = new Map<number, unknown>();
  #taken = { now: 0, before: 0, sinceMs: nowMs() };

  /** Without `inputs`, the caller adds inputs one by one. */
  constructor(script: ScriptRequest, options: InputReaderOptions, inputs?: Inputs) {
    const { isGraph, ordersTasks, request } = script;
    this.#script = script;
    this.#options = options;
    this.#array = Array.isArray(inputs) ? inputs : undefined;
    this.#isEager = isGraph || request.options.deadline !== undefined || request.options.shuffle === true;
    this.supplied = new SuppliedInputs({
      isGraph,
      needsWholeInput: isGraph || (ordersTasks && this.#array !== undefined),
      gathers: inputs !== undefined,
      stopped: options.stopped,
    });
    if (inputs) this.#pump(inputs).catch(options.onError);
  }

  /** The number of inputs is undefined until it is known. */
  get length(): number | undefined {
    return this.#array?.length;
  }

  /** Returns the input's index. */
  add(given: unknown, readOptions = this.#script.readTaskOptions): number {
    const index = this.supplied.count;
    const { original, text } = given instanceof EncodedInput ? given : new EncodedInput(given);
    const runner = this.#script.request.function?.spec.runner;
    // Only JavaScript runners can read more than JSON.
    const input = runner === 'node' ? text : encodeOrFail(() => jsonForProgram(text, runner === 'python'));
    this.supplied.add(input, readOptions?.(original, index) ?? null);
    if (!this.#array) this.#originals.set(index, original);
    return index;
  }

  /** Gives back the original of an input whose result the script is taking, which makes room for another. */
  take(index: number): unknown {
    if (this.#array) return this.#array[index];
    const original = this.#originals.get(index);
    this.#originals.delete(index);
    this.#taken.now++;
    this.supplied.changed.notify();
    return original;
  }

  get #hasRoom(): boolean {
    if (this.supplied.isFull) return false;
    const ahead = this.#originals.size - 2 * this.#options.slots;
    return this.#isEager || ahead < Math.min(MAX_AHEAD, Math.max(this.#taken.now, this.#taken.before));
  }

  async #untilRoom(): Promise<void> {
    const { now, sinceMs } = this.#taken;
    const elapsedMs = nowMs() - sinceMs;
    if (elapsedMs > SECOND_MS) this.#taken = { now: 0, before: (now * SECOND_MS) / elapsedMs, sinceMs: nowMs() };
    await this.supplied.changed.waitUntil(() => this.#hasRoom || this.#options.stopped.aborted);
  }

  /** Leaving either loop lets a generator run its `finally`. A plain iterable has its own, which needs no promises. */
  async #pump(inputs: Inputs): Promise<void> {
    const { stopped } = this.#options;
    if (Symbol.iterator in inputs) {
      for (const input of inputs) {
        this.add(input);
        if (!this.#hasRoom) await this.#untilRoom();
        if (stopped.aborted) return;
      }
    } else {
      for await (const input of inputs) {
        this.add(input);
        if (!this.#hasRoom) await this.#untilRoom();
        if (stopped.aborted) return;
      }
    }
    this.supplied.end();
  }
}
