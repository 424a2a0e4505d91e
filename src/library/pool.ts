/** A script's pool. It keeps the process alive only while the script is waiting for it. */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { digest } from '../client/code.ts';
import { useConfig } from '../client/config.ts';
import { workOf } from '../client/job.ts';
import { prepareSites } from '../client/sites.ts';
import { Coordinator } from '../coordinator/coordinator.ts';
import { parseCommand } from '../inputs/placeholders.ts';
import { DroverError, usageError } from '../model/errors.ts';
import { NO_CHECKPOINTS } from '../model/run.ts';
import { slotsFor, type WhereOptions } from '../model/site.ts';
import { sitesOf } from '../sites/specs.ts';
import { HOUR_MS, SECOND_MS } from '../model/units.ts';
import { decodeValue } from '../model/value.ts';
import { poolsFolder, removePool } from '../store/layout.ts';
import { pilotsOf } from '../store/queries.ts';
import { Store } from '../store/store.ts';
import { grantedCpus } from '../system/cpus.ts';
import { guardPool } from './guard.ts';
import { Intake, Snapshot } from './intake.ts';
import { CallLines } from './lines.ts';
import { type Host, Mapping } from './mapping.ts';
import { type AnyOptions, BROADCAST_KEYS, MAP_KEYS, type Settings, settingsOf, whereOf } from './options.ts';
import { type Plan, planOf } from './tasks.ts';
import type { Answer, Pool, PoolOptions, TaskRecord, WorkerInfo } from './types.ts';

const BROADCAST_TIMEOUT_MS = 30 * SECOND_MS;
const MEASURE_TIMEOUT_MS = 2 * SECOND_MS;

const notify = (message: string): void => void process.stderr.write(`drover: ${message}\n`);
const stackHere = (): string | undefined => new Error().stack;

const openPools = new Set<ScriptPool>();

function closeOpenPools(): void {
  for (const pool of openPools) pool.close().catch((error: unknown) => notify(String(error)));
}

export async function openScriptPool(options: PoolOptions): Promise<Pool> {
  const given = whereOf(options);
  useConfig(given.config);
  const where = await prepareSites(given, '.', notify);
  const pool = new ScriptPool(
    await Store.open(join(poolsFolder(), randomUUID()), { notify, disposable: true }),
    where,
    options.name,
  );
  await pool.started();
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- The overloads say what each kind of task gives.
  return pool as unknown as Pool;
}

class ScriptPool {
  readonly #host: Host;
  readonly #name: string | undefined;
  readonly #lines: CallLines;
  readonly #served: Promise<void>;
  readonly #callOffGuard: () => void;
  readonly #keepAlive = setInterval(() => {}, HOUR_MS).unref();
  readonly #mappings = new Set<Mapping>();
  readonly #finishing = new Set<Promise<unknown>>();
  readonly #usesOfName = new Map<string, number>();
  #waiters = 0;
  #runs = 0;
  #ended: { error: unknown } | undefined;
  #closed: Promise<void> | undefined;

