/** The queries in this folder work for a store's owner and for any other process. Each gives a page of bounded size. */
import type { RunId } from '../../model/run.ts';
import { MIB } from '../../model/units.ts';
import type { Database } from '../engine/database.ts';

/** A pool that is open, for writing or not. */
export interface StoreReader {
  readonly folder: string;
  /** `ask` may be called more than once, and sees one consistent state each time. */
  read<T>(ask: (database: Database) => T): T;
}

/** How many rows to fetch at once, so that even the longest values of the run fit in a few megabytes. */
export function pageLength(database: Database, run: RunId, most: number, withResults = false): number {
  const sql = 'SELECT longest_input + ? * longest_result FROM runs WHERE id = ?';
  return Math.max(1, Math.min(most, Math.floor((4 * MIB) / Number(database.value(sql, Number(withResults), run)))));
}

export const ROWS_PER_STEP = 50_000;
