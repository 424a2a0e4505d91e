// The replies are in the forms that Slurm 22.05 prints.
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { siteOf } from '../../src/model/site.ts';
import { slurm } from '../../src/sites/slurm.ts';

const FILES = { name: 'drover-x', script: '/p/1.sh', log: '/p/100%/1.log', access: '/p/1.access' };
const submit = (where = {}) => slurm.submit(siteOf('slurm', where), FILES);
const FAILED = 'sbatch: error: Batch job submission failed:';
const POLICY = `${FAILED} Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)`;

test("a pilot's options become arguments", () => {
  const { argv } = submit({
    slots: { perCpu: 0, plus: 8 },
    walltimeMs: 61_000,
    queue: 'a b',
    account: 'lab',
    submitArgs: ['--mem=4G'],
  });
  expect(argv.slice(5)).toEqual([
    '--output=/p/100%%/1.log',
    '--cpus-per-task=8',
    '--time=2',
    '--partition=a b',
    '--account=lab',
    '--mem=4G',
    '--job-name=drover-x',
    '/p/1.sh',
  ]);
});

test.for([
  ['4\n', '4'],
  ['812;blue\n', '812;blue'],
  ['You have 1200 hours left\n2026\n812\n', '812'],
  ['Submitted batch job 812 on cluster blue\n', '812;blue'],
])('sbatch printed %j', ([stdout, job]) => {
  expect(submit().parse({ status: 0, stdout, stderr: '' })).toEqual({ kind: 'accepted', job });
});

test.for([
  [1, `sbatch: error: invalid partition specified: nope\n${FAILED} Invalid partition name specified`, 'invalid'],
  [
    1,
    `sbatch: error: Memory specification can not be satisfied\n${FAILED} Requested node configuration is not available`,
    'invalid',
  ],
  [255, 'sbatch: error: Invalid --time specification', 'invalid'],
  [1, `sbatch: error: QOSMaxWallDurationPerJobLimit\n${POLICY}`, 'invalid'],
  [1, `sbatch: error: QOSMaxSubmitJobPerUserLimit\n${POLICY}`, 'limit'],
  [1, `sbatch: error: AssocMaxSubmitJobLimit\n${POLICY}`, 'limit'],
  [1, `${FAILED} Unable to contact slurm controller (connect failure)`, 'unclear'],
  [0, '', 'unclear'],
  [1, 'the site says no', 'refused'],
])('sbatch exited %d with %j', ([status, stderr, kind]) => {
  expect(submit().parse({ status, stdout: '', stderr }).kind).toBe(kind);
});

test('a listing', () => {
  const stdout = readFileSync(new URL('../fixtures/squeue.txt', import.meta.url), 'utf8');
  const [command] = slurm.list(['4;blue']);
  expect(command.argv).toContain('--clusters=blue');
  expect(
    Object.fromEntries(command.parse({ status: 0, stdout, stderr: '' }).map(({ job, state }) => [job, state])),
  ).toEqual({
    '1;blue': { kind: 'ended', reason: 'its job is COMPLETED', expected: false },
    '7;blue': { kind: 'ended', reason: 'its job is FAILED (NonZeroExitCode)', expected: false },
    '8;blue': expect.objectContaining({ kind: 'hopeless' }),
    '10;blue': expect.objectContaining({ kind: 'hopeless', hint: expect.stringContaining('--walltime') }),
    '6;blue': expect.objectContaining({ kind: 'hopeless', reason: 'cannot start: JobHeldUser' }),
    '4;blue': { kind: 'running', leftMs: 597_000 },
    '5;blue': { kind: 'queued', reason: 'PartitionDown' },
    '12;blue': { kind: 'running', leftMs: null },
    '13;blue': { kind: 'ended', reason: 'its job is TIMEOUT (TimeLimit)', expected: true },
    '14;blue': { kind: 'running', leftMs: 93_784_000 },
    '15;blue': { kind: 'queued', reason: 'QOSMaxJobsPerUserLimit' },
  });
});

test('a controller that is down is not an empty queue, nor a cancellation', () => {
  const down = { stdout: '', stderr: 'error: Unable to contact slurm controller (connect failure)' };
  expect(slurm.list([])[0].parse({ ...down, status: 1 })).toBeNull();
  expect(slurm.cancel(['5'])[0].parse({ ...down, status: 8 })).toBe(false);
});

test('one scancel for each cluster', () => {
  expect(slurm.cancel(['1', '2;blue', '3']).map(({ argv }) => argv.join(' '))).toEqual([
    'scancel 1 3',
    'scancel --clusters=blue 2',
  ]);
});
