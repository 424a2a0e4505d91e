/** Carries out the scheduler's calls on sites, and lets their workers in. */
import type { Duplex } from 'node:stream';
import { messageOf } from '../model/errors.ts';
import type { PilotRecord, Submission } from '../model/pilot.ts';
import { type SiteOptions, type SiteSpec, timeoutsOf } from '../model/site.ts';
import type { Event, SiteCall } from '../scheduler/events.ts';
import type { SiteDriver } from '../sites/driver.ts';
import { driverFor } from '../sites/sites.ts';
import type { Store } from '../store/store.ts';
import type { Listener } from '../wire/tcp.ts';
import type { Inbox } from './inbox.ts';
import { grantAccess, launchOf, pilotKey, portGranted, revokeAccess } from './launch.ts';

export interface PilotsOptions {
  store: Store;
  inbox: Inbox;
  sites: SiteSpec[];
  where: SiteOptions;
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
    const { store, inbox, sites, folder, where } = options;
    const { token, secret } = store.settings;
    this.#options = options;
    this.#secret = secret;
    for (const spec of sites) {
      const launch = launchOf(spec, store.folder, { folder, token, orphanMs: timeoutsOf(where).orphanMs });
      launch.prepare();
      const driver = driverFor({
        ...launch,
        epoch: store.epoch,
        linked: (pilot, link) => options.accept(pilot, link),
        report: (status) =>
          inbox.post({ kind: 'pilotsListed', site: spec.name, listing: { ok: true, pilots: [status] } }),
      });
      this.#drivers.set(spec.name, driver);
    }
  }

  /** Opens the port, if any worker will dial, and tells adopted pilots where it is. */
  async listen(adopted: PilotRecord[]): Promise<void> {
    const { sites, where, store } = this.#options;
    // Their workers then stop by themselves, even if the batch system cannot be reached to cancel them.
    for (const { id, state } of adopted) if (state === 'ending') this.ended(id);
    const expected = adopted.filter(({ link, state }) => state !== 'ending' && link === 'tcp');
    if (expected.length === 0 && !sites.some(({ link, workers }) => link === 'tcp' && workers > 0)) return;
    const { listen } = await import('../wire/tcp.ts');
    this.#listener = await listen({
      bind: where.bind ?? (process.env.DROVER_BIND || undefined),
      advertise: where.advertise,
      ports: where.ports,
      formerPort: expected[0] && portGranted(store.folder, expected[0].id),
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
    for (const driver of this.#drivers.values()) driver.forget(pilot);
  }

  /** `hasPilots` says which sites some are left on. */
  async close(hasPilots: (site: string) => boolean): Promise<void> {
    this.#listener?.close();
    await Promise.all([...this.#drivers].map(([site, driver]) => driver.close(!hasPilots(site))));
  }

  async #submit(
    driver: SiteDriver,
    { site, pilots, host }: Extract<SiteCall, { kind: 'submit' }>,
  ): Promise<Submission> {
    try {
      if (this.#options.sites.some(({ name, link }) => name === site && link === 'tcp'))
        for (const pilot of pilots) this.#grant(pilot);
      return await driver.submit(pilots, host);
    } catch (error) {
      // Its files could not be written.
      this.#options.store.fail(error);
      return { kind: 'refused', words: messageOf(error) };
    }
  }

  async #answer(driver: SiteDriver, call: SiteCall): Promise<Event> {
    const { site } = call;
    switch (call.kind) {
      case 'submit':
        return { kind: 'pilotsSubmitted', site, submission: await this.#submit(driver, call) };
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
