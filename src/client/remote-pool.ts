/** A pool at the far end of a link. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { Access } from '../model/access.ts';
import { NO_BYTES } from '../model/attempt.ts';
import type { Notify } from '../model/context.ts';
import { DroverError } from '../model/errors.ts';
import type { RunnerExitNotice } from '../model/runner.ts';
import { keepAlive } from '../model/timers.ts';
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import { parseReference } from '../model/value-file.ts';
import type { PoolCaller, PoolMethods } from '../server/client-connection.ts';
import type { Broadcast, BroadcastReply, PoolHandle, Submitter } from '../server/handles.ts';
import type { Inspection, InspectionQuery } from '../server/inspection.ts';
import type { RunDefinition } from '../server/run-definition.ts';
import type { PoolSteering, SteeringReply } from '../server/steering/steering.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { findDatabase, folderOfPool } from '../store/layout.ts';
import { nowMs } from '../system/clock.ts';
import { RpcCaller } from '../wire/json-rpc.ts';
import { WIRE_VERSION } from '../wire/messages.ts';
import { findAccess, type PoolTarget } from './find-pool.ts';
import { RemoteRun } from './remote-run.ts';
import { RemoteValues } from './remote-values.ts';

const DIAL_TIMEOUT_MS = 10 * SECOND_MS;

/** Gives false if the link is lost before the pool has answered. */
function askToStop(caller: PoolCaller): Promise<boolean> {
  return caller.call('pool.stop', {}).then(
    () => true,
    (error: unknown) => (caller.lost ? false : Promise.reject(error)),
  );
}

export class RemotePool implements PoolHandle {
  readonly sites = [];
  readonly values = new RemoteValues(() => this.#connected());
  slots = 1;
  readonly #target: PoolTarget;
  readonly #notify: Notify;
  readonly #runs = new Set<RemoteRun>();
  #caller: Promise<PoolCaller> | undefined;
  #lastRunNumber = 0;

  /** `notify` gets the notices of every run that is opened on this pool. */
  static async connect(target: PoolTarget, notify: Notify = () => {}): Promise<RemotePool> {
    const pool = new RemotePool(target, notify);
    await pool.#connected();
    return pool;
  }

  private constructor(target: PoolTarget, notify: Notify) {
    this.#target = target;
    this.#notify = notify;
  }

  async openRun(definition: RunDefinition, submitter: Submitter): Promise<RemoteRun> {
    const run: RemoteRun = new RemoteRun(definition, submitter, {
      values: this.values,
      connect: () => this.#connectedWithValues(),
      nextRunNumber: () => ++this.#lastRunNumber,
      onClosed: () => this.#runs.delete(run),
    });
    await run.open();
    this.#runs.add(run);
    return run;
  }

  async workers(): ReturnType<PoolHandle['workers']> {
    return (await this.#connected()).call('pool.workers', {});
  }

  async inspect(query: InspectionQuery): Promise<Inspection> {
    return (await this.#connected()).call('pool.inspect', query);
  }

  async drain(worker: string): Promise<void> {
    await (await this.#connected()).call('pool.drain', { worker });
  }

  async broadcast(broadcast: Broadcast): Promise<BroadcastReply[]> {
    const caller = await this.#connectedWithValues();
    const { replies, bytes } = await caller.call('pool.execute', broadcast);
    for (const [index, { outcome }] of replies.entries()) {
      outcome.stdoutTail = bytes[2 * index] ?? NO_BYTES;
      outcome.stderrTail = bytes[2 * index + 1] ?? NO_BYTES;
      const file = parseReference(outcome.result);
      if (file) await this.values.adopt(caller, file.id);
    }
    return replies;
  }

  async access(isClient: boolean): Promise<Access> {
    return (await this.#connected()).call('pool.access', { isClient });
  }

  /** Closes this client's runs, and then lets their runners exit. A pool that has gone has none left to end. */
  async releaseRunners(): Promise<RunnerExitNotice[]> {
    await Promise.allSettled([...this.#runs].map((run) => run.close()));
    const caller = await this.#present();
    try {
      return (await caller?.call('pool.releaseRunners', {})) ?? [];
    } catch (error) {
      if (caller?.lost) return [];
      throw error;
    }
  }

  async steer(steering: PoolSteering): Promise<SteeringReply> {
    const caller = await this.#connected();
    const reply = await caller.call('pool.steer', steering);
    this.slots = (await caller.call('pool.hello', { version: WIRE_VERSION })).slots;
    return reply;
  }

  /** Resolves when the pool's pilots are gone. */
  async stop(): Promise<void> {
    const folder = 'pool' in this.#target ? folderOfPool(this.#target.pool) : '';
    const isLive = (): boolean => Boolean(findDatabase(folder) && findLiveOwner(folder));
    const untilMs = nowMs() + MINUTE_MS;
    let caller = await this.#connected();
    // A pool that has not answered is either gone, or has never heard the request.
    while (!(await askToStop(caller))) {
      try {
        caller = await this.#connected();
      } catch (error) {
        if (!isLive()) return;
        if (nowMs() > untilMs) throw error;
        await sleep(SECOND_MS / 2);
      }
    }
    while (!caller.lost || isLive()) await sleep(20);
  }

  async close(): Promise<void> {
    (await this.#present())?.close();
    await this.values.close();
  }

  async #connectedWithValues(): Promise<PoolCaller> {
    const caller = await this.#connected();
    await this.values.restore(caller);
    return caller;
  }

  async #present(): Promise<PoolCaller | undefined> {
    return this.#caller?.catch(() => undefined);
  }

  /** A link that has been lost is made anew, once for all who wait for it. */
  async #connected(): Promise<PoolCaller> {
    const earlier = this.#caller;
    const caller = await this.#present();
    if (caller && !caller.lost) return caller;
    if (this.#caller === earlier || !this.#caller) this.#caller = this.#dial();
    return this.#caller;
  }

  async #dial(): Promise<PoolCaller> {
    const access = findAccess(this.#target);
    const { dial } = await import('../wire/dial.ts');
    const stream = await keepAlive(dial(access, DIAL_TIMEOUT_MS));
    if ('unref' in stream && typeof stream.unref === 'function') stream.unref();
    const caller = new RpcCaller<PoolMethods>(stream, this.#notify);
    const hello = await caller.call('pool.hello', { version: WIRE_VERSION }).catch((error: unknown) => {
      if (error !== caller.lost) throw error;
      throw new DroverError('LINK', 'the pool hung up on this client', {
        hint: 'If another version of Drover started it, end its process with kill, and start it again.',
      });
    });
    this.slots = hello.slots;
    return caller;
  }
}
