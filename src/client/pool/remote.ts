/** A pool at the far end of a link. */
import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import * as v from 'valibot';
import { type Access, CLIENT_IDENTITY, MANUAL_IDENTITY } from '../../model/access.ts';
import { NO_BYTES } from '../../model/attempt.ts';
import { printable } from '../../model/bytes.ts';
import { DroverError, errorMessage, formatError, usageError } from '../../model/errors.ts';
import type { Ending } from '../../model/run.ts';
import { keepAlive } from '../../model/timers.ts';
import { SECOND_MS } from '../../model/units.ts';
import type { ReturnValue } from '../../results/result-stream.ts';
import { resolveRunName } from '../../results/run-names.ts';
import { type RunStatus, readRunStatus } from '../../results/status.ts';
import type { TaskUpdate } from '../../results/updates.ts';
import type { Progress } from '../../server/job.ts';
import type { Answer, Question } from '../../server/service.ts';
import type { PoolMethods } from '../../server/visit.ts';
import { findLiveOwner } from '../../store/engine/lease.ts';
import { clientAccessFile, findDatabase, folderOfPool, folderOfRun } from '../../store/layout.ts';
import { nowMs } from '../../system/clock.ts';
import { readConfigFile } from '../../system/files.ts';
import { Caller } from '../../wire/calls.ts';
import { poolNames } from '../known.ts';
import { type Order, RETURN } from '../order.ts';
import type { Broadcast, PoolAccess, Reading, Reply, RunHandle, Source, WorkerFacts } from './access.ts';
import { PageBuilder } from './pages.ts';

const DIAL_TIMEOUT_MS = 10 * SECOND_MS;

const AccessFile = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    epoch: v.number(),
    name: v.string(),
    key: v.string(),
    addresses: v.array(v.string()),
    port: v.number(),
    here: v.optional(v.object({ host: v.string(), path: v.string() })),
    redis: v.optional(v.object({ url: v.string(), login: v.string(), prefix: v.string(), ca: v.optional(v.string()) })),
    orphanMs: v.number(),
  }),
);

export function readAccess(file: string, wanted: typeof CLIENT_IDENTITY | typeof MANUAL_IDENTITY): Access {
  let text: string;
  try {
    text = readConfigFile(file).toString();
  } catch (error) {
    throw usageError(`cannot read ${printable(file, 300)}: ${errorMessage(error)}`);
  }
  const { success, output } = v.safeParse(AccessFile, text);
  const hint = `"drover access --pool NAME${wanted === CLIENT_IDENTITY ? ' --client' : ''}" prints the right file.`;
  if (!success) throw usageError(`${printable(file, 300)} is not an access file`, hint);
  if (output.name === wanted) return output;
  throw usageError(
    `${printable(file, 300)} has a ${output.name === CLIENT_IDENTITY ? "client's key, which is not for workers" : "worker's key, which cannot submit tasks or read results"}`,
    hint,
  );
}

/** A standing pool by its name or by a client's file, or the pool of a live run. */
export type Target = { pool: string } | { run: string | undefined };

function accessOf(target: Target): Access {
  const isPool = 'pool' in target;
  const name = isPool ? target.pool : resolveRunName(target.run);
  const pool = isPool ? undefined : readRunStatus(name).pool;
  if (pool) return accessOf({ pool });
  const folder = isPool ? folderOfPool(name) : folderOfRun(name);
  if (isPool && (name.includes('/') || !findDatabase(folder))) {
    if (name.includes('/') || existsSync(name)) return readAccess(name, CLIENT_IDENTITY);
    const others = poolNames().join(', ');
    throw usageError(
      `there is no pool named "${printable(name)}"`,
      `${others ? `The pools are ${others}. ` : ''}Start one with "drover serve --pool NAME".`,
    );
  }
  if (findLiveOwner(folder)) return readAccess(clientAccessFile(folder), CLIENT_IDENTITY);
  throw new DroverError('LINK', `${isPool ? 'pool' : 'run'} ${name} is not running`, {
    hint: isPool ? `Start it with "drover serve --pool ${name}".` : undefined,
  });
}

export class RemotePool implements PoolAccess {
  slots = 1;
  readonly #target: Target;
  #caller: Promise<Caller<PoolMethods>> | undefined;

