/** Attempts as the faces see them. Output is read from the store only when it is asked for, a piece at a time. */
import type { AttemptId, Stream } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import type { RunId } from '../model/run.ts';
import { plainLinesOf } from '../model/terminal.ts';
import { KIB } from '../model/units.ts';
import { type RunningOutput, readChunks, readOutput, readRunningOutput } from '../store/read/output.ts';
import type { StoredResult } from '../store/read/results.ts';
import type { StoreReader } from '../store/read/store-reader.ts';

interface Readable {
  /** What has not been given in an earlier `running` report. */
  newOutput(stream: Stream): Iterable<Buffer>;
}

export interface EndedUpdate extends Readable {
  /** `outcome` is a task's last word, even one of a task that was cancelled. `attempt` is any other attempt. */
  kind: 'taskEnded' | 'attemptEnded';
  row: StoredResult;
  /** True if the attempt had ended before this reader began to follow the run. */
  isReplayed: boolean;
  output(stream: Stream): Iterable<Buffer>;
}

export interface OutputUpdate extends Readable {
  kind: 'running';
  row: RunningOutput;
}

export type TaskUpdate = EndedUpdate | OutputUpdate;

const SHOWN_LINES = 4;
const TAIL_BYTES = 4 * KIB;

/** The end of an attempt's stderr, fit to be shown. */
export function readLastStderrLines(report: EndedUpdate): string[] {
  let tail = Buffer.alloc(0);
  for (const bytes of report.output('stderr')) tail = Buffer.concat([tail, bytes]).subarray(-TAIL_BYTES);
  const lines = plainLinesOf(tail.toString());
  return lines.slice(-SHOWN_LINES).map((line) => printable(line, 200));
}

export class UpdateReader {
  readonly #pool: StoreReader;
  readonly #seen = new Map<AttemptId, Record<Stream, number>>();

  constructor(pool: StoreReader) {
    this.#pool = pool;
  }

  ended(result: StoredResult, isKept = false): EndedUpdate {
    const seen = this.#seen.get(result.attemptId);
    this.#seen.delete(result.attemptId);
    return {
      kind: result.final || result.id === 0 ? 'taskEnded' : 'attemptEnded',
      row: result,
      isReplayed: isKept,
      output: (stream) => readOutput(this.#pool, result, stream),
      newOutput: (stream) => readOutput(this.#pool, result, stream, seen?.[stream]),
    };
  }

  /** The attempts under way that have written something new. */
  running(run: RunId, wanted: (talker: RunningOutput) => boolean): OutputUpdate[] {
    const pool = this.#pool;
    return readRunningOutput(pool, run)
      .filter(wanted)
      .flatMap((result) => {
        const seen = this.#seen.get(result.attemptId) ?? { stdout: 0, stderr: 0 };
        this.#seen.set(result.attemptId, seen);
        function* newOutput(stream: Stream): Generator<Buffer> {
          for (const bytes of readChunks(pool, result.attemptId, stream, seen[stream])) {
            seen[stream] += bytes.length;
            yield bytes;
          }
        }
        return seen.stdout < result.stdoutBytes || seen.stderr < result.stderrBytes
          ? [{ kind: 'running', row: result, newOutput }]
          : [];
      });
  }
}
