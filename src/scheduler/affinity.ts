/**
 * Tasks with an affinity key go back to the slot that last ran that key, whatever their run, because its runner may
 * have cached something. A slot that has had nothing to do for a while takes from the others, and so becomes the home
 * of those keys. A home that is gone holds nothing up.
 */
import { SECOND_MS } from '../model/units.ts';
import { Deque } from './deque.ts';
import type { Turn } from './events.ts';
import { type Lane, type Run, type State, type Task, takesTasks, type Worker } from './state.ts';

export const PATIENCE_MS = SECOND_MS;
/** Past this, the half of the keys that were used longest ago is forgotten. */
const MAX_HOMES = 500_000;

function lanesOf(worker: Worker): Lane[] {
  while (worker.lanes.length < worker.slots) {
    worker.lanes.push({ worker, slot: worker.lanes.length + 1, held: 0, hungrySinceMs: null });
  }
  return worker.lanes;
}

function settle({ homes }: State, { affinity }: Task, lane: Lane): void {
  if (affinity === null) return;
  homes.recent.set(affinity, lane);
  if (homes.recent.size > MAX_HOMES / 2) Object.assign(homes, { older: homes.recent, recent: new Map() });
}

/** A worker may move a task whose slot stays busy, and retries go anywhere. */
export function noteWhereItRan({ state }: Turn, task: Task, worker: Worker, slot: number): void {
  const lane = task.affinity === null ? undefined : lanesOf(worker)[slot - 1];
  if (lane) settle(state, task, lane);
}

/** Frees the tasks that wait for a worker which takes no more. */
export function releaseHomeless(run: Run): void {
  for (const [lane, queue] of run.homed) {
    if (takesTasks(lane.worker)) continue;
    for (let task = queue.shift(); task; task = queue.shift(), run.homedCount--) run.ready.unshift(task);
    run.homed.delete(lane);
  }
}

/** A task for one of the worker's slots that holds fewer than `depth`. */
export function takeForLane(
  turn: Turn,
  run: Run,
  worker: Worker,
  depth: number,
): { task: Task; lane: Lane } | undefined {
  for (const lane of lanesOf(worker).toSorted((a, b) => a.held - b.held)) {
    if (lane.held >= depth) break;
    const own = takeHomed(run, lane) ?? takeUnclaimed(turn.state, run, lane);
    if (own) lane.hungrySinceMs = null;
    const task = own ?? steal(turn, run, lane);
    if (!task) continue;
    settle(turn.state, task, lane);
    return { task, lane };
  }
  return undefined;
}

function takeHomed(run: Run, lane: Lane): Task | undefined {
  const task = run.homed.get(lane)?.shift();
  if (task) run.homedCount--;
  return task;
}

/** The first ready task that belongs to no other slot. Those before it go to wait for their own. */
function takeUnclaimed({ homes }: State, run: Run, lane: Lane): Task | undefined {
  for (let task = run.ready.shift(); task; task = run.ready.shift()) {
    const home =
      task.affinity === null ? undefined : (homes.recent.get(task.affinity) ?? homes.older.get(task.affinity));
    if (!home || home === lane || !takesTasks(home.worker)) return task;
    const queue = run.homed.get(home) ?? new Deque<Task>();
    run.homed.set(home, queue);
    queue.push(task);
    run.homedCount++;
  }
  return undefined;
}

function steal({ nowMs }: Turn, run: Run, lane: Lane): Task | undefined {
  if (lane.held > 0 || run.homedCount === 0) return undefined;
  if (lane.hungrySinceMs === null || lane.hungrySinceMs < run.openedAtMs) lane.hungrySinceMs = nowMs;
  if (nowMs < lane.hungrySinceMs + PATIENCE_MS) return undefined;
  const [longest] = [...run.homed].toSorted(([, a], [, b]) => b.length - a.length);
  return longest && takeHomed(run, longest[0]);
}
