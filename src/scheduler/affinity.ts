/**
 * Tasks with an affinity key go back to the slot that last ran that key, whatever their run, because its runner may
 * have cached something. A slot that has had nothing to do for a while takes from the others, and so becomes the home
 * of those keys. A home that is gone holds nothing up.
 */
import { SECOND_MS } from '../model/units.ts';
import { Deque } from './deque.ts';
import type { Turn } from './events.ts';
import { type Lane, type Line, type State, type Task, takesTasks, type Worker } from './state.ts';

export const PATIENCE_MS = SECOND_MS;
/** Past this, the half of the keys that were used longest ago is forgotten. */
const MAX_HOMES = 500_000;

function lanesOf(worker: Worker): Lane[] {
  while (worker.lanes.length < worker.slots) {
    worker.lanes.push({ worker, slot: worker.lanes.length + 1, held: 0, hungrySinceMs: null });
  }
  return worker.lanes;
}

export function settle({ homes }: State, { affinity }: Task, lane: Lane): void {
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
export function releaseHomeless(line: Line): void {
  for (const [lane, queue] of line.homed) {
    if (takesTasks(lane.worker)) continue;
    for (let task = queue.shift(); task; task = queue.shift(), line.homedCount--) line.ready.unshift(task);
    line.homed.delete(lane);
  }
}

/** A task for one of the worker's slots that holds fewer than `depth`. */
export function takeForLane(
  turn: Turn,
  line: Line,
  worker: Worker,
  depth: number,
): { task: Task; lane: Lane } | undefined {
  for (const lane of lanesOf(worker)
    .slice(0, worker.slots)
    .toSorted((a, b) => a.held - b.held)) {
    if (lane.held >= depth) break;
    const own = takeHomed(line, lane) ?? takeUnclaimed(turn.state, line, lane);
    if (own) lane.hungrySinceMs = null;
    const task = own ?? steal(turn, line, lane);
    if (task) return { task, lane };
  }
  return undefined;
}

function takeHomed(line: Line, lane: Lane): Task | undefined {
  const task = line.homed.get(lane)?.shift();
  if (task) line.homedCount--;
  return task;
}

/** The first ready task that belongs to no other slot. Those before it go to wait for their own. */
function takeUnclaimed({ homes }: State, line: Line, lane: Lane): Task | undefined {
  for (let task = line.ready.shift(); task; task = line.ready.shift()) {
    const home =
      task.affinity === null ? undefined : (homes.recent.get(task.affinity) ?? homes.older.get(task.affinity));
    if (!home || home === lane || !takesTasks(home.worker)) return task;
    const queue = line.homed.get(home) ?? new Deque<Task>();
    line.homed.set(home, queue);
    queue.push(task);
    line.homedCount++;
  }
  return undefined;
}

function steal({ nowMs }: Turn, line: Line, lane: Lane): Task | undefined {
  if (lane.held > 0 || line.homedCount === 0) return undefined;
  if (lane.hungrySinceMs === null || lane.hungrySinceMs < line.run.openedAtMs) lane.hungrySinceMs = nowMs;
  if (nowMs < lane.hungrySinceMs + PATIENCE_MS) return undefined;
  const [longest] = [...line.homed].toSorted(([, a], [, b]) => b.length - a.length);
  return longest && takeHomed(line, longest[0]);
}
