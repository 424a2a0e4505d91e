import type { RunId, StoredTaskState } from './run.ts';

/** Identifies one attempt. No id is used twice in a store, even after a power cut. Its columns there are named `ticket`. */
export type AttemptId = number;

export const STREAMS = ['stdout', 'stderr'] as const;
export type Stream = (typeof STREAMS)[number];

/** What a worker saw of an attempt. */
export interface Outcome {
  /** Drover or the batch system stopped it, so its exit status says nothing of the task. */
  interrupted: boolean;
  exitCode: number | null;
  signal: string | null;
  /** Why it failed or stopped. Null only for a success. */
  error: string | null;
  /** It asked to go on in another attempt. */
  suspended: boolean;
  /** It left a checkpoint that is newer than its start. */
  checkpointed: boolean;
  /** What a function returned, or else the name, message and stack of what it threw. */
  result: string | null;
  /** `StepOutcome[]` as JSON, if the task has steps. */
  steps?: string;
  seconds: number;
  cpuSeconds: number | null;
  readBytes: number | null;
  writeBytes: number | null;
  /** The size of each stream, and its end: the part that was not sent ahead in chunks. */
  stdoutBytes: number;
  stderrBytes: number;
  stdoutTail: Uint8Array;
  stderrTail: Uint8Array;
}

export function succeeded({ interrupted, suspended, error }: Outcome): boolean {
  return !interrupted && !suspended && error === null;
}

export const NO_BYTES: Uint8Array = new Uint8Array(0);

/** The outcome of an attempt that gave no status of its own. */
export function emptyOutcome(error: string | null, interrupted: boolean): Outcome {
  return {
    interrupted,
    exitCode: null,
    signal: null,
    error,
    suspended: false,
    checkpointed: false,
    result: null,
    seconds: 0,
    cpuSeconds: null,
    readBytes: null,
    writeBytes: null,
    stdoutBytes: 0,
    stderrBytes: 0,
    stdoutTail: NO_BYTES,
    stderrTail: NO_BYTES,
  };
}

/** What the scheduler made of an attempt. */
export type Verdict = 'done' | 'failed' | 'suspended' | 'interrupted' | 'lost' | 'superseded' | 'skipped';

export interface Assignment {
  attemptId: AttemptId;
  run: RunId;
  task: number;
  attempt: number;
  worker: string;
}

/** A task that ends without being handed out has one with the number 0, and with an empty worker and site. */
export interface EndedAttempt extends Assignment {
  site: string;
  /** Its assignment was. */
  wasStored: boolean;
  slot: number | null;
  startedAtMs: number | null;
  /** How many slots' worth of its worker it took. */
  weight: number;
  verdict: Verdict;
  outcome: Outcome;
  /** The task as this attempt leaves it; null if another attempt has already ended it. */
  leaves: { state: StoredTaskState; attempts: number; failures: number; losses: number } | null;
  /** Adopted from an earlier coordinator, and perhaps not in today's input. */
  unconfirmed: boolean;
}

/** The exit status by which a command asks for another attempt, at no cost in retries. */
export const EXIT_TO_CONTINUE = 85;
