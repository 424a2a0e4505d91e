import { expect, test } from 'vitest';
import { Story } from './story.ts';

const [ONE, TWO, THREE] = ['slurm-1', 'slurm-2', 'slurm-3'];
const saying = (words) => expect.stringContaining(words);

test('slow tasks go out one at a time, and a repeated outcome is dropped', () => {
  const story = Story.running({ tasks: 2 });
  expect(story.finish(ONE, 1)).toEqual(['t1 done', 'slurm-1: run t2']);
  expect(story.finish(ONE, 1, { exit: 1 })).toEqual([]);
  expect(story.finish(ONE, 2)).toEqual(['t2 done', 'run finished']);
});

test('fast tasks go out in a batch, and are taken back for a slot that idles', () => {
  const story = Story.running({ tasks: 7, workers: 2 });
  expect(story.finish(ONE, 1, { seconds: 0.001 })).toEqual(['t1 done', 'slurm-1: run t3', 'slurm-1: run t4 t5 t6 t7']);
  expect(story.finish(TWO, 2, { seconds: 0.001 })).toEqual(['t2 done', 'slurm-1: give back 2']);
  expect(story.giveBack(ONE, [6, 7])).toContain('slurm-2: run t6');
});

test('a retry waits for its delay, and says so', () => {
  const story = Story.running({ policy: { retries: 1, retryDelayMs: 5000 } });
  expect(story.finish(ONE, 1, { exit: 1 })).toEqual(['t1 failed, will run again']);
  expect(story.waitingFor).toBe('the retry delay (5s)');
  expect(story.wait(4.9)).toEqual([]);
  expect(story.wait(0.1)).toEqual(['slurm-1: run t1']);
  expect(story.finish(ONE, 1, { exit: 1 })).toEqual(['t1 failed', 'run finished']);
});

test('an interrupted task goes to the front at no cost, even if it exited 0', () => {
  const story = Story.running({ tasks: 2 });
  expect(story.finish(ONE, 1, { interrupted: true })).toEqual(['t1 interrupted, will run again', 'slurm-1: run t1']);
});

test.for([
  [1, []],
  [0, ['t1 done', 'slurm-2: kill t1']],
])('from a worker that was given up, exit %d leads to %j', ([exit, effects]) => {
  const story = Story.running({ tasks: 2, workers: 2 });
  story.finish(TWO, 2);
  expect(story.disconnect(ONE, true)).toEqual([
    't1 lost, will run again',
    'slurm-2: run t1',
    'cancel slurm-1',
    saying('lost worker'),
  ]);
  expect(story.finish(ONE, 1, { exit })).toEqual(effects);
  expect(story.finish(TWO, 1)).toEqual([exit ? 't1 done' : 't1 superseded', 'run finished']);
});

test('a task that is lost twice runs alone, and fails if that worker vanishes too', () => {
  const story = Story.running({ tasks: 2, slots: 2 });
  story.vanish(ONE);
  story.accept(TWO);
  expect(story.join(TWO)).toEqual(['slurm-2: run t1 t2']);
  story.vanish(TWO);
  story.accept(THREE);
  expect(story.join(THREE)).toEqual(['slurm-3: run t1']);
  expect(story.finish(THREE, 1)).toEqual(['t1 done', 'slurm-3: run t2']);
  expect(story.vanish(THREE)).toEqual(['t2 failed', saying('lost worker'), 'run finished']);
});

test('pre-emption makes no suspects, however often it comes', () => {
  const story = Story.running({ tasks: 2, slots: 2 });
  for (let pilot = 1; pilot < 6; pilot++) {
    story.vanish(`slurm-${pilot}`, true);
    story.accept(`slurm-${pilot + 1}`);
    expect(story.join(`slurm-${pilot + 1}`)).toEqual([`slurm-${pilot + 1}: run t1 t2`]);
  }
});

