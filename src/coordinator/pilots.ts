/** Carries out the scheduler's calls on sites, and lets their workers in. */
import type { Duplex } from 'node:stream';
import { messageOf } from '../model/errors.ts';
import type { PilotRecord } from '../model/pilot.ts';
import { type SiteSpec, timeoutsOf, type WhereOptions } from '../model/site.ts';
import type { Event, SiteCall } from '../scheduler/events.ts';
import type { SiteDriver } from '../sites/driver.ts';
import { driverFor } from '../sites/sites.ts';
import type { Store } from '../store/store.ts';
import type { Listener } from '../wire/tcp.ts';
import type { Inbox } from './inbox.ts';
import { grantAccess, pilotFiles, pilotKey, revokeAccess, WORKER_FILE, workerCopy } from './launch.ts';

export interface PilotsOptions {
  store: Store;
  inbox: Inbox;
  sites: SiteSpec[];
  where: WhereOptions;
  folder: string;
  isLive(pilot: string): boolean;
  accept(pilot: string, link: Duplex): void;
}

export class Pilots {
  readonly #options: PilotsOptions;
  readonly #secret: string;
  readonly #drivers = new Map<string, SiteDriver>();
  #listener: Listener | undefined;

  constructor(options: PilotsOptions) {
    const { store, inbox, sites, folder } = options;
    const { token, secret } = store.settings;
    this.#options = options;
    this.#secret = secret;
    for (const spec of sites) {
      const copy = spec.piped || spec.workers === 0 ? undefined : workerCopy(store.folder);
      copy?.write();
      const driver = driverFor({
        spec,
        folder,
        epoch: store.epoch,
        workerFile: copy?.file ?? WORKER_FILE,
        filesOf: (pilot) => pilotFiles(store.folder, token, pilot),
        piped: (pilot, link) => options.accept(pilot, link),
        ended: (status) =>
          inbox.post({ kind: 'pilotsListed', site: spec.name, listing: { ok: true, pilots: [status] } }),
      });
      this.#drivers.set(spec.name, driver);
    }
  }

  /** Opens the port, if any worker will dial, and tells adopted pilots where it is. */
  async listen(adopted: PilotRecord[]): Promise<void> {
    const { sites, where } = this.#options;
    // Their workers then stop by themselves, even if the batch system cannot be reached to cancel them.
    for (const { id, state } of adopted) if (state === 'ending') this.ended(id);
    const dialling = sites.filter(({ piped }) => !piped);
    const expected = adopted.filter(
      ({ site, state }) => state !== 'ending' && dialling.some(({ name }) => name === site),
    );
    if (expected.length === 0 && dialling.every(({ workers }) => workers === 0)) return;
    const { listen } = await import('../wire/tcp.ts');
    this.#listener = await listen({
      bind: where.bind ?? (process.env.DROVER_BIND || undefined),
      advertise: where.advertise,
      ports: where.ports,
      keyFor: (pilot) => (this.#options.isLive(pilot) ? pilotKey(this.#secret, pilot) : undefined),
      accept: (pilot, socket) => this.#options.accept(pilot, socket),
    });
    for (const { id } of expected) this.#grant(id);
  }

  async perform(call: SiteCall): Promise<void> {
    const driver = this.#drivers.get(call.site);
    if (driver) this.#options.inbox.post(await this.#answer(driver, call));
  }

  ended(pilot: string): void {
    revokeAccess(this.#options.store.folder, pilot);
  }

  close(): void {
    this.#listener?.close();
  }

  async #answer(driver: SiteDriver, call: SiteCall): Promise<Event> {
    const { site } = call;
    switch (call.kind) {
      case 'submit':
        try {
          if (this.#options.sites.some(({ name, piped }) => name === site && !piped)) this.#grant(call.pilot);
          return { kind: 'pilotSubmitted', pilot: call.pilot, submission: await driver.submit(call.pilot) };
        } catch (error) {
          // Its files could not be written.
          this.#options.store.fail(error);
          return {
            kind: 'pilotSubmitted',
            pilot: call.pilot,
            submission: { kind: 'refused', words: messageOf(error) },
          };
        }
      case 'list':
        return { kind: 'pilotsListed', site, listing: await driver.list(call.pilots) };
      case 'cancel':
        return {
          kind: 'pilotsCancelled',
          site,
          pilots: call.pilots.map(({ id }) => id),
          failure: await driver.cancel(call.pilots),
        };
    }
  }

  #grant(pilot: string): void {
    const { store, where } = this.#options;
    if (!this.#listener) return;
    const { addresses, port } = this.#listener;
    const key = pilotKey(this.#secret, pilot).toString('hex');
    grantAccess(store.folder, {
      epoch: store.epoch,
      name: pilot,
      key,
      addresses,
      port,
      orphanMs: timeoutsOf(where).orphanMs,
    });
  }
}
