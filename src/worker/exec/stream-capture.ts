import { type AttemptId, NO_BYTES, type Stream } from '../../model/attempt.ts';
import { KIB } from '../../model/units.ts';
import type { Outbox } from '../link/outbox.ts';

const CHUNK_BYTES = 256 * KIB;
/** An outcome carries at most this much of each stream. The rest goes ahead of it. */
const MAX_TAIL_BYTES = 16 * KIB;

/** One stream of one attempt, on its way to the coordinator. */
export class StreamCapture {
  readonly #outbox: Outbox;
  readonly #attemptId: AttemptId;
  readonly #stream: Stream;
  #pieces: Buffer[] = [];
  #heldBytes = 0;
  #sentBytes = 0;
  #lastSent = NO_BYTES;

  constructor(outbox: Outbox, attemptId: AttemptId, stream: Stream) {
    this.#outbox = outbox;
    this.#attemptId = attemptId;
    this.#stream = stream;
  }

  get totalBytes(): number {
    return this.#sentBytes + this.#heldBytes;
  }

  readonly sink = (bytes: Buffer): boolean => {
    if (this.#heldBytes >= CHUNK_BYTES) this.flush();
    this.#pieces.push(Buffer.from(bytes));
    this.#heldBytes += bytes.length;
    return this.#outbox.hasRoom;
  };

  flush(): void {
    if (this.#heldBytes === 0) return;
    const bytes = Buffer.concat(this.#pieces);
    this.#outbox.add({
      kind: 'output',
      attemptId: this.#attemptId,
      stream: this.#stream,
      offset: this.#sentBytes,
      bytes,
    });
    this.#sentBytes += bytes.length;
    this.#lastSent = Buffer.concat([this.#lastSent, bytes.subarray(-MAX_TAIL_BYTES)]).subarray(-MAX_TAIL_BYTES);
    this.#pieces = [];
    this.#heldBytes = 0;
  }

  /** How the output ends, whether or not that has been sent. */
  recentText(): string {
    return Buffer.concat([this.#lastSent, ...this.#pieces])
      .subarray(-MAX_TAIL_BYTES)
      .toString();
  }

  /** Takes `ending` off the unsent output, if that is how it ends. */
  removeSuffix(ending: string): boolean {
    const held = Buffer.concat(this.#pieces);
    if (held.toString('latin1', Math.max(0, held.length - ending.length)) !== ending) return false;
    this.#heldBytes -= ending.length;
    this.#pieces = [held.subarray(0, this.#heldBytes)];
    return true;
  }

  takeTail(): Uint8Array {
    if (this.#heldBytes > MAX_TAIL_BYTES) this.flush();
    return this.#heldBytes === 0 ? NO_BYTES : Buffer.concat(this.#pieces);
  }
}
