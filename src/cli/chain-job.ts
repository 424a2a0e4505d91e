/** The command that a job of `--detach-to` runs. */

import { ChainJob } from '../admin/chain-job.ts';
import { keepAlive } from '../model/timers.ts';
import { Chain } from '../store/chain.ts';
import { folderOfRun } from '../store/layout.ts';
import { CliContext } from './cli-context.ts';
import { appendToLog } from './detach.ts';
import { followRun } from './follow.ts';

/** Batch systems send these to warn a job of its end. */
const WARNINGS = ['SIGTERM', 'SIGINT', 'SIGHUP', 'SIGUSR1', 'SIGUSR2', 'SIGXCPU'] as const;

/** The signals do not reach `cli`, since for this process they mean a handover and not an interruption. */
export async function runChainJob(cli: CliContext, [name = '', chain, job]: string[]): Promise<void> {
  // Most batch systems do not pass the user's variables on, and those that they set describe this job.
  const { environment } = new Chain(folderOfRun(name), Number(chain));
  Object.assign(process.env, { ...environment, ...process.env });
  const warned = new AbortController();
  for (const signal of WARNINGS) process.on(signal, () => warned.abort());
  cli.say = (message) => appendToLog(folderOfRun(name), message);
  const context = { notify: cli.context.notify, signal: warned.signal };
  const work = new ChainJob(name, Number(chain), Number(job), context).run((submitted, left) =>
    followRun(submitted, cli, false, left),
  );
  await keepAlive(work);
}
