/** Takes a page apart for a link, and puts it together again. Small output comes with its page, and the rest after it. */

import { randomUUID } from 'node:crypto';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type AttemptId, STREAMS, type Stream } from '../model/attempt.ts';
import { DroverError, errorMessage } from '../model/errors.ts';
import { KIB, MIB } from '../model/units.ts';
import type { EndedUpdate, OutputUpdate } from '../results/updates.ts';
import { Spool } from '../system/spool.ts';
import type { Page, Reopening, TaskStart } from './handles.ts';

const PART_BYTES = MIB;
const READ_BYTES = 256 * KIB;

type PageItem =
  | Pick<OutputUpdate, 'kind' | 'row'>
  | Pick<EndedUpdate, 'kind' | 'row' | 'isReplayed'>
  | TaskStart
  | Reopening
  | [position: number, value: string];

interface SpooledPiece {
  spool: Spool;
  position: number;
  length: number;
}
type Piece = Buffer | SpooledPiece;

/** The next stretch of a page's output. Each of `pieces` says whose the bytes at the same index are. */
export interface OutputPart {
  pieces: [item: number, stream: Stream][];
  bytes: Uint8Array[];
  isLast: boolean;
}

export function stripOutput(page: Page): PageItem[] {
  return page.map((item) => {
    if (item.kind === 'value') return [item.position, item.result];
    if (item.kind === 'started' || item.kind === 'reopened') return item;
    if (item.kind === 'running') return { kind: item.kind, row: item.row };
    return { kind: item.kind, row: item.row, isReplayed: item.isReplayed };
  });
}

export function* splitOutput(page: Page): Generator<OutputPart, undefined> {
  let part: OutputPart = { pieces: [], bytes: [], isLast: false };
  let size = 0;
  for (const [index, item] of page.entries()) {
    if (!('row' in item)) continue;
    for (const stream of STREAMS) {
      for (const piece of item.kind === 'running' ? item.newOutput(stream) : item.output(stream)) {
        part.pieces.push([index, stream]);
        part.bytes.push(Buffer.from(piece));
        size += piece.length;
        if (size < PART_BYTES) continue;
        yield part;
        part = { pieces: [], bytes: [], isLast: false };
        size = 0;
      }
    }
  }
  yield { ...part, isLast: true };
}

/** A page's output can be read until the next page begins, unless it is small. */
export class PageAssembler {
  /** This many bytes of each attempt's output came while it was running. */
  readonly #seen = new Map<AttemptId, Record<Stream, number>>();
  #pieces = new Map<string, Piece[]>();
  #spool: Spool | undefined;

  begin(): void {
    this.close();
    this.#pieces = new Map();
  }

  add({ pieces, bytes, isLast }: OutputPart): void {
    for (const [at, [item, stream]] of pieces.entries()) {
      const held = this.#pieces.get(`${item} ${stream}`) ?? [];
      const piece = Buffer.from(bytes[at] ?? []);
      this.#pieces.set(`${item} ${stream}`, held);
      held.push(isLast ? piece : this.#toSpool(piece));
    }
  }

  end(items: PageItem[]): Page {
    const all = this.#pieces;
    return items.map((item, index) => {
      if (Array.isArray(item)) return { kind: 'value', position: item[0], result: item[1], chars: 0 };
      if (item.kind === 'started' || item.kind === 'reopened') return item;
      const { attemptId } = item.row;
      const seen = this.#seen.get(attemptId) ?? { stdout: 0, stderr: 0 };
      const findPieces = (stream: Stream): Piece[] => all.get(`${index} ${stream}`) ?? [];
      const output = (stream: Stream): Iterable<Buffer> => read(findPieces(stream), 0);
      if (item.kind !== 'running') {
        this.#seen.delete(attemptId);
        return { ...item, output, newOutput: (stream) => read(findPieces(stream), seen[stream]) };
      }
      for (const stream of STREAMS) for (const piece of findPieces(stream)) seen[stream] += piece.length;
      this.#seen.set(attemptId, seen);
      return { ...item, newOutput: output };
    });
  }

  close(): void {
    this.#spool?.close();
    this.#spool = undefined;
  }

  #toSpool(bytes: Buffer): SpooledPiece {
    try {
      this.#spool ??= new Spool(join(tmpdir(), `.drover-${randomUUID()}`));
      return { spool: this.#spool, position: this.#spool.add(bytes), length: bytes.length };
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
