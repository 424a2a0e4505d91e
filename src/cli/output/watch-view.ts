/** `status --watch` shows the dashboard's overview as lines of text. */

import { printable } from '../../model/bytes.ts';
import { abbreviate } from '../../model/labels.ts';
import { downsample } from '../../model/sum.ts';
import { formatBytes, formatCount, formatDuration, formatRate } from '../../model/units.ts';
import type { Overview } from '../../model/views.ts';
import { formatStatusLine } from '../../results/status-text.ts';
import { formatTable, WORKER_HEADINGS } from './status.ts';

const BAR_WIDTH = 40;
const SPARK_WIDTH = 40;
const SPARKS = '▁▂▃▄▅▆▇█';
const SHOWN_FAILURES = 4;

function formatProgressBar({ total, done, failed, skipped, cancelled, running }: Overview['status']['tasks']): string {
  const cells = (count: number): number => (count > 0 ? Math.max(1, Math.floor((BAR_WIDTH * count) / total)) : 0);
  const others = 'x'.repeat(cells(failed + skipped)) + '-'.repeat(cells(cancelled)) + '>'.repeat(cells(running));
  const bar = '#'.repeat(Math.max(0, Math.min(cells(done), BAR_WIDTH - others.length))) + others;
  return `[${bar.slice(0, BAR_WIDTH).padEnd(BAR_WIDTH, '.')}] ${total > 0 ? Math.floor((100 * done) / total) : 0}%`;
}

function formatSparkline(rates: number[]): string {
  const means = downsample(rates, Math.ceil(rates.length / SPARK_WIDTH));
  const most = Math.max(...means);
  return most > 0 ? means.map((mean) => SPARKS[Math.round((mean / most) * (SPARKS.length - 1))]).join('') : '';
}

const orBlank = (amount: number | null, format: (amount: number) => string): string =>
  amount === null ? '' : format(amount);

/** Workers get the rows that the rest leaves. */
export function formatWatchView(overview: Overview, rows: number): string[] {
  const { status, perSecond, sites, workers, workerCount, recentFailures } = overview;
  const pace = [
    formatProgressBar(status.tasks),
    perSecond > 0 ? formatRate(perSecond) : '',
    orBlank(status.leftMs, (ms) => `${formatDuration(Math.max(1000, ms))} left`),
    formatSparkline(overview.series.done),
  ];
  const section = (heading: string[], body: string[][]): string[] =>
    body.length > 0 ? ['', ...formatTable([heading, ...body]).split('\n')] : [];
  const top = [
    formatStatusLine(status),
    pace.filter(Boolean).join('  '),
    ...overview.explanation
      .slice(overview.isLive ? 1 : 0, 4)
      .filter((sentence) => !sites.some(({ reason }) => reason && sentence.includes(reason)))
      .map((sentence) => printable(sentence, 300)),
    ...section(
      ['SITE', 'RUNNING', 'QUEUED', 'WANTED', 'WAIT', ''],
      sites.map(({ name, running, queued, wanted, waitMs, reason }) => [
        name,
        String(running),
        String(queued),
        orBlank(wanted, String),
        orBlank(waitMs, formatDuration),
        printable(reason ?? '', 200),
      ]),
    ),
  ];
  const bottom = section(
    ['FAILED', 'INPUT', ''],
    recentFailures
      .slice(0, SHOWN_FAILURES)
      .map(({ task, label, message }) => [`task ${task}`, abbreviate(label, 30), printable(message, 200)]),
  );
  const present = workers.filter(({ state }) => state !== 'ended');
  const shown = present.slice(0, Math.max(1, rows - top.length - bottom.length - 4));
  const middle = section(
    WORKER_HEADINGS,
    shown.map(({ id, host, state, running, slots, done, failed, load, memoryBytes }) => [
      ...[id, host ?? '', state].map((text) => printable(text)),
      `${running}/${slots}`,
      formatCount(done),
      formatCount(failed),
      orBlank(load, (cpus) => `${Math.round(100 * cpus)}%`),
      orBlank(memoryBytes, formatBytes),
    ]),
  );
  const more = workerCount - shown.length;
  return [
    ...top,
    ...middle,
    ...(more > 0 && shown.length > 0
      ? [`and ${formatCount(more)} more${shown.length === present.length ? ' that have ended' : ''}`]
      : []),
    ...bottom,
  ];
}
