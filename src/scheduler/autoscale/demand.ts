/**
 * The waiting tasks are packed, on paper, into a site's pilots. That shows which are of use, and which more are needed.
 */
import { getOrInsert } from '../../model/maps.ts';
import type { PilotSize } from '../../model/pilot.ts';
import { CPU_TOLERANCE, isWithin, RESOURCES, type Resources } from '../../model/resources.ts';
import { countSlots } from '../../model/site.ts';
import { sumBy } from '../../model/sum.ts';
import { MINUTE_MS } from '../../model/units.ts';
import { listRepeatableTasks } from '../dispatch/speculation.ts';
import { countQueued, peekConstrained, taskAt } from '../dispatch/task-queue.ts';
import type { Turn } from '../events.ts';
import type { Pilot, Run, Site, SubmitTarget, Task, TaskQueue, Worker } from '../state.ts';
import { allowsSite, countAssigned } from '../state-queries.ts';
import { hasTimeForTask, siteHasTimeFor } from '../walltime.ts';
import { countFitting, pilotSizeFor, requestedResources } from './pilot-size.ts';

/** A pilot is not kept idle for a retry that is further off than this. */
const RETRY_HORIZON_MS = 10 * MINUTE_MS;
/** For this many tasks that may fall behind, one idle slot is kept. */
const TASKS_PER_SPARE = 10;
const UNLIMITED: Resources = { cpus: Infinity, memoryBytes: Infinity, gpus: Infinity };

/** A demand is for `count` tasks like `task`. A spare one keeps a running pilot, but asks for no new one. */
export interface Demand {
  task: Task;
  count: number;
  isSpare?: boolean;
}

export interface Shortfall {
  task: Task;
  size: PilotSize | null;
  pilots: number;
  /** No pilot that the site has, or that is wanted for a larger task, could run the task. */
  fitsNoPilot: boolean;
}

interface FreeCapacity {
  pilot?: Pilot;
  worker?: Worker;
  slots: number;
  free: Resources;
  taskLimit: Resources;
  isEmpty: boolean;
}

/** The largest tasks come first, so that smaller ones fill what they leave. */
export function computeDemand(turn: Turn, runs: Run[]): Demand[] {
  const prefetched = new Map<TaskQueue | undefined, number>();
  for (const { assigned, slots, lastQueue } of turn.state.withPrefetched)
    prefetched.set(lastQueue, (prefetched.get(lastQueue) ?? 0) + Math.max(0, assigned.size - slots));
  const demands: Demand[] = [];
  for (const run of runs.filter(({ policy }) => policy.worker === undefined)) {
    const isNear = (run.delayed.peekAt(0)?.dueAtMs ?? 0) <= turn.nowMs + RETRY_HORIZON_MS;
    for (const queue of run.queues.values()) {
      // Tasks for which no present worker has the time left need pilots of their own.
      const long = peekConstrained(queue, ({ minWalltimeMs }) => minWalltimeMs > 0);
      const task = taskAt(queue, long.length) ?? queue.latest;
      const count =
        countQueued(queue) - long.length + queue.backlog + (isNear ? queue.delayed : 0) + (prefetched.get(queue) ?? 0);
      demands.push(...long.map((one) => ({ task: one, count: 1 })));
      if (task && count > 0)
        demands.push({ task: task.minWalltimeMs > 0 ? { ...task, minWalltimeMs: 0 } : task, count });
    }
  }
  const spares = listRepeatableTasks(turn).filter((_, index) => index % TASKS_PER_SPARE === 0);
  return [
    ...demands.toSorted(
      ({ task: { resources: a } }, { task: { resources: b } }) =>
        b.gpus - a.gpus || b.memoryBytes - a.memoryBytes || b.cpus - a.cpus,
    ),
    ...spares.map((task) => ({ task, count: 1, isSpare: true })),
  ];
}

function findDefaultWorker({ pilots, spec }: Site): Worker | undefined {
  for (const { info, workers } of pilots)
    if (workers[0] && !(info.size && spec.capabilities.sizesPilots)) return workers[0];
  return undefined;
}

/** Each worker of a pilot that has yet to start is expected to have this capacity. */
function expectedCapacity(site: Site, size: PilotSize | null, target?: SubmitTarget): FreeCapacity {
  const { spec } = site;
  const { sizesPilots } = spec.capabilities;
  const like = sizesPilots && size ? undefined : findDefaultWorker(site);
  const asked = requestedResources(spec, size);
  const base = size?.slots ?? countSlots(spec.slots, asked.cpus);
  const slots = like?.slots ?? Math.floor(base * (size?.split ?? 1));
  const free = sizesPilots ? { ...asked, cpus: Math.max(asked.cpus, base) } : { ...(like?.capacity ?? UNLIMITED) };
  const taskLimit = sizesPilots ? { ...free } : (target?.taskLimit ?? UNLIMITED);
  return { slots: Math.min(slots, spec.tasksPerWorker ?? Infinity), free, taskLimit, isEmpty: true };
}

