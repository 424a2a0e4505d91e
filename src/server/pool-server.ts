/** A pool in this process: a store, the coordinator that owns it, and the runs on that coordinator. */

import { randomUUID } from 'node:crypto';
import { existsSync, rmSync } from 'node:fs';
import { Coordinator } from '../coordinator/coordinator.ts';
import { QueueFeeder } from '../coordinator/queue-feeder.ts';
import type { Context } from '../model/context.ts';
import { DroverError, invariant, usageError } from '../model/errors.ts';
import { isAdoptable } from '../model/pilot.ts';
import type { RunId } from '../model/run.ts';
import type { SiteSpec, WhereOptions } from '../model/site.ts';
import { SECOND_MS } from '../model/units.ts';
import { getCapabilities } from '../sites/registry.ts';
import { buildSiteSpecs } from '../sites/specs.ts';
import { toStoreError } from '../store/engine/database.ts';
import type { OpenOptions } from '../store/engine/open.ts';
import { clientValuesFolder, folderOfRun, hostPoolFile, removeStore } from '../store/layout.ts';
import { readPilots } from '../store/read/pilots.ts';
import { Store } from '../store/store.ts';
import { removeTree, removeTreeSync, replaceFile } from '../system/files.ts';
import { acceptClients, type RunHost } from './client-connection.ts';
import { ClientFiles } from './client-files.ts';
import { admitRun } from './continuing/admit.ts';
import { reconcileWithStoredSpec } from './continuing/stored-spec.ts';
import type { Broadcast, BroadcastReply, PoolHandle, Submitter } from './handles.ts';
import { dropUnusedBlocks } from './kept-blocks.ts';
import { keepInputFiles } from './kept-inputs.ts';
import { PoolRun } from './pool-run.ts';
import type { RunDefinition } from './run-definition.ts';
import { buildIdentity } from './run-identity.ts';
import { checkAdoptable, countPlannedSlots, saveSitesAndRetireStalePilots } from './sites.ts';
import { steerLivePool } from './steering/steer-live.ts';
import type { PoolSteering, SteeringReply } from './steering/steering.ts';
import { warnOfShortWalltime } from './walltime-check.ts';

const MEASURE_TIMEOUT_MS = 2 * SECOND_MS;

export interface SiteChoice {
  where: WhereOptions;
  /** These sites are used in place of those that `where` names, and the choice is not stored. */
  only?: SiteSpec[];
  /** Pilots start in this folder. */
  workdir: string;
}

export interface PoolConfig extends Context, Pick<OpenOptions, 'verify' | 'disposable' | 'forgetful' | 'leaseMs'> {
  folder: string;
  /** A shared pool takes any number of runs until it is closed. Any other has its store's own run, and ends with it. */
  isShared: boolean;
  /** The sites are chosen once the store is open, since they may follow from what it holds. */
  chooseSites(this: void, store: Store): SiteChoice | Promise<SiteChoice>;
}

/** A pool's workers know a run by this. With it, a pool that starts again can adopt the attempts that they hold. */
export interface RunBinding {
  id: RunId;
  attemptIdShift: number;
}

/** Every pool is opened here: that of `drover run`, of `drover serve`, of a script, of the doctor and of a clean-up. */
export async function openPoolServer(config: PoolConfig): Promise<PoolServer> {
  const store = await Store.open(config.folder, config);
  try {
    const choice = await config.chooseSites(store);
    if (!choice.only) checkAdoptable(store, choice.where);
    return new PoolServer(store, config, choice);
  } catch (error) {
    await store.close();
    throw toStoreError(store.folder, error);
  }
}

export class PoolServer implements PoolHandle {
  readonly store: Store;
  sites: SiteSpec[];
  /** Pilots start in this folder. */
  readonly workdir: string;
  readonly values: ClientFiles;
  /** Settles when the coordinator has ended, and its pilots are gone. */
  served: Promise<void> = Promise.resolve();
  /** Once the pool is closed, this tells whether its store still lists pilots that could not be cancelled. */
  hasLeftPilots = false;
  readonly #config: PoolConfig;
  readonly #choice: SiteChoice;

  /** Runs that have stores of their own are kept here until they are closed. */
  readonly #namedRuns = new Set<PoolRun>();
  #coordinator: Coordinator | undefined;
  #unnamedRuns = 0;
  #planned: { sites: SiteSpec[]; slots: number } | undefined;

