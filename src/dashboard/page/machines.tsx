/** Sites, pilots and workers. */
import type { JSX } from 'preact';
import { formatResources } from '../../model/resources.ts';
import { formatBytes, formatCount, formatDuration, formatSeconds } from '../../model/units.ts';
import type { Overview } from '../../model/views.ts';
import { Amount, Card, Empty, formatRoughDuration, State, Table } from './components.tsx';

const formatShown = (shown: number, all: number): string =>
  shown < all ? `the first ${formatCount(shown)} of ${formatCount(all)}` : formatCount(all);

export function Sites({ sites }: Pick<Overview, 'sites'>): JSX.Element {
  return (
    <Card title="Sites">
      <Table headings={['Site', 'Pilots running#', 'Queued#', 'Ended#', 'Wanted#', 'Cap#', 'Queue wait#', 'Reason']}>
        {sites.map(({ name, type, running, queued, ended, wanted, cap, waitMs, reason }) => (
          <tr key={name}>
            <td>
              <b>{name}</b> {type !== name && <span class="faint">{type}</span>}
            </td>
            {[running, queued, ended, wanted, cap].map((count, at) => (
              <Amount key={at} of={count} />
            ))}
            <Amount of={waitMs} as={formatDuration} />
            <td class="words">{reason}</td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}

interface MachinesTabProps {
  overview: Overview;
  onDrain: ((worker: string) => void) | undefined;
}

export function MachinesTab({ overview, onDrain }: MachinesTabProps): JSX.Element {
  const { sites, pilots, pilotCount, workers, workerCount, status } = overview;
  const why = status.pool
    ? `The pilots belong to pool ${status.pool}, and are shown while the run is live.`
    : undefined;
  return (
    <>
      {sites.length > 0 && <Sites sites={sites} />}
      <Card title="Workers" aside={workerCount > 0 && formatShown(workers.length, workerCount)}>
        {workers.length === 0 ? (
          <Empty title="No worker has joined">A worker joins when its pilot starts.</Empty>
        ) : (
          <Table
            headings={[
              'Worker',
              'State',
              'Host',
              'Slots#',
              'Done#',
              'Failed#',
              'CPU now#',
              'CPU time#',
              'Memory#',
              'Read#',
              'Written#',
              '',
            ]}
          >
            {workers.map(({ id, state, slots, granted, ...worker }) => (
              <tr key={id}>
                <td title={granted ? formatResources(granted) : undefined}>
                  <b>{id}</b>
                </td>
                <td>
                  <State state={state} />
                </td>
                <td>{worker.host}</td>
                <Amount
                  of={slots || null}
                  as={(all) => (state === 'ended' || state === 'unknown' ? String(all) : `${worker.running} / ${all}`)}
                />
                <Amount of={worker.done} />
                <Amount of={worker.failed} />
                <Amount of={worker.load} as={(cpus) => `${Math.round(100 * cpus)}%`} />
                <Amount of={worker.cpuSeconds || null} as={formatSeconds} />
                <Amount of={worker.memoryBytes} as={formatBytes} />
                <Amount of={worker.readBytes || null} as={formatBytes} />
                <Amount of={worker.writeBytes || null} as={formatBytes} />
                <td class="number">
                  {onDrain && (state === 'idle' || state === 'busy') && (
                    <button type="button" class="small" aria-label={`Drain ${id}`} onClick={() => onDrain(id)}>
                      Drain
                    </button>
                  )}
                </td>
              </tr>
            ))}
          </Table>
        )}
      </Card>
      <Card title="Pilots" aside={pilotCount > 0 && formatShown(pilots.length, pilotCount)}>
        {pilots.length === 0 ? (
          <Empty title="No pilots">{why}</Empty>
        ) : (
          <Table headings={['Pilot', 'State', 'Job', 'Queue wait#', 'Time left#', 'Reason']}>
            {pilots.map(({ id, state, job, waitMs, leftMs, reason }) => (
              <tr key={id}>
                <td>
                  <b>{id}</b>
                </td>
                <td>
                  <State state={state} />
                </td>
                <td>{job}</td>
                <Amount of={waitMs} as={formatDuration} />
                <Amount of={leftMs} as={formatRoughDuration} />
                <td class="words">{reason}</td>
              </tr>
            ))}
          </Table>
        )}
      </Card>
    </>
  );
}
