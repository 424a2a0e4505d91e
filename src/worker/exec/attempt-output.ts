import { type AttemptId, NO_BYTES, type Outcome, type Stream } from '../../model/attempt.ts';
import type { ExecutionSpec } from '../../model/run.ts';
import { KIB, SECOND_MS } from '../../model/units.ts';
import { nowMs } from '../../system/clock.ts';
import type { Outbox } from '../link/outbox.ts';
import type { WarmProcess } from './warm-process.ts';

/** A task that lasts longer is reported as started, and has its output read as it comes. */
export const SHORT_TASK_MS = 20;
const LARGE_OUTPUT_BYTES = 32 * KIB;
const CHUNK_BYTES = 256 * KIB;
/** An outcome carries at most this much of each stream. The rest goes ahead of it. */
const MAX_TAIL_BYTES = 16 * KIB;

/** Buffers one stream of one attempt, and sends it to the coordinator in chunks. */
class StreamCapture {
  readonly #outbox: Outbox;
  readonly #attemptId: AttemptId;
  readonly #stream: Stream;
  #unsent: Buffer[] = [];
  #unsentBytes = 0;
  #sentBytes = 0;
  #lastSent = NO_BYTES;

  constructor(outbox: Outbox, attemptId: AttemptId, stream: Stream) {
    this.#outbox = outbox;
    this.#attemptId = attemptId;
    this.#stream = stream;
  }

  get totalBytes(): number {
    return this.#sentBytes + this.#unsentBytes;
  }

  readonly sink = (bytes: Buffer): boolean => {
    if (this.#unsentBytes >= CHUNK_BYTES) this.flush();
    this.#unsent.push(Buffer.from(bytes));
    this.#unsentBytes += bytes.length;
    return this.#outbox.hasRoom;
  };

  flush(): void {
    if (this.#unsentBytes === 0) return;
    const [bytes, offset] = [Buffer.concat(this.#unsent), this.#sentBytes];
    this.#outbox.add({ kind: 'output', attemptId: this.#attemptId, stream: this.#stream, offset, bytes });
    this.#sentBytes += bytes.length;
    this.#lastSent = Buffer.concat([this.#lastSent, bytes.subarray(-MAX_TAIL_BYTES)]).subarray(-MAX_TAIL_BYTES);
    this.#unsent = [];
    this.#unsentBytes = 0;
  }

  /** Gives the end of the output, whether or not that has been sent. */
  recentText(): string {
    return Buffer.concat([this.#lastSent, ...this.#unsent])
      .subarray(-MAX_TAIL_BYTES)
      .toString();
  }

  /** Returns false if the unsent output does not end with `suffix`. */
  removeSuffix(suffix: string): boolean {
    const unsent = Buffer.concat(this.#unsent);
    if (unsent.toString('latin1', Math.max(0, unsent.length - suffix.length)) !== suffix) return false;
    this.#unsentBytes -= suffix.length;
    this.#unsent = [unsent.subarray(0, this.#unsentBytes)];
    return true;
  }

  takeTail(): Uint8Array {
    if (this.#unsentBytes > MAX_TAIL_BYTES) this.flush();
    return this.#unsentBytes === 0 ? NO_BYTES : Buffer.concat(this.#unsent);
  }
}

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
  reportStarted(slot: number, startedAtMs: number, { eagerOutput }: ExecutionSpec): void {
    this.#outbox.add({ kind: 'started', attemptId: this.#attemptId, slot, startedAtMs });
    this.follow();
    // Flushes grow ever rarer, so that a week of output is thousands of stored chunks and not millions.
    const flushLater = (): void => {
      const delayMs = eagerOutput ? 20 : Math.min(Math.max(250, (nowMs() - startedAtMs) / 100), 60 * SECOND_MS);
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
