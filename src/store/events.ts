/** A run's events make up its timeline. Each has a key, by which nothing that it stands for is done twice. */

import type { RunId } from '../model/run.ts';
import type { RunEvent } from '../model/views.ts';
import { column } from './engine/database.ts';
import { StoreEngine } from './engine/store-engine.ts';
import type { StoreReader } from './read/store-reader.ts';
import { selectRows } from './read/store-reader.ts';

/** The events of a pool itself are stored under this id, which no run has. */
export const POOL_EVENTS: RunId = 0;
const EVENT = { kind: column<RunEvent['kind']>('kind'), atMs: column('at'), message: column<string>('message') };

export function findEvent(store: StoreReader, run: RunId, key: string): RunEvent | undefined {
  return selectRows(store, EVENT, 'FROM events WHERE run = ? AND key = ?', run, key)[0];
}

/** Reads the latest events, and gives the oldest of them first. */
export function readEvents(store: StoreReader, run: RunId, most: number): RunEvent[] {
  return selectRows(store, EVENT, 'FROM events WHERE run = ? ORDER BY id DESC LIMIT ?', run, most).toReversed();
}

export function saveEvent(
  { transaction }: StoreEngine,
  run: RunId,
  key: string,
  kind: RunEvent['kind'],
  message: string,
): void {
  const sql = 'INSERT OR IGNORE INTO events (run, key, kind, at, message) VALUES (?, ?, ?, ?, ?)';
  transaction((database) => database.run(sql, run, key, kind, Date.now(), message.toWellFormed()));
}
