/** Lists the standing pools, from their stores. */

import { catchDroverError, DroverError } from '../model/errors.ts';
import { buildSiteSpecs } from '../sites/specs.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { findDatabase, folderOfPool, runDefinitionsFolder } from '../store/layout.ts';
import { readPilots, readWhereJson } from '../store/read/pilots.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { listFolder } from '../system/files.ts';

export interface PoolStatus {
  pool: string;
  state: 'running' | 'stopped';
  coordinator: { host: string; pid: number } | null;
  /** Each site may have up to `workers` pilots. */
  sites: { name: string; workers: number }[];
  /** These pilots are not known to have ended. */
  pilots: { running: number; queued: number };
  /** These runs of the command line are on the pool, or will go on when it is started. */
  runs: string[];
}

/** The error of a pool that cannot be read goes to `onUnreadable`. */
export function listPools(onUnreadable: (error: DroverError) => void): PoolStatus[] {
  return listFolder(folderOfPool(''))
    .toSorted()
    .flatMap((name) => {
      const status = findDatabase(folderOfPool(name)) ? catchDroverError(() => readPoolStatus(name)) : [];
      if (!(status instanceof DroverError)) return status;
      onUnreadable(status);
      return [];
    });
}

function readPoolStatus(pool: string): PoolStatus {
  const store = new ReadOnlyStore(folderOfPool(pool));
  const owner = findLiveOwner(store.folder);
  try {
    const pilots = readPilots(store, 'unended').filter(({ state }) => state !== 'ending');
    const running = pilots.filter(({ startedAtMs }) => startedAtMs !== null).length;
    return {
      pool,
      state: owner ? 'running' : 'stopped',
      coordinator: owner ? { host: owner.host, pid: owner.pid } : null,
      sites: buildSiteSpecs(JSON.parse(readWhereJson(store))).map(({ name, workers }) => ({ name, workers })),
      pilots: { running, queued: pilots.length - running },
      runs: listFolder(runDefinitionsFolder(store.folder)).toSorted(),
    };
  } finally {
    store.refresh();
  }
}
