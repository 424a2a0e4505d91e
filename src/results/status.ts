/** How runs stand, read from their stores. None of this needs, or disturbs, a coordinator. */

import { setTimeout as sleep } from 'node:timers/promises';
import { catchDroverError, DroverError } from '../model/errors.ts';
import { countOpen, describeWork, type StoredTaskState } from '../model/run.ts';
import type { RunState, RunStatus, TaskState } from '../model/views.ts';
import { getCapabilities } from '../sites/registry.ts';
import { findLiveOwner, type Owner } from '../store/engine/lease.ts';
import { folderOfRun, listStoredRuns } from '../store/layout.ts';
import { readPilots } from '../store/read/pilots.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { findRun, type StoredRun } from '../store/read/runs.ts';
import type { StoreReader } from '../store/read/store-reader.ts';
import { requireRun, resolveRunName } from './run-names.ts';

const POLL_MS = 200;

export function wasStopped({ ending }: Pick<StoredRun, 'ending'>): boolean {
  return ending?.kind === 'cancelled' || ending?.kind === 'halted';
}

/** The store knows only that a task waits, whether it is running, queued or cancelled. */
export function resolveTaskState(run: StoredRun, stored: StoredTaskState, isRunning: boolean): TaskState {
  if (stored !== 'waiting') return stored;
  return isRunning ? 'running' : wasStopped(run) ? 'cancelled' : 'waiting';
}

function buildMergeStatus({ spec, merge }: StoredRun): RunStatus['merge'] {
  if (!spec.reduce) return null;
  const { state = 'pending', files = [], message = null } = merge ?? {};
  return { state, files: state === 'pending' ? [] : files, message };
}

function computeRunState(run: StoredRun, isLive: boolean): RunState {
  const { ending, inputComplete, total, done } = run;
  const merged = buildMergeStatus(run)?.state ?? 'done';
  if (isLive && (ending === null || (ending.kind === 'finished' && merged === 'pending'))) return 'running';
  if (ending?.kind === 'halted') return 'failed';
  if (inputComplete && countOpen(run) === 0 && ending?.kind !== 'badInput' && merged !== 'pending')
    return done === total && merged === 'done' ? 'done' : 'failed';
  return ending?.kind === 'cancelled' ? 'cancelled' : 'interrupted';
}

export function buildRunStatus(store: StoreReader, name: string, owner: Owner | undefined): RunStatus {
  const run = requireRun(store, name);
  const { total, done, failed, skipped, spec } = run;
  const activity = owner ? run.activity : null;
  const open = countOpen(run);
  const running = Math.min(open, activity?.running ?? 0);
  const cancelled = wasStopped(run) ? open : 0;
  return {
    run: name,
    state: computeRunState(run, owner !== undefined),
    tasks: { total, waiting: open - running - cancelled, running, done, failed, cancelled, skipped },
    inputComplete: run.inputComplete === 1,
    ...(spec.function?.isSupplied && { needsScript: true }),
    waitingFor: activity?.waitingFor ?? null,
    leftMs: activity?.leftMs ?? null,
    ending: run.ending,
    merge: buildMergeStatus(run),
    deadline: spec.deadline ? new Date(spec.deadline.dueAtMs).toISOString() : null,
    command: describeWork(spec),
    folder: spec.folder,
    startedAt: new Date(run.startedAtMs).toISOString(),
    updatedAt: new Date(run.updatedAtMs).toISOString(),
    coordinator: owner ? { host: owner.host, pid: owner.pid } : null,
    pool: spec.pool ?? null,
    pilots: readPilots(store, 'unended').map(({ id, site, siteType, state, job, reason }) => ({
      id,
      site,
      batch: getCapabilities(siteType).outlivesCoordinator,
      state,
      job: getCapabilities(siteType).hasQueue ? job : null,
      reason,
    })),
  };
}

/** Opens a run's store for as long as `read` takes. */
export function withRunStore<T>(name: string, read: (store: ReadOnlyStore) => T): T {
  const store = new ReadOnlyStore(folderOfRun(name));
  try {
    return read(store);
  } finally {
    store.refresh();
  }
}

export function readRunStatus(typed: string | undefined): RunStatus {
  const name = resolveRunName(typed);
  // The owner is looked for first. If there is none by then, what is read next is final.
  return withRunStore(name, (store) => buildRunStatus(store, name, findLiveOwner(store.folder)));
}

/** Gives undefined if there is no such run, or if its store needs mending first. */
export function peekStoredRun(name: string): StoredRun | undefined {
  const run = catchDroverError(() => withRunStore(name, (store) => findRun(store, name)));
  return run instanceof DroverError ? undefined : run;
}

/** Lists the stored runs, the latest first. The error of one that cannot be read goes to `onUnreadable`. */
export function listRuns(onUnreadable: (error: DroverError) => void): RunStatus[] {
  return listStoredRuns().flatMap(({ name }) => {
    const status = catchDroverError(() => readRunStatus(name));
    if (!(status instanceof DroverError)) return [status];
    if (status.code === 'STORE') onUnreadable(status);
    return [];
  });
}

/** Yields the status now and then, until no coordinator is at work. */
export async function* watchRun(typed: string | undefined, signal?: AbortSignal): AsyncGenerator<RunStatus> {
  const name = resolveRunName(typed);
  for (;;) {
    const sinceMs = performance.now();
    const status = readRunStatus(name);
    const tookMs = performance.now() - sinceMs;
    yield status;
    if (!status.coordinator) return;
    await sleep(Math.max(POLL_MS, 20 * tookMs), undefined, { signal });
  }
}
