/**
 * Where tasks wait. A run has a line for each kind of task, so that whatever looks for a task that fits somewhere
 * looks at the head of each line, and never through the tasks.
 */

import {
  classifyRequest,
  hasPriorities,
  maxOfEach,
  minOfEach,
  type Resources,
  resolveRequest,
} from '../../model/resources.ts';
import type { OpenTask } from '../../model/run.ts';
import { Deque } from '../deque.ts';
import { Heap } from '../heap.ts';
import { NONE, type Run, type Task, type TaskQueue } from '../state.ts';

const MAX_COPIES = 2;

export function createTask(run: Run, open: OpenTask, confirmed: boolean): Task {
  const { task, input, affinity, rank, taskOptions, attempts, failures, losses } = open;
  const { queue, resources } = classify(run, open);
  return {
    task,
    input,
    affinity,
    rank,
    taskOptions,
    attempts,
    failures,
    losses,
    run,
    queue,
    resources,
    copiesLeft: MAX_COPIES,
    live: NONE,
    settled: false,
    confirmed,
    failedOn: NONE,
    signals: 0,
    minWalltimeMs: 0,
  };
}

/** Memory grows with each failure, and for the attempt that a suspect makes alone: it may be what killed its workers. */
function classify(run: Run, { taskOptions, failures, losses }: OpenTask): { queue: TaskQueue; resources: Resources } {
  const request = taskOptions ? { ...run.request, ...taskOptions } : run.request;
  const level = Math.min(failures + Math.max(0, losses - 1), (request.memory?.length ?? 1) - 1);
  const resources = taskOptions || level > 0 ? resolveRequest(request, level) : run.resources;
  const own = level > 0 ? { ...taskOptions, memory: [resources.memoryBytes] } : taskOptions;
  const resourceClass = own ? classifyRequest(own) : '';
  run.declaresCpus ||= taskOptions?.cpus !== undefined;
  run.declaresGpus ||= taskOptions?.gpus !== undefined;
  let queue = run.queues.get(resourceClass);
  if (!queue) run.queues.set(resourceClass, (queue = createQueue(run, resourceClass, request.site, resources)));
  return { queue, resources };
}

function createQueue(run: Run, resourceClass: string, site: string | undefined, taskLimit: Resources): TaskQueue {
  return {
    run,
    site,
    ready: hasPriorities(resourceClass) ? new Heap(isEarlier) : new Deque(),
    constrained: new Deque(),
    byAffinity: new Map(),
    affinityCount: 0,
    delayed: 0,
    backlog: 0,
    latest: undefined,
    maxResources: taskLimit,
    minResources: taskLimit,
    reservedWorkers: new Set(),
  };
}

/** For a task that is about to wait again, perhaps with other needs. */
export function reclassify(task: Task): void {
  Object.assign(task, classify(task.run, task));
}

export function enqueue(task: Task, end: 'front' | 'back'): void {
  const { queue } = task;
  const isConstrained = task.losses > 0 || task.minWalltimeMs > 0 || task.failedOn.length > 0;
  const list = isConstrained ? queue.constrained : queue.ready;
  if (end === 'front') list.unshift(task);
  else list.push(task);
  queue.latest = task;
  queue.maxResources = maxOfEach(queue.maxResources, task.resources);
  queue.minResources = minOfEach(queue.minResources, task.resources);
}

/** The first ready task that matches, of so many. */
export function takeReady({ ready }: TaskQueue, matches: (task: Task) => boolean, depth: number): Task | undefined {
  const passed: Task[] = [];
  let task = ready.shift();
  while (task && !matches(task)) task = passed.push(task) < depth ? ready.shift() : undefined;
  for (const other of passed.toReversed()) ready.unshift(other);
  return task;
}

/** Takes out of a line all the tasks that match. It costs as much as the line is long. */
export function extract(queue: TaskQueue, matches: (task: Task) => boolean): Task[] {
  const found: Task[] = [];
  for (const list of [queue.constrained, queue.ready, ...queue.byAffinity.values()]) {
    const all: Task[] = [];
    for (let task = list.shift(); task; task = list.shift()) all.push(task);
    for (const task of all) (matches(task) ? found : list).push(task);
  }
  queue.affinityCount = [...queue.byAffinity.values()].reduce((sum, { length }) => sum + length, 0);
  return found;
}

export function countQueued(queue: TaskQueue): number {
  return queue.ready.length + queue.constrained.length + queue.affinityCount;
}

export function countQueuedInRun(run: Run): number {
  let count = 0;
  for (const queue of run.queues.values()) count += countQueued(queue);
  return count;
}

/** The task that is this many places from the front, or near that. */
export function taskAt({ constrained, ready, byAffinity, affinityCount }: TaskQueue, index: number): Task | undefined {
  if (index < constrained.length) return constrained.at(index);
  if (index < constrained.length + ready.length) return ready.at(index - constrained.length);
  if (index >= constrained.length + ready.length + affinityCount) return undefined;
  for (const list of byAffinity.values()) if (list.length > 0) return list.at(0);
  return undefined;
}

function isEarlier(a: Task, b: Task): boolean {
  return ((b.taskOptions?.priority ?? 0) - (a.taskOptions?.priority ?? 0) || a.rank - b.rank) < 0;
}

/** Within a run, by priority and then in input order. Runs of one priority take turns, the one with fewer tasks out first. */
export function precedes(a: Task, b: Task): boolean {
  const [ours, theirs] = [a.run, b.run];
  if (ours === theirs) return isEarlier(a, b);
  const order =
    (theirs.request.priority ?? 0) - (ours.request.priority ?? 0) ||
    ours.liveCount - theirs.liveCount ||
    ours.lastAttemptId - theirs.lastAttemptId ||
    ours.id - theirs.id;
  return order < 0;
}
