// Several sites, fallbacks, SSH hosts, arrays and pilots of several nodes.
import { expect, test } from 'vitest';
import { Story } from './story.ts';

const DEAD = { kind: 'ended', reason: 'ssh exited', detail: 'refused', expected: false };
const FALLING = 'say: falling back on local: slurm has started no pilot in 2m';

test('sites in use at once each get pilots, up to their own caps', () => {
  const sites = { a: { type: 'slurm', workers: 1 }, b: { type: 'lsf', workers: 2 } };
  const story = new Story({ tasks: 9, on: ['a', 'b'], sites, workers: undefined });
  expect([story.opening, story.accept('a-1'), story.accept('b-2'), story.accept('b-3')]).toEqual([
    ['submit a-1', 'submit b-2'],
    [],
    ['submit b-3'],
    [],
  ]);
});

test('a fallback takes over from a queue that stays, and hands back when it delivers', () => {
  const story = new Story({ tasks: 3, fallback: ['local'] });
  story.accept('slurm-1');
  expect(story.wait(119)).toEqual([]);
  expect(story.wait(2)).toEqual(['submit local-2', FALLING]);
  story.accept('local-2');
  expect(story.join('local-2')).toEqual(['local-2: run t1']);
  expect(story.join('slurm-1')).toEqual([
    'slurm-1: run t2',
    'local-2: give back 1',
    'say: slurm has started a pilot, so work returns to it',
  ]);
  expect([...story.finish('local-2', 1), ...story.wait(0.1)]).toEqual(['t1 done', 'local-2: stop, it was drained']);
  expect(story.finish('slurm-1', 2)).toEqual(['t2 done', 'slurm-1: run t3']);
});

test('queued pilots are cancelled once the fallback holds all that is left', () => {
  const story = new Story({ tasks: 1, fallback: ['local'] });
  story.accept('slurm-1');
  story.wait(121);
  story.accept('local-2');
  story.join('local-2');
  expect(story.wait(31)).toEqual(['cancel slurm-1']);
});

test('a site that delivers some pilots is stood in for only by as many slots as it lacks', () => {
  const sites = { a: { type: 'slurm', workers: 2, fallback: ['b'] }, b: { type: 'lsf', workers: 4 } };
  const story = new Story({ tasks: 99, on: ['a'], sites, workers: undefined });
  for (const pilot of ['a-1', 'a-2']) story.accept(pilot);
  story.join('a-1');
  expect(story.wait(121)).toContain('submit b-3');
  expect([...story.accept('b-3'), ...story.wait(60)]).toEqual([]);
});

test('a chain is followed at once past sites that fail, and the first is still tried now and then', () => {
  const story = new Story({ tasks: 2, fallback: ['ssh:a', 'local'] });
  expect(story.answer('slurm-1', 'invalid', 'no')).toContain('submit ssh-2 on a');
  story.accept('ssh-2');
  expect(story.list('ssh-2', DEAD)).toContain('submit local-3');
  story.accept('local-3');
  story.join('local-3');
  expect(story.wait(9)).toContain('submit slurm-5');
});

test('a dead SSH host is tried less and less often, and does not hold up the others', () => {
  const story = new Story({ tasks: 9, on: ['ssh:a,b'], workers: undefined });
  expect([story.opening, story.accept('ssh-1')]).toEqual([['submit ssh-1 on a'], ['submit ssh-2 on b']]);
  story.accept('ssh-2');
  story.join('ssh-2');
  expect(story.list('ssh-1', DEAD)).toEqual([expect.stringMatching(/^say: going on without a for now/)]);
  for (let pilot = 3; pilot < 9; pilot++) {
    expect(story.wait(2 ** (pilot - 3))).toEqual([`submit ssh-${pilot} on a`]);
    story.accept(`ssh-${pilot}`);
    expect(story.list(`ssh-${pilot}`, DEAD)).toEqual([]);
  }
  expect(story.vanish('ssh-2')).toContain('submit ssh-9 on b');
});

