/** An attempt's stored output is the chunks that came while it ran, and then the tail that came with its end. */
import type { AttemptId, Stream } from '../../model/attempt.ts';
import { DroverError } from '../../model/errors.ts';
import type { Input } from '../../model/input.ts';
import type { RunId } from '../../model/run.ts';
import { type Columns, column, type RowFrom } from '../engine/database.ts';
import { type PackLocation, readPacked } from '../engine/packs.ts';
import type { StoredResult } from './results.ts';
import { type StoreReader, selectRows, selectValue } from './store-reader.ts';

const CHUNKS_PER_PAGE = 64;

export const PACKED: Columns<PackLocation> = {
  pack: 'pack',
  packOffset: 'pack_offset',
  length: 'length',
  checksum: 'checksum',
};

const CHUNK = { ...PACKED, task: column('task'), start: column('start'), hex: column<string>('hex(bytes)') };

/** `offset` must be the start of a chunk. */
export function* readChunks(
  store: StoreReader,
  attemptId: AttemptId,
  stream: Stream,
  offset: number,
): Generator<Buffer> {
  const rest = `FROM chunks WHERE ticket = ? AND stream = ? AND start >= ? ORDER BY start LIMIT ${CHUNKS_PER_PAGE}`;
  for (let from = offset, more = true; more; ) {
    const page = selectRows(store, CHUNK, rest, attemptId, stream, from);
    more = page.length === CHUNKS_PER_PAGE;
    for (const chunk of page) {
      const bytes = chunk.hex ? Buffer.from(chunk.hex, 'hex') : readPacked(store.folder, chunk);
      if (!bytes) {
        throw new DroverError('STORE', `the stored ${stream} of task ${chunk.task} is damaged, in ${store.folder}`, {
          hint: '"drover resume --verify" checks all stored output, and runs again the tasks whose output is damaged.',
        });
      }
      from = chunk.start + chunk.length;
      yield bytes;
    }
  }
}

/** Reads one stream of an attempt that has ended, in pieces of bounded size. */
export function* readOutput(store: StoreReader, result: StoredResult, stream: Stream, offset = 0): Generator<Buffer> {
  const bytes = stream === 'stdout' ? result.stdoutBytes : result.stderrBytes;
  if (!result.outputKept || (bytes === 0 && result.verdict !== 'lost')) return;
  const tail = Buffer.from(stream === 'stdout' ? result.stdoutTailHex : result.stderrTailHex, 'hex');
  // Nobody knows how much a lost attempt wrote.
  if (result.verdict === 'lost' || tail.length < bytes) yield* readChunks(store, result.attemptId, stream, offset);
  if (tail.length > 0) yield tail;
}

/** `bytes` counts the stream's tail too, and may be too few for an attempt that was lost or is running. */
export interface StoredStream {
  attemptId: AttemptId;
  stream: Stream;
  bytes: number;
  tail: Uint8Array;
}

/** Reads the last `most` bytes of a stream. */
export function readOutputEnd(store: StoreReader, stored: StoredStream, most: number): Buffer {
  const { attemptId, stream, bytes, tail } = stored;
  if (tail.length >= Math.min(most, bytes)) return Buffer.from(tail.subarray(-most));
  const sql = 'SELECT ifnull(max(start), 0) FROM chunks WHERE ticket = ? AND stream = ? AND start <= ?';
  const from = Number(selectValue(store, sql, attemptId, stream, bytes - most));
  return Buffer.concat([...readChunks(store, attemptId, stream, from), tail]).subarray(-most);
}

const storedBytesSql = (stream: Stream): string =>
  `ifnull((SELECT start + length FROM chunks WHERE ticket = s.ticket AND stream = '${stream}' ORDER BY start DESC), 0)`;

const STREAM_SIZES = { stdoutBytes: column(storedBytesSql('stdout')), stderrBytes: column(storedBytesSql('stderr')) };

/** This describes an attempt that is under way and has written something. */
export type RunningOutput = RowFrom<typeof RUNNING_OUTPUT>;
const RUNNING_OUTPUT = {
  attemptId: column('s.ticket'),
  task: column('t.task'),
  position: column('t.position'),
  input: column<Input>('t.input'),
  attempt: column('s.attempt'),
  worker: column<string>('s.worker'),
  ...STREAM_SIZES,
};

export function readRunningOutput(store: StoreReader, run: RunId): RunningOutput[] {
  const rest = `FROM assignments s CROSS JOIN tasks t ON t.run = s.run AND t.task = s.task
    WHERE s.run = ? AND EXISTS (SELECT 1 FROM chunks WHERE ticket = s.ticket) ORDER BY s.ticket`;
  return selectRows(store, RUNNING_OUTPUT, rest, run);
}

/** Reads how much output is stored of an attempt that has not ended, or was lost. */
export function readStoredSizes(store: StoreReader, attemptId: AttemptId): RowFrom<typeof STREAM_SIZES> {
  const [sizes] = selectRows(store, STREAM_SIZES, 'FROM (SELECT ? AS ticket) s', attemptId);
  return sizes ?? { stdoutBytes: 0, stderrBytes: 0 };
}
