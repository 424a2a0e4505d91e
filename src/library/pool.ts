/** A script's pool. It keeps the process alive only while the script is waiting for it. */
import { resolveBroadcast } from '../client/resolve-run.ts';
import type { ScriptPool } from '../client/script-pool.ts';
import { digest } from '../code/function-source.ts';
import type { Notify } from '../model/context.ts';
import { DroverError, usageError } from '../model/errors.ts';
import { keepAlive } from '../model/timers.ts';
import { decodeValue } from '../model/value.ts';
import { acceptInputs, EncodedInput, type Inputs } from './input-reader.ts';
import { type MapContext, Mapping } from './mapping.ts';
import { parseScriptOptions, type ScriptOptions, type ScriptRequest } from './options.ts';
import { canShareRun, SharedCalls } from './shared-calls.ts';
import { prepareTask } from './tasks.ts';
import type { BroadcastAnswer, TaskRecord, WorkerInfo } from './types.ts';

const captureStack = (): string | undefined => new Error().stack;

const openPools = new Map<LibraryPool, Notify>();

function closeOpenPools(): void {
  // The script has nothing left to do, so nobody is there to catch a failure.
  for (const [pool, notify] of openPools) {
    pool.close().catch((error: unknown) => {
      notify(String(error));
      process.exitCode ||= 1;
    });
  }
}

export class LibraryPool {
  readonly #pool: ScriptPool;
  readonly #context: MapContext;
  readonly #name: string | undefined;
  readonly #calls: SharedCalls;
  readonly #usesOfName = new Map<string, number>();
  #closed: Promise<void> | undefined;

  constructor(pool: ScriptPool, name: string | undefined, notify: Notify) {
    this.#pool = pool;
    this.#context = { pool: pool.handle, notify, mappings: new Set() };
    this.#name = name;
    this.#calls = new SharedCalls(this.#context);
    if (openPools.size === 0) process.on('beforeExit', closeOpenPools);
    openPools.set(this, notify);
  }

  async map(task: unknown, given: unknown, options: ScriptOptions = {}): Promise<unknown[]> {
    const inputs = acceptInputs(given);
    return keepAlive(this.#collect(await this.#prepare(task, options, 'map', captureStack), inputs));
  }

  async flatMap(task: unknown, inputs: unknown, options?: ScriptOptions): Promise<unknown[]> {
    return (await this.map(task, inputs, options)).flat();
  }

  stream(task: unknown, inputs: unknown, options: ScriptOptions = {}): AsyncGenerator<TaskRecord, void> {
    return this.#stream(task, acceptInputs(inputs), options, captureStack());
  }

  async call(task: unknown, given?: unknown, options: ScriptOptions = {}): Promise<unknown> {
    const input = new EncodedInput(given);
    const script = await this.#prepare(task, options, 'map', captureStack);
    if (this.#name === undefined && canShareRun(script)) return keepAlive(this.#calls.call(script, input));
    return (await keepAlive(this.#collect(script, new Set([input]))))[0];
  }

  async broadcast(task: unknown, options: ScriptOptions = {}): Promise<BroadcastAnswer<unknown>[]> {
    const { request } = await this.#prepare(task, options, 'broadcast', captureStack);
    const { scope = 'worker' } = options;
    if (scope !== 'worker' && scope !== 'runner') throw usageError("scope must be 'worker' or 'runner'");
    const broadcast = await resolveBroadcast(request, scope, this.#context.notify);
    const replies = await keepAlive(this.#pool.handle.broadcast(broadcast));
    return replies.map(({ worker, slot, outcome: { error, result, stdoutTail, stderrTail } }) => {
      const place = scope === 'runner' ? { worker, slot } : { worker };
      process.stderr.write(request.function ? Buffer.concat([stdoutTail, stderrTail]) : stderrTail);
      if (error !== null) return { ...place, error };
      return { ...place, result: result === null ? Buffer.from(stdoutTail).toString() : decodeValue(result) };
    });
  }

  workers(): Promise<WorkerInfo[]> {
    return keepAlive(this.#pool.handle.workers());
  }

  async drain(worker: string | { id: string } | undefined): Promise<void> {
    const id = typeof worker === 'string' ? worker : worker?.id;
    if (id === undefined) throw usageError('drain needs a worker, or its id', 'pool.workers() lists them.');
    return keepAlive(this.#pool.handle.drain(id));
  }

  close(): Promise<void> {
    this.#closed ??= keepAlive(this.#close());
    return this.#closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #close(): Promise<void> {
    openPools.delete(this);
    if (openPools.size === 0) process.off('beforeExit', closeOpenPools);
    const error = new DroverError('CLOSED', 'the pool was closed');
    for (const mapping of this.#context.mappings) mapping.abandon(error);
    await this.#pool.close();
  }

  async #prepare(
    task: unknown,
    options: ScriptOptions,
    kind: 'map' | 'broadcast',
    stack: () => string | undefined,
  ): Promise<ScriptRequest> {
    const script = parseScriptOptions(options, kind);
    await prepareTask(task, script.request, options.setupArgs, stack);
    if (this.#closed) throw new DroverError('CLOSED', 'the pool is closed');
    if (this.#pool.failure !== undefined) throw this.#pool.failure;
    script.signal?.throwIfAborted();
    return script;
  }

  #begin(script: ScriptRequest, inputs: Inputs): Mapping {
    if (this.#name !== undefined) script.request.options.name ??= this.#nameMap(script);
    return new Mapping(this.#context, script, inputs);
  }

  /** In a named pool, a map is known by what it runs and how often that has been run. Stored runs have these names. */
  #nameMap({ request: { command, function: prepared, options, folder } }: ScriptRequest): string {
    const { hash, program, member, setupArgs } = prepared?.spec ?? {};
    const { shared = folder, own } = options.workdir ?? {};
    const work = JSON.stringify([command, hash, program, member, setupArgs, shared + (own ?? ''), options.env ?? {}]);
    const stem = `${this.#name}.${digest(work).slice(0, 8)}`;
    const uses = (this.#usesOfName.get(stem) ?? 0) + 1;
    this.#usesOfName.set(stem, uses);
    return `${stem}.${uses}`;
  }

  async #collect(script: ScriptRequest, inputs: Inputs): Promise<unknown[]> {
    const values: unknown[] = [];
    for await (const page of this.#begin(script, inputs).pages(false)) {
      for (const { index, value, error } of page) {
        if (error) throw error();
        while (values.length < index) values.push(undefined);
        values[index] = value;
      }
    }
    return values;
  }

  async *#stream(
    task: unknown,
    inputs: Inputs,
    options: ScriptOptions,
    stack: string | undefined,
  ): AsyncGenerator<TaskRecord, void> {
    const pages = this.#begin(await this.#prepare(task, options, 'map', () => stack), inputs).pages(true);
    try {
      for (let next = await keepAlive(pages.next()); !next.done; next = await keepAlive(pages.next())) {
        for (const { record } of next.value) if (record) yield record;
      }
    } finally {
      await keepAlive(pages.return(undefined));
    }
  }
}