/** A new pilot would run this many such tasks at once. */
export function tasksPerPilot(site: Site, size: PilotSize | null, { resources }: Task): number {
  const { slots, free } = expectedCapacity(site, size);
  return site.spec.nodes * Math.max(1, Math.min(slots, countFitting(free, resources)));
}

function listFreeCapacity(site: Site, active: Pilot[]): FreeCapacity[] {
  const expected = new Map<unknown, FreeCapacity>();
  const load = ({ workers }: Pilot): number => sumBy(workers, ({ assigned }) => 1 + assigned.size);
  return active
    .toSorted((a, b) => load(b) - load(a))
    .flatMap((pilot) => {
      const { info, workers, target } = pilot;
      const capacities = workers.flatMap((worker) => (worker.draining || worker.lost ? [] : freeCapacity(worker)));
      for (let node = workers.length; node < info.nodes; node++) {
        const capacity = getOrInsert(expected, info.size ?? target, () => expectedCapacity(site, info.size, target));
        capacities.push({ ...capacity, free: { ...capacity.free }, pilot });
      }
      return capacities;
    });
}

function freeCapacity(worker: Worker): FreeCapacity {
  const { pilot, slots, assigned, taskQuota, capacity, used, taskLimit } = worker;
  const free = { ...capacity };
  for (const what of RESOURCES) free[what] = Math.max(0, free[what] - used[what]);
  const freeSlots = Math.min(taskQuota, slots - assigned.size);
  return { pilot, worker, slots: freeSlots, free, taskLimit, isEmpty: assigned.size === 0 };
}

/** This takes capacity for as many of the tasks as fit, and returns their number. */
function packInto(capacity: FreeCapacity, { resources }: Task, most: number): number {
  const count = Math.min(
    most,
    capacity.slots,
    Math.max(capacity.isEmpty ? 1 : 0, countFitting(capacity.free, resources)),
  );
  if (count <= 0) return 0;
  for (const what of RESOURCES) capacity.free[what] = Math.max(0, capacity.free[what] - count * resources[what]);
  capacity.slots -= count;
  capacity.isEmpty = false;
  return count;
}

/** Between them, the `essential` pilots can run all the waiting tasks that any can. */
export function computeShortfall(
  turn: Turn,
  site: Site,
  active: Pilot[],
  demands: Demand[],
): { used: Set<Pilot>; essential: Set<Pilot>; shortfalls: Shortfall[] } {
  const capacities = listFreeCapacity(site, active);
  const open = new Set(capacities.filter(({ slots }) => slots > 0));
  const shortfalls: Shortfall[] = [];
  const essentialCapacity: FreeCapacity[] = [];
  for (const { task, count, isSpare } of demands) {
    if (!allowsSite(task.queue, site)) continue;
    const suitsNewPilot = !isSpare && siteHasTimeFor(turn, site, task);
    const suits = ({ taskLimit, worker }: FreeCapacity): boolean =>
      isWithin(task.resources, taskLimit) && (worker ? hasTimeForTask(turn, worker, task) : suitsNewPilot);
    const suitable = essentialCapacity.find(suits) ?? capacities.find(suits);
    const fitsNoPilot = !suitable;
    if (suitable?.pilot && !isSpare && !essentialCapacity.includes(suitable)) essentialCapacity.push(suitable);
    let left = count;
    for (const capacity of open) {
      if (suits(capacity)) left -= packInto(capacity, task, left);
      if (capacity.slots === 0 || capacity.free.cpus < CPU_TOLERANCE) open.delete(capacity);
      if (left === 0) break;
    }
    const size = left > 0 && suitsNewPilot ? pilotSizeFor(site, task) : undefined;
    if (size === undefined) continue;
    const each = tasksPerPilot(site, size, task);
    shortfalls.push({ task, size, pilots: Math.ceil(left / each), fitsNoPilot });
    left = left % each || each;
    for (let node = 0; node < site.spec.nodes; node++) {
      const last = expectedCapacity(site, size);
      left -= packInto(last, task, left);
      capacities.push(last);
      open.add(last);
    }
  }
  const filled = capacities.flatMap(({ pilot, isEmpty }) => (isEmpty ? [] : (pilot ?? [])));
  const used = new Set([...active.filter((pilot) => countAssigned(pilot) > 0), ...filled]);
  return { used, essential: new Set(essentialCapacity.flatMap(({ pilot }) => pilot ?? [])), shortfalls };
}