  constructor(store: Store, config: PoolConfig, choice: SiteChoice) {
    this.store = store;
    this.sites = choice.only ?? buildSiteSpecs(choice.where);
    // The clients of an earlier pool have gone.
    if (existsSync(clientValuesFolder(store.folder))) removeTreeSync(clientValuesFolder(store.folder));
    this.values = new ClientFiles(clientValuesFolder(store.folder), (id) => this.#coordinator?.dropValue(id));
    this.#config = config;
    this.#choice = choice;
    this.workdir = choice.workdir;
  }

  get coordinator(): Coordinator {
    invariant(this.#coordinator, () => 'the pool has not started');
    return this.#coordinator;
  }

  get slots(): number {
    const joined = this.coordinator.view.workers.reduce((sum, { slots }) => sum + slots, 0);
    // Counting reads the limits of cgroups, and each map asks.
    if (this.#planned?.sites !== this.sites)
      this.#planned = { sites: this.sites, slots: countPlannedSlots(this.sites) };
    return Math.max(this.#planned.slots, joined);
  }

  /** True once a site has taken a pilot. */
  get hasSubmittedPilot(): boolean {
    return readPilots(this.store, 'unended').some(({ job }) => job !== null);
  }

  /** Stores the choice of sites, and makes the coordinator. Stored runs are opened between this and `serve`. */
  start(): this {
    const { store } = this;
    const { where, only, workdir } = this.#choice;
    const { notify, isShared } = this.#config;
    if (!only) saveSitesAndRetireStalePilots(store, where);
    const sites = [...this.sites];
    this.#coordinator = new Coordinator({ store, where, sites, folder: workdir, notify, standing: isShared });
    return this;
  }

  /** Every pool answers monitors. Only one with a `host` takes runs from other processes. */
  serve(host?: RunHost): this {
    acceptClients(this.coordinator, this, host);
    this.served = this.coordinator.serve();
    this.served.catch(() => {}); // Whoever awaits it hears of the failure.
    return this;
  }

  /** Resolves when the workers that start at once have joined, or the pool has given up on them. */
  async untilStarted(): Promise<void> {
    const { coordinator } = this;
    await coordinator.turned.wait();
    await coordinator.turned.waitUntil(() => coordinator.hasEnded || !coordinator.view.starting);
    if (coordinator.hasEnded) await this.served;
  }

  async openRun(given: RunDefinition, submitter: Submitter, earlier?: RunBinding): Promise<PoolRun> {
    const { name, start } = given;
    const { notify, stopped } = submitter;
    const { isShared } = this.#config;
    if (given.spec.worker !== undefined) this.#checkWorker(given.spec.worker);
    const isGuest = isShared && name !== undefined;
    const store = isGuest ? await Store.open(folderOfRun(name), { notify, signal: stopped.signal }) : this.store;
    try {
      if (isShared) stopped.signal.throwIfAborted();
      if (isGuest) checkNoPilots(store, name);
      const definition = reconcileWithStoredSpec(store, given);
      const admitted = await this.#admit(store, definition, submitter);
      // Unless the run is adopted, what it had handed out is with the workers of another pool.
      if (isGuest && earlier?.attemptIdShift !== store.attemptIdBase - this.store.attemptIdBase)
        store.dismissPilots('a pool took the run over');
      if (isGuest) replaceFile(hostPoolFile(store.folder), this.store.folder);
      warnOfShortWalltime(
        isShared && !isGuest ? undefined : store,
        admitted.name,
        definition.spec,
        this.sites,
        start.kind === 'resume' && start.isRecovery ? () => {} : notify,
      );
      // A run's own pool starts only now, so that a request which is refused changes nothing.
      if (!isShared) rmSync(hostPoolFile(store.folder), { force: true });
      if (!isShared) this.start();
      const settle = (): Promise<void> => (isShared ? this.#releaseRunners(run) : this.served);
      const shared = { pool: this, settle, id: earlier?.id };
      const run: PoolRun = new PoolRun({ ...submitter, ...admitted, ...shared, definition, store });
      if (!isShared) this.serve();
      if (name !== undefined) this.#namedRuns.add(run);
      void Promise.allSettled([run.closed]).then(() => this.#namedRuns.delete(run));
      return run;
    } catch (error) {
      if (name !== undefined) await store.close();
      throw stopped.signal.aborted ? error : toStoreError(store.folder, error);
    }
  }

  /** Stores a run with its whole input and its sites, and runs none of it. A later coordinator goes on with it. */
  async storeRun(definition: RunDefinition, submitter: Submitter): Promise<void> {
    const { store } = this;
    const { notify, stopped } = submitter;
    const { writer, input } = await this.#admit(store, definition, submitter);
    rmSync(hostPoolFile(store.folder), { force: true });
    saveSitesAndRetireStalePilots(store, this.#choice.where);
    writer.awaitsWholeInput = input !== undefined;
    if (input) await new QueueFeeder({ store, writer, notify }, () => {}).storeInput(input, stopped.signal);
    stopped.signal.throwIfAborted();
  }

  async steer(steering: PoolSteering, key: string = randomUUID()): Promise<SteeringReply> {
    if (steering.kind !== 'set' && this.store.settings.where.lasting)
      throw usageError('a standing pool has other clients, so it cannot be paused', 'Pause a run on it by its name.');
    const reply = await steerLivePool(this, steering, key);
    if (reply) return reply;
    throw new DroverError('CLOSED', 'the pool is being closed');
  }

  workers(): ReturnType<PoolHandle['workers']> {
    const { coordinator } = this;
    return Promise.all(
      coordinator.view.workers.map(async (worker) => ({
        ...worker,
        ...(await coordinator.measure(worker.id, MEASURE_TIMEOUT_MS)),
      })),
    );
  }

  async drain(worker: string): Promise<void> {
    const { coordinator } = this;
    this.#checkWorker(worker);
    coordinator.drain(worker);
    await coordinator.turned.waitUntil(
      () => coordinator.hasEnded || !coordinator.view.workers.some(({ id }) => id === worker),
    );
  }

  async broadcast({ work, input, scope, timeoutMs }: Broadcast): Promise<BroadcastReply[]> {
    const targets = this.coordinator.view.workers.flatMap(({ id: worker, slots }) =>
      scope === 'worker'
        ? [{ worker, slot: 0 }]
        : Array.from({ length: slots }, (_, index) => ({ worker, slot: index + 1 })),
    );
    const outcomes = await this.coordinator.broadcast(work, targets, timeoutMs, input);
    return outcomes.map((outcome, index) => ({ worker: '', slot: 0, ...targets[index], outcome }));
  }

  async close(): Promise<void> {
    const { store } = this;
    this.#coordinator?.close();
    await Promise.allSettled([this.served]);
    await Promise.allSettled([...this.#namedRuns].map((run) => run.close()));
    if (existsSync(clientValuesFolder(store.folder))) await removeTree(clientValuesFolder(store.folder));
    if (store.closed) return;
    this.hasLeftPilots = store.failure !== undefined || readPilots(store, 'unended').length > 0;
    await store.close();
    // Pilots that could not be cancelled stay on record, so that a later clean-up can try again.
    if (this.#config.disposable && !this.hasLeftPilots) removeStore(store.folder);
  }

  async #admit(
    store: Store,
    definition: RunDefinition,
    submitter: Submitter,
  ): Promise<Awaited<ReturnType<typeof admitRun>> & { name: string }> {
    const { name = `map-${++this.#unnamedRuns}`, spec } = definition;
    if (definition.name !== undefined) {
      const admitted = await admitRun(store, name, definition, submitter);
      await dropUnusedBlocks(store, admitted.writer.id, true);
      return { name, writer: admitted.writer, input: await keepInputFiles(store, this.values, definition, admitted) };
    }
    const writer = store.openRun(name, spec);
    writer.isUnnamed = true;
    await writer.beginInput(buildIdentity(definition));
    return { name, writer, input: submitter.input };
  }

  /** A script's runners stay for its next map, until it closes its pool. */
  async #releaseRunners({ definition: { client, spec }, live }: PoolRun): Promise<void> {
    if (client === 'script' || !(spec.function ?? spec.reduce?.function)) return;
    for (const { message } of await this.coordinator.releaseRunners()) live.options.notify(message);
  }

  #checkWorker(id: string): void {
    const ids = this.#coordinator?.view.workers.map((worker) => worker.id) ?? [];
    if (ids.includes(id)) return;
    throw usageError(`the pool has no worker ${id}`, `Its workers are: ${ids.join(', ') || 'none yet'}.`);
  }
}

function checkNoPilots(store: Store, name: string): void {
  if (readPilots(store, 'unended').some(({ link, siteType }) => isAdoptable(link, getCapabilities(siteType))))
    throw usageError(`run ${name} may still have pilots of its own`, 'Remove them first, with "drover cancel".');
}
