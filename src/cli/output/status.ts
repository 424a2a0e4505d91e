/** This module puts a run's status into words, and lists into tables. */
import { printable } from '../../model/bytes.ts';
import { formatCount, formatDuration } from '../../model/units.ts';
import type { RunStatus } from '../../model/views.ts';
import { findStopCause, nextSteps } from '../../results/next-steps.ts';
import { describeMerge, formatTaskCounts } from './summary.ts';

const SHOWN_PILOTS = 12;
export const WORKER_HEADINGS = ['WORKER', 'HOST', 'STATE', 'SLOTS', 'DONE', 'FAILED', 'CPU', 'MEMORY'];

export function formatTable(rows: string[][]): string {
  const width = (column: number): number => rows.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), 0);
  const widths = rows[0]?.map((_, column) => width(column)) ?? [];
  const pad = (cell: string, column: number): string => cell.padEnd(widths[column] ?? 0);
  return rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}

export const formatAgo = (time: string): string =>
  `${formatDuration(Math.max(1000, Date.now() - Date.parse(time)))} ago`;
export const formatRunCommand = ({ command }: RunStatus, width: number): string =>
  printable(command ?? '(each line is a command)', width);

function describeDeadline({ deadline, state, updatedAt }: RunStatus): string | undefined {
  if (deadline === null) return undefined;
  const isOver = state === 'done' || state === 'failed';
  const spareMs = Date.parse(deadline) - (isOver ? Date.parse(updatedAt) : Date.now());
  const time = formatDuration(Math.abs(spareMs));
  if (isOver) return spareMs >= 0 ? `met, with ${time} to spare` : `missed by ${time}`;
  return spareMs >= 0 ? `in ${time}` : `passed ${time} ago`;
}

export function formatStatusLine(status: RunStatus): string {
  return `run ${status.run}: ${status.state}, ${formatTaskCounts(status)}${status.waitingFor ? `; waiting for ${status.waitingFor}` : ''}`;
}

export function formatStatus(status: RunStatus): string {
  const { coordinator, pilots } = status;
  const pilotLines = pilots.slice(0, SHOWN_PILOTS).map(({ id, state, job, reason }) => {
    const known = coordinator ? state : `last seen ${state}`;
    return `${id}${job ? ` (job ${job})` : ''} ${known}${reason ? `: ${printable(reason, 100)}` : ''}`;
  });
  if (pilots.length > SHOWN_PILOTS) pilotLines.push(`and ${formatCount(pilots.length - SHOWN_PILOTS)} more`);
  const fields: [string, string | undefined][] = [
    ['command', formatRunCommand(status, 200)],
    ['folder', printable(status.folder, 200)],
    [
      'started',
      `${formatAgo(status.startedAt)}${coordinator ? `; live on ${coordinator.host}, pid ${coordinator.pid}` : ''}`,
    ],
    ['pool', status.pool ?? undefined],
    ['left', status.leftMs === null ? undefined : `about ${formatDuration(status.leftMs)}`],
    ['deadline', describeDeadline(status)],
    ['stopped', findStopCause(status)],
    ['pilots', pilotLines.join('\n')],
  ];
  const lines = fields.flatMap(([label, text]) =>
    text ? [`  ${label.padEnd(9)}${text.replaceAll('\n', `\n${' '.repeat(11)}`)}`] : [],
  );
  return [formatStatusLine(status), ...lines, ...describeMerge(status), ...nextSteps(status)].join('\n');
}
