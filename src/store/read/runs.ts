/** These queries read the row of a run. */
import type { MergeRecord } from '../../model/merge.ts';
import type { Activity, Ending, RunId, RunSpec, Totals } from '../../model/run.ts';
import type { Columns } from '../engine/database.ts';
import type { StoreReader } from './store-reader.ts';

export interface StoredRun extends Totals {
  id: RunId;
  name: string;
  spec: RunSpec;
  startedAtMs: number;
  updatedAtMs: number;
  /** Null while it is live, and after its coordinator was killed. */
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

export function findRun(pool: StoreReader, name: string): StoredRun | undefined {
  type Json = 'spec' | 'ending' | 'activity' | 'merge';
  const [row] = pool.read((database) =>
    database.rows<Omit<StoredRun, Json> & Record<Json, string>>(RUN, 'FROM runs WHERE name = ?', name),
  );
  if (!row) return undefined;
  const [spec, ending, activity, merge] = [row.spec, row.ending, row.activity, row.merge].map((text) =>
    JSON.parse(text),
  );
  return { ...row, spec, ending, activity, merge };
}

/** The name under which a run stays, once it has been restarted, until a task of the new run succeeds. */
export const nameBeforeRestart = (run: string): string => `${run}/earlier`;
