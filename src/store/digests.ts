/** A run's digest in the store. It is saved only now and then, and whoever reads it adds the attempts since. */
import { stripVTControlCharacters } from 'node:util';
import type { EndedAttempt } from '../model/attempt.ts';
import {
  addAttempt,
  addFailure,
  DIGEST_VERSION,
  type Digest,
  type Failure,
  failureOf,
  newDigest,
  resumeAt,
} from '../model/digest.ts';
import { type InputShape, wordsOf } from '../model/input.ts';
import { KIB, SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { endOf, type Written } from './output.ts';
import { attemptsAfter, type Pool, type Result, type StoredRun } from './queries.ts';

const SAVE_AFTER = { attempts: 1000, ms: SECOND_MS };

type Run = Pick<StoredRun, 'id' | 'startedAtMs' | 'spec'>;

/** What is said of a failure: why, and unless a function has thrown, the last line of its stderr. */
function failureIn(
  pool: Pool,
  shape: InputShape,
  input: string,
  error: string | null,
  thrown: string | null,
  stderr: Written,
): Failure {
  const text = thrown === null ? endOf(pool, stderr, KIB).toString() : '';
  const line = text.split(/[\r\n]+/).findLast((candidate) => candidate.trim()) ?? '';
  return failureOf(
    error ?? '',
    stripVTControlCharacters(line)
      .replace(/\p{Cc}/gu, ' ')
      .trim(),
    wordsOf(input, shape),
  );
}

export function failureOfResult(
  pool: Pool,
  shape: InputShape,
  { input, error, result, ticket, stderrBytes, stderrTailHex }: Result,
): Failure {
  return failureIn(pool, shape, input, error, result, {
    ticket,
    stream: 'stderr',
    bytes: stderrBytes,
    tail: Buffer.from(stderrTailHex, 'hex'),
  });
}

/** If `mayLag`, one that is far behind is left so: its owner is fast, and will soon save it again. */
export function readDigest(pool: Pool, run: Run, mayLag = false): Digest {
  const [json, last] = pool.read(
    (database) =>
      [
        database.value('SELECT json FROM digests WHERE run = ?', run.id),
        Number(database.value('SELECT max(id) FROM attempts')),
      ] as const,
  );
  const stored: Digest | undefined = typeof json === 'string' ? JSON.parse(json) : undefined;
  const digest = stored?.version === DIGEST_VERSION && stored.upTo <= last ? stored : newDigest(run.startedAtMs);
  if (mayLag && last > digest.upTo + 2 * SAVE_AFTER.attempts) return digest;
  for (let page; (page = attemptsAfter(pool, run.id, digest.upTo)).length > 0; ) {
    for (const result of page) {
      const { id, task, worker, site, verdict, seconds, startedAtMs } = result;
      digest.upTo = id;
      addAttempt(digest, {
        ...result,
        worker: worker ?? '',
        site: site ?? '',
        verdict: verdict ?? 'lost',
        seconds: seconds ?? 0,
        checkpointed: false,
      });
      if (result.final && result.state === 'failed')
        addFailure(
          digest,
          task,
          failureOfResult(pool, run.spec.shape, result),
          (startedAtMs ?? digest.lastEndMs) + (seconds ?? 0) * SECOND_MS,
        );
    }
  }
  return digest;
}

/** Its methods are parts of the owner's transactions. */
export class Digester {
  readonly #pool: Pool;
  readonly #run: Run;
  readonly #digest: Digest;
  #unsaved = 0;
  #savedAtMs = 0;

  constructor(pool: Pool, run: Run) {
    this.#pool = pool;
    this.#run = run;
    this.#digest = readDigest(pool, run);
    resumeAt(this.#digest, Date.now());
    this.#save();
  }

  /** They are numbered on from `lastAttempt`. */
  add(attempts: EndedAttempt[], lastAttempt: number, isLast: boolean): void {
    const digest = this.#digest;
    for (const { task, worker, site, verdict, startedAtMs, weight, outcome, leaves, ticket } of attempts) {
      const { seconds, checkpointed, cpuSeconds, readBytes, writeBytes } = outcome;
      addAttempt(digest, {
        task,
        worker,
        site,
        verdict,
        startedAtMs,
        seconds,
        weight,
        checkpointed,
        cpuSeconds,
        readBytes,
        writeBytes,
      });
      if (leaves?.state !== 'failed') continue;
      const sql = 'SELECT input FROM tasks WHERE run = ? AND task = ?';
      const input = String(this.#pool.read((database) => database.value(sql, this.#run.id, task)));
      const stderr = { ticket, stream: 'stderr' as const, bytes: outcome.stderrBytes, tail: outcome.stderrTail };
      addFailure(
        digest,
        task,
        failureIn(this.#pool, this.#run.spec.shape, input, outcome.error, outcome.result, stderr),
        Date.now(),
      );
    }
    if (attempts.length > 0) digest.upTo = lastAttempt + attempts.length;
    this.#unsaved += attempts.length;
    if (isLast || (this.#unsaved >= SAVE_AFTER.attempts && nowMs() >= this.#savedAtMs + SAVE_AFTER.ms)) this.#save();
  }

  /** The failed tasks are to run again. */
  forgetFailures(): void {
    Object.assign(this.#digest, { failures: [], recentFailures: [] });
    this.#save();
  }

  #save(): void {
    const json = JSON.stringify(this.#digest);
    this.#pool.read((database) => database.run('INSERT OR REPLACE INTO digests VALUES (?, ?)', this.#run.id, json));
    [this.#unsaved, this.#savedAtMs] = [0, nowMs()];
  }
}
