/**
 * What the batch job around this process was granted. Each batch system has its own way of saying. The worker
 * bundles this file, so it imports nothing else of sites/.
 */
import { MIB, SECOND_MS } from '../model/units.ts';
import { readIfExists } from '../system/files.ts';

/** A job of one system may have another's variables too, so the first of these whose variables are set is taken. */
const DETECTION_ORDER = ['htcondor', 'slurm', 'torque', 'pbs', 'lsf', 'sge'] as const;
export type BatchSystem = (typeof DETECTION_ORDER)[number];

type Environment = NodeJS.ProcessEnv;

/** Amounts are for this node. What the system does not say is undefined. */
export interface EnclosingJob {
  system: BatchSystem;
  id: string;
  nodes: number;
  cpus?: number;
  memoryBytes?: number;
  gpus?: number;
  /** Which GPUs, as CUDA names them. */
  devices?: string[];
  scratch?: string;
  /** By the node's calendar clock. */
  endsAtMs?: number;
}

type Reader = (env: Environment, host: string) => Omit<EnclosingJob, 'system'> | undefined;

function amount(text: string | undefined, unit = 1): number | undefined {
  // A job ad keeps `12 * 3600` as it was written.
  const value = (text ?? '').split('*').reduce((product, factor) => product * Number(factor), 1);
  return value > 0 ? value * unit : undefined;
}

const listOf = (text: string | undefined): string[] | undefined => text?.match(/[\w/-]+/g) ?? undefined;

function rowsOf(file: string | undefined): string[][] {
  const lines = (file === undefined ? '' : (readIfExists(file) ?? '')).split('\n');
  return lines.filter((line) => line.trim()).map((line) => line.trim().split(/\s+/));
}

/** Of a job's hosts with their slots: how many there are, and the slots on this one. */
function spread(slots: [host: string, count: number][], host: string): { nodes: number; cpus: number | undefined } {
  const nodes = new Set(slots.map(([name]) => name)).size;
  const here = slots.filter(([name]) => nodes === 1 || name.split('.')[0] === host.split('.')[0]);
  return { nodes: Math.max(1, nodes), cpus: here.reduce((sum, [, count]) => sum + count, 0) || undefined };
}

const pbsHosts = (env: Environment, host: string): ReturnType<typeof spread> =>
  spread(
    rowsOf(env.PBS_NODEFILE).map(([name = '']) => [name, 1]),
    host,
  );

const adOf = (file: string | undefined): Environment =>
  Object.fromEntries(rowsOf(file).map(([name, , ...value]) => [name, value.join(' ')]));

const READERS: Record<BatchSystem, Reader> = {
  slurm(env) {
    if (!env.SLURM_JOB_ID) return undefined;
    const cpus = amount(env.SLURM_CPUS_ON_NODE);
    return {
      id: env.SLURM_JOB_ID,
      nodes: amount(env.SLURM_JOB_NUM_NODES ?? env.SLURM_NNODES) ?? 1,
      cpus,
      memoryBytes: amount(env.SLURM_MEM_PER_NODE, MIB) ?? amount(env.SLURM_MEM_PER_CPU, MIB * (cpus ?? 1)),
      gpus: amount(env.SLURM_GPUS_ON_NODE),
      devices: listOf(env.SLURM_STEP_GPUS ?? env.SLURM_JOB_GPUS),
      scratch: env.SLURM_TMPDIR,
      endsAtMs: amount(env.SLURM_JOB_END_TIME, SECOND_MS),
    };
  },
  htcondor(env) {
    if (!env._CONDOR_JOB_AD) return undefined;
    const [job, machine] = [adOf(env._CONDOR_JOB_AD), adOf(env._CONDOR_MACHINE_AD)];
    const started = amount(job.JobCurrentStartDate) ?? Infinity;
    const limits = [job.MaxRuntime, job.AllowedJobDuration, job.AllowedExecuteDuration];
    const ends = [
      ...limits.map((limit) => started + (amount(limit) ?? Infinity)),
      amount(machine.GLIDEIN_ToDie) ?? Infinity,
    ];
    return {
      id: `${job.ClusterId}.${job.ProcId}`,
      nodes: 1,
      cpus: amount(job.CpusProvisioned) ?? amount(machine.Cpus),
      memoryBytes: amount(job.MemoryProvisioned, MIB) ?? amount(machine.Memory, MIB),
      gpus: amount(job.GPUsProvisioned) ?? amount(machine.GPUs),
      devices: listOf(job.AssignedGPUs ?? machine.AssignedGPUs)?.map((name) => name.replace(/^CUDA/, '')),
      scratch: env._CONDOR_SCRATCH_DIR,
      endsAtMs: Number.isFinite(Math.min(...ends)) ? Math.min(...ends) * SECOND_MS : undefined,
    };
  },
  // Its node file has a line for each core.
  torque(env, host) {
    if (!env.PBS_JOBID || !(env.PBS_NUM_PPN || /torque/i.test(env.PBS_VERSION ?? ''))) return undefined;
    const cards = rowsOf(env.PBS_GPUFILE).map(([name = '']) => name.split(/-gpu(?=\d+$)/));
    const isOneHost = new Set(cards.map(([name]) => name)).size === 1;
    const devices = cards.flatMap(([name = '', index = '']) =>
      isOneHost || name.split('.')[0] === host.split('.')[0] ? index : [],
    );
    return { id: env.PBS_JOBID, ...pbsHosts(env, host), ...(devices.length > 0 && { gpus: devices.length, devices }) };
  },
  // Its node file has a line for each chunk, or for each MPI process.
  pbs: (env, host) =>
    env.PBS_JOBID ? { id: env.PBS_JOBID, ...pbsHosts(env, host), cpus: amount(env.NCPUS) } : undefined,
  lsf(env, host) {
    if (!env.LSB_JOBID) return undefined;
    const pairs = [...(env.LSB_MCPU_HOSTS ?? '').matchAll(/(\S+) (\d+)/g)];
    return {
      id: amount(env.LSB_JOBINDEX) ? `${env.LSB_JOBID}[${env.LSB_JOBINDEX}]` : env.LSB_JOBID,
      ...spread(
        pairs.map(([, name = '', count]) => [name, Number(count)]),
        host,
      ),
      scratch: env.__LSF_JOB_TMPDIR__,
    };
  },
  sge(env, host) {
    if (!env.JOB_ID || !env.NSLOTS) return undefined;
    const { nodes, cpus } = spread(
      rowsOf(env.PE_HOSTFILE).map(([name = '', count]) => [name, Number(count)]),
      host,
    );
    const id = amount(env.SGE_TASK_ID) ? `${env.JOB_ID}.${env.SGE_TASK_ID}` : env.JOB_ID;
    return {
      id,
      nodes,
      cpus: cpus ?? amount(env.NSLOTS),
      scratch: env.TMPDIR ?? env.TMP,
      devices: env.SGE_HGR_gpu?.match(/\d+/g) ?? undefined,
    };
  },
};

/** With `only`, another system's variables are passed over: they may have come along from the submitter. */
export function detectEnclosingJob(env: Environment, host: string, only?: string): EnclosingJob | undefined {
  for (const system of DETECTION_ORDER.filter((name) => name === (only ?? name))) {
    const job = READERS[system](env, host);
    if (job) return { system, ...job };
  }
  return undefined;
}
