// Runs on the real Slurm of testbeds/slurm.
import { expect } from 'vitest';
import { byNumber, gate, lines, numbers, test, until } from '../support/box.ts';

test.beforeEach(({ box }) => box.needs('slurm'));

const noJobs = (box) => until(async () => (await box.jobs()).length === 0);

test('a sweep goes through a killed pilot and a killed coordinator', async ({ box }) => {
  box.write(
    'params.csv',
    `alpha,seed\n${numbers(60)
      .map((seed) => `0.5,${seed}\n`)
      .join('')}`,
  );
  box.write(
    'sim',
    `#!/bin/bash\necho $DROVER_WORKER_PID > pid.$2\n[ $2 -le 20 ] || ${gate()}\necho $2 >> ran\necho "$2 $1"\n`,
    0o755,
  );
  const line =
    "exec drover run --name sweep --table params.csv --on slurm --workers 4 -j 2 './sim {alpha} {seed}' > out.txt";
  const run = box.start(line);
  const isFull = ({ tasks, pilots }) => tasks.done === 20 && tasks.running === 8 && pilots.length === 4;
  await box.untilStatus(isFull);
  process.kill(Number(await until(() => box.read('pid.21'))), 'SIGKILL');
  await box.untilStatus(
    (status) => isFull(status) && status.pilots.some(({ id, state }) => id === 'slurm-5' && state === 'running'),
  );
  await run.kill('SIGKILL');

  // The orphans finish what they hold, and keep the outcomes.
  box.write('go');
  await until(() => box.lines('ran').length >= 26);
  await box.out(line);
  expect(box.lines('out.txt').toSorted(byNumber)).toEqual(numbers(60).map((seed) => `${seed} 0.5`));
  expect(box.lines('ran').toSorted(byNumber)).toEqual(numbers(60));
  expect(await box.out('cd home/runs/sweep/pilots; ls *.sh | wc -l; ls | grep -c "access$"; :')).toBe('5\n0\n');
  await noJobs(box);
  await box.untilNoProcesses();
});

test("an orphan's large output is delivered whole", async ({ box }) => {
  const run = box.start(
    `exec drover run --on slurm 'seq 1000000; touch half; ${gate()}; seq 2000000; touch all # {}' ::: a`,
  );
  await until(async () => (await box.out('ls')).includes('half'));
  await run.kill('SIGKILL');
  box.write('go');
  await until(async () => lines(await box.out('ls')).includes('all'));
  await box.out('drover resume | cmp - <(seq 1000000; seq 2000000)');
  expect(await box.records()).toMatchObject([{ attempts: 1, worker: 'slurm-1' }]);
});

test('an orphan gives up after its timeout', async ({ box }) => {
  const run = box.start('exec drover run --on slurm --orphan-timeout 1s sleep ::: 300');
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  await run.kill('SIGKILL');
  await noJobs(box);
  expect(await box.out('drover logs --pilot slurm-1')).toContain('giving up after 1s');
});

test('queued pilots are adopted, explained and, with the coordinator dead, cancelled', async ({ box }) => {
  const queued = ({ waitingFor }) => waitingFor === '2 pilots queued on slurm (PartitionDown)';
  const first = box.start('exec drover run --on slurm --queue never echo ::: a b');
  await box.untilStatus(queued);
  await first.kill('SIGKILL');
  const jobs = await box.jobs();
  const second = box.start('exec drover resume');
  await box.untilStatus(queued);
  await second.kill('SIGKILL');
  expect(await box.jobs()).toEqual(jobs);
  await box.out('drover cancel');
  expect(await box.jobs()).toEqual([]);
});

test('resume moves a stuck run to another queue', async ({ box }) => {
  const run = box.start('exec drover run --on slurm --queue never echo ::: a');
  await box.untilStatus(({ pilots }) => pilots[0]?.job);
  await run.kill('SIGKILL');
  expect(await box.out('drover resume --queue main')).toBe('a\n');
  await noJobs(box);
});

