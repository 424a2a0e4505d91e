/**
 * If a run's tasks are fast, each worker gets a queue of them, so that its slots never wait for the coordinator. When
 * a slot idles and nothing is left for it, queued tasks are taken back.
 */
import { PATIENCE_MS } from './affinity.ts';
import { isPaused } from './doubt.ts';
import type { Turn } from './events.ts';
import { Giver, MAX_ORDER_CHARS } from './giving.ts';
import { precedes, taskAt } from './lines.ts';
import { canHold, isLight } from './resources.ts';
import { type Line, type Run, type Task, takesTasks, type Worker } from './state.ts';
import { mayRun } from './walltime.ts';

/** A worker's queue holds about this much work for each slot. */
const QUEUE_MS = 300;
const MAX_QUEUED_PER_SLOT = 2048;
const MAX_QUEUED_PER_WORKER = 8192;
const OVERFULL = 8;

function queuedPerSlot(run: Run, worker: Worker): number {
  // A halt must stop the very next task.
  if (run.taskMs === null || run.policy.halt) return 0;
  if (worker.alone || worker.record.streak > 0 || (!worker.record.trusted && run.policy.retries > 0)) return 0;
  return queuedAtPace(run, worker);
}

function queuedAtPace({ taskMs }: Run, { slots }: Worker): number {
  return Math.floor(
    Math.min(MAX_QUEUED_PER_SLOT, MAX_QUEUED_PER_WORKER / slots, QUEUE_MS / Math.max(taskMs ?? Infinity, 0.001)),
  );
}

/** Tasks that were queued as fast ones may turn out slow, and would then keep other runs waiting for long. */
export function trimQueues({ state, effects, nowMs }: Turn): void {
  for (const worker of state.roomy) {
    if (!state.stocked.has(worker)) continue;
    let fitting = 0;
    for (const run of worker.heldOf.keys()) fitting += worker.slots * (1 + queuedAtPace(run, worker));
    if (worker.held.size <= OVERFULL * fitting || !worker.connected || nowMs < worker.recallAtMs) continue;
    worker.recallAtMs = Infinity;
    effects.orders.push({ worker: worker.id, order: { kind: 'recall', count: worker.held.size - fitting } });
  }
}

export function fillQueues(turn: Turn, lines: Line[]): void {
  const { roomy } = turn.state;
  for (const worker of roomy) {
    if (lines.every((line) => line.ready.length + line.homedCount === 0)) return;
    if (worker.isPacked || !takesTasks(worker) || worker.alone || worker.quota < Infinity || isPaused(turn, worker))
      continue;
    const hasAffinity = worker.heavy === 0 && !worker.keptFor && fillQueue(turn, worker, lines);
    // A slot that waits for its own keys must be looked at again when its patience ends.
    if (worker.held.size >= worker.slots && !hasAffinity) roomy.delete(worker);
  }
}

/**
 * A queue of one run's fast tasks leaves no slot free for another run. So the runs of the highest priority share a
 * worker's queue, and one with slow tasks may put its share of the slots' worth in it. Nothing is queued behind slots
 * full of slow tasks, nor ahead of a task that needs a slot to come free. Gives whether any of the runs has affinities.
 */
function fillQueue(turn: Turn, worker: Worker, all: Line[]): boolean {
  const heads = all.flatMap((line) => taskAt(line, 0) ?? []);
  const open = heads.filter((head) => canHold(worker, head) && mayRun(turn, worker, head.run));
  const top = Math.max(...open.map(({ run }) => run.wants.priority ?? 0));
  const takers = [...new Set(open.map(({ run }) => run))]
    .filter((run) => (run.wants.priority ?? 0) === top)
    .toSorted((a, b) => a.lastAttemptId - b.lastAttemptId);
  const heavy = open.filter(({ needs }) => !isLight(worker, needs));
  const fits = (task: Task): boolean => isLight(worker, task.needs) && heavy.every((other) => precedes(task, other));
  const giver = new Giver(turn, worker);
  let slowHeld = 0;
  for (const [run, count] of worker.heldOf) if (queuedPerSlot(run, worker) === 0) slowHeld += count;
  for (const run of takers) {
    const lines = open.flatMap((head) => (head.run === run ? head.line : []));
    if (lines.some(({ choosy }) => choosy.length > 0) || (worker.held.size < worker.slots && !run.hasAffinity))
      continue;
    const perSlot = queuedPerSlot(run, worker);
    const share = Math.ceil((worker.slots * (1 + perSlot)) / takers.length);
    while ((worker.heldOf.get(run) ?? 0) < share && slowHeld < worker.slots && giver.chars < MAX_ORDER_CHARS) {
      const line = lines.length === 1 ? lines[0] : earliestOf(lines);
      if (!line || !giver.giveFresh(line, 1 + perSlot, fits)) break;
      if (perSlot === 0) slowHeld++;
    }
  }
  return takers.some((run) => run.hasAffinity);
}

function earliestOf(lines: Line[]): Line | undefined {
  let first: Task | undefined;
  for (const line of lines) {
    const task = taskAt(line, 0);
    if (task && (!first || precedes(task, first))) first = task;
  }
  return first?.line;
}

export function recall(turn: Turn, runs: Run[]): void {
  const { state, effects, nowMs } = turn;
  if (state.stocked.size === 0) return;
  const couldTake = (worker: Worker, { run, ready, backlog, latest }: Line): boolean =>
    ready.length + backlog === 0 &&
    latest !== undefined &&
    canHold(worker, latest) &&
    mayRun(turn, worker, run) &&
    (!run.hasAffinity || nowMs >= Math.max(worker.idleSinceMs, run.openedAtMs) + PATIENCE_MS);
  const wantsWork = (worker: Worker): boolean =>
    worker.held.size < worker.slots &&
    takesTasks(worker) &&
    !worker.alone &&
    !worker.keptFor &&
    worker.heavy === 0 &&
    !isPaused(turn, worker);
  const idle = [...state.roomy].filter(wantsWork);
  if (idle.length === 0) return;
  const lines = runs.flatMap((run) => (run.liveAttempts > 0 ? [...run.lines.values()] : []));
  const freeSlots = new Map<Run, number>();
  for (const worker of idle) {
    for (const run of new Set(lines.flatMap((line) => (couldTake(worker, line) ? line.run : []))))
      freeSlots.set(run, (freeSlots.get(run) ?? 0) + worker.slots - worker.held.size);
  }
  for (const worker of freeSlots.size > 0 ? state.stocked : []) {
    const queued = worker.held.size - worker.slots;
    const wanted = Math.max(0, ...[...worker.heldOf.keys()].map((run) => freeSlots.get(run) ?? 0));
    if (queued <= 0) state.stocked.delete(worker);
    if (queued <= 0 || wanted === 0 || !worker.connected || nowMs < worker.recallAtMs) continue;
    worker.recallAtMs = Infinity;
    const count = Math.min(queued, Math.max(wanted, Math.ceil(queued / 2)));
    effects.orders.push({ worker: worker.id, order: { kind: 'recall', count } });
  }
}
