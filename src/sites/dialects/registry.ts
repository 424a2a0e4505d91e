import type { SiteSpec } from '../../model/site.ts';
import type { BatchSystem } from '../enclosing-job.ts';
import type { Dialect } from './dialect.ts';
import { htcondor } from './htcondor.ts';
import { lsf } from './lsf.ts';
import { pbs } from './pbs.ts';
import { sge } from './sge.ts';
import { slurm } from './slurm.ts';
import { torque } from './torque.ts';

export const DIALECTS: Record<BatchSystem, Dialect> = { slurm, htcondor, pbs, torque, lsf, sge };

const isBatchSystem = (name: string): name is BatchSystem => Object.hasOwn(DIALECTS, name);

export const BATCH_SYSTEMS = Object.keys(DIALECTS).filter(isBatchSystem);

/** Gives the dialect in which a site submits its pilots, if its type is a batch system. */
export function findDialect({ type }: SiteSpec): Dialect | undefined {
  return isBatchSystem(type) ? DIALECTS[type] : undefined;
}