test('with one worker allowed, every host is tried before the run is given up', () => {
  const story = new Story({ on: ['ssh:a,b,c,d,e,f'] });
  const tried = [1, 2, 3, 4, 5].map(
    (pilot) => [...story.accept(`ssh-${pilot}`), ...story.list(`ssh-${pilot}`, DEAD)][0],
  );
  expect(tried.at(-1)).toBe('submit ssh-6 on f');
});

test('an array that is over a limit is halved, and one that is refused gives way to single jobs', () => {
  const story = new Story({ tasks: 99, workers: 12 });
  const countPilots = ([line]) => line.split(' ').length - 1;
  expect(
    [story.opening, story.answer('slurm-1', 'limit', ''), story.answer('slurm-2', 'invalid', '')].map(countPilots),
  ).toEqual([12, 6, 1]);
});

test('a pilot of two nodes outlives one of its workers, and is released only when both are idle', () => {
  const story = new Story({ tasks: 3, nodes: 2 });
  story.accept('slurm-1');
  expect([story.join('slurm-1.a'), story.join('slurm-1.b')]).toEqual([['slurm-1.a: run t1'], ['slurm-1.b: run t2']]);
  story.finish('slurm-1.a', 1);
  story.finish('slurm-1.a', 3);
  expect(story.wait(60)).toEqual([]);
  expect(story.disconnect('slurm-1.b', true)).toEqual([
    't2 lost, will run again',
    'slurm-1.a: run t2',
    expect.stringMatching(/^say: lost worker/),
  ]);
});

test('a worker is given no more than its share of tasks, however fast they are', () => {
  const story = Story.running({ tasks: 9, slots: 2, tasksPerWorker: 3 });
  expect(story.finish('slurm-1', 1, { seconds: 0.001 })).toEqual(['t1 done', 'slurm-1: run t3']);
  const rest = [story.finish('slurm-1', 2), story.finish('slurm-1', 3), story.wait(0.1)];
  expect(rest.flat()).toEqual(['t2 done', 't3 done', 'slurm-1: stop, it had run its share of tasks']);
});

test("the time left that a worker's batch system states outranks a longer walltime", () => {
  const story = new Story({});
  story.accept('slurm-1');
  story.join('slurm-1', [], 100_000);
  expect([story.wait(69), story.wait(2)]).toEqual([[], ['slurm-1: stop, its pilot reached its walltime']]);
});

test('a site that is too short for a task is not asked for pilots again and again', () => {
  const sites = { long: { type: 'slurm', walltimeMs: 86_400_000 }, short: { type: 'lsf', walltimeMs: 600_000 } };
  const story = new Story({ on: ['long', 'short'], sites });
  for (const pilot of ['long-1', 'short-2']) story.accept(pilot);
  story.join('short-2');
  story.wait(571);
  story.finish('short-2', 1, { interrupted: true, seconds: 570 });
  expect([...story.vanish('short-2', true), ...story.wait(600)]).toEqual([]);
});

test('a site whose pilots are all finishing their last tasks has not stalled', () => {
  const story = Story.running({ tasks: 9, workers: 2, tasksPerWorker: 1, fallback: ['local'] });
  expect(story.wait(125)).toEqual([]);
});

test('a host that is listed twice is one host, and sites never share a name', () => {
  const sites = { ssh: { type: 'ssh', hosts: ['b', 'b'] } };
  const { state } = new Story({ on: ['ssh:a'], fallback: ['ssh'], sites });
  expect([...state.sites].map(([name, { targets }]) => [name, targets.length])).toEqual([
    ['ssh2', 1],
    ['ssh', 1],
  ]);
});

test("an allocation's walltime does not start again with each pilot", () => {
  const story = new Story({ tasks: 9, on: ['allocation'], walltimeMs: 100_000 });
  story.accept('allocation-1');
  story.join('allocation-1');
  story.wait(50);
  story.vanish('allocation-1');
  story.accept('allocation-2');
  story.join('allocation-2');
  expect(story.wait(41)).toContain('allocation-2: stop, its pilot reached its walltime');
});
