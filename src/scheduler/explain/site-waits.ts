/** This module says what a site is waiting for, and why it asks for no more pilots. */
import { printable } from '../../model/bytes.ts';
import { formatDuration, plural, SECOND_MS } from '../../model/units.ts';
import { pilotSizeFor } from '../autoscale/pilot-size.ts';
import type { Turn } from '../events.ts';
import type { Pilot, Site, Task } from '../state.ts';
import { isActive } from '../state-queries.ts';

/** The result ends "waiting for …". */
export function findSiteWait(site: Site, nowMs: number): string | null {
  const { name } = site.spec;
  const inState = (...states: string[]): Pilot[] => [...site.pilots].filter(({ info }) => states.includes(info.state));
  if (site.givenUp) return null;
  if (site.listingError !== null && site.pilots.size > 0)
    return `${name} to answer (${formatLastLine(site.listingError)})`;
  const starting = inState('starting');
  if (starting.length > 0)
    return `${plural(starting.length, 'pilot')} to start${site.spec.setup ? ' and run --setup' : ''}`;
  const queued = inState('queued');
  if (queued.length > 0) {
    const reasons = [...new Set(queued.flatMap(({ info }) => info.reason ?? []))].join(', ');
    return `${plural(queued.length, 'pilot')} queued on ${name}${reasons ? ` (${reasons})` : ''}`;
  }
  if (site.deferredBy !== null) return `${name} to take more jobs (${formatLastLine(site.deferredBy)})`;
  const [next] = site.targets.toSorted((a, b) => a.submitAtMs - b.submitAtMs);
  if (next?.lastFailure && nowMs < next.submitAtMs) {
    return `another try at ${name} in ${formatWholeSeconds(next.submitAtMs - nowMs)} (${next.lastFailure.message})`;
  }
  if (inState('submitting', 'unconfirmed').length > 0) return `${name} to take a pilot`;
  const ending = inState('ending');
  return ending.length > 0 ? `${plural(ending.length, 'pilot')} to end and be replaced` : null;
}

export function formatWholeSeconds(ms: number): string {
  return formatDuration(Math.max(1, Math.ceil(ms / SECOND_MS)) * SECOND_MS);
}

export function formatLastLine(detail: string): string {
  return printable(detail.trim().split('\n').at(-1) ?? '', 200);
}

export function explainSite({ nowMs }: Turn, site: Site, waitingFor = 'waiting for'): string | null {
  const { name, workers, isFallbackOnly } = site.spec;
  const lastFailure = site.targets.find((target) => target.lastFailure)?.lastFailure?.message;
  const waiting = findSiteWait(site, nowMs);
  if (site.givenUp) return `${name} has been given up for now: ${lastFailure}`;
  if (waiting !== null) return `${waitingFor} ${waiting}`;
  if (workers === 0) return null;
  const active = [...site.pilots].filter(isActive).length;
  if (site.limitedBy === 'cap') return `${name} has the ${plural(active, 'pilot')} that --workers allows`;
  if (site.limitedBy === 'deadline')
    return `${name} keeps to ${plural(active, 'pilot')}, which is enough for the deadline`;
  return isFallbackOnly && site.limitedBy === 'fallbackOnly' ? `${name} is a fallback, and is not called on yet` : null;
}

export function explainSites(turn: Turn, tasks: Task[]): string[] {
  const sites = [...turn.state.sites.values()].filter((site) =>
    tasks.some((task) => pilotSizeFor(site, task) !== undefined),
  );
  if (turn.state.stalePilots.size > 0) return [];
  if (sites.length === 0) return ['No site starts pilots for that, so it takes a worker that is started by hand.'];
  return sites.flatMap((site) => explainSite(turn, site, 'Drover is waiting for') ?? []).map((text) => `${text}.`);
}
