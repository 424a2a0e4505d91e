/** Timers that last no longer than the promise that they are for. */

/** Node fires a timer at once when it is asked for more than this, which is about 24 days. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Gives the value of `work`, or undefined if that takes more than `ms`. The work goes on. An abort ends the wait, and throws. */
export async function withTimeout<T>(work: Promise<T>, ms: number, signal?: AbortSignal): Promise<T | undefined> {
  signal?.throwIfAborted();
  let giveUp!: () => void;
  const givenUp = new Promise<undefined>((resolve) => (giveUp = () => resolve(undefined)));
  const timer = setTimeout(giveUp, Math.min(ms, MAX_TIMER_MS));
  signal?.addEventListener('abort', giveUp);
  try {
    const value = await Promise.race([work, givenUp]);
    // Work that is aborted may seem to have ended as usual.
    signal?.throwIfAborted();
    return value;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', giveUp);
  }
}

/** Keeps the process from exiting until `work` settles, even if all its sockets and timers are unreferenced. */
export async function keepAlive<T>(work: Promise<T>): Promise<T> {
  const timer = setInterval(() => {}, MAX_TIMER_MS);
  try {
    return await work;
  } finally {
    clearInterval(timer);
  }
}
