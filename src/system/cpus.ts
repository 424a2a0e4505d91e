import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { cgroupFolders } from './cgroups.ts';
import { readIfExists } from './files.ts';

/** Counts the CPUs that this process may use: its affinity mask, cut down by any cgroup quota above it. */
export function availableCpus(root = '/'): number {
  return Math.min(availableParallelism(), ...cgroupFolders('cpu', root).map(quotaCpus));
}

function quotaCpus(group: string): number {
  const read = (file: string): string | undefined => readIfExists(join(group, file));
  const [quota, period] = read('cpu.max')?.split(' ') ?? [read('cpu.cfs_quota_us'), read('cpu.cfs_period_us')];
  const cpus = Math.ceil(Number(quota) / Number(period));
  return cpus > 0 ? cpus : Infinity;
}
