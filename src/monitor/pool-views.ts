/** A run's sites, pilots and workers, from what is stored and what its coordinator says, and where their time went. */

import { truncate } from '../model/labels.ts';
import type { PilotInfo, WorkerRegistration } from '../model/pilot.ts';
import type { RunStatistics } from '../model/statistics.ts';
import { HOUR_MS, SECOND_MS } from '../model/units.ts';
import type { PilotHours, PilotView, SiteView, WorkerRow } from '../model/views.ts';
import type { PoolSnapshot, RunningAttempt } from '../scheduler/explain/snapshot.ts';
import type { WorkerLifetime } from './charts.ts';
import type { Usage } from './link.ts';

export interface PoolData {
  /** The run's own, as they are stored. */
  pilots: PilotInfo[];
  workers: WorkerRegistration[];
  digest: RunStatistics;
  scene: PoolSnapshot | undefined;
  running: RunningAttempt[];
  merges: RunStatistics | undefined;
  /** For a worker whose coordinator has died, when that was. */
  orphanedAtMs: (worker: string) => number | undefined;
  /** Null unless its coordinator has answered. */
  nowMs: number | null;
}

const QUEUED = new Set(['submitting', 'unconfirmed', 'queued']);

function waitOf({ submittedAtMs, startedAtMs, endedAtMs }: PilotInfo, nowMs: number | null): number | null {
  const untilMs = startedAtMs ?? endedAtMs ?? nowMs;
  return untilMs === null ? null : Math.max(0, untilMs - submittedAtMs);
}

/** The live ones first, and of each sort the latest first. */
export function buildPilotViews({
  pilots,
  scene,
  nowMs,
}: PoolData): (PilotView & { hasStarted: boolean; type: SiteView['type'] })[] {
  const all = new Map(
    [...pilots.map((pilot) => ({ ...pilot, leftMs: null })), ...(scene?.pilots ?? [])].map((pilot) => [
      pilot.id,
      pilot,
    ]),
  );
  return [...all.values()]
    .toSorted((a, b) => Number(a.state === 'ended') - Number(b.state === 'ended') || b.submittedAtMs - a.submittedAtMs)
    .map((pilot) => {
      const { id, site, siteType, job, state, reason, leftMs, startedAtMs } = pilot;
      return {
        id,
        site,
        type: siteType,
        job,
        state,
        reason: reason && truncate(reason, 300),
        leftMs,
        waitMs: waitOf(pilot, nowMs),
        hasStarted: startedAtMs !== null,
      };
    });
}

export function buildSiteViews({ scene }: PoolData, pilots: ReturnType<typeof buildPilotViews>): SiteView[] {
  const stored = pilots.map(({ site, type }) => ({ name: site, type, cap: null, wanted: null, reason: null }));
  const sites = new Map([...stored.toReversed(), ...(scene?.sites ?? [])].map((site) => [site.name, site]));
  return [...sites.values()].map((site) => {
    const own = pilots.filter((pilot) => pilot.site === site.name);
    const [queued = 0, ended = 0] = [
      own.filter(({ state }) => QUEUED.has(state)),
      own.filter(({ state }) => state === 'ended'),
    ].map(({ length }) => length);
    const waits = own.flatMap(({ hasStarted, waitMs }) => (hasStarted ? (waitMs ?? []) : []));
    const waitMs = waits.length > 0 ? waits.reduce((sum, ms) => sum + ms, 0) / waits.length : null;
    return { ...site, queued, ended, running: own.length - queued - ended, waitMs };
  });
}

