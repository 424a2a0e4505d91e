import { expect, test } from 'vitest';
import { Story } from './story.ts';

const [ONE, TWO] = ['slurm-1', 'slurm-2'];

/** The worker runs t2, and has t3 to t5 prefetched. */
function prefetched(options) {
  const story = Story.running({ tasks: 5, ...options });
  story.finish(ONE, 1, { seconds: 0.001 });
  story.start(ONE, 2);
  expect(story.assigned(ONE)).toEqual([2, 3, 4, 5]);
  return story;
}

test('a paused run takes back what has not started, lets the rest finish, and goes on where it was', () => {
  const story = prefetched();
  expect(story.setPolicy({ isPaused: true })).toEqual(['slurm-1: withdraw t3 t4 t5']);
  expect(story.giveBack(ONE, [3, 4, 5])).toEqual([]);
  expect(story.finish(ONE, 2)).toEqual(['t2 done']);
  expect(story.waitingFor).toBe('the run to be resumed');
  expect(story.setPolicy({ isPaused: false })).toEqual(['slurm-1: run t3']);
});

test('a paused run releases its pilot after the idle timeout, and asks for another when it is resumed', () => {
  const story = Story.running({ tasks: 2, idleTimeoutMs: 5000 });
  story.start(ONE, 1);
  story.setPolicy({ isPaused: true });
  story.finish(ONE, 1);
  expect(story.wait(4)).toEqual([]);
  expect(story.wait(2)).toEqual(['slurm-1: stop, it was idle']);
  story.vanish(ONE, true);
  expect(story.wait(10)).toEqual([]);
  expect([...story.setPolicy({ isPaused: false }), ...story.wait(3)]).toEqual(['submit slurm-2']);
});

test('a worker that was away at the pause is asked for its prefetched tasks when it is back', () => {
  const story = prefetched();
  story.disconnect(ONE);
  expect(story.setPolicy({ isPaused: true })).toEqual([]);
  expect(story.join(ONE, [2, 3, 4, 5])).toEqual(['slurm-1: withdraw t3 t4 t5']);
});

test('more retries and a shorter delay hold for a task that is under way', () => {
  const story = Story.running({ tasks: 1 });
  story.setPolicy({ retries: 1, retryDelayMs: 60_000 });
  expect(story.finish(ONE, 1, { exit: 1 })).toEqual(['t1 failed, will run again']);
  expect(story.setPolicy({ retryDelayMs: 0 })).toEqual(['slurm-1: run t1']);
});

test('a change of options does not make a run forget that its tasks ask for GPUs', () => {
  const story = new Story({ tasks: [{ gpus: 1 }] });
  story.setPolicy({ retries: 1 });
  expect(story.state.runs.get(1).declaresGpus).toBe(true);
});

test('a lower cap drains a pilot, which goes when its task has ended', () => {
  const story = Story.running({ tasks: 4, workers: 2 });
  expect(story.setSites({ workers: 1 })).toEqual(['slurm-2: give back 1']);
  expect(story.finish(TWO, 2)).toEqual(['t2 done']);
  expect(story.wait(0.1).join()).toMatch(/^slurm-2: stop/);
  expect(story.finish(ONE, 1)).toEqual(['t1 done', 'slurm-1: run t3']);
});

test('a higher cap asks for more pilots', () => {
  const story = Story.running({ tasks: 4 });
  expect([...story.setSites({ workers: 2 }), ...story.wait(3)]).toEqual(['submit slurm-2']);
});

test('another walltime replaces a queued pilot, and leaves a working one alone', () => {
  const story = new Story({ tasks: 4, workers: 2 });
  for (const pilot of [ONE, TWO]) story.accept(pilot);
  story.join(ONE);
  expect(story.setSites({ walltimeMs: 7_200_000 })).toEqual(['cancel slurm-2']);
  expect(story.finish(ONE, 1)).toEqual(['t1 done', 'slurm-1: run t2']);
});

test('a local worker gives back its prefetched tasks before it gets more slots', () => {
  const story = new Story({ tasks: 5, on: ['local'] });
  story.accept('local-1');
  story.join('local-1');
  story.finish('local-1', 1, { seconds: 0.001 });
  expect(story.setSites({ slots: { perCpu: 0, plus: 2 } })).toEqual(['local-1: give back 3', 'local-1: resize to 2']);
});

test('an unloaded task is stopped, its success does not count, and it runs again when it is loaded', () => {
  const story = prefetched();
  expect(story.unload([2, 3])).toEqual(['slurm-1: withdraw t3', 'slurm-1: kill t2']);
  story.giveBack(ONE, [3]);
  expect(story.finish(ONE, 2)).toEqual(['t2 cancelled']);
  story.finish(ONE, 4);
  expect(story.finish(ONE, 5)).toEqual(['t5 done']);
  expect(story.reload([2])).toEqual(['slurm-1: run t2']);
  expect(story.finish(ONE, 2)).toEqual(['t2 done', 'run finished']);
});

test('an unloaded task that starts before its worker hears of that is killed', () => {
  const story = Story.running({ tasks: 1 });
  expect(story.unload([1])).toEqual(['slurm-1: withdraw t1']);
  expect(story.start(ONE, 1)).toEqual(['slurm-1: kill t1']);
});

test('unloading keeps a task that waits out its delay, and drops those that only wait', () => {
  const story = Story.running({ tasks: 3, policy: { retries: 1, retryDelayMs: 5000 } });
  story.finish(ONE, 1, { exit: 1 });
  story.unload([]);
  expect([...story.state.runs.get(1).tasks.keys()]).toEqual([1, 2]);
});
