/** This module puts a run's status into words. */

import { relative } from 'node:path';
import { printable } from '../model/bytes.ts';
import { abbreviate } from '../model/labels.ts';
import { formatCount, formatDuration, SECOND_MS } from '../model/units.ts';
import type { RunStatus } from '../model/views.ts';
import { isUnderWay } from '../model/views.ts';
import { findStopCause, nextSteps } from './next-steps.ts';

const SHOWN_PILOTS = 12;

export function formatTaskCounts({ tasks, inputComplete }: RunStatus): string {
  const others = (['failed', 'skipped', 'running', 'waiting', 'cancelled'] as const).filter(
    (state) => tasks[state] > 0,
  );
  const total = `${formatCount(tasks.total)}${inputComplete ? '' : '+'}`;
  return [
    `${formatCount(tasks.done)} of ${total} done`,
    ...others.map((state) => `${formatCount(tasks[state])} ${state}`),
  ].join(', ');
}

export function describeMerge(status: RunStatus): string[] {
  const { merge } = status;
  if (!merge) return [];
  const [first = '', last] = [merge.files[0], merge.files[1] && merge.files.at(-1)].map(
    (file) => file && printable(relative('.', file), 300),
  );
  const where = last ? `${first} to ${last}` : first;
  if (merge.state === 'done') return where ? [`Merged into ${where}`] : [];
  if (merge.state === 'incomplete')
    return [`The merge is INCOMPLETE: ${merge.message}. ${where ? `It is in ${where}` : 'Nothing was written.'}`];
  if (merge.state === 'failed') return [`The merge failed: ${merge.message}`];
  return [
    isUnderWay(status)
      ? `The merge ${status.open > 0 ? 'waits for the remaining tasks' : 'is under way'}.`
      : `The merge is not finished${merge.message ? `: ${merge.message}` : '.'}`,
  ];
}

const formatSince = (time: string | number): string =>
  formatDuration(Math.max(SECOND_MS, Date.now() - new Date(time).getTime()));

export const formatAgo = (time: string | number): string => `${formatSince(time)} ago`;

function formatRunningTask({ task, label, worker, startedAt }: RunStatus['longestRunning'][number]): string {
  return `task ${task} (${abbreviate(label, 60)}): ${formatSince(startedAt)} on ${worker}`;
}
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
  return `run ${status.run}: ${status.state}, ${formatTaskCounts(status)}${status.waitingFor && status.state !== 'paused' ? `; waiting for ${status.waitingFor}` : ''}`;
}

export function formatStatus(status: RunStatus): string {
  const { coordinator, chain, pilots, longestRunning, events } = status;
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
    [
      'chain',
      chain ? `${chain.jobs.length === 1 ? 'job' : 'jobs'} ${chain.jobs.join(', ')} on ${chain.site}` : undefined,
    ],
    ['left', status.leftMs === null ? undefined : `about ${formatDuration(status.leftMs)}`],
    ['deadline', describeDeadline(status)],
    ['stopped', findStopCause(status)],
    ['longest', longestRunning.map(formatRunningTask).join('\n')],
    ['pilots', pilotLines.join('\n')],
    ['events', events.map(({ atMs, message }) => `${formatAgo(atMs)}: ${printable(message, 200)}`).join('\n')],
  ];
  const lines = fields.flatMap(([label, text]) =>
    text ? [`  ${label.padEnd(9)}${text.replaceAll('\n', `\n${' '.repeat(11)}`)}`] : [],
  );
  return [formatStatusLine(status), ...lines, ...describeMerge(status), ...nextSteps(status)].join('\n');
}
