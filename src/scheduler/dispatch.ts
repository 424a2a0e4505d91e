/**
 * Free slots are filled first, each from the run that has the fewest tasks out. Then, if a run's tasks are fast, each
 * worker also gets a queue of them, so that its slots never wait for the coordinator. When a slot idles and nothing is
 * left, queued tasks are taken back.
 */
import { outlives } from '../model/pilot.ts';
import { MIB } from '../model/units.ts';
import { PATIENCE_MS, releaseHomeless, takeForLane } from './affinity.ts';
import { isDoubted, isPaused } from './doubt.ts';
import type { Order, Turn } from './events.ts';
import { hold, LOSSES_BEFORE_ALONE, storeAssignment } from './holding.ts';
import { type Lane, queuedCount, type Run, type Task, takesTasks, type Worker } from './state.ts';
import { fitsRun, fitsTask, isFresh } from './walltime.ts';

/** A worker's queue holds about this much work for each slot. */
const QUEUE_MS = 300;
const MAX_QUEUED_PER_SLOT = 2048;
const MAX_QUEUED_PER_WORKER = 8192;
const OVERFULL = 8;
const SHORT_MS = 10;
const MAX_ORDER_CHARS = MIB;
/** How far into the choosy tasks a slot looks for one that suits it. */
export const CHOOSY_DEPTH = 64;

type Assign = Extract<Order, { kind: 'assign' }>;

export function dispatch(turn: Turn): void {
  const { state } = turn;
  if (state.dismissed.size > 0) return;
  const runs = [...state.runs.values()].filter((run) => !run.stopping);
  const hungry = runs.filter((run) => queuedCount(run) > 0);
  hungry.forEach(releaseHomeless);
  for (const worker of state.roomy) if (state.stocked.has(worker)) trimQueue(turn, worker);
  if (hungry.length > 0) {
    fillSlots(turn, hungry);
    fillQueues(turn, hungry);
  }
  if (runs.every((run) => run.ready.length + run.backlog === 0)) recall(turn, runs);
}

function mayRun(turn: Turn, worker: Worker, run: Run): boolean {
  return (run.policy.worker ?? worker.id) === worker.id && !run.blocked.has(worker) && fitsRun(turn, worker, run);
}

