/** A task that no site can hold fails at once, instead of waiting for ever. */

import { printable } from '../../model/bytes.ts';
import { MANUAL_SITE } from '../../model/pilot.ts';
import type { ResourceRequest } from '../../model/resources.ts';
import {
  formatResources,
  isWithin,
  maxOfEach,
  noResources,
  type Resources,
  resolveRequest,
} from '../../model/resources.ts';
import type { SiteSpec } from '../../model/site.ts';
import { comparePilots } from '../../model/site.ts';
import { settleWithoutAttempt } from '../attempt-lifecycle.ts';
import { countQueued, extractTasks } from '../dispatch/task-queue.ts';
import type { Turn } from '../events.ts';
import { Site, type State, type Task } from '../state.ts';
import { allowsSite, listActiveRuns } from '../state-queries.ts';
import { choosePilotSize, describeLimit, isDefaultSize, isUsableFor } from './pilot-size.ts';

function siteCanHold(site: Site, resources: Resources): boolean {
  if (site.spec.workers > 0 && choosePilotSize(site, resources) !== undefined) return true;
  return [...site.pilots].some(({ workers }) =>
    workers.some(({ taskLimit, lost, draining }) => !lost && !draining && isWithin(resources, taskLimit)),
  );
}

/** This is true if some working site could run the task. A host that has failed may be the only one large enough. */
export function isSchedulable({ state }: Turn, { queue, resources }: Task): boolean {
  return [...state.sites.values()].some((site) => {
    const { name, capabilities } = site.spec;
    if (!allowsSite(queue, site) || site.givenUp) return false;
    if (!capabilities.startsPilots) return queue.site === name || siteCanHold(site, resources);
    const isUp = site.targets.length === 1 || site.targets.some((target) => isUsableFor(target, resources));
    return siteCanHold(site, resources) && (isUp || isDefaultSize(resources));
  });
}

export function failUnschedulable(turn: Turn): void {
  const sites = [...turn.state.sites.values()];
  // Nobody knows what workers will be started by hand.
  if (sites.every(({ spec }) => spec.workers === 0)) return;
  for (const run of listActiveRuns(turn.state)) {
    for (const queue of run.queues.values()) {
      if (countQueued(queue) === 0 || queue.site === MANUAL_SITE) continue;
      const allowed = sites.filter((site) => allowsSite(queue, site));
      const fitsSomeSite = (resources: Resources): boolean => allowed.some((site) => siteCanHold(site, resources));
      if (fitsSomeSite(queue.maxResources)) continue;
      queue.maxResources = noResources();
      const unschedulable = extractTasks(queue, ({ resources }) => {
        if (!fitsSomeSite(resources)) return true;
        queue.maxResources = maxOfEach(queue.maxResources, resources);
        return false;
      });
      for (const task of unschedulable)
        settleWithoutAttempt(
          turn,
          task,
          'failed',
          `no site can hold it: ${describeLimits(queue.site, task.resources, sites)}`,
        );
    }
  }
}

/** Says why none of these sites could run a task with this request, if that is so. What is known of their hosts counts. */
export function describeUnschedulable(
  present: State['sites'] | undefined,
  specs: SiteSpec[],
  request: ResourceRequest,
): string | undefined {
  const resources = resolveRequest(request, 0);
  const sites = specs.map((spec) => {
    const known = present?.get(spec.name);
    const isAlike =
      known?.spec.workers &&
      !Object.values(comparePilots(known.spec, spec)).includes(true) &&
      String(known.spec.hosts) === String(spec.hosts);
    return isAlike ? known : new Site(spec);
  });
  const allowed = sites.filter(({ spec }) => spec.workers > 0 && (request.site ?? spec.name) === spec.name);
  if (allowed.length === 0 || allowed.some((site) => siteCanHold(site, resources))) return undefined;
  return describeLimits(request.site, resources, sites);
}

function describeLimits(only: string | undefined, resources: Resources, all: Site[]): string {
  const sites = all.filter(({ spec }) => spec.workers > 0);
  const allowed = sites.filter(({ spec }) => (only ?? spec.name) === spec.name);
  if (allowed.length > 0)
    return `it needs ${formatResources(resources)}, and ${allowed.map((site) => describeLimit(site, resources)).join(', and ')}`;
  return `it is for "${printable(only ?? '')}", and the sites in use are ${sites.map(({ spec }) => spec.name).join(', ')}`;
}
