/** These queries read a pool's sites, pilots and workers. */

import type { PilotInfo, WorkerRegistration } from '../../model/pilot.ts';
import type { Columns } from '../engine/database.ts';
import type { StoreReader } from './store-reader.ts';

export function readWhereJson(pool: StoreReader): string {
  return String(pool.read((database) => database.value('SELECT where_options FROM settings')));
}

const PILOT: Columns<PilotInfo> = {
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

export function readPilots(pool: StoreReader, which: 'all' | 'unended'): PilotInfo[] {
  const rest = `FROM pilots WHERE ${which === 'all' ? '1' : "state != 'ended'"} ORDER BY submitted_at`;
  const rows = pool.read((database) => database.rows<Omit<PilotInfo, 'size'> & { size: string }>(PILOT, rest));
  return rows.map((row) => ({ ...row, size: JSON.parse(row.size) }));
}

const WORKER: Columns<WorkerRegistration> = {
  id: 'w.id',
  pilot: 'w.pilot',
  host: 'w.host',
  pid: 'w.pid',
  slots: 'w.slots',
  cpuLimit: 'w.cpu_limit',
  cpus: 'w.cpus',
  memoryBytes: 'w.memory_bytes',
  gpus: 'w.gpus',
  joinedAtMs: 'w.joined_at',
};

export function readWorkers(pool: StoreReader, which: 'all' | 'unended'): WorkerRegistration[] {
  const rest = `FROM workers w JOIN pilots p ON p.id = w.pilot WHERE ${which === 'all' ? '1' : "p.state != 'ended'"} ORDER BY w.joined_at`;
  return pool.read((database) => database.rows(WORKER, rest));
}

/** When its coordinator was last seen, for each worker that one left behind by dying. */
export function readOrphanedTimes(pool: StoreReader): Map<string, number> {
  const columns = { id: 'id', atMs: 'orphaned_at' };
  type Row = { id: string; atMs: number };
  const rows = pool.read((database) => database.rows<Row>(columns, 'FROM workers WHERE orphaned_at IS NOT NULL'));
  return new Map(rows.map(({ id, atMs }) => [id, atMs]));
}
