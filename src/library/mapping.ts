/** One map of a script: its inputs, its run on the pool, and its outcomes. */
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import type { Value } from '../client/feed.ts';
import type { Report } from '../client/reports.ts';
import { Job } from '../client/job.ts';
import { checkWork, openNamedRun } from '../client/spec.ts';
import type { Coordinator } from '../coordinator/coordinator.ts';
import { keyingOf } from '../inputs/keys.ts';
import { parseCommand } from '../inputs/placeholders.ts';
import { DroverError } from '../model/errors.ts';
import { type Keying, membersOf } from '../model/input.ts';
import type { Template } from '../model/template.ts';
import { MIB, SECOND_MS } from '../model/units.ts';
import { decodeValue, isTagged } from '../model/value.ts';
import { folderOfRun } from '../store/layout.ts';
import { Store } from '../store/store.ts';
import type { TaskError } from './errors.ts';
import { Intake } from './intake.ts';
import type { Settings } from './options.ts';
import { causeOf, errorOf, recordOf } from './records.ts';
import { converterFor, type Plan } from './tasks.ts';
import type { TaskRecord } from './types.ts';

/** An unnamed run's outcomes are removed from the store once this many, or this much, have been taken. */
const DISCARD_AFTER = { tasks: 250_000, chars: 256 * MIB };
const PROGRESS_MS = SECOND_MS;
const CHANGE_HINT =
  'Pass restart: true to run everything again, or keepDone: true to keep its finished tasks; or give another name.';

export interface Host {
  coordinator: Coordinator;
  store: Store;
  slots: number;
  notify: (message: string) => void;
  /** A name for a run that has none. */
  invent(): string;
  /** The pool does not close before this has settled. */
  closeAfter(work: Promise<unknown>): void;
}

/** `record` is missing only for a call that succeeded and printed nothing, and only if records were not asked for. */
export interface Ended {
  index: number;
  value: unknown;
  record?: TaskRecord;
  error?: () => TaskError;
}

export class Mapping {
  readonly intake: Intake;
  readonly #host: Host;
  readonly #plan: Plan;
  readonly #settings: Settings;
  readonly #stopped = new AbortController();
  #job: Job | undefined;
  #closed: Promise<void> | undefined;
  #failure: { error: unknown } | undefined;

  /** With no `inputs`, they are added to the intake one by one. */
  constructor(host: Host, plan: Plan, settings: Settings, inputs?: unknown) {
    this.#host = host;
    this.#plan = plan;
    this.#settings = settings;
    const options = {
      affinity: settings.affinity,
      convert: converterFor(plan.spec),
      slots: host.slots,
      stopped: this.#stopped.signal,
    };
    this.intake = new Intake({ ...options, onError: (error) => this.fail(error) }, inputs);
  }

  /** Cancels the run. Whoever is reading its outcomes gets `error`. */
  fail(error: unknown): void {
    this.#failure ??= { error };
    this.#stopped.abort();
    this.#job?.stop({ kind: 'cancelled' });
  }

  /** For a pool that is closing, when the script may never come back for the rest. */
  abandon(error: unknown): Promise<void> {
    this.#failure ??= { error };
    return this.#close('interrupted');
  }

  /** Pages of outcomes as they end. Each is made only when it is taken, so that reading ahead follows the script. */
  async *pages(withRecords: boolean): AsyncGenerator<Iterable<Ended>> {
    const { signal, onProgress, name } = this.#settings;
    const onAbort = (): void => this.fail(signal?.reason);
    signal?.addEventListener('abort', onAbort);
    const reporting = onProgress && setInterval(() => this.#report(), PROGRESS_MS).unref();
    try {
      const job = await this.#open();
      const kept = { after: job.feed.lastAttempt, tasks: 0, chars: 0 };
      const pages: AsyncGenerator<(Report | Value)[]> =
        withRecords || !job.options.spec.function ? job.reports(false) : job.values();
      for (let next = await this.#unlessFailed(pages); !next.done; next = await this.#unlessFailed(pages)) {
        this.#report();
        yield this.#outcomes(job, next.value, kept);
        if (name !== undefined || (kept.tasks < DISCARD_AFTER.tasks && kept.chars < DISCARD_AFTER.chars)) continue;
        job.options.store.discard(job.options.ledger.id, kept.after, job.feed.lastAttempt);
        Object.assign(kept, { after: job.feed.lastAttempt, tasks: 0, chars: 0 });
      }
      this.#checkEnding(job);
    } finally {
      clearInterval(reporting);
      signal?.removeEventListener('abort', onAbort);
      await this.#close('cancelled');
    }
  }

  async #open(): Promise<Job> {
    const { coordinator, notify } = this.#host;
    const { name, onChange } = this.#settings;
    const { code } = this.#plan;
    const template = await this.#template();
    const spec = { ...this.#plan.spec, shape: template.shape };
    checkWork(spec);
    const store =
      name === undefined
        ? this.#host.store
        : await Store.open(folderOfRun(name), { notify, signal: this.#stopped.signal });
    try {
      this.#throwIfFailed();
      const runName = name ?? this.#host.invent();
      const ledger =
        name === undefined
          ? store.openRun(runName, spec)
          : await openNamedRun(store, name, spec, { onChange, hint: CHANGE_HINT });
      // What it had handed out was with the workers of another pool.
      if (name !== undefined) store.dismissPilots('a script took the run over');
      await ledger.beginListing(keyingFor(template, spec.command !== null));
      const input = { batches: this.intake.batches(), readAhead: 'little' as const };
      this.#job = new Job(coordinator, {
        name: runName,
        store,
        ledger,
        spec,
        template,
        code,
        input,
        stopped: this.#stopped,
        notify: () => {},
      });
      return this.#job;
    } catch (error) {
      if (name !== undefined) await store.close();
      throw error;
    }
  }

  /** A command's placeholders take their meaning from the first input. */
  async #template(): Promise<Template> {
    const { command, shape, staging } = this.#plan.spec;
    const first = command === null && !staging ? undefined : await this.intake.first();
    if (first === undefined) return parseCommand(null, shape, () => {});
    const columns = first.startsWith('{') ? membersOf(first).flatMap(({ name }) => name ?? []) : [];
    const grouped = first.startsWith('[');
    return parseCommand(
      command,
      { grouped, json: columns.length > 0, columns, width: grouped || columns.length > 0 ? null : 1 },
      this.#host.notify,
    );
  }

