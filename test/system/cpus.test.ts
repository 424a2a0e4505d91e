import { expect } from 'vitest';
import { availableCpus, availableMemory } from '../../src/system/limits.ts';
import { test } from '../support/box.ts';

test.for([
  ['v2', '0::/job/step', { 'job/cpu.max': '50000 100000', 'job/step/cpu.max': 'max 100000' }],
  ['v1', '3:cpu,cpuacct:/job', { 'cpu/job/cpu.cfs_quota_us': '100000', 'cpu/job/cpu.cfs_period_us': '100000' }],
])('a cgroup %s quota limits the slots', ([, membership, files], { box }) => {
  box.write('proc/self/cgroup', membership);
  for (const [name, content] of Object.entries(files)) box.write(`sys/fs/cgroup/${name}`, content);
  expect(availableCpus(box.folder)).toBe(1);
});

test.for([
  ['v2', '0::/job/step', { 'job/memory.max': '67108864', 'job/step/memory.max': 'max' }],
  ['v1', '4:memory:/job/step', { 'memory/job/memory.limit_in_bytes': '67108864' }],
])('the limit of a parent cgroup %s is the memory that there is', ([, membership, files], { box }) => {
  box.write('proc/self/cgroup', membership);
  for (const [name, content] of Object.entries(files)) box.write(`sys/fs/cgroup/${name}`, content);
  expect(availableMemory(box.folder)).toBe(2 ** 26);
});
