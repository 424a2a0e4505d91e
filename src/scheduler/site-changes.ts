/** A live pool's sites can be changed. No running task is stopped for that: a pilot that no longer suits is drained. */

import type { SiteSpec } from '../model/site.ts';
import { comparePilots } from '../model/site.ts';
import type { EventOf, Turn } from './events.ts';
import { sendOrder } from './events.ts';
import { dismissPilot, drainWorker, updatePilot } from './retire.ts';
import { listTargetHosts, Site, SubmitTarget, type Worker } from './state.ts';
import { isActive } from './state-queries.ts';

const REASON = 'the pilots were asked for in another way';

/** A lower cap needs nothing here, since `autoscale` drains the pilots beyond it. */
export function onSitesChanged(turn: Turn, { sites }: EventOf<'sitesChanged'>): void {
  for (const spec of sites) {
    const site = turn.state.sites.get(spec.name);
    if (!site) turn.state.sites.set(spec.name, new Site(spec));
    else if (JSON.stringify(site.spec) !== JSON.stringify(spec)) changeSite(turn, site, spec);
  }
  for (const run of turn.state.runs.values()) run.isTooLong = false;
}

function changeSite(turn: Turn, site: Site, spec: SiteSpec): void {
  const { queueing, slots, worker } = comparePilots(site.spec, spec);
  const earlier = site.targets;
  site.spec = spec;
  site.targets = listTargetHosts(spec).map(
    (host) => earlier.find((target) => target.host === host) ?? new SubmitTarget(host),
  );
  // The change may be the cure for the site's failures.
  if (!spec.capabilities.endsWithEnclosingJob) {
    Object.assign(site, { givenUp: false, refused: [], deferredUntilMs: 0, arraySize: spec.maxArraySize });
    for (const target of site.targets) Object.assign(target, { failures: 0, lastFailure: null, submitAtMs: 0 });
  }
  for (const target of slots || worker ? site.targets : []) target.taskLimit = undefined;

  for (const pilot of [...site.pilots].filter(isActive)) {
    const canResize = !pilot.capabilities.sizesPilots && pilot.workers.every(({ connected }) => connected);
    const isUnsuitable = worker || !site.targets.includes(pilot.target) || (slots && !canResize);
    if (pilot.workers.length === 0) {
      if (isUnsuitable || queueing || slots) dismissPilot(turn, pilot, REASON);
    } else if (isUnsuitable) {
      updatePilot(turn, pilot, { state: 'draining', reason: REASON });
      for (const each of pilot.workers) drainWorker(turn, each);
    } else if (slots) {
      for (const each of pilot.workers) resizeWorker(turn, each, spec);
    }
  }
}

/** A prefetched task fits the share of one slot as that was, so it must not start in a new one. */
function resizeWorker(turn: Turn, worker: Worker, { slots }: SiteSpec): void {
  const count = worker.assigned.size - worker.slots;
  if (count > 0) sendOrder(turn, worker, { kind: 'recall', count });
  sendOrder(turn, worker, { kind: 'resize', ...slots });
}
