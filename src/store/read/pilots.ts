/** These queries read a pool's sites, pilots and workers. */

import type { PilotInfo, WorkerRegistration } from '../../model/pilot.ts';
import { type Columns, column, jsonColumn } from '../engine/database.ts';
import { type StoreReader, selectRows, selectValue } from './store-reader.ts';

export function readWhereJson(store: StoreReader): string {
  return String(selectValue(store, 'SELECT where_options FROM settings'));
}

export const PILOT: Columns<PilotInfo> = {
  id: 'id',
  site: 'site',
  siteType: 'site_type',
  host: 'host',
  link: 'link',
  nodes: 'nodes',
  size: 'size',
  seat: 'seat',
  state: 'state',
  job: 'job',
  reason: 'reason',
  walltimeMs: 'walltime',
  submittedAtMs: 'submitted_at',
  startedAtMs: 'started_at',
  endedAtMs: 'ended_at',
};

const PILOT_FILTERS = { all: '1', unended: "state != 'ended'" };

export function readPilots(store: StoreReader, which: 'all' | 'unended'): PilotInfo[] {
  const rest = `FROM pilots WHERE ${PILOT_FILTERS[which]} ORDER BY submitted_at`;
  return selectRows<PilotInfo>(store, { ...PILOT, size: jsonColumn('size') }, rest);
}

export const WORKER: Columns<WorkerRegistration> = {
  id: 'id',
  pilot: 'pilot',
  host: 'host',
  pid: 'pid',
  slots: 'slots',
  cpuLimit: 'cpu_limit',
  cpus: 'cpus',
  memoryBytes: 'memory_bytes',
  gpus: 'gpus',
  joinedAtMs: 'joined_at',
};

export function readWorkers(store: StoreReader, which: 'all' | 'unended'): WorkerRegistration[] {
  const rest = `FROM workers WHERE pilot IN (SELECT id FROM pilots WHERE ${PILOT_FILTERS[which]}) ORDER BY joined_at`;
  return selectRows(store, WORKER, rest);
}

/** For each worker whose coordinator died, this gives the time when that was last seen. */
export function readOrphanedTimes(store: StoreReader): Map<string, number> {
  const columns = { id: column<string>('id'), atMs: column('orphaned_at') };
  const rows = selectRows(store, columns, 'FROM workers WHERE orphaned_at IS NOT NULL');
  return new Map(rows.map(({ id, atMs }) => [id, atMs]));
}
