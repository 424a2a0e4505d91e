/**
 * Reads a script's inputs only a little ahead of the results that the script has taken: enough for every slot, and for
 * about a second of work at the pace so far. The originals are kept until then, to be handed back with their results,
 * and so are the value files of large inputs.
 */
import { SuppliedInputs } from '../client/supplied-inputs.ts';
import { errorMessage, usageError } from '../model/errors.ts';
import { MIB, SECOND_MS } from '../model/units.ts';
import { encodeUnsendable } from '../model/value.ts';
import { nowMs } from '../system/clock.ts';
import type { ScriptRequest } from './options.ts';
import { releaseFiles, type SentValue, sendInline, sendValue, type Target } from './send-value.ts';
import type { PoolValues } from './values.ts';

const MAX_AHEAD = 32_768;
/** Once every slot has two large inputs, no more are written while their files come to this. */
const MAX_AHEAD_BYTES = 256 * MIB;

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

/** An input as it was at the moment of a call, whatever the script does to it next. */
export class EncodedInput {
  readonly original: unknown;
  readonly sent: SentValue;

  constructor(original: unknown, values: PoolValues, target: Target) {
    this.original = original;
    try {
      this.sent = sendValue(values, original, target);
    } catch (error) {
      // A value that cannot be sent fails its own task, and no other.
      this.sent = sendInline(encodeUnsendable(errorMessage(error)));
    }
  }
}

export interface InputReaderOptions {
  /** The pool may come to have this many slots. */
  slots: number;
  values: PoolValues;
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
  /** These inputs hold value files, by their indexes. `count` and `bytes` are of those that have a file of their own. */
  readonly #holding = { inputs: new Map<number, SentValue>(), count: 0, bytes: 0 };
  readonly #needsWholeInput: boolean;
  #taken = { now: 0, before: 0, sinceMs: nowMs() };

  /** Without `inputs`, the caller adds inputs one by one. */
  constructor(script: ScriptRequest, options: InputReaderOptions, inputs?: Inputs) {
    const { isGraph, ordersTasks, request } = script;
    this.#script = script;
    this.#options = options;
    this.#array = Array.isArray(inputs) ? inputs : undefined;
    this.#isEager = isGraph || request.options.deadline !== undefined || request.options.shuffle === true;
    this.#needsWholeInput = isGraph || (ordersTasks && this.#array !== undefined);
    this.supplied = new SuppliedInputs({
      isGraph,
      needsWholeInput: this.#needsWholeInput,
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
    const { original, sent } =
      given instanceof EncodedInput ? given : new EncodedInput(given, this.#options.values, this.#script.target);
    if (sent.files.length > 0) this.#hold(index, sent);
    this.supplied.add(sent.text, readOptions?.(original, index) ?? null);
    if (!this.#array) this.#originals.set(index, original);
    return index;
  }

  /** Gives back the original of an input whose result the script is taking, which makes room for another. */
  take(index: number): unknown {
    if (this.#holding.inputs.size > 0) this.#release(index);
    if (this.#array) return this.#array[index];
    const original = this.#originals.get(index);
    this.#originals.delete(index);
    this.#taken.now++;
    this.supplied.changed.notify();
    return original;
  }

  /** A pool that has grown needs more inputs read ahead to fill its slots. */
  resize(slots: number): void {
    if (slots === this.#options.slots) return;
    this.#options.slots = slots;
    this.supplied.changed.notify();
  }

  /** Releases the files of the inputs whose results will never be taken. */
  close(): void {
    for (const index of this.#holding.inputs.keys()) this.#release(index);
  }

  #hold(index: number, sent: SentValue): void {
    this.#holding.inputs.set(index, sent);
    this.#holding.count += Math.sign(sent.ownBytes);
    this.#holding.bytes += sent.ownBytes;
    for (const [at, { added }] of sent.files.entries()) this.supplied.awaitFile(added, at === 0 ? sent.ownBytes : 0);
  }

  #release(index: number): void {
    const sent = this.#holding.inputs.get(index);
    if (!sent) return;
    this.#holding.inputs.delete(index);
    this.#holding.count -= Math.sign(sent.ownBytes);
    this.#holding.bytes -= sent.ownBytes;
    releaseFiles(sent);
    if (sent.ownBytes > 0) this.supplied.changed.notify();
  }

  get #hasRoom(): boolean {
    if (this.supplied.isFull) return false;
    const { count, bytes } = this.#holding;
    if (bytes >= MAX_AHEAD_BYTES && count >= 2 * this.#options.slots) return this.#isEager || this.#needsWholeInput;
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
        if (stopped.aborted) return;
        this.add(input);
        if (!this.#hasRoom) await this.#untilRoom();
        if (stopped.aborted) return;
      }
    }
    this.supplied.end();
  }
}
