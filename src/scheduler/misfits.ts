/** A task that no site can hold fails at once, instead of waiting for ever. */
import { printable } from '../model/bytes.ts';
import { MANUAL_SITE } from '../model/pilot.ts';
import { describeNeeds, isWithin, largestOf, type Needs } from '../model/wants.ts';
import type { Turn } from './events.ts';
import { settleUnrun } from './holding.ts';
import { extract, waitingIn } from './lines.ts';
import { nothing } from './resources.ts';
import { MAX_SITE_FAILURES } from './retire.ts';
import { describeLimit, isPlain, placeHolds, sizeOf } from './sizing.ts';
import type { Line, Site, Task } from './state.ts';

function holds(site: Site, needs: Needs): boolean {
  if (site.spec.workers > 0 && sizeOf(site, needs) !== undefined) return true;
  return [...site.pilots].some(({ workers }) =>
    workers.some(({ widest, lost, draining }) => !lost && !draining && isWithin(needs, widest)),
  );
}

/** Whether the run could still get on with the task. A host that does not answer may be the only one large enough. */
export function isReachable({ state }: Turn, { line, needs }: Task): boolean {
  return [...state.sites.values()].some((site) => {
    const { name, capabilities } = site.spec;
    if ((line.site ?? name) !== name || site.givenUp) return false;
    if (!capabilities.startsPilots) return line.site === name || holds(site, needs);
    const isUp =
      site.places.length === 1 ||
      site.places.some((place) => place.failures < MAX_SITE_FAILURES && placeHolds(place, needs));
    return holds(site, needs) && (isUp || isPlain(needs));
  });
}

export function failMisfits(turn: Turn): void {
  const sites = [...turn.state.sites.values()];
  // Nobody knows what workers will be started by hand.
  if (sites.every(({ spec }) => spec.workers === 0)) return;
  for (const run of turn.state.runs.values()) {
    for (const line of run.stopping ? [] : run.lines.values()) {
      if (waitingIn(line) === 0 || line.site === MANUAL_SITE) continue;
      const allowed = sites.filter(({ spec }) => (line.site ?? spec.name) === spec.name);
      const isHeld = (needs: Needs): boolean => allowed.some((site) => holds(site, needs));
      if (isHeld(line.widest)) continue;
      line.widest = nothing();
      const misfits = extract(line, ({ needs }) => {
        if (!isHeld(needs)) return true;
        line.widest = largestOf(line.widest, needs);
        return false;
      });
      for (const task of misfits) settleUnrun(turn, task, 'failed', explain(line, task.needs, sites));
    }
  }
}

function explain({ site: wanted }: Line, needs: Needs, all: Site[]): string {
  const sites = all.filter(({ spec }) => spec.workers > 0);
  const allowed = sites.filter(({ spec }) => (wanted ?? spec.name) === spec.name);
  if (allowed.length > 0)
    return `no site can hold it: it needs ${describeNeeds(needs)}, and ${allowed.map((site) => describeLimit(site, needs)).join(', and ')}`;
  return `no site can hold it: it is for "${printable(wanted ?? '')}", and the sites in use are ${sites.map(({ spec }) => spec.name).join(', ')}`;
}
