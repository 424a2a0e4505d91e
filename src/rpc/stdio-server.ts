/** `drover rpc` serves the client protocol on stdin and stdout, with one JSON-RPC message on each line. */

import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { createInvalidRequestResponse, type JSONRPCServer } from 'json-rpc-2.0';
import { resolveBroadcast } from '../client/resolve-run.ts';
import { connectScriptPool, openScriptPool, type ScriptPool } from '../client/script-pool.ts';
import { resolvePoolSetting } from '../client/steer.ts';
import type { Notify } from '../model/context.ts';
import { DroverError, usageError } from '../model/errors.ts';
import { countSlots } from '../model/site.ts';
import { sumBy } from '../model/sum.ts';
import { keepAlive } from '../model/timers.ts';
import { parseReference } from '../model/value-file.ts';
import { VERSION } from '../model/version.ts';
import { parseRequest } from '../options/request.ts';
import { jsonLine, named } from '../options/values.ts';
import type { PoolHandle } from '../server/handles.ts';
import type { PoolSteering } from '../server/steering/steering.ts';
import { availableCpus } from '../system/limits.ts';
import { buildNotice, createRpcServer } from '../wire/json-rpc.ts';
import type { PoolEndingOptions } from './pool-ending.ts';
import { PoolEnding } from './pool-ending.ts';
import { parseRpcRequest } from './request.ts';
import { presentValue, withoutStack } from './result-page.ts';
import { RpcRun } from './rpc-run.ts';
import { type Handlers, METHODS, type Params } from './schemas.ts';
import { buildStoredHandlers } from './stored-methods.ts';
import { StoredRpcRun } from './stored-run.ts';

async function describeProtocol(): Promise<object> {
  const { toJsonSchema } = await import('@valibot/to-json-schema');
  const methods = Object.entries(METHODS).map(([name, { about, params, result }]) => {
    const { properties = {}, required = [] } = toJsonSchema(params);
    return {
      name,
      summary: about,
      paramStructure: 'by-name',
      params: Object.entries(properties).map(([key, schema]) => ({
        name: key,
        required: required.includes(key),
        schema,
      })),
      result: { name: 'result', schema: toJsonSchema(result) },
    };
  });
  return { openrpc: '1.3.2', info: { title: 'Drover', version: VERSION }, methods };
}

class RpcSession {
  readonly #notify: Notify;
  readonly #runs = new Map<number, RpcRun | StoredRpcRun>();
  #pool: Promise<ScriptPool> | undefined;
  #poolEnding: PoolEnding | undefined;
  #lastRun = 0;

  constructor(notify: Notify) {
    this.#notify = notify;
  }

