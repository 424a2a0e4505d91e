/** These commands manage standing pools and their workers. Those about workers also serve a live run's own pool. */

import { createRequire } from 'node:module';
import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { stopDeadPool } from '../admin/cancel.ts';
import { readAccess } from '../client/find-pool.ts';
import { RemotePool } from '../client/remote-pool.ts';
import { resolveBroadcast } from '../client/resolve-run.ts';
import { WORKER_FILE } from '../coordinator/pilot-files.ts';
import { MANUAL_IDENTITY } from '../model/access.ts';
import { formatError, usageError } from '../model/errors.ts';
import { setOptionStyle } from '../model/option-names.ts';
import { keepAlive } from '../model/timers.ts';
import { formatBytes, formatDuration } from '../model/units.ts';
import { parseSiteOptions } from '../options/parse.ts';
import { parseRequest } from '../options/request.ts';
import * as values from '../options/values.ts';
import { LineBuffer } from '../output/line-buffer.ts';
import { listPools } from '../results/pool-list.ts';
import { StandingPool } from '../server/standing-pool.ts';
import { type CliContext, signalExitStatus } from './cli-context.ts';
import { background, detach } from './detach.ts';
import { JSON_OPTION } from './help.ts';
import { addSiteFlags } from './option-flags.ts';
import { formatTable, WORKER_HEADINGS } from './output/status.ts';
import { addWatchOptions } from './watch-options.ts';

const POOL_OPTION = ['--pool <NAME>', "a standing pool, by its name or a client's access file"] as const;
const RUN_OPTION = ['--run <RUN>', 'the pool of a live run (default: the latest started from this folder)'] as const;

async function withPool<T>(
  { pool, run }: { pool?: string; run?: string },
  use: (pool: RemotePool) => Promise<T>,
): Promise<T> {
  if (pool !== undefined && run !== undefined)
    throw usageError('--pool and --run contradict each other', 'Give one of them.');
  const remote = await RemotePool.connect(pool === undefined ? { run } : { pool });
  return use(remote).finally(() => remote.close());
}

function serveCommand(cli: CliContext): Command {
  const command = new Command('serve').addHelpText(
    'before',
    'Examples:\n  drover serve --pool lab --on slurm --workers 20 --detach\n  drover run --pool lab ./sim ::: 1 2 3\n',
  );
  const typed = command
    .summary('start a standing pool, whose workers and caches outlast each run')
    .description('Options that are not given are as they were when this pool was last started.')
    .requiredOption('--pool <NAME>', "the pool's name")
    .option('--detach', 'go on in the background');
  const sites = addSiteFlags(command);
  const watchers = addWatchOptions(command, cli);
  typed.action(async (options) => {
    cli.catchSignals();
    if (options.detach && !background) {
      cli.exitStatus = await detach(cli.args, false, cli);
      return;
    }
    const where = parseSiteOptions(sites());
    const serve = async (): Promise<void> => {
      const startWatchers = await watchers.prepare(where);
      const pool = await StandingPool.open(options.pool, where, cli.context);
      if (cli.context.signal.aborted) pool.stop();
      cli.context.signal.addEventListener('abort', () => pool.stop());
      await startWatchers(undefined, pool.server);
      const config = where.config === undefined ? [] : [`--config=${where.config}`];
      await pool.followRecovered((run) =>
        detach(['resume', '--detach', '--only-follow', ...config, '--', run], false, cli, () => Promise.resolve()),
      );
      if (background) background.announce(options.pool, pool.server.store.folder);
      else cli.say(`pool ${options.pool} is ready; "drover stop --pool ${options.pool}" or Ctrl-C ends it`);
      await pool.untilStopped();
    };
    await keepAlive(serve());
    if (cli.stoppedBy) cli.exitStatus = signalExitStatus(cli.stoppedBy);
  });
  return command;
}

