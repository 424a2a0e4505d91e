import type { AttemptId, Outcome } from '../../model/attempt.ts';
import { KIB, SECOND_MS } from '../../model/units.ts';
import { nowMs } from '../../system/clock.ts';
import type { Outbox } from '../link/outbox.ts';
import { StreamCapture } from './stream-capture.ts';
import type { WarmProcess } from './warm-process.ts';

/** A task that lasts longer is reported as started, and has its output read as it comes. */
export const SHORT_TASK_MS = 20;
const LARGE_OUTPUT_BYTES = 32 * KIB;

/** Captures the output of the attempt that a warm process is executing. */
export class AttemptOutput {
  readonly stdout: StreamCapture;
  readonly stderr: StreamCapture;
  readonly #process: WarmProcess;
  readonly #outbox: Outbox;
  readonly #attemptId: AttemptId;
  #flushTimer: NodeJS.Timeout | undefined;

  constructor(warmProcess: WarmProcess, outbox: Outbox, attemptId: AttemptId) {
    this.#process = warmProcess;
    this.#outbox = outbox;
    this.#attemptId = attemptId;
    this.stdout = new StreamCapture(outbox, attemptId, 'stdout');
    this.stderr = new StreamCapture(outbox, attemptId, 'stderr');
  }

  /** Reads what is in the pipes now. Returns true if no writer is left. */
  drain(): boolean {
    const isStdoutClosed = this.#process.stdout.drain(this.stdout.sink);
    const isStderrClosed = this.#process.stderr.drain(this.stderr.sink);
    return isStdoutClosed && isStderrClosed;
  }

  follow(): void {
    this.#process.stdout.follow(this.stdout.sink);
    this.#process.stderr.follow(this.stderr.sink);
  }

  /** A pipe that has come to its end must be followed anew for the next writer. */
  unfollow(): void {
    this.#process.stdout.unfollow();
    this.#process.stderr.unfollow();
  }

  /** From now on, the attempt's output is sent as it comes. */
  reportStarted(slot: number, startedAtMs: number, eager: boolean): void {
    this.#outbox.add({ kind: 'started', attemptId: this.#attemptId, slot, startedAtMs });
    this.follow();
    // Flushes grow ever rarer, so that a week of output is thousands of stored chunks and not millions.
    const flushLater = (): void => {
      const delayMs = eager ? 20 : Math.min(Math.max(250, (nowMs() - startedAtMs) / 100), 60 * SECOND_MS);
      this.#flushTimer = setTimeout(() => {
        this.stdout.flush();
        this.stderr.flush();
        flushLater();
      }, delayMs);
    };
    flushLater();
  }

  /** Unsent output then stays in the worker, where it can still be changed. */
  stopFlushing(): void {
    clearTimeout(this.#flushTimer);
  }

  end(): Pick<Outcome, 'stdoutTail' | 'stderrTail' | 'stdoutBytes' | 'stderrBytes'> {
    const { stdout, stderr } = this;
    this.stopFlushing();
    this.unfollow();
    this.#process.hasLargeOutput = stdout.totalBytes + stderr.totalBytes > LARGE_OUTPUT_BYTES;
    return {
      stdoutTail: stdout.takeTail(),
      stderrTail: stderr.takeTail(),
      stdoutBytes: stdout.totalBytes,
      stderrBytes: stderr.totalBytes,
    };
  }
}
