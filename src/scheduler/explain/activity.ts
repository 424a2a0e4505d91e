/** What a run is doing, and why it waits when it does. */
import { printable } from '../../model/bytes.ts';
import type { CancelFailure } from '../../model/pilot.ts';
import type { Resources } from '../../model/resources.ts';
import { formatResources } from '../../model/resources.ts';
import type { Activity } from '../../model/run.ts';
import { formatDuration, plural, SECOND_MS } from '../../model/units.ts';
import type { WorkerState, WorkerTotals } from '../../model/views.ts';
import { countQueuedInRun, taskAt } from '../dispatch/task-queue.ts';
import { formatSiteFailures } from '../retire.ts';
import {
  hasSettledAllTasks,
  listRunningAttempts,
  type Pilot,
  type Run,
  type Site,
  type SiteFailure,
  type State,
  type Task,
  takesTasks,
} from '../state.ts';

export function buildActivity(state: State, run: Run, nowMs: number): Activity {
  const activity: Activity = { running: 0, slots: 0, pilotsQueued: 0, pilotsRunning: 0, waitingFor: null };
  let reachable = 0;
  const repeated = new Set<Task>();
  for (const { info, workers } of state.pilots.values()) {
    const started = workers.length > 0 || info.state === 'starting';
    if (info.state !== 'ending') activity[started ? 'pilotsRunning' : 'pilotsQueued']++;
  }
  for (const worker of state.workers.values()) {
    const isAllOurs = !run.policy.speculate && worker.assignedByRun.get(run) === worker.assigned.size;
    const own = isAllOurs ? [] : listRunningAttempts(worker, run);
    const count = isAllOurs ? Math.min(worker.slots, worker.assigned.size) : own.length;
    activity.running += count;
    if (worker.connected) reachable += count;
    for (const { task } of own)
      if (task.live.length > 1 && repeated.size === repeated.add(task).size) activity.running--;
    if (takesTasks(worker)) activity.slots += worker.slots;
  }
  if (reachable === 0) activity.waitingFor = reasonToWait(state, run, nowMs);
  activity.leftMs = estimateTimeLeftMs(state, run, nowMs);
  return activity;
}

/** Null unless the whole input is known, and some of the run's tasks can be worked on. */
export function estimateTimeLeftMs({ workers }: State, run: Run, nowMs: number): number | null {
  const open = run.tasks.size + run.backlog;
  if (run.inputOpen || run.stopping || open === 0 || run.liveCount + run.delayed.length === 0) return null;
  return run.forecast.leftMs(nowMs, () => {
    const running = [...workers.values()].flatMap((worker) => listRunningAttempts(worker, run));
    const delayed = run.delayed.at(run.delayed.length - 1);
    return {
      open,
      ready: Math.max(0, open - running.length - run.blockedCount - run.delayed.length),
      running: running.map(({ startedAtMs, task }) => ({
        ageMs: nowMs - (startedAtMs ?? nowMs),
        failures: task.failures,
      })),
      lastDelayed: delayed && { inMs: delayed.dueAtMs - nowMs, failures: delayed.task.failures },
      slots: [...workers.values()].reduce((sum, worker) => sum + (takesTasks(worker) ? worker.slots : 0), 0),
      retries: run.policy.retries,
      retryDelayMs: run.policy.retryDelayMs,
    };
  });
}

function reasonToWait(state: State, run: Run, nowMs: number): string | null {
  const isEnding = run.stopping || hasSettledAllTasks(run);
  if (isEnding) return run.liveCount > 0 ? `${plural(run.liveCount, 'attempt')} to stop` : null;
  if (state.stalePilots.size > 0) return `${plural(state.stalePilots.size, 'earlier pilot')} to end`;
  const away = [...state.workers.values()].filter(({ connected, assigned }) => !connected && assigned.size > 0);
  if (away.length > 0) {
    const until = formatSeconds(Math.max(...away.map(({ giveUpAtMs }) => giveUpAtMs)) - nowMs);
    const lastFailure = away[0]?.pilot.site.listingError;
    return `${plural(away.length, 'worker')} to reconnect (${lastFailure ? lastLineOfText(lastFailure) : `up to ${until}`})`;
  }
  const retry = run.delayed.at(0);
  if (retry && countQueuedInRun(run) === 0) return `the retry delay (${formatSeconds(retry.dueAtMs - nowMs)})`;
  if (countQueuedInRun(run) + run.backlog <= run.blockedCount)
    return run.inputOpen ? 'input' : run.liveCount > 0 ? 'a slot on the worker that holds its tasks' : null;
  if (countQueuedInRun(run) === 0 && run.inputOpen) return 'the rest of the input, which decides the order';
  if (run.policy.worker !== undefined) return `a slot on worker ${run.policy.worker}`;
  for (const [worker, reason] of run.blockedWorkers) if (takesTasks(worker)) return `worker ${worker.id} (${reason})`;
  const reasons = [...state.sites.values()].flatMap((site) => findSiteWait(site, nowMs) ?? []);
  if (state.workers.size === 0 && [...state.sites.values()].every(({ spec }) => spec.workers === 0))
    return 'a worker to be started by hand';
  if (reasons.length > 0) return reasons.join('; ');
  if ([...state.workers.values()].some(({ assignedByRun }) => assignedByRun.size > 0))
    return 'a slot that other runs are using';
  if ([...state.workers.values()].some(({ health }) => health.failuresInRow > 0))
    return 'another worker to retry what one has failed';
  const [head] = [...run.queues.values()].flatMap((queue) => taskAt(queue, 0) ?? []);
  if (state.workers.size === 0 || !head) return 'a worker';
  const { resources, queue } = head;
  return head.taskOptions || run.policy.wants
    ? `a worker${queue.site === undefined ? '' : ` on ${queue.site}`} with ${formatResources(resources)}`
    : 'a worker that suits the waiting tasks';
}

