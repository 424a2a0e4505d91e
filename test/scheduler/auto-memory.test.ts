import { expect, test } from 'vitest';
import { GIB, Story } from './story.ts';

const LOCAL = 'local-1';
const MIB = 2 ** 20;
const policy = { wants: { memory: 'auto' } };
const ranOut = (megabytes) => ({ exit: 1, seconds: 1, failureCode: 'outOfMemory', peakMemoryBytes: megabytes * MIB });
const INVALID = 'sbatch: error: Memory specification can not be satisfied';

/** One worker of 64 slots and 16 GiB. */
function local(tasks) {
  const story = new Story({ on: ['local'], slots: 0, grant: { slots: 64, cpus: 64 }, tasks, policy });
  story.deliver(LOCAL);
  return story;
}

function finishMany(story, count, megabytesOf) {
  for (let done = 0; done < count; done++) {
    const [task] = story.assigned(LOCAL);
    story.finish(LOCAL, task, { peakMemoryBytes: megabytesOf(task) * MIB });
    story.wait(0.1);
  }
}

test('the first guess is careful, and fades as tasks finish', () => {
  const story = local(1000);
  expect(story.assigned(LOCAL)).toHaveLength(8);
  finishMany(story, 1, () => 400);
  expect(story.assigned(LOCAL).length).toBeLessThan(12);
  finishMany(story, 100, () => 400);
  expect(story.assigned(LOCAL)).toHaveLength(38);
});

test('tasks that share a worker are not all counted as the largest', () => {
  const story = local(1000);
  finishMany(story, 300, (task) => (task % 10 === 0 ? 2000 : 200));
  // The largest would allow 8, and the mean with no reserve 43.
  expect(story.assigned(LOCAL).length).toBeGreaterThan(20);
  expect(story.assigned(LOCAL).length).toBeLessThan(41);
});

test('a small worker lowers the first guess', () => {
  const story = new Story({ on: ['local'], slots: 8, grant: { memoryBytes: GIB }, tasks: 9, policy });
  expect(story.deliver(LOCAL)).toEqual([`${LOCAL}: run t1 t2 t3 t4`]);
});

test('a task that runs out gets more without a retry, up to the whole worker, and only then fails', () => {
  const story = local(1);
  expect(story.finish(LOCAL, 1, ranOut(5000))).toEqual(['t1 failed, will run again', `${LOCAL}: run t1`]);
  expect(story.state.runs.get(1).tasks.get(1)).toMatchObject({ failures: 0, resources: { memoryBytes: 10_000 * MIB } });
  story.finish(LOCAL, 1, ranOut(11_000));
  expect(story.state.runs.get(1).tasks.get(1).resources.memoryBytes).toBe(16 * GIB);
  expect(story.finish(LOCAL, 1, ranOut(16_000))).toContain('t1 failed');
});

test('any other failure is charged as usual', () => {
  expect(local(2).finish(LOCAL, 1, { exit: 1, peakMemoryBytes: 3 * GIB })).toEqual(['t1 failed']);
});

test('a task that outgrows its pilot gets a larger one, and a smaller than that if the site refuses', () => {
  const story = new Story({ tasks: 1, workers: 2, policy });
  expect(story.opening).toEqual(['submit slurm-1 of 1 CPU, 2.5 GiB']);
  story.deliver('slurm-1');
  story.finish('slurm-1', 1, ranOut(2560));
  expect(story.wait(0.1)).toEqual(['submit slurm-2 of 1 CPU, 6.3 GiB']);
  expect(story.answer('slurm-2', 'invalid', INVALID)).toEqual(['submit slurm-3 of 1 CPU, 5 GiB']);
  expect(story.answer('slurm-3', 'invalid', INVALID)).toEqual(['submit slurm-4 of 1 CPU, 4 GiB']);
  expect(story.deliver('slurm-4')).toEqual(['slurm-4: run t1']);
});

test('a GPU task gets less than an estimate that another task has raised, if the site refuses it that', () => {
  const story = new Story({ tasks: [{}], workers: 3, policy });
  story.deliver('slurm-1');
  story.finish('slurm-1', 1, ranOut(8192));
  const gpuTask = {
    task: 2,
    input: '2',
    affinity: null,
    rank: 2,
    taskOptions: { gpus: 1 },
    attempts: 0,
    failures: 0,
    losses: 0,
  };
  const said = story.tell({
    kind: 'tasksLoaded',
    run: 1,
    tasks: [gpuTask],
    open: 2,
    total: 2,
    inputOpen: false,
    more: false,
  });
  // The nodes with a GPU have 12 GiB.
  for (let turn = 0; turn < 20; turn++) {
    const { info } = [...story.state.pilots.values()].find((pilot) => pilot.info.state === 'submitting') ?? {};
    if (!info) said.push(...story.wait(1));
    else if (info.size.gpus && info.size.memoryBytes > 12 * GIB)
      said.push(...story.answer(info.id, 'invalid', INVALID));
    else said.push(...story.deliver(info.id));
  }
  expect(said).not.toContain('t2 failed');
  expect(said).toContainEqual(expect.stringMatching(/: run t2$/));
});

test("the first guess does not limit the slots of a pilot whose memory the site's table gives", () => {
  const story = new Story({ tasks: 100, slots: 16, memoryBytes: 4 * GIB, policy });
  expect(story.state.pilots.get('slurm-1').info.size).toBe(null);
});
