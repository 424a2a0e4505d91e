/** A run's digest in the store. It is saved only now and then, and whoever reads it adds the attempts since. */
import { LRUCache } from 'lru-cache';
import type { EndedAttempt } from '../model/attempt.ts';
import { type InputShape, inputToWords } from '../model/input.ts';
import {
  addAttempt,
  addFailure,
  classifyFailure,
  emptyStatistics,
  type FailureKind,
  type RunStatistics,
  STATISTICS_VERSION,
} from '../model/statistics.ts';
import { plainLinesOf } from '../model/terminal.ts';
import { KIB, SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { readEndedAfter, readLastAttemptRow } from './read/attempts.ts';
import { readOutputEnd, type StoredStream } from './read/output.ts';
import { readLastResult, type StoredResult } from './read/results.ts';
import type { StoredRun } from './read/runs.ts';
import type { StoreReader } from './read/store-reader.ts';
import { readTaskInput } from './read/tasks.ts';

/** A large one is saved less often. */
const SAVED_CHARS_PER_MS = 100;
const MAX_LAG_ATTEMPTS = 2000;

/** A digest that had to be made again is kept for the next look, since a reader cannot store it. */
const remade = new LRUCache<string, RunStatistics>({ max: 32 });

type Run = Pick<StoredRun, 'id' | 'startedAtMs' | 'spec'>;

/** What is said of a failure: why, and unless a function has thrown, the last line of its stderr. */
function failureIn(
  pool: StoreReader,
  shape: InputShape,
  input: string,
  error: string | null,
  thrown: string | null,
  stderr: StoredStream,
): FailureKind {
  const text = thrown === null ? readOutputEnd(pool, stderr, KIB).toString() : '';
  const line = plainLinesOf(text && stderr.bytes > KIB ? `…${text}` : text).at(-1) ?? '';
  return classifyFailure(error ?? '', line.replace(/\p{Cc}/gu, ' ').trim(), inputToWords(input, shape));
}

export function classifyStoredFailure(
  pool: StoreReader,
  shape: InputShape,
  { input, error, result, attemptId, stderrBytes, stderrTailHex }: StoredResult,
): FailureKind {
  return failureIn(pool, shape, input, error, result, {
    attemptId,
    stream: 'stderr',
    bytes: stderrBytes,
    tail: Buffer.from(stderrTailHex, 'hex'),
  });
}

/** If `mayLag`, one that is far behind is left so: its owner is fast, and will soon save it again. */
export function readStatistics(pool: StoreReader, run: Run, mayLag = false): RunStatistics {
  const json = pool.read((database) => database.value('SELECT json FROM digests WHERE run = ?', run.id));
  const last = readLastAttemptRow(pool);
  const stored: RunStatistics | undefined = typeof json === 'string' ? JSON.parse(json) : undefined;
  if (stored && stored.upTo <= last && stored.version !== STATISTICS_VERSION) return remake(pool, run, stored);
  const digest = stored && stored.upTo <= last ? stored : emptyStatistics(run.startedAtMs);
  return mayLag && last > digest.upTo + MAX_LAG_ATTEMPTS ? digest : catchUp(pool, run, digest);
}

/** The attempts do not tell of the run's pauses, or which stopped attempts had checkpoints, so those are taken over. */
function remake(pool: StoreReader, run: Run, { series, pausedMs, upTo, workers }: RunStatistics): RunStatistics {
  const key = JSON.stringify([pool.folder, run.id, run.startedAtMs, series.fromMs, pausedMs]);
  const digest = catchUp(pool, run, remade.get(key) ?? { ...emptyStatistics(series.fromMs), pausedMs });
  remade.set(key, digest);
  return structuredClone(digest.upTo === upTo ? { ...digest, workers } : digest);
}

function catchUp(pool: StoreReader, run: Run, digest: RunStatistics): RunStatistics {
  for (let page; (page = readEndedAfter(pool, run.id, digest.upTo)).length > 0; ) {
    for (const ended of page) {
      digest.upTo = ended.id;
      addAttempt(digest, ended);
      const result = ended.hasFailed ? readLastResult(pool, run.id, ended.task) : undefined;
      const endMs = (ended.startedAtMs ?? digest.lastEndMs) + ended.seconds * SECOND_MS;
      if (result) addFailure(digest, ended.task, classifyStoredFailure(pool, run.spec.shape, result), endMs);
    }
  }
  return digest;
}

/** Its methods are parts of the owner's transactions. */
export class StatisticsWriter {
  readonly #pool: StoreReader;
  readonly #run: Run;
  readonly #digest: RunStatistics;
  #dueAtMs = 0;
  #isSaved = true;

  constructor(pool: StoreReader, run: Run) {
    this.#pool = pool;
    this.#run = run;
    this.#digest = readStatistics(pool, run);
    Object.assign(this.#digest, { resumedAtMs: Date.now(), isPaused: true });
    this.save();
  }

  get isDue(): boolean {
    return !this.#isSaved && nowMs() >= this.#dueAtMs;
  }

  /** They are numbered on from `lastAttempt`. */
  add(attempts: EndedAttempt[], lastAttempt: number, isLast: boolean): void {
    const digest = this.#digest;
    for (const { task, worker, site, verdict, startedAtMs, weight, outcome, leaves, attemptId } of attempts) {
      const { seconds, checkpointed, cpuSeconds, readBytes, writeBytes } = outcome;
      addAttempt(digest, {
        task,
        worker,
        site,
        verdict,
        hasFailed: leaves?.state === 'failed',
        startedAtMs,
        seconds,
        weight,
        checkpointed,
        cpuSeconds,
        readBytes,
        writeBytes,
      });
      if (leaves?.state !== 'failed') continue;
      const input = readTaskInput(this.#pool, this.#run.id, task);
      const stderr = { attemptId, stream: 'stderr' as const, bytes: outcome.stderrBytes, tail: outcome.stderrTail };
      addFailure(
        digest,
        task,
        failureIn(this.#pool, this.#run.spec.shape, input, outcome.error, outcome.result, stderr),
        Date.now(),
      );
    }
    if (attempts.length > 0) digest.upTo = lastAttempt + attempts.length;
    this.#isSaved &&= attempts.length === 0;
    if (isLast) this.save();
  }

  /** The failed tasks are to run again. */
  forgetFailures(): void {
    Object.assign(this.#digest, { failures: [], recentFailures: [] });
    this.save();
  }

  save(): void {
    const json = JSON.stringify(this.#digest);
    this.#pool.read((database) => database.run('INSERT OR REPLACE INTO digests VALUES (?, ?)', this.#run.id, json));
    this.#isSaved = true;
    this.#dueAtMs = nowMs() + Math.max(SECOND_MS, json.length / SAVED_CHARS_PER_MS);
  }
}
