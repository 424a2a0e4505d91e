import { type AttemptId, NO_BYTES, type Stream } from '../../model/attempt.ts';
import { KIB } from '../../model/units.ts';
import type { Outbox } from '../link/outbox.ts';

const CHUNK_BYTES = 256 * KIB;
/** An outcome carries at most this much of each stream. The rest goes ahead of it. */
const MAX_TAIL_BYTES = 16 * KIB;

/** Buffers one stream of one attempt, and sends it to the coordinator in chunks. */
export class StreamCapture {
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
