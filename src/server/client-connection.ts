/** The methods that a pool answers on a link. Its clients are Drover's own, of the same version, and have shown its key. */

import { stat } from 'node:fs/promises';
import type { Duplex } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import * as v from 'valibot';
import type { Coordinator } from '../coordinator/coordinator.ts';
import { CLIENT_IDENTITY, MANUAL_IDENTITY } from '../model/access.ts';
import { NO_BYTES } from '../model/attempt.ts';
import { DroverError, inputError, usageError } from '../model/errors.ts';
import type { InputBatch } from '../model/input.ts';
import { getOrInsert } from '../model/maps.ts';
import type { Ending } from '../model/run.ts';
import { withTimeout } from '../model/timers.ts';
import { isValueId, parseReference } from '../model/value-file.ts';
import { Condition } from '../system/clock.ts';
import { readChunkAt } from '../system/file-chunks.ts';
import { createRpcServer, method, type RpcCaller, RpcResponder } from '../wire/json-rpc.ts';
import { WIRE_VERSION } from '../wire/messages.ts';
import { type ClientFiles, Uploads } from './client-files.ts';
import type { Broadcast, PoolHandle, Submitter } from './handles.ts';
import { PAGE_MODES } from './handles.ts';
import { InputChannel } from './input-channel.ts';
import { type InspectionQuery, inspectRun } from './inspection.ts';
import { PagePoller, PROGRESS_MS } from './page-poller.ts';
import { type OutputPart, splitOutput, stripOutput } from './page-transfer.ts';
import type { PoolRun } from './pool-run.ts';
import type { RunDefinition } from './run-definition.ts';
import type { PoolSteering } from './steering/steering.ts';

/** A standing pool takes runs from its clients. */
export interface RunHost {
  openRun(definition: RunDefinition, submitter: Submitter): Promise<PoolRun>;
  /** The run's client has gone without closing it. */
  release(run: PoolRun): void;
  stop(): void;
}

interface OpenRun {
  run: PoolRun;
  poller?: PagePoller;
  /** This gives the output of the last page that has not been sent yet. */
  parts?: Iterator<OutputPart, undefined>;
  /** These are the paths of the last page's value files, so that each is checked only once. */
  valueFiles: Map<string, Promise<string>>;
}

/** Whoever has a client's key can run any command, so what Drover's own client has built needs no deeper check. */
const built = <Value>(): v.GenericSchema<unknown, Value> => v.custom<Value>((value) => typeof value === 'object');
const NONE = v.object({});
/** The client numbers its runs, so that it can send input at once: a continued run reads that before it opens. */
const RUN = { run: v.number() };
const VALUE = { id: v.custom<string>(isValueId) };
/** A value file without a run is that of a broadcast's result. */
const RESULT_FILE = { ...VALUE, run: v.optional(v.number()) };

class ClientConnection {
  readonly runs = new Map<number, OpenRun>();
  readonly responder: RpcResponder;
  readonly #channels = new Map<number, InputChannel>();
  readonly #host: RunHost | undefined;
  readonly #uploads: Uploads;
  /** A connection has one function for notices, so that the coordinator gives it each only once. */
  readonly #notify = (message: string): void => this.responder.notify(message);
  #isClosed = false;

