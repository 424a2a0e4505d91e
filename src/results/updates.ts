/** What a follower of a run is told of its tasks. Output is read from the store only on demand, a piece at a time. */
import type { AttemptId, Stream } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import type { RunId } from '../model/run.ts';
import { extractPlainLines } from '../model/terminal.ts';
import { KIB } from '../model/units.ts';
import { type RunningOutput, readChunks, readOutput, readRunningOutput } from '../store/read/output.ts';
import type { StoredResult } from '../store/read/results.ts';
import type { StoreReader } from '../store/read/store-reader.ts';

export interface EndedUpdate extends Pick<OutputUpdate, 'newOutput'> {
  /** Each task has one `taskEnded`, even if it was cancelled. Its other attempts are `attemptEnded`. */
  kind: 'taskEnded' | 'attemptEnded';
  row: StoredResult;
  /** True if the attempt had ended before this reader began to follow the run. */
  isReplayed: boolean;
  /** The result's value file is at this path, once the update's reader has looked for it. */
  resultPath?: string;
  output(stream: Stream): Iterable<Buffer>;
}

export interface OutputUpdate {
  kind: 'running';
  row: RunningOutput;
  /** Reads the output that no earlier `running` update has given. */
  newOutput(stream: Stream): Iterable<Buffer>;
}

export type TaskUpdate = EndedUpdate | OutputUpdate;

const SHOWN_LINES = 4;
const TAIL_BYTES = 4 * KIB;

/** Returns the end of an attempt's stderr, without terminal codes. */
export function readLastStderrLines(update: EndedUpdate): string[] {
  let tail = Buffer.alloc(0);
  for (const bytes of update.output('stderr')) tail = Buffer.concat([tail, bytes]).subarray(-TAIL_BYTES);
  const lines = extractPlainLines(tail.toString());
  return lines.slice(-SHOWN_LINES).map((line) => printable(line, 200));
}

export class UpdateReader {
  readonly #store: StoreReader;
  readonly #seen = new Map<AttemptId, Record<Stream, number>>();

  constructor(store: StoreReader) {
    this.#store = store;
  }

  ended(row: StoredResult, isReplayed = false): EndedUpdate {
    const seen = this.#seen.get(row.attemptId);
    this.#seen.delete(row.attemptId);
    return {
      kind: row.final || row.id === 0 ? 'taskEnded' : 'attemptEnded',
      row,
      isReplayed,
      output: (stream) => readOutput(this.#store, row, stream),
      newOutput: (stream) => readOutput(this.#store, row, stream, seen?.[stream]),
    };
  }

  /** Returns an update for each running attempt that has written something new. */
  running(run: RunId, isWanted: (row: RunningOutput) => boolean): OutputUpdate[] {
    const store = this.#store;
    return readRunningOutput(store, run)
      .filter(isWanted)
      .flatMap((row) => {
        const seen = this.#seen.get(row.attemptId) ?? { stdout: 0, stderr: 0 };
        this.#seen.set(row.attemptId, seen);
        function* newOutput(stream: Stream): Generator<Buffer> {
          for (const bytes of readChunks(store, row.attemptId, stream, seen[stream])) {
            seen[stream] += bytes.length;
            yield bytes;
          }
        }
        const hasNew = seen.stdout < row.stdoutBytes || seen.stderr < row.stderrBytes;
        return hasNew ? [{ kind: 'running', row, newOutput }] : [];
      });
  }
}