  readonly handlers: Omit<Handlers, `stored.${string}`> = {
    'rpc.discover': describeProtocol,
    'pool.open': ({ sites, onEnd }) => this.#usePool(() => openScriptPool(sites, this.#notify), onEnd),
    'pool.connect': ({ pool, config, onEnd }) =>
      this.#usePool(() => connectScriptPool(pool, config, this.#notify), onEnd),
    'pool.workers': async () => (await this.#requirePool()).workers(),
    'pool.drain': async ({ worker }) => (await this.#requirePool()).drain(worker),
    'pool.broadcast': (params) => this.#broadcast(params),
    'pool.set': async ({ sites }) => {
      await this.#steer(resolvePoolSetting(sites));
      return { slots: countPlannedSlots(await this.#requirePool()) };
    },
    'pool.pause': () => this.#steer({ kind: 'pause' }),
    'pool.resume': () => this.#steer({ kind: 'resume' }),
    'pool.close': () => this.close(),
    'values.update': async ({ add, release }) => {
      const { values } = await this.#requirePool();
      await values.add(add.filter((id) => !release.includes(id)));
      values.release(release);
    },
    'run.check': ({ options }) => void parseRequest({ options }),
    'run.read': (params) => this.#addRun(new StoredRpcRun(params)),
    'run.submit': async (request) =>
      this.#addRun(new RpcRun(request, { pool: (await this.#pool)?.handle, notify: this.#notify })),
    'run.add': (params) => this.#findLiveRun(params.run).add(params),
    'run.withdraw': (params) => this.#findLiveRun(params.run).withdraw(params),
    'run.results': ({ run }) => this.#findRun(run).results(),
    'run.close': ({ run }) =>
      this.#findRun(run)
        .close('cancelled', this.#poolEnding)
        .finally(() => this.#runs.delete(run)),
  };

  async close(): Promise<void> {
    const [pool, ending, runs] = [this.#pool, this.#poolEnding, [...this.#runs.values()]];
    this.#pool = this.#poolEnding = undefined;
    this.#runs.clear();
    await Promise.allSettled(runs.map((run) => run.close('interrupted', ending)));
    try {
      await (await pool?.catch(() => undefined))?.close();
    } finally {
      await ending?.run(this.#notify);
    }
  }

  async #steer(steering: PoolSteering): Promise<void> {
    const pool = await this.#requirePool();
    for (const notice of (await pool.steer(steering)).notices) this.#notify(notice);
  }

  async #broadcast({ scope, input, ...given }: Params<'pool.broadcast'>): Promise<object[]> {
    const broadcast = await resolveBroadcast(parseRpcRequest(given, 'broadcast'), scope, this.#notify);
    if (input !== undefined) broadcast.input = named('input', jsonLine)(input);
    const pool = await this.#requirePool();
    return (await pool.broadcast(broadcast)).map(({ worker, slot, outcome }) => {
      const { error, result, stdoutTail, stderrTail } = outcome;
      const thrown = error === null ? null : result;
      const stdout = Buffer.from(stdoutTail).toString();
      const stderr = withoutStack(Buffer.from(stderrTail), thrown).toString();
      const file = parseReference(result);
      const path = file && join(pool.values.folder, file.id);
      const value = error === null && result !== null ? presentValue(result, path, given.code !== undefined) : null;
      // A client that is given the reference releases the file itself.
      if (file && value !== result) pool.values.release([file.id]);
      return { worker, slot, result: value, error, thrown: thrown ?? undefined, stdout, stderr };
    });
  }

  #addRun(run: RpcRun | StoredRpcRun): { run: number } {
    this.#lastRun++;
    this.#runs.set(this.#lastRun, run);
    return { run: this.#lastRun };
  }

  async #usePool(
    open: () => Promise<ScriptPool>,
    onEnd?: PoolEndingOptions,
  ): Promise<{ slots: number; valuesFolder: string }> {
    if (this.#pool) throw usageError('a pool is open already', 'Close it first, or start another "drover rpc".');
    this.#pool = open();
    try {
      const { slots, values } = (await this.#pool).handle;
      this.#poolEnding = onEnd && new PoolEnding(onEnd);
      return { slots, valuesFolder: values.folder };
    } catch (error) {
      this.#pool = undefined;
      throw error;
    }
  }

  async #requirePool(): Promise<PoolHandle> {
    if (this.#pool) return (await this.#pool).handle;
    throw new DroverError('CLOSED', 'no pool is open', { hint: 'Call pool.open or pool.connect first.' });
  }

  #findLiveRun(id: number): RpcRun {
    const run = this.#findRun(id);
    if (run instanceof RpcRun) return run;
    throw usageError(`run ${id} is open only for reading`);
  }

  #findRun(id: number): RpcRun | StoredRpcRun {
    const run = this.#runs.get(id);
    if (run) return run;
    throw new DroverError('CLOSED', `run ${id} is not open`);
  }
}

/** A pool's `slots` would still count the workers that are about to go. The sites of a remote pool are not known. */
function countPlannedSlots({ sites, slots }: PoolHandle): number {
  return sumBy(sites, (site) => site.workers * site.nodes * countSlots(site.slots, availableCpus())) || slots;
}

/** The library would answer a batch of one with a bare response, and throw on a batch that has null in it. */
async function respond(server: JSONRPCServer, line: string): Promise<unknown> {
  try {
    const response = await server.receiveJSON(line);
    const isBatch = line.trimStart().startsWith('[') && response && 'id' in response && response.id !== null;
    return isBatch ? [response] : response;
  } catch {
    return createInvalidRequestResponse({});
  }
}

/** Serves until stdin ends or `signal` fires, and then closes what the client has left open. */
export async function serveStdio(writeLine: (text: string) => Promise<void>, signal: AbortSignal): Promise<void> {
  // A client that reads no more has gone, and the end of stdin tells of that.
  const send = (message: unknown): Promise<void> => writeLine(JSON.stringify(message)).catch(() => {});
  const notify: Notify = (message) => void send(buildNotice(message));
  const [session, left] = [new RpcSession(notify), new AbortController()];
  const handlers: Handlers = { ...session.handlers, ...buildStoredHandlers(notify, left.signal) };
  const methods = Object.entries(METHODS).map(([name, { params }]) => [
    name,
    { params, run: Reflect.get(handlers, name) },
  ]);
  const server = createRpcServer(Object.fromEntries(methods));
  const pending = new Set<Promise<void>>();
  for await (const line of createInterface({ input: process.stdin, crlfDelay: Infinity, signal })) {
    if (line.trim() === '') continue;
    const responding = respond(server, line).then(async (response) => {
      if (response) await send(response);
      pending.delete(responding);
    });
    pending.add(responding);
  }
  left.abort();
  // With stdin closed, nothing else holds the process. A run that is still being submitted is closed by the second call.
  await keepAlive(session.close().finally(() => Promise.all(pending)));
  await keepAlive(session.close());
}
