/** What a worker may use: what its batch job was granted, or else what its machine lets it have. */
import { readdirSync } from 'node:fs';
import { totalmem } from 'node:os';
import type { Grant } from '../model/pilot.ts';
import type { BatchJob } from '../system/batch-job.ts';
import { grantedCpus } from '../system/cpus.ts';
import { ifThere } from '../system/files.ts';

export function grantOf(job: BatchJob | undefined): Grant {
  const visible = process.env.CUDA_VISIBLE_DEVICES?.split(',').filter((device) =>
    /^(?:\d|GPU-|MIG-)/.test(device.trim()),
  );
  const onMachine = (): number => ifThere(() => readdirSync('/proc/driver/nvidia/gpus').length) ?? 0;
  return {
    cpus: job?.cpus ?? grantedCpus(),
    memoryBytes: job?.memoryBytes ?? Math.min(totalmem(), process.constrainedMemory() || Infinity),
    gpus: visible?.length ?? (job ? (job.gpus ?? 0) : onMachine()),
  };
}
