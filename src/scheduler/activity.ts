/** What a run is doing, and why it waits when it does. */
import { printable } from '../model/bytes.ts';
import type { Capacity } from '../model/pilot.ts';
import type { Activity } from '../model/run.ts';
import { formatDuration, plural, SECOND_MS } from '../model/units.ts';
import type { WorkerState, WorkerTotals } from '../model/views.ts';
import { describeNeeds } from '../model/wants.ts';
import { queuedCount, taskAt } from './lines.ts';
import { troublesOf } from './retire.ts';
import {
  inSlotsOf,
  type Pilot,
  type Run,
  type Site,
  type State,
  type Task,
  type Trouble,
  takesTasks,
} from './state.ts';

export function activityOf(state: State, run: Run, nowMs: number): Activity {
  const activity: Activity = { running: 0, slots: 0, pilotsQueued: 0, pilotsRunning: 0, waitingFor: null };
  let reachable = 0;
  const repeated = new Set<Task>();
  for (const { record, workers } of state.pilots.values()) {
    const started = workers.length > 0 || record.state === 'starting';
    if (record.state !== 'ending') activity[started ? 'pilotsRunning' : 'pilotsQueued']++;
  }
  for (const worker of state.workers.values()) {
    const isAllOurs = !run.policy.speculate && worker.heldOf.get(run) === worker.held.size;
    const own = isAllOurs ? [] : inSlotsOf(worker, run);
    const count = isAllOurs ? Math.min(worker.slots, worker.held.size) : own.length;
    activity.running += count;
    if (worker.connected) reachable += count;
    for (const { task } of own)
      if (task.live.length > 1 && repeated.size === repeated.add(task).size) activity.running--;
    if (takesTasks(worker)) activity.slots += worker.slots;
  }
  if (reachable === 0) activity.waitingFor = reasonToWait(state, run, nowMs);
  activity.leftMs = timeLeftMs(state, run, nowMs);
  return activity;
}

