/** A run's sites, pilots and workers, from what is stored and what its coordinator says. */
import { truncate } from '../model/labels.ts';
import { sum } from '../model/sum.ts';
import type { PilotView, SiteView, WorkerRow } from '../model/views.ts';
import type { Usage } from './coordinator-link.ts';
import type { PoolHistory } from './pool-history.ts';

type PilotDetail = PilotView & { hasStarted: boolean; type: SiteView['type'] };

const QUEUED = new Set(['submitting', 'unconfirmed', 'queued']);

export const endedLast = (a: { state: string }, b: { state: string }): number =>
  Number(a.state === 'ended') - Number(b.state === 'ended');

/** Live pilots come first, and among those of each sort the latest. */
export function buildPilotViews({ pilots, snapshot, nowMs }: PoolHistory): PilotDetail[] {
  const both = [...pilots.map((pilot) => ({ ...pilot, leftMs: null })), ...(snapshot?.pilots ?? [])];
  return [...new Map(both.map((pilot) => [pilot.id, pilot])).values()]
    .toSorted((a, b) => endedLast(a, b) || b.submittedAtMs - a.submittedAtMs)
    .map(({ id, site, siteType: type, job, state, leftMs, ...pilot }) => {
      const waitedUntilMs = pilot.startedAtMs ?? pilot.endedAtMs ?? nowMs;
      const waitMs = waitedUntilMs === null ? null : Math.max(0, waitedUntilMs - pilot.submittedAtMs);
      const reason = pilot.reason && truncate(pilot.reason, 300);
      return { id, site, type, job, state, reason, leftMs, waitMs, hasStarted: pilot.startedAtMs !== null };
    });
}

export function buildSiteViews({ snapshot }: PoolHistory, pilots: PilotDetail[]): SiteView[] {
  const stored = pilots.map(({ site, type }) => ({ name: site, type, cap: null, wanted: null, reason: null }));
  const sites = new Map([...stored.toReversed(), ...(snapshot?.sites ?? [])].map((site) => [site.name, site]));
  return [...sites.values()].map((site) => {
    const own = pilots.filter((pilot) => pilot.site === site.name);
    const queued = own.filter(({ state }) => QUEUED.has(state)).length;
    const ended = own.filter(({ state }) => state === 'ended').length;
    const waits = own.flatMap(({ hasStarted, waitMs }) => (hasStarted ? (waitMs ?? []) : []));
    const waitMs = waits.length > 0 ? sum(waits) / waits.length : null;
    return { ...site, queued, ended, running: own.length - queued - ended, waitMs };
  });
}

/** Workers are sorted by site, and then in the order in which their pilots were submitted. */
export function buildWorkerRows(history: PoolHistory, usage?: Map<string, Usage>): WorkerRow[] {
  const { pilots, workers, statistics, snapshot } = history;
  const pilotsById = new Map(pilots.map((pilot) => [pilot.id, pilot]));
  const stored = new Map(workers.map((worker) => [worker.id, worker]));
  const live = new Map(snapshot?.workers.map((worker) => [worker.id, worker]));
  const ids = new Set([...stored.keys(), ...Object.keys(statistics.workers), ...live.keys()]);
  return [...ids]
    .filter(Boolean)
    .toSorted(new Intl.Collator('en', { numeric: true }).compare)
    .map((id) => {
      const [joined, current, sums] = [stored.get(id), live.get(id), statistics.workers[id]];
      const pilot = pilotsById.get(joined?.pilot ?? '');
      const { done = 0, failed = 0, seconds = 0, cpuSeconds = 0, readBytes = 0, writeBytes = 0 } = sums ?? {};
      const { load = null, memoryBytes = null } = (current && usage?.get(id)) ?? {};
      const granted = joined ? { cpus: joined.cpus, memoryBytes: joined.memoryBytes, gpus: joined.gpus } : null;
      const totals = { done, failed, seconds, cpuSeconds, readBytes, writeBytes, load, memoryBytes };
      return {
        id,
        host: current?.host ?? joined?.host ?? null,
        site: current?.site ?? pilot?.site ?? sums?.site ?? '',
        state: current?.state ?? (snapshot || pilot?.state === 'ended' ? 'ended' : 'unknown'),
        slots: current?.slots ?? joined?.slots ?? 0,
        running: current?.running ?? 0,
        granted: current?.granted ?? granted,
        ...totals,
      };
    });
}
