// --detach-to: the coordinator runs in a chain of batch jobs.
import { expect } from 'vitest';
import { test, until } from '../support/box.ts';
import { HELD, started, tasks, untilStarted } from '../support/steering.ts';
import { system } from '../support/systems.ts';

const ON_END = `--on-end 'echo $DROVER_STATE $DROVER_DONE $DROVER_FAILED >> endings'`;

/** Waits until the coordinator is another process than it was, and gives the status. */
const untilHandover = (box, { coordinator: before }) =>
  box.untilStatus(
    ({ coordinator, tasks: { running } }) => coordinator && coordinator.pid !== before?.pid && running > 0,
    'r',
  );
const untilQueueIsEmpty = (box, name = 'slurm') => until(async () => (await system(name).live(box)).length === 0);

test('a campaign on Slurm lasts through three handovers, while it is steered', async ({ box }) => {
  box.needs('slurm');
  await box.out('touch go.b bad.b');
  const line = `drover run --name r --detach-to slurm --detach-walltime 1m --on slurm --workers 2 -k -o out.txt ${ON_END} ${HELD} ::: a b c d`;
  expect(await box.out(line)).toBe('r\n');
  const waiting = box.start('drover wait r');
  await untilStarted(box, 3);
  let status = await box.untilStatus(({ tasks: { failed } }) => failed === 1);
  expect(await box.sh(line)).toMatchObject({ status: 2, stderr: expect.stringContaining('is still live') });
  await box.out('drover set --workers 3');
  await untilStarted(box, 4);
  await box.out('drover pause; drover add ::: e f');

  status = await untilHandover(box, status);
  expect(status.state).toBe('paused');
  await box.out(`scancel ${status.chain.jobs[0]}; rm bad.b; drover redo --failed`);
  status = await untilHandover(box, status);
  await box.out('drover resume; touch go.a');
  await untilStarted(box, 6);
  status = await untilHandover(box, status);
  expect(await box.out('drover results')).toBe('out a\nout b\n');
  expect(box.read('endings')).toBe('');

  box.write('go');
  expect((await waiting.ended).status).toBe(0);
  expect(box.read('out.txt')).toBe('out a\nout b\nout c\nout d\nout e\nout f\n');
  expect(started(box)).toEqual(['a', 'b', 'b', 'c', 'd', 'e', 'f']);
  expect(new Set((await tasks(box)).map(({ worker }) => worker)).size).toBe(3);
  expect(box.lines('endings')).toEqual(['done 6 0']);
  expect(box.read('home/runs/r/coordinator.log')).not.toContain('a bug in Drover');
  await untilQueueIsEmpty(box);
});

test.for(['slurm', 'sge', 'pbs', 'torque', 'lsf'])(
  'on %s, a successor adopts the pilots of a coordinator that is killed',
  async (name, { box }) => {
    system(name).use(box);
    box.needs('namespaces');
    // Each coordinator has a host name of its own, so that none can tell from a pid that another is dead.
    // Grid Engine's commands refuse to run on a host that it does not know, so there they share one.
    const hasOwnHost = name !== 'sge';
    if (hasOwnHost)
      box.standIn(
        system(name).programs[0],
        `for script; do :; done
    [[ $script != */coordinator-* ]] || sed -i 's|^exec "|exec unshare --uts sh -c '"'"'hostname node$$; exec "$@"'"'"' - "|' "$script"
    real "$@"`,
      );
    await box.out(
      `drover run --name r --detach-to ${name} --on ${name} --workers 1 --script-by path ${ON_END} ${HELD} ::: a b`,
    );
    const first = await untilHandover(box, {});
    await untilStarted(box, 1);
    process.kill(first.coordinator.pid, 'SIGKILL');
    expect((await untilHandover(box, first)).coordinator.host !== first.coordinator.host).toBe(hasOwnHost);
    expect(box.read('home/runs/r/coordinator.log')).not.toContain('taking over if that stays silent for 1m');
    await box.out('touch go; drover wait r');
    expect([started(box), box.lines('endings')]).toEqual([['a', 'b'], ['done 2 0']]);
    await untilQueueIsEmpty(box, name);
  },
);

