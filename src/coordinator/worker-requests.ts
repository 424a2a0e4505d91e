/** Questions put straight to a worker, past its queue. They are not tasks: nothing is stored, and nothing is retried. */
import { type AttemptId, emptyOutcome, type Outcome, type Stream } from '../model/attempt.ts';
import type { RunId } from '../model/run.ts';
import { RUNNER_EXIT_MS } from '../model/runner.ts';
import { formatDuration, SECOND_MS } from '../model/units.ts';
import { MAX_VALUE_BYTES } from '../model/value.ts';
import type { Event } from '../scheduler/events.ts';
import { setLongTimeout } from '../system/clock.ts';
import type { EventBatch } from './inbox.ts';
import type { WorkerLinks } from './worker-links.ts';

const RELEASE_TIMEOUT_MS = RUNNER_EXIT_MS + 5 * SECOND_MS;

export interface WorkerUsage {
  cpuSeconds: number | null;
  memoryBytes: number | null;
}

interface Ask {
  worker: string;
  run: RunId;
  output: Record<Stream, Uint8Array[]>;
  resolve(outcome: Outcome): void;
}

export class WorkerRequests {
  readonly #links: WorkerLinks;
  readonly #asks = new Map<AttemptId, Ask>();
  readonly #measuring = new Map<string, Set<(measure: WorkerUsage) => void>>();
  readonly #releases = new Map<number, { worker: string; resolve(): void }>();
  #lastRelease = 0;

  constructor(links: WorkerLinks) {
    this.#links = links;
  }

  /** The outcome's tails hold all of its output. */
  broadcast(worker: string, slot: number, run: RunId, attemptId: AttemptId, timeoutMs: number): Promise<Outcome> {
    return new Promise((resolve) => {
      const cancel = setLongTimeout(timeoutMs, () => {
        this.#links.send(worker, { kind: 'kill', attemptIds: [attemptId], reason: 'it took too long' });
        this.#fail(attemptId, `it did not answer in ${formatDuration(timeoutMs)}`);
      });
      const output = { stdout: [], stderr: [] };
      this.#asks.set(attemptId, {
        worker,
        run,
        output,
        resolve: (outcome) => {
          cancel();
          this.#asks.delete(attemptId);
          const [stdoutTail, stderrTail] = [
            Buffer.concat([...output.stdout, outcome.stdoutTail]),
            Buffer.concat([...output.stderr, outcome.stderrTail]),
          ];
          resolve({ ...outcome, stdoutTail, stderrTail });
        },
      });
      if (!this.#links.send(worker, { kind: 'broadcast', run, attemptId, slot, input: 'null' }))
        this.#fail(attemptId, 'it did not answer: it is not connected');
    });
  }

  measure(worker: string, timeoutMs: number): Promise<WorkerUsage> {
    return new Promise((resolve) => {
      const waiters = this.#measuring.get(worker) ?? new Set();
      const answer = (measure: WorkerUsage): void => {
        cancel();
        if (waiters.delete(answer) && waiters.size === 0) this.#measuring.delete(worker);
        resolve(measure);
      };
      const asked = this.#links.send(worker, { kind: 'measure' });
      const cancel = setLongTimeout(asked ? timeoutMs : 0, () => answer({ cpuSeconds: null, memoryBytes: null }));
      this.#measuring.set(worker, waiters.add(answer));
    });
  }

  measured(worker: string, measure: WorkerUsage): void {
    for (const answer of this.#measuring.get(worker) ?? []) answer(measure);
  }

  /** Resolves when the worker has ended those of its runners that need it, or cannot be expected to answer. */
  release(worker: string): Promise<void> {
    const id = ++this.#lastRelease;
    if (!this.#links.send(worker, { kind: 'release', id })) return Promise.resolve();
    const cancel = setLongTimeout(RELEASE_TIMEOUT_MS, () => this.released(id));
    return new Promise<void>((resolve) => this.#releases.set(id, { worker, resolve })).finally(cancel);
  }

  released(id: number): void {
    this.#releases.get(id)?.resolve();
    this.#releases.delete(id);
  }

  /** Picks out the answers. The scheduler gets the same batch, and drops what it never handed out. */
  takeReplies({ events, outputChunks: chunks }: EventBatch): void {
    if (this.#asks.size === 0 && this.#releases.size === 0) return;
    for (const { attemptId, stream, offset, bytes } of chunks) {
      if (offset < MAX_VALUE_BYTES) this.#asks.get(attemptId)?.output[stream].push(bytes);
    }
    for (const event of events) this.#hearEvent(event);
  }

  close(): void {
    for (const attemptId of this.#asks.keys()) this.#fail(attemptId, 'the pool was closed');
    for (const id of this.#releases.keys()) this.released(id);
  }

  #hearEvent(event: Event): void {
    if (event.kind === 'attemptEnded') this.#asks.get(event.attemptId)?.resolve(event.outcome);
    if (event.kind === 'attemptsReturned')
      for (const attemptId of event.attemptIds) this.#fail(attemptId, 'it did not answer: it is leaving');
    if (event.kind === 'workerDisconnected')
      for (const [id, { worker }] of this.#releases) if (worker === event.worker) this.released(id);
    if (event.kind !== 'workerDisconnected' && event.kind !== 'setupFailed') return;
    for (const [attemptId, { worker, run }] of this.#asks) {
      if (worker !== event.worker) continue;
      if (event.kind === 'workerDisconnected') this.#fail(attemptId, `it did not answer: ${event.reason}`);
      else if (run === event.run) this.#fail(attemptId, event.message);
    }
  }

  #fail(attemptId: AttemptId, why: string): void {
    this.#asks.get(attemptId)?.resolve(emptyOutcome(why, false));
  }
}
