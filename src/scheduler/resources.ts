/**
 * Packing tasks onto what a worker was granted.
 *
 * When the next task in order finds no room, a worker that could hold it is kept for it. Later tasks may overtake
 * there only into what it will not need, so it starts at the latest when the tasks now running have ended. No more
 * workers are kept than there are such tasks.
 */
import type { Capacity, WorkerRegistration } from '../model/pilot.ts';
import { isWithin, type Needs, RESOURCES, type Share, SLACK } from '../model/wants.ts';
import { precedes, taskAt } from './lines.ts';
import type { Attempt, Line, Task, Worker } from './state.ts';

export const nothing = (): Needs => ({ cpus: 0, memoryBytes: 0, gpus: 0 });

export function limitsOf({
  cpus,
  memoryBytes,
  gpus,
  cpuLimit,
  slots,
}: WorkerRegistration): Record<'capacity' | 'widest', Capacity> {
  return {
    capacity: { cpus: cpuLimit ?? Infinity, memoryBytes, gpus },
    widest: { cpus: Math.max(cpus, cpuLimit ?? slots), memoryBytes, gpus },
  };
}

/** Whether it could run the task if it had nothing else. */
export function canHold({ pilot, widest }: Worker, { line, needs }: Task): boolean {
  return (line.site ?? pilot.record.site) === pilot.record.site && isWithin(needs, widest);
}

/** Every slot could run such a task at once, so they can be queued without counting. */
export function isLight({ slots, capacity }: Worker, { cpus, memoryBytes, gpus }: Needs): boolean {
  return gpus === 0 && cpus * slots <= capacity.cpus + SLACK && memoryBytes * slots <= capacity.memoryBytes;
}

/** For a worker that has a free slot, and so no queue. */
export function hasRoomFor({ used, capacity, held }: Worker, needs: Needs): boolean {
  return (
    held.size === 0 ||
    (used.cpus + needs.cpus <= capacity.cpus + SLACK &&
      used.memoryBytes + needs.memoryBytes <= capacity.memoryBytes &&
      used.gpus + needs.gpus <= capacity.gpus)
  );
}

export function charge({ worker, needs }: Attempt, sign: 1 | -1): void {
  const { used } = worker;
  used.cpus += sign * needs.cpus;
  used.memoryBytes += sign * needs.memoryBytes;
  used.gpus += sign * needs.gpus;
  if (!isLight(worker, needs)) worker.heavy += sign;
  if (worker.held.size === 0) used.cpus = 0;
  worker.isPacked = false;
}

/** How many slots' worth of its worker it takes. */
export function weightOf({ worker, needs }: Attempt): number {
  if (isLight(worker, needs)) return 1;
  const shares = RESOURCES.map((what) => needs[what] / worker.capacity[what] || 0);
  return Math.max(1, worker.slots * Math.min(1, Math.max(...shares)));
}

export function keep(worker: Worker, line: Line | undefined): void {
  worker.keptFor?.keepers.delete(worker);
  worker.keptFor = line;
  line?.keepers.add(worker);
}

/** The task that this one would overtake on the worker, of the lines that have found no room there. */
export function rivalOf(worker: Worker, crowdedOut: Line[], task: Task): Task | undefined {
  if (worker.keptFor) return taskAt(worker.keptFor, 0);
  for (const line of crowdedOut) {
    const unserved = taskAt(line, line.keepers.size);
    if (!unserved || !precedes(unserved, task)) continue;
    keep(worker, line);
    return taskAt(line, 0);
  }
  return undefined;
}

export function mayOvertake(worker: Worker, task: Task, rival: Task): boolean {
  const together = { ...rival.needs };
  let count = 1;
  for (const { needs, overtook } of [{ needs: task.needs, overtook: true }, ...worker.held.values()]) {
    if (!overtook) continue;
    count++;
    for (const what of RESOURCES) together[what] += needs[what];
  }
  return count <= worker.slots && isWithin(together, worker.capacity);
}

/** Once some tasks of a run say how many CPUs or GPUs they need, the others are held to what they are counted as. */
export function shareOf({ run, needs }: Task, isCopy: boolean): Share | null {
  if (!run.statesCpus && !run.statesGpus && needs.memoryBytes === 0 && !isCopy) return null;
  return {
    cpus: run.statesCpus ? needs.cpus : undefined,
    memoryBytes: needs.memoryBytes || undefined,
    gpus: run.statesGpus ? needs.gpus : undefined,
    isCopy: isCopy || undefined,
  };
}
