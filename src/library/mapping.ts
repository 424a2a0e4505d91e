/** One map of a script: its inputs, its run on the pool, and its outcomes. */
import type { PoolAccess, RunHandle } from '../client/pool/access.ts';
import { parseCommand } from '../inputs/placeholders.ts';
import { DroverError } from '../model/errors.ts';
import { splitMembers } from '../model/input.ts';
import type { Ending } from '../model/run.ts';
import type { Template } from '../model/template.ts';
import { SECOND_MS } from '../model/units.ts';
import { decodeValue } from '../model/value.ts';
import { readRecord } from '../results/records.ts';
import type { ReturnValue } from '../results/result-stream.ts';
import type { TaskUpdate } from '../results/updates.ts';
import { checkWork } from '../server/spec.ts';
import type { TaskError } from './errors.ts';
import type { Settings } from './options.ts';
import { InputReader } from './reading.ts';
import { buildTaskError, decodeRecord, echoOutput, reviveError } from './records.ts';
import { converterFor, type Plan } from './tasks.ts';
import type { TaskRecord } from './types.ts';

const PROGRESS_MS = SECOND_MS;

export interface Host {
  pool: PoolAccess;
  notify: (message: string) => void;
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
  readonly reader: InputReader;
  readonly #host: Host;
  readonly #plan: Plan;
  readonly #settings: Settings;
  readonly #stopped = new AbortController();
  #run: RunHandle | undefined;
  #closed: Promise<unknown> | undefined;
  #failure: { error: unknown } | undefined;

  /** With no `inputs`, they are added to the reader one by one. */
  constructor(host: Host, plan: Plan, settings: Settings, inputs?: unknown) {
    this.#host = host;
    this.#plan = plan;
    this.#settings = settings;
    const options = {
      affinity: settings.affinity,
      readTaskOptions: settings.readTaskOptions,
      isGraph: settings.isGraph,
      isEager: settings.isGraph || plan.spec.deadline !== undefined,
      convert: converterFor(plan.spec),
      slots: host.pool.slots,
      stopped: this.#stopped.signal,
    };
    this.reader = new InputReader({ ...options, onError: (error) => this.fail(error) }, inputs);
  }

  /** Cancels the run. Whoever is reading its outcomes gets `error`. */
  fail(error: unknown): void {
    this.#failure ??= { error };
    this.#stopped.abort();
    this.#run?.stop({ kind: 'cancelled' });
  }

  /** For a pool that is closing, when the script may never come back for the rest. */
  abandon(error: unknown): Promise<void> {
    this.#failure ??= { error };
    return this.#close('interrupted');
  }

  /** Pages of outcomes as they end. Each is made only when it is taken, so that reading ahead follows the script. */
  async *pages(withRecords: boolean): AsyncGenerator<Iterable<Ended>> {
    const { signal, onProgress } = this.#settings;
    const onAbort = (): void => this.fail(signal?.reason);
    signal?.addEventListener('abort', onAbort);
    const reporting = onProgress && setInterval(() => this.#report(), PROGRESS_MS).unref();
    try {
      const run = await this.#open();
      const pages = run.pages(withRecords || !this.#plan.spec.function ? 'reports' : 'values');
      let next = await this.#unlessFailed(pages);
      for (; !next.done; next = await this.#unlessFailed(pages)) {
        this.#report();
        yield this.#outcomes(run, next.value);
      }
      checkEnding(run.name, next.value);
    } finally {
      clearInterval(reporting);
      signal?.removeEventListener('abort', onAbort);
      await this.#close('cancelled');
    }
  }

  async #open(): Promise<RunHandle> {
    const { name, onChange } = this.#settings;
    const template = await this.#template();
    const spec = { ...this.#plan.spec, shape: template.shape };
    checkWork(spec);
    this.#throwIfFailed();
    const order = { name, spec, template, code: this.#plan.code, environment: this.#plan.environment };
    const source = {
      input: { batches: this.reader.batches(), readAhead: spec.deadline ? ('finite' as const) : ('little' as const) },
      stopped: this.#stopped,
      notify: () => {},
    };
    const opening = this.#host.pool.open({ ...order, face: 'script', start: { kind: 'input', onChange } }, source);
    const run = await opening.catch((error: unknown) => {
      this.#throwIfFailed();
      throw error;
    });
    return (this.#run = run);
  }

  /** A command's placeholders take their meaning from the first input. */
  async #template(): Promise<Template> {
    const { command, shape, staging, ownWorkdir, in: inputs, out } = this.#plan.spec;
    const first =
      (command ?? staging ?? ownWorkdir ?? inputs ?? out) === undefined ? undefined : await this.reader.first();
    if (first === undefined) return parseCommand(null, shape, () => {});
    const columns = first.startsWith('{') ? splitMembers(first).flatMap(({ name }) => name ?? []) : [];
    const grouped = first.startsWith('[');
    return parseCommand(
      command,
      { grouped, json: columns.length > 0, columns, width: grouped || columns.length > 0 ? null : 1 },
      this.#host.notify,
    );
  }

  *#outcomes({ from, name }: RunHandle, page: (TaskUpdate | ReturnValue)[]): Generator<Ended> {
    const isCall = this.#plan.spec.function !== null;
    for (const item of page) {
      if (item.kind !== 'value' && item.kind !== 'taskEnded') continue;
      this.#throwIfFailed();
      const index = (item.kind === 'value' ? item.position : item.row.position) - from;
      const input = this.reader.take(index);
      if (item.kind === 'value') {
        yield { index, value: decodeValue(item.result) };
        continue;
      }
      const plain = readRecord(name, item);
      const record = decodeRecord(plain, input);
      if (isCall) echoOutput(plain);
      const error =
        record.state === 'failed' || record.state === 'skipped'
          ? () => buildTaskError(record, plain.thrown)
          : undefined;
      yield { index, value: isCall ? record.result : record, record, error };
    }
  }

  #report(): void {
    const { onProgress } = this.#settings;
    if (!onProgress || !this.#run) return;
    const { total, done, failed, skipped, activity } = this.#run.progress;
    try {
      onProgress({
        total: this.reader.length ?? total,
        done,
        failed,
        skipped,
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
  async #unlessFailed<T, End>(pages: AsyncGenerator<T, End>): Promise<IteratorResult<T, End>> {
    const { signal } = this.#stopped;
    this.#throwIfFailed();
    const value = await new Promise<IteratorResult<T, End>>((resolve, reject) => {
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

  async #close(kind: 'cancelled' | 'interrupted'): Promise<void> {
    const run = this.#run;
    this.#stopped.abort();
    run?.stop({ kind });
    if (!run) return;
    // The name must be free again by the time that the map has settled.
    this.#host.closeAfter((this.#closed ??= run.close().catch(() => {})));
    await this.#closed;
  }
}

function checkEnding(name: string, ending: Ending | undefined): void {
  if (!ending) throw new DroverError('CLOSED', 'the pool has ended');
  const { kind, message, thrown } = ending;
  if (kind === 'finished' || kind === 'halted') return;
  if (kind === 'setupFailed')
    throw new DroverError('SETUP', `on ${thrown?.worker}, ${message}`, { cause: reviveError(thrown?.error) });
  if (kind === 'mergeFailed') throw new DroverError('OUTPUT', `the merge failed: ${message}`);
  if (kind === 'stuck') throw new DroverError('SITE', message ?? 'no site works');
  throw new DroverError(
    'CLOSED',
    message ?? (kind === 'cancelled' ? `run ${name} was cancelled` : 'the pool was closed'),
  );
}
