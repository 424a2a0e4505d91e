/** When a run's pilots and workers were there, and where their time went. */

import { mergeRunName } from '../model/merge.ts';
import type { PilotInfo, WorkerRegistration } from '../model/pilot.ts';
import { endPause, type RunStatistics } from '../model/statistics.ts';
import { HOUR_MS, SECOND_MS } from '../model/units.ts';
import { isAttended, isUnderWay, PILOT_USES, type PilotHours } from '../model/views.ts';
import type { PoolSnapshot, RunningAttempt } from '../scheduler/explain/snapshot.ts';
import { readLastSeenMs } from '../store/engine/lease.ts';
import { readOrphanedTimes, readPilots, readWorkers } from '../store/read/pilots.ts';
import { findRun } from '../store/read/runs.ts';
import { readStatistics } from '../store/statistics.ts';
import type { Observation } from './observation.ts';

/** The scheduler's clock may be a little behind the store's. */
const CLOCK_SLACK_MS = 20;

export interface WorkerLifetime {
  id: string;
  pilot: PilotInfo;
  slots: number;
  fromMs: number;
  toMs: number;
  /** A worker whose end nobody saw counts for as long as its coordinator lived, and is lost since its last attempt. */
  lostMs: number;
}

export interface PoolHistory {
  /** These are the run's own pilots, as they are stored. */
  pilots: PilotInfo[];
  workers: WorkerRegistration[];
  lifetimes: WorkerLifetime[];
  statistics: RunStatistics;
  mergeStatistics: RunStatistics | undefined;
  snapshot: PoolSnapshot | undefined;
  running: RunningAttempt[];
  /** The time is null unless the coordinator has answered. */
  nowMs: number | null;
}

/** Returns null for a pilot whose end nobody saw. */
function findLastSeenMs({ state, endedAtMs }: PilotInfo, nowMs: number | null): number | null {
  return endedAtMs ?? (state === 'ended' ? null : nowMs);
}

export function readPoolHistory({ store, run, status, answer }: Observation): PoolHistory {
  const isRunning = isUnderWay(status);
  const statistics = readStatistics(store, run, isRunning);
  if (isRunning) endPause(statistics);
  const merges = findRun(store, mergeRunName(run.name));
  const mergeStatistics = merges && readStatistics(store, merges, isRunning);
  // Any earlier pilots are from before --restart.
  const pilots = readPilots(store, 'all').filter(
    ({ id, state, submittedAtMs }) =>
      submittedAtMs >= run.startedAtMs - CLOCK_SLACK_MS || state !== 'ended' || statistics.workers[id],
  );
  const pilotsById = new Map(pilots.map((pilot) => [pilot.id, pilot]));
  const workers = readWorkers(store, 'all').filter(({ pilot }) => pilotsById.has(pilot));
  const orphanedAtMs = readOrphanedTimes(store);
  const diedAtMs = isAttended(status) ? undefined : readLastSeenMs(store.folder);
  const nowMs = answer ? Date.now() : null;
  const lifetimes = workers.flatMap(({ id, pilot: pilotId, joinedAtMs, slots }) => {
    const pilot = pilotsById.get(pilotId);
    if (!pilot) return [];
    const seenMs = findLastSeenMs(pilot, nowMs);
    const lastMs = Math.max(joinedAtMs, seenMs ?? statistics.workers[id]?.lastMs ?? 0);
    const toMs = Math.max(lastMs, seenMs ?? orphanedAtMs.get(id) ?? diedAtMs ?? 0);
    return { id, pilot, slots, fromMs: joinedAtMs, toMs, lostMs: toMs - lastMs };
  });
  const { snapshot, running = [] } = answer ?? {};
  return { pilots, workers, lifetimes, statistics, mergeStatistics, snapshot, running, nowMs };
}

/** Returns the present for a live run, and else the last moment at which anything is known to have happened. */
export function computeEndMs({ nowMs, statistics, pilots, lifetimes, mergeStatistics }: PoolHistory): number {
  const ends = [
    ...lifetimes.map(({ toMs, lostMs }) => lostMs && toMs),
    ...(statistics.series.busyMs.length > 0 ? [] : pilots.map(({ endedAtMs }) => endedAtMs ?? 0)),
    mergeStatistics?.upTo ? mergeStatistics.lastEndMs : 0,
  ];
  return nowMs ?? ends.reduce((last, ms) => Math.max(last, ms), statistics.lastEndMs);
}

export function computePilotHours(history: PoolHistory): PilotHours | null {
  const { pilots, lifetimes, statistics, mergeStatistics, running, nowMs } = history;
  if (pilots.length === 0) return null;
  const ms: PilotHours = { working: 0, idle: 0, starting: 0, lost: 0 };
  const runningMs = new Map<string, number>();
  for (const { worker, startedAtMs, weight } of running)
    runningMs.set(worker, (runningMs.get(worker) ?? 0) + (startedAtMs && nowMs ? weight * (nowMs - startedAtMs) : 0));
  // Workers past the limit of the statistics share one entry.
  const unlisted = lifetimes.filter(({ id }) => !statistics.workers[id]).length;
  for (const { id, pilot, slots, fromMs, toMs, lostMs } of lifetimes) {
    const [sums, share] = statistics.workers[id] ? [statistics.workers[id], 1] : [statistics.workers[''], 1 / unlisted];
    const merging = (mergeStatistics?.workers[id]?.workingSeconds ?? 0) * SECOND_MS;
    const lost = lostMs + (share * (sums?.lostSeconds ?? 0) * SECOND_MS) / slots;
    const working = (share * (sums?.workingSeconds ?? 0) * SECOND_MS + merging + (runningMs.get(id) ?? 0)) / slots;
    ms.lost += lost / pilot.nodes;
    ms.working += working / pilot.nodes;
    ms.idle += Math.max(0, toMs - fromMs - working - lost) / pilot.nodes;
    ms.starting += Math.max(0, fromMs - (pilot.startedAtMs ?? fromMs)) / pilot.nodes;
  }
  const joined = new Set(lifetimes.map(({ pilot }) => pilot.id));
  for (const pilot of pilots) {
    if (joined.has(pilot.id) || pilot.startedAtMs === null) continue;
    const untilMs = findLastSeenMs(pilot, nowMs) ?? 0;
    ms[pilot.state === 'ended' ? 'lost' : 'starting'] += Math.max(0, untilMs - pilot.startedAtMs);
  }
  const hours = { ...ms };
  for (const use of PILOT_USES) hours[use] /= HOUR_MS;
  return hours;
}
