/** A standing pool: `drover serve`. It notes each run of the command line in a file, so that a restart can go on with it. */
import { mkdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { type Order, RETURN } from '../client/order.ts';
import type { Source } from '../client/pool/access.ts';
import type { Context } from '../client/start.ts';
import { Coordinator } from '../coordinator/coordinator.ts';
import { DroverError, formatError, usageError } from '../model/errors.ts';
import { hasOutputFiles } from '../model/run.ts';
import type { WhereOptions } from '../model/site.ts';
import { checkName } from '../results/run-names.ts';
import { readRunStatus } from '../results/status.ts';
import { toStoreError } from '../store/engine/database.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { coordinatorLog, findDatabase, folderOfPool, folderOfRun, runDefinitionsFolder } from '../store/layout.ts';
import { Store } from '../store/store.ts';
import { listFolder, OWNER_ONLY_FOLDER, replaceFile } from '../system/files.ts';
import { createMetricsSource, type MetricsSource } from './metrics-source.ts';
import { PoolService } from './service.ts';
import { adoptSites, checkAdoptable, prepareSites, resumedWhere } from './sites.ts';
import type { Tenancy, Tenant } from './tenant.ts';
import { receiveClients, type Standing } from './visit.ts';

function workOf({ spec }: Order): string {
  const { retries, retryDelayMs, halt, timeoutMs, pipefail, background, env, wants, speculate, deadline, reduce } =
    spec;
  return JSON.stringify([
    retries,
    retryDelayMs,
    halt,
    timeoutMs,
    pipefail,
    background,
    env,
    wants,
    speculate,
    deadline,
    reduce,
  ]);
}

export class StandingPool implements Standing {
  readonly name: string;
  readonly logFile: string;
  /** Settles when it has stopped, and its pilots are gone. */
  served: Promise<void> = Promise.resolve();
  readonly #service: PoolService;
  readonly #notify: (message: string) => void;
  /** The runs that have names, until they are closed. */
  readonly #tenants = new Map<string, Tenant>();
  /** Of those, the ones that no client is following. */
  readonly #alone = new Set<Tenant>();
  /** The runs that were found at the start, and wait for a client to write their files. */
  readonly #unattended: Tenant[] = [];
  #isStopping = false;

  /** Options that are not given are as they were last time. */
  static async open(name: string, given: WhereOptions, context: Context): Promise<StandingPool> {
    const { notify } = context;
    const folder = folderOfPool(checkName(name, 'pool'));
    // A mistake in the options leaves no pool behind.
    if (!findDatabase(folder)) await prepareSites(given, '.', () => {});
    const store = await Store.open(folder, { ...context, forgetful: true }).catch((error: unknown) => {
      const owner = error instanceof DroverError && error.code === 'LIVE' ? findLiveOwner(folder) : undefined;
      if (!owner) throw error;
      throw new DroverError('LIVE', `pool ${name} is running already, as pid ${owner.pid} on ${owner.host}`, {
        hint: `"drover stop --pool ${name}" ends it.`,
      });
    });
    try {
      const asked = resumedWhere(store.settings.where, given);
      const where = await prepareSites(
        { ...asked, lasting: true, warm: asked.idleTimeoutMs === undefined },
        '.',
        notify,
      );
      checkAdoptable(store, where);
      adoptSites(store, where);
      store.discardAllRuns();
      const coordinator = new Coordinator({ store, where, folder: process.cwd(), notify, standing: true });
      const pool = new StandingPool(name, new PoolService(coordinator, store, where), notify);
      await pool.#start(where);
      return pool;
    } catch (error) {
      if (!store.closed) await store.close();
      throw toStoreError(folder, error);
    }
  }

  private constructor(name: string, service: PoolService, notify: (message: string) => void) {
    this.name = name;
    this.logFile = coordinatorLog(service.store.folder);
    this.#service = service;
    this.#notify = notify;
  }

  get metricsSource(): MetricsSource {
    return createMetricsSource(this.#service.coordinator);
  }

  async open(order: Order, source: Source, earlier?: Tenancy): Promise<Tenant> {
    const present = order.name === undefined ? undefined : this.#tenants.get(order.name);
    if (present && this.#alone.has(present)) {
      const { start } = order;
      const isReturn =
        start.kind === 'resume' &&
        !start.failed &&
        !start.redo &&
        !present.job.isOver &&
        !present.job.options.stopped.signal.aborted;
      if (isReturn && workOf(order) !== workOf(present.order)) {
        throw usageError(
          `run ${present.name} is running, so its options cannot be changed`,
          'Cancel it first, or follow it without them.',
        );
      }
      if (isReturn && this.#alone.delete(present)) {
        present.job.rewind(order.spec.output);
        return present;
      }
      if (present.job.isOver || present.job.options.stopped.signal.aborted) await present.close();
    }
    const tenant = await this.#service.open(order, source, earlier);
    if (order.name !== undefined) void this.#keep(tenant);
    return tenant;
  }

  release(tenant: Tenant): void {
    const { order, progress, job } = tenant;
    // A run whose files nobody writes any more must not go on and be called done.
    if (!order.isDetached || progress.inputOpen || hasOutputFiles(order.spec.output))
      tenant.stop({ kind: 'interrupted', message: 'its client left' });
    if (order.name !== undefined && this.#tenants.get(order.name) === tenant) this.#alone.add(tenant);
    void job
      .over()
      .then(() => (order.name === undefined || this.#alone.has(tenant) ? tenant.close() : undefined))
      .catch((error: unknown) => this.#tell(error));
  }

  stop(): void {
    this.#isStopping = true;
    this.#service.coordinator.close();
  }

  async #start(where: WhereOptions): Promise<void> {
    const { coordinator, store } = this.#service;
    if (where.redis !== undefined || where.ports !== undefined || coordinator.listeners.previousPort !== undefined)
      await coordinator.listeners.listenRemotely();
    mkdirSync(runDefinitionsFolder(store.folder), { recursive: true, mode: OWNER_ONLY_FOLDER });
    for (const name of listFolder(runDefinitionsFolder(store.folder)))
      await this.#restore(name).catch((error: unknown) => this.#tell(error));
    receiveClients(this.#service, this);
    this.served = coordinator.serve().finally(async () => {
      await Promise.allSettled([...this.#tenants.values()].map((tenant) => tenant.close()));
      await store.close();
    });
    await Promise.race([
      this.served,
      coordinator.turned.wait().then(() => coordinator.turned.waitUntil(() => !coordinator.view.starting)),
    ]);
  }

  #fileOf(name: string): string {
    return join(runDefinitionsFolder(this.#service.store.folder), name);
  }

  /** Unless it has been finished, cancelled or removed meanwhile. */
  async #restore(name: string): Promise<void> {
    const file = this.#fileOf(name);
    if (!findDatabase(folderOfRun(name)) || readRunStatus(name).state !== 'interrupted')
      return rmSync(file, { force: true });
    const { order, tenancy }: { order: Order; tenancy: Tenancy } = JSON.parse(readFileSync(file, 'utf8'));
    const source = { input: undefined, stopped: new AbortController(), notify: this.#notify };
    const tenant = await this.open({ ...order, start: RETURN }, source, tenancy);
    this.#alone.add(tenant);
    if (order.isDetached && hasOutputFiles(order.spec.output)) this.#unattended.push(tenant);
    else this.#closeWhenOver(tenant);
    this.#notify(`going on with run ${name}`);
  }

  /** Has `follow` start a client for each detached run that has files to write. Such a run stays live until then. */
  async attendRestored(follow: (run: string) => Promise<unknown>): Promise<void> {
    for (const tenant of this.#unattended.splice(0)) {
      await follow(tenant.name).catch((error: unknown) => this.#tell(error));
      this.#closeWhenOver(tenant);
    }
  }

  #closeWhenOver(tenant: Tenant): void {
    void tenant.job
      .over()
      .then(() => (this.#alone.has(tenant) ? tenant.close() : undefined))
      .catch((error: unknown) => this.#tell(error));
  }

  async #keep(tenant: Tenant): Promise<void> {
    const { name, order, tenancy, job } = tenant;
    const { store } = this.#service;
    this.#tenants.set(name, tenant);
    try {
      if (order.face === 'command') replaceFile(this.#fileOf(name), JSON.stringify({ order, tenancy }));
      await job.over();
      const goesOnLater = this.#isStopping && order.isDetached && job.ending?.kind === 'interrupted';
      if (!goesOnLater && !store.superseded) rmSync(this.#fileOf(name), { force: true });
    } catch (error) {
      store.fail(error);
    }
    await tenant.closed;
    this.#alone.delete(tenant);
    if (this.#tenants.get(name) === tenant) this.#tenants.delete(name);
  }

  #tell(error: unknown): void {
    if (!(error instanceof DroverError)) throw error;
    this.#notify(formatError(error));
  }
}