test("options reach the job, and an outer job's variables do not", async ({ box }) => {
  const options = `--on slurm -j3 --walltime 1h30m --account lab --submit-arg '--mem 100M' --setup 'A="a b"' --env B`;
  const command =
    'echo $A $B ${SLURM_NTASKS_PER_NODE-unset} $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $(squeue -h -j $SLURM_JOB_ID -o "%l %a") {}';
  const stdout = await box.out(
    `B=b SLURM_JOB_ID=1 SLURM_NTASKS_PER_NODE=9 SBATCH_ARRAY_INX=1-3 drover run ${options} '${command}' ::: x`,
  );
  expect(stdout).toBe('a b b unset 3 100 1:30:00 lab x\n');
});

test('a key is in no script, argument or log', async ({ box }) => {
  box.start(`drover run --name n --on slurm --env TOKEN=hush '${gate()} # {}' ::: a`);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  const { key } = JSON.parse(box.read('home/runs/n/pilots/slurm-1.access'));
  expect(await box.out(`cd home/runs/n/pilots; grep -l -e ${key} -e hush *; stat -c %a *.access`)).toBe(
    'slurm-1.access\n600\n',
  );
  expect(box.processes().filter(({ command }) => command.includes(key))).toEqual([]);
});

test('a home with spaces and % in its path works', async ({ box }) => {
  box.env.DROVER_HOME = `${box.home}/a b's 100%j?#`;
  expect(await box.out("drover run --on slurm --setup 'echo hello' echo ::: a; drover logs --pilot slurm-1")).toBe(
    'a\nhello\n',
  );
});

test('scancel costs a task nothing, even if it traps the signal and exits 0', async ({ box }) => {
  const run = box.start(
    `drover run --on slurm 'trap "touch trapped; exit 0" TERM; touch started; [ -e trapped ] || ${gate()}; echo {}' ::: a`,
  );
  await until(async () => (await box.out('ls')).includes('started'));
  await box.out(`scancel ${(await box.jobs())[0]}`);
  expect(await run.ended).toMatchObject({ status: 0, stdout: 'a\n' });
  expect(await box.records()).toMatchObject([{ attempts: 2, worker: 'slurm-2' }]);
});

test('20 one-second tasks finish in pilots of 8 s, with no retries', async ({ box }) => {
  expect(
    lines(await box.out("drover run -k --on slurm --workers 2 --walltime 8s --range 1-20 'sleep 1; echo {}'")),
  ).toEqual(numbers(20));
  expect(new Set((await box.records()).map(({ worker }) => worker)).size).toBeGreaterThan(2);
});

test('a task that can never fit the walltime fails, and says so', async ({ box }) => {
  expect(await box.sh('drover run --on slurm --walltime 8s sleep ::: 300')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('does not fit the walltime'),
  });
});

test('an idle pilot is released while another works on', async ({ box }) => {
  const run = box.start(`drover run --on slurm --idle-timeout 1s ::: '${gate()}' '${gate('first')}'`);
  await box.untilStatus(({ tasks }) => tasks.running === 2);
  box.write('first');
  await until(async () => (await box.jobs()).length === 1);
  box.write('go');
  expect((await run.ended).status).toBe(0);
});

test('an adopted worker finishes what it holds, but takes no more under an old --setup', async ({ box }) => {
  const run = box.start(
    `exec drover run -k --on slurm --workers 1 --setup V=old 'touch started; ${gate()}; echo {} $V' ::: a b`,
  );
  await until(async () => (await box.out('ls')).includes('started'));
  await run.kill('SIGKILL');
  expect(await box.out('touch go; drover resume --setup V=new')).toBe('a old\nb new\n');
});

test("with --key, an adopted attempt's result is not taken for that of new values", async ({ box }) => {
  const line = (value) =>
    `exec drover run --name n --on slurm --key '{id}' --table <(printf 'id,a\\nx,${value}') 'touch started; ${gate()}; echo {a}'`;
  const run = box.start(line('old'));
  await until(async () => (await box.out('ls')).includes('started'));
  await run.kill('SIGKILL');
  const second = box.start(line('new'));
  await box.untilStatus(({ state, inputComplete }) => state === 'running' && inputComplete);
  box.write('go');
  expect((await second.ended).stdout).toBe('new\n');
});
