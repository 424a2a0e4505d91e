/** One stream of a container's shell carries the output of task after task, and is cut at each delimiter. */
import type { Readable } from 'node:stream';
import type { Sink } from '../exec/pipe.ts';
import type { OutputSource } from '../exec/warm-process.ts';

export class DelimitedOutput implements OutputSource {
  /** These bytes came while the stream was not being followed. */
  readonly #buffered: Buffer[] = [];
  readonly #stream: Readable;
  #rest: Buffer = Buffer.alloc(0);
  #sink: Sink | undefined;

  /** A delimiter is followed by a line of text, which goes to `onDelimiter`. */
  constructor(stream: Readable, delimiter: Buffer, isWanted: () => boolean, onDelimiter: (line: string) => void) {
    this.#stream = stream;
    stream.on('data', (chunk: Buffer) => {
      let bytes = this.#rest.length > 0 ? Buffer.concat([this.#rest, chunk]) : chunk;
      for (let isWhole = true; isWhole; ) {
        const at = bytes.indexOf(delimiter);
        const end = at < 0 ? findPartialDelimiter(bytes, delimiter) : at;
        const lineEnd = at < 0 ? -1 : bytes.indexOf('\n', at);
        isWhole = lineEnd >= 0;
        if (end > 0 && isWanted()) this.#pass(bytes.subarray(0, end));
        if (isWhole) onDelimiter(bytes.toString('utf8', at + delimiter.length, lineEnd));
        bytes = bytes.subarray(isWhole ? lineEnd + 1 : end);
      }
      this.#rest = bytes;
    });
  }

  drain(sink: Sink): boolean {
    for (const bytes of this.#buffered.splice(0)) sink(bytes);
    return true;
  }

  follow(sink: Sink): void {
    this.drain(sink);
    this.#sink = sink;
  }

  resume(): void {
    this.#stream.resume();
  }

  unfollow(): void {
    this.#sink = undefined;
    this.resume();
  }

  #pass(bytes: Buffer): void {
    if (!this.#sink) return void this.#buffered.push(bytes);
    const hasRoom = this.#sink(bytes);
    if (hasRoom === false) this.#stream.pause();
  }
}

function findPartialDelimiter(bytes: Buffer, delimiter: Buffer): number {
  const at = bytes.lastIndexOf(delimiter.subarray(0, 1));
  return at >= 0 && delimiter.subarray(0, bytes.length - at).equals(bytes.subarray(at)) ? at : bytes.length;
}
