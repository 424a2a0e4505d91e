// The cases for the scheduler's policies. Those that say so use its virtual clock.
import assert from 'node:assert/strict';
import { tsImport } from 'tsx/esm/api';
import { timed, works } from './harness.mjs';

const workloads = () => tsImport('../test/support/workloads.ts', import.meta.url);
const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;
const percent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

async function uneven() {
  const { uneven: run } = await workloads();
  const results = [100, 1000, 60_000].flatMap((meanMs) => [1, 2, 3].map((seed) => run(meanMs, seed)));
  const { ms, greedyMs } = results.toSorted((a, b) => b.ms / b.greedyMs - a.ms / a.greedyMs)[0];
  const figure = `${percent(ms / greedyMs - 1)} longer, at worst`;
  return {
    drover: seconds(ms),
    peer: `greedy ${seconds(greedyMs)}`,
    figure,
    target: 'at most 5%',
    met: ms <= 1.05 * greedyMs,
  };
}

async function speculate() {
  const { stragglers } = await workloads();
  const [plain, repeated] = [stragglers(false), stragglers(true)];
  const [time, more] = [repeated.nowMs / plain.nowMs, repeated.attempts / plain.attempts - 1];
  return {
    drover: seconds(repeated.nowMs),
    peer: `without it ${seconds(plain.nowMs)}`,
    figure: `${percent(time)} of the time, ${percent(more)} more attempts`,
    target: 'at most 50% and 15%',
    met: time <= 0.5 && more <= 0.15,
  };
}

async function deadlines() {
  const { deadlineWorkload, byDrover, byJQueuer } = await workloads();
  const feasible = Array.from({ length: 200 }, (_, seed) => deadlineWorkload(1000 + seed)).filter(
    ({ isFeasible }) => isFeasible,
  );
  const [drover, peer] = [byDrover, byJQueuer].map((policy) => {
    const sum = { met: 0, hours: 0, pilots: 0 };
    for (const workload of feasible) {
      const { nowMs, pilotMs } = policy(workload);
      sum.met += Number(nowMs <= workload.deadline.dueAtMs);
      sum.hours += pilotMs / 3_600_000;
      sum.pilots += pilotMs / nowMs / workload.farm.workers / feasible.length;
    }
    return {
      ...sum,
      text: `${sum.met} of ${feasible.length} met, ${Math.round(sum.hours)} pilot-hours, ${percent(sum.pilots)} of the cap`,
    };
  });
  const share = drover.met / feasible.length;
  return {
    drover: drover.text,
    peer: `JQueuer's formula ${peer.text}`,
    figure: percent(share),
    target: 'at least 95%',
    met: share >= 0.95,
  };
}

async function deadline() {
  if (!works('[ -n "$SLURM_CONF" ] && scontrol show config | grep -q "^ClusterName *= testbed"'))
    return { skipped: 'the Slurm testbed is down' };
  const runWith = async (options) => {
    const run = await timed(
      `drover run --on slurm --workers 12 ${options} --range 1-100 'sleep 2; echo $DROVER_WORKER # {}'`,
    );
    const workers = run.stdout.trim().split('\n');
    assert.equal(workers.length, 100);
    const pilots = new Set(workers).size;
    return { ...run, pilots, text: `${run.seconds.toFixed(0)} s on ${pilots} pilots` };
  };
  const [timely, plain] = [await runWith('--deadline 90s --estimate 1s'), await runWith('')];
  const met = timely.seconds <= 90 && timely.pilots < plain.pilots;
  return { drover: timely.text, peer: `without it ${plain.text}`, figure: timely.text, target: '90 s, on fewer', met };
}

/** The real time of the scheduler and of the store's blocked tasks for each event, over the same first 3,000 tasks of a long queue and of a short one. */
async function crowded(count, isGraph) {
  const { crowd } = await workloads();
  const costOf = (tasks) => {
    const { stepMs, events } = crowd(tasks, isGraph).run(({ doneMs }) => doneMs.length >= 3000);
    return (1000 * stepMs) / events;
  };
  costOf(10_000);
  const [short, long] = [costOf(10_000), costOf(count)];
  return {
    drover: `${long.toFixed(0)} µs`,
    peer: `with 10,000 tasks ${short.toFixed(0)} µs`,
    figure: `${(long / short).toFixed(2)} times`,
    target: 'at most 1.5',
    met: long <= 1.5 * short,
  };
}

async function merge() {
  const count = 10_000;
  const tasks = (folder) => `--return '{}.txt' --return-to ${folder} --range 1-${count} 'echo {} > {}.txt'`;
  const merged = await timed(
    `drover run -j2 --reduce 'cat {inputs} > {output}' --reduce-to all ${tasks('a')}; cat all`,
  );
  const isRight = merged.stdout === Array.from({ length: count }, (_, index) => `${index + 1}\n`).join('');
  const plain = await timed(`drover run -j2 ${tasks('b')}`);
  return {
    drover: `${merged.seconds.toFixed(0)} s`,
    peer: `without merging ${plain.seconds.toFixed(0)} s`,
    figure: `${merged.stdout.split('\n').length - 1} lines`,
    target: 'each once, in order',
    met: isRight,
  };
}

export const POLICY_CASES = {
  uneven,
  speculate,
  deadlines,
  deadline,
  graph: () => crowded(100_000, true),
  mixed: () => crowded(1_000_000, false),
  merge,
};
