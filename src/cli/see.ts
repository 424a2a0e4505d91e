/** The commands that show a run: `explain`, `dashboard` and `report`; and what `run` and `serve` can serve beside their work. */
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { statSync } from 'node:fs';
import { realpath, rename, rm, writeFile } from 'node:fs/promises';
import { hostname, userInfo } from 'node:os';
import { dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, type CommandUnknownOpts, Option } from '@commander-js/extra-typings';
import {
  DroverError,
  type Instruments,
  latestName,
  messageOf,
  resolveName,
  SECOND_MS,
  Sight,
  snapshotOf,
  usageError,
  values,
} from '../client/index.ts';
import type { Dashboard } from '../dashboard/server.ts';
import { type Face, statusOfSignal } from './face.ts';
import { RUN_ARGUMENT } from './help.ts';
import { JSON_OPTION, oneLine } from './manage.ts';
import type { Invocation } from './run.ts';

const REWRITE_MS = 3 * SECOND_MS;
/** A dashboard outlasts its run by this, so that an open page learns how it ended. */
const LINGER_MS = 6 * SECOND_MS;
const port = (flag: string): ((text: string) => number) => values.valueOf(flag, values.wholeNumber(0, 65_535));

function tunnelTo({ port: number }: Pick<Dashboard, 'port'>): string {
  const user = process.env.USER ?? process.env.LOGNAME ?? userInfo().username;
  return `from another machine, first run there: ssh -N -L ${number}:127.0.0.1:${number} ${user}@${hostname()}`;
}

function explainCommand({ face }: Invocation): CommandUnknownOpts {
  return new Command('explain')
    .description('say why a run or a task waits or, once it is over, where the time went')
    .argument('[RUN]', RUN_ARGUMENT)
    .option('--task <N>', 'only the task of this number, or of this id')
    .option(...JSON_OPTION)
    .action(async (name, { task: typed, json }) => {
      const sight = new Sight(name);
      if (typed !== undefined) {
        const task = await sight.numberOf(typed);
        const { state, label, explanation } = await sight.task(task);
        const record = { run: sight.name, task, state, explanation };
        return face.terminal.print(
          json ? JSON.stringify(record) : [`task ${task} (${label}): ${state}`, ...explanation].join('\n'),
        );
      }
      const { status, explanation, advice, hours } = await sight.overview();
      const lines = [
        oneLine({ ...status, waitingFor: null }),
        ...explanation,
        ...(advice ? [`What would help most: ${advice}`] : []),
      ];
      return face.terminal.print(
        json
          ? JSON.stringify({ run: status.run, state: status.state, explanation, advice, pilotHours: hours })
          : lines.join('\n'),
      );
    });
}

function dashboardCommand({ face, exit }: Invocation): CommandUnknownOpts {
  return new Command('dashboard')
    .description('serve a live page of all runs on this host, and print its address')
    .argument('[RUN]', `the one that it opens at; ${RUN_ARGUMENT}`)
    .option('--port <N>', 'default: any free one', port('--port'))
    .option(...JSON_OPTION)
    .addOption(new Option('--while-stdin').hideHelp())
    .action(async (name, options) => {
      face.catchSignals();
      const run = name !== undefined ? resolveName(name) : options.whileStdin ? undefined : latestName();
      const dashboard = await (await import('../dashboard/server.ts')).serveDashboard(run, options.port ?? 0);
      await face.terminal.print(
        options.json ? JSON.stringify({ url: dashboard.url, port: dashboard.port }) : dashboard.url,
      );
      if (!options.json) face.say(tunnelTo(dashboard));
      const keepAlive = setInterval(() => {}, REWRITE_MS);
      const orphaned = options.whileStdin ? [once(process.stdin.resume(), 'end').then(() => sleep(LINGER_MS))] : [];
      if (!face.stoppedBy) await Promise.race([once(face.context.signal, 'abort'), ...orphaned]);
      clearInterval(keepAlive);
      dashboard.close();
      if (face.stoppedBy) exit(statusOfSignal(face.stoppedBy));
    });
}

/** A web server never sees half of it. */
async function replace(typed: string, text: string): Promise<void> {
  const file = await realpath(typed).catch(() => typed);
  const draft = join(dirname(file), `.drover-${randomUUID()}`);
  try {
    if (statSync(file, { throwIfNoEntry: false })?.isFile() === false) return await writeFile(file, text);
    await writeFile(draft, text);
    await rename(draft, file);
  } catch (error) {
    await rm(draft, { force: true }).catch(() => {});
    throw usageError(`cannot write ${file}: ${messageOf(error)}`, 'Name a file in a folder that exists and is yours.');
  }
}

