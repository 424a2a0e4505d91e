import { expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';
import { system } from '../support/systems.ts';
import { contract } from './contract.ts';

contract(system('slurm'));

test('a launcher starts a worker for each node, and the setup runs once for all', async ({ box }) => {
  box.needs('slurm');
  // The testbed has one node, which this launcher plays twice, passing on no variables.
  box.write('twice', '#!/bin/sh\nenv -i TEST_BOX=$TEST_BOX "$@" & env -i TEST_BOX=$TEST_BOX "$@"; wait\n', 0o755);
  const task = `'touch at{}; ${gate('at1')}; ${gate('at2')}; echo $A'`;
  const line = `drover run --on slurm --workers 1 --launcher ./twice --setup 'echo >> setups; A="a b"' ${task} ::: 1 2`;
  expect(await box.out(line)).toBe('a b\na b\n');
  expect(box.read('setups')).toHaveLength(1);
  const [one, two] = (await box.records()).map(({ worker }) => worker);
  expect([one, two]).toEqual([expect.stringMatching(/^slurm-1\./), expect.not.stringMatching(one)]);
  await box.untilNoProcesses();
});

test('an allocation is filled through srun, and local is warned against', async ({ box }) => {
  box.needs('slurm');
  box.standIn('scontrol', 'echo one; echo two');
  const job = 'salloc --quiet -c 2';
  expect(
    await box.out(
      `${job} env SLURM_CPUS_ON_NODE=2 drover run --on allocation --launcher 'srun --overlap -n1' 'echo $SLURM_STEP_ID # {}' ::: a`,
    ),
  ).toBe('0\n');
  box.standIn('srun', 'echo "$@" > given; export SLURM_JOB_NUM_NODES=1; real --overlap "${@: -2}"');
  const inTwo = `${job} env SLURM_JOB_NUM_NODES=2 drover run`;
  expect(await box.out(`${inTwo} --on allocation echo ::: a`)).toBe('a\n');
  expect(box.read('given')).toContain('--nodes=2 --ntasks=2 --ntasks-per-node=1');
  expect((await box.sh(`${inTwo} echo ::: a`)).stderr).toContain('this job has 2 nodes');
});

test("from salloc's shell, tasks run on the job's node, and srun is not told of the job's own tasks", async ({
  box,
}) => {
  box.needs('slurm');
  box.standIn('srun', 'env | grep -E "^S(LURM|RUN)_\\w+_PER_(TASK|GPU)=" > inherited; real "$@"');
  const job = 'salloc --quiet -N1 -c 2 env SLURM_TRES_PER_TASK=cpu=2 SLURM_CPUS_PER_GPU=1 drover run';
  expect(await box.out(`${job} --on allocation 'echo $SLURM_STEP_ID $SLURM_CPUS_ON_NODE # {}' ::: a`)).toBe('0 2\n');
  expect(await box.out('cat inherited')).toBe('');
  expect((await box.sh(`${job} echo ::: a`)).stderr).toContain('local workers run on this host');
});

test("--memory replaces a submit file's --mem-per-cpu", async ({ box }) => {
  box.needs('slurm');
  box.write('base.sh', '#SBATCH --mem-per-cpu=100M\n');
  expect(
    await box.sh("drover run --on slurm --submit-file base.sh --memory 200M 'echo $SLURM_MEM_PER_NODE # {}' ::: a"),
  ).toMatchObject({ stdout: '200\n', stderr: expect.stringContaining("submit file's --mem-per-cpu=100M") });
});

test('when the allocation runs out, the run stops so that the next can resume it', async ({ box }) => {
  box.needs('slurm');
  const line = `salloc --quiet -t 1 drover run --on allocation --grace 55s 'touch began; ${gate()} # {}' ::: a`;
  expect(await box.sh(line)).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('walltime of the job that Drover runs in'),
  });
  box.write('go');
  await box.out('drover resume --on local');
});

test('each task can have a fresh pilot', async ({ box }) => {
  box.needs('slurm');
  const jobs = await box.out(
    "drover run --on slurm --workers 2 -j 2 --tasks-per-worker 1 'echo $SLURM_JOB_ID # {}' ::: 1 2 3 4",
  );
  expect(new Set(jobs.trim().split('\n')).size).toBe(4);
  await until(async () => (await box.jobs()).length === 0);
});