export function poolCommands(cli: CliContext): CommandUnknownOpts[] {
  const { terminal } = cli;
  const commandOnPool = (name: string, description: string) =>
    new Command(name)
      .description(description)
      .option(...POOL_OPTION)
      .option(...RUN_OPTION);

  const stop = new Command('stop')
    .description('end a standing pool and its pilots; its runs can be continued')
    .requiredOption(...POOL_OPTION)
    .action(async (options) => {
      if (!(await stopDeadPool(options.pool, cli.context))) await withPool(options, (pool) => pool.stop());
    });

  const pools = new Command('pools')
    .description('list the standing pools')
    .option(...JSON_OPTION)
    .action(async ({ json }) => {
      const all = listPools((error) => cli.say(formatError(error)));
      if (all.length === 0 && !json)
        return cli.say('there are no standing pools; "drover serve --pool NAME" starts one');
      const rows = all.map(({ pool, state, coordinator, sites, pilots, runs }) => [
        pool,
        state,
        coordinator?.host ?? '-',
        sites.map(({ name, workers: cap }) => `${name} (up to ${cap})`).join(', '),
        `${pilots.running} running, ${pilots.queued} queued`,
        runs.join(', '),
      ]);
      return cli.print(json, all, formatTable([['POOL', 'STATE', 'HOST', 'SITES', 'PILOTS', 'RUNS'], ...rows]));
    });

  const access = commandOnPool('access', "print a pool's addresses and a key, as a file that must be kept secret")
    .option('--client', "a client's key, which can run tasks and read results, in place of a worker's")
    .action(async (options) =>
      terminal.print(JSON.stringify(await withPool(options, (pool) => pool.access(options.client ?? false)))),
    );

  const worker = new Command('worker')
    .description('join a pool as a worker, until it stops or drains this one')
    .requiredOption('--access <FILE>', 'what "drover access" printed')
    .option('-j, --jobs <N>', 'tasks at once (default: all CPUs)', values.named('-j', values.slotRule))
    .action(({ access: file, jobs: { perCpu, plus } = { perCpu: 1, plus: 0 } }) => {
      readAccess(file, MANUAL_IDENTITY);
      // This process becomes the worker, which ends it.
      const slots = [`--slots-per-cpu=${perCpu}`, `--slots-plus=${plus}`];
      process.argv.splice(1, Infinity, WORKER_FILE, `--access-copy=${file}`, '--unshared-files', ...slots);
      createRequire(WORKER_FILE)(WORKER_FILE);
      return new Promise(() => {});
    });

  const workers = commandOnPool('workers', "list a pool's workers")
    .option(...JSON_OPTION)
    .action(async (options) => {
      const all = await withPool(options, (pool) => pool.workers());
      if (all.length === 0 && !options.json) return cli.say('the pool has no workers at the moment');
      const rows = all.map(({ id, host, state, running, slots, totals, cpuSeconds, memoryBytes }) => [
        ...[id, host, state, `${running}/${slots}`, totals.done, totals.failed].map(String),
        cpuSeconds === null ? '' : formatDuration(cpuSeconds * 1000),
        memoryBytes === null ? '' : formatBytes(memoryBytes),
      ]);
      return cli.print(options.json, all, formatTable([WORKER_HEADINGS, ...rows]));
    });

  const drain = commandOnPool('drain', 'have a worker finish its tasks and go, and wait for that')
    .argument('<WORKER>', 'its id, as "drover workers" shows it')
    .action((id, options) => withPool(options, (pool) => pool.drain(id)));

  const broadcast = commandOnPool('broadcast', 'run a command once on every worker, busy or not')
    .argument('<COMMAND...>')
    .option('--timeout <DURATION>', 'how long to wait for each (default 30s)')
    .option(...JSON_OPTION)
    .action(async (words, options) => {
      const request = parseRequest({ command: words.join(' '), options: { timeout: options.timeout } }, 'broadcast');
      const work = await resolveBroadcast(request, 'worker', cli.context.notify);
      const replies = await withPool(options, (pool) => pool.broadcast(work));
      if (replies.length === 0) cli.say('the pool has no workers at the moment');
      const text = (bytes: Uint8Array): string => Buffer.from(bytes).toString();
      const records = replies.map(({ worker: id, outcome: { exitCode, error, stdoutTail, stderrTail } }) => ({
        worker: id,
        exitCode,
        error,
        stdout: text(stdoutTail),
        stderr: text(stderrTail),
      }));
      if (options.json) await terminal.print(JSON.stringify(records));
      for (const { worker: id, outcome } of options.json ? [] : replies) {
        for (const stream of ['stdout', 'stderr'] as const) {
          const lines = new LineBuffer(Buffer.from(`${id}\t`));
          for (const piece of [...lines.push(Buffer.from(outcome[`${stream}Tail`])), ...lines.end()])
            terminal.write(stream, piece);
          terminal.endLine(stream);
        }
        if (outcome.error !== null) cli.say(`${id}: ${outcome.error}`);
      }
      await terminal.flush();
      if (records.length === 0 || records.some(({ error }) => error !== null)) cli.exitStatus = 1;
    });

  const rpc = new Command('rpc')
    .description('serve the client protocol, JSON-RPC 2.0, on stdin and stdout')
    .option('--snake-case', 'in messages, spell options as retry_delay and not as retryDelay')
    .action(async ({ snakeCase }) => {
      setOptionStyle(snakeCase ? 'snake_case' : 'camelCase');
      cli.catchSignals();
      const { serveStdio } = await import('../rpc/stdio-server.ts');
      await serveStdio((text) => terminal.print(text), cli.context.signal);
      if (cli.stoppedBy) cli.exitStatus = signalExitStatus(cli.stoppedBy);
    });

  return [serveCommand(cli), stop, pools, access, worker, workers, drain, broadcast, rpc];
}
