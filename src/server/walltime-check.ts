/** Warns of a run whose tasks may take longer than its pilots last, before any pilot is spent on finding that out. */

import type { Notify } from '../model/context.ts';
import { spell } from '../model/option-names.ts';
import type { RunSpec } from '../model/run.ts';
import type { SiteSpec } from '../model/site.ts';
import { SECOND_MS } from '../model/units.ts';
import { describeShortWalltime } from '../scheduler/walltime.ts';
import { findRun } from '../store/read/runs.ts';
import type { StoreReader } from '../store/read/store-reader.ts';
import { readStatistics } from '../store/statistics.ts';

export function warnOfShortWalltime(
  store: StoreReader | undefined,
  name: string,
  spec: RunSpec,
  sites: SiteSpec[],
  notify: Notify,
): void {
  if (sites.every(({ walltimeMs }) => walltimeMs === null)) return;
  const run = store && findRun(store, name);
  const [slowest] = run ? readStatistics(store, run).slowest : [];
  const warning =
    describeShortWalltime(sites, 'a task has taken', (slowest?.seconds ?? 0) * SECOND_MS) ??
    describeShortWalltime(sites, spell`--estimate is`, spec.deadline?.estimateMs ?? 0) ??
    describeShortWalltime(sites, spell`--timeout is`, spec.timeoutMs ?? 0);
  if (warning) notify(warning);
}