test('on HTCondor, a successor is due before the walltime, and adopts the pilots', async ({ box }) => {
  const name = 'htcondor';
  system(name).use(box);
  await box.out(
    `drover run --name r --detach-to ${name} --on ${name} --workers 1 --detach-walltime 40 ${ON_END} ${HELD} ::: a b`,
  );
  await untilHandover(box, await untilHandover(box, {}));
  await box.out('touch go; drover wait r');
  expect([started(box), box.lines('endings')]).toEqual([['a', 'b'], ['done 2 0']]);
  await untilQueueIsEmpty(box, name);
});

test('cancel ends the chain with its pilots, while a job runs and while none does', async ({ box }) => {
  box.needs('slurm');
  await box.out(`drover run --name r --detach-to slurm --on slurm ${ON_END} ${HELD} ::: a`);
  await untilStarted(box, 1);
  await box.out('drover cancel');
  await untilQueueIsEmpty(box);
  await box.out('drover resume --detach-to slurm --queue never');
  expect(await box.status()).toMatchObject({
    state: 'running',
    coordinator: null,
    waitingFor: 'the batch job of its coordinator to start',
  });
  expect((await box.sh('drover set --on local')).stderr).toContain('too small to run tasks');
  expect(await box.out('drover add ::: b; drover clean --all')).toMatch(/^run r: added 1 task\nkept r: it is live/);
  await box.out('drover cancel');
  await untilQueueIsEmpty(box);
  expect(await box.status()).toMatchObject({ state: 'cancelled', chain: null });
  expect(box.lines('endings')).toEqual(['cancelled 0 0', 'cancelled 0 0']);
});

test('a chain whose jobs have all gone is not waited for', async ({ box }) => {
  box.needs('slurm');
  await box.out('drover run --name r --detach-to slurm --on slurm --queue never echo ::: a');
  await box.out(`scancel ${(await box.jobs()).join(' ')}`);
  expect(await box.sh('drover wait')).toMatchObject({
    status: 3,
    stdout: expect.stringContaining('left no successor'),
  });
  expect(await box.out('drover resume --on local')).toBe('a\n');
});

test('a run whose pilots cannot start stops the chain, and says why', async ({ box }) => {
  box.needs('slurm');
  await box.out(
    `drover run --name r --detach-to slurm --on slurm --setup 'echo no module >&2; exit 9' ${ON_END} echo ::: a`,
  );
  expect(await box.sh('drover wait')).toMatchObject({ status: 3, stdout: expect.stringContaining('no module') });
  expect(box.lines('endings')).toEqual(['interrupted 0 0']);
  await untilQueueIsEmpty(box);
});

test('a run goes back to its chain for a later task, and keeps the result folders that it has', async ({ box }) => {
  box.needs('slurm');
  await box.out(
    `drover run --name r --detach-to slurm --results out 'echo {} \${SLURM_JOB_ID:+in a job}' ::: a; drover wait`,
  );
  await untilQueueIsEmpty(box);
  expect(await box.out('drover resume')).toBe('a in a job\n');
  const before = await box.out('stat -c %y out/1/stdout');
  await box.out('drover add ::: b');
  expect(await box.out('drover resume')).toBe('r\n');
  await box.out('drover wait');
  expect([box.read('out/2/stdout'), await box.out('stat -c %y out/1/stdout')]).toEqual(['b in a job\n', before]);
  await untilQueueIsEmpty(box);
});

test("Grid Engine's job gets the user's variables, and its queue does not show them", async ({ box }) => {
  system('sge').use(box);
  await box.out(`TOKEN=hush drover run --name r --detach-to sge --on-end 'echo $TOKEN > token' ${HELD} ::: a`);
  await untilStarted(box, 1);
  const { chain } = await box.status();
  expect(await box.out(`qstat -j ${chain.jobs[0]}`)).not.toContain('hush');
  await box.out('touch go; drover wait');
  expect(box.read('token')).toBe('hush\n');
  await untilQueueIsEmpty(box, 'sge');
  expect((await box.sh('grep -r hush home')).stdout).toBe('');
});

