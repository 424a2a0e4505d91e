import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { readIfThere } from './files.ts';

/** The CPUs that this process may use: its affinity mask, cut down by any cgroup quota above it. */
export function grantedCpus(root = '/'): number {
  let cpus = availableParallelism();
  for (const line of readIfThere(join(root, 'proc/self/cgroup'))?.split('\n') ?? []) {
    const [, controllers, path] = /^\d+:([^:]*):(\/.*)$/.exec(line) ?? [];
    if (path === undefined || (controllers && !controllers.split(',').includes('cpu'))) continue;
    for (let group = path; ; group = dirname(group)) {
      cpus = Math.min(cpus, quotaCpus(join(root, 'sys/fs/cgroup', controllers ? 'cpu' : '', group)));
      if (group === '/') break;
    }
  }
  return cpus;
}

function quotaCpus(group: string): number {
  const read = (file: string): string | undefined => readIfThere(join(group, file));
  const [quota, period] = read('cpu.max')?.split(' ') ?? [read('cpu.cfs_quota_us'), read('cpu.cfs_period_us')];
  const cpus = Math.ceil(Number(quota) / Number(period));
  return cpus > 0 ? cpus : Infinity;
}
