/**
 * These rules pack tasks into a worker's capacity.
 *
 * When the next task in order finds no room, a worker that could hold it is reserved for it. Later tasks may backfill
 * only what it will not need there, so it starts at the latest when the tasks now running have ended. No more workers
 * are reserved than there are such tasks.
 */
import {
  type AssignedResources,
  CPU_TOLERANCE,
  isWithin,
  noResources,
  RESOURCES,
  type Resources,
} from '../../model/resources.ts';
import { sumBy } from '../../model/sum.ts';
import type { Attempt, Task, TaskQueue, Worker } from '../state.ts';
import { allowsSite } from '../state-queries.ts';
import { precedes, taskAt } from './task-queue.ts';

/** A worker can hold a task that it could run if it had nothing else. */
export function canHold({ pilot, taskLimit }: Worker, { queue, resources }: Task): boolean {
  return allowsSite(queue, pilot.site) && isWithin(resources, taskLimit);
}

/** Every slot could run such a task at once, so it can be prefetched without counting resources. */
export function fitsSlotShare({ slots, capacity }: Worker, { cpus, memoryBytes, gpus }: Resources): boolean {
  return gpus === 0 && cpus * slots <= capacity.cpus + CPU_TOLERANCE && memoryBytes * slots <= capacity.memoryBytes;
}

/** The worker must have a free slot, so that all its assigned attempts are running. */
export function hasRoomFor({ used, capacity, assigned }: Worker, resources: Resources): boolean {
  return (
    assigned.size === 0 ||
    (used.cpus + resources.cpus <= capacity.cpus + CPU_TOLERANCE &&
      used.memoryBytes + resources.memoryBytes <= capacity.memoryBytes &&
      used.gpus + resources.gpus <= capacity.gpus)
  );
}

export function chargeResources({ worker, resources }: Attempt, sign: 1 | -1): void {
  const { used } = worker;
  used.cpus += sign * resources.cpus;
  used.memoryBytes += sign * resources.memoryBytes;
  used.gpus += sign * resources.gpus;
  if (!fitsSlotShare(worker, resources)) worker.oversized += sign;
  if (worker.assigned.size === 0) used.cpus = 0;
  worker.isOutOfResources = false;
}

/** An attempt that takes more than a slot's share of its worker counts as several slots. */
export function countSlotsUsed({ worker, resources }: Attempt): number {
  if (fitsSlotShare(worker, resources)) return 1;
  const shares = RESOURCES.map((what) => resources[what] / worker.capacity[what] || 0);
  return Math.max(1, worker.slots * Math.min(1, Math.max(...shares)));
}

export function reserveWorker(worker: Worker, queue: TaskQueue | undefined): void {
  worker.reservedFor?.reservedWorkers.delete(worker);
  worker.reservedFor = queue;
  queue?.reservedWorkers.add(worker);
}

/** If `task` would overtake one that found no room, the worker is reserved for that one, which is returned. */
export function reserveForEarlierTask(worker: Worker, withoutRoom: TaskQueue[], task: Task): Task | undefined {
  if (worker.reservedFor) return taskAt(worker.reservedFor, 0);
  for (const queue of withoutRoom) {
    const unserved = taskAt(queue, queue.reservedWorkers.size);
    if (!unserved || !precedes(unserved, task)) continue;
    reserveWorker(worker, queue);
    return taskAt(queue, 0);
  }
  return undefined;
}

export function mayBackfill(worker: Worker, task: Task, earlier: Task): boolean {
  const sharers = [earlier, task, ...[...worker.assigned.values()].filter(({ isBackfill }) => isBackfill)];
  const together = noResources();
  for (const what of RESOURCES) together[what] = sumBy(sharers, ({ resources }) => resources[what]);
  return sharers.length <= worker.slots && isWithin(together, worker.capacity);
}

/** Once some tasks of a run say how many CPUs or GPUs they need, the others are held to what they are counted as. */
export function buildAssignedResources(
  { run, resources }: Task,
  worker: Worker,
  isCopy: boolean,
): AssignedResources | null {
  // The count is of all the run's tasks and not of those that are left, so that each has the same threads whenever it runs.
  const isFew =
    !run.inputOpen &&
    !run.policy.sharesRunners &&
    run.total < worker.slots &&
    (worker.assignedByRun.get(run) ?? 0) === worker.assigned.size;
  if (!run.declaresCpus && !run.declaresGpus && resources.memoryBytes === 0 && !isCopy && !isFew) return null;
  return {
    cpus: run.declaresCpus ? resources.cpus : undefined,
    memoryBytes: resources.memoryBytes || undefined,
    gpus: run.declaresGpus ? resources.gpus : undefined,
    isCopy: isCopy || undefined,
    sharers: isFew ? run.total : undefined,
  };
}
