// The replies are in the forms that Slurm 22.05, HTCondor 23.9, OpenPBS 23.06, Torque 6.1, OpenLava 4.0, LSF 10 and Son
// of Grid Engine 8.1 print.
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { DIALECTS } from '../../src/sites/dialects/registry.ts';
import { buildSiteSpecs } from '../../src/sites/specs.ts';

const buildRequest = (type, where = {}, arraySize = null) => ({
  spec: buildSiteSpecs({ on: [type], ...where })[0],
  name: 'drover-x',
  arraySize,
  stem: '/p/100%/1',
  inputFiles: ['/p/w.cjs'],
});
const submit = (type, where, arraySize) => DIALECTS[type].submit(buildRequest(type, where, arraySize));
const list = (type, job, reply) =>
  DIALECTS[type]
    .list([{ job, name: 'drover-x', index: null }])[0]
    .parse({ status: 0, stdout: '', stderr: '', ...reply });
const statesByJob = (jobs) => Object.fromEntries(jobs.map(({ job, state }) => [job, state]));

const WHERE = {
  cpus: 8,
  memoryBytes: 1.5 * 2 ** 30,
  gpus: 2,
  walltimeMs: 36 * 3_600_000 + 1000,
  queue: 'q',
  account: 'lab',
  nodes: 2,
};

test.for([
  [
    'slurm',
    '--nodes=2 --ntasks=2 --no-requeue --output=/p/100%%/1_%a.log --array=1-5 --cpus-per-task=8 --mem=1536M --gres=gpu:2 --time=2161 --partition=q --account=lab --job-name=drover-x',
  ],
  ['pbs', '-r y -J 1-5 -l select=2:ncpus=8:mem=1536mb:ngpus=2 -l place=scatter -l walltime=36:00:01 -q q -A lab'],
  ['torque', '-r n -t 1-5 -l nodes=2:ppn=8:gpus=2 -l mem=3072mb -l walltime=36:00:01 -q q -A lab'],
  [
    'lsf',
    '-n 16 -R span[ptile=8] rusage[mem=1536MB] -gpu num=2:j_exclusive=yes -W 2161 -q q -P lab -o /dev/null -J drover-x[1-5]',
  ],
  ['sge', '-t 1-5 -pe mpi 16 -l mem_free=192M -l gpu=2 -l h_rt=36:00:01 -q q -A lab -N drover-x'],
])("a pilot's options, in the units of %s", ([type, expected]) => {
  expect(submit(type, WHERE, 5).argv.join(' ')).toContain(expected);
});

test("given a path, bsub gets the submit file's directives as options, but for those that flags replace", () => {
  const submitBase = '#BSUB -n 3 -G "a b" # why\n#BSUB -R x\n';
  expect(submit('lsf', { submitBase, scriptBy: 'path', cpus: 2 }).argv.join('|')).toBe(
    'bsub|-G|a b|-n|2|-W|60|-o|/dev/null|-R|select[x] span[hosts=1]|-J|drover-x|/p/100%/1.sh',
  );
});

test('LSF before version 10 takes memory as a bare number', () => {
  expect(submit('lsf', { memoryBytes: 2 ** 30, memoryUnit: 'kb' }).argv).toContain('rusage[mem=1048576]');
});

test("HTCondor's description extends the user's, and drops its queue statement", () => {
  const submitBase = 'transfer_input_files = a, b\nperiodic_remove = X\nqueue n in (\n1\n2\n)\n';
  const text = DIALECTS.htcondor.buildDescription(
    buildRequest('htcondor', { ...WHERE, submitBase, submitArgs: ['+Flavour="x"'] }),
  );
  expect(text.match(/^queue.*/gm)).toEqual(['queue']);
  expect(text.split('\n')).toEqual(
    expect.arrayContaining([
      'request_cpus = 8',
      'request_memory = 1536',
      '+MaxRuntime = 129601',
      '+Flavour="x"',
      'transfer_input_files = $(transfer_input_files), /p/w.cjs, /p/100%/1.access',
      expect.stringMatching(/^periodic_remove = \(\$\(periodic_remove\)\) \|\| /),
    ]),
  );
});

