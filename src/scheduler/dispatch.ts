/**
 * Free slots are filled first. Then, if a run's tasks are fast, each worker also gets a queue of them, so that its
 * slots never wait for the coordinator. When a slot idles and nothing is left, queued tasks are taken back.
 */
import { MIB } from '../model/units.ts';
import { isDoubted, isPaused } from './doubt.ts';
import type { Order, Turn } from './events.ts';
import { hold, LOSSES_BEFORE_ALONE } from './holding.ts';
import { queuedCount, type Run, type Task, takesTasks, type Worker } from './state.ts';
import { fitsRun, fitsTask, isFresh } from './walltime.ts';

/** A worker's queue holds about this much work for each slot. */
const QUEUE_MS = 300;
const MAX_QUEUED_PER_SLOT = 256;
const MAX_QUEUED_PER_WORKER = 4096;
const MAX_ORDER_CHARS = MIB;
/** How far into the choosy tasks a slot looks for one that suits it. */
export const CHOOSY_DEPTH = 64;

type Assign = Extract<Order, { kind: 'assign' }>;

export function dispatch(turn: Turn): void {
  const { state } = turn;
  if (state.dismissed.size > 0) return;
  const runs = [...state.runs.values()].filter((run) => !run.stopping);
  for (const run of runs) {
    fillSlots(turn, run);
    fillQueues(turn, run);
  }
  if (runs.every((run) => run.ready.length + run.backlog === 0)) recall(turn);
}

function fillSlots(turn: Turn, run: Run): void {
  const { roomy } = turn.state;
  const reserved = reserveForLoners(turn, run);
  for (const worker of roomy) {
    if (queuedCount(run) === 0) return;
    if (!takesTasks(worker)) roomy.delete(worker);
    if (!takesTasks(worker) || !fitsRun(turn, worker, run)) continue;
    const give = giver(turn, worker, run);
    const doubted = isDoubted(turn, worker);
    const lonersOnly = reserved.has(worker);
    const takesFresh = !lonersOnly && !isPaused(turn, worker);
    const suits = (task: Task): boolean =>
      (isLoner(task) ? worker.held.size === 0 : !lonersOnly) &&
      !(doubted && task.failedOn.includes(worker)) &&
      fitsTask(turn, worker, task);
    while (worker.held.size < worker.slots && !worker.alone) {
      const task = run.choosy.take(suits, CHOOSY_DEPTH) ?? (takesFresh ? run.ready.shift() : undefined);
      if (!task) break;
      give(task, isFresh(turn, worker));
    }
  }
}

function isLoner(task: Task): boolean {
  return task.losses >= LOSSES_BEFORE_ALONE;
}

/** The least busy workers, one for each waiting task that must run alone, which are left to empty. */
function reserveForLoners(turn: Turn, run: Run): Set<Worker> {
  const reserved = new Set<Worker>();
  const loners = run.choosy.peek(CHOOSY_DEPTH, isLoner);
  if (loners.length === 0) return reserved;
  const workers = [...turn.state.workers.values()]
    .filter((worker) => takesTasks(worker) && !worker.alone)
    .toSorted((a, b) => a.held.size - b.held.size);
  for (const loner of loners) {
    const worker = workers.find((candidate) => !reserved.has(candidate) && fitsTask(turn, candidate, loner));
    if (worker) reserved.add(worker);
  }
  return reserved;
}

function queueLength(run: Run, worker: Worker): number {
  // A halt must stop the very next task. Choosy tasks need a slot to come free.
  if (run.taskMs === null || run.policy.halt || run.choosy.length > 0) return 0;
  if (worker.alone || worker.record.streak > 0 || (!worker.record.trusted && run.policy.retries > 0)) return 0;
  const perSlot = Math.min(MAX_QUEUED_PER_SLOT, Math.floor(QUEUE_MS / Math.max(run.taskMs, 0.001)));
  return Math.min(MAX_QUEUED_PER_WORKER, perSlot * worker.slots);
}

function fillQueues(turn: Turn, run: Run): void {
  const { roomy } = turn.state;
  for (const worker of roomy) {
    if (run.ready.length === 0) return;
    if (!takesTasks(worker) || worker.held.size < worker.slots) continue;
    const give = giver(turn, worker, run);
    const limit = worker.slots + (fitsRun(turn, worker, run) ? queueLength(run, worker) : 0);
    for (let chars = 0; worker.held.size < limit && chars < MAX_ORDER_CHARS; ) {
      const task = run.ready.shift();
      if (!task) return;
      give(task, false);
      chars += task.input.length;
    }
    roomy.delete(worker);
  }
}

/** A function that hands tasks to a worker, in as few orders as their size allows. */
function giver(turn: Turn, worker: Worker, run: Run): (task: Task, fresh: boolean) => void {
  const { state, effects } = turn;
  let order: Assign | undefined;
  let chars = 0;
  return (task, fresh) => {
    const ticket = state.nextTicket++;
    const attempt = ++task.attempts;
    hold(turn, worker, task, ticket, attempt, fresh);
    effects.changes.assigned.push({ ticket, run: run.id, task: task.task, attempt, worker: worker.id });
    if (!order || chars > MAX_ORDER_CHARS) {
      order = { kind: 'assign', run: run.id, tasks: [] };
      chars = 0;
      effects.orders.push({ worker: worker.id, order });
    }
    order.tasks.push({ ticket, task: task.task, attempt, input: task.input });
    chars += task.input.length;
  };
}

function recall(turn: Turn): void {
  const { state, effects } = turn;
  if (state.stocked.size === 0) return;
  const runs = [...state.runs.values()];
  const wantsWork = (worker: Worker): boolean =>
    worker.held.size < worker.slots &&
    takesTasks(worker) &&
    !worker.alone &&
    !isPaused(turn, worker) &&
    runs.some((run) => fitsRun(turn, worker, run));
  let freeSlots = 0;
  for (const worker of state.roomy) if (wantsWork(worker)) freeSlots += worker.slots - worker.held.size;
  if (freeSlots === 0) return;
  for (const worker of state.stocked) {
    const queued = worker.held.size - worker.slots;
    if (queued <= 0) state.stocked.delete(worker);
    if (queued <= 0 || worker.recalling || !worker.connected) continue;
    worker.recalling = true;
    const count = Math.min(queued, Math.max(freeSlots, Math.ceil(queued / 2)));
    effects.orders.push({ worker: worker.id, order: { kind: 'recall', count } });
  }
}
