/** Pages of reports on their way over a link. Small output comes with its page; the rest is fetched after it. */
import { randomUUID } from 'node:crypto';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type AttemptId, STREAMS, type Stream } from '../../model/attempt.ts';
import { DroverError, errorMessage } from '../../model/errors.ts';
import { KIB, MIB } from '../../model/units.ts';
import type { ReturnValue } from '../../results/result-stream.ts';
import type { TaskUpdate } from '../../results/updates.ts';
import type { RunningOutput } from '../../store/read/output.ts';
import type { StoredResult } from '../../store/read/results.ts';
import { Spool } from '../../system/spool.ts';

const PART_BYTES = MIB;
const READ_BYTES = 256 * KIB;

type Item =
  | { kind: 'running'; row: RunningOutput }
  | { kind: 'taskEnded' | 'attemptEnded'; row: StoredResult; isReplayed: boolean }
  | [position: number, value: string];

interface Spooled {
  spool: Spool;
  position: number;
  length: number;
}
type Piece = Buffer | Spooled;

/** The output of all its items is one stream of bytes, in their order. */
export interface Part {
  /** The item, the stream and the length of each piece. */
  pieces: [item: number, stream: Stream, length: number][];
  isLast: boolean;
}

export function itemsOf(page: (TaskUpdate | ReturnValue)[]): Item[] {
  return page.map((item) =>
    item.kind === 'value'
      ? [item.position, item.result]
      : item.kind === 'running'
        ? { kind: item.kind, row: item.row }
        : { kind: item.kind, row: item.row, isReplayed: item.isReplayed },
  );
}

export function* partsOf(page: (TaskUpdate | ReturnValue)[]): Generator<[Part, Buffer[]]> {
  let [pieces, bytes, size] = [new Array<Part['pieces'][number]>(), new Array<Buffer>(), 0];
  for (const [index, item] of page.entries()) {
    if (item.kind === 'value') continue;
    for (const stream of STREAMS) {
      for (const piece of item.kind === 'running' ? item.newOutput(stream) : item.output(stream)) {
        pieces.push([index, stream, piece.length]);
        bytes.push(Buffer.from(piece));
        if ((size += piece.length) < PART_BYTES) continue;
        yield [{ pieces, isLast: false }, bytes];
        [pieces, bytes, size] = [[], [], 0];
      }
    }
  }
  yield [{ pieces, isLast: true }, bytes];
}

/** Puts pages together again. Their output can be read until the next one begins, unless it is small. */
export class PageBuilder {
  /** How much of each attempt's output has come in reports of it running. */
  readonly #seen = new Map<AttemptId, Record<Stream, number>>();
  #pieces = new Map<string, Piece[]>();
  #spool: Spool | undefined;

  begin(): void {
    this.close();
    this.#pieces = new Map();
  }

  add({ pieces, isLast }: Part, bytes: Uint8Array[]): void {
    for (const [at, [item, stream]] of pieces.entries()) {
      const held = this.#pieces.get(`${item} ${stream}`) ?? [];
      const piece = Buffer.from(bytes[at] ?? []);
      this.#pieces.set(`${item} ${stream}`, held);
      held.push(isLast ? piece : this.#toSpool(piece));
    }
  }

  end(items: Item[]): (TaskUpdate | ReturnValue)[] {
    const all = this.#pieces;
    return items.map((item, index) => {
      if (Array.isArray(item)) return { kind: 'value', position: item[0], result: item[1], chars: 0 };
      const { attemptId } = item.row;
      const seen = this.#seen.get(attemptId) ?? { stdout: 0, stderr: 0 };
      const piecesOf = (stream: Stream): Piece[] => all.get(`${index} ${stream}`) ?? [];
      const output = (stream: Stream): Iterable<Buffer> => read(piecesOf(stream), 0);
      if (item.kind !== 'running') {
        this.#seen.delete(attemptId);
        return { ...item, output, newOutput: (stream) => read(piecesOf(stream), seen[stream]) };
      }
      for (const stream of STREAMS) for (const piece of piecesOf(stream)) seen[stream] += piece.length;
      this.#seen.set(attemptId, seen);
      return { ...item, newOutput: output };
    });
  }

  close(): void {
    this.#spool?.close();
    this.#spool = undefined;
  }

  #toSpool(bytes: Buffer): Spooled {
    try {
      const spool = (this.#spool ??= new Spool(join(tmpdir(), `.drover-${randomUUID()}`)));
      return { spool, position: spool.add(bytes), length: bytes.length };
    } catch (cause) {
      const message = `cannot keep a task's output in the temporary folder ${tmpdir()}: ${errorMessage(cause)}`;
      throw new DroverError('OUTPUT', message, { hint: 'Set TMPDIR to another folder.', cause });
    }
  }
}

function* read(pieces: Piece[], from: number): Generator<Buffer> {
  let skip = from;
  for (const piece of pieces) {
    const { length } = piece;
    for (let at = skip; at < length; at += READ_BYTES) {
      const size = Math.min(READ_BYTES, length - at);
      yield 'spool' in piece ? piece.spool.read(piece.position + at, size) : piece.subarray(at, at + size);
    }
    skip = Math.max(0, skip - length);
  }
}