  constructor(store: Store, where: WhereOptions, name: string | undefined) {
    const coordinator = new Coordinator({ store, where, folder: process.cwd(), notify, standing: true });
    const slots = sitesOf(where).reduce(
      (sum, site) => sum + site.workers * site.nodes * slotsFor(site.slots, grantedCpus()),
      0,
    );
    const closeAfter = (work: Promise<unknown>): void => {
      this.#finishing.add(work);
      void Promise.allSettled([work]).then(() => this.#finishing.delete(work));
    };
    this.#host = { coordinator, store, slots, notify, invent: () => `map-${++this.#runs}`, closeAfter };
    this.#name = name;
    this.#lines = new CallLines(this.#host);
    this.#callOffGuard = guardPool(store.folder);
    this.#served = coordinator.serve().catch((error: unknown) => {
      this.#ended = { error };
      coordinator.turned.ring();
    });
    if (openPools.add(this).size === 1) process.on('beforeExit', closeOpenPools);
  }

  async started(): Promise<void> {
    const { coordinator } = this.#host;
    // Also lets the port be opened, or fail to.
    await this.#awaiting(coordinator.turned.next());
    await this.#awaiting(coordinator.turned.until(() => this.#ended !== undefined || !coordinator.view.starting));
    const { trouble } = coordinator.view;
    const error = this.#ended?.error ?? (trouble === null ? undefined : new DroverError('SITE', trouble));
    if (error === undefined) return;
    await this.close().catch(() => {});
    throw error;
  }

  async map(task: unknown, given: unknown, options: AnyOptions = {}): Promise<unknown[]> {
    const inputs = Intake.accept(given);
    const [plan, settings] = await this.#prepare(task, options, MAP_KEYS, stackHere);
    return this.#awaiting(this.#collect(plan, settings, inputs));
  }

  async flatMap(task: unknown, inputs: unknown, options?: AnyOptions): Promise<unknown[]> {
    return (await this.map(task, inputs, options)).flat();
  }

  stream(task: unknown, inputs: unknown, options: AnyOptions = {}): AsyncGenerator<TaskRecord, void> {
    return this.#stream(task, Intake.accept(inputs), options, stackHere());
  }

  async call(task: unknown, input?: unknown, options: AnyOptions = {}): Promise<unknown> {
    const snapshot = new Snapshot(input);
    const [plan, settings] = await this.#prepare(task, options, MAP_KEYS, stackHere);
    if (this.#name === undefined && CallLines.suits(plan, settings))
      return this.#awaiting(this.#lines.call(plan, settings, snapshot));
    return (await this.#awaiting(this.#collect(plan, settings, new Set([snapshot]))))[0];
  }

  async broadcast(task: unknown, options: AnyOptions = {}): Promise<Answer<unknown>[]> {
    const [{ spec, code }] = await this.#prepare(task, options, BROADCAST_KEYS, stackHere);
    const { scope = 'worker' } = options;
    if (scope !== 'worker' && scope !== 'runner') throw usageError("scope must be 'worker' or 'runner'");
    const { coordinator } = this.#host;
    const targets = coordinator.view.workers.flatMap(({ id: worker, slots }) =>
      scope === 'worker'
        ? [{ worker, slot: 0 }]
        : Array.from({ length: slots }, (_, index) => ({ worker, slot: index + 1 })),
    );
    const template =
      spec.command === null ? parseCommand(null, spec.shape, notify) : { shape: spec.shape, parts: [spec.command] };
    const work = workOf(
      { name: 'broadcast', spec: { ...spec, timeoutMs: null }, template, code },
      () => NO_CHECKPOINTS,
      notify,
    );
    const outcomes = await this.#awaiting(coordinator.ask(work, targets, spec.timeoutMs ?? BROADCAST_TIMEOUT_MS));
    return outcomes.map(({ error, result, stdoutTail, stderrTail }, index) => {
      const { worker = '', slot } = targets[index] ?? {};
      const place = scope === 'runner' ? { worker, slot } : { worker };
      process.stderr.write(spec.function ? Buffer.concat([stdoutTail, stderrTail]) : stderrTail);
      if (error !== null) return { ...place, error };
      return { ...place, result: result === null ? Buffer.from(stdoutTail).toString() : decodeValue(result) };
    });
  }

  async workers(): Promise<WorkerInfo[]> {
    const { coordinator } = this.#host;
    const measured = coordinator.view.workers.map(async (worker) => ({
      ...worker,
      ...(await coordinator.measure(worker.id, MEASURE_TIMEOUT_MS)),
    }));
    return this.#awaiting(Promise.all(measured));
  }

  async drain(worker: string | { id: string }): Promise<void> {
    const { coordinator } = this.#host;
    const id = typeof worker === 'string' ? worker : worker.id;
    this.#checkWorker(id);
    coordinator.drain(id);
    await this.#awaiting(
      coordinator.turned.until(
        () => this.#ended !== undefined || !coordinator.view.workers.some((other) => other.id === id),
      ),
    );
  }

  close(): Promise<void> {
    return (this.#closed ??= this.#awaiting(this.#close()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(): Promise<void> {
    const { coordinator, store } = this.#host;
    const error = new DroverError('CLOSED', 'the pool was closed');
    if (openPools.delete(this) && openPools.size === 0) process.off('beforeExit', closeOpenPools);
    coordinator.close();
    for (const mapping of this.#mappings) void mapping.abandon(error);
    await this.#served;
    this.#ended ??= { error };
    coordinator.turned.ring();
    await Promise.allSettled(this.#finishing);
    // Pilots that could not be cancelled stay on record, for the guard and `drover clean` to try again.
    const isClear = !store.failure && pilotsOf(store, 'unended').length === 0;
    await store.close();
    if (!isClear) return;
    removePool(store.folder);
    this.#callOffGuard();
  }

  async #awaiting<T>(work: Promise<T>): Promise<T> {
    if (this.#waiters++ === 0) this.#keepAlive.ref();
    try {
      return await work;
    } finally {
      if (--this.#waiters === 0) this.#keepAlive.unref();
    }
  }

  #checkOpen(): void {
    if (this.#closed) throw new DroverError('CLOSED', 'the pool is closed');
    if (this.#ended) throw this.#ended.error;
  }

  #checkWorker(id: string): void {
    const ids = this.#host.coordinator.view.workers.map((worker) => worker.id);
    if (!ids.includes(id))
      throw usageError(`the pool has no worker ${id}`, `Its workers are: ${ids.join(', ') || 'none yet'}.`);
  }

  async #prepare(
    task: unknown,
    options: AnyOptions,
    known: string[],
    stack: () => string | undefined,
  ): Promise<[Plan, Settings]> {
    const settings = settingsOf(options, known);
    const plan = await planOf(task, settings, stack);
    this.#checkOpen();
    settings.signal?.throwIfAborted();
    if (settings.worker !== undefined) this.#checkWorker(settings.worker);
    return [plan, settings];
  }

  /** In a named pool, a map is known by what it runs, and by how often that has been run before. */
  #begin(plan: Plan, settings: Settings, inputs: unknown): Mapping {
    let { name } = settings;
    if (name === undefined && this.#name !== undefined) {
      const { command, function: call, workdir, env } = plan.spec;
      const stem = `${this.#name}.${digest(JSON.stringify([command, call?.hash, call?.program, call?.member, call?.setupArgs, workdir, env])).slice(0, 8)}`;
      this.#usesOfName.set(stem, (this.#usesOfName.get(stem) ?? 0) + 1);
      name = `${stem}.${this.#usesOfName.get(stem)}`;
    }
    const mapping = new Mapping(this.#host, plan, { ...settings, name }, inputs);
    this.#mappings.add(mapping);
    return mapping;
  }

  async #collect(plan: Plan, settings: Settings, inputs: unknown): Promise<unknown[]> {
    const mapping = this.#begin(plan, settings, inputs);
    const values: unknown[] = [];
    try {
      for await (const page of mapping.pages(false)) {
        for (const { index, value, error } of page) {
          if (error) throw error();
          while (values.length < index) values.push(undefined);
          values[index] = value;
        }
      }
      return values;
    } finally {
      this.#mappings.delete(mapping);
    }
  }

  async *#stream(
    task: unknown,
    inputs: unknown,
    options: AnyOptions,
    stack: string | undefined,
  ): AsyncGenerator<TaskRecord, void> {
    const mapping = this.#begin(...(await this.#prepare(task, options, MAP_KEYS, () => stack)), inputs);
    const pages = mapping.pages(true);
    try {
      for (let next = await this.#awaiting(pages.next()); !next.done; next = await this.#awaiting(pages.next())) {
        for (const { record } of next.value) if (record) yield record;
      }
    } finally {
      this.#mappings.delete(mapping);
      await this.#awaiting(pages.return(undefined));
    }
  }
}
