/** This module carries out the scheduler's calls on sites, and gives their workers access. */

import { rmSync } from 'node:fs';
import type { Duplex } from 'node:stream';
import { errorMessage } from '../model/errors.ts';
import type { PilotInfo, SubmitResult } from '../model/pilot.ts';
import { resolveTimeouts, type SiteCapabilities, type SiteSpec } from '../model/site.ts';
import type { Event, SiteCall } from '../scheduler/events.ts';
import { createDriver } from '../sites/create-driver.ts';
import { getCapabilities } from '../sites/registry.ts';
import type { SiteContext, SiteDriver } from '../sites/site-type.ts';
import { pilotFile } from '../store/layout.ts';
import { replaceFile } from '../system/files.ts';
import type { CoordinatorContext } from './context.ts';
import type { Listeners } from './listeners.ts';
import { buildLaunchConfig } from './pilot-files.ts';

interface PilotsOptions extends CoordinatorContext {
  sites: SiteSpec[];
  /** Pilots start in this folder. */
  folder: string;
  listeners: Listeners;
  accept(pilot: string, link: Duplex): void;
}

export class Pilots {
  readonly #options: PilotsOptions;
  readonly #drivers = new Map<string, SiteDriver>();
  readonly #contexts = new Map<string, SiteContext>();

  constructor(options: PilotsOptions) {
    this.#options = options;
    this.useSites(options.sites);
  }

  /** A site that has pilots keeps its driver, which holds their processes or knows their jobs. */
  useSites(sites: SiteSpec[]): void {
    const { store, state, inbox, folder, where, notify } = this.#options;
    const { token } = store.settings;
    const { orphanMs } = resolveTimeouts(where);
    for (const spec of sites) {
      const launch = buildLaunchConfig(spec, store.folder, { folder, token, orphanMs });
      launch.prepare();
      const present = state.sites.get(spec.name)?.pilots.size ? this.#contexts.get(spec.name) : undefined;
      if (present) {
        Object.assign(present, launch);
        continue;
      }
      const context: SiteContext = {
        ...launch,
        epoch: store.epoch,
        notify,
        acceptLink: (pilot, link) => this.#options.accept(pilot, link),
        report: (status) =>
          inbox.post({ kind: 'pilotsListed', site: spec.name, listing: { ok: true, pilots: [status] } }),
      };
      this.#contexts.set(spec.name, context);
      this.#drivers.set(spec.name, createDriver(context));
    }
  }

  /** Opens the port, if any worker will dial from another host, and tells adopted pilots where to dial. */
  async listen(adopted: PilotInfo[], sites = this.#options.sites): Promise<void> {
    const { where, listeners } = this.#options;
    // Their workers then stop by themselves, even if the batch system cannot be reached to cancel them.
    for (const { id, state } of adopted) if (state === 'ending') this.forget(id);
    const expected = adopted.filter(({ link, state }) => state !== 'ending' && link === 'tcp');
    const dialling = [
      ...expected.map(({ siteType }) => getCapabilities(siteType)),
      ...sites.flatMap(({ link, workers, capabilities }) => (link === 'tcp' && workers > 0 ? capabilities : [])),
    ];
    if (dialling.some(({ isLocal }) => !isLocal || where.redis !== undefined)) await listeners.listenRemotely();
    for (const { id, siteType } of expected) {
      const capabilities = getCapabilities(siteType);
      if (capabilities.startsPilots) this.#grant(id, capabilities);
    }
  }

  async perform(call: SiteCall): Promise<void> {
    const driver = this.#drivers.get(call.site);
    if (driver) this.#options.inbox.post(await this.#answer(driver, call));
  }

  forget(pilot: string): void {
    // A worker that finds its access file gone stops dialling.
    for (const kind of ['access', 'node'] as const)
      rmSync(pilotFile(this.#options.store.folder, pilot, kind), { force: true });
    for (const driver of this.#drivers.values()) driver.forget?.(pilot);
  }

  async close(): Promise<void> {
    const isEmpty = (site: string): boolean => !this.#options.state.sites.get(site)?.pilots.size;
    await Promise.all([...this.#drivers].map(async ([site, driver]) => driver.close?.(isEmpty(site))));
  }

  async #submit(driver: SiteDriver, order: Extract<SiteCall, { kind: 'submit' }>): Promise<SubmitResult> {
    const { site, pilots } = order;
    try {
      const spec = this.#contexts.get(site)?.spec;
      if (spec?.link === 'tcp') for (const pilot of pilots) this.#grant(pilot, spec.capabilities);
      return await driver.submit(order);
    } catch (error) {
      // The pilot's files could not be written.
      this.#options.store.fail(error);
      return { kind: 'refused', detail: errorMessage(error) };
    }
  }

  async #answer(driver: SiteDriver, call: SiteCall): Promise<Event> {
    const { site } = call;
    switch (call.kind) {
      case 'submit':
        return { kind: 'pilotsSubmitted', site, submission: await this.#submit(driver, call) };
      case 'list':
        return { kind: 'pilotsListed', site, listing: (await driver.list?.(call.pilots)) ?? { ok: true, pilots: [] } };
      case 'cancel': {
        const failure = await driver.cancel(call.pilots);
        return { kind: 'pilotsCancelled', site, pilots: call.pilots.map(({ id }) => id), failure };
      }
    }
  }

  #grant(pilot: string, { isLocal }: SiteCapabilities): void {
    const { store, where, listeners } = this.#options;
    const access = listeners.buildAccess(pilot, isLocal && where.redis === undefined);
    replaceFile(pilotFile(store.folder, pilot, 'access'), JSON.stringify(access));
  }
}
