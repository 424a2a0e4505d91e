import { expect, test } from 'vitest';
import { GIB, Story } from './story.ts';

const [ONE, TWO] = ['slurm-1', 'slurm-2'];
const LOCAL = 'local-1';
const many = (count) => Array.from({ length: count });
const INVALID = 'sbatch: error: Batch job submission failed: Requested node configuration is not available';

/** One worker of 4 CPUs, 16 GiB and 2 GPUs. */
function local(tasks, options = {}) {
  const story = new Story({ on: ['local'], slots: 0, grant: { slots: 4, cpus: 4, gpus: 2 }, tasks, ...options });
  story.deliver(LOCAL);
  return story;
}

test.for([
  [{ cpus: 2 }, [1, 2]],
  [{ cpus: 1.5 }, [1, 2]],
  [{ memory: [5 * GIB] }, [1, 2, 3]],
  [{ gpus: 1 }, [1, 2]],
  [{ cpus: 4, gpus: 2 }, [1]],
])('tasks that each request %j fill a worker with %j', ([request, assigned]) => {
  const story = local(6, { policy: { wants: request } });
  expect(story.assigned(LOCAL)).toEqual(assigned);
  expect(story.finish(LOCAL, 1, { seconds: 0.001 })).toEqual(['t1 done', `${LOCAL}: run t${assigned.length + 1}`]);
});

test('small tasks do not starve a big one', () => {
  const story = local([...many(4), { cpus: 4 }, ...many(100)]);
  // Each slot that comes free is reserved for it.
  expect([1, 2, 3].flatMap((task) => story.finish(LOCAL, task))).toEqual(['t1 done', 't2 done', 't3 done']);
  expect(story.finish(LOCAL, 4)).toEqual(['t4 done', `${LOCAL}: run t5`]);
  expect(story.finish(LOCAL, 5)).toEqual(['t5 done', `${LOCAL}: run t6 t7 t8 t9`]);
});

test('later tasks backfill only what the waiting one will not need', () => {
  const story = local([{ gpus: 2 }, { gpus: 2, cpus: 2 }, ...many(100)]);
  expect(story.assigned(LOCAL)).toEqual([1, 3, 4]);
  expect(story.finish(LOCAL, 3)).toEqual(['t3 done', `${LOCAL}: run t5`]);
  expect(story.finish(LOCAL, 1)).toEqual(['t1 done', `${LOCAL}: run t2`]);
});

test('one big task keeps one worker, and the others go on', () => {
  const story = new Story({ workers: 2, slots: 2, cpus: 2, tasks: [...many(4), { cpus: 2 }, ...many(9)] });
  for (const pilot of [ONE, TWO]) story.deliver(pilot);
  const [first, second] = [story.assigned(ONE), story.assigned(TWO)];
  expect(story.finish(ONE, first[0])).toEqual([`t${first[0]} done`]);
  expect(story.finish(TWO, second[0])).toEqual([`t${second[0]} done`, `${TWO}: run t6`]);
  expect(story.finish(ONE, first[1])).toEqual([`t${first[1]} done`, `${ONE}: run t5`]);
});

test("a stream of another run's fast tasks does not starve it either", () => {
  const story = local(100_000);
  story.finish(LOCAL, 1, { seconds: 0.1 });
  const queued = story.assigned(LOCAL);
  expect(queued.length).toBeGreaterThan(4);
  story.open(2, 200_001, [null], { wants: { cpus: 4 } });
  const told = queued.flatMap((task) => story.finish(LOCAL, task, { seconds: 0.1 }));
  expect(told.filter((line) => line.includes('run'))).toEqual([`${LOCAL}: run t200001`]);
});

test('a task that no site can hold fails at once, and the others run', () => {
  const story = local([{ cpus: 64 }, { memory: [17 * GIB] }, { memory: [16 * GIB] }, { site: 'moon' }]);
  expect(story.assigned(LOCAL)).toEqual([3]);
  expect(story.errors).toEqual({
    1: 'no site can hold it: it needs 64 CPUs, and a worker on local has 4 CPUs, 16 GiB, 2 GPUs',
    2: 'no site can hold it: it needs 1 CPU, 17 GiB, and a worker on local has 4 CPUs, 16 GiB, 2 GPUs',
    4: 'no site can hold it: it is for "moon", and the sites in use are local',
  });
});

test('every SSH host is tried before a task is found too large', () => {
  const story = new Story({ on: ['ssh:a,b'], workers: 2, tasks: [{ gpus: 1 }] });
  expect(story.deliver('ssh-1')).toEqual(['submit ssh-2 on b']);
  expect(story.deliver('ssh-2', { gpus: 1 })).toEqual(['ssh-2: run t1']);
});

test("a pilot asks for its slots' worth of the tasks that wait, and each size gets pilots", () => {
  const story = new Story({ workers: 3, slots: 2, tasks: [...many(50), { gpus: 1, memory: [8 * GIB] }] });
  expect(story.opening).toEqual([`submit ${ONE} of 1 CPU, 16 GiB, 2 GPUs`]);
  // The task that it was sized for goes first, although it comes last.
  expect(story.deliver(ONE)).toEqual([`submit ${TWO}`, `${ONE}: run t51 t1`]);
});

