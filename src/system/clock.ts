import { setImmediate } from 'node:timers/promises';
import { MAX_TIMER_MS } from '../model/timers.ts';

/** Gives milliseconds since 1970 by a clock that never jumps, whatever is done to the wall clock after start-up. */
export function nowMs(): number {
  return performance.timeOrigin + performance.now();
}

/** `setTimeout` itself fires at once when asked for more than 24 days. Returns a function that cancels the timer. */
export function setLongTimeout(ms: number, action: () => void): () => void {
  let timer: NodeJS.Timeout;
  const arm = (leftMs: number): void => {
    timer = leftMs > MAX_TIMER_MS ? setTimeout(arm, MAX_TIMER_MS, leftMs - MAX_TIMER_MS) : setTimeout(action, leftMs);
  };
  arm(ms);
  return () => clearTimeout(timer);
}

/** Holds up the whole thread, for code that cannot await. */
export function sleepSync(ms: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

/** The items that are added in one turn of the event loop go to one call of `run` at its end, and share the result. */
export function batchPerTurn<Item, Result>(run: (items: Item[]) => Result): (item: Item) => Promise<Result> {
  const items: Item[] = [];
  let result: Promise<Result>;
  return (item) => {
    if (items.length === 0) result = setImmediate().then(() => run(items.splice(0)));
    items.push(item);
    return result;
  };
}

/** Lets code await a condition that others change. */
export class Condition {
  #waiters: (() => void)[] = [];

  notify(): void {
    if (this.#waiters.length === 0) return;
    for (const wake of this.#waiters.splice(0)) wake();
  }

  wait(): Promise<void> {
    return new Promise((resolve) => this.#waiters.push(resolve));
  }

  async waitUntil(holds: () => boolean): Promise<void> {
    while (!holds()) await this.wait();
  }
}
