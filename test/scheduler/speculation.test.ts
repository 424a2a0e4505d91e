import { expect, test } from 'vitest';
import { stragglers, uneven } from '../support/workloads.ts';
import { Story } from './story.ts';

const [ONE, TWO, THREE] = ['slurm-1', 'slurm-2', 'slurm-3'];

/** Task 1 goes on, while the others end after ten seconds. */
function straggling(options = {}) {
  const story = Story.running({ tasks: 3, workers: 3, policy: { speculate: true }, ...options });
  story.start(ONE, 1);
  story.nowMs += 10_000;
  story.finish(TWO, 2);
  story.finish(THREE, 3);
  return story;
}

test('a task is repeated once it is behind, the first success wins, and the loser is killed', () => {
  const story = straggling();
  expect([story.wait(4.9), story.wait(0.1)]).toEqual([[], [`${TWO}: run t1`]]);
  expect(story.finish(TWO, 1)).toEqual(['t1 done', `${ONE}: kill t1`]);
  // Even if it succeeds before it hears of that.
  expect(story.finish(ONE, 1)).toEqual(['t1 superseded', 'run finished']);
});

test('it is repeated twice at most, and again only when the copy is behind too', () => {
  const story = straggling();
  story.wait(5);
  story.start(TWO, 1);
  expect([story.wait(14.9), story.wait(0.1)]).toEqual([[], [`${THREE}: run t1`]]);
  story.start(THREE, 1);
  story.finish(TWO, 1, { interrupted: true });
  expect(story.wait(25)).toEqual([]);
});

test('a copy that fails does not end the task', () => {
  const story = straggling();
  story.wait(5);
  expect(story.finish(TWO, 1, { exit: 1 })).toEqual(['t1 failed, will run again']);
  expect(story.wait(20)).toEqual([]);
  expect(story.finish(ONE, 1)).toEqual(['t1 done', 'run finished']);
});

test('a loser whose worker hangs does not hold up the end', () => {
  const story = straggling();
  story.wait(5);
  story.finish(TWO, 1);
  expect(story.wait(3)).toEqual(['t1 lost', 'run finished']);
});

test('a copy goes to another worker if one has room', () => {
  const story = Story.running({ tasks: 4, workers: 2, slots: 2, policy: { speculate: true } });
  story.start(ONE, 1);
  for (const [worker, task] of [
    [ONE, 2],
    [TWO, 3],
    [TWO, 4],
  ])
    story.finish(worker, task, { seconds: 1 });
  expect(story.wait(2)).toEqual([`${TWO}: run t1`]);
});

test('an idle pilot is kept for a task that may yet fall behind, and the others go', () => {
  const story = straggling({ idleTimeoutMs: 1000 });
  expect(story.wait(5)).toEqual([`${THREE}: stop, it was idle`, `${TWO}: run t1`]);
});

test('nothing is repeated unless it is asked for', () => {
  expect(straggling({ policy: {} }).wait(20)).toEqual([]);
});

test.for([1, 10])('with slow workers of %i slots, it halves the virtual time for few more attempts', (slots) => {
  const [plain, repeated] = [stragglers(false, slots), stragglers(true, slots)];
  expect(repeated.nowMs).toBeLessThan(plain.nowMs / 2);
  expect(repeated.attempts).toBeLessThan(plain.attempts * 1.15);
});

test('uneven tasks take no more virtual time than by greedy dispatch', () => {
  const { ms, greedyMs } = uneven(100, 7);
  expect(ms).toBeLessThan(1.05 * greedyMs);
});

/** The first worker fails three tasks, which the second then does. */
function broken(hosts, options = {}) {
  const story = new Story({ tasks: 20, workers: 2, policy: { retries: 1 }, ...options });
  const [bad, good] = options.on ? ['ssh-1', 'ssh-2'] : [ONE, TWO];
  story.deliver(bad, { host: hosts[0] });
  story.deliver(good, { host: hosts[1] });
  for (let count = 0; count < 3; count++) story.finish(bad, story.assigned(bad)[0], { exit: 1 });
  const told = [1, 2, 3, 4].flatMap(() => story.finish(good, story.assigned(good)[0]));
  return { story, told: told.filter((line) => line.startsWith('say')) };
}

test('a node that fails what others do is set aside, and later pilots keep off it', () => {
  const { story, told } = broken(['n1', 'n2']);
  expect(told).toEqual([`say: node n1 is set aside: its worker ${ONE} failed 3 tasks that succeeded elsewhere`]);
  story.wait(1);
  expect(story.vanish(ONE)).toEqual([`submit ${THREE} but not on n1`]);
  expect(story.deliver(THREE, { host: 'n1' })).toEqual([`${THREE}: stop, it was drained`]);
});

test('if they succeed on the same node, only the worker is', () => {
  const { story, told } = broken(['n1', 'n1']);
  expect(told).toEqual([`say: worker ${ONE} on n1 is set aside: it failed 3 tasks that succeeded elsewhere`]);
  story.wait(1);
  expect(story.vanish(ONE)).toEqual([`submit ${THREE}`]);
});

test('an SSH host that is set aside gets no new worker', () => {
  const { story } = broken(['n1', 'n2'], { on: ['ssh:n1,n2'] });
  story.wait(1);
  expect([story.vanish('ssh-1'), story.wait(600)]).toEqual([[], []]);
});

test('a copy and its original cost one retry between them', () => {
  const story = straggling({ policy: { speculate: true, retries: 1 } });
  story.wait(5);
  story.finish(ONE, 1, { exit: 1 });
  expect(story.finish(TWO, 1, { exit: 1 })).toEqual(['t1 failed, will run again', expect.stringContaining('run t1')]);
});

test('a worker that breaks after a success does not get its own retries, and is set aside', () => {
  const story = Story.running({ tasks: 20, workers: 2, policy: { retries: 1 } });
  story.finish(ONE, 1);
  const told = [1, 2, 3].flatMap(() => story.finish(ONE, story.assigned(ONE)[0], { exit: 1 }));
  told.push(...[1, 2, 3, 4].flatMap(() => story.finish(TWO, story.assigned(TWO)[0])));
  expect(told.filter((line) => /failed$|say/.test(line))).toEqual([expect.stringContaining('is set aside')]);
});
