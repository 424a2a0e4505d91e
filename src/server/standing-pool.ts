/** A standing pool is the pool of `drover serve`. It takes runs from clients, and goes on with them after a restart. */

import { existsSync, mkdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { Context, Notify } from '../model/context.ts';
import { DroverError, formatError, usageError } from '../model/errors.ts';
import { hasOutputFiles, WORKER_FIELDS } from '../model/run.ts';
import type { WhereOptions } from '../model/site.ts';
import { SECOND_MS } from '../model/units.ts';
import { storeName } from '../options/values.ts';
import { buildRunStatus, withRunStore } from '../results/status.ts';
import { toStoreError } from '../store/engine/database.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { findDatabase, folderOfPool, folderOfRun, hostPoolFile, runDefinitionsFolder } from '../store/layout.ts';
import type { Store } from '../store/store.ts';
import { listFolder, OWNER_ONLY_FOLDER, readIfExists } from '../system/files.ts';
import type { RunHost } from './client-connection.ts';
import { checkRecovery } from './continuing/stored-spec.ts';
import { readDefinitionFile, writeDefinitionFile } from './definition-file.ts';
import type { Submitter } from './handles.ts';
import type { PoolRun } from './pool-run.ts';
import { openPoolServer, type PoolServer, type RunBinding, type SiteChoice } from './pool-server.ts';
import { RECOVERY, type RunDefinition } from './run-definition.ts';
import { mergeSiteOptions, prepareSites } from './sites.ts';
import { answerRequests } from './steering/requests.ts';
import { steerLivePool } from './steering/steer-live.ts';

const RECOVER_AGAIN_MS = SECOND_MS;

/** A client that follows a live run may change how it is shown, and nothing else. */
function differsInWork({ spec: a }: RunDefinition, { spec: b }: RunDefinition): boolean {
  const fields = [
    'retries',
    'retryDelayMs',
    'startDelayMs',
    'halt',
    'env',
    'wants',
    'speculate',
    'deadline',
    'reduce',
  ] as const;
  return [...WORKER_FIELDS, ...fields].some((field) => JSON.stringify(a[field]) !== JSON.stringify(b[field]));
}

/** A change may have left a run with no open task, and it is still for its pool to end it. */
function awaitsPool(name: string, poolFolder: string, { spec }: RunDefinition): boolean {
  const folder = folderOfRun(name);
  if (!findDatabase(folder)) return false;
  const { state, ending, pool } = withRunStore(name, (store) => buildRunStatus(store, name, undefined));
  if (pool !== (spec.pool ?? null)) return false;
  const isUnended = state === 'interrupted' || state === 'paused' || (ending?.kind ?? 'interrupted') === 'interrupted';
  return isUnended && (readIfExists(hostPoolFile(folder)) === poolFolder || !findLiveOwner(folder));
}

export function stoppingError(name: string): DroverError {
  return new DroverError('LINK', `pool ${name} is being stopped`);
}

export class StandingPool implements RunHost {
  readonly server: PoolServer;
  readonly #notify: Notify;
  /** Named runs are kept here until they are closed. */
  readonly #runs = new Map<string, PoolRun>();
  /** No client is following these named runs. */
  readonly #unfollowed = new Set<PoolRun>();
  /** These runs were recovered at the start, and wait for a client to write their files. */
  readonly #awaitingClient: PoolRun[] = [];
  #startClient: ((run: string) => Promise<unknown>) | undefined;
  #isStopping = false;

  /** Options that are not given are as they were last time. */
  static async open(name: string, given: WhereOptions, context: Context): Promise<StandingPool> {
    const { notify } = context;
    const folder = folderOfPool(storeName('pool')(name));
    // A mistake in the options leaves no pool behind.
    if (!findDatabase(folder)) await prepareSites(given, '.', () => {});
    const chooseSites = async ({ settings }: Store): Promise<SiteChoice> => {
      const asked = mergeSiteOptions(settings.where, given);
      const where = await prepareSites(
        { ...asked, lasting: true, warm: asked.idleTimeoutMs === undefined },
        '.',
        notify,
      );
      return { where, workdir: process.cwd() };
    };
    const config = { ...context, folder, forgetful: true, isShared: true, chooseSites };
    const server = await openPoolServer(config).catch((error: unknown) => {
      const owner = error instanceof DroverError && error.code === 'LIVE' ? findLiveOwner(folder) : undefined;
      if (!owner) throw error;
      throw new DroverError('LIVE', `pool ${name} is running already, as pid ${owner.pid} on ${owner.host}`, {
        hint: `"drover stop --pool ${name}" ends it.`,
      });
    });
    const pool = new StandingPool(server, notify);
    await pool.#start().catch(async (error: unknown) => {
      if (!server.store.closed) await server.store.close();
      throw toStoreError(folder, error);
    });
    return pool;
  }

  private constructor(server: PoolServer, notify: Notify) {
    this.server = server;
    this.#notify = notify;
  }

  /** Resolves when the pool has stopped, and its pilots are gone. */
  untilStopped(): Promise<void> {
    const { server } = this;
    const stopAnswering = answerRequests(server.store, async (steering, key) =>
      steering.kind === 'set' ? steerLivePool(server, steering, key) : undefined,
    );
    return server.served.finally(stopAnswering).finally(() => server.close());
  }

  async openRun(definition: RunDefinition, submitter: Submitter, earlier?: RunBinding): Promise<PoolRun> {
    const { name, start, spec } = definition;
    const present = name === undefined ? undefined : this.#runs.get(name);
    if (present && this.#unfollowed.has(present)) {
      if (present.isOver || present.live.options.stopped.signal.aborted) {
        await Promise.allSettled([present.close()]);
      } else if (start.kind === 'resume' && !start.failed && !start.redo) {
        if (start.isRecovery) checkRecovery(present.name, spec, present.definition.spec);
        else if (differsInWork(definition, present.definition))
          throw usageError(
            `run ${name} is running, so its options cannot be changed`,
            '"drover set" changes those that can be. Follow it without them.',
          );
        this.#unfollowed.delete(present);
        present.reattach(spec.output, submitter.notify);
        if (start.isRecovery) present.noteReconnected();
        if (definition.isDetached) {
          present.definition.isDetached = true;
          this.#saveDefinition(present);
        }
        return present;
      }
    }
    // Ending the pilots can take long, and a run that was opened meanwhile would be interrupted with no reason given.
    if (this.#isStopping) throw stoppingError(basename(this.server.store.folder));
    const run = await this.server.openRun(definition, submitter, earlier);
    if (start.kind === 'resume' && start.isRecovery) run.noteReconnected();
    if (name !== undefined) void this.#track(run);
    return run;
  }

  release(run: PoolRun): void {
    const { isDetached, spec } = run.definition;
    // A run whose files nobody writes any more must not go on and be called done.
    if (!isDetached || run.progress.inputOpen || hasOutputFiles(spec.output))
      run.stop({ kind: 'interrupted', message: 'its client left' });
    if (this.#runs.get(run.name) === run) this.#unfollowed.add(run);
    this.#closeWhenOver(run);
  }

  stop(): void {
    this.#isStopping = true;
    this.server.coordinator.close();
  }

  /** Has `startClient` start one for each recovered run that has files to write. Such a run stays live until then. */
  async followRecovered(startClient: (run: string) => Promise<unknown>): Promise<void> {
    this.#startClient = startClient;
    for (const run of this.#awaitingClient.splice(0)) {
      await startClient(run.name).catch((error: unknown) => this.#report(error));
      this.#closeWhenOver(run);
    }
  }

  async #start(): Promise<void> {
    const { server } = this;
    const { store } = server;
    store.discardAllRuns();
    await store.values.removeOrphans();
    const { listeners } = server.start().coordinator;
    const { redis, ports } = store.settings.where;
    if ((redis ?? ports ?? listeners.previousPort) !== undefined) await listeners.listenRemotely();
    mkdirSync(runDefinitionsFolder(store.folder), { recursive: true, mode: OWNER_ONLY_FOLDER });
    for (const name of listFolder(runDefinitionsFolder(store.folder)))
      await this.#recover(name, true).catch((error: unknown) => this.#reportOrRecoverLater(name, error));
    await server.serve(this).untilStarted();
  }

  #definitionFile(name: string): string {
    return join(runDefinitionsFolder(this.server.store.folder), name);
  }

  #saveDefinition({ name, definition, live }: PoolRun): void {
    if (definition.client !== 'command') return;
    writeDefinitionFile(this.#definitionFile(name), definition, { id: live.id, attemptIdShift: live.attemptIdOffset });
  }

  /** A client that changes a run while its pool is down owns the run's store for that long. */
  #reportOrRecoverLater(name: string, error: unknown): void {
    if (!(error instanceof DroverError && error.code === 'LIVE')) return this.#report(error);
    const retry = async (): Promise<void> => {
      const isWanted = !this.#isStopping && !this.#runs.has(name) && existsSync(this.#definitionFile(name));
      if (isWanted) await this.#recover(name, false);
      if (this.#startClient) await this.followRecovered(this.#startClient);
    };
    setTimeout(() => {
      retry().catch((next: unknown) => this.#reportOrRecoverLater(name, next));
    }, RECOVER_AGAIN_MS).unref();
  }

  /**
   * Goes on with a run, unless it has been finished, cancelled, removed or sent elsewhere meanwhile. Its attempts can be
   * adopted only before the pool begins to serve.
   */
  async #recover(name: string, adopts: boolean): Promise<void> {
    const file = this.#definitionFile(name);
    const { definition, binding } = readDefinitionFile(file);
    if (!awaitsPool(name, this.server.store.folder, definition)) return rmSync(file, { force: true });
    const run = await this.openRun(
      { ...definition, start: RECOVERY },
      { input: undefined, stopped: new AbortController(), notify: this.#notify },
      adopts ? binding : undefined,
    );
    this.#unfollowed.add(run);
    if (definition.isDetached && hasOutputFiles(definition.spec.output)) this.#awaitingClient.push(run);
    else this.#closeWhenOver(run);
    this.#notify(`going on with run ${name}`);
  }

  /** A client that has begun to follow the run meanwhile closes it instead. */
  #closeWhenOver(run: PoolRun): void {
    void run
      .untilOver()
      .then(() => (run.definition.name === undefined || this.#unfollowed.has(run) ? run.close() : undefined))
      .catch((error: unknown) => this.#report(error));
  }

  async #track(run: PoolRun): Promise<void> {
    const { name, definition } = run;
    const { store } = this.server;
    const file = this.#definitionFile(name);
    this.#runs.set(name, run);
    try {
      this.#saveDefinition(run);
      await run.untilOver();
      const goesOnLater = this.#isStopping && definition.isDetached && run.ending?.kind === 'interrupted';
      if (!goesOnLater && !store.superseded) rmSync(file, { force: true });
    } catch (error) {
      store.fail(error);
    }
    await Promise.allSettled([run.closed]);
    this.#unfollowed.delete(run);
    if (this.#runs.get(name) === run) this.#runs.delete(name);
  }

  #report(error: unknown): void {
    if (!(error instanceof DroverError)) throw error;
    this.#notify(formatError(error));
  }
}
