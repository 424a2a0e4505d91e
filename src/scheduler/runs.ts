/** A run is opened, is fed with tasks, is perhaps stopped, and ends. */
import Denque from 'denque';
import type { AttemptId } from '../model/attempt.ts';
import { resolveRequest } from '../model/resources.ts';
import type { Ending, OpenTask, RunId, RunPolicy } from '../model/run.ts';
import { formatCount, plural, SECOND_MS } from '../model/units.ts';
import { beginAttempt, giveUpAttempt } from './attempt-lifecycle.ts';
import { createTask, enqueue } from './dispatch/task-queue.ts';
import type { EventOf, Turn } from './events.ts';
import { Forecast } from './explain/forecast.ts';
import { noteSiteFailure } from './site-failures.ts';
import type { Attempt, Run, Worker } from './state.ts';
import { hasSettledAllTasks, takesTasks } from './state-queries.ts';

/** While input is still coming, a percentage of fewer tasks than this means too little to halt on. */
const MIN_TASKS_FOR_PERCENT = 100;
/** A finished run waits only this long for its superseded attempts to be killed, since their workers may hang. */
const KILL_PATIENCE_MS = 3 * SECOND_MS;

function createRun(id: RunId, policy: RunPolicy, openedAtMs: number): Run {
  const request = policy.wants ?? {};
  return {
    id,
    policy,
    request,
    resources: resolveRequest(request, 0),
    declaresCpus: request.cpus !== undefined,
    declaresGpus: request.gpus !== undefined,
    tasks: new Map(),
    queues: new Map(),
    blockedCount: 0,
    newlySettled: [],
    hasAffinity: false,
    openedAtMs,
    lastAttemptId: 0,
    provenWorkers: new Set(),
    blockedWorkers: new Map(),
    delayed: new Denque(),
    liveCount: 0,
    backlog: 0,
    total: 0,
    inputOpen: true,
    isFullyLoaded: false,
    newFailures: 0,
    meanTaskMs: null,
    forecast: new Forecast(),
    times: { count: 0, sumMs: 0, sumOfSquares: 0, recentMs: [] },
    isLate: false,
    finishedAtMs: null,
    stopping: null,
  };
}

export function onRunOpened(turn: Turn, { run: id, policy, assignments }: EventOf<'runOpened'>): void {
  const { state, effects } = turn;
  const run = createRun(id, policy, turn.nowMs);
  state.runs.set(id, run);
  if (state.closing) run.stopping = { kind: 'interrupted' };
  for (const assignment of assignments) {
    const worker = state.workers.get(assignment.worker);
    if (!worker) {
      effects.changes.unassigned.push({ run: id, attemptId: assignment.attemptId });
      continue;
    }
    const task = run.tasks.get(assignment.task) ?? createTask(run, assignment, false);
    run.tasks.set(task.task, task);
    task.attempts = Math.max(task.attempts, assignment.attempt);
    const attempt = beginAttempt(turn, worker, task, assignment.attemptId, assignment.attempt, false);
    attempt.stored = true;
  }
}

export function queueNewTask(run: Run, open: OpenTask): void {
  const task = createTask(run, open, true);
  run.tasks.set(task.task, task);
  run.hasAffinity ||= task.affinity !== null;
  enqueue(task, 'back');
}

export function onTasksLoaded(turn: Turn, event: EventOf<'tasksLoaded'>): void {
  const run = turn.state.runs.get(event.run);
  if (!run) return;
  for (const open of event.tasks) {
    const adopted = run.tasks.get(open.task);
    const { input, rank, taskOptions } = open;
    if (adopted) Object.assign(adopted, { confirmed: true, input, rank, taskOptions });
    else queueNewTask(run, open);
  }
  run.total = event.total;
  run.inputOpen = event.inputOpen;
  run.backlog = Math.max(0, event.open - run.tasks.size);
  run.blockedCount = event.blockedCount ?? 0;
  let defaultBacklog = run.backlog - run.blockedCount;
  for (const [resourceClass, count] of event.backlog ?? []) {
    const queue = run.queues.get(resourceClass);
    if (queue) queue.backlog = count;
    defaultBacklog -= count;
  }
  const queue = run.queues.get('');
  if (queue) queue.backlog = event.more ? Math.max(0, defaultBacklog) : 0;
  if (!event.inputOpen && !event.more && !run.isFullyLoaded) {
    run.isFullyLoaded = true;
    const dropped = [...run.tasks.values()].flatMap((task) => (task.confirmed ? [] : task.live));
    killAttempts(turn, dropped, 'it is no longer in the input');
  }
  haltIfDue(turn, run);
}

