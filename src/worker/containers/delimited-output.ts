/** One stream of a shell in a container. It carries the output of task after task, and is cut at each mark. */
import type { Readable } from 'node:stream';
import type { Sink } from '../exec/pipe.ts';
import type { OutputSource } from '../exec/warm-process.ts';

export class DelimitedOutput implements OutputSource {
  /** What has come while nobody was listening. */
  readonly #held: Buffer[] = [];
  readonly #stream: Readable;
  #rest: Buffer = Buffer.alloc(0);
  #sink: Sink | undefined;

  /** A mark is followed by a line of text, which goes to `onMark`. */
  constructor(stream: Readable, mark: Buffer, isWanted: () => boolean, onMark: (line: string) => void) {
    this.#stream = stream;
    stream.on('data', (chunk: Buffer) => {
      let bytes = this.#rest.length > 0 ? Buffer.concat([this.#rest, chunk]) : chunk;
      for (let isWhole = true; isWhole; ) {
        const at = bytes.indexOf(mark);
        const end = at < 0 ? startOfPartialMark(bytes, mark) : at;
        const lineEnd = at < 0 ? -1 : bytes.indexOf('\n', at);
        isWhole = lineEnd >= 0;
        if (end > 0 && isWanted()) this.#pass(bytes.subarray(0, end));
        if (isWhole) onMark(bytes.toString('utf8', at + mark.length, lineEnd));
        bytes = bytes.subarray(isWhole ? lineEnd + 1 : end);
      }
      this.#rest = bytes;
    });
  }

  drain(sink: Sink): boolean {
    for (const bytes of this.#held.splice(0)) sink(bytes);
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
    if (!this.#sink) this.#held.push(bytes);
    else if (!this.#sink(bytes)) this.#stream.pause();
  }
}

function startOfPartialMark(bytes: Buffer, mark: Buffer): number {
  const at = bytes.lastIndexOf(mark.subarray(0, 1));
  return at >= 0 && mark.subarray(0, bytes.length - at).equals(bytes.subarray(at)) ? at : bytes.length;
}
