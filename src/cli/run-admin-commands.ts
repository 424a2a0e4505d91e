/** `status`, `runs`, `wait`, `cancel` and `clean` report on runs and end them. */
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { cancelRun } from '../admin/cancel.ts';
import { cleanRuns } from '../admin/clean.ts';
import { noteStoreGrowth } from '../admin/store-size.ts';
import { formatError } from '../model/errors.ts';
import { formatBytes, parseDuration, plural } from '../model/units.ts';
import type { RunStatus } from '../model/views.ts';
import { pollDelayMs, RunMonitor } from '../monitor/run-monitor.ts';
import * as values from '../options/values.ts';
import { listRuns, readRunStatus, watchRun } from '../results/status.ts';
import type { CliContext } from './cli-context.ts';
import { JSON_OPTION, RUN_ARGUMENT } from './help.ts';
import type { Invocation } from './invocation.ts';
import { formatAgo, formatCommand, formatStatus, formatStatusLine } from './output/status.ts';
import { chooseExitStatus, EXIT, formatTaskCounts } from './output/summary.ts';
import { formatTable } from './output/table.ts';
import { formatWatchView } from './output/watch-view.ts';

const PIPED_ROWS = 40;

/** Follows a run to its end. On a terminal one line keeps up with it; `onChange` hears of each change. */
async function watchUntilEnd(
  cli: CliContext,
  name: string | undefined,
  onChange?: (status: RunStatus) => Promise<void>,
): Promise<RunStatus> {
  cli.catchSignals();
  let last = readRunStatus(name);
  let shown = '';
  try {
    for await (last of watchRun(last.run, cli.context.signal)) {
      if (formatStatusLine(last) === shown || !last.coordinator) continue;
      shown = formatStatusLine(last);
      if (onChange) await onChange(last);
      else cli.terminal.showStatus(shown);
    }
  } finally {
    cli.terminal.showStatus('');
  }
  return last;
}

/** On a terminal it redraws one screen. Elsewhere it prints another whenever the counts or the wait have changed. */
async function watchScreen(cli: CliContext, name: string | undefined): Promise<RunStatus> {
  const { terminal } = cli;
  const monitor = new RunMonitor(name);
  cli.catchSignals();
  for (let [shown, restMs] = ['', 0]; ; await sleep(restMs, undefined, cli.context)) {
    const before = process.cpuUsage();
    const overview = await monitor.overview();
    restMs = pollDelayMs(before);
    if (!overview.status.coordinator) break;
    const gist = formatStatusLine(overview.status);
    if (terminal.isStdoutInteractive)
      await terminal.redraw(formatWatchView(overview, process.stdout.rows || PIPED_ROWS));
    else if (gist !== shown) await terminal.print(`${formatWatchView(overview, PIPED_ROWS).join('\n')}\n`);
    shown = gist;
  }
  await terminal.redraw([]);
  return readRunStatus(monitor.name);
}

export function runAdminCommands({
  cli,
  exit,
}: Invocation): Record<'status' | 'runs' | 'wait' | 'cancel' | 'clean', CommandUnknownOpts> {
  const { terminal } = cli;
  const report = (status: RunStatus, json: boolean | undefined, text: (status: RunStatus) => string): Promise<void> =>
    terminal.print(json ? JSON.stringify(status) : text(status));

  const status = new Command('status')
    .description('show how a run stands, and why it waits')
    .argument('[RUN]', RUN_ARGUMENT)
    .option('--watch', 'keep up with it until it ends, with its sites, workers and latest failures')
    .option(...JSON_OPTION)
    .action(async (name, { watch, json }) => {
      const watching = (): Promise<RunStatus> =>
        json ? watchUntilEnd(cli, name, (now) => report(now, json, formatStatusLine)) : watchScreen(cli, name);
      await report(watch ? await watching() : readRunStatus(name), json, formatStatus);
    });

  const runs = new Command('runs')
    .description('list the stored runs, the latest first')
    .option(...JSON_OPTION)
    .action(async ({ json }) => {
      const all = listRuns((error) => cli.say(formatError(error)));
      if (json) return terminal.print(JSON.stringify(all));
      if (all.length === 0) return cli.say('there are no runs');
      const rows = all.map((run) => [
        run.run,
        run.state,
        formatTaskCounts(run),
        formatAgo(run.startedAt),
        formatCommand(run, 40),
      ]);
      return terminal.print(formatTable([['RUN', 'STATE', 'TASKS', 'STARTED', 'COMMAND'], ...rows]));
    });

  const wait = new Command('wait')
    .description('wait for a run to end, and exit with its status')
    .argument('[RUN]', RUN_ARGUMENT)
    .option(...JSON_OPTION)
    .action(async (name, { json }) => {
      const last = await watchUntilEnd(cli, name);
      await report(last, json, last.state === 'done' ? formatStatusLine : formatStatus);
      noteStoreGrowth(undefined, cli.context.notify);
      exit(chooseExitStatus(last));
    });

  const cancel = new Command('cancel')
    .description('stop a run and remove its pilots; its results stay')
    .argument('[RUN]', RUN_ARGUMENT)
    .option(...JSON_OPTION)
    .action(async (name, { json }) => {
      const last = await cancelRun(name, cli.context);
      await report(last, json, formatStatusLine);
      if (last.pilots.length > 0) exit(EXIT.resumable);
    });

  const clean = new Command('clean')
    .description('remove runs, with their stored results')
    .argument('[RUN...]', "default: this folder's runs that are wholly done")
    .option(
      '--older-than <DURATION>',
      'runs from any folder that are untouched for this long, such as 30d',
      values.named('--older-than', parseDuration),
    )
    .option('--all', 'runs from any folder, even those with work left; never a live one')
    .option('--dry-run', 'only say what would be removed')
    .option(...JSON_OPTION)
    .action(async (names, { olderThan, all = false, dryRun = false, json }) => {
      const { removed, kept, elsewhere } = await cleanRuns({ names, olderThanMs: olderThan, all, dryRun }, cli.context);
      const verb = dryRun ? 'would remove' : 'removed';
      const lines = [
        ...removed.map(({ run }) => `${verb} ${run}`),
        ...kept.map(({ run, reason }) => `kept ${run}: ${reason}`),
        ...(elsewhere > 0 ? [`kept ${plural(elsewhere, 'run')} from other folders, which --older-than reaches`] : []),
        `${verb} ${plural(removed.length, 'run')}, ${formatBytes(removed.reduce((sum, { bytes }) => sum + bytes, 0))}`,
      ];
      await terminal.print(json ? JSON.stringify({ removed, kept }) : lines.join('\n'));
      if (names.length > 0 && kept.length > 0) exit(EXIT.usage);
    });

  return { status, runs, wait, cancel, clean };
}
