/** The options that `run` and `resume` share. One that is not given leaves the default, or what is stored, in force. */
import { resolve } from 'node:path';
import { Command, Option } from '@commander-js/extra-typings';
import { type Adjustments, parseDuration, values } from '../client/index.ts';
import { addWhereOptions } from './where.ts';

const { given, valueOf } = values;

export const format = valueOf('--format', values.oneOf('text', 'jsonl', 'csv'));
const path = (text: string): string => resolve(text);
const duration = (flag: string): ((text: string) => number) => valueOf(flag, values.positiveDuration);

function withSharedOptions(command: Command) {
  const tasks = command
    .optionsGroup('Tasks:')
    .option('--timeout <DURATION>', 'fail an attempt that takes longer: 90s, 1h30m, 01:30:00', duration('--timeout'))
    .option('--retries <N>', 'attempts after the first (default 0)', valueOf('--retries', values.wholeNumber(0)))
    .option('--retry-delay <DURATION>', 'wait this long before a retry', valueOf('--retry-delay', parseDuration))
    .option(
      '--halt <RULE>',
      'stop early: now,fail=1 or soon,fail=10%',
      valueOf('--halt', (text: string) => ({ rule: values.halt(text) })),
    )
    .option('--env <NAME[=VALUE]>', 'set or pass on a variable (repeatable)', valueOf('--env', values.variable));
  const where = addWhereOptions(command);
  const typed = tasks
    .optionsGroup('Where:')
    .option('--pool <NAME>', "use a standing pool, by its name or a client's access file", (text) =>
      text.includes('/') ? resolve(text) : text,
    )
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
  return { typed, where };
}

type SharedOptions = ReturnType<ReturnType<typeof withSharedOptions>['typed']['opts']>;

/** Adds the options to a command. The function that it returns reads them, once they have been parsed. */
export function addSharedOptions(command: Command): () => Adjustments {
  const { typed, where } = withSharedOptions(command);
  return () => ({
    ...adjustmentsOf(typed.opts()),
    where: where(),
    pool: typed.opts().pool,
    isDetached: typed.opts().detach ?? false,
  });
}

function adjustmentsOf(options: SharedOptions): Omit<Adjustments, 'where' | 'pool' | 'isDetached'> {
  const { retries, keepOrder, tag, lineBuffer, joblog, keepOutput } = options;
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
  };
}
