/**
 * A task's stdout or stderr: a real pipe, because Node's own are sockets, on which `> /dev/stderr` fails.
 *
 * The worker keeps the reading end of a FIFO, and the shell opens a writing end for each task. A read that finds
 * the end therefore means that no process of that task holds the stream any more. A short task is read once, when
 * it has ended; only a longer one is worth registering with the event loop.
 */
import { closeSync, constants, openSync, readSync, unlinkSync } from 'node:fs';
import { Socket, type SocketConstructorOpts } from 'node:net';
import { errorCode } from '../../model/errors.ts';
import { KIB } from '../../model/units.ts';
import { HAS_PROC } from '../../system/processes.ts';

const READING = constants.O_RDONLY | constants.O_NONBLOCK;
/** Enough to empty the largest pipe, yet bounded against a writer that never stops. */
const MAX_READS_PER_DRAIN = 17;
const readBuffer = Buffer.allocUnsafe(64 * KIB);

/** Takes bytes that are valid only during the call. Returns false to pause the pipe. */
export type Sink = (bytes: Buffer) => boolean;

export class TaskPipe {
  readonly fd: number;
  /** Where the worker can open it again. With /proc it needs no name, so nothing can delete it or leave it behind. */
  readonly path: string;
  #follower: Socket | undefined;

  constructor(fifo: string) {
    this.fd = openSync(fifo, READING);
    this.path = HAS_PROC ? `/proc/self/fd/${this.fd}` : fifo;
    if (HAS_PROC) unlinkSync(fifo);
  }

  /** Reads what is there now. True if no writer is left. */
  drain(sink: Sink): boolean {
    // An empty pipe throws, and the error's stack would cost more than the read.
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = 0;
    try {
      return this.#readAll(sink);
    } finally {
      Error.stackTraceLimit = stackTraceLimit;
    }
  }

  #readAll(sink: Sink): boolean {
    for (let reads = 0; reads < MAX_READS_PER_DRAIN; reads++) {
      try {
        const length = readSync(this.fd, readBuffer, 0, readBuffer.length, null);
        if (length === 0) return true;
        sink(readBuffer.subarray(0, length));
      } catch (error) {
        if (errorCode(error) === 'EAGAIN') return false;
        throw error;
      }
    }
    return false;
  }

  /** Reads as bytes come, until `unfollow`. */
  follow(sink: Sink): void {
    if (this.#follower) return;
    const onread = { buffer: readBuffer, callback: (length: number) => sink(readBuffer.subarray(0, length)) };
    const options: SocketConstructorOpts & { onread: object } = {
      fd: openSync(this.path, READING),
      readable: true,
      writable: false,
      onread,
    };
    this.#follower = new Socket(options).on('error', () => {}); // `drain` still reads what is left.
  }

  resume(): void {
    this.#follower?.resume();
  }

  unfollow(): void {
    this.#follower?.destroy();
    this.#follower = undefined;
  }

  close(): void {
    this.unfollow();
    closeSync(this.fd);
  }
}