function reportCommand({ face }: Invocation): CommandUnknownOpts {
  return new Command('report')
    .description("write the dashboard's views of a run as one HTML file that needs nothing else")
    .argument('[RUN]', RUN_ARGUMENT)
    .option('-o, --output <FILE>', 'default: RUN.html; - is stdout')
    .option('--watch', 'write it anew until the run ends')
    .option(...JSON_OPTION)
    .action(async (name, { output, watch, json }) => {
      const sight = new Sight(name);
      const file = output ?? `${sight.name}.html`;
      const isStream = /^(?:-|\/dev\/stdout)$/.test(file);
      if (watch && isStream) throw usageError('--watch needs a file to rewrite');
      const { htmlOf } = await import('../dashboard/html.ts');
      face.catchSignals();
      const warnings = new Set<string>();
      const warn = (message: string): void => {
        if (!warnings.has(message)) face.say(message);
        warnings.add(message);
      };
      for (let isLive = true; isLive; ) {
        const sinceMs = performance.now();
        const snapshot = await snapshotOf(sight, watch ? 2 * REWRITE_MS : null, warn);
        if (isStream) return face.terminal.print(htmlOf(snapshot).trimEnd());
        await replace(file, htmlOf(snapshot));
        isLive = Boolean(watch && snapshot.overview.status.coordinator);
        if (isLive) await sleep(Math.max(REWRITE_MS, 20 * (performance.now() - sinceMs)), undefined, face.context);
      }
      return face.terminal.print(json ? JSON.stringify({ run: sight.name, file }) : file);
    });
}

export function seeingCommands(invocation: Invocation): CommandUnknownOpts[] {
  return [explainCommand(invocation), dashboardCommand(invocation), reportCommand(invocation)];
}

/** In a process of its own, so that no query of the page's can hold up the coordinator. It ends when this one does. */
async function startDashboard(run: string | undefined, config: string | undefined, face: Face): Promise<void> {
  const args = [
    'dashboard',
    '--json',
    '--while-stdin',
    ...(config ? ['--config', config] : []),
    ...(run === undefined ? [] : ['--', run]),
  ];
  const child = spawn(process.execPath, [process.argv[1] ?? '', ...args], {
    detached: true,
    stdio: ['pipe', 'pipe', 'ignore'],
  });
  for await (const line of createInterface(child.stdout)) {
    const dashboard: Dashboard = JSON.parse(line);
    return face.say(`the dashboard is at ${dashboard.url}\n${tunnelTo(dashboard)}`);
  }
  throw new DroverError('LINK', 'the dashboard did not start');
}

export interface Watchers {
  hasDashboard(): boolean;
  /** Before the run or the pool is opened. */
  prepare(face: Face, where: { bind?: string; config?: string }): Promise<void>;
  start(run: string | undefined, instruments: Instruments | undefined): Promise<void>;
}

/** Adds `--dashboard` and `--metrics` to a command. */
export function addWatchOptions(command: Command): Watchers {
  const typed = command
    .optionsGroup('Output:')
    .option('--dashboard', 'serve a live page meanwhile, and print its address')
    .option(
      '--metrics <PORT>',
      'serve /metrics for Prometheus; its bearer token is $DROVER_METRICS_TOKEN, or is printed',
      port('--metrics'),
    );
  let start: Watchers['start'] = () => Promise.resolve();
  return {
    hasDashboard: () => typed.opts().dashboard ?? false,
    start: (run, instruments) => start(run, instruments),
    async prepare(face, { bind, config }) {
      const { dashboard, metrics } = typed.opts();
      const server =
        metrics === undefined ? undefined : await (await import('../dashboard/metrics.ts')).serveMetrics(metrics, bind);
      start = async (run, instruments) => {
        if (server && instruments) server.measure(instruments);
        if (server)
          face.say(
            instruments ? server.words : 'this run\'s metrics are its pool\'s: give --metrics to "drover serve"',
          );
        if (dashboard) await startDashboard(run, config, face).catch((error: unknown) => face.say(messageOf(error)));
      };
    },
  };
}
