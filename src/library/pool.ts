/** A script's pool. It keeps the process alive only while the script is waiting for it. */
import { digest } from '../code/function-source.ts';
import { parseCommand } from '../inputs/placeholders.ts';
import { DroverError, usageError } from '../model/errors.ts';
import { BROADCAST_TIMEOUT_MS, NO_CHECKPOINTS } from '../model/run.ts';
import { keepAlive } from '../model/timers.ts';
import { decodeValue } from '../model/value.ts';
import { workOf } from '../server/job.ts';
import { type Backing, notify } from './backing.ts';
import { SharedCalls } from './calls.ts';
import { type Host, Mapping } from './mapping.ts';
import { type AnyOptions, BROADCAST_KEYS, MAP_KEYS, type Settings, settingsOf } from './options.ts';
import { InputReader, Snapshot } from './reading.ts';
import { type Plan, planOf } from './tasks.ts';
import type { BroadcastAnswer, Pool, TaskRecord, WorkerInfo } from './types.ts';

const stackHere = (): string | undefined => new Error().stack;

const openPools = new Set<ScriptPool>();

function closeOpenPools(): void {
  for (const pool of openPools) {
    pool.close().catch((error: unknown) => {
      notify(String(error));
      process.exitCode ||= 1;
    });
  }
}

export async function poolOn(backing: Backing, name: string | undefined): Promise<Pool> {
  const pool = new ScriptPool(backing, name);
  await pool.started();
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- The overloads say what each kind of task gives.
  return pool as unknown as Pool;
}

class ScriptPool {
  readonly #host: Host;
  readonly #name: string | undefined;
  readonly #calls: SharedCalls;
  readonly #backing: Backing;
  readonly #mappings = new Set<Mapping>();
  readonly #finishing = new Set<Promise<unknown>>();
  readonly #usesOfName = new Map<string, number>();
  #closed: Promise<void> | undefined;

  constructor(backing: Backing, name: string | undefined) {
    const closeAfter = (work: Promise<unknown>): void => {
      this.#finishing.add(work);
      void Promise.allSettled([work]).then(() => this.#finishing.delete(work));
    };
    this.#backing = backing;
    this.#host = { pool: backing.access, notify, closeAfter };
    this.#name = name;
    this.#calls = new SharedCalls(this.#host);
    if (openPools.add(this).size === 1) process.on('beforeExit', closeOpenPools);
  }

  async started(): Promise<void> {
    await keepAlive(this.#backing.started()).catch(async (error: unknown) => {
      await this.close().catch(() => {});
      throw error;
    });
  }

  async map(task: unknown, given: unknown, options: AnyOptions = {}): Promise<unknown[]> {
    const inputs = InputReader.accept(given);
    const [plan, settings] = await this.#prepare(task, options, MAP_KEYS, stackHere);
    return keepAlive(this.#collect(plan, settings, inputs));
  }

  async flatMap(task: unknown, inputs: unknown, options?: AnyOptions): Promise<unknown[]> {
    return (await this.map(task, inputs, options)).flat();
  }

  stream(task: unknown, inputs: unknown, options: AnyOptions = {}): AsyncGenerator<TaskRecord, void> {
    return this.#stream(task, InputReader.accept(inputs), options, stackHere());
  }

  async call(task: unknown, input?: unknown, options: AnyOptions = {}): Promise<unknown> {
    const snapshot = new Snapshot(input);
    const [plan, settings] = await this.#prepare(task, options, MAP_KEYS, stackHere);
    if (this.#name === undefined && SharedCalls.suits(plan, settings))
      return keepAlive(this.#calls.call(plan, settings, snapshot));
    return (await keepAlive(this.#collect(plan, settings, new Set([snapshot]))))[0];
  }

  async broadcast(task: unknown, options: AnyOptions = {}): Promise<BroadcastAnswer<unknown>[]> {
    const [{ spec, code, environment }] = await this.#prepare(task, options, BROADCAST_KEYS, stackHere);
    const { scope = 'worker' } = options;
    if (scope !== 'worker' && scope !== 'runner') throw usageError("scope must be 'worker' or 'runner'");
    const template =
      spec.command === null ? parseCommand(null, spec.shape, notify) : { shape: spec.shape, parts: [spec.command] };
    const work = workOf(
      { name: 'broadcast', spec: { ...spec, timeoutMs: null }, template, code, environment },
      () => NO_CHECKPOINTS,
      notify,
    );
    const timeoutMs = spec.timeoutMs ?? BROADCAST_TIMEOUT_MS;
    const replies = await keepAlive(this.#host.pool.broadcast({ work, scope, timeoutMs }));
    return replies.map(({ worker, slot, outcome: { error, result, stdoutTail, stderrTail } }) => {
      const place = scope === 'runner' ? { worker, slot } : { worker };
      process.stderr.write(spec.function ? Buffer.concat([stdoutTail, stderrTail]) : stderrTail);
      if (error !== null) return { ...place, error };
      return { ...place, result: result === null ? Buffer.from(stdoutTail).toString() : decodeValue(result) };
    });
  }

  workers(): Promise<WorkerInfo[]> {
    return keepAlive(this.#host.pool.workers());
  }

  async drain(worker: string | { id: string } | undefined): Promise<void> {
    const id = typeof worker === 'string' ? worker : worker?.id;
    if (id === undefined) throw usageError('drain needs a worker, or its id', 'pool.workers() lists them.');
    return keepAlive(this.#host.pool.drain(id));
  }

  close(): Promise<void> {
    return (this.#closed ??= keepAlive(this.#close()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(): Promise<void> {
    const error = new DroverError('CLOSED', 'the pool was closed');
    if (openPools.delete(this) && openPools.size === 0) process.off('beforeExit', closeOpenPools);
    for (const mapping of this.#mappings) void mapping.abandon(error);
    await this.#backing.close(() => Promise.allSettled(this.#finishing));
  }

  #checkOpen(): void {
    if (this.#closed) throw new DroverError('CLOSED', 'the pool is closed');
    if (this.#backing.failure !== undefined) throw this.#backing.failure;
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
    return [plan, settings];
  }

  /** In a named pool, a map is known by what it runs, and by how often that has been run before. */
  #begin(plan: Plan, settings: Settings, inputs: unknown): Mapping {
    let { name } = settings;
    if (name === undefined && this.#name !== undefined) {
      const { command, function: call, workdir, env } = plan.spec;
      const stem = `${this.#name}.${digest(JSON.stringify([command, call?.hash, call?.program, call?.member, call?.setupArgs, workdir + (plan.spec.ownWorkdir ?? ''), env])).slice(0, 8)}`;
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
      for (let next = await keepAlive(pages.next()); !next.done; next = await keepAlive(pages.next())) {
        for (const { record } of next.value) if (record) yield record;
      }
    } finally {
      this.#mappings.delete(mapping);
      await keepAlive(pages.return(undefined));
    }
  }
}
