/**
 * A task with an affinity key goes back to the slot that last ran that key, whatever its run, because that slot's
 * runner may have cached something. A slot that has had nothing to do for a while steals from the others, and so takes
 * over those keys. No task waits for a slot that is gone.
 */
import Denque from 'denque';
import { getOrInsert } from '../../model/maps.ts';
import { SECOND_MS } from '../../model/units.ts';
import type { Turn } from '../events.ts';
import type { AffinitySlot, State, Task, TaskQueue, Worker } from '../state.ts';
import { takesTasks } from '../state-queries.ts';

export const AFFINITY_WAIT_MS = SECOND_MS;
/** Past this many keys, the half that were used longest ago is forgotten. */
const MAX_AFFINITY_KEYS = 500_000;

function getAffinitySlots(worker: Worker): AffinitySlot[] {
  for (let slot = worker.affinitySlots.length + 1; slot <= worker.slots; slot++)
    worker.affinitySlots.push({ worker, slot, assignedCount: 0, starvedSinceMs: null });
  return worker.affinitySlots;
}

export function rememberSlot({ slotsByKey }: State, { affinity }: Task, affinitySlot: AffinitySlot): void {
  if (affinity === null) return;
  slotsByKey.recent.set(affinity, affinitySlot);
  if (slotsByKey.recent.size > MAX_AFFINITY_KEYS / 2)
    Object.assign(slotsByKey, { older: slotsByKey.recent, recent: new Map() });
}

/**
 * A task may run in another slot than it was sent to: a worker moves one whose slot stays busy, and retries go
 * anywhere.
 */
export function noteSlotUsed({ state }: Turn, task: Task, worker: Worker, slot: number): void {
  const affinitySlot = task.affinity === null ? undefined : getAffinitySlots(worker)[slot - 1];
  if (affinitySlot) rememberSlot(state, task, affinitySlot);
}

/** Tasks that wait for a worker which takes no more become ready for any slot. */
export function releaseUnavailableSlots(queue: TaskQueue): void {
  for (const [affinitySlot, list] of queue.byAffinity) {
    if (takesTasks(affinitySlot.worker)) continue;
    for (const task of list.toArray()) queue.ready.unshift(task);
    queue.affinityCount -= list.length;
    queue.byAffinity.delete(affinitySlot);
  }
}

/** This takes a task for one of the worker's slots that has fewer than `depth`. */
export function takeByAffinity(
  turn: Turn,
  queue: TaskQueue,
  worker: Worker,
  depth: number,
): { task: Task; affinitySlot: AffinitySlot } | undefined {
  const slots = getAffinitySlots(worker).slice(0, worker.slots);
  for (const affinitySlot of slots.toSorted((a, b) => a.assignedCount - b.assignedCount)) {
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

/** This takes the first ready task that belongs to no other slot. Those before it go to wait for their own. */
function takeUnclaimed({ slotsByKey }: State, queue: TaskQueue, affinitySlot: AffinitySlot): Task | undefined {
  for (let task = queue.ready.shift(); task; task = queue.ready.shift()) {
    if (task.affinity === null) return task;
    const owner = slotsByKey.recent.get(task.affinity) ?? slotsByKey.older.get(task.affinity);
    if (!owner || owner === affinitySlot || !takesTasks(owner.worker)) return task;
    getOrInsert(queue.byAffinity, owner, () => new Denque<Task>()).push(task);
    queue.affinityCount++;
  }
  return undefined;
}

function steal({ nowMs }: Turn, queue: TaskQueue, affinitySlot: AffinitySlot): Task | undefined {
  if (affinitySlot.assignedCount > 0 || queue.affinityCount === 0) return undefined;
  if (affinitySlot.starvedSinceMs === null || affinitySlot.starvedSinceMs < queue.run.busySinceMs)
    affinitySlot.starvedSinceMs = nowMs;
  if (nowMs < affinitySlot.starvedSinceMs + AFFINITY_WAIT_MS) return undefined;
  const [longest] = [...queue.byAffinity].toSorted(([, a], [, b]) => b.length - a.length);
  return longest && takeOwn(queue, longest[0]);
}