/** By site, and then in the order in which their pilots were submitted. */
export function buildWorkerRows({ pilots, workers, digest, scene }: PoolData, usage: Map<string, Usage>): WorkerRow[] {
  const pilotsById = new Map(pilots.map((pilot) => [pilot.id, pilot]));
  const stored = new Map(workers.map((worker) => [worker.id, worker]));
  const live = new Map(scene?.workers.map((worker) => [worker.id, worker]));
  const ids = new Set([...stored.keys(), ...Object.keys(digest.workers), ...live.keys()]);
  return [...ids]
    .filter(Boolean)
    .toSorted(new Intl.Collator('en', { numeric: true }).compare)
    .map((id) => {
      const [record, now, sums] = [stored.get(id), live.get(id), digest.workers[id]];
      const pilot = pilotsById.get(record?.pilot ?? '');
      const { done = 0, failed = 0, seconds = 0, cpuSeconds = 0, readBytes = 0, writeBytes = 0 } = sums ?? {};
      const { load = null, memoryBytes = null } = (now && usage.get(id)) ?? {};
      return {
        id,
        host: now?.host ?? record?.host ?? null,
        site: now?.site ?? pilot?.site ?? sums?.site ?? '',
        state: now?.state ?? (scene || pilot?.state === 'ended' ? 'ended' : 'unknown'),
        slots: now?.slots ?? record?.slots ?? 0,
        running: now?.running ?? 0,
        granted:
          now?.granted ?? (record ? { cpus: record.cpus, memoryBytes: record.memoryBytes, gpus: record.gpus } : null),
        done,
        failed,
        seconds,
        cpuSeconds,
        readBytes,
        writeBytes,
        load,
        memoryBytes,
      };
    });
}

/** A worker whose end nobody saw is counted for as long as its coordinator lived. Since its last attempt, it was `lostMs`. */
export function computeWorkerLifetimes({
  pilots,
  workers,
  digest,
  orphanedAtMs,
  nowMs,
}: PoolData): (WorkerLifetime & { id: string; pilot: PilotInfo; lostMs: number })[] {
  const pilotsById = new Map(pilots.map((pilot) => [pilot.id, pilot]));
  return workers.flatMap(({ id, pilot: pilotId, joinedAtMs, slots }) => {
    const pilot = pilotsById.get(pilotId);
    const seenMs = pilot?.endedAtMs ?? (pilot?.state === 'ended' ? null : nowMs);
    const lastMs = Math.max(joinedAtMs, seenMs ?? digest.workers[id]?.lastMs ?? 0);
    const toMs = Math.max(lastMs, seenMs ?? orphanedAtMs(id) ?? 0);
    return pilot ? { id, pilot, slots, fromMs: joinedAtMs, toMs, lostMs: toMs - lastMs } : [];
  });
}

export function computePilotHours(machines: PoolData): PilotHours | null {
  const { pilots, digest, merges, running, nowMs } = machines;
  const presences = computeWorkerLifetimes(machines);
  if (pilots.length === 0) return null;
  const ms: PilotHours = { working: 0, idle: 0, starting: 0, lost: 0 };
  const underWayMs = new Map<string, number>();
  for (const { worker, startedAtMs, weight } of running)
    underWayMs.set(worker, (underWayMs.get(worker) ?? 0) + (startedAtMs && nowMs ? weight * (nowMs - startedAtMs) : 0));
  const unlisted = presences.filter(({ id }) => !digest.workers[id]).length;
  for (const { id, pilot, slots, fromMs, toMs, lostMs } of presences) {
    const [sums, share] = digest.workers[id] ? [digest.workers[id], 1] : [digest.workers[''], 1 / unlisted];
    const merging = (merges?.workers[id]?.workingSeconds ?? 0) * SECOND_MS;
    const lost = lostMs + (share * (sums?.lostSeconds ?? 0) * SECOND_MS) / slots;
    const working = (share * (sums?.workingSeconds ?? 0) * SECOND_MS + merging + (underWayMs.get(id) ?? 0)) / slots;
    ms.lost += lost / pilot.nodes;
    ms.working += working / pilot.nodes;
    ms.idle += Math.max(0, toMs - fromMs - working - lost) / pilot.nodes;
    ms.starting += Math.max(0, fromMs - (pilot.startedAtMs ?? fromMs)) / pilot.nodes;
  }
  const joined = new Set(presences.map(({ pilot }) => pilot.id));
  for (const { id, state, startedAtMs, endedAtMs } of pilots) {
    if (joined.has(id) || startedAtMs === null) continue;
    ms[state === 'ended' ? 'lost' : 'starting'] += Math.max(
      0,
      (endedAtMs ?? (state === 'ended' ? null : nowMs) ?? 0) - startedAtMs,
    );
  }
  return {
    working: ms.working / HOUR_MS,
    idle: ms.idle / HOUR_MS,
    starting: ms.starting / HOUR_MS,
    lost: ms.lost / HOUR_MS,
  };
}