  *#outcomes(job: Job, page: (Report | Value)[], kept: { tasks: number; chars: number }): Generator<Ended> {
    const { ledger, name, spec } = job.options;
    for (const item of page) {
      if (item.kind !== 'value' && item.kind !== 'outcome') continue;
      this.#throwIfFailed();
      const index = (item.kind === 'value' ? item.position : item.result.position) - ledger.from;
      const input = this.intake.take(index);
      kept.tasks++;
      if (item.kind === 'value') {
        kept.chars += item.result.length + this.intake.meanChars;
        yield { index, value: decodeValue(item.result) };
        continue;
      }
      const { result: thrown, stdoutBytes, stderrBytes } = item.result;
      kept.chars += item.result.input.length + (thrown?.length ?? 0) + stdoutBytes + stderrBytes;
      const record = recordOf(item, name, input, spec.function !== null);
      const error = record.state === 'failed' ? () => errorOf(record, thrown) : undefined;
      yield { index, value: spec.function ? record.result : record, record, error };
    }
  }

  #report(): void {
    const { onProgress } = this.#settings;
    if (!onProgress || !this.#job) return;
    const { total, done, failed, activity } = this.#job.progress;
    try {
      onProgress({
        total: this.intake.length ?? total,
        done,
        failed,
        running: activity?.running ?? 0,
        waitingFor: activity?.waitingFor ?? null,
      });
    } catch (error) {
      this.fail(error);
    }
  }

  #throwIfFailed(): void {
    if (this.#failure) throw this.#failure.error;
  }

  /** A cancelled map does not wait for its tasks to die. */
  async #unlessFailed<T>(pages: AsyncGenerator<T>): Promise<IteratorResult<T>> {
    const { signal } = this.#stopped;
    this.#throwIfFailed();
    const value = await new Promise<IteratorResult<T>>((resolve, reject) => {
      const onStop = (): void => this.#failure && reject(this.#failure.error);
      signal.addEventListener('abort', onStop);
      void pages
        .next()
        .then(resolve, reject)
        .finally(() => signal.removeEventListener('abort', onStop));
    });
    this.#throwIfFailed();
    return value;
  }

  #checkEnding({ ending, options }: Job): void {
    if (!ending)
      throw options.store.failure ?? this.#host.store.failure ?? new DroverError('CLOSED', 'the pool has ended');
    const { kind, message, thrown } = ending;
    if (kind === 'finished' || kind === 'halted') return;
    if (kind === 'setupFailed')
      throw new DroverError('SETUP', `on ${thrown?.worker}, ${message}`, { cause: causeOf(thrown?.error) });
    if (kind === 'stuck') throw new DroverError('SITE', message ?? 'no site works');
    throw new DroverError(
      'CLOSED',
      message ?? (kind === 'cancelled' ? `run ${options.name} was cancelled` : 'the pool was closed'),
    );
  }

  /** Not at once: a pool that is about to close need not bother. */
  async #discardLater(job: Job): Promise<void> {
    const { store, ledger } = job.options;
    await Promise.all([job.over(), sleep(SECOND_MS, undefined, { ref: false })]);
    try {
      if (!store.closed) store.discardRun(ledger, job.earlierAttempts);
    } catch (error) {
      store.fail(error);
    }
  }

  async #close(kind: 'cancelled' | 'interrupted'): Promise<void> {
    const job = this.#job;
    this.#stopped.abort();
    job?.stop({ kind });
    if (!job) return;
    if (this.#settings.name === undefined) {
      this.#closed ??= this.#discardLater(job);
      return;
    }
    // The name must be free again by the time that the map has settled.
    this.#host.closeAfter((this.#closed ??= job.over().then(() => job.options.store.close())));
    await this.#closed;
  }
}

/** V8 may serialize equal values differently, so those are compared by what they hold. */
function keyingFor(template: Template, isCommand: boolean): Keying {
  const plain = keyingOf(template, undefined, !isCommand);
  const whole = {
    depth: Infinity,
    maxArrayLength: Infinity,
    maxStringLength: Infinity,
    breakLength: Infinity,
    customInspect: false,
  };
  return { keyOf: (input) => (isTagged(input) ? inspect(decodeValue(input), whole) : plain.keyOf(input)) };
}
