/** The command that a job of `--detach-to` runs. */
import { ChainJob } from '../admin/chain-job.ts';
import { keepAlive } from '../model/timers.ts';
import { folderOfRun } from '../store/layout.ts';
import { CliContext } from './cli-context.ts';
import { appendToLog } from './detach.ts';
import { followRun } from './follow.ts';

/** Batch systems send these to warn a job of its end. */
const WARNINGS = ['SIGTERM', 'SIGINT', 'SIGHUP', 'SIGUSR1', 'SIGUSR2', 'SIGXCPU'] as const;

/** The signals do not reach `cli`, since for this process they mean a handover and not an interruption. */
export async function runChainJob(cli: CliContext, [name = '', chain, job]: string[]): Promise<void> {
  const warned = new AbortController();
  for (const signal of WARNINGS) process.on(signal, () => warned.abort());
  cli.say = (message) => appendToLog(folderOfRun(name), message);
  const context = { notify: cli.context.notify, signal: warned.signal };
  const work = new ChainJob(name, Number(chain), Number(job), context).run((submitted) =>
    followRun(submitted, cli, false),
  );
  await keepAlive(work);
}