test('a size that the site refuses is halved, and only then do its tasks fail', () => {
  const story = new Story({ slots: 4, tasks: [{ cpus: 12 }, { cpus: 100 }] });
  expect(story.opening).toEqual([`submit ${ONE} of 400 CPUs`]);
  expect([1, 2, 3, 4, 5].map((pilot) => story.answer(`slurm-${pilot}`, 'invalid', INVALID))).toEqual([
    ['submit slurm-2 of 200 CPUs'],
    ['submit slurm-3 of 100 CPUs'],
    ['t2 failed', 'submit slurm-4 of 48 CPUs'],
    ['submit slurm-5 of 24 CPUs'],
    ['submit slurm-6 of 12 CPUs'],
  ]);
  expect(story.errors[2]).toBe(`no site can hold it: it needs 100 CPUs, and slurm said: ${INVALID}`);
  expect(story.deliver('slurm-6')).toEqual(['slurm-6: run t1']);
});

test("a refusal that is not about size is the site's, and fails no task", () => {
  const story = new Story({ tasks: [{ cpus: 2 }] });
  expect(story.answer(ONE, 'invalid', 'Invalid account or account/partition combination')[0]).toMatch(/^run stuck/);
});

test('a pilot that is grant less than it asked for is not asked for again', () => {
  const story = new Story({ tasks: [{ memory: [8 * GIB] }] });
  expect(story.deliver(ONE, { memoryBytes: GIB })).toEqual(['t1 failed', 'run finished']);
  expect(story.errors[1]).toContain('asked for 1 CPU, 8 GiB got 1 CPU, 1 GiB');
});

test('memory grows on a retry, and a pilot that is too small for that gives way', () => {
  const story = new Story({ policy: { wants: { memory: [4 * GIB, 32 * GIB] } } });
  story.deliver(ONE);
  expect(story.finish(ONE, 1, { exit: 137 })).toEqual(['t1 failed, will run again']);
  expect(story.wait(0.1)).toEqual([`${ONE}: stop, it was too small for the waiting tasks`]);
  expect(story.vanish(ONE)).toEqual([`submit ${TWO} of 1 CPU, 32 GiB`]);
  story.deliver(TWO);
  expect(story.finish(TWO, 1, { exit: 137 })).toEqual(['t1 failed', 'run finished']);
});

test('a task that is for a fallback site starts a worker there at once', () => {
  const story = new Story({ fallback: ['local'], tasks: [{ site: 'local' }, undefined] });
  expect(story.opening).toEqual([`submit ${ONE}`, 'submit local-2']);
  expect(story.deliver(ONE)).toEqual([`${ONE}: run t2`]);
});

test('a run is stuck when the site that its last tasks are for has failed', () => {
  const story = new Story({ on: ['slurm', 'local'], tasks: [{ site: 'slurm' }] });
  expect(story.answer(ONE, 'invalid', 'no such partition').at(-1)).toMatch(/^run stuck: slurm refused/);
});

test('at the cap, a host that is too small gives way to one that has not been tried', () => {
  const story = new Story({ on: ['ssh:a,b'], workers: 1, tasks: [{ gpus: 1 }] });
  expect(story.deliver('ssh-1')).toEqual(['ssh-1: stop, it was too small for the waiting tasks']);
  expect(story.vanish('ssh-1')).toEqual(['submit ssh-2 on b']);
});

test("the size of a dead coordinator's worker says nothing of today's", () => {
  const pilots = [
    { id: LOCAL, site: 'local', siteType: 'local', link: 'pipe', state: 'running', job: '1', host: null },
  ];
  const story = new Story({
    on: ['local'],
    tasks: [{ gpus: 2 }],
    stored: { pilots, workers: [{ id: LOCAL, pilot: LOCAL, gpus: 1 }] },
  });
  expect(story.errors).toEqual({});
});

test('a worker that is too small for the first task of a queue takes a later one', () => {
  const story = new Story({ on: ['ssh:a,b'], workers: 2, tasks: [{ memory: [16 * GIB] }, { memory: [14 * GIB] }] });
  expect(story.deliver('ssh-1', { memoryBytes: 15 * GIB })).toContain('ssh-1: run t2');
});

test('the only worker that can hold some tasks does not pause for others to retry them', () => {
  const story = new Story({ on: ['ssh:a,b'], workers: 2, tasks: 10, policy: { retries: 1, wants: { gpus: 1 } } });
  story.deliver('ssh-1', { gpus: 1 });
  story.deliver('ssh-2');
  const told = Array.from({ length: 20 }).flatMap(() => story.finish('ssh-1', story.assigned('ssh-1')[0], { exit: 1 }));
  expect(told.at(-1)).toBe('run finished');
});

test('a node is not set aside for tasks that then succeed with more memory', () => {
  const story = new Story({ on: ['ssh:a,b'], workers: 2, tasks: 5, policy: { wants: { memory: [GIB, 32 * GIB] } } });
  story.deliver('ssh-1', { host: 'a' });
  for (const task of [1, 2, 3, 4, 5]) story.finish('ssh-1', task, { exit: 137 });
  story.deliver('ssh-2', { host: 'b', memoryBytes: 64 * GIB });
  const told = [1, 2, 3, 4, 5].flatMap(() => story.finish('ssh-2', story.assigned('ssh-2')[0]));
  expect([told.filter((line) => line.startsWith('say')), told.at(-1)]).toEqual([[], 'run finished']);
});
