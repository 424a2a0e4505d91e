/** Tasks' output in the store: chunks that came while an attempt ran, and then the tail that came with its end. */
import type { Outcome, Stream, Ticket } from '../model/attempt.ts';
import { DroverError } from '../model/errors.ts';
import type { RunId } from '../model/run.ts';
import { KIB } from '../model/units.ts';
import type { Columns, Database, Value } from './database.ts';
import { type Packed, PackWriter, readPacked } from './packs.ts';
import type { Pool, Result } from './queries.ts';

const MAX_INLINE_BYTES = 32 * KIB;
const CHUNKS_PER_PAGE = 64;

export interface Chunk {
  ticket: Ticket;
  run: RunId;
  task: number;
  stream: Stream;
  offset: number;
  bytes: Uint8Array;
}

export const PACKED: Columns<Packed> = {
  pack: 'pack',
  packOffset: 'pack_offset',
  length: 'length',
  checksum: 'checksum',
};

type ChunkRow = Packed & { task: number; start: number; hex: string };
const CHUNK: Columns<ChunkRow> = { ...PACKED, task: 'task', start: 'start', hex: 'hex(bytes)' };

/** The stored chunks of a stream from `offset`, which is the start of one. */
export function* chunksOf(pool: Pool, ticket: Ticket, stream: Stream, offset: number): Generator<Buffer> {
  const rest = `FROM chunks WHERE ticket = ? AND stream = ? AND start >= ? ORDER BY start LIMIT ${CHUNKS_PER_PAGE}`;
  for (let from = offset, more = true; more; ) {
    const page = pool.read((database) => database.rows(CHUNK, rest, ticket, stream, from));
    more = page.length === CHUNKS_PER_PAGE;
    for (const chunk of page) {
      const bytes = chunk.hex ? Buffer.from(chunk.hex, 'hex') : readPacked(pool.folder, chunk);
      if (!bytes) {
        throw new DroverError('STORE', `the stored ${stream} of task ${chunk.task} is damaged, in ${pool.folder}`, {
          hint: '"drover resume --verify" checks all stored output, and runs again the tasks whose output is damaged.',
        });
      }
      from = chunk.start + chunk.length;
      yield bytes;
    }
  }
}

/** One stream of an attempt that has ended, in pieces of bounded size. */
export function* outputOf(pool: Pool, result: Result, stream: Stream, offset = 0): Generator<Buffer> {
  const bytes = stream === 'stdout' ? result.stdoutBytes : result.stderrBytes;
  if (!result.outputKept || (bytes === 0 && result.verdict !== 'lost')) return;
  const tail = Buffer.from(stream === 'stdout' ? result.stdoutTailHex : result.stderrTailHex, 'hex');
  // Nobody knows how much a lost attempt wrote.
  if (result.verdict === 'lost' || tail.length < bytes) yield* chunksOf(pool, result.ticket, stream, offset);
  if (tail.length > 0) yield tail;
}

/** A stream of an attempt. `bytes` counts its tail too, and may be too few for one that was lost or is running. */
export interface Written {
  ticket: Ticket;
  stream: Stream;
  bytes: number;
  tail: Uint8Array;
}

/** Its last `most` bytes. */
export function endOf(pool: Pool, { ticket, stream, bytes, tail }: Written, most: number): Buffer {
  if (tail.length >= Math.min(most, bytes)) return Buffer.from(tail.subarray(-most));
  const sql = 'SELECT ifnull(max(start), 0) FROM chunks WHERE ticket = ? AND stream = ? AND start <= ?';
  const from = Number(pool.read((database) => database.value(sql, ticket, stream, bytes - most)));
  return Buffer.concat([...chunksOf(pool, ticket, stream, from), tail]).subarray(-most);
}

export class OutputWriter {
  readonly #database: Database;
  readonly #packs: PackWriter;
  /** For each stream of the attempts under way, how much has been taken. */
  readonly #lengths = new Map<Ticket, Record<Stream, number>>();
  #rows: Value[][] = [];

  constructor(database: Database, folder: string, epoch: number) {
    this.#database = database;
    this.#packs = new PackWriter(folder, epoch);
  }

  /** Takes the chunks that continue their streams; any other is a repeat. The next commit stores them. */
  async add(chunks: Chunk[]): Promise<void> {
    for (const { ticket, run, task, stream, offset, bytes } of chunks) {
      const lengths = this.#lengthsOf(ticket);
      if (offset !== lengths[stream] || bytes.length === 0) continue;
      lengths[stream] += bytes.length;
      const packed = bytes.length > MAX_INLINE_BYTES ? this.#packs.append(bytes) : undefined;
      const place = packed ? [packed.pack, packed.packOffset, packed.checksum, null] : [null, null, null, bytes];
      this.#rows.push([ticket, run, task, stream, offset, bytes.length, ...place]);
    }
    await this.#packs.sync();
  }

  /** Whether all that came before the outcome's tails is here. A power cut can lose chunks that were acknowledged. */
  isWhole(ticket: Ticket, { stdoutBytes, stdoutTail, stderrBytes, stderrTail }: Outcome): boolean {
    const { stdout, stderr } = this.#lengthsOf(ticket);
    return stdout + stdoutTail.length === stdoutBytes && stderr + stderrTail.length === stderrBytes;
  }

  get hasRows(): boolean {
    return this.#rows.length > 0;
  }

  writeRows(): void {
    this.#database.runForRows(
      'INSERT INTO chunks (ticket, run, task, stream, start, length, pack, pack_offset, checksum, bytes) VALUES ?',
      this.#rows,
    );
    this.#rows = [];
  }

  forget(ended: { ticket: Ticket }[]): void {
    if (this.#lengths.size > 0) for (const { ticket } of ended) this.#lengths.delete(ticket);
  }

  /** Returns whether any chunk went, and so whether a pack may have become unused. */
  drop(attempts: { id: number; ticket: Ticket }[]): boolean {
    this.#database.runForRows(
      'UPDATE attempts SET output_kept = 0, stdout_tail = NULL, stderr_tail = NULL WHERE id IN (VALUES ?)',
      attempts.map(({ id }) => [id]),
    );
    const tickets = attempts.map(({ ticket }) => [ticket]);
    return this.#database.runForRows('DELETE FROM chunks WHERE ticket IN (VALUES ?)', tickets) > 0;
  }

  /** Must follow a sync of the rows' removal, or a power cut would bring back rows without their packs. */
  removeUnusedPacks(): void {
    if (this.hasRows) return;
    this.#packs.removeUnless((pack) => this.#database.value('SELECT 1 FROM chunks WHERE pack = ?', pack) === 1);
  }

  close(): void {
    this.#packs.close();
  }

  #lengthsOf(ticket: Ticket): Record<Stream, number> {
    const sql = 'SELECT ifnull(max(start + length), 0) FROM chunks WHERE ticket = ? AND stream = ?';
    const stored = (stream: Stream): number => Number(this.#database.value(sql, ticket, stream));
    const lengths = this.#lengths.get(ticket) ?? { stdout: stored('stdout'), stderr: stored('stderr') };
    this.#lengths.set(ticket, lengths);
    return lengths;
  }
}
