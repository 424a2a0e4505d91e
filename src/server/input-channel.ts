import { DroverError } from '../model/errors.ts';
import type { InputBatch } from '../model/input.ts';
import { Condition } from '../system/clock.ts';

/** Hands a remote client's input to its run, one batch at a time, so that the client sends no faster than the run reads. */
export class InputChannel {
  readonly stopped = new AbortController();
  readonly #changed = new Condition();
  #next: InputBatch | DroverError | null | undefined;

  constructor() {
    this.stopped.signal.addEventListener('abort', () => this.#changed.notify());
  }

  /** Null ends the input. This resolves once the run has taken `next`, and to false if it wants no more. */
  async put(next: InputBatch | DroverError | null): Promise<boolean> {
    const { signal } = this.stopped;
    this.#next = next;
    this.#changed.notify();
    await this.#changed.waitUntil(() => this.#next === undefined || signal.aborted);
    return !signal.aborted;
  }

  async *batches(): AsyncGenerator<InputBatch> {
    for (;;) {
      await this.#changed.waitUntil(() => this.#next !== undefined || this.stopped.signal.aborted);
      const next = this.#next;
      if (next instanceof DroverError) throw next;
      if (!next) return;
      yield next;
      this.acknowledge();
    }
  }

  /** The end of the input is acknowledged only once all of the input is stored. */
  acknowledge(): void {
    this.#next = undefined;
    this.#changed.notify();
  }
}
