/** Free slots are filled first, each with the earliest task that fits. Then workers get queues, if tasks are fast. */
import { isWithin, RESOURCES } from '../../model/resources.ts';
import { LOSSES_BEFORE_EXCLUSIVE } from '../attempt-lifecycle.ts';
import type { Turn } from '../events.ts';
import { type Task, type TaskQueue, takesTasks, type Worker } from '../state.ts';
import { hasTimeForTask, mayRun } from '../walltime.ts';
import { isPaused, isSuspect } from '../worker-health.ts';
import { releaseUnavailableSlots } from './affinity.ts';
import { Assigner } from './assigner.ts';
import { canHold, hasRoomFor, mayBackfill, reserve, reserveForEarlierTask } from './packing.ts';
import { prefetch, recallExcess, recallForIdleSlots } from './prefetch.ts';
import { countQueued, precedes, takeReady, taskAt } from './task-queue.ts';

/** How far into the choosy tasks a slot looks for one that suits it. */
export const LOOKAHEAD = 64;

export function dispatch(turn: Turn): void {
  const { state } = turn;
  if (state.stalePilots.size > 0) return;
  const runs = [...state.runs.values()].filter((run) => !run.stopping);
  const queues = runs.flatMap((run) => [...run.queues.values()]).filter((queue) => countQueued(queue) > 0);
  queues.forEach(releaseUnavailableSlots);
  recallExcess(turn);
  if (queues.length > 0) {
    fillSlots(turn, queues);
    prefetch(turn, queues);
  }
  recallForIdleSlots(turn, runs);
}

function fillSlots(turn: Turn, queues: TaskQueue[]): void {
  const { withFreeSlots } = turn.state;
  const reserved = new Set(queues.flatMap((queue) => [...reserveForExclusiveTasks(turn, queue)]));
  for (const worker of withFreeSlots) {
    if (queues.every((queue) => countQueued(queue) === 0)) return;
    if (worker.isOutOfResources) continue;
    reserve(worker, undefined);
    if (!takesTasks(worker)) withFreeSlots.delete(worker);
    else if (worker.assigned.size < worker.slots) fillWorker(turn, worker, queues, reserved.has(worker));
  }
}

/** Why a task that has failed or been lost, or any task on a worker that is kept for one, is not to go there. */
export function findConstraint(
  task: Task,
  worker: Worker,
  exclusiveOnly: boolean,
  suspect: boolean,
): 'notEmpty' | 'reserved' | 'failedThere' | undefined {
  if (isExclusiveTask(task) ? worker.assigned.size > 0 : exclusiveOnly)
    return isExclusiveTask(task) ? 'notEmpty' : 'reserved';
  return suspect && task.failedOn.includes(worker) ? 'failedThere' : undefined;
}

function fillWorker(turn: Turn, worker: Worker, queues: TaskQueue[], exclusiveOnly: boolean): void {
  const assigner = new Assigner(turn, worker);
  const suspect = isSuspect(turn, worker);
  const takesFresh = !exclusiveOnly && !isPaused(turn, worker);
  const unfitting: TaskQueue[] = [];
  const order = orderForWorker(worker);
  const fits = (task: Task): boolean => {
    if (!canHold(worker, task) || !hasRoomFor(worker, task.resources)) return false;
    const earlier = reserveForEarlierTask(worker, unfitting, task);
    return !earlier || mayBackfill(worker, task, earlier);
  };
  const suits = (task: Task): boolean =>
    !findConstraint(task, worker, exclusiveOnly, suspect) && hasTimeForTask(turn, worker, task) && fits(task);
  let heads = queues.flatMap((queue) => (mayRun(turn, worker, queue.run) && taskAt(queue, 0)) || []).toSorted(order);
  for (
    let at = 0, head;
    (head = heads[at]) && worker.assigned.size < worker.slots && !worker.isExclusive && worker.taskQuota > 0;
  ) {
    const { queue } = head;
    // The tasks of a line differ a little, so a worker that is too small for the first may hold another.
    const looksOn =
      takesFresh && !isWithin(head.resources, worker.taskLimit) && isWithin(queue.minResources, worker.taskLimit);
    const constrained =
      queue.constrained.take(suits, LOOKAHEAD) ?? (looksOn ? takeReady(queue, fits, LOOKAHEAD) : undefined);
    if (constrained) assigner.assign(constrained, null);
    const mayFit = queue.run.hasAffinity || queue.constrained.length > 0 || hasRoomFor(worker, head.resources);
    if (constrained || (takesFresh && mayFit && assigner.assignNext(queue, 1, fits))) {
      heads = [taskAt(queue, 0) ?? [], heads.slice(at + 1)].flat().toSorted(order);
      at = 0;
    } else {
      if (canHold(worker, head) && !hasRoomFor(worker, head.resources)) unfitting.push(queue);
      at++;
    }
  }
  worker.isOutOfResources = unfitting.length > 0;
}

/** A pilot that was sized for some tasks does not spend its time on smaller ones while those wait. */
function orderForWorker({ pilot }: Worker): (a: Task, b: Task) => number {
  const { size } = pilot.info;
  const each =
    RESOURCES.some((what) => size?.[what] !== undefined && pilot.site.spec.fixedCapacity[what] === undefined) &&
    size?.each;
  return (a, b) => {
    const isAlike = each && a.run === b.run && (a.taskOptions?.priority ?? 0) === (b.taskOptions?.priority ?? 0);
    return (
      (isAlike && Number(isWithin(each, b.queue.maxResources)) - Number(isWithin(each, a.queue.maxResources))) ||
      (precedes(a, b) ? -1 : 1)
    );
  };
}

function isExclusiveTask(task: Task): boolean {
  return task.losses >= LOSSES_BEFORE_EXCLUSIVE;
}

/** The least busy workers, one for each waiting task that must run alone, which are left to empty. */
export function reserveForExclusiveTasks(turn: Turn, { run, constrained }: TaskQueue): Set<Worker> {
  const reserved = new Set<Worker>();
  const exclusiveTasks = constrained.peek(LOOKAHEAD, isExclusiveTask);
  if (exclusiveTasks.length === 0) return reserved;
  const workers = [...turn.state.workers.values()]
    .filter((worker) => takesTasks(worker) && !worker.isExclusive && mayRun(turn, worker, run))
    .toSorted((a, b) => a.assigned.size - b.assigned.size);
  for (const task of exclusiveTasks) {
    const worker = workers.find(
      (free) => !reserved.has(free) && canHold(free, task) && hasTimeForTask(turn, free, task),
    );
    if (worker) reserved.add(worker);
  }
  return reserved;
}
