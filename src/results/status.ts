/** How runs stand, read from their stores. None of this needs, or disturbs, a coordinator. */

import { setTimeout as sleep } from 'node:timers/promises';
import { catchDroverError, DroverError } from '../model/errors.ts';
import type { PilotInfo } from '../model/pilot.ts';
import { countOpen, describeWork, type StoredTaskState } from '../model/run.ts';
import type { RunState, RunStatus, TaskState } from '../model/views.ts';
import { isAttended } from '../model/views.ts';
import { getCapabilities } from '../sites/registry.ts';
import { Chain } from '../store/chain.ts';
import { findLiveOwner, type Owner } from '../store/engine/lease.ts';
import { readEvents } from '../store/events.ts';
import { folderOfRun } from '../store/layout.ts';
import { readOldestAssignments } from '../store/read/attempts.ts';
import { countOutdatedTasks } from '../store/read/continuation.ts';
import { readPilots } from '../store/read/pilots.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { findRun, type StoredRun } from '../store/read/runs.ts';
import type { StoreReader } from '../store/read/store-reader.ts';
import { reviewChain } from './chain-jobs.ts';
import { formatInputLabel } from './input-label.ts';
import { requireRun, resolveRunName } from './run-names.ts';

const POLL_MS = 200;
const SHOWN = { running: 3, events: 5 };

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

function computeRunState(run: StoredRun, owner: Owner | undefined, hasChain: boolean): RunState {
  const { ending, inputComplete, total, done, failed, cancelled, spec } = run;
  const merged = buildMergeStatus(run)?.state ?? 'done';
  const isUnfinished = ending === null || (ending.kind === 'finished' && merged === 'pending');
  const awaitsNextJob = hasChain && (ending?.isOutOfTime || (ending?.kind === 'finished' && countOpen(run) > 0));
  if (((owner || hasChain) && isUnfinished) || awaitsNextJob) return spec.isPaused ? 'paused' : 'running';
  if (ending?.kind === 'halted') return 'failed';
  if (inputComplete && countOpen(run) === 0 && ending?.kind !== 'badInput' && merged !== 'pending') {
    if (done === total && merged === 'done') return 'done';
    return cancelled > 0 && failed === 0 && merged !== 'failed' ? 'cancelled' : 'failed';
  }
  if (ending?.kind === 'cancelled') return 'cancelled';
  return spec.isPaused ? 'paused' : 'interrupted';
}

export function buildRunStatus(store: StoreReader, name: string, owner: Owner | undefined): RunStatus {
  const run = requireRun(store, name);
  const { total, done, failed, skipped, spec } = run;
  const activity = owner ? run.activity : null;
  const open = countOpen(run);
  const running = Math.min(open, activity?.running ?? 0);
  const stopped = wasStopped(run) ? open : 0;
  const cancelled = run.cancelled + stopped;
  const chain = Chain.findLatest(store.folder);
  const { atMs: brokenAtMs = 0, failure } = chain?.ending ?? {};
  const jobs = chain?.ending ? undefined : chain?.listPendingJobs();
  const state = computeRunState(run, owner, jobs !== undefined);
  const isBetweenJobs = jobs !== undefined && !owner && state === 'running';
  // The count reads a row for each such task, and a live run's status is asked for often.
  const outdated = state === 'running' ? 0 : store.read((database) => countOutdatedTasks(database, run.id));
  return {
    run: name,
    state,
    tasks: { total, waiting: open - running - stopped, running, done, failed, cancelled, skipped },
    open,
    ...(outdated > 0 && { outdated }),
    inputComplete: run.inputComplete === 1,
    ...(spec.function?.isSupplied && { needsScript: true }),
    waitingFor: isBetweenJobs ? 'the batch job of its coordinator to start' : (activity?.waitingFor ?? null),
    leftMs: activity?.leftMs ?? null,
    ending:
      failure !== undefined && state === 'interrupted' && brokenAtMs >= run.updatedAtMs
        ? { kind: 'stuck', message: failure }
        : run.ending,
    merge: buildMergeStatus(run),
    deadline: spec.deadline ? new Date(spec.deadline.dueAtMs).toISOString() : null,
    command: describeWork(spec),
    folder: spec.folder,
    startedAt: new Date(run.startedAtMs).toISOString(),
    updatedAt: new Date(run.updatedAtMs).toISOString(),
    coordinator: owner ? { host: owner.host, pid: owner.pid } : null,
    chain: chain && jobs ? { site: chain.config.site.name, jobs } : null,
    pool: spec.pool ?? null,
    longestRunning: owner && !run.ending ? readLongestRunning(store, run) : [],
    events: readEvents(store, run.id, SHOWN.events),
    pilots: readPilots(store, 'unended').map(describePilot),
  };
}

function readLongestRunning(store: StoreReader, { id, spec }: StoredRun): RunStatus['longestRunning'] {
  return readOldestAssignments(store, id, SHOWN.running).map(({ task, input, worker, startedAtMs }) => ({
    task,
    label: formatInputLabel(input, spec.shape),
    worker,
    startedAt: new Date(startedAtMs).toISOString(),
  }));
}

function describePilot({ id, site, siteType, state, job, reason }: PilotInfo): RunStatus['pilots'][number] {
  const { outlivesCoordinator, hasQueue } = getCapabilities(siteType);
  return { id, site, batch: outlivesCoordinator, state, job: hasQueue ? job : null, reason };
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

/** Yields the status now and then, until no coordinator is at work or yet to come. */
export async function* watchRun(typed: string | undefined, signal?: AbortSignal): AsyncGenerator<RunStatus> {
  const name = resolveRunName(typed);
  for (;;) {
    await reviewChain(name);
    const sinceMs = performance.now();
    const status = readRunStatus(name);
    const tookMs = performance.now() - sinceMs;
    yield status;
    if (!isAttended(status)) return await reviewChain(name);
    await sleep(Math.max(POLL_MS, 20 * tookMs), undefined, { signal });
  }
}