function fillSlots(turn: Turn, runs: Run[]): void {
  const { roomy } = turn.state;
  const reserved = new Set(runs.flatMap((run) => [...reserveForLoners(turn, run)]));
  for (const worker of roomy) {
    if (runs.every((run) => queuedCount(run) === 0)) return;
    if (!takesTasks(worker)) roomy.delete(worker);
    if (!takesTasks(worker) || worker.held.size >= worker.slots) continue;
    const giver = new Giver(turn, worker);
    const doubted = isDoubted(turn, worker);
    const lonersOnly = reserved.has(worker);
    const takesFresh = !lonersOnly && !isPaused(turn, worker);
    const suits = (task: Task): boolean =>
      (isLoner(task) ? worker.held.size === 0 : !lonersOnly) &&
      !(doubted && task.failedOn.includes(worker)) &&
      fitsTask(turn, worker, task);
    let candidates = runs.filter((run) => mayRun(turn, worker, run));
    while (worker.held.size < worker.slots && !worker.alone && worker.quota > 0) {
      candidates = candidates.toSorted((a, b) => a.liveAttempts - b.liveAttempts || a.lastTicket - b.lastTicket);
      const [run] = candidates;
      if (!run) break;
      const choosy = run.choosy.take(suits, CHOOSY_DEPTH);
      if (choosy) giver.give(choosy, null);
      else if (!takesFresh || !giver.giveFresh(run, 1)) candidates.shift();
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
    .filter((worker) => takesTasks(worker) && !worker.alone && mayRun(turn, worker, run))
    .toSorted((a, b) => a.held.size - b.held.size);
  for (const loner of loners) {
    const worker = workers.find((candidate) => !reserved.has(candidate) && fitsTask(turn, candidate, loner));
    if (worker) reserved.add(worker);
  }
  return reserved;
}

function queuedPerSlot(run: Run, worker: Worker): number {
  // A halt must stop the very next task. Choosy tasks need a slot to come free.
  if (run.taskMs === null || run.policy.halt || run.choosy.length > 0) return 0;
  if (worker.alone || worker.record.streak > 0 || (!worker.record.trusted && run.policy.retries > 0)) return 0;
  return queuedAtPace(run, worker);
}

function queuedAtPace({ taskMs }: Run, { slots }: Worker): number {
  return Math.floor(
    Math.min(MAX_QUEUED_PER_SLOT, MAX_QUEUED_PER_WORKER / slots, QUEUE_MS / Math.max(taskMs ?? Infinity, 0.001)),
  );
}

/** Tasks that were queued as fast ones may turn out slow, and would then keep other runs waiting for long. */
function trimQueue({ effects, nowMs }: Turn, worker: Worker): void {
  let fitting = 0;
  for (const run of worker.heldOf.keys()) fitting += worker.slots * (1 + queuedAtPace(run, worker));
  if (worker.held.size <= OVERFULL * fitting || !worker.connected || nowMs < worker.recallAtMs) return;
  worker.recallAtMs = Infinity;
  effects.orders.push({ worker: worker.id, order: { kind: 'recall', count: worker.held.size - fitting } });
}

/**
 * A queue of one run's fast tasks leaves no slot free for another run. So the runs share a worker's queue, and one
 * with slow tasks may put its share of the slots' worth in it. Nothing is queued behind slots full of slow tasks.
 */
function fillQueues(turn: Turn, runs: Run[]): void {
  const { roomy } = turn.state;
  for (const worker of roomy) {
    const waiting = runs.filter((run) => run.ready.length + run.homedCount > 0);
    if (waiting.length === 0) return;
    if (!takesTasks(worker) || worker.alone || worker.quota < Infinity || isPaused(turn, worker)) continue;
    const takers = waiting.filter((run) => mayRun(turn, worker, run)).toSorted((a, b) => a.lastTicket - b.lastTicket);
    const giver = new Giver(turn, worker);
    let slowHeld = 0;
    for (const [run, count] of worker.heldOf) if (queuedPerSlot(run, worker) === 0) slowHeld += count;
    for (const run of takers) {
      const perSlot = queuedPerSlot(run, worker);
      if (run.choosy.length > 0 || (worker.held.size < worker.slots && !run.hasAffinity)) continue;
      const share = Math.ceil((worker.slots * (1 + perSlot)) / takers.length);
      while ((worker.heldOf.get(run) ?? 0) < share && slowHeld < worker.slots && giver.chars < MAX_ORDER_CHARS) {
        if (!giver.giveFresh(run, 1 + perSlot)) break;
        if (perSlot === 0) slowHeld++;
      }
    }
    // A slot that waits for its own keys must be looked at again when its patience ends.
    if (worker.held.size >= worker.slots && !takers.some((run) => run.hasAffinity)) roomy.delete(worker);
  }
}

/** Hands tasks to a worker, in as few orders as their size allows. */
class Giver {
  chars = 0;
  readonly #turn: Turn;
  readonly #worker: Worker;
  #order: Assign | undefined;

  constructor(turn: Turn, worker: Worker) {
    this.#turn = turn;
    this.#worker = worker;
  }

  /** The run's next task, if it has one for a slot that holds fewer than `depth`. */
  giveFresh(run: Run, depth: number): boolean {
    const taken = run.hasAffinity ? takeForLane(this.#turn, run, this.#worker, depth) : undefined;
    const task = run.hasAffinity ? taken?.task : run.ready.shift();
    if (task) this.give(task, taken?.lane ?? null);
    return task !== undefined;
  }

  give(task: Task, lane: Lane | null): void {
    const turn = this.#turn;
    const worker = this.#worker;
    const { run } = task;
    const ticket = (run.lastTicket = turn.state.nextTicket++);
    const attempt = ++task.attempts;
    const held = hold(
      turn,
      worker,
      task,
      ticket,
      attempt,
      worker.held.size < worker.slots && isFresh(turn, worker),
      lane,
    );
    // Short tasks that nobody could adopt need no record, unless they turn out to last.
    if ((outlives(worker.pilot.record) && !run.policy.isNeverAdopted) || (run.taskMs ?? Infinity) > SHORT_MS)
      storeAssignment(turn, held);
    if (this.#order?.run !== run.id || this.chars > MAX_ORDER_CHARS) {
      this.#order = { kind: 'assign', run: run.id, tasks: [] };
      this.chars = 0;
      turn.effects.orders.push({ worker: worker.id, order: this.#order });
    }
    this.#order.tasks.push({ ticket, task: task.task, attempt, input: task.input, slot: lane?.slot ?? null });
    this.chars += task.input.length;
  }
}

function recall(turn: Turn, runs: Run[]): void {
  const { state, effects, nowMs } = turn;
  if (state.stocked.size === 0) return;
  const couldTake = (worker: Worker, run: Run): boolean =>
    run.liveAttempts > 0 &&
    mayRun(turn, worker, run) &&
    (!run.hasAffinity || nowMs >= Math.max(worker.idleSinceMs, run.openedAtMs) + PATIENCE_MS);
  const wantsWork = (worker: Worker): boolean =>
    worker.held.size < worker.slots &&
    takesTasks(worker) &&
    !worker.alone &&
    !isPaused(turn, worker) &&
    runs.some((run) => couldTake(worker, run));
  let freeSlots = 0;
  for (const worker of state.roomy) if (wantsWork(worker)) freeSlots += worker.slots - worker.held.size;
  if (freeSlots === 0) return;
  for (const worker of state.stocked) {
    const queued = worker.held.size - worker.slots;
    if (queued <= 0) state.stocked.delete(worker);
    if (queued <= 0 || !worker.connected || nowMs < worker.recallAtMs) continue;
    worker.recallAtMs = Infinity;
    const count = Math.min(queued, Math.max(freeSlots, Math.ceil(queued / 2)));
    effects.orders.push({ worker: worker.id, order: { kind: 'recall', count } });
  }
}
