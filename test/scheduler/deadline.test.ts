import { expect, test } from 'vitest';
import { Farm } from '../support/farm.ts';
import { byDrover, deadlineWorkload } from '../support/workloads.ts';
import { Story } from './story.ts';

const MINUTE_MS = 60_000;
const due = (minutes, estimateMs) => ({ deadline: { dueAtMs: minutes * MINUTE_MS, estimateMs } });
const wanted = (story) => story.state.sites.get('slurm').wanted;

/** 120 tasks of a minute, and up to 40 pilots. `pilots` is the most that were busy for nine tenths of the time. */
function farm(minutes, estimateMs, waitMs = 0) {
  const busy = [];
  const onTick = ({ state }) => busy.push([...state.workers.values()].filter(({ assigned }) => assigned.size).length);
  const tasks = Array.from({ length: 120 }, () => ({ ms: MINUTE_MS }));
  const { nowMs, notices } = new Farm({
    tasks,
    workers: 40,
    waitMs: () => waitMs,
    tickMs: 1000,
    policy: due(minutes, estimateMs),
    onTick,
  }).run();
  return { minutes: nowMs / MINUTE_MS, pilots: busy.toSorted((a, b) => a - b)[Math.floor(0.9 * busy.length)], notices };
}

test('it asks for the pilots that the estimate needs, and not for the cap', () => {
  const story = new Story({ tasks: 100, workers: 20, policy: due(50, MINUTE_MS) });
  expect([wanted(story), story.opening]).toEqual([3, ['submit slurm-1']]);
});

test('without an estimate, one pilot finds out', () => {
  expect(wanted(new Story({ tasks: 100, workers: 20, policy: due(50) }))).toBe(1);
});

test('pilots that stay queued make it ask for more', () => {
  const story = new Story({ tasks: 100, workers: 20, policy: due(50, MINUTE_MS) });
  for (const pilot of [1, 2, 3]) story.accept(`slurm-${pilot}`);
  story.nowMs += 15 * MINUTE_MS;
  story.wait(0.1);
  expect(wanted(story)).toBeGreaterThan(6);
});

test('when tasks turn out short, queued pilots go first, and then the rest are drained', () => {
  const story = new Story({ tasks: 100, workers: 3, policy: due(50, MINUTE_MS) });
  story.deliver('slurm-1');
  story.deliver('slurm-2');
  story.accept('slurm-3');
  story.finish('slurm-1', 1, { seconds: 1 });
  expect(story.wait(0.1)).toEqual(['slurm-2: give back 1', 'cancel slurm-3']);
  expect([...story.finish('slurm-2', 2, { seconds: 1 }), ...story.wait(0.1)]).toEqual([
    't2 done',
    'slurm-2: stop, it was drained',
  ]);
});

test('a deadline that the cap cannot make is said so at once, and the cap is used', () => {
  const story = new Story({ tasks: 100, workers: 4, policy: due(10, MINUTE_MS) });
  expect(story.opening).toContain(
    'say: the deadline cannot be met: 100 tasks of about 1m by the estimate would take 25m on 4 pilots, and 10m is left; going on with as many as --workers allows',
  );
  expect([wanted(story), story.wait(10)]).toEqual([4, []]);
});

test('a run without a deadline beside it still gets every pilot', () => {
  const story = new Story({ tasks: 100, workers: 20, policy: due(500, MINUTE_MS) });
  story.open(
    2,
    101,
    Array.from({ length: 50 }, () => null),
  );
  expect(wanted(story)).toBe(20);
});

test.for([MINUTE_MS / 3, MINUTE_MS, undefined])(
  'from an estimate of %s ms, it ends in time on few pilots',
  (estimateMs) => {
    const { minutes, pilots, notices } = farm(30, estimateMs);
    expect([minutes > 22, minutes < 30, pilots, notices]).toEqual([true, true, 5, []]);
  },
);

test('a long queue wait is allowed for', () => {
  const { minutes, notices } = farm(30, MINUTE_MS, 12 * MINUTE_MS);
  expect([minutes < 30, notices]).toEqual([true, []]);
});

test('seeded workloads that can be on time are', () => {
  const workloads = [1, 2, 4, 5, 6, 7].map(deadlineWorkload).filter(({ isFeasible }) => isFeasible);
  expect(workloads.length).toBeGreaterThan(3);
  for (const workload of workloads) expect(byDrover(workload).nowMs).toBeLessThan(workload.deadline.dueAtMs);
});

test('each size of task keeps a pilot, however far off the deadline is', () => {
  const story = new Story({ tasks: [{ cpus: 4 }, { cpus: 4 }, { gpus: 1 }], workers: 10, policy: due(480, MINUTE_MS) });
  expect([story.accept('slurm-1'), story.accept('slurm-2'), story.wait(60)]).toEqual([
    ['submit slurm-2 of 4 CPUs'],
    [],
    [],
  ]);
});

test.for([{ gpus: 1 }, { site: 'slurm' }])(
  'a task with %j gets a pilot on the only site that can run it',
  (taskOptions) => {
    const story = new Story({
      on: ['local', 'slurm'],
      tasks: [undefined, undefined, taskOptions],
      policy: due(480, MINUTE_MS),
    });
    expect([...story.opening, ...story.deliver('local-1'), ...story.wait(1)].join()).toContain('submit slurm-2');
  },
);