  static async connect(target: Target): Promise<RemotePool> {
    const pool = new RemotePool(target);
    await pool.caller();
    return pool;
  }

  private constructor(target: Target) {
    this.#target = target;
  }

  /** A link that has been lost is made anew. */
  async caller(): Promise<Caller<PoolMethods>> {
    const earlier = this.#caller;
    const caller = await earlier?.catch(() => undefined);
    if (caller && !caller.lost) return caller;
    return this.#caller === earlier || !this.#caller ? (this.#caller = this.#dial()) : this.#caller;
  }

  async open(order: Order, source: Source): Promise<RemoteRun> {
    const run = new RemoteRun(this, order, source);
    await run.open();
    return run;
  }

  async workers(): Promise<WorkerFacts[]> {
    return (await (await this.caller()).call('workers', undefined)).value;
  }

  async answer(question: Question): Promise<Answer> {
    return (await (await this.caller()).call('answer', question)).value;
  }

  async drain(worker: string): Promise<void> {
    await (await this.caller()).call('drain', worker);
  }

  async broadcast(broadcast: Broadcast): Promise<Reply[]> {
    const { value, bytes } = await (await this.caller()).call('broadcast', broadcast);
    return value.map((reply, index) => ({
      ...reply,
      outcome: {
        ...reply.outcome,
        stdoutTail: bytes[2 * index] ?? NO_BYTES,
        stderrTail: bytes[2 * index + 1] ?? NO_BYTES,
      },
    }));
  }

  async access(isClient: boolean): Promise<Access> {
    return (await (await this.caller()).call('access', isClient)).value;
  }

  /** Resolves to what the user should hear of the runners' exits. A pool that has gone has none left to end. */
  async releaseRunners(): Promise<string[]> {
    const caller = await this.#caller?.catch(() => undefined);
    const answer = await caller?.call('releaseRunners', undefined).catch((error: unknown) => {
      if (!caller.lost) throw error;
    });
    return answer?.value ?? [];
  }

  /** Resolves when its pilots are gone. */
  async stop(): Promise<void> {
    const caller = await this.caller();
    await caller.call('stop', undefined).catch((error: unknown) => caller.lost ?? Promise.reject(error));
    const folder = 'pool' in this.#target ? folderOfPool(this.#target.pool) : '';
    while (!caller.lost || (findDatabase(folder) && findLiveOwner(folder))) await sleep(20);
  }

  async close(): Promise<void> {
    (await this.#caller?.catch(() => undefined))?.close();
  }

  async #dial(): Promise<Caller<PoolMethods>> {
    const access = accessOf(this.#target);
    const { dial } = await import('../../wire/dial.ts');
    const stream = await keepAlive(dial(access, DIAL_TIMEOUT_MS));
    if ('unref' in stream && typeof stream.unref === 'function') stream.unref();
    const caller = new Caller<PoolMethods>(stream);
    this.slots = (await caller.call('hello', undefined)).value.slots;
    return caller;
  }
}

interface RunLink {
  caller: Caller<PoolMethods>;
  /** The pool knows the run by this number on this link. */
  run: number;
}

let lastRun = 0;

export class RemoteRun implements RunHandle {
  name = '';
  from = 0;
  progress: Progress = {
    total: 0,
    done: 0,
    failed: 0,
    skipped: 0,
    isMerging: false,
    inputOpen: true,
    ended: 0,
    activity: undefined,
  };
  /** Resolves when the pool has all of the input, or wants no more. False if the input was bad, or the link lost. */
  sent = Promise.resolve(true);
  readonly #pool: RemotePool;
  readonly #order: Order;
  readonly #source: Source;
  #link: RunLink | undefined;
  #isSent = false;
  #isStopped = false;

  constructor(pool: RemotePool, order: Order, source: Source) {
    this.#pool = pool;
    this.#order = order;
    this.#source = source;
  }

  async open(): Promise<void> {
    const { input, stopped } = this.#source;
    const link = { caller: await this.#pool.caller(), run: ++lastRun };
    const giveUp = (): void =>
      void link.caller.call('interrupt', { run: link.run, ending: { kind: 'interrupted' } }).catch(() => {});
    const attaching = this.#attach(link, this.#order, input?.readAhead);
    this.#isSent = input === undefined;
    if (input)
      this.sent = this.#send(link, input.batches).catch((error: unknown) =>
        error instanceof DroverError ? false : Promise.reject(error),
      );
    stopped.signal.addEventListener('abort', giveUp);
    if (stopped.signal.aborted) giveUp();
    await attaching
      .catch((error: unknown) => {
        stopped.signal.throwIfAborted();
        throw error;
      })
      .finally(() => stopped.signal.removeEventListener('abort', giveUp));
  }

