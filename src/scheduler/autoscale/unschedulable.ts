/** A task that no site can hold fails at once, instead of waiting for ever. */
import { printable } from '../../model/bytes.ts';
import { MANUAL_SITE } from '../../model/pilot.ts';
import { formatResources, isWithin, maxOfEach, noResources, type Resources } from '../../model/resources.ts';
import { settleWithoutAttempt } from '../attempt-lifecycle.ts';
import { countQueued, extractTasks } from '../dispatch/task-queue.ts';
import type { Turn } from '../events.ts';
import type { Site, Task, TaskQueue } from '../state.ts';
import { allowsSite } from '../state-queries.ts';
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
  for (const run of turn.state.runs.values()) {
    for (const queue of run.stopping ? [] : run.queues.values()) {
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
        settleWithoutAttempt(turn, task, 'failed', describeLimits(queue, task.resources, sites));
    }
  }
}

function describeLimits(queue: TaskQueue, resources: Resources, all: Site[]): string {
  const sites = all.filter(({ spec }) => spec.workers > 0);
  const allowed = sites.filter((site) => allowsSite(queue, site));
  if (allowed.length > 0)
    return `no site can hold it: it needs ${formatResources(resources)}, and ${allowed.map((site) => describeLimit(site, resources)).join(', and ')}`;
  return `no site can hold it: it is for "${printable(queue.site ?? '')}", and the sites in use are ${sites.map(({ spec }) => spec.name).join(', ')}`;
}
