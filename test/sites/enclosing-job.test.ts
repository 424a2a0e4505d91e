import { expect } from 'vitest';
import { detectEnclosingJob } from '../../src/sites/enclosing-job.ts';
import { test } from '../support/box.ts';

const MIB = 2 ** 20;

test.for([
  [
    { SLURM_JOB_ID: '17', SLURM_CPUS_ON_NODE: '2', SLURM_MEM_PER_CPU: '512', SLURM_JOB_NUM_NODES: '3' },
    '',
    { system: 'slurm', nodes: 3, cpus: 2, memoryBytes: 1024 * MIB },
  ],
  [
    { _CONDOR_JOB_AD: 'FILE', _CONDOR_SCRATCH_DIR: '/s' },
    'ClusterId = 18\nProcId = 0\nCpusProvisioned = 2\nMemoryProvisioned = 1024\nGPUsProvisioned = 1\nJobCurrentStartDate = 1000\nMaxRuntime = 600\n',
    { system: 'htcondor', id: '18.0', cpus: 2, memoryBytes: 1024 * MIB, gpus: 1, scratch: '/s', endsAtMs: 1_600_000 },
  ],
  [{ PBS_JOBID: '0.p', NCPUS: '4', PBS_NODEFILE: 'FILE' }, 'a.x\nb.x\n', { system: 'pbs', nodes: 2, cpus: 4 }],
  [{ PBS_JOBID: '0.p', NCPUS: '1', PBS_NODEFILE: 'FILE' }, 'a\nb\nb\nb\n', { system: 'pbs', nodes: 2, cpus: 3 }],
  [
    { SLURM_JOB_ID: '1', SLURMD_NODENAME: 'b', SLURM_GPUS_ON_NODE: '2', SLURM_MEM_PER_GPU: '1024' },
    '',
    { memoryBytes: 2048 * MIB, isOutside: false },
  ],
  [{ SLURM_JOB_ID: '1' }, '', { isOutside: true }],
  [{ PBS_JOBID: '1.t', PBS_NUM_PPN: '2', PBS_NODEFILE: 'FILE' }, 'a\nb\nb\n', { system: 'torque', nodes: 2, cpus: 2 }],
  [
    { LSB_JOBID: '101', LSB_JOBINDEX: '0', LSB_MCPU_HOSTS: 'a 1 b 3 ' },
    '',
    { system: 'lsf', id: '101', nodes: 2, cpus: 3 },
  ],
  [
    { JOB_ID: '21', NSLOTS: '6', SGE_TASK_ID: 'undefined', PE_HOSTFILE: 'FILE', TMP: '/t' },
    'a 2 q x\nb 4 q x\n',
    { system: 'sge', id: '21', cpus: 4, scratch: '/t' },
  ],
])('the job in %j, on host b', ([env, file, expected], { box }) => {
  box.write('file', file);
  const given = Object.fromEntries(
    Object.entries(env).map(([name, value]) => [name, value === 'FILE' ? box.path('file') : value]),
  );
  expect(detectEnclosingJob(given, 'b.example')).toMatchObject(expected);
});

test("another system's variables, come along from the submitter, are passed over", () => {
  expect(detectEnclosingJob({ SLURM_JOB_ID: '1', LSB_JOBID: '2' }, 'b', 'lsf')).toMatchObject({ id: '2' });
  expect(detectEnclosingJob({ JOB_ID: 'a build' }, 'b')).toBeUndefined();
});