  async *pages(reading: Reading): AsyncGenerator<(TaskUpdate | ReturnValue)[], Ending | undefined> {
    const builder = new PageBuilder();
    const shown = this.#order.face === 'command' ? new Shown() : undefined;
    try {
      for (let link = this.#link; link; link = this.#link) {
        const { caller, run } = link;
        const next = await (async () => {
          const { value, bytes } = await caller.call('page', { run, reading }, this.#order.face === 'script');
          builder.begin();
          builder.add(value.part, bytes);
          for (let { isLast } = value.part; !isLast; ) {
            const more = await caller.call('part', run);
            builder.add(more.value, more.bytes);
            ({ isLast } = more.value);
          }
          return value;
        })().catch((error: unknown) => this.#comeBack(error));
        if (!next) continue;
        this.progress = next.progress;
        next.notices.forEach(this.#source.notify);
        if (next.end) return next.end.ending;
        const page = builder
          .end(next.items)
          .filter((item) => item.kind !== 'taskEnded' || (shown?.add(item.row.task) ?? true));
        if (page.length > 0) yield page;
      }
      return undefined;
    } finally {
      builder.close();
    }
  }

  stop(ending: Ending): void {
    this.#isStopped = true;
    this.#source.stopped.abort();
    this.#link?.caller.call('interrupt', { run: this.#link.run, ending }).catch(() => {}); // A lost link stops it too.
  }

  async close(): Promise<RunStatus | undefined> {
    const link = this.#link;
    this.#link = undefined;
    this.#source.stopped.abort();
    if (!link || link.caller.lost) return undefined;
    const { status, notices } = (await link.caller.call('close', link.run)).value;
    notices.forEach(this.#source.notify);
    return status;
  }

  async #attach(link: RunLink, order: Order, readAhead?: 'little' | 'endless' | 'finite'): Promise<RunLink> {
    const { notices, ...facts } = (await link.caller.call('open', { run: link.run, order, readAhead })).value;
    Object.assign(this, facts);
    notices.forEach(this.#source.notify);
    return (this.#link = link);
  }

  async #send({ caller, run }: RunLink, batches: NonNullable<Source['input']>['batches']): Promise<boolean> {
    const { signal } = this.#source.stopped;
    try {
      for await (const batch of batches) if (!(await caller.call('input', { run, batch })).value) return false;
    } catch (error) {
      if (signal.aborted || caller.lost) return false;
      if (!(error instanceof DroverError)) throw error;
      return (await caller.call('input', { run, batch: null, flaw: formatError(error) })).value;
    }
    return (this.#isSent = !signal.aborted && (await caller.call('input', { run, batch: null })).value);
  }

  /** A run of the command line whose input is stored is followed again when its pool is back. */
  async #comeBack(error: unknown): Promise<undefined> {
    if (error !== this.#link?.caller.lost || this.#order.face !== 'command' || !this.#isSent) throw error;
    const untilMs = nowMs() + 60 * SECOND_MS;
    this.#source.notify(`${errorMessage(error)}; waiting a minute for it`);
    while (!this.#isStopped && nowMs() < untilMs) {
      await sleep(SECOND_MS / 2);
      const link = await this.#pool
        .caller()
        .then((caller) => this.#attach({ caller, run: ++lastRun }, { ...this.#order, start: RETURN }))
        .catch(() => undefined);
      if (link) return undefined;
    }
    throw error;
  }
}

/** The tasks whose outcomes have been passed on, a bit for each. A run that is followed anew gives them all again. */
class Shown {
  #bits = new Uint8Array(1024);

  /** False if it was there already. */
  add(task: number): boolean {
    const [byte, bit] = [Math.floor(task / 8), 1 << (task % 8)];
    if (byte >= this.#bits.length) this.#bits = Buffer.concat([this.#bits], 2 * byte);
    const held = this.#bits[byte] ?? 0;
    this.#bits[byte] = held | bit;
    return (held & bit) === 0;
  }
}
