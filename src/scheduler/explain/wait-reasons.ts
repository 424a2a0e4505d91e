/** Why tasks wait, in sentences. It asks the rules that dispatch goes by, and has none of its own. */
import { quoteId } from '../../model/bytes.ts';
import { classifyRequest, formatResources, type TaskOptions } from '../../model/resources.ts';
import { formatCount, plural } from '../../model/units.ts';
import { LOSSES_BEFORE_EXCLUSIVE } from '../attempt-lifecycle.ts';
import { isDefaultSize, pilotSizeFor } from '../autoscale/pilot-size.ts';
import { findConstraint, reserveForExclusiveTasks } from '../dispatch/dispatch.ts';
import { canHold, hasRoomFor } from '../dispatch/packing.ts';
import { countQueued, taskAt } from '../dispatch/task-queue.ts';
import type { Turn } from '../events.ts';
import { isActive, type Run, type Site, type Task, type TaskQueue, takesTasks, type Worker } from '../state.ts';
import { hasTimeForRun, hasTimeForTask } from '../walltime.ts';
import { isPaused, isSuspect } from '../worker-health.ts';
import { findSiteWait, formatSeconds } from './activity.ts';

const SHOWN = 3;
const CONSTRAINTS = {
  notEmpty: '[is|are] not empty yet',
  reserved: '[is|are] kept for a task that must run alone',
  failedThere: '[has|have] failed it, so that another is to try',
};

/** What keeps the worker from the task, as it would end "2 workers …". */
function findObstacle(turn: Turn, worker: Worker, task: Task, isReserved: boolean): string | undefined {
  const { run, queue } = task;
  const has = (what: string): string => `[has|have] ${what}`;
  if (worker.lost || (run.policy.worker ?? worker.id) !== worker.id) return undefined;
  if ((queue.site ?? worker.pilot.info.site) !== worker.pilot.info.site) return '[is|are] on another site';
  if (!worker.connected) return '[is|are] not connected';
  if (!takesTasks(worker)) return '[is|are] draining';
  if (!canHold(worker, task)) return `[is|are] too small (${formatResources(worker.taskLimit, true)})`;
  if (run.blockedWorkers.has(worker)) return `[is|are] held up (${run.blockedWorkers.get(worker)})`;
  if (!hasTimeForRun(turn, worker, run) || !hasTimeForTask(turn, worker, task)) return has('too little walltime left');
  if (isPaused(turn, worker)) return '[is|are] paused while others retry what failed there';
  if (worker.assigned.size >= worker.slots || worker.isExclusive)
    return worker.assignedByRun.has(run)
      ? has(`no free slot${worker.assignedByRun.size > 1 ? ', with other runs there too' : ''}`)
      : '[is|are] busy with other runs';
  const constraint = findConstraint(
    task,
    worker,
    isReserved,
    task.failedOn.includes(worker) && isSuspect(turn, worker),
  );
  if (constraint) return CONSTRAINTS[constraint];
  if (!hasRoomFor(worker, task.resources)) return has('too little room beside the running tasks');
  if (worker.reservedFor && worker.reservedFor !== queue) return '[is|are] making room for a larger task';
  return task.affinity === null ? undefined : '[is|are] leaving it for a moment to the slot that last had its key';
}

function describeObstacles(turn: Turn, task: Task): string {
  const reserved = new Set(
    [...turn.state.runs.values()].flatMap(({ queues }) =>
      [...queues.values()].flatMap((queue) => [...reserveForExclusiveTasks(turn, queue)]),
    ),
  );
  const counts = new Map<string, number>();
  for (const worker of turn.state.workers.values()) {
    const obstacle = findObstacle(turn, worker, task, reserved.has(worker));
    if (obstacle) counts.set(obstacle, (counts.get(obstacle) ?? 0) + 1);
  }
  const parts = [...counts]
    .toSorted(([, a], [, b]) => b - a)
    .slice(0, SHOWN)
    .map(
      ([obstacle, count]) =>
        `${plural(count, 'worker')} ${obstacle.replace(/^\[(\w+)\|(\w+)\]/, count === 1 ? '$1' : '$2')}`,
    );
  return (
    parts.join(', and ') || (turn.state.workers.size === 0 ? 'there is no worker yet' : 'the next free slot will do')
  );
}

/** What the site is waiting for, or why it asks for no more. */
export function explainSite({ nowMs }: Turn, site: Site): string | null {
  const { name, workers, isFallbackOnly } = site.spec;
  const lastFailure = site.targets.find((target) => target.lastFailure)?.lastFailure?.message;
  const waiting = findSiteWait(site, nowMs);
  if (site.givenUp) return `${name} has been given up for now: ${lastFailure}`;
  if (waiting !== null) return `waiting for ${waiting}`;
  if (workers === 0) return null;
  const active = [...site.pilots].filter(isActive).length;
  if (site.limitedBy === 'cap') return `${name} has the ${plural(active, 'pilot')} that --workers allows`;
  if (site.limitedBy === 'deadline')
    return `${name} keeps to ${plural(active, 'pilot')}, which is enough for the deadline`;
  return isFallbackOnly && site.limitedBy === 'standby' ? `${name} is a fallback, and is not called on yet` : null;
}