test('a worker that dials again keeps what it has, and is sent what it missed', () => {
  const story = Story.running({ tasks: 2, slots: 2 });
  expect(story.disconnect(ONE)).toEqual([]);
  expect(story.waitingFor).toBe('1 worker to reconnect (up to 1m)');
  expect(story.join(ONE, [1])).toEqual(['t2 lost, will run again', 'slurm-1: run t2']);
});

test('a broken node is set aside before it eats the queue', () => {
  const story = Story.running({ tasks: 100, workers: 2, policy: { retries: 1 } });
  const failed = [];
  for (let task; (task = story.assigned(ONE)[0]); failed.push(task))
    story.finish(ONE, task, { exit: 1, seconds: 0.001 });
  expect(failed).toEqual([1, 3, 4]);
  const effects = [2, 4, 3, 1].flatMap((task) => story.finish(TWO, task));
  expect(effects).toContainEqual(saying('worker slurm-1 on node is set aside'));
  expect(story.wait(0.1)).toEqual(['slurm-1: stop, it was drained']);
});

test('a worker is not blamed for tasks that fail everywhere', () => {
  const story = Story.running({ tasks: 12, workers: 2, policy: { retries: 1 } });
  const effects = [];
  while (story.state.runs.size > 0 && effects.length < 200) {
    for (const worker of [ONE, TWO])
      for (const task of story.assigned(worker)) effects.push(...story.finish(worker, task, { exit: 1 }));
    effects.push('turn');
  }
  expect(effects.filter((line) => line.endsWith(' failed'))).toHaveLength(12);
  expect(effects).not.toContainEqual(saying('set aside'));
});

test('near its walltime a worker takes only what fits, and is replaced', () => {
  const story = Story.running({ tasks: 3, walltimeMs: 100_000 });
  story.wait(40);
  expect(story.finish(ONE, 1, { seconds: 40 })).toEqual(['t1 done', 'slurm-1: run t2']);
  story.wait(40);
  expect(story.finish(ONE, 2, { seconds: 40 })).toEqual(['t2 done']);
  expect(story.wait(0.1)).toEqual(['slurm-1: stop, it was drained']);
  expect(story.vanish(ONE)).toEqual(['submit slurm-2']);
});

test('a task that walltime cuts short gets a new pilot, and fails only if a whole one is too short', () => {
  const story = Story.running({ tasks: 2, walltimeMs: 100_000 });
  story.wait(20);
  story.finish(ONE, 1, { seconds: 20 });
  expect(story.wait(70)).toEqual(['slurm-1: stop, its pilot reached its walltime']);
  expect(story.finish(ONE, 2, { interrupted: true, seconds: 70 })).toEqual(['t2 interrupted, will run again']);
  story.vanish(ONE);
  story.accept(TWO);
  expect(story.join(TWO)).toEqual(['slurm-2: run t2']);
  story.wait(90);
  expect(story.finish(TWO, 2, { interrupted: true, seconds: 90 })).toEqual(['t2 failed', 'run finished']);
});

test('workers that all fail do not wait for each other', () => {
  const story = Story.running({ tasks: 9, workers: 2, slots: 4, policy: { retries: 1, retryDelayMs: 60_000 } });
  const effects = [ONE, TWO].flatMap((worker) =>
    story.assigned(worker).flatMap((task) => story.finish(worker, task, { exit: 1 })),
  );
  expect(effects).toContainEqual(saying('run t9'));
});

test.for([
  [false, 6],
  [true, 20],
])('a task whose worker is always signalled (the site owning up: %s) gets %d pilots of 20', ([expected, pilots]) => {
  const story = Story.running({});
  let used = 1;
  for (; used < 20; used++) {
    story.tell({ kind: 'workerLeaving', worker: `slurm-${used}`, reason: 'SIGTERM' });
    if (story.finish(`slurm-${used}`, 1, { interrupted: true }).includes('t1 failed')) break;
    story.vanish(`slurm-${used}`, expected);
    story.accept(`slurm-${used + 1}`);
    story.join(`slurm-${used + 1}`);
  }
  expect(used).toBe(pilots);
});
