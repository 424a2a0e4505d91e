import { expect } from 'vitest';
import { test } from '../support/box.ts';
import { system } from '../support/systems.ts';

const diagnose = async (box, options) => JSON.parse((await box.sh(`drover doctor --json ${options}`)).stdout).steps;

test.for([
  ['slurm', /node configuration is not available/],
  ['sge', /only offers 0 slots/],
  ['htcondor', /no machine in the pool has the Cpus/],
])('on %s, a pilot that can never run is reported without being submitted', async ([name, cause], { box }) => {
  system(name).use(box);
  expect((await diagnose(box, `--on ${name} -j 3 --cpus 33 --memory 10M`)).slice(1)).toMatchObject([
    {
      step: 'request',
      ok: false,
      message: expect.stringContaining('99 CPUs, 30'),
      detail: expect.stringMatching(cause),
    },
  ]);
  expect(await system(name).live(box)).toEqual([]);
});

test('on Grid Engine, asking for memory in a parallel environment does not fail the check', async ({ box }) => {
  box.needs('sge');
  expect((await diagnose(box, '--on sge --cpus 2 --memory 10M')).filter(({ ok }) => !ok)).toEqual([]);
});

test("the pilot is sized for the run's tasks, and its request is shown", async ({ box }) => {
  system('pbs').use(box);
  box.write('base.sh', '#PBS -l select=1:ncpus=1:model=x\n#PBS -W group_list=g\n');
  const steps = await diagnose(box, '--on pbs --submit-file base.sh -j 2 --cpus 3 --memory 1G');
  expect(steps.filter(({ ok }) => !ok)).toEqual([]);
  expect(steps[1].detail).toMatch(/^#PBS -W group_list=g\nqsub .*select=1:ncpus=6:model=x:mem=2048mb/);
  expect(steps.find(({ step }) => step === 'connection').message).toContain('2 slots, 6 CPUs');
});

test('a machine that is too small for a task is named', async ({ box }) => {
  expect((await diagnose(box, '--on local --memory 900T')).filter(({ ok }) => !ok)).toMatchObject([
    { step: 'task', message: expect.stringContaining('too little') },
  ]);
});
