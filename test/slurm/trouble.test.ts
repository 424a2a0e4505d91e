// The real Slurm, with stand-ins in front of its commands where it cannot be made to misbehave.
import { expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';

test.beforeEach(({ box }) => box.needs('slurm'));

test.for([
  ['--queue nope', /invalid partition specified: nope/],
  ['--submit-arg=--hold', /JobHeld/],
  ['-j 99', /PartitionConfig/],
  ['--walltime 9d', /PartitionTimeLimit\n.*shorter --walltime/],
  ["--setup 'echo no-such-module >&2; exit 9'", /\| no-such-module/],
  ["--setup 'exit 0'", /ended before its worker connected: its job is COMPLETED/],
  ['--advertise 127.0.0.2,127.0.0.3', /127.0.0.2 port \d+: .*\n.*127.0.0.3 port \d+: .*\n.*--advertise/],
])('%s ends in status 3 after a few submissions, with the cause', async ([options, cause], { box }) => {
  box.standIn('sbatch', 'echo >> calls; real "$@"');
  const { status, stderr } = await box.sh(`drover run --on slurm ${options} echo ::: a`);
  expect(stderr).toMatch(cause);
  expect(status).toBe(3);
  expect(box.read('calls').length).toBeLessThanOrEqual(4);
  await until(async () => (await box.jobs()).length === 0);
  expect(await box.out('drover resume --on local --setup :')).toBe('a\n');
});

test("a walltime that is too long is not blamed on the tasks' size", async ({ box }) => {
  // Slurm gives the vaguer reason only for a moment.
  box.standIn('squeue', 'real "$@" | sed s/PartitionTimeLimit/PartitionConfig/');
  const { status, stderr } = await box.sh('drover run --on slurm --walltime 9d --memory 300M echo ::: a');
  expect(stderr).toMatch(/PartitionTimeLimit\n.*shorter --walltime/);
  expect(status).toBe(3);
  expect((await box.status()).tasks.failed).toBe(0);
});

test('a banner and a cluster name around the id', async ({ box }) => {
  box.standIn('sbatch', 'echo "42 hours left"; echo "$(real "$@");blue"');
  for (const name of ['squeue', 'scancel']) box.standIn(name, `echo ${name} $1 >> calls; shift; real "$@"`);
  const run = box.start('exec drover run --on slurm --queue never echo ::: a');
  await box.untilStatus(({ waitingFor }) => waitingFor?.includes('PartitionDown'));
  await run.kill('SIGINT');
  expect(new Set(box.lines('calls'))).toEqual(new Set(['squeue --clusters=blue', 'scancel --clusters=blue']));
  expect(await box.jobs()).toEqual([]);
});

test('a submission that times out after going through is found by its name', async ({ box }) => {
  box.standIn('sbatch', 'real "$@" >> jobs; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1');
  const run = box.start('exec drover run --on slurm --queue never echo ::: a');
  await box.untilStatus(({ pilots }) => pilots[0]?.job);
  await run.kill('SIGTERM');
  expect(box.lines('jobs')).toHaveLength(1);
  expect(await box.jobs()).toEqual([]);
});

test('a submission that outlives its coordinator is waited for, and its job removed', async ({ box }) => {
  // As the real one does, it reads the script before it waits for the controller.
  box.standIn('sbatch', `cp "\${@: -1}" copy; ${gate()}; real "\${@:1:$#-1}" copy > job`);
  const run = box.start('exec drover run --name n --on slurm --queue never echo ::: a');
  await until(() => box.read('copy') && box.read('home/runs/n/pilots/slurm-1.pid'));
  await run.kill('SIGKILL');
  const cancel = box.start('drover cancel');
  await until(() => cancel.sofar().stderr.includes('waiting for an earlier submission to slurm'));
  box.write('go');
  expect((await cancel.ended).status).toBe(0);
  expect(await box.out('squeue -h -t all -o %T -j $(cat job)')).toBe('CANCELLED\n');
});

test('cancelling does not take one empty listing for the end of a job', async ({ box }) => {
  const run = box.start('exec drover run --on slurm --queue never echo ::: a');
  await box.untilStatus(({ pilots }) => pilots[0]?.job);
  await run.kill('SIGKILL');
  await box.untilNoProcesses();
  box.standIn('squeue', 'mkdir asked 2>/dev/null || real "$@"');
  await box.out('drover cancel');
  expect(await box.jobs()).toEqual([]);
});

test('at the job limit, the run goes on with the pilots that it has', async ({ box }) => {
  box.standIn(
    'sbatch',
    'mkdir one 2>/dev/null && { real "$@"; exit; }; touch go; echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1',
  );
  expect(await box.sh(`drover run -k --on slurm '${gate()}; echo {}' ::: a b c`)).toMatchObject({
    status: 0,
    stdout: 'a\nb\nc\n',
  });
});

test('a limit that stops a user who has no job is no reason to wait', async ({ box }) => {
  box.standIn('sbatch', 'echo "sbatch: error: AssocMaxSubmitJobLimit" >&2; echo "sbatch: error: policy" >&2; exit 1');
  box.standIn('squeue', '[ -e none ] || echo 7');
  const run = box.start('drover run --on slurm echo ::: a');
  await box.untilStatus(({ waitingFor }) => waitingFor?.includes('AssocMaxSubmitJobLimit'));
  box.write('none');
  expect(await run.ended).toMatchObject({ status: 3, stderr: expect.stringContaining('Name another with --account') });
});

test('empty listings and a controller that is down lose nothing', async ({ box }) => {
  // A pilot that is missing from two listings before its worker has joined is rightly replaced.
  box.standIn(
    'squeue',
    `[ -e began ] || { real "$@"; exit; }
    echo >> calls; [ $(wc -l < calls) -le 2 ] && exit; touch go; echo "Unable to contact slurm controller" >&2; exit 1`,
  );
  await box.out(`drover run --on slurm 'touch began; ${gate()} # {}' ::: a`);
  expect(await box.records()).toMatchObject([{ attempts: 1, worker: 'slurm-1' }]);
});

async function twentyQueued(box) {
  const run = box.start('exec drover run --on slurm --queue never --workers 20 --range 1-20 echo');
  await box.untilStatus(({ pilots }) => pilots.filter(({ job }) => job).length === 20);
  return run;
}

test('Ctrl-C makes one scancel call, and a second Ctrl-C does not wait for it', async ({ box }) => {
  box.standIn('scancel', `echo $# >> calls; ${gate()}; real "$@"`);
  const run = await twentyQueued(box);
  process.kill(run.pid, 'SIGINT');
  await until(() => box.read('calls'));
  expect((await run.kill('SIGINT')).status).toBe(130);
  box.write('go');
  await until(async () => (await box.jobs()).length === 0);
  expect(box.lines('calls')).toEqual(['20']);
});

test('if scancel fails, the command that removes the pilots is printed', async ({ box }) => {
  box.standIn('scancel', 'echo "Unable to contact slurm controller" >&2; exit 8');
  const { stderr } = await (await twentyQueued(box)).kill('SIGINT');
  expect(await box.jobs()).toHaveLength(20);
  await box.out(`rm bin/scancel; ${/^ {2}scancel .*/m.exec(stderr)[0]}`);
  expect(await box.jobs()).toEqual([]);
});

test("a stored id that is now another job's is not cancelled", async ({ box }) => {
  const run = box.start('exec drover run --on slurm --queue never echo ::: a');
  const { pilots } = await box.untilStatus((status) => status.pilots[0]?.job);
  await run.kill('SIGKILL');
  await box.out(`scontrol update job=${pilots[0].job} name=someone-else; drover cancel`);
  expect(await box.jobs()).toEqual([pilots[0].job]);
});

test('workers connect over IPv6 alone, within a range of ports', async ({ box }) => {
  box.needs('ipv6');
  expect(await box.out('drover run --on slurm --bind ::1 --port 23450-23499 echo ::: a')).toBe('a\n');
});

test('--dry-run shows a script that bash accepts, and submits nothing', async ({ box }) => {
  box.standIn('sbatch', 'touch submitted');
  const stdout = await box.out(
    `drover run --dry-run --on slurm --queue 'a;b' --setup "echo 'it'" echo ::: a | tee plan; bash -n plan; ls`,
  );
  expect(stdout).toMatch(/^sbatch .* --partition='a;b' .*\n.*\n#!.*bash\n/m);
  expect(stdout).toMatch(/echo a\nbin\nplan\n$/);
});

test.for([
  ['--queue nope', 'request', /--queue/],
  ['--queue never --timeout 1s', 'start', /--fallback/],
  ["--setup 'exit 9'", 'start', /--setup/],
  ['--node /no/node', 'Node', /--send-node/],
  ['--advertise 127.0.0.2', 'connection', /--connect attach/],
])('with %s, the doctor names the step and its remedy', async ([options, step, remedy], { box }) => {
  const { status, stdout } = await box.sh(`drover doctor --json --on slurm ${options}`);
  expect(JSON.parse(stdout).steps.filter(({ ok }) => !ok)).toMatchObject([
    { step, remedy: expect.stringMatching(remedy) },
  ]);
  expect(status).toBe(3);
  await until(async () => (await box.jobs()).length === 0);
});

test('the doctor notices a cancellation that fails', async ({ box }) => {
  box.standIn('scancel', 'echo denied >&2; exit 1');
  expect((await box.sh('drover doctor --on slurm')).stdout).toMatch(
    /ok +task.*\n +FAILED +cancel.*\n.*denied[^]*scancel \d+/,
  );
});
