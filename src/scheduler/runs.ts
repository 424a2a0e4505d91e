/** A run is opened, is fed with tasks, is perhaps stopped, and ends. */
import { groupBy } from '../model/maps.ts';
import type { Ending, OpenTask, ReleasedTasks, SettledTask } from '../model/run.ts';
import { formatCount, plural, SECOND_MS } from '../model/units.ts';
import { beginAttempt, giveUpAttempt, settleWithoutAttempt } from './attempt-lifecycle.ts';
import { createTask, enqueue } from './dispatch/task-queue.ts';
import { type EventOf, sendOrder, type Turn } from './events.ts';
import { noteSiteFailure } from './site-failures.ts';
import { type Attempt, Run, type Worker } from './state.ts';
import { hasSettledAllTasks, takesTasks } from './state-queries.ts';

/** While input is still coming, a percentage of fewer tasks than this means too little to halt on. */
const MIN_TASKS_FOR_PERCENT = 100;
/** A finished run waits only this long for its superseded attempts to be killed, since their workers may hang. */
const KILL_PATIENCE_MS = 3 * SECOND_MS;

/**
 * A crash between the commits of two runs can leave one node in an assignment of each. One of the two has then ended and the
 * other was never sent, so neither needs to be adopted.
 */
function clashesWithSpan(worker: Worker, partners: Worker[]): boolean {
  return [worker, ...partners].some(
    ({ spannedBy, assigned }) => spannedBy || (partners.length > 0 && assigned.size > 0),
  );
}

export function onRunOpened(turn: Turn, { run: id, policy, assignments, peaks }: EventOf<'runOpened'>): void {
  const { state, effects } = turn;
  const run = new Run(id, policy, turn.nowMs);
  state.runs.set(id, run);
  if (peaks) run.autoMemory.peaks = peaks;
  if (state.closing) run.stopping = { kind: 'interrupted' };
  for (const assignment of assignments) {
    const worker = state.workers.get(assignment.worker);
    const partners = (assignment.partners ?? []).flatMap((partner) => state.workers.get(partner) ?? []);
    if (!worker || partners.length < (assignment.partners?.length ?? 0) || clashesWithSpan(worker, partners)) {
      effects.changes.unassigned.push({ run: id, attemptId: assignment.attemptId });
      continue;
    }
    const task = run.tasks.get(assignment.task) ?? createTask(run, assignment, false);
    run.tasks.set(task.task, task);
    task.hasStarted = true;
    task.attempts = Math.max(task.attempts, assignment.attempt);
    const attempt = beginAttempt(turn, worker, task, assignment.attemptId, assignment.attempt, false, null, partners);
    attempt.stored = true;
    attempt.startedAtMs = assignment.startedAtMs;
  }
}

function queueNewTask(run: Run, open: OpenTask): void {
  const task = createTask(run, open, true);
  run.tasks.set(task.task, task);
  run.hasAffinity ||= task.affinity !== null;
  enqueue(task, 'back');
}

export function onTasksLoaded(turn: Turn, event: EventOf<'tasksLoaded'>): void {
  const run = turn.state.runs.get(event.run);
  if (!run) return;
  if (run.tasks.size === 0) run.busySinceMs = turn.nowMs;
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

/**
 * Says what follows from the outcomes of these tasks, or gives undefined if the run has no blocked task. It is asked in
 * the middle of a step, so that a task competes for the very slot that its last dependency has freed.
 */
export type ReleaseQuery = (run: Run, settled: SettledTask[]) => ReleasedTasks | undefined;

/** A task that comes after unfinished ones waits in the store, and is only counted here until it is free. */
export function releaseBlockedTasks(turn: Turn, query: ReleaseQuery): void {
  for (const run of turn.state.runs.values()) {
    const released = query(run, run.newlySettled);
    if (!released) continue;
    for (const open of released.ready) queueNewTask(run, open);
    for (const open of released.skipped) settleWithoutAttempt(turn, createTask(run, open, true), 'skipped', open.error);
    run.backlog = Math.max(0, run.backlog - released.ready.length - released.skipped.length);
    run.blockedCount = released.blockedCount;
    // The store has itself followed the edges of the tasks that it skipped.
    run.newlySettled = [];
  }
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

export function killAttempts(turn: Turn, attempts: readonly Attempt[], reason: string): void {
  for (const [worker, own] of groupBy(attempts, (attempt) => attempt.worker))
    sendOrder(turn, worker, { kind: 'kill', attemptIds: own.map(({ attemptId }) => attemptId), reason });
}

function listLiveAttempts({ state }: Turn, run: Run): Attempt[] {
  return [...state.attempts.values()].filter(({ task, givenUp }) => task.run === run && !givenUp);
}

export function onRunStopped(turn: Turn, { run: id, ending, when }: EventOf<'runStopped'>): void {
  const run = turn.state.runs.get(id);
  if (run) stopRun(turn, run, ending, when);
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
 * Then this machine has gone bad, except if the fault is general, or the setup throws where it has worked before. Both of
 * those are the run's fault.
 */
export function onSetupFailed(turn: Turn, event: EventOf<'setupFailed'>): void {
  const { worker: id, run: runId, message, thrown, isGeneral, needsOptions } = event;
  const run = turn.state.runs.get(runId);
  const worker = turn.state.workers.get(id);
  if (!run || !worker || worker.draining) return;
  const worksElsewhere = [...run.provenWorkers].some((other) => other !== worker && takesTasks(other));
  if (isGeneral || !worksElsewhere || (thrown !== null && run.provenWorkers.has(worker))) {
    return stopRun(
      turn,
      run,
      { kind: 'setupFailed', message, thrown: { worker: id, error: thrown }, needsOptions },
      'now',
    );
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