export function findSiteWait(site: Site, nowMs: number): string | null {
  const { name } = site.spec;
  const inState = (...states: string[]): Pilot[] => [...site.pilots].filter(({ info }) => states.includes(info.state));
  if (site.givenUp) return null;
  if (site.listingError !== null && site.pilots.size > 0)
    return `${name} to answer (${lastLineOfText(site.listingError)})`;
  const starting = inState('starting');
  if (starting.length > 0)
    return `${plural(starting.length, 'pilot')} to start${site.spec.setup ? ' and run --setup' : ''}`;
  const queued = inState('queued');
  if (queued.length > 0) {
    const reasons = [...new Set(queued.flatMap(({ info }) => info.reason ?? []))].join(', ');
    return `${plural(queued.length, 'pilot')} queued on ${name}${reasons ? ` (${reasons})` : ''}`;
  }
  if (site.deferredBy !== null) return `${name} to take more jobs (${lastLineOfText(site.deferredBy)})`;
  const [next] = site.targets.toSorted((a, b) => a.submitAtMs - b.submitAtMs);
  if (next?.lastFailure && nowMs < next.submitAtMs) {
    return `another try at ${name} in ${formatSeconds(next.submitAtMs - nowMs)} (${next.lastFailure.message})`;
  }
  if (inState('submitting', 'unconfirmed').length > 0) return `${name} to take a pilot`;
  const ending = inState('ending');
  return ending.length > 0 ? `${plural(ending.length, 'pilot')} to end and be replaced` : null;
}

export function formatSeconds(ms: number): string {
  return formatDuration(Math.max(1, Math.ceil(ms / SECOND_MS)) * SECOND_MS);
}

function lastLineOfText(detail: string): string {
  return printable(detail.trim().split('\n').at(-1) ?? '', 200);
}

export interface WorkerView {
  id: string;
  host: string;
  pid: number;
  site: string;
  pilot: string;
  job: string | null;
  state: WorkerState;
  slots: number;
  granted: Resources;
  running: number;
  totals: WorkerTotals;
}

export interface PoolView {
  workers: WorkerView[];
  /** The workers that it keeps without any demand have yet to join. */
  starting: boolean;
  /** Why they cannot. */
  startFailure: string | null;
  /** The latest failure of each site or host that has not recovered. */
  siteFailures: SiteFailure[];
  cancelFailures: CancelFailure[];
}

export function buildPoolView(state: State): PoolView {
  const present = [...state.workers.values()].filter(
    ({ lost, connected, leaving }) => !lost && (connected || leaving === null),
  );
  const workers = present.map(
    ({ id, host, pid, slots, granted, assigned, totals, connected, draining, pilot: { info } }): WorkerView => {
      const doing = !connected ? 'disconnected' : draining ? 'draining' : assigned.size > 0 ? 'busy' : 'idle';
      const { site, job } = info;
      return {
        id,
        host,
        pid,
        site,
        pilot: info.id,
        job,
        state: doing,
        slots,
        granted: { ...granted },
        running: Math.min(slots, assigned.size),
        totals: { ...totals },
      };
    },
  );
  const shortfalls = [...state.sites.values()].filter(
    ({ spec }) => workers.filter(({ site }) => site === spec.name).length < spec.minWorkers,
  );
  const troubled = shortfalls.find(({ targets }) => targets.every(({ lastFailure }) => lastFailure));
  // A host that has failed is not waited for.
  const starting = shortfalls.some(
    ({ spec, targets }) =>
      workers.filter(({ site }) => site === spec.name).length <
      Math.min(
        spec.minWorkers,
        targets.filter(({ lastFailure }) => !lastFailure).length * Math.ceil(spec.workers / targets.length),
      ),
  );
  const troubles = [...state.sites.values()].flatMap(({ targets }) =>
    targets.flatMap(({ lastFailure }) => lastFailure ?? []),
  );
  const cancelFailures = [...state.sites.values()].flatMap(({ cancelFailure }) => cancelFailure ?? []);
  return {
    workers,
    starting,
    siteFailures: troubles,
    cancelFailures,
    startFailure: troubled ? formatSiteFailures(troubled) : null,
  };
}
