import { expect } from 'vitest';
import { availableCpus } from '../../src/system/limits.ts';
import { test } from '../support/box.ts';

test.for([
  ['v2', '0::/job/step', { 'job/cpu.max': '50000 100000', 'job/step/cpu.max': 'max 100000' }],
  ['v1', '3:cpu,cpuacct:/job', { 'cpu/job/cpu.cfs_quota_us': '100000', 'cpu/job/cpu.cfs_period_us': '100000' }],
])('a cgroup %s quota limits the slots', ([, membership, files], { box }) => {
  box.write('proc/self/cgroup', membership);
  for (const [name, content] of Object.entries(files)) box.write(`sys/fs/cgroup/${name}`, content);
  expect(availableCpus(box.folder)).toBe(1);
});