const sentence = (text: string): string => `${text.replace(/^waiting/, 'Drover is waiting')}.`;

function explainSites(turn: Turn, tasks: Task[]): string[] {
  const sites = [...turn.state.sites.values()].filter((site) =>
    tasks.some((task) => pilotSizeFor(site, task) !== undefined),
  );
  if (turn.state.stalePilots.size > 0)
    return [`Nothing starts until ${plural(turn.state.stalePilots.size, 'earlier pilot')} has ended.`];
  if (sites.length === 0) return ['No site starts pilots for that, so it takes a worker that is started by hand.'];
  return sites.flatMap((site) => explainSite(turn, site) ?? []).map(sentence);
}

function describeRequest({ resources, queue, losses }: Task): string {
  const where = queue.site === undefined ? '' : ` on ${queue.site}`;
  if (losses >= LOSSES_BEFORE_EXCLUSIVE)
    return `an empty worker${where}, after vanishing with ${plural(losses, 'other')}`;
  return `${isDefaultSize(resources) ? 'a slot' : formatResources(resources)}${where}`;
}

const waits = (count: number): string => `${plural(count, 'task')} ${count === 1 ? 'waits' : 'wait'}`;

export function explainRun(turn: Turn, run: Run): string[] {
  if (run.stopping) return ['It is being stopped.'];
  const sizeOf = (queue: TaskQueue): number => countQueued(queue) + queue.backlog;
  const queues = [...run.queues.values()].filter((queue) => taskAt(queue, 0)).toSorted((a, b) => sizeOf(b) - sizeOf(a));
  const heads = queues.slice(0, SHOWN).flatMap((queue) => taskAt(queue, 0) ?? []);
  const sentences = heads.map(
    (task) => `${waits(sizeOf(task.queue))} for ${describeRequest(task)}: ${describeObstacles(turn, task)}.`,
  );
  const others = queues.slice(SHOWN).reduce((sum, queue) => sum + sizeOf(queue), 0);
  if (others > 0) sentences.push(`${formatCount(others)} more have other sizes.`);
  if (heads.length > 0) sentences.push(...explainSites(turn, heads));
  if (run.blockedCount > 0) sentences.push(`${waits(run.blockedCount)} for others that must be done first.`);
  const retry = run.delayed.at(0);
  if (retry)
    sentences.push(
      `${waits(run.delayed.length)} out the retry delay; the next is due in ${formatSeconds(retry.dueAtMs - turn.nowMs)}.`,
    );
  const away = [...turn.state.workers.values()].filter(
    ({ connected, assignedByRun }) => !connected && assignedByRun.has(run),
  );
  if (away.length > 0) sentences.push(`Tasks are held for ${plural(away.length, 'worker')} that may yet reconnect.`);
  if (run.inputOpen)
    sentences.push(
      run.tasks.size === 0 && run.backlog > 0
        ? 'The rest of the input decides the order, and is still being read.'
        : 'The input is still being read.',
    );
  return sentences;
}

/** A task that is not in memory is explained by its options, and by `unmet`: the ids that it comes after and that are not done. */
export function explainTask(
  turn: Turn,
  run: Run,
  number: number,
  taskOptions: TaskOptions | undefined,
  unmet: string[] = [],
): string[] {
  const { nowMs } = turn;
  const task = run.tasks.get(number);
  if (!task && unmet.length > 0) {
    const more = unmet.length > SHOWN ? ` and ${formatCount(unmet.length - SHOWN)} more` : '';
    const ids = unmet.slice(0, SHOWN).map(quoteId).join(', ');
    return [`It comes after ${ids}${more}, which ${unmet.length === 1 ? 'is' : 'are'} not done.`];
  }
  if (!task) {
    const queue = run.queues.get(taskOptions ? classifyRequest(taskOptions) : '');
    const head = queue && taskAt(queue, 0);
    if (!head) return explainRun(turn, run);
    return [
      `It is behind at least ${plural(countQueued(queue), 'task')} that wait for ${describeRequest(head)}: ${describeObstacles(turn, head)}.`,
      ...explainSites(turn, [head]),
    ];
  }
  if (task.live.length > 0) {
    return task.live.map(({ worker, startedAtMs, number: attempt }) => {
      const where = `worker ${worker.id} on ${worker.host}${worker.connected ? '' : ', which is not connected and may yet come back'}`;
      return startedAtMs === null
        ? `Attempt ${attempt} has been handed to ${where}.`
        : `Attempt ${attempt} has been running for ${formatSeconds(nowMs - startedAtMs)} on ${where}.`;
    });
  }
  const [retry] = run.delayed.peek(Infinity, (entry) => entry.task === task);
  if (retry)
    return [
      `It has failed ${plural(task.failures, 'time')}, and is retried in ${formatSeconds(retry.dueAtMs - nowMs)}.`,
    ];
  let ahead = 0;
  while (ahead < countQueued(task.queue) && taskAt(task.queue, ahead) !== task) ahead++;
  const where = ahead === 0 ? 'It is next' : `It is behind about ${plural(ahead, 'other')}`;
  return [
    `${where}, and waits for ${describeRequest(task)}: ${describeObstacles(turn, task)}.`,
    ...explainSites(turn, [task]),
  ];
}
