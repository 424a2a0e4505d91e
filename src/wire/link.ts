/** A link carries messages and heartbeats over any byte stream. If it fails in any way it simply closes, once. */
import type { Duplex } from 'node:stream';
import { errorMessage } from '../model/errors.ts';
import { formatDuration } from '../model/units.ts';
import { encodeFrame, FrameDecoder, HEARTBEAT_FRAME } from './frames.ts';

const MAX_BEAT_INTERVAL_MS = 5000;
const BEATS_PER_TIMEOUT = 5;

const outageChecks = new WeakMap<Duplex, () => boolean>();

/** While the carrier under a stream is known to be down, silence on it is no fault of the other side. */
export function setOutageCheck(stream: Duplex, isDown: () => boolean): void {
  outageChecks.set(stream, isDown);
}

export interface LinkListener {
  /** Throwing closes the link. */
  message(message: unknown): void;
  /** `silent` is true if the link closed because the other side's heartbeats stopped. */
  closed(reason: string, silent: boolean): void;
}

export class Link<Outgoing extends object> {
  readonly #stream: Duplex;
  readonly #listener: LinkListener;
  #heartbeatTimer: NodeJS.Timeout | undefined;
  readonly #unsent: Buffer[] = [];
  #silentBeats = 0;
  #closed = false;

  constructor(stream: Duplex, listener: LinkListener) {
    this.#stream = stream;
    this.#listener = listener;
    const decoder = new FrameDecoder();
    stream.on('data', (chunk: Buffer) => {
      this.#silentBeats = 0;
      try {
        for (const message of decoder.push(chunk)) if (!this.#closed) listener.message(message);
      } catch (error) {
        this.close(`it sent a bad message: ${errorMessage(error)}`);
      }
    });
    stream.on('error', (error) => this.close(errorMessage(error)));
    for (const event of ['end', 'close']) stream.on(event, () => this.close('the connection closed'));
  }

  send(message: Outgoing): void {
    this.sendFrame(encodeFrame(message));
  }

  /** Frames that are sent one after another go out in one write. */
  sendFrame(frame: Buffer): void {
    if (this.#unsent.length === 0) queueMicrotask(() => this.#flush());
    this.#unsent.push(frame);
  }

  /**
   * Starts sending heartbeats and, if `expected`, requiring them. Silence is counted in beats and not by the
   * clock, so a process that was itself suspended does not blame the other side when it wakes.
   */
  startHeartbeats(timeoutMs: number, expected: boolean): void {
    const intervalMs = Math.min(MAX_BEAT_INTERVAL_MS, timeoutMs / BEATS_PER_TIMEOUT);
    clearInterval(this.#heartbeatTimer);
    if (this.#closed) return;
    this.#heartbeatTimer = setInterval(() => {
      const isCounted = expected && !outageChecks.get(this.#stream)?.();
      if (isCounted && this.#silentBeats * intervalMs >= timeoutMs)
        return this.close(`no heartbeat for ${formatDuration(timeoutMs)}`, true);
      if (isCounted) this.#silentBeats++;
      if (this.#stream.writableLength === 0) this.sendFrame(HEARTBEAT_FRAME);
    }, intervalMs).unref();
  }

  /** Sends a last message. The link closes when the other side has hung up. */
  end(message: Outgoing): void {
    this.#flush();
    this.#stream.end(encodeFrame(message));
  }

  close(reason: string, silent = false): void {
    if (this.#closed) return;
    this.#closed = true;
    clearInterval(this.#heartbeatTimer);
    this.#flush();
    this.#stream.destroy();
    this.#listener.closed(reason, silent);
  }

  #flush(): void {
    const frames = this.#unsent.splice(0);
    if (frames[0] && this.#stream.writable) this.#stream.write(frames.length > 1 ? Buffer.concat(frames) : frames[0]);
  }
}
