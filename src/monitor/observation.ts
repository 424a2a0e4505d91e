/** One observation of a run: its store as it is at one moment, and what its coordinator has just said. */

import type { RunStatus } from '../model/views.ts';
import type { Inspection } from '../server/inspection.ts';
import type { StoredRun } from '../store/read/runs.ts';
import type { StoreReader } from '../store/read/store-reader.ts';

export interface Observation {
  store: StoreReader;
  run: StoredRun;
  status: RunStatus;
  /** The answer is undefined if the coordinator was not asked, has ended or could not be reached. */
  answer: Inspection | undefined;
  noAnswerReason: string | undefined;
  /** Without an answer these come from the store, which does not know when they started. */
  runningTasks: Map<number, { worker: string; startedAtMs?: number | null }>;
}
