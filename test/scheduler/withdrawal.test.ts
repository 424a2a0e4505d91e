import { expect, test } from 'vitest';
import { Story } from './story.ts';

const [ONE, TWO] = ['slurm-1', 'slurm-2'];

/** The worker runs t2, and has t3 to t5 prefetched. */
function prefetched(options) {
  const story = Story.running({ tasks: 5, ...options });
  story.finish(ONE, 1, { seconds: 0.001 });
  expect(story.assigned(ONE)).toEqual([2, 3, 4, 5]);
  return story;
}

test('a queued task is withdrawn at once, and does not count toward a halt', () => {
  const story = Story.running({ tasks: 3, policy: { halt: { failures: 1, when: 'now' } } });
  expect(story.withdraw([2])).toEqual(['t2 skipped', 't2 unstarted']);
  expect(story.errors[2]).toBe('it was cancelled');
  expect(story.finish(ONE, 1)).toEqual(['t1 done', 'slurm-1: run t3']);
  expect(story.finish(ONE, 3)).toEqual(['t3 done', 'run finished']);
});

test('a task that has started, waits for a retry or has its outcome is not withdrawn', () => {
  const story = Story.running({ tasks: 4, policy: { retries: 1, retryDelayMs: 5000 } });
  story.finish(ONE, 1);
  story.finish(ONE, 2, { exit: 1 });
  story.start(ONE, 3);
  expect(story.withdraw([1, 2, 3])).toEqual(['t1 refused', 't2 refused', 't3 refused']);
});

test("a worker's next word of a task decides whether it is withdrawn", () => {
  const story = prefetched();
  expect(story.withdraw([2, 3, 4])).toEqual(['slurm-1: withdraw t2 t3 t4']);
  expect(story.withdraw([4])).toEqual([]);
  expect(story.finish(ONE, 2, { seconds: 0.001 })).toEqual(['t2 done', 't2 refused']);
  expect(story.start(ONE, 3)).toEqual(['t3 refused']);
  expect(story.giveBack(ONE, [4])).toEqual(['t4 skipped', 't4 unstarted']);
  expect(story.assigned(ONE)).toEqual([3, 5]);
});

test('a task whose worker goes away is not withdrawn, even if it comes back unstarted', () => {
  const story = prefetched();
  story.withdraw([4]);
  expect(story.disconnect(ONE)).toEqual(['t4 refused']);
  expect(story.withdraw([5])).toEqual(['t5 refused']);
  story.join(ONE, [2, 3, 4, 5]);
  expect(story.giveBack(ONE, [4])).toEqual(['slurm-1: run t4']);
});

test('the tasks that come after a withdrawn one are skipped', () => {
  const story = new Story({ tasks: [{}, { after: [1] }] });
  expect(story.withdraw([1])).toEqual(['t1 skipped', 't2 skipped', 't1 unstarted', 'run finished']);
  expect(story.errors[2]).toBe('it comes after "t1", which was skipped');
});

test('pilots that only the withdrawn tasks needed are cancelled', () => {
  const story = new Story({ tasks: 3, workers: 3 });
  for (const pilot of [ONE, TWO, 'slurm-3']) story.accept(pilot);
  story.withdraw([2, 3]);
  story.wait(0.1);
  expect(story.state.sites.get('slurm').wanted).toBe(1);
  expect(story.wait(60).join()).toMatch(/cancel slurm-\d slurm-\d/);
});

test('a kill goes only to an attempt that is known to have started, and its task is not tried again', () => {
  const story = prefetched({ policy: { retries: 0 } });
  expect(story.withdraw([2, 3], true)).toEqual(['slurm-1: withdraw t2 t3']);
  expect(story.giveBack(ONE, [3])).toEqual(['t3 skipped', 't3 unstarted']);
  expect(story.start(ONE, 2)).toEqual(['slurm-1: kill t2']);
  expect(story.finish(ONE, 2, { interrupted: true })).toEqual([
    't2 interrupted, will run again',
    't2 skipped',
    't2 killed',
  ]);
});

test('a task that succeeds before it is killed keeps its result', () => {
  const story = Story.running({ tasks: 1 });
  story.start(ONE, 1);
  expect(story.withdraw([1], true)).toEqual(['slurm-1: kill t1']);
  expect(story.finish(ONE, 1)).toEqual(['t1 done', 't1 refused', 'run finished']);
});

test('a kill takes a task out of its retry delay, and does not wait for a worker that is away', () => {
  const story = Story.running({ tasks: 3, policy: { retries: 1, retryDelayMs: 5000 } });
  story.finish(ONE, 1, { exit: 1 });
  story.start(ONE, 2);
  story.disconnect(ONE);
  expect(story.withdraw([1, 2], true)).toEqual([
    't1 skipped',
    't2 lost, will run again',
    't2 skipped',
    't1 killed',
    't2 killed',
  ]);
  expect(story.join(ONE, [2])).toEqual(['slurm-1: kill t2', 'slurm-1: run t3']);
});
