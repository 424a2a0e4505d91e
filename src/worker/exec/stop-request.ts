import { formatDuration, SECOND_MS } from '../../model/units.ts';
import { nowMs, setLongTimeout } from '../../system/clock.ts';

/** A task is killed this long after it was asked to stop. */
export const KILL_GRACE_MS = 2 * SECOND_MS;
/** A batch system may signal a task just before its worker, so the worker waits this long for its own signal. */
export const SIGNAL_LAG_MS = 500;
const MIN_RECHECK_MS = 50;
/** Batch systems send these signals to a whole job at walltime, on pre-emption and on cancellation. */
export const BATCH_SIGNALS: NodeJS.Signals[] = ['SIGHUP', 'SIGINT', 'SIGTERM', 'SIGUSR1', 'SIGUSR2', 'SIGXCPU'];
export const TRAPPED_SIGNALS = BATCH_SIGNALS.map((name) => name.slice(3)).join(' ');

/** Stops one attempt by asking it, and then killing it. The first reason stands, and so does the earliest time to kill. */
export class StopRequest {
  reason: string | undefined;
  interrupted = false;
  readonly #ask: (signal: NodeJS.Signals) => void;
  readonly #kill: () => void;
  #killAtMs = Infinity;
  #isClosed = false;
  #cancelKill: (() => void) | undefined;
  cancelTimeout: (() => void) | undefined;

  constructor(ask: (signal: NodeJS.Signals) => void, kill: () => void) {
    this.#ask = ask;
    this.#kill = kill;
  }

  request(reason: string, interrupted: boolean, graceMs = KILL_GRACE_MS, signal: NodeJS.Signals = 'SIGTERM'): void {
    if (this.#isClosed) return;
    if (nowMs() + graceMs < this.#killAtMs) {
      this.#cancelKill?.();
      this.#killAtMs = nowMs() + graceMs;
      this.#cancelKill = setLongTimeout(graceMs, this.#kill);
    }
    if (this.reason !== undefined) return;
    this.reason = reason;
    this.interrupted = interrupted;
    this.#ask(signal);
  }

  /**
   * The user may raise the timeout while the attempt runs, so it is read again before it strikes. `measureWaitMs` gives how
   * long the attempt has been kept waiting, which does not count against it.
   */
  armTimeout(startedAtMs: number, readTimeoutMs: () => number | null, measureWaitMs = (): number => 0): void {
    const firstMs = readTimeoutMs();
    if (!firstMs) return;
    const timeOut = (): void => {
      const waitMs = measureWaitMs();
      const timeoutMs = Math.max(firstMs, readTimeoutMs() ?? 0);
      const leftMs = startedAtMs + waitMs + timeoutMs - nowMs();
      if ((waitMs > 0 || timeoutMs > firstMs) && leftMs > 0)
        this.cancelTimeout = setLongTimeout(Math.max(leftMs, MIN_RECHECK_MS), timeOut);
      else this.request(`timed out after ${formatDuration(timeoutMs)}`, false);
    };
    this.cancelTimeout ??= setLongTimeout(startedAtMs + firstMs - nowMs(), timeOut);
  }

  /** The attempt has ended, so no timer is left and no later request has any effect. */
  close(): void {
    this.cancelTimeout?.();
    this.#cancelKill?.();
    this.#isClosed = true;
  }
}
