/** Stdout and stderr, and the status line that shares a terminal with them without ever mixing with output. */
import { createWriteStream, fstatSync } from 'node:fs';
import type { Writable } from 'node:stream';
import { isatty } from 'node:tty';
import type { Stream } from '../../model/attempt.ts';
import { bytesFromText } from '../../model/bytes.ts';
import { DroverError, errorCode, errorMessage } from '../../model/errors.ts';
import { KIB, SECOND_MS } from '../../model/units.ts';

const FLUSH_BYTES = 256 * KIB;
const NEWLINE = 0x0a;
const ERASE_LINE = '\r\x1b[K';
/** A program that reads our stdout may be writing to the same terminal, so the line keeps out of its way. */
const QUIET_MS = SECOND_MS;

/** The reader has gone, as `head` does. That is no fault, and gets no message. */
export class OutputClosed extends Error {}

class OutputQueue {
  atLineStart = true;
  error: unknown;
  pendingBytes = 0;
  readonly #fd: 1 | 2;
  #stream: Writable | undefined;
  #pending: Buffer[] = [];
  #written: Promise<void> = Promise.resolve();

  constructor(fd: 1 | 2) {
    this.#fd = fd;
  }

  add(bytes: Buffer): void {
    this.#pending.push(bytes);
    this.pendingBytes += bytes.length;
  }

  flush(): Promise<void> {
    const [first, second] = this.#pending;
    if (!first) return this.#written;
    const bytes = second ? Buffer.concat(this.#pending) : first;
    this.#pending = [];
    this.pendingBytes = 0;
    // Each write's callback gets its own error.
    this.#stream ??= this.#open().on('error', () => {});
    const stream = this.#stream;
    this.#written = new Promise((resolve) => {
      stream.write(bytes, (error) => {
        if (error) this.error ??= error;
        resolve();
      });
    });
    return this.#written;
  }

  /** Node's own stream for a file blocks the process, and takes a short write on a full disk for a whole one. */
  #open(): Writable {
    if (fstatSync(this.#fd).isFile()) return createWriteStream('', { fd: this.#fd, autoClose: false });
    return this.#fd === 1 ? process.stdout : process.stderr;
  }
}

export class Terminal {
  readonly isStderrInteractive = isatty(2) && process.env.TERM !== 'dumb';
  readonly isStdoutInteractive = isatty(1) && process.env.TERM !== 'dumb';
  readonly #queues: Record<Stream, OutputQueue>;
  readonly #piped: boolean;
  #line = '';
  #drawnRows = 0;
  #quietUntilMs = 0;

  constructor() {
    const [out, err] = [fstatSync(1), fstatSync(2)];
    const stdout = new OutputQueue(1);
    // One queue keeps the order of what goes to one place.
    const shared = (out.dev === err.dev && out.ino === err.ino && out.ino !== 0) || (isatty(1) && isatty(2));
    this.#queues = { stdout, stderr: shared ? stdout : new OutputQueue(2) };
    this.#piped = out.isFIFO() || out.isSocket();
  }

  /** True if enough has been gathered for a writer to await `flush`. */
  get isFull(): boolean {
    return this.#queues.stdout.pendingBytes + this.#queues.stderr.pendingBytes >= FLUSH_BYTES;
  }

  write(stream: Stream, data: Buffer | string): void {
    if (data.length === 0) return;
    const bytes = typeof data === 'string' ? bytesFromText(data) : data;
    const queue = this.#queues[stream];
    if (stream === 'stdout' && this.#piped) this.#quietUntilMs = performance.now() + QUIET_MS;
    if (queue === this.#queues.stderr || this.#piped) this.showStatus('');
    queue.add(bytes);
    queue.atLineStart = bytes.at(-1) === NEWLINE;
  }

  /** Starts a new line, unless the stream is at the start of one. */
  endLine(stream: Stream): void {
    if (!this.#queues[stream].atLineStart) this.write(stream, '\n');
  }

  /** Rejects if stdout cannot take it. */
  async flush(): Promise<void> {
    const { stdout, stderr } = this.#queues;
    await Promise.all([stderr.flush(), stdout.flush()]);
    if (stdout.error === undefined) return;
    if (errorCode(stdout.error) === 'EPIPE' || errorCode(stdout.error) === 'ECONNRESET') throw new OutputClosed();
    throw new DroverError('OUTPUT', `cannot write to stdout: ${errorMessage(stdout.error)}`, {
      hint: 'Make room, or send it elsewhere. For a run, "drover results" prints what is stored, and "drover resume" goes on.',
    });
  }

  async print(text: string): Promise<void> {
    this.write('stdout', `${text}\n`);
    await this.flush();
  }

  /** Writes a message from Drover itself, on lines of its own. */
  say(message: string): void {
    this.endLine('stderr');
    this.write('stderr', `drover: ${message}\n`);
    void this.#queues.stderr.flush();
  }

  flushMessages(): Promise<void> {
    return this.#queues.stderr.flush();
  }

  /** Replaces the lines that were drawn last. Wrapping is off, since some characters are two columns wide. */
  async redraw(lines: string[]): Promise<void> {
    if (!this.isStdoutInteractive) return;
    const fitting = lines
      .slice(0, (process.stdout.rows || Infinity) - 1)
      .map((line) => line.slice(0, process.stdout.columns || undefined));
    const up = this.#drawnRows > 0 ? `\x1b[${this.#drawnRows}A` : '';
    this.#drawnRows = fitting.length;
    this.#queues.stdout.add(
      bytesFromText(`${up}\r\x1b[?7l${fitting.map((line) => `\x1b[2K${line}\n`).join('')}\x1b[?7h\x1b[J`),
    );
    await this.flush();
  }

  /** Replaces the status line. An empty text takes it away. */
  showStatus(text: string): void {
    if (!this.isStderrInteractive || (!text && !this.#line)) return;
    const { stderr } = this.#queues;
    if (text && (!stderr.atLineStart || performance.now() < this.#quietUntilMs)) return;
    const line = text.slice(0, (process.stderr.columns || 80) - 1);
    if (line === this.#line) return;
    this.#line = line;
    stderr.add(Buffer.from(`${ERASE_LINE}${line}`));
    void stderr.flush();
  }
}
