/** `run`, `resume` and `serve` can serve the dashboard and metrics beside their work. */

import { spawn } from 'node:child_process';
import { hostname } from 'node:os';
import { createInterface } from 'node:readline';
import type { Command } from '@commander-js/extra-typings';
import type { Dashboard } from '../dashboard/server.ts';
import { DroverError, errorMessage } from '../model/errors.ts';
import * as values from '../options/values.ts';
import type { PoolHandle } from '../server/handles.ts';
import { createMetricsSource } from '../server/metrics-source.ts';
import { PoolServer } from '../server/pool-server.ts';
import { userName } from '../system/user.ts';
import type { CliContext } from './cli-context.ts';

export const portParser = (flag: string): ((text: string) => number) =>
  values.named(flag, values.wholeNumber(0, 65_535));

export function formatTunnelHint({ port: number }: Pick<Dashboard, 'port'>): string {
  const login = [userName() ?? [], hostname()].flat().join('@');
  return `from another machine, first run there: ssh -N -L ${number}:127.0.0.1:${number} ${login}`;
}

/** The dashboard has a process of its own, so that no query holds up the coordinator. It ends when this process does. */
async function startDashboard(run: string | undefined, config: string | undefined, cli: CliContext): Promise<void> {
  const args = [...(config ? ['--config', config] : []), ...(run === undefined ? [] : ['--', run])];
  const child = spawn(process.execPath, [process.argv[1] ?? '', 'dashboard', '--json', '--while-stdin', ...args], {
    detached: true,
    stdio: ['pipe', 'pipe', 'ignore'],
  });
  for await (const line of createInterface(child.stdout)) {
    const dashboard: Dashboard = JSON.parse(line);
    return cli.say(`the dashboard is at ${dashboard.url}\n${formatTunnelHint(dashboard)}`);
  }
  throw new DroverError('LINK', 'the dashboard did not start');
}

type StartWatchers = (run: string | undefined, pool: PoolHandle) => Promise<void>;

interface Watchers {
  hasDashboard(): boolean;
  isAnyAsked(): boolean;
  /** This is called before the pool is opened, so that a port that is taken stops nothing halfway. Its result starts them. */
  prepare(where: { bind?: string; config?: string }): Promise<StartWatchers>;
}

/** Adds `--dashboard` and `--metrics` to a command. */
export function addWatchOptions(command: Command, cli: CliContext): Watchers {
  const typed = command
    .optionsGroup('Output:')
    .option('--dashboard', 'serve a live page meanwhile, and print its address')
    .option(
      '--metrics <PORT>',
      'serve /metrics for Prometheus; its bearer token is $DROVER_METRICS_TOKEN, or is printed',
      portParser('--metrics'),
    );
  return {
    hasDashboard: () => typed.opts().dashboard ?? false,
    isAnyAsked: () => (typed.opts().dashboard ?? typed.opts().metrics) !== undefined,
    async prepare({ bind, config }) {
      const { dashboard, metrics } = typed.opts();
      const server =
        metrics === undefined ? undefined : await (await import('../dashboard/metrics.ts')).serveMetrics(metrics, bind);
      return async (run, pool) => {
        if (server && pool instanceof PoolServer) {
          server.measure(createMetricsSource(pool.coordinator));
          cli.say(server.scrapeHint);
        } else if (server) cli.say(`this run's metrics are its pool's: give --metrics to "drover serve"`);
        if (dashboard) await startDashboard(run, config, cli).catch((error: unknown) => cli.say(errorMessage(error)));
      };
    },
  };
}
