/** The queries in this folder work for a store's owner and for any other process. Each gives a page of bounded size. */
import type { RunId } from '../../model/run.ts';
import { MIB } from '../../model/units.ts';
import type { Columns, Database, SqlValue } from '../engine/database.ts';

export interface StoreReader {
  readonly folder: string;
  /** `query` may be called more than once, and sees one consistent state each time. */
  read<T>(query: (database: Database) => T): T;
}

export function selectRows<Row>(store: StoreReader, columns: Columns<Row>, rest: string, ...values: SqlValue[]): Row[] {
  return store.read((database) => database.rows(columns, rest, ...values));
}

export function selectValue(store: StoreReader, sql: string, ...values: SqlValue[]): unknown {
  return store.read((database) => database.value(sql, ...values));
}

/** Gives the number of rows to fetch at once, so that even the longest values of the run fit in a few megabytes. */
export function pageLength(database: Database, run: RunId, most: number, withResults = false): number {
  const sql = 'SELECT longest_input + ? * longest_result FROM runs WHERE id = ?';
  return Math.max(1, Math.min(most, Math.floor((4 * MIB) / Number(database.value(sql, Number(withResults), run)))));
}

/** A query that has to go through many rows takes this many at a time, so that its caller can let others have a turn. */
export const ROWS_PER_STEP = 50_000;
