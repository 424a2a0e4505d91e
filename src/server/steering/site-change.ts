/** Checks a change of sites against the pool as it is. A change that is refused here has altered nothing. */

import { resolve } from 'node:path';
import type { Notify } from '../../model/context.ts';
import { DroverError, usageError } from '../../model/errors.ts';
import { optionName, spell } from '../../model/option-names.ts';
import { shellWord } from '../../model/quote.ts';
import type { RunSpec } from '../../model/run.ts';
import type { SiteSpec, WhereOptions } from '../../model/site.ts';
import { comparePilots } from '../../model/site.ts';
import { describeUnschedulable } from '../../scheduler/autoscale/unschedulable.ts';
import { State } from '../../scheduler/state.ts';
import { findRefusal } from '../../sites/check.ts';
import { runsTasksBesideCoordinator } from '../../sites/coordinator-site.ts';
import { buildSiteSpecs, resolvePoolOptions } from '../../sites/specs.ts';
import { Chain } from '../../store/chain.ts';
import { readPilots } from '../../store/read/pilots.ts';
import { Store } from '../../store/store.ts';
import { nowMs } from '../../system/clock.ts';
import { checkAdoptable, mergeSiteOptions, prepareSites } from '../sites.ts';

/** Workers have been told these settings, or have dialled in by them. */
const FIXED_WHILE_LIVE = {
  bind: 'bind',
  advertise: 'advertise',
  ports: 'port',
  redis: 'connect',
  orphanTimeoutMs: 'orphanTimeout',
  heartbeatTimeoutMs: 'heartbeatTimeout',
} as const;

export interface SiteChange {
  /** The change was planned from these stored options, as JSON. */
  basis: string;
  where: WhereOptions;
  sites: SiteSpec[];
}

export async function planSiteChange(
  store: Store,
  given: WhereOptions,
  folder: string,
  isLive: boolean,
  notify: Notify,
): Promise<SiteChange> {
  const stored = store.settings.where;
  const merged = mergeSiteOptions(stored, given);
  const where = await prepareSites(
    { ...merged, warm: merged.warm && given.idleTimeoutMs === undefined },
    folder,
    notify,
  );
  const sites = buildSiteSpecs(where);
  checkAdoptable(store, where);
  checkChainFits(store, sites, given);
  await checkRequests(buildSiteSpecs(stored), sites, folder);
  const known = Object.keys(buildSiteSpecs(stored)[0]?.sharedResources ?? {});
  for (const name of Object.keys(given.sharedResources ?? {}))
    if (!known.includes(name))
      notify(
        spell`${name} is a new resource${known.length > 0 ? `, beside ${known.join(', ')}` : ''}; it holds back only the tasks that ask for it with --resource`,
      );
  const change = { basis: JSON.stringify(stored), where, sites };
  if (!isLive) return change;

  const [before, after] = [resolvePoolOptions(stored, buildSiteSpecs(stored)), resolvePoolOptions(where, sites)];
  for (const [field, key] of Object.entries(FIXED_WHILE_LIVE)) {
    if (JSON.stringify(Reflect.get(before, field)) === JSON.stringify(Reflect.get(after, field))) continue;
    throw usageError(`${optionName(key)} cannot be changed while the pool is live`, 'Stop it first.');
  }
  for (const { site, siteType, link } of readPilots(store, 'unended')) {
    const spec = sites.find(({ name }) => name === site);
    if (!spec || (spec.type === siteType && spec.link === link)) continue;
    throw usageError(
      `${site} has pilots, so its type and its way of connecting cannot be changed`,
      'Give the new site another name in drover.toml.',
    );
  }
  return change;
}

/** Planning takes time, and a plan that another change has overtaken would undo that change. */
export function isOvertaken(store: Store, change: SiteChange | undefined): boolean {
  return change !== undefined && change.basis !== JSON.stringify(store.settings.where);
}

/** A pilot that its site refuses might otherwise come to light only hours later, when the running ones end. */
async function checkRequests(before: SiteSpec[], after: SiteSpec[], folder: string): Promise<void> {
  for (const spec of after) {
    const earlier = before.find(({ name }) => name === spec.name);
    const { queueing, slots } = comparePilots(earlier, spec);
    const refusal = queueing || slots ? await findRefusal(spec, resolve(folder)) : undefined;
    if (refusal === undefined) continue;
    throw new DroverError('USAGE', `${spec.name} can never run such a pilot`, {
      detail: refusal,
      hint: 'Nothing has been changed.',
    });
  }
}

/** The jobs of a chain keep their size, so the tasks that run in them cannot be given more or moved into them. */
function checkChainFits(store: Store, sites: SiteSpec[], given: WhereOptions): void {
  const config = Chain.findActive(store.folder)?.config;
  if (!config || !(config.isSelfContained || runsTasksBesideCoordinator(sites))) return;
  if (Object.keys(given).every((key) => key === 'idleTimeoutMs' || key === 'config')) return;
  throw usageError(
    config.isSelfContained
      ? "the run's tasks run in its chain of jobs, and those are in the queue already"
      : "the coordinator's job is too small to run tasks",
    spell`Cancel the run, and resume it with these options and --detach-to ${config.options.detachTo}.`,
  );
}

export function poolSitesError(name: string, pool: string): DroverError {
  return usageError(
    `run ${name} uses the workers of pool ${pool}`,
    `Change them with "drover set --pool ${shellWord(pool)}".`,
  );
}

/** Every task would fail at once if no site could hold it. `state` is that of the scheduler, if the run is live. */
export function checkSchedulable(state: State | undefined, sites: SiteSpec[], { wants = {} }: RunSpec): void {
  const reason = describeUnschedulable(state?.sites, sites, wants, nowMs());
  if (reason !== undefined) throw usageError(`no site could hold a task then: ${reason}`);
}