test.for([
  ['slurm', '--time=90', 5400],
  ['slurm', '-t\n1-2', 93_600],
  ['slurm', '#SBATCH --time 10:30', 630],
  ['pbs', '#PBS -l walltime=10:00', 600],
  ['torque', '#PBS -l walltime=2:01:00:00', 176_400],
  ['lsf', '#BSUB -W 10:00', 36_000],
  ['sge', '#$ -l h_rt=1:0:0,h_vmem=1G', 3600],
  ['htcondor', 'allowed_job_duration = 8', 8],
])('on %s, %j states a walltime', ([type, text, seconds]) => {
  expect(DIALECTS[type].parseWalltime(text)).toBe(seconds * 1000);
});

test.for([
  ['slurm', '812;blue\n', ['812;blue']],
  ['slurm', 'You have 1200 hours left\n2026\n812\n', ['812']],
  ['slurm', 'Submitted batch job 812 on cluster blue\n', ['812_1;blue', '812_2;blue']],
  ['htcondor', '7.0 - 7.1\n', ['7.0', '7.1']],
  ['htcondor', 'Submitting job(s).\n1 job(s) submitted to cluster 12.\n', ['12.0']],
  ['pbs', '--> 20 checks\n0.pbs1\n', ['0.pbs1']],
  ['torque', '31[].tq1.example.test\n', ['31[1].tq1.example.test', '31[2].tq1.example.test']],
  [
    'lsf',
    'Job is submitted to <cpp> project.\nJob <16633929> is submitted to default queue <general>.\n',
    ['16633929'],
  ],
  ['lsf', 'Job <113> is submitted to queue <short>.\n', ['113[1]', '113[2]']],
  ['sge', '6.1-2:1\n', ['6.1', '6.2']],
  ['sge', '--> Checking 3 limits\nYour job 21 ("drover-x") has been submitted\n', ['21']],
])('%s printed %j', ([type, stdout, jobs]) => {
  const { parse } = submit(type, {}, jobs.length > 1 ? jobs.length : null);
  expect(parse({ status: 0, stdout, stderr: '' })).toEqual({ kind: 'accepted', jobs });
});

const FAILED = 'sbatch: error: Batch job submission failed:';
const POLICY = `${FAILED} Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)`;

