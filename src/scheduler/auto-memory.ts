/**
 * These rules choose the memory of tasks that have `--memory auto`.
 *
 * A worker lets a task exceed its share while there is room, so tasks that share a worker need not each be counted as the
 * largest. Each is counted as the mean of the peaks so far, with a reserve that is smaller the more of them share it.
 */

import { countTimes } from '../model/amounts.ts';
import type { Outcome } from '../model/attempt.ts';
import { addPeak, FIRST_GUESS_BYTES, summarizePeaks } from '../model/peaks.ts';
import type { RankedResources } from '../model/ranks.ts';
import { MIB } from '../model/units.ts';
import { listAllowedSites, siteCanHold } from './autoscale/unschedulable.ts';
import { countQueued, enqueue, extractTasks, reclassify } from './dispatch/task-queue.ts';
import type { Turn } from './events.ts';
import { type Attempt, type Run, type State, type Task } from './state.ts';

const MIN_BYTES = 16 * MIB;
/** The first guess lets at least this many tasks share the smallest worker. */
const FIRST_SHARERS = 4;
/** A worker's last few percent cannot be used, and a peak may have fallen between two samples. */
const HEADROOM = 1.06;
/** At first, the reserve is this many standard deviations of the sum of a worker's tasks. */
const DEVIATIONS = 1.25;
/** The reserve then follows the share of the work that has had to be repeated, so as to keep that near the tolerated one. */
const TOLERATED_WASTE = 0.035;
const DEVIATIONS_PER_WASTE = 75;
/** Until about this many attempts have ended, their waste says little. */
const ATTEMPTS_TO_TRUST = 50;
/** With only this many peaks, a task is counted as twice what they suggest, unless the first guess has faded below that. */
const FEW_PEAKS = 4;
/** A smaller change is not worth a visit to every waiting task. */
const MIN_CHANGE = 0.03;
const SMALLER_SIZES = Array.from({ length: 20 }, (_, step) => 0.8 ** step);

/** An attempt that spans nodes is measured on its first alone. */
const scaleToTask = ({ task, resources }: Attempt, bytes: number): number =>
  (bytes * task.resources.cpus) / resources.cpus;

/** Every run keeps its peaks, since it may be given automatic memory later. */
export function notePeak(attempt: Attempt, { seconds, peakMemoryBytes }: Outcome): void {
  addPeak(attempt.task.run.autoMemory.peaks, seconds, peakMemoryBytes && scaleToTask(attempt, peakMemoryBytes));
}

/** These are the memory sizes of the workers that there are, and of those that a site's table promises. */
function listKnownSizes({ sites, workers }: State): number[] {
  const stated = [...sites.values()].flatMap(({ spec, targets }) =>
    spec.workers === 0
      ? []
      : targets.flatMap(({ taskLimit }) => taskLimit?.memoryBytes ?? spec.fixedCapacity.memoryBytes ?? []),
  );
  // A pilot that was sized by an earlier guess says nothing of what can be had.
  const found = [...workers.values()].filter(({ pilot, lost }) => !lost && !pilot.capabilities.sizesPilots);
  return [...new Set([...stated, ...found.map(({ taskLimit }) => taskLimit.memoryBytes)])];
}

/** Gives the most that some site can give such a task, up to `wantedBytes`, if that is more than `outgrownBytes`. */
function fitMemory(
  turn: Turn,
  { resources, ranks }: RankedResources,
  only: string | undefined,
  wantedBytes: number,
  outgrownBytes = 0,
): number | undefined {
  const sites = listAllowedSites(turn.state, only);
  // Nobody knows what workers will be started by hand.
  const isOpen = turn.state.workers.size === 0 && sites.every(({ spec }) => spec.workers === 0);
  const fits = (memoryBytes: number): boolean =>
    isOpen || sites.some((site) => siteCanHold(site, { resources: { ...resources, memoryBytes }, ranks }, turn.nowMs));
  return [
    ...SMALLER_SIZES.map((factor) => Math.ceil((factor * wantedBytes) / MIB) * MIB),
    ...listKnownSizes(turn.state),
  ]
    .filter((bytes) => bytes > outgrownBytes && bytes < wantedBytes + MIB)
    .toSorted((a, b) => b - a)
    .find(fits);
}

/** Gives a task that ran out a larger size. Returns false if its memory is not automatic, or if no more can be had. */
export function growMemory(turn: Turn, attempt: Attempt, outcome: Outcome): boolean {
  const { task } = attempt;
  if (outcome.failureCode !== 'outOfMemory' || !task.hasAutoMemory) return false;
  const { autoMemory } = task.run;
  const givenBytes = scaleToTask(attempt, attempt.resources.memoryBytes);
  const outgrownBytes = Math.max(givenBytes, scaleToTask(attempt, outcome.peakMemoryBytes ?? 0));
  const likeLargest = Math.min(HEADROOM * autoMemory.peaks.largestBytes, 4 * outgrownBytes);
  const wantedBytes = likeLargest > HEADROOM * outgrownBytes ? likeLargest : 2 * outgrownBytes;
  const bytes = fitMemory(turn, task, task.queue.site, wantedBytes, outgrownBytes);
  if (bytes === undefined) return false;
  task.grownMemory = { bytes, outgrownBytes };
  autoMemory.wastedCount++;
  autoMemory.wastedSeconds += outcome.seconds;
  autoMemory.grownBytes = Math.max(autoMemory.grownBytes, bytes);
  return true;
}