/** Null unless the whole input is known, and some of the run's tasks can be worked on. */
export function timeLeftMs({ workers }: State, run: Run, nowMs: number): number | null {
  const open = run.tasks.size + run.backlog;
  if (run.inputOpen || run.stopping || open === 0 || run.liveAttempts + run.delayed.length === 0) return null;
  return run.forecast.leftMs(nowMs, () => {
    const running = [...workers.values()].flatMap((worker) => inSlotsOf(worker, run));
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
  const isEnding = run.stopping || (run.exhausted && run.tasks.size === 0);
  if (isEnding) return run.liveAttempts > 0 ? `${plural(run.liveAttempts, 'attempt')} to stop` : null;
  if (state.dismissed.size > 0) return `${plural(state.dismissed.size, 'earlier pilot')} to end`;
  const away = [...state.workers.values()].filter(({ connected, held }) => !connected && held.size > 0);
  if (away.length > 0) {
    const until = inSeconds(Math.max(...away.map(({ giveUpAtMs }) => giveUpAtMs)) - nowMs);
    const trouble = away[0]?.pilot.site.unreachable;
    return `${plural(away.length, 'worker')} to reconnect (${trouble ? lastLine(trouble) : `up to ${until}`})`;
  }
  const retry = run.delayed.at(0);
  if (retry && queuedCount(run) === 0) return `the retry delay (${inSeconds(retry.dueAtMs - nowMs)})`;
  if (queuedCount(run) + run.backlog === 0)
    return run.inputOpen ? 'input' : run.liveAttempts > 0 ? 'a slot on the worker that holds its tasks' : null;
  if (queuedCount(run) === 0 && run.inputOpen) return 'the rest of the input, which decides the order';
  if (run.policy.worker !== undefined) return `a slot on worker ${run.policy.worker}`;
  for (const [worker, reason] of run.blocked) if (takesTasks(worker)) return `worker ${worker.id} (${reason})`;
  const reasons = [...state.sites.values()].flatMap((site) => siteReason(site, nowMs) ?? []);
  if (state.workers.size === 0 && [...state.sites.values()].every(({ spec }) => spec.workers === 0))
    return 'a worker to be started by hand';
  if (reasons.length > 0) return reasons.join('; ');
  if ([...state.workers.values()].some(({ heldOf }) => heldOf.size > 0)) return 'a slot that other runs are using';
  if ([...state.workers.values()].some(({ record }) => record.streak > 0))
    return 'another worker to retry what one has failed';
  const [head] = [...run.lines.values()].flatMap((line) => taskAt(line, 0) ?? []);
  if (state.workers.size === 0 || !head) return 'a worker';
  const { needs, line } = head;
  return head.terms || run.policy.wants
    ? `a worker${line.site === undefined ? '' : ` on ${line.site}`} with ${describeNeeds(needs)}`
    : 'a worker that suits the waiting tasks';
}

export function siteReason(site: Site, nowMs: number): string | null {
  const { name } = site.spec;
  const inState = (...states: string[]): Pilot[] =>
    [...site.pilots].filter(({ record }) => states.includes(record.state));
  if (site.givenUp) return null;
  if (site.unreachable !== null && site.pilots.size > 0) return `${name} to answer (${lastLine(site.unreachable)})`;
  const starting = inState('starting');
  if (starting.length > 0)
    return `${plural(starting.length, 'pilot')} to start${site.spec.setup ? ' and run --setup' : ''}`;
  const queued = inState('queued');
  if (queued.length > 0) {
    const reasons = [...new Set(queued.flatMap(({ record }) => record.reason ?? []))].join(', ');
    return `${plural(queued.length, 'pilot')} queued on ${name}${reasons ? ` (${reasons})` : ''}`;
  }
  if (site.deferredBy !== null) return `${name} to take more jobs (${lastLine(site.deferredBy)})`;
  const [next] = site.places.toSorted((a, b) => a.submitAtMs - b.submitAtMs);
  if (next?.trouble && nowMs < next.submitAtMs) {
    return `another try at ${name} in ${inSeconds(next.submitAtMs - nowMs)} (${next.trouble.message})`;
  }
  if (inState('submitting', 'unconfirmed').length > 0) return `${name} to take a pilot`;
  const ending = inState('ending');
  return ending.length > 0 ? `${plural(ending.length, 'pilot')} to end and be replaced` : null;
}

export function inSeconds(ms: number): string {
  return formatDuration(Math.max(1, Math.ceil(ms / SECOND_MS)) * SECOND_MS);
}

function lastLine(words: string): string {
  return printable(words.trim().split('\n').at(-1) ?? '', 200);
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
  granted: Capacity;
  running: number;
  totals: WorkerTotals;
}

export interface PoolView {
  workers: WorkerView[];
  /** The workers that it keeps without any demand have yet to join. */
  starting: boolean;
  /** Why they cannot. */
  trouble: string | null;
  /** The latest failure of each site or host that has not recovered. */
  troubles: Trouble[];
}

export function viewOf(state: State): PoolView {
  const present = [...state.workers.values()].filter(
    ({ lost, connected, leaving }) => !lost && (connected || leaving === null),
  );
  const workers = present.map(
    ({ id, host, pid, slots, grant, held, totals, connected, draining, pilot: { record } }): WorkerView => {
      const doing = !connected ? 'disconnected' : draining ? 'draining' : held.size > 0 ? 'busy' : 'idle';
      const { site, job } = record;
      return {
        id,
        host,
        pid,
        site,
        pilot: record.id,
        job,
        state: doing,
        slots,
        granted: { ...grant },
        running: Math.min(slots, held.size),
        totals: { ...totals },
      };
    },
  );
  const short = [...state.sites.values()].filter(
    ({ spec }) => workers.filter(({ site }) => site === spec.name).length < spec.minWorkers,
  );
  const troubled = short.find(({ places }) => places.every(({ trouble }) => trouble));
  // A host that has failed is not waited for.
  const starting = short.some(
    ({ spec, places }) =>
      workers.filter(({ site }) => site === spec.name).length <
      Math.min(
        spec.minWorkers,
        places.filter(({ trouble }) => !trouble).length * Math.ceil(spec.workers / places.length),
      ),
  );
  const troubles = [...state.sites.values()].flatMap(({ places }) => places.flatMap(({ trouble }) => trouble ?? []));
  return { workers, starting, troubles, trouble: troubled ? troublesOf(troubled) : null };
}