test.for([
  [
    'slurm',
    1,
    `sbatch: error: invalid partition specified: nope\n${FAILED} Invalid partition name specified`,
    'invalid',
  ],
  ['slurm', 1, `${FAILED} Requested node configuration is not available`, 'invalid'],
  ['slurm', 255, 'sbatch: error: Invalid --time specification', 'invalid'],
  ['slurm', 1, `sbatch: error: QOSMaxWallDurationPerJobLimit\n${POLICY}`, 'invalid'],
  ['slurm', 1, `sbatch: error: MaxCpuPerAccount\n${POLICY}`, 'invalid'],
  ['slurm', 1, `sbatch: error: MaxSubmitJobsPerAccount\n${POLICY}`, 'limit'],
  ['slurm', 1, `${FAILED} Required partition not available (inactive or drain)`, 'refused'],
  ['slurm', 1, `sbatch: error: QOSMaxSubmitJobPerUserLimit\n${POLICY}`, 'limit'],
  ['slurm', 1, `sbatch: error: AssocMaxSubmitJobLimit\n${POLICY}`, 'limit'],
  ['slurm', 1, `${FAILED} Unable to contact slurm controller (connect failure)`, 'unclear'],
  ['htcondor', 1, '\nERROR: Parse error in expression:\n\tRequestMemory = 1 XB', 'invalid'],
  ['htcondor', 1, "\nERROR: Can't find address of local schedd", 'unclear'],
  ['htcondor', 1, 'ERROR: Failed to create proc\nNumber of submitted jobs would exceed MAX_JOBS_PER_OWNER', 'limit'],
  ['pbs', 188, 'qsub: Job violates queue and/or server resource limits', 'invalid'],
  ['pbs', 173, 'qsub: Queue is not enabled', 'refused'],
  ['pbs', 38, "qsub: would exceed queue generic's per-user limit of jobs in 'Q' state", 'limit'],
  ['pbs', 162, 'Connection refused\nqsub: cannot connect to server pbs1 (errno=15010)', 'unclear'],
  ['pbs', 183, 'qsub: Premature end of message', 'unclear'],
  [
    'torque',
    228,
    "qsub: submit error (Maximum number of jobs already in queue for user MSG=total number of current user's jobs exceeds the queue limit)",
    'limit',
  ],
  [
    'torque',
    190,
    'qsub: submit error (Job exceeds queue resource limits MSG=cannot satisfy queue max walltime requirement)',
    'invalid',
  ],
  ['lsf', 255, "RUNLIMIT: Cannot exceed queue's hard limit(s). Job not submitted.", 'invalid'],
  ['lsf', 255, 'Error in rusage section. Job not submitted.', 'invalid'],
  ['lsf', 0, 'Request aborted by esub. Job not submitted.', 'refused'],
  ['lsf', 255, 'Group <resUsers>: Pending job threshold reached. Retrying in 60 seconds...', 'limit'],
  ['lsf', 255, 'Connection refused by server. Job not submitted.', 'unclear'],
  ['sge', 1, 'Unable to run job: unknown resource "nope"\nExiting.', 'invalid'],
  ['sge', 25, 'Unable to run job: job rejected: only 5 jobs are allowed per user (current job count: 5)', 'limit'],
  ['sge', 1, 'error: commlib error: got select error (Connection refused)', 'unclear'],
  ...Object.keys(DIALECTS).flatMap((type) => [
    [type, 0, '', 'unclear'],
    [type, 1, 'the site says no', 'refused'],
  ]),
])('%s exited %d with %j', ([type, status, stderr, kind]) => {
  expect(submit(type).parse({ status, stdout: '', stderr }).kind).toBe(kind);
});

test("Slurm's listing", () => {
  const stdout = readFileSync(new URL('../fixtures/squeue.txt', import.meta.url), 'utf8');
  expect(statesByJob(list('slurm', '4;blue', { stdout }))).toEqual({
    '1;blue': { kind: 'ended', reason: 'its job is COMPLETED', expected: false },
    '7;blue': { kind: 'ended', reason: 'its job is FAILED (NonZeroExitCode)', expected: false },
    '8;blue': expect.objectContaining({ kind: 'stuck' }),
    '10;blue': expect.objectContaining({ kind: 'stuck', hint: expect.stringContaining('--walltime') }),
    '6;blue': expect.objectContaining({ kind: 'stuck', reason: 'cannot start: JobHeldUser' }),
    '4;blue': { kind: 'running', leftMs: 597_000 },
    '5;blue': { kind: 'queued', reason: 'PartitionDown' },
    '12;blue': { kind: 'running', leftMs: null },
    '13;blue': { kind: 'ended', reason: 'its job is TIMEOUT (TimeLimit)', expected: true },
    '14;blue': { kind: 'running', leftMs: 93_784_000 },
    '15;blue': { kind: 'queued', reason: 'QOSMaxJobsPerUserLimit' },
  });
});

const pending = (reason, where = {}, state = 'PENDING') =>
  DIALECTS.slurm
    .list([{ job: '1', name: 'drover-x', index: null }], buildRequest('slurm', where).spec)[0]
    .parse({ status: 0, stdout: `1|${state}|10:00|${reason}|drover-x\n`, stderr: '' })[0].state.kind;

test.for([
  ['QOSMinGRES', 'stuck'],
  ['QOSMinCpuNotSatisfied', 'stuck'],
  ['MaxMemPerLimit', 'stuck'],
  ["Job's QOS not permitted to use this partition (gpu allows high not normal)", 'stuck'],
  ["Job's account not permitted to use this partition (gpu allows a not b)", 'stuck'],
  ['uid 1000 not in group permitted to use this partition (gpu). groups allowed: a', 'stuck'],
  ['launch failed requeued held', 'stuck'],
  ['MaxCpuPerAccount', 'queued'],
  ['ReqNodeNotAvail, Reserved for maintenance', 'queued'],
])('on Slurm, a job that is pending with %j is %s', ([reason, kind]) => {
  expect(pending(reason)).toBe(kind);
});