export function releaseDelayed({ state, nowMs }: Turn): void {
  for (const { delayed } of state.runs.values()) {
    for (let next = delayed.peekFront(); next && next.dueAtMs <= nowMs; next = delayed.peekFront()) {
      delayed.shift();
      next.task.queue.delayed--;
      enqueue(next.task, 'back');
    }
  }
}

export function killAttempts({ effects }: Turn, attempts: readonly Attempt[], reason: string): void {
  const byWorker = new Map<Worker, AttemptId[]>();
  for (const { worker, attemptId } of attempts) {
    const attemptIds = byWorker.get(worker) ?? [];
    byWorker.set(worker, attemptIds);
    attemptIds.push(attemptId);
  }
  for (const [worker, attemptIds] of byWorker) {
    if (worker.connected) effects.orders.push({ worker: worker.id, order: { kind: 'kill', attemptIds, reason } });
  }
}

function listLiveAttempts({ state }: Turn, run: Run): Attempt[] {
  return [...state.attempts.values()].filter(({ task, givenUp }) => task.run === run && !givenUp);
}

/** A stopping run starts no more tasks. With `now`, its running tasks are killed too. */
export function stopRun(turn: Turn, run: Run, ending: Ending, when: 'now' | 'soon'): void {
  run.stopping ??= ending;
  if (when === 'soon') return;
  const reason = `the run was ${ending.kind === 'halted' || ending.kind === 'cancelled' ? ending.kind : 'interrupted'}`;
  const attempts = listLiveAttempts(turn, run);
  killAttempts(turn, attempts, reason);
  for (const attempt of attempts) if (!attempt.worker.connected) giveUpAttempt(turn, attempt, reason, false);
}

/**
 * A failed setup stops the run, since every task would fail in the same way, unless the run works on another worker.
 * Then this machine has gone bad, except if the setup throws where it has worked before, which is the run's fault.
 */
export function onSetupFailed(turn: Turn, { worker: id, run: runId, message, thrown }: EventOf<'setupFailed'>): void {
  const run = turn.state.runs.get(runId);
  const worker = turn.state.workers.get(id);
  if (!run || !worker || worker.draining) return;
  const worksElsewhere = [...run.provenWorkers].some((other) => other !== worker && takesTasks(other));
  if (!worksElsewhere || (thrown !== null && run.provenWorkers.has(worker))) {
    return stopRun(turn, run, { kind: 'setupFailed', message, thrown: { worker: id, error: thrown } }, 'now');
  }
  worker.draining = true;
  noteSiteFailure(turn, worker.pilot, { message });
  turn.effects.notices.push(`worker ${id} on ${worker.host} is set aside: ${message}`);
}

export function haltIfDue(turn: Turn, run: Run): void {
  const { halt } = run.policy;
  if (!halt || run.stopping || run.newFailures === 0) return;
  if (halt.percent && run.inputOpen && run.total < MIN_TASKS_FOR_PERCENT) return;
  if (run.newFailures < (halt.percent ? (halt.failures * run.total) / 100 : halt.failures)) return;
  const message = `halted after ${plural(run.newFailures, 'failure')}${halt.percent ? ` in ${formatCount(run.total)}` : ''}`;
  stopRun(turn, run, { kind: 'halted', message }, halt.when);
}

export function endFinishedRuns(turn: Turn): void {
  const { state, effects, nowMs } = turn;
  for (const run of state.runs.values()) {
    const finished = hasSettledAllTasks(run);
    if (finished) run.finishedAtMs ??= nowMs;
    if (finished && nowMs >= (run.finishedAtMs ?? nowMs) + KILL_PATIENCE_MS)
      for (const attempt of listLiveAttempts(turn, run))
        giveUpAttempt(turn, attempt, 'another attempt succeeded', false);
    if (run.liveCount > 0 || !(finished || run.stopping)) continue;
    state.runs.delete(run.id);
    effects.changes.endings.push({ run: run.id, ending: run.stopping ?? { kind: 'finished' } });
  }
}
