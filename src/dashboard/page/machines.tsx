/** Sites, pilots and workers. */
import type { JSX } from 'preact';
import { formatResources } from '../../model/resources.ts';
import { formatBytes, formatCount, formatDuration, formatSeconds } from '../../model/units.ts';
import type { Overview } from '../../model/views.ts';
import { Card, Empty, formatRoughDuration, State, showAmount, Table } from './components.tsx';

const formatShown = (shown: number, all: number): string =>
  shown < all ? `the first ${formatCount(shown)} of ${formatCount(all)}` : formatCount(all);

export function Sites({ sites }: Pick<Overview, 'sites'>): JSX.Element | null {
  const rows = sites.map(({ name, type, ...site }) => ({
    key: name,
    Site: [<b>{name}</b>, type !== name && <span class="faint"> {type}</span>],
    'Pilots running#': showAmount(site.running),
    'Queued#': showAmount(site.queued),
    'Ended#': showAmount(site.ended),
    'Wanted#': showAmount(site.wanted),
    'Cap#': showAmount(site.cap),
    'Queue wait#': showAmount(site.waitMs, formatDuration),
    Reason: site.reason,
  }));
  return rows.length === 0 ? null : (
    <Card title="Sites">
      <Table rows={rows} />
    </Card>
  );
}

type MachinesTabProps = { overview: Overview; onDrain: ((worker: string) => void) | undefined };

export function MachinesTab({ overview, onDrain }: MachinesTabProps): JSX.Element {
  const { sites, pilotCount, workerCount, status } = overview;
  const workers = overview.workers.map(({ id, state, granted, running, ...worker }) => ({
    key: id,
    Worker: <b title={granted ? formatResources(granted) : undefined}>{id}</b>,
    State: <State state={state} />,
    Host: worker.host,
    'Slots#': showAmount(worker.slots || null, (all) =>
      state === 'ended' || state === 'unknown' ? String(all) : `${running} / ${all}`,
    ),
    'Done#': showAmount(worker.done),
    'Failed#': showAmount(worker.failed),
    'CPU now#': showAmount(worker.load, (cpus) => `${Math.round(100 * cpus)}%`),
    'CPU time#': showAmount(worker.cpuSeconds || null, formatSeconds),
    'Memory#': showAmount(worker.memoryBytes, formatBytes),
    'Read#': showAmount(worker.readBytes || null, formatBytes),
    'Written#': showAmount(worker.writeBytes || null, formatBytes),
    '#': onDrain && (state === 'idle' || state === 'busy') && (
      <button class="small" aria-label={`Drain ${id}`} onClick={() => onDrain(id)}>
        Drain
      </button>
    ),
  }));
  const pilots = overview.pilots.map(({ id, state, job, waitMs, leftMs, reason }) => ({
    key: id,
    Pilot: <b>{id}</b>,
    State: <State state={state} />,
    Job: job,
    'Queue wait#': showAmount(waitMs, formatDuration),
    'Time left#': showAmount(leftMs, formatRoughDuration),
    Reason: reason,
  }));
  const why = status.pool && `The pilots belong to pool ${status.pool}, and are shown while the run is live.`;
  const noWorkers = <Empty title="No worker has joined">A worker joins when its pilot starts.</Empty>;
  return (
    <>
      <Sites sites={sites} />
      <Card title="Workers" aside={workerCount > 0 && formatShown(workers.length, workerCount)}>
        {workers.length === 0 ? noWorkers : <Table rows={workers} />}
      </Card>
      <Card title="Pilots" aside={pilotCount > 0 && formatShown(pilots.length, pilotCount)}>
        {pilots.length === 0 ? <Empty title="No pilots">{why}</Empty> : <Table rows={pilots} />}
      </Card>
    </>
  );
}
