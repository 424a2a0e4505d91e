/** These queries read the row of a run. */
import type { MergeRecord } from '../../model/merge.ts';
import type { Activity, Ending, RunSpec } from '../../model/run.ts';
import { column, jsonColumn, type RowFrom } from '../engine/database.ts';
import { type StoreReader, selectRows } from './store-reader.ts';

export type StoredRun = RowFrom<typeof RUN>;
const RUN = {
  id: column('id'),
  name: column<string>('name'),
  spec: jsonColumn<RunSpec>('spec'),
  startedAtMs: column('started_at'),
  updatedAtMs: column('updated_at'),
  /** The ending is null while the run is live, and after its coordinator was killed. */
  ending: jsonColumn<Ending | null>('ending'),
  activity: jsonColumn<Activity | null>('activity'),
  inputComplete: column<0 | 1>('input_complete'),
  endPosition: column('listed_to'),
  total: column('total'),
  done: column('done'),
  failed: column('failed'),
  skipped: column('skipped'),
  cancelled: column('cancelled'),
  merge: jsonColumn<MergeRecord | null>('merge'),
};

export function findRun(store: StoreReader, name: string): StoredRun | undefined {
  return selectRows(store, RUN, 'FROM runs WHERE name = ?', name)[0];
}

/** A run that has been restarted stays under this name until a task of the new run succeeds. */
export const nameBeforeRestart = (run: string): string => `${run}/earlier`;
