/** The options that `run` and `resume` share. One that is not given leaves the default, or what is stored, in force. */
import { resolve } from 'node:path';
import { Command, Option } from '@commander-js/extra-typings';
import { type Adjustments, parseDuration, values } from '../client/index.ts';

const { given, valueOf } = values;

export const format = valueOf('--format', values.oneOf('text', 'jsonl', 'csv'));
const path = (text: string): string => resolve(text);
const duration = (flag: string): ((text: string) => number) => valueOf(flag, values.positiveDuration);

function withSharedOptions(command: Command) {
  return command
    .optionsGroup('Tasks:')
    .option('--timeout <DURATION>', 'fail an attempt that takes longer: 90s, 1h30m, 01:30:00', duration('--timeout'))
    .option('--retries <N>', 'attempts after the first (default 0)', valueOf('--retries', values.wholeNumber(0)))
    .option('--retry-delay <DURATION>', 'wait this long before a retry', valueOf('--retry-delay', parseDuration))
    .option(
      '--halt <RULE>',
      'stop early: now,fail=1 or soon,fail=10%',
      valueOf('--halt', (text: string) => ({ rule: values.halt(text) })),
    )
    .option('--env <NAME[=VALUE]>', 'set or pass on a variable (repeatable)', valueOf('--env', values.variable))
    .optionsGroup('Where:')
    .option('--on <SITE>', 'local (default) or slurm (repeatable)', valueOf('--on', values.sites))
    .option(
      '--workers <N>',
      'most pilots per site (default 1 local, 4 batch)',
      valueOf('--workers', values.workerCount),
    )
    .option(
      '-j, --jobs <N>',
      'tasks at once per worker: 4, 200%, -1 (default: all CPUs; 1 on a batch site)',
      valueOf('-j', values.slotRule),
    )
    .option(
      '--walltime <DURATION>',
      "each pilot's time limit (default 1h; a bare number is seconds)",
      duration('--walltime'),
    )
    .option('--grace <DURATION>', 'ask tasks to stop this long before the walltime', duration('--grace'))
    .option('--queue <NAME>', 'queue or partition')
    .option('--account <NAME>', 'account to charge')
    .option('--submit-arg <ARG>', 'one more argument for sbatch (repeatable)', values.submitArgs)
    .option('--setup <SHELL_TEXT>', 'runs once per pilot; its variables reach tasks')
    .option(
      '--idle-timeout <DURATION>',
      'release a pilot that is idle this long (default 30s)',
      duration('--idle-timeout'),
    )
    .option(
      '--orphan-timeout <DURATION>',
      'how long a worker waits for a lost coordinator (default 10m)',
      duration('--orphan-timeout'),
    )
    .option(
      '--heartbeat-timeout <DURATION>',
      'give up a worker that is silent this long (default 1m)',
      duration('--heartbeat-timeout'),
    )
    .option('--bind <ADDRESS>', 'listen for workers only here (also DROVER_BIND)')
    .option('--advertise <ADDRESS>', 'where workers should dial (repeatable)', values.several)
    .option('--port <N[-M]>', 'port, or range of ports, to listen on', valueOf('--port', values.ports))
    .optionsGroup('Output:')
    .option('-k, --keep-order', 'print in input order')
    .option('--tag', 'start each line with its input')
    .option('--line-buffer', 'print lines as they come')
    .option('--format <FORMAT>', 'text (default), or a record per task: jsonl, csv', format)
    .option('--joblog <FILE>', "write GNU parallel's job log", path)
    .option('--results <DIR>', 'write a folder per task', path)
    .option(
      '--keep-output <WHICH>',
      'what stays stored once printed: all (default), failed, none',
      valueOf('--keep-output', values.oneOf('all', 'failed', 'none')),
    )
    .option('--detach', "go on in the background, and print the run's name")
    .addOption(new Option('--lb').hideHelp().implies({ lineBuffer: true }))
    .addOption(new Option('--bar').hideHelp())
    .addOption(new Option('--progress').hideHelp())
    .addOption(new Option('--eta').hideHelp());
}

type SharedOptions = ReturnType<ReturnType<typeof withSharedOptions>['opts']>;

/** Adds the options to a command. The function that it returns reads them, once they have been parsed. */
export function addSharedOptions(command: Command): () => Adjustments & { detach: boolean } {
  const typed = withSharedOptions(command);
  return () => ({ ...adjustmentsOf(typed.opts()), detach: typed.opts().detach ?? false });
}

function adjustmentsOf(options: SharedOptions): Adjustments {
  const {
    on,
    workers,
    queue,
    account,
    setup,
    bind,
    advertise,
    retries,
    keepOrder,
    tag,
    lineBuffer,
    joblog,
    keepOutput,
  } = options;
  return {
    env: options.env ?? {},
    limits: given({ retries, retryDelayMs: options.retryDelay, halt: options.halt?.rule, timeoutMs: options.timeout }),
    output: given({
      format: options.format,
      keepOrder,
      tag,
      lineBuffer,
      joblog,
      resultsDir: options.results,
      keepOutput,
    }),
    where: given({
      on,
      workers,
      slots: options.jobs,
      walltimeMs: options.walltime,
      graceMs: options.grace,
      queue,
      account,
      submitArgs: options.submitArg,
      setup,
      idleTimeoutMs: options.idleTimeout,
      orphanTimeoutMs: options.orphanTimeout,
      heartbeatTimeoutMs: options.heartbeatTimeout,
      bind,
      advertise,
      ports: options.port,
    }),
  };
}
