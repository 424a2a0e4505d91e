/**
 * Tasks with an affinity key go back to the slot that last ran that key, whatever their run, because its runner may
 * have cached something. A slot that has had nothing to do for a while takes from the others, and so becomes the home
 * of those keys. A home that is gone holds nothing up.
 */
import { SECOND_MS } from '../../model/units.ts';
import { Deque } from '../deque.ts';
import type { Turn } from '../events.ts';
import { type AffinitySlot, type State, type Task, type TaskQueue, takesTasks, type Worker } from '../state.ts';

export const AFFINITY_WAIT_MS = SECOND_MS;
/** Past this, the half of the keys that were used longest ago is forgotten. */
const MAX_AFFINITY_KEYS = 500_000;

function getAffinitySlots(worker: Worker): AffinitySlot[] {
  while (worker.affinitySlots.length < worker.slots) {
    worker.affinitySlots.push({
      worker,
      slot: worker.affinitySlots.length + 1,
      assignedCount: 0,
      starvedSinceMs: null,
    });
  }
  return worker.affinitySlots;
}

export function rememberSlot({ slotsByKey }: State, { affinity }: Task, affinitySlot: AffinitySlot): void {
  if (affinity === null) return;
  slotsByKey.recent.set(affinity, affinitySlot);
  if (slotsByKey.recent.size > MAX_AFFINITY_KEYS / 2)
    Object.assign(slotsByKey, { older: slotsByKey.recent, recent: new Map() });
}

/** A worker may move a task whose slot stays busy, and retries go anywhere. */
export function noteSlotUsed({ state }: Turn, task: Task, worker: Worker, slot: number): void {
  const affinitySlot = task.affinity === null ? undefined : getAffinitySlots(worker)[slot - 1];
  if (affinitySlot) rememberSlot(state, task, affinitySlot);
}

/** Frees the tasks that wait for a worker which takes no more. */
export function releaseUnavailableSlots(queue: TaskQueue): void {
  for (const [affinitySlot, list] of queue.byAffinity) {
    if (takesTasks(affinitySlot.worker)) continue;
    for (let task = list.shift(); task; task = list.shift(), queue.affinityCount--) queue.ready.unshift(task);
    queue.byAffinity.delete(affinitySlot);
  }
}

/** A task for one of the worker's slots that holds fewer than `depth`. */
export function takeByAffinity(
  turn: Turn,
  queue: TaskQueue,
  worker: Worker,
  depth: number,
): { task: Task; affinitySlot: AffinitySlot } | undefined {
  for (const affinitySlot of getAffinitySlots(worker)
    .slice(0, worker.slots)
    .toSorted((a, b) => a.assignedCount - b.assignedCount)) {
    if (affinitySlot.assignedCount >= depth) break;
    const own = takeOwn(queue, affinitySlot) ?? takeUnclaimed(turn.state, queue, affinitySlot);
    if (own) affinitySlot.starvedSinceMs = null;
    const task = own ?? steal(turn, queue, affinitySlot);
    if (task) return { task, affinitySlot };
  }
  return undefined;
}

function takeOwn(queue: TaskQueue, affinitySlot: AffinitySlot): Task | undefined {
  const task = queue.byAffinity.get(affinitySlot)?.shift();
  if (task) queue.affinityCount--;
  return task;
}

/** The first ready task that belongs to no other slot. Those before it go to wait for their own. */
function takeUnclaimed({ slotsByKey }: State, queue: TaskQueue, affinitySlot: AffinitySlot): Task | undefined {
  for (let task = queue.ready.shift(); task; task = queue.ready.shift()) {
    const owner =
      task.affinity === null
        ? undefined
        : (slotsByKey.recent.get(task.affinity) ?? slotsByKey.older.get(task.affinity));
    if (!owner || owner === affinitySlot || !takesTasks(owner.worker)) return task;
    const list = queue.byAffinity.get(owner) ?? new Deque<Task>();
    queue.byAffinity.set(owner, list);
    list.push(task);
    queue.affinityCount++;
  }
  return undefined;
}

function steal({ nowMs }: Turn, queue: TaskQueue, affinitySlot: AffinitySlot): Task | undefined {
  if (affinitySlot.assignedCount > 0 || queue.affinityCount === 0) return undefined;
  if (affinitySlot.starvedSinceMs === null || affinitySlot.starvedSinceMs < queue.run.openedAtMs)
    affinitySlot.starvedSinceMs = nowMs;
  if (nowMs < affinitySlot.starvedSinceMs + AFFINITY_WAIT_MS) return undefined;
  const [longest] = [...queue.byAffinity].toSorted(([, a], [, b]) => b.length - a.length);
  return longest && takeOwn(queue, longest[0]);
}
