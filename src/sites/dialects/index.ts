import type { BatchSystem } from '../../model/site.ts';
import type { Dialect } from './dialect.ts';
import { htcondor } from './htcondor.ts';
import { lsf } from './lsf.ts';
import { pbs } from './pbs.ts';
import { sge } from './sge.ts';
import { slurm } from './slurm.ts';
import { torque } from './torque.ts';

export const DIALECTS: Record<BatchSystem, Dialect> = { slurm, htcondor, pbs, torque, lsf, sge };
