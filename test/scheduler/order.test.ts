import { expect, test } from 'vitest';
import { Story } from './story.ts';

const ONE = 'slurm-1';

function finishInOrder(story) {
  const order = [];
  for (let task; (task = story.assigned(ONE)[0]); story.finish(ONE, task)) order.push(task);
  return order;
}

test('higher priorities go first, and equal ones in input order', () => {
  const tasks = [undefined, { priority: -1 }, { priority: 5 }, { priority: 0.5 }, undefined, { priority: 5 }];
  expect(finishInOrder(Story.running({ tasks }))).toEqual([3, 6, 4, 1, 5, 2]);
});

test('a run of a higher priority takes every slot that comes free', () => {
  const story = Story.running({ tasks: 3 });
  story.open(2, 11, [null, null], { wants: { priority: 1 } });
  expect(finishInOrder(story)).toEqual([1, 11, 12, 2, 3]);
});

test('a task waits for all that it comes after, wherever they are in the input', () => {
  const story = Story.running({ slots: 4, tasks: [{ after: [2, 3] }, { after: [4] }, { after: [4] }, undefined] });
  expect(story.assigned(ONE)).toEqual([4]);
  expect(story.finish(ONE, 4)).toEqual(['t4 done', `${ONE}: run t2 t3`]);
  expect(story.finish(ONE, 3)).toEqual(['t3 done']);
  expect(story.finish(ONE, 2)).toEqual(['t2 done', `${ONE}: run t1`]);
});

test('a task of a higher priority takes the very slot that its last dependency frees', () => {
  expect(finishInOrder(Story.running({ tasks: [undefined, undefined, { after: [1], priority: 1 }] }))).toEqual([
    1, 3, 2,
  ]);
});

test('tasks that are blocked ask for no pilots', () => {
  const story = new Story({ workers: 4, tasks: [undefined, { after: [1] }, { after: [1] }] });
  expect(story.deliver(ONE)).toEqual([`${ONE}: run t1`]);
  story.finish(ONE, 1);
  expect(story.wait(0.1)).toEqual(['submit slurm-2']);
});

test("a failed task's dependants are skipped once its retries are spent, with the cause", () => {
  const tasks = [undefined, { after: [1] }, { after: [2, 4] }, undefined];
  const story = Story.running({ tasks, slots: 2, policy: { retries: 1 } });
  expect(story.finish(ONE, 1, { exit: 1 })).toEqual(['t1 failed, will run again', `${ONE}: run t1`]);
  expect(story.finish(ONE, 1, { exit: 1 })).toEqual(['t1 failed', 't2 skipped', 't3 skipped']);
  expect(story.finish(ONE, 4)).toEqual(['t4 done', 'run finished']);
  expect([story.errors[2], story.errors[3]]).toEqual([
    'it comes after "t1", which failed',
    'it comes after "t2", which was skipped because of "t1"',
  ]);
});

test('a chain of 20,000 is skipped over many turns', () => {
  const story = Story.running({
    tasks: Array.from({ length: 20_000 }, (_, index) => (index ? { after: [index] } : undefined)),
  });
  let told = story.finish(ONE, 1, { exit: 1 });
  // A turn skips only so many, so that it stays short.
  expect(told.length).toBeLessThan(10_000);
  while (story.state.runs.size > 0) told = story.tell();
  expect(told.slice(-2)).toEqual(['t20000 skipped', 'run finished']);
});

test('a cycle that is left by an input that was cut off does not hang the run', () => {
  const story = new Story({ tasks: [{ after: [2] }, { after: [1] }] });
  expect(story.opening).toEqual(['t1 skipped', 't2 skipped', 'run finished']);
});