/** Only the login node can submit and cancel. */
function forbidSubmitting(box) {
  for (const name of ['sbatch', 'scancel'])
    box.standIn(
      name,
      `for ((pid = PPID; pid > 1; pid = $(ps -o ppid= -p $pid))); do
        ! grep -qa -- --chain-job /proc/$pid/cmdline || { echo Access denied >&2; exit 1; }
      done; real "$@"`,
    );
}

const cancelJobs = async (box, count) => {
  for (let done = 0; done < count; done++) {
    const status = await box.untilStatus(({ coordinator, tasks: { running } }) => coordinator && running > 0);
    await untilStarted(box, done + 1);
    await box.out(`PATH=\${PATH#*:} scancel ${status.chain.jobs[0]}`);
    await box.untilStatus(({ coordinator }) => coordinator?.pid !== status.coordinator.pid);
  }
};

test('self-contained jobs go on from a checkpoint at their walltime, though their nodes cannot submit', async ({
  box,
}) => {
  box.needs('slurm');
  forbidSubmitting(box);
  const task = `'echo $SLURM_JOB_ID >> started; [ -e $DROVER_CHECKPOINT ] || { touch $DROVER_CHECKPOINT; sleep 600; }; echo {} $SLURM_CPUS_ON_NODE'`;
  await box.out(
    `drover run --name r --detach-to slurm --on allocation -j 2 --walltime 1m -k -o out.txt ${ON_END} ${task} ::: a b`,
  );
  expect((await box.sh('drover wait')).status).toBe(0);
  expect([box.read('out.txt'), box.lines('endings'), new Set(box.lines('started')).size]).toEqual([
    'a 2\nb 2\n',
    ['done 2 0'],
    2,
  ]);
  // A refused successor leaves no record, or a week of refusals would bury the jobs that are queued.
  expect(await box.out('ls home/runs/r/chains/1/*.job | wc -l')).toBe('10\n');
  expect(box.read('home/runs/r/coordinator.log')).toContain('Access denied');
  await untilQueueIsEmpty(box);
});

test('a chain stops after three jobs without progress, and says why', async ({ box }) => {
  box.needs('slurm');
  await box.out(`drover run --name r --detach-to slurm --on allocation ${ON_END} ${HELD} ::: a`);
  await cancelJobs(box, 3);
  expect(await box.sh('drover wait')).toMatchObject({
    status: 3,
    stdout: expect.stringContaining('no task has ended or saved a checkpoint in 3 jobs'),
  });
  expect([started(box), box.lines('endings')]).toEqual([['a', 'a', 'a'], ['interrupted 0 0']]);
  await untilQueueIsEmpty(box);
});

test('self-contained jobs are given up for a pause, and come back with resume', async ({ box }) => {
  box.needs('slurm');
  await box.out(`drover run --name r --detach-to slurm --on allocation --idle-timeout 0.2 ${ON_END} ${HELD} ::: a b`);
  await untilStarted(box, 1);
  expect(await box.sh('drover set -j 3')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('in the queue already'),
  });
  await box.out('drover pause; touch go');
  await untilQueueIsEmpty(box);
  expect(await box.status()).toMatchObject({ state: 'paused', chain: null, tasks: { done: 1 } });
  expect(await box.out('drover resume')).toBe('r\n');
  await box.out('drover wait');
  expect([started(box), box.lines('endings')]).toEqual([['a', 'b'], ['done 2 0']]);
});

test.for([
  ['--detach-to local', 2, '--detach-to needs a batch system'],
  ['--detach-to slrum', 2, '--detach-to: there is no site'],
  ['--detach-walltime 1h', 2, '--detach-walltime needs --detach-to'],
  ['--detach-to slurm --pool lab', 2, 'cannot go with --pool'],
  ['--detach-to slurm --on slurm --queue nope', 3, 'invalid partition'],
])('%s is refused', async ([options, status, message], { box }) => {
  box.needs('slurm');
  expect(await box.sh(`drover run ${options} echo ::: a`)).toMatchObject({
    status,
    stderr: expect.stringContaining(message),
  });
  expect(await box.jobs()).toEqual([]);
});
