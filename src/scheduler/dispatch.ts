/** Free slots are filled first, each with the earliest task that fits. Then workers get queues, if tasks are fast. */
import { isWithin, RESOURCES } from '../model/wants.ts';
import { releaseHomeless } from './affinity.ts';
import { isDoubted, isPaused } from './doubt.ts';
import type { Turn } from './events.ts';
import { Giver } from './giving.ts';
import { LOSSES_BEFORE_ALONE } from './holding.ts';
import { precedes, takeReady, taskAt, waitingIn } from './lines.ts';
import { fillQueues, recall, trimQueues } from './queues.ts';
import { canHold, hasRoomFor, keep, mayOvertake, rivalOf } from './resources.ts';
import { type Line, type Task, takesTasks, type Worker } from './state.ts';
import { fitsTask, mayRun } from './walltime.ts';

/** How far into the choosy tasks a slot looks for one that suits it. */
export const CHOOSY_DEPTH = 64;

export function dispatch(turn: Turn): void {
  const { state } = turn;
  if (state.dismissed.size > 0) return;
  const runs = [...state.runs.values()].filter((run) => !run.stopping);
  const lines = runs.flatMap((run) => [...run.lines.values()]).filter((line) => waitingIn(line) > 0);
  lines.forEach(releaseHomeless);
  trimQueues(turn);
  if (lines.length > 0) {
    fillSlots(turn, lines);
    fillQueues(turn, lines);
  }
  recall(turn, runs);
}

function fillSlots(turn: Turn, lines: Line[]): void {
  const { roomy } = turn.state;
  const reserved = new Set(lines.flatMap((line) => [...reserveForLoners(turn, line)]));
  for (const worker of roomy) {
    if (lines.every((line) => waitingIn(line) === 0)) return;
    if (worker.isPacked) continue;
    keep(worker, undefined);
    if (!takesTasks(worker)) roomy.delete(worker);
    else if (worker.held.size < worker.slots) fillWorker(turn, worker, lines, reserved.has(worker));
  }
}

/** Why a task that has failed or been lost, or any task on a worker that is kept for one, is not to go there. */
export function objectionOf(
  task: Task,
  worker: Worker,
  lonersOnly: boolean,
  doubted: boolean,
): 'notEmpty' | 'reserved' | 'failedThere' | undefined {
  if (isLoner(task) ? worker.held.size > 0 : lonersOnly) return isLoner(task) ? 'notEmpty' : 'reserved';
  return doubted && task.failedOn.includes(worker) ? 'failedThere' : undefined;
}

function fillWorker(turn: Turn, worker: Worker, lines: Line[], lonersOnly: boolean): void {
  const giver = new Giver(turn, worker);
  const doubted = isDoubted(turn, worker);
  const takesFresh = !lonersOnly && !isPaused(turn, worker);
  const crowdedOut: Line[] = [];
  const order = orderOn(worker);
  const fits = (task: Task): boolean => {
    if (!canHold(worker, task) || !hasRoomFor(worker, task.needs)) return false;
    const rival = rivalOf(worker, crowdedOut, task);
    return !rival || mayOvertake(worker, task, rival);
  };
  const suits = (task: Task): boolean =>
    !objectionOf(task, worker, lonersOnly, doubted) && fitsTask(turn, worker, task) && fits(task);
  let heads = lines.flatMap((line) => (mayRun(turn, worker, line.run) && taskAt(line, 0)) || []).toSorted(order);
  for (let at = 0, head; (head = heads[at]) && worker.held.size < worker.slots && !worker.alone && worker.quota > 0; ) {
    const { line } = head;
    // The tasks of a line differ a little, so a worker that is too small for the first may hold another.
    const looksOn = takesFresh && !isWithin(head.needs, worker.widest) && isWithin(line.narrowest, worker.widest);
    const choosy = line.choosy.take(suits, CHOOSY_DEPTH) ?? (looksOn ? takeReady(line, fits, CHOOSY_DEPTH) : undefined);
    if (choosy) giver.give(choosy, null);
    const mayFit = line.run.hasAffinity || line.choosy.length > 0 || hasRoomFor(worker, head.needs);
    if (choosy || (takesFresh && mayFit && giver.giveFresh(line, 1, fits))) {
      heads = [taskAt(line, 0) ?? [], heads.slice(at + 1)].flat().toSorted(order);
      at = 0;
    } else {
      if (canHold(worker, head) && !hasRoomFor(worker, head.needs)) crowdedOut.push(line);
      at++;
    }
  }
  worker.isPacked = crowdedOut.length > 0;
}

/** A pilot that was sized for some tasks does not spend its time on smaller ones while those wait. */
function orderOn({ pilot }: Worker): (a: Task, b: Task) => number {
  const { size } = pilot.record;
  const each =
    RESOURCES.some((what) => size?.[what] !== undefined && pilot.site.spec.fixedCapacity[what] === undefined) &&
    size?.each;
  return (a, b) => {
    const isAlike = each && a.run === b.run && (a.terms?.priority ?? 0) === (b.terms?.priority ?? 0);
    return (
      (isAlike && Number(isWithin(each, b.line.widest)) - Number(isWithin(each, a.line.widest))) ||
      (precedes(a, b) ? -1 : 1)
    );
  };
}

function isLoner(task: Task): boolean {
  return task.losses >= LOSSES_BEFORE_ALONE;
}

/** The least busy workers, one for each waiting task that must run alone, which are left to empty. */
export function reserveForLoners(turn: Turn, { run, choosy }: Line): Set<Worker> {
  const reserved = new Set<Worker>();
  const loners = choosy.peek(CHOOSY_DEPTH, isLoner);
  if (loners.length === 0) return reserved;
  const workers = [...turn.state.workers.values()]
    .filter((worker) => takesTasks(worker) && !worker.alone && mayRun(turn, worker, run))
    .toSorted((a, b) => a.held.size - b.held.size);
  for (const loner of loners) {
    const worker = workers.find((free) => !reserved.has(free) && canHold(free, loner) && fitsTask(turn, free, loner));
    if (worker) reserved.add(worker);
  }
  return reserved;
}
