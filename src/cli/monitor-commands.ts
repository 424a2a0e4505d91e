/** `explain`, `dashboard` and `report` show how a run goes. */

import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { statSync } from 'node:fs';
import { realpath, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, type CommandUnknownOpts, Option } from '@commander-js/extra-typings';
import { errorMessage, usageError } from '../model/errors.ts';
import { keepAlive } from '../model/timers.ts';
import { SECOND_MS } from '../model/units.ts';
import { isAttended } from '../model/views.ts';
import { buildReport } from '../monitor/report.ts';
import { RunMonitor } from '../monitor/run-monitor.ts';
import { findLatestRunName, resolveRunName } from '../results/run-names.ts';
import { formatStatusLine } from '../results/status-text.ts';
import { type CliContext, signalExitStatus } from './cli-context.ts';
import { commandOnRun, JSON_OPTION, RUN_ARGUMENT } from './help.ts';
import { formatAttemptsUse, formatResourceUse } from './output/resource-use.ts';
import { formatTunnelHint, portParser } from './watch-options.ts';

const REWRITE_MS = 3 * SECOND_MS;
/** A dashboard outlasts its run by this long, so that an open page learns how the run ended. */
const LINGER_MS = 6 * SECOND_MS;

export function explainCommand(cli: CliContext): CommandUnknownOpts {
  return commandOnRun('explain', 'say why a run or a task waits or, once it is over, where the time went')
    .option('--task <N>', 'only the task of this number, id or --key')
    .option(...JSON_OPTION)
    .action(async (name, { task: typed, json }) => {
      const monitor = new RunMonitor(name);
      if (typed !== undefined) {
        const task = await monitor.resolveTask(typed, cli.context.notify);
        const { state, label, explanation, history } = await monitor.task(task);
        const attempts = history.map(({ attempt, verdict, use }) => ({ attempt, verdict, use }));
        const lines = [`task ${task} (${label}): ${state}`, ...explanation, ...formatAttemptsUse(history)];
        return cli.print(json, { run: monitor.name, task, state, explanation, attempts }, lines.join('\n'));
      }
      const { status, explanation, advice, pilotHours, use } = await monitor.overview();
      const lines = [
        formatStatusLine({ ...status, waitingFor: null }),
        ...explanation,
        ...(use ? ['', ...formatResourceUse(use), ...(advice ? [''] : [])] : []),
        ...(advice ? [`What would help most: ${advice}`] : []),
      ];
      return cli.print(
        json,
        { run: status.run, state: status.state, explanation, advice, pilotHours, use },
        lines.join('\n'),
      );
    });
}

export function dashboardCommand(cli: CliContext): CommandUnknownOpts {
  return new Command('dashboard')
    .description('serve a live page of all runs on this host, and print its address')
    .argument('[RUN]', `the one that it opens at; ${RUN_ARGUMENT}`)
    .option('--port <N>', 'default: any free one', portParser('--port'))
    .option(...JSON_OPTION)
    .addOption(new Option('--while-stdin').hideHelp())
    .action(async (name, options) => {
      cli.catchSignals();
      const run = name !== undefined ? resolveRunName(name) : options.whileStdin ? undefined : findLatestRunName();
      const dashboard = await (await import('../dashboard/server.ts')).serveDashboard(run, options.port ?? 0);
      await cli.print(options.json, { url: dashboard.url, port: dashboard.port }, dashboard.url);
      if (!options.json) cli.say(formatTunnelHint(dashboard));
      const orphaned = options.whileStdin ? [once(process.stdin.resume(), 'end').then(() => sleep(LINGER_MS))] : [];
      if (!cli.stoppedBy) await keepAlive(Promise.race([once(cli.context.signal, 'abort'), ...orphaned]));
      dashboard.close();
      if (cli.stoppedBy) cli.exitStatus = signalExitStatus(cli.stoppedBy);
    });
}

/** The report takes its name by a rename, so that a web server never sees half of it. */
async function writeReportFile(typed: string, text: string): Promise<void> {
  const file = await realpath(typed).catch(() => typed);
  const draft = join(dirname(file), `.drover-${randomUUID()}`);
  try {
    if (statSync(file, { throwIfNoEntry: false })?.isFile() === false) return await writeFile(file, text);
    await writeFile(draft, text);
    await rename(draft, file);
  } catch (error) {
    await rm(draft, { force: true }).catch(() => {});
    throw usageError(
      `cannot write ${file}: ${errorMessage(error)}`,
      'Name a file in a folder that exists and is yours.',
    );
  }
}

export function reportCommand(cli: CliContext): CommandUnknownOpts {
  return commandOnRun('report', "write the dashboard's views of a run as one HTML file that needs nothing else")
    .option('-o, --output <FILE>', 'default: RUN.html; - is stdout')
    .option('--watch', 'write it anew until the run ends')
    .option(...JSON_OPTION)
    .action(async (name, { output, watch, json }) => {
      const monitor = new RunMonitor(name);
      const file = output ?? `${monitor.name}.html`;
      const isStream = /^(?:-|\/dev\/stdout)$/.test(file);
      if (watch && isStream) throw usageError('--watch needs a file to rewrite');
      const { buildHtml } = await import('../dashboard/html.ts');
      cli.catchSignals();
      for (let isLive = true; isLive; ) {
        const sinceMs = performance.now();
        const snapshot = await buildReport(monitor, watch ? 2 * REWRITE_MS : null);
        if (isStream) return cli.terminal.print(buildHtml(snapshot).trimEnd());
        await writeReportFile(file, buildHtml(snapshot));
        isLive = Boolean(watch && isAttended(snapshot.overview.status));
        if (isLive) await sleep(Math.max(REWRITE_MS, 20 * (performance.now() - sinceMs)), undefined, cli.context);
      }
      return cli.print(json, { run: monitor.name, file }, file);
    });
}