test('on Slurm, a heterogeneous job is its first component, and a revoked record does not run', () => {
  const lines = [
    '7+0|RUNNING|1:00|None|a',
    '7+1|PENDING|1:00|None|a',
    '8|RUNNING|1:00|None|b',
    '8|REVOKED|1:00|None|b',
  ];
  const stdout = [...lines, '9|REVOKED|1:00|None|c'].join('\n');
  expect(list('slurm', '7', { stdout }).map(({ job, state }) => `${job} ${state.kind}`)).toEqual([
    '7 running',
    '8 running',
    '9 queued',
  ]);
});

const printed = (stdout) => ({ status: 0, stdout, stderr: '' });
const inspect = (type, where) =>
  DIALECTS[type].inspect({ job: '5.0', state: { kind: 'queued' } }, buildRequest(type, where));

test.for([
  ['8 16384 undefined 900\n4 1024 undefined 900\n', 'queued'],
  ['4 16384 undefined 900\n', 'stuck'],
  ['', 'queued'],
])('on HTCondor, with no CPUs free and slots of %j, a job of 8 CPUs is %s', ([slots, kind]) => {
  const analysis =
    "    RequestCpus = 8\n[7]  0  TARGET.Cpus >= RequestCpus\nNo machines matched the jobs's constraints\n";
  expect(inspect('htcondor').parse(printed(analysis)).parse(printed(slots)).answer.kind).toBe(kind);
});

test('on Grid Engine, a load value that a verification goes without does not rule a job out', () => {
  const stderr = 'Job 5 cannot run in PE "smp" because it only offers 0 slots\nverification: no suitable queues\n';
  const noQueue = { status: 1, stdout: '', stderr };
  const again = inspect('sge', { cpus: 3, memoryBytes: 2 ** 30 }).parse(noQueue);
  expect(again.argv.join(' ')).toMatch(/-pe smp 3 -l h_rt\S+ -N drover-x -w v$/);
  expect(again.parse(printed('verification: found suitable queue(s)')).answer).toBeUndefined();
  expect(again.parse(noQueue).answer.kind).toBe('stuck');
  expect(inspect('sge', { submitBase: '#$ -l mem_free=1G' }).parse(noQueue).parse(noQueue).answer).toBeUndefined();
});

test('on Slurm, a job that is being expedited does not run yet', () => {
  expect(pending('None', {}, 'EXPEDITING')).toBe('queued');
});

test.for([{ queue: 'a,b' }, { submitArgs: ['-p', 'a,b'] }, { submitBase: '#SBATCH --partition=a,b\n' }])(
  'on Slurm with %j, a job that one partition rules out waits for the other',
  (where) => {
    expect([pending('PartitionTimeLimit', where), pending('JobHeldUser', where)]).toEqual(['queued', 'stuck']);
  },
);

test.for([
  [16, 'queued'],
  [15, 'stuck'],
])('on HTCondor, a job that is held with code %d is %s', ([HoldReasonCode, kind]) => {
  const stdout = JSON.stringify([{ ClusterId: 5, ProcId: 0, JobStatus: 5, HoldReasonCode }]);
  expect(list('htcondor', '5.0', { stdout })[0].state.kind).toBe(kind);
});

test("PBS's listing has the live jobs although one has finished, and an array's comment holds for its elements", () => {
  const stdout =
    'Job Id: 2.p\n    Job_Name = a\n    job_state = R\n    resources_used.walltime = 00:01:00\n    Resource_List.walltime = 00:10:00\n\n' +
    'Job Id: 3[].p\n    job_state = Q\n    comment = Not Running: User has reached queue run1 runn\n\ting job limit.\n\n' +
    'Job Id: 3[1].p\n    job_state = Q\n\nJob Id: 3[2].p\n    job_state = X\n    Exit_status = -29\n';
  const stderr = 'qstat: 54.p Job has finished, use -x or -H to obtain historical job information\n';
  expect(statesByJob(list('pbs', '2.p', { status: 35, stdout, stderr }))).toMatchObject({
    '2.p': { kind: 'running', leftMs: 540_000 },
    '3[1].p': { kind: 'queued', reason: 'Not Running: User has reached queue run1 running job limit.' },
    '3[2].p': { kind: 'ended', expected: true },
  });
});