  constructor(link: Duplex, isLocal: boolean, served: Served, onClosed: () => void) {
    this.#host = served.host;
    this.#uploads = new Uploads(served.pool.values);
    this.responder = new RpcResponder(link, isLocal, createRpcServer(this.buildMethods(served)), () => {
      this.#isClosed = true;
      for (const { run } of this.runs.values()) this.#host?.release(run);
      for (const [id, channel] of this.#channels) if (!this.runs.has(id)) channel.stopped.abort();
      this.#uploads.close();
      onClosed();
    });
  }

  // oxlint-disable-next-line typescript/explicit-module-boundary-types -- The client's types are inferred from this.
  buildMethods({ coordinator, pool }: Served) {
    const { listeners } = coordinator;
    const findValueFile = (id: string, run: number | undefined): string | Promise<string> => {
      if (run === undefined) return pool.values.pathOf(id);
      const open = this.#find(run);
      return getOrInsert(open.valueFiles, id, () => open.run.findValueFile(id));
    };
    return {
      'pool.hello': method(v.object({ version: v.string() }), ({ version }) => {
        if (version === WIRE_VERSION) return { slots: pool.slots };
        throw new DroverError('LINK', `refused: the client is Drover ${version}, and the pool is ${WIRE_VERSION}`);
      }),
      'pool.inspect': method(built<InspectionQuery>(), (query) => inspectRun(coordinator, query)),
      'pool.workers': method(NONE, () => pool.workers()),
      'pool.drain': method(v.object({ worker: v.string() }), ({ worker }) => pool.drain(worker)),
      'pool.steer': method(built<PoolSteering>(), (steering) => pool.steer(steering)),
      'pool.releaseRunners': method(NONE, () => coordinator.releaseRunners()),
      'pool.stop': method(NONE, () => this.#requireHost().stop()),
      'pool.access': method(v.object({ isClient: v.boolean() }), async ({ isClient }) => {
        await listeners.listenRemotely();
        return listeners.buildAccess(isClient ? CLIENT_IDENTITY : MANUAL_IDENTITY, false);
      }),
      'pool.execute': method(built<Broadcast>(), async (broadcast) => {
        const replies = await pool.broadcast(broadcast);
        const bytes = replies.flatMap(({ outcome }) => [outcome.stdoutTail, outcome.stderrTail]);
        for (const { outcome } of replies) Object.assign(outcome, { stdoutTail: NO_BYTES, stderrTail: NO_BYTES });
        for (const { id } of replies.flatMap(({ outcome }) => parseReference(outcome.result) ?? []))
          this.#uploads.hold(id);
        return { replies, bytes };
      }),
      'values.hold': method(v.object(VALUE), ({ id }) => this.#uploads.holdIfPresent(id)),
      'values.write': method(
        v.object({ offset: v.number(), bytes: v.tuple([built<Uint8Array>()]) }),
        ({ offset, bytes: [chunk] }) => this.#uploads.write(offset, chunk),
      ),
      'values.finish': method(v.object({ id: v.nullable(VALUE.id) }), ({ id }) => this.#uploads.finish(id)),
      'values.release': method(v.object(VALUE), ({ id }) => this.#uploads.release(id)),
      'values.measure': method(
        v.object(RESULT_FILE),
        async ({ id, run }) => (await stat(await findValueFile(id, run))).size,
      ),
      'values.read': method(v.object({ ...RESULT_FILE, offset: v.number() }), async ({ id, run, offset }) => ({
        bytes: [await readChunkAt(await findValueFile(id, run), offset)],
      })),
      'run.open': method(
        v.object({
          ...RUN,
          definition: built<RunDefinition>(),
          readAhead: v.optional(v.picklist(['little', 'endless', 'finite', 'calls', 'blocks'])),
        }),
        ({ run, definition, readAhead }) => this.#open(run, definition, readAhead),
      ),
      'run.input': method(
        v.object({ ...RUN, batch: v.nullable(built<InputBatch>()), error: v.optional(v.string()) }),
        ({ run, batch, error }) =>
          this.#channels.get(run)?.put(error === undefined ? batch : inputError(error)) ?? false,
      ),
      'run.page': method(v.object({ ...RUN, mode: v.picklist(PAGE_MODES) }), async (params) => {
        const open = this.#find(params.run);
        open.valueFiles.clear();
        open.poller ??= new PagePoller(open.run.pages(params.mode));
        const { page, end } = await open.poller.next();
        open.parts = splitOutput(page);
        return { items: stripOutput(page), end, progress: open.run.progress, ...takePart(open) };
      }),
      'run.output': method(v.object(RUN), ({ run }) => takePart(this.#find(run))),
      'run.withdraw': method(
        v.object({ ...RUN, indexes: built<number[]>(), kill: v.boolean() }),
        ({ run, indexes, kill }) => this.#find(run).run.withdraw(indexes, { kill }),
      ),
      'run.stop': method(v.object({ ...RUN, ending: built<Ending>() }), ({ run, ending }) =>
        this.runs.has(run) ? this.#find(run).run.stop(ending) : this.#channels.get(run)?.stopped.abort(),
      ),
      'run.close': method(v.object(RUN), async ({ run: id }) => {
        const { run } = this.#find(id);
        // Nobody could take the results of a run without a name any more, and no end of this link would stop it.
        if (run.definition.name === undefined && !run.isOver)
          run.stop({ kind: 'interrupted', message: 'its client left' });
        return { status: await run.close().finally(() => this.runs.delete(id)) };
      }),
    };
  }

  async #open(
    id: number,
    definition: RunDefinition,
    readAhead: NonNullable<Submitter['input']>['readAhead'] | undefined,
  ): Promise<Pick<PoolRun, 'name' | 'firstPosition' | 'progress'>> {
    const host = this.#requireHost();
    const channel = new InputChannel();
    const { stopped } = channel;
    const input = readAhead && { batches: channel.batches(), readAhead, onStored: () => channel.acknowledge() };
    this.#channels.set(id, channel);
    stopped.signal.addEventListener('abort', () => this.#channels.delete(id));
    const run = await host.openRun(definition, { input, stopped, notify: this.#notify }).catch((error: unknown) => {
      stopped.abort();
      throw error;
    });
    if (!input) this.#channels.delete(id);
    if (this.#isClosed) host.release(run);
    this.runs.set(id, { run, valueFiles: new Map() });
    return { name: run.name, firstPosition: run.firstPosition, progress: run.progress };
  }

  #find(id: number): OpenRun {
    const open = this.runs.get(id);
    if (open) return open;
    throw new DroverError('CLOSED', 'the run has been closed');
  }

  #requireHost(): RunHost {
    if (this.#host) return this.#host;
    throw usageError(
      'this pool belongs to one run or script, and takes no other runs',
      'Start a standing one with "drover serve".',
    );
  }
}

function takePart({ parts }: OpenRun): OutputPart {
  return parts?.next().value ?? { pieces: [], bytes: [], isLast: true };
}

interface Served {
  coordinator: Coordinator;
  pool: PoolHandle & { values: ClientFiles };
  host: RunHost | undefined;
}

export type PoolMethods = ReturnType<ClientConnection['buildMethods']>;
export type PoolCaller = RpcCaller<PoolMethods>;

/** Answers the pool's clients for as long as its coordinator lasts. */
export function acceptClients(coordinator: Coordinator, pool: Served['pool'], host: RunHost | undefined): void {
  const connections = new Set<ClientConnection>();
  const left = new Condition();
  coordinator.onClient = (link, isLocal) => {
    const connection = new ClientConnection(link, isLocal, { coordinator, pool, host }, () => {
      connections.delete(connection);
      left.notify();
    });
    connections.add(connection);
  };
  coordinator.beforeClosing = async () => {
    if (connections.size === 0) return;
    // Clients that are following a run get a moment to hear how it ended.
    await withTimeout(
      left.waitUntil(() => [...connections].every(({ runs }) => runs.size === 0)),
      10 * PROGRESS_MS,
    );
    await setImmediate();
    for (const { responder } of connections) responder.close();
  };
}
