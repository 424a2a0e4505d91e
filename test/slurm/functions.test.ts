import { expect } from 'vitest';
import { gate, poolScript, test, until } from '../support/box.ts';

test.beforeEach(({ box }) => box.needs('slurm'));

test.for([
  ['function', '--function f.mjs', '["slurm-1","slurm-2","slurm-3"]\n'],
  ['command', 'bash task', 'slurm-1\nslurm-2\nslurm-3\n'],
])('a %s that needs three pilot lifetimes finishes', async ([, work, expected], { box }) => {
  // Each works until it is asked to stop, twice.
  box.write(
    'f.mjs',
    `export default async (x, { resumed = [], worker, signal, suspend }) => {
    if (resumed.length === 2) return [...resumed, worker];
    await new Promise((done) => (signal.onabort = done));
    return suspend([...resumed, worker]);
  };`,
  );
  box.write(
    'task',
    `[ $DROVER_ATTEMPT = 3 ] && { cat $DROVER_CHECKPOINT; echo $DROVER_WORKER; exit; }
    trap 'echo $DROVER_WORKER >> $DROVER_CHECKPOINT; exit 85' TERM; ${gate()}`,
  );
  expect(await box.out(`drover run --on slurm --walltime 12s --grace 4s ${work} ::: a`)).toBe(expected);
});

test('a pool maps on Slurm, and cancels its pilots when it closes', async ({ box }) => {
  const body =
    'return [await pool.map((x) => x + 1, range(20_000)).then((all) => all.at(-1)), (await pool.workers())[0]]';
  expect(await box.withPool({ on: 'slurm', workers: 2, slots: 2 }, body)).toMatchObject([
    20_000,
    { site: 'slurm', slots: 2, job: expect.any(String) },
  ]);
  expect(await box.jobs('PD,R')).toEqual([]);
});

test('a script that is a task of another run, and is killed with that, leaves no queued pilot', async ({ box }) => {
  const script = box.program(poolScript({ on: 'slurm', queue: 'never' }, 'await pool.map((x) => x, [1, 2])'));
  const run = box.start(`exec drover run '${script} {}' ::: a`);
  await until(async () => (await box.jobs()).length === 2);
  await run.kill('SIGKILL');
  await box.untilNoProcesses();
  expect(await box.jobs()).toEqual([]);
});

test.for(['throw new Error()', "process.kill(process.pid, 'SIGKILL')"])(
  'a script that ends by %s leaves no queued pilot',
  async (ending, { box }) => {
    const body = `pool.map((x) => x, [1, 2]); await until(() => fs.existsSync('go')); ${ending};`;
    const run = box.start(box.program(poolScript({ on: 'slurm', queue: 'never' }, body)));
    await until(async () => (await box.jobs()).length === 2);
    box.write('go');
    await run.ended;
    await box.untilNoProcesses();
    expect(await box.jobs()).toEqual([]);
    expect(await box.out('find home -type f')).toBe('');
  },
);