test("Grid Engine's listing has pending jobs whatever the defaults of qstat are", () => {
  expect(DIALECTS.sge.list([])[0].argv.join(' ')).toContain('-s prs');
});

test("LSF's listing is read whatever its status, and a host out of contact is not the end of a job", () => {
  const stdout =
    'Cannot connect to LSF. Please wait ...\nJOBID   USER    STAT  QUEUE\n' +
    '113     alice   UNKWN normal  node1  48*s06   drover-x-lsf-1[2]  Dec 25 16:17\n106 alice EXIT short node1 a:a e3 Dec 25 16:17\n';
  expect(list('lsf', '113', { status: 255, stdout, stderr: 'Job <999> is not found' })).toMatchObject([
    { job: '113[2]', name: 'drover-x-lsf-1', index: 2, state: { kind: 'running' } },
    { job: '106', state: { kind: 'ended' } },
  ]);
});

test.for([
  ['slurm', { stdout: '' }, { status: 1, stderr: 'error: Unable to contact slurm controller (connect failure)' }],
  ['htcondor', { stdout: '' }, { status: 1, stderr: 'Error: (null)' }],
  ['pbs', { status: 153, stderr: 'qstat: Unknown Job Id 5' }, { status: 255, stderr: 'Connection refused' }],
  [
    'torque',
    { status: 153, stderr: 'qstat: Unknown Job Id Error 5' },
    { status: 111, stderr: 'Unable to communicate with tq1' },
  ],
  ['lsf', { status: 255, stderr: 'Job <5> is not found' }, { status: 255, stderr: 'Connection refused by server' }],
  ['sge', { stdout: '<job_info><queue_info/></job_info>' }, { status: 1, stderr: 'error: commlib error' }],
])('on %s, a server that is down is not an empty queue, nor a cancellation', ([type, empty, down]) => {
  expect([list(type, '5', empty), list(type, '5', down), list(type, '5', { status: 'unfinished' })]).toEqual([
    [],
    null,
    null,
  ]);
  expect(DIALECTS[type].cancel(['5'])[0].parse({ stdout: '', ...down })).toBe(false);
});

test.for([
  ['htcondor', { status: 1, stderr: 'Job 9999.0 not found' }],
  ['pbs', { status: 35, stderr: 'qdel: Job has finished 54.pbs1\nqdel: Unknown Job Id 999' }],
  ['torque', { status: 153, stderr: 'qdel: nonexistent job id: 999' }],
  ['lsf', { status: 255, stderr: 'Job <101>: Job has already finished\nJob <113>: Operation is in progress' }],
  ['sge', { status: 1, stdout: 'denied: job "9999" does not exist\nroot has deleted job 4' }],
])('on %s, a job that is gone already counts as cancelled', ([type, reply]) => {
  expect(DIALECTS[type].cancel(['5'])[0].parse({ stdout: '', stderr: '', ...reply })).toBe(true);
});

test('cancelling names the server of each job, and never all jobs', () => {
  const lines = (type, jobs) => DIALECTS[type].cancel(jobs).map(({ argv }) => argv.join(' '));
  expect(lines('slurm', ['1', '2;blue', '3'])).toEqual(['scancel 1 3', 'scancel --clusters=blue 2']);
  expect(lines('htcondor', ['1.0;s;p'])).toEqual(['condor_rm -name s -pool p 1.0']);
  expect(lines('lsf', ['0', ''])).toEqual([]);
  expect(Object.keys(DIALECTS).flatMap((type) => lines(type, []))).toEqual([]);
});
