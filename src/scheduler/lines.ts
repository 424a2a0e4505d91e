/**
 * Where tasks wait. A run has a line for each kind of task, so that whatever looks for a task that fits somewhere
 * looks at the head of each line, and never through the tasks.
 */
import type { OpenTask } from '../model/run.ts';
import { hasPriorities, kindOf, largestOf, type Needs, needsOf, smallestOf } from '../model/wants.ts';
import { Deque } from './deque.ts';
import { Heap } from './heap.ts';
import { type Line, NONE, type Run, type Task } from './state.ts';

const MAX_COPIES = 2;

export function newTask(run: Run, open: OpenTask, confirmed: boolean): Task {
  const { task, input, affinity, rank, terms, attempts, failures, losses } = open;
  const { line, needs } = placeOf(run, open);
  return {
    task,
    input,
    affinity,
    rank,
    terms,
    attempts,
    failures,
    losses,
    run,
    line,
    needs,
    unmet: 0,
    copiesLeft: MAX_COPIES,
    live: NONE,
    settled: false,
    confirmed,
    failedOn: NONE,
    signals: 0,
    needsMs: 0,
  };
}

/** Memory grows with each failure, and for the attempt that a suspect makes alone: it may be what killed its workers. */
function placeOf(run: Run, { terms, failures, losses }: Omit<OpenTask, 'parents'>): { line: Line; needs: Needs } {
  const wants = terms ? { ...run.wants, ...terms } : run.wants;
  const level = Math.min(failures + Math.max(0, losses - 1), (wants.memory?.length ?? 1) - 1);
  const needs = terms || level > 0 ? needsOf(wants, level) : run.needs;
  const own = level > 0 ? { ...terms, memory: [needs.memoryBytes] } : terms;
  const kind = own ? kindOf(own) : '';
  run.statesCpus ||= terms?.cpus !== undefined;
  run.statesGpus ||= terms?.gpus !== undefined;
  let line = run.lines.get(kind);
  if (!line) run.lines.set(kind, (line = newLine(run, kind, wants.site, needs)));
  return { line, needs };
}

function newLine(run: Run, kind: string, site: string | undefined, widest: Needs): Line {
  return {
    run,
    site,
    ready: hasPriorities(kind) ? new Heap(isEarlier) : new Deque(),
    choosy: new Deque(),
    homed: new Map(),
    homedCount: 0,
    delayed: 0,
    backlog: 0,
    latest: undefined,
    widest,
    narrowest: widest,
    keepers: new Set(),
  };
}

/** For a task that is about to wait again, perhaps with other needs. */
export function relocate(task: Task): void {
  Object.assign(task, placeOf(task.run, task));
}

export function enqueue(task: Task, end: 'front' | 'back'): void {
  const { line } = task;
  const isChoosy = task.losses > 0 || task.needsMs > 0 || task.failedOn.length > 0;
  const queue = isChoosy ? line.choosy : line.ready;
  if (end === 'front') queue.unshift(task);
  else queue.push(task);
  line.latest = task;
  line.widest = largestOf(line.widest, task.needs);
  line.narrowest = smallestOf(line.narrowest, task.needs);
}

/** The first ready task that matches, of so many. */
export function takeReady({ ready }: Line, matches: (task: Task) => boolean, depth: number): Task | undefined {
  const passed: Task[] = [];
  let task = ready.shift();
  while (task && !matches(task)) task = passed.push(task) < depth ? ready.shift() : undefined;
  for (const other of passed.toReversed()) ready.unshift(other);
  return task;
}

/** Takes out of a line all the tasks that match. It costs as much as the line is long. */
export function extract(line: Line, matches: (task: Task) => boolean): Task[] {
  const found: Task[] = [];
  for (const queue of [line.choosy, line.ready, ...line.homed.values()]) {
    const all: Task[] = [];
    for (let task = queue.shift(); task; task = queue.shift()) all.push(task);
    for (const task of all) (matches(task) ? found : queue).push(task);
  }
  line.homedCount = [...line.homed.values()].reduce((sum, { length }) => sum + length, 0);
  return found;
}

export function waitingIn(line: Line): number {
  return line.ready.length + line.choosy.length + line.homedCount;
}

export function queuedCount(run: Run): number {
  let count = 0;
  for (const line of run.lines.values()) count += waitingIn(line);
  return count;
}

/** The task that is this many places from the front, or near that. */
export function taskAt({ choosy, ready, homed, homedCount }: Line, place: number): Task | undefined {
  if (place < choosy.length) return choosy.at(place);
  if (place < choosy.length + ready.length) return ready.at(place - choosy.length);
  if (place >= choosy.length + ready.length + homedCount) return undefined;
  for (const queue of homed.values()) if (queue.length > 0) return queue.at(0);
  return undefined;
}

function isEarlier(a: Task, b: Task): boolean {
  return ((b.terms?.priority ?? 0) - (a.terms?.priority ?? 0) || a.rank - b.rank) < 0;
}

/** Within a run, by priority and then in input order. Runs of one priority take turns, the one with fewer tasks out first. */
export function precedes(a: Task, b: Task): boolean {
  const [ours, theirs] = [a.run, b.run];
  if (ours === theirs) return isEarlier(a, b);
  const order =
    (theirs.wants.priority ?? 0) - (ours.wants.priority ?? 0) ||
    ours.liveAttempts - theirs.liveAttempts ||
    ours.lastAttemptId - theirs.lastAttemptId ||
    ours.id - theirs.id;
  return order < 0;
}
