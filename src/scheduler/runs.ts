/** A run's life: opened, fed, perhaps stopped, ended. */
import type { AttemptId } from '../model/attempt.ts';
import type { Ending, OpenTask } from '../model/run.ts';
import { formatCount, plural, SECOND_MS } from '../model/units.ts';
import { beginAttempt, giveUpAttempt } from './attempt-lifecycle.ts';
import { createTask, enqueue } from './dispatch/task-queue.ts';
import type { EventOf, Turn } from './events.ts';
import { noteSiteFailure } from './retire.ts';
import { type Attempt, createRun, hasSettledAllTasks, type Run, takesTasks, type Worker } from './state.ts';

/** While input is still coming, a percentage of fewer tasks than this means too little to halt on. */
const MIN_TASKS_FOR_PERCENT = 100;
/** How long a finished run waits to hear that the attempts which lost have been killed. Their workers may be what hangs. */
const LOSERS_PATIENCE_MS = 3 * SECOND_MS;

export function onRunOpened(turn: Turn, { run: id, policy, held }: EventOf<'runOpened'>): void {
  const { state, effects } = turn;
  const run = createRun(id, policy, turn.nowMs);
  state.runs.set(id, run);
  if (state.closing) run.stopping = { kind: 'interrupted' };
  for (const assignment of held) {
    const worker = state.workers.get(assignment.worker);
    if (!worker) {
      effects.changes.unassigned.push({ run: id, attemptId: assignment.attemptId });
      continue;
    }
    const task = run.tasks.get(assignment.task) ?? createTask(run, assignment, false);
    run.tasks.set(task.task, task);
    task.attempts = Math.max(task.attempts, assignment.attempt);
    beginAttempt(turn, worker, task, assignment.attemptId, assignment.attempt, false).stored = true;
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
    if (adopted) {
      Object.assign(adopted, { confirmed: true, input: open.input, rank: open.rank, taskOptions: open.taskOptions });
    } else {
      queueNewTask(run, open);
    }
  }
  run.total = event.total;
  run.inputOpen = event.inputOpen;
  run.backlog = Math.max(0, event.open - run.tasks.size);
  run.blockedCount = event.blockedCount ?? 0;
  let plain = run.backlog - run.blockedCount;
  for (const [kind, count] of event.backlog ?? []) {
    const queue = run.queues.get(kind);
    if (queue) queue.backlog = count;
    plain -= count;
  }
  const queue = run.queues.get('');
  if (queue) queue.backlog = event.more ? Math.max(0, plain) : 0;
  if (!event.inputOpen && !event.more && !run.isFullyLoaded) {
    run.isFullyLoaded = true;
    const dropped = [...run.tasks.values()].filter((task) => !task.confirmed);
    killAttempts(
      turn,
      dropped.flatMap((task) => task.live),
      'it is no longer in the input',
    );
  }
  haltIfDue(turn, run);
}

export function releaseDelayed({ state, nowMs }: Turn): void {
  for (const { delayed } of state.runs.values()) {
    for (let next = delayed.at(0); next && next.dueAtMs <= nowMs; next = delayed.at(0)) {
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

/** Starts no more of the run's tasks and, if `now`, kills those that run. */
export function stopRun(turn: Turn, run: Run, ending: Ending, when: 'now' | 'soon'): void {
  run.stopping ??= ending;
  if (when === 'soon') return;
  const reason = `the run was ${ending.kind === 'halted' || ending.kind === 'cancelled' ? ending.kind : 'interrupted'}`;
  const attempts = listLiveAttempts(turn, run);
  killAttempts(turn, attempts, reason);
  for (const attempt of attempts) if (!attempt.worker.connected) giveUpAttempt(turn, attempt, reason, false);
}

/**
 * Every task would fail in the same way, unless they have worked on another worker. A setup that throws where it has
 * worked before is the run's fault even so, whereas a machine may well go bad.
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
    if (finished && nowMs >= (run.finishedAtMs ??= nowMs) + LOSERS_PATIENCE_MS)
      for (const attempt of listLiveAttempts(turn, run))
        giveUpAttempt(turn, attempt, 'another attempt succeeded', false);
    if (run.liveCount > 0 || !(finished || run.stopping)) continue;
    state.runs.delete(run.id);
    effects.changes.endings.push({ run: run.id, ending: run.stopping ?? { kind: 'finished' } });
  }
}
