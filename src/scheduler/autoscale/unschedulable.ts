/** A task that no site can hold fails at once, instead of waiting for ever. */
import { printable } from '../../model/bytes.ts';
import { MANUAL_SITE } from '../../model/pilot.ts';
import { formatResources, isWithin, maxOfEach, type Resources } from '../../model/resources.ts';
import { settleWithoutAttempt } from '../attempt-lifecycle.ts';
import { noResources } from '../dispatch/packing.ts';
import { countQueued, extract } from '../dispatch/task-queue.ts';
import type { Turn } from '../events.ts';
import { MAX_SITE_FAILURES } from '../retire.ts';
import type { Site, Task, TaskQueue } from '../state.ts';
import { choosePilotSize, describeLimit, isDefaultSize, targetCanHold } from './pilot-size.ts';

function holds(site: Site, resources: Resources): boolean {
  if (site.spec.workers > 0 && choosePilotSize(site, resources) !== undefined) return true;
  return [...site.pilots].some(({ workers }) =>
    workers.some(({ taskLimit, lost, draining }) => !lost && !draining && isWithin(resources, taskLimit)),
  );
}

/** Whether the run could still get on with the task. A host that does not answer may be the only one large enough. */
export function isSchedulable({ state }: Turn, { queue, resources }: Task): boolean {
  return [...state.sites.values()].some((site) => {
    const { name, capabilities } = site.spec;
    if ((queue.site ?? name) !== name || site.givenUp) return false;
    if (!capabilities.startsPilots) return queue.site === name || holds(site, resources);
    const isUp =
      site.targets.length === 1 ||
      site.targets.some((target) => target.failures < MAX_SITE_FAILURES && targetCanHold(target, resources));
    return holds(site, resources) && (isUp || isDefaultSize(resources));
  });
}

export function failUnschedulable(turn: Turn): void {
  const sites = [...turn.state.sites.values()];
  // Nobody knows what workers will be started by hand.
  if (sites.every(({ spec }) => spec.workers === 0)) return;
  for (const run of turn.state.runs.values()) {
    for (const queue of run.stopping ? [] : run.queues.values()) {
      if (countQueued(queue) === 0 || queue.site === MANUAL_SITE) continue;
      const allowed = sites.filter(({ spec }) => (queue.site ?? spec.name) === spec.name);
      const isHeld = (resources: Resources): boolean => allowed.some((site) => holds(site, resources));
      if (isHeld(queue.maxResources)) continue;
      queue.maxResources = noResources();
      const unschedulable = extract(queue, ({ resources }) => {
        if (!isHeld(resources)) return true;
        queue.maxResources = maxOfEach(queue.maxResources, resources);
        return false;
      });
      for (const task of unschedulable)
        settleWithoutAttempt(turn, task, 'failed', explain(queue, task.resources, sites));
    }
  }
}

function explain({ site: wanted }: TaskQueue, resources: Resources, all: Site[]): string {
  const sites = all.filter(({ spec }) => spec.workers > 0);
  const allowed = sites.filter(({ spec }) => (wanted ?? spec.name) === spec.name);
  if (allowed.length > 0)
    return `no site can hold it: it needs ${formatResources(resources)}, and ${allowed.map((site) => describeLimit(site, resources)).join(', and ')}`;
  return `no site can hold it: it is for "${printable(wanted ?? '')}", and the sites in use are ${sites.map(({ spec }) => spec.name).join(', ')}`;
}
