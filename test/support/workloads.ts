// Workloads for the virtual farm, which the tests and the benchmark share.
import TinyQueue from 'tinyqueue';
import { Farm } from './farm.ts';
import { randomOf } from './random.ts';

const MINUTE_MS = 60_000;
const GIB = 2 ** 30;
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

/** 10,000 log-normal tasks on 100 slots, beside giving each to the first free slot at no cost. */
export function uneven(meanMs, seed) {
  const random = randomOf(seed);
  const tasks = times(10_000, () => ({ ms: meanMs * random.logNormal(1) }));
  const slots = new TinyQueue([], (a, b) => a.freeMs - b.freeMs);
  for (let slot = 0; slot < 100; slot++) slots.push({ freeMs: 0 });
  let greedyMs = 0;
  for (const { ms } of tasks) {
    const freeMs = slots.pop().freeMs + ms;
    slots.push({ freeMs });
    greedyMs = Math.max(greedyMs, freeMs);
  }
  return { greedyMs, ms: new Farm({ tasks, workers: 25, slots: 4 }).run().nowMs };
}

/** One worker in ten is 20 times slower, and there are five equal tasks for each slot. */
export function stragglers(speculate, slots = 1) {
  const tasks = times(500, () => ({ ms: 10_000 }));
  return new Farm({
    tasks,
    workers: 100 / slots,
    slots,
    slowness: (nth) => (nth % 10 === 3 ? 20 : 1),
    policy: { speculate },
  }).run();
}

/** Its deadline is from 0.8 to 6 times what all the pilots would take, if they were all asked for at once. */
export function deadlineWorkload(seed) {
  const random = randomOf(seed);
  const [meanMs, sigma] = [random.between(20_000, 10 * MINUTE_MS), random.uniform() * 0.8];
  const [workers, slots] = [Math.round(random.between(8, 50)), [1, 2, 4][Math.floor(3 * random.uniform())]];
  const tasks = times(Math.round(workers * slots * random.between(4, 30)), () => ({
    ms: meanMs * random.logNormal(sigma),
  }));
  const usualWaitMs = random.between(10_000, 30 * MINUTE_MS);
  const waits = times(1000, () => usualWaitMs * random.logNormal(0.5));
  const farm = {
    tasks,
    workers,
    slots,
    waitMs: (nth) => waits[nth % waits.length],
    tickMs: Math.min(10_000, meanMs / 4),
  };
  const fastest = new Farm(farm).run();
  const deadline = { dueAtMs: fastest.nowMs * random.between(0.8, 6), estimateMs: meanMs * random.between(1 / 3, 3) };
  return { farm, deadline, fastest, isFeasible: fastest.nowMs <= deadline.dueAtMs };
}

export function byDrover({ farm, deadline }) {
  return new Farm({ ...farm, policy: { deadline } }).run();
}

/** JQueuer's formula sets the cap. It adds workers at once, and drains one a minute. */
export function byJQueuer({ farm, deadline }) {
  let [cap, drainAtMs] = [0, 0];
  const onTick = ({ state, doneMs, nowMs }) => {
    const meanMs = doneMs.length > 0 ? doneMs.reduce((sum, ms) => sum + ms) / doneMs.length : deadline.estimateMs;
    const leftMs = deadline.dueAtMs - nowMs - 0.2 * meanMs;
    const slots = leftMs > 0 ? (meanMs * (farm.tasks.length - doneMs.length)) / leftMs : Infinity;
    const wanted = Math.max(1, Math.min(farm.workers, Math.ceil(slots / farm.slots)));
    if (wanted >= cap) cap = wanted;
    else if (nowMs >= drainAtMs) [cap, drainAtMs] = [cap - 1, nowMs + MINUTE_MS];
    state.sites.get('slurm').spec.workers = cap;
  };
  return new Farm({ ...farm, workers: 1, onTick }).run();
}

/** Tasks of many sizes and priorities or, as a graph, each after up to three of the thousand before it. */
export function crowd(count, isGraph) {
  const random = randomOf(count);
  const pick = (most) => Math.floor(random.uniform() * most);
  const tasks = times(count, (index) => ({
    ms: 10_000 * random.logNormal(0.5),
    ...(isGraph
      ? { after: index < 1000 ? [] : [...new Set(times(3, () => index - 1 - pick(1000)))] }
      : {
          taskOptions: {
            cpus: 2 ** pick(4),
            memory: [Math.round(random.between(1, 32) * GIB)],
            priority: pick(1000) + 1,
          },
        }),
  }));
  return new Farm({ tasks, workers: 10, slots: 16, grant: { cpus: 16, memoryBytes: 64 * GIB }, tickMs: 1000 });
}
