/** These queries read the row of a run. */
import type { MergeRecord } from '../../model/merge.ts';
import type { Activity, Ending, RunId, RunSpec, TaskTotals } from '../../model/run.ts';
import type { Columns } from '../engine/database.ts';
import { type StoreReader, selectRows } from './store-reader.ts';

export interface StoredRun extends TaskTotals {
  id: RunId;
  name: string;
  spec: RunSpec;
  startedAtMs: number;
  updatedAtMs: number;
  /** The ending is null while the run is live, and after its coordinator was killed. */
  ending: Ending | null;
  activity: Activity | null;
  inputComplete: 0 | 1;
  endPosition: number;
  merge: MergeRecord | null;
}

const RUN: Columns<StoredRun> = {
  id: 'id',
  name: 'name',
  spec: 'spec',
  startedAtMs: 'started_at',
  updatedAtMs: 'updated_at',
  ending: 'ending',
  activity: 'activity',
  inputComplete: 'input_complete',
  endPosition: 'listed_to',
  total: 'total',
  done: 'done',
  failed: 'failed',
  skipped: 'skipped',
  merge: 'merge',
};

export function findRun(store: StoreReader, name: string): StoredRun | undefined {
  type Json = 'spec' | 'ending' | 'activity' | 'merge';
  const [row] = selectRows<Omit<StoredRun, Json> & Record<Json, string>>(store, RUN, 'FROM runs WHERE name = ?', name);
  if (!row) return undefined;
  const [spec, ending, activity, merge] = [row.spec, row.ending, row.activity, row.merge].map((text) =>
    JSON.parse(text),
  );
  return { ...row, spec, ending, activity, merge };
}

/** A run that has been restarted stays under this name until a task of the new run succeeds. */
export const nameBeforeRestart = (run: string): string => `${run}/earlier`;