function estimateBytes(state: State, { autoMemory, resources }: Run): number {
  const { peaks, wastedCount, wastedSeconds, grownBytes } = autoMemory;
  const guess = Math.min(FIRST_GUESS_BYTES, Math.min(...listKnownSizes(state)) / FIRST_SHARERS);
  const { mean, deviation } = summarizePeaks(peaks);
  const typical = { ...resources, memoryBytes: mean };
  let sharers = state.workers.size === 0 ? 1 : Infinity;
  for (const { slots, capacity } of state.workers.values())
    sharers = Math.min(sharers, slots, countTimes(capacity, typical) || Infinity);
  const attempts = wastedCount + peaks.count;
  const waste = Math.max(wastedCount / attempts, wastedSeconds / (wastedSeconds + peaks.seconds)) || 0;
  const trust = attempts / (attempts + ATTEMPTS_TO_TRUST);
  const deviations = DEVIATIONS + DEVIATIONS_PER_WASTE * trust * (waste - TOLERATED_WASTE);
  // There is always room for one of the largest among the others.
  const reserve = Math.max((deviations * deviation) / Math.sqrt(sharers), (peaks.largestBytes - mean) / sharers);
  const learnt = HEADROOM * Math.min(peaks.largestBytes, mean + reserve);
  // The first tasks to finish are often the smallest, so the guess fades only as more do.
  const fading = 2 ** (-peaks.count / 2);
  const doubted = learnt > 0 ? Math.min(fading * guess, learnt * (1 + FEW_PEAKS / peaks.count)) : fading * guess;
  return Math.max(MIN_BYTES, learnt, doubted, fading * grownBytes);
}

const mayShrink = ({ hasAutoMemory, grownMemory, resources }: Task): boolean =>
  grownMemory !== undefined || (hasAutoMemory && resources.memoryBytes > FIRST_GUESS_BYTES);

function resizeTasks(run: Run, memoryBytes: number): void {
  run.autoMemory.bytes = memoryBytes;
  run.setPolicy(run.policy);
  const isResized = (task: Task | undefined): task is Task => Boolean(task?.hasAutoMemory && !task.grownMemory);
  const latest = [...run.queues.values()].map((queue) => queue.latest);
  const tasks = [...run.tasks.values(), ...latest].filter(isResized);
  for (const task of tasks) task.resources = task.taskOptions ? { ...task.resources, memoryBytes } : run.resources;
  for (const queue of new Set(tasks.map((task) => task.queue))) {
    queue.maxResources = { ...queue.maxResources, memoryBytes };
    queue.minResources = { ...queue.minResources, memoryBytes };
  }
}

/**
 * A site may refuse a size only after a task has grown to it, and may still have a smaller one that is enough. So too for a
 * large estimate, which may suit the run's other tasks but not one that also needs a GPU or a site of its own. Such a
 * task is never given less than the first guess, since its refusal may not be about memory at all.
 */
function shrinkRefusedTasks(turn: Turn, run: Run): void {
  for (const queue of run.queues.values()) {
    const { maxResources: resources, latest, site } = queue;
    if (!latest || countQueued(queue) === 0) continue;
    const largest = { resources, ranks: latest.ranks };
    if (listAllowedSites(turn.state, site).some((allowed) => siteCanHold(allowed, largest, turn.nowMs))) continue;
    for (const task of extractTasks(queue, mayShrink).toReversed()) {
      const { bytes = task.resources.memoryBytes, outgrownBytes = FIRST_GUESS_BYTES } = task.grownMemory ?? {};
      const fitting = fitMemory(turn, task, site, bytes, outgrownBytes) ?? bytes;
      if (task.grownMemory || fitting < bytes) task.grownMemory = { bytes: fitting, outgrownBytes };
      reclassify(task);
      enqueue(task, 'front');
    }
  }
}

export function reviewAutoMemory(turn: Turn): void {
  for (const run of turn.state.runs.values()) {
    if (!run.declaresAutoMemory) continue;
    const { resources, request, autoMemory } = run;
    const wantedBytes = estimateBytes(turn.state, run);
    const isClose = Math.abs(wantedBytes - autoMemory.bytes) <= MIN_CHANGE * autoMemory.bytes;
    const task = { resources, ranks: request.ranks ?? 1 };
    const bytes = fitMemory(turn, task, request.site, isClose ? autoMemory.bytes : wantedBytes);
    if (bytes !== undefined && bytes !== autoMemory.bytes) resizeTasks(run, bytes);
    shrinkRefusedTasks(turn, run);
  }
}
