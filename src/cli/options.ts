/** The options that `run` and `resume` share. One that is not given leaves the default, or what is stored, in force. */
import { resolve } from 'node:path';
import { Command, Option } from '@commander-js/extra-typings';
import type { Adjustments } from '../client/requests.ts';
import { readWants, WANTS } from '../inputs/wants.ts';
import { usageError } from '../model/errors.ts';
import type { OnChange } from '../model/prerequisites.ts';
import type { OutputSpec } from '../model/run.ts';
import { splitFolder } from '../model/task-folder.ts';
import { parseDuration } from '../model/units.ts';
import * as values from '../options/values.ts';
import { addWhereOptions } from './where.ts';

const { given, valueOf } = values;

export const format = valueOf('--format', values.oneOf('text', 'jsonl', 'csv'));
const duration = (flag: string): ((text: string) => number) => valueOf(flag, values.positiveDuration);

export const COLUMNS_OPTION = [
  '--columns <A,B>',
  'print CSV with only these columns, of the input or the record',
  (text: string, earlier: string[] = []): string[] => [...earlier, ...text.split(',').map((name) => name.trim())],
] as const;

/** `--columns` asks for CSV by itself. */
export function formatOf(options: {
  format?: OutputSpec['format'];
  columns?: string[];
}): OutputSpec['format'] | undefined {
  if (!options.columns) return options.format;
  if (options.columns.includes('')) throw usageError('--columns has an empty name', 'Write it like sample,stdout.');
  if ((options.format ?? 'csv') === 'csv') return 'csv';
  throw usageError(`--columns is for CSV, and cannot go with --format ${options.format}`);
}

/** Null stands for stdout. */
function outputPath(text: string): { path: string | null } {
  if (text === '' || text.endsWith('/'))
    throw usageError('it must name a file', 'For a folder per task, use --results.');
  return { path: ['-', '/dev/stdout'].includes(text) ? null : resolve(values.expandHome(values.wholeRunFile(text))) };
}

function joblogPath(text: string): string {
  if (!text.startsWith('+')) return resolve(values.wholeRunFile(text));
  throw usageError('a job log cannot be appended to', 'Leave out the +. A continued run writes its whole log again.');
}

function resultsPath(text: string): ReturnType<typeof splitFolder> {
  if (!/\.(?:csv|tsv|json)$/i.test(text)) return splitFolder(text);
  throw usageError('it names a folder, and writes no table', 'Use --format csv or jsonl. For a folder, end it with /.');
}

function withSharedOptions(command: Command) {
  const tasks = command
    .optionsGroup('Tasks:')
    .option('--cpus <N>', 'what one task needs; this and the next four may be a column, as in {threads}')
    .option('--memory <SIZE[,SIZE...]>', 'what one task needs: 4G; 16G,64G gives more on a retry')
    .option('--gpus <N>', 'GPUs that each task has to itself')
    .option('--priority <N>', 'higher goes first: among the runs of a pool, or as a column among tasks')
    .option('--site <SITE>', 'run only on this one of the sites in use')
    .option('--speculate', 'idle slots repeat the slowest tasks; the first success wins')
    .option('--no-speculate', 'on resume: stop doing that')
    .option('--timeout <DURATION>', 'fail an attempt that takes longer: 90s, 1h30m, 01:30:00', duration('--timeout'))
    .option('--pipefail', 'a failed stage fails its pipeline (default)')
    .option('--no-pipefail', 'only the last stage of a pipeline decides, as in plain bash')
    .option(
      '--background <WHAT>',
      'if a command leaves processes running: fail after 10 s (default), wait, kill',
      valueOf('--background', values.background),
    )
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
    .option('--deadline <DURATION>', 'use as few pilots as will finish in this time', duration('--deadline'))
    .option('--estimate <DURATION>', "one task's time, until some have been measured", duration('--estimate'))
    .option('--pool <NAME>', "use a standing pool, by its name or a client's access file", (text) =>
      text.includes('/') ? resolve(text) : text,
    )
    .optionsGroup('Output:')
    .option(
      '-o, --output <FILE>',
      'write what stdout would get; the file stays whole when the run is continued',
      valueOf('-o', outputPath),
    )
    .option('-k, --keep-order', 'print in input order')
    .option('--tag', 'start each line with its input')
    .option('--line-buffer', 'print lines as they come')
    .option('--format <FORMAT>', 'text (default), or a record per task: jsonl, csv', format)
    .option(...COLUMNS_OPTION)
    .option('--joblog <FILE>', "write GNU parallel's job log", valueOf('--joblog', joblogPath))
    .option('--results <DIR>', 'write a folder per task', valueOf('--results', resultsPath))
    .option(
      '--keep-output <WHICH>',
      'what stays stored once printed: all (default), failed, none',
      valueOf('--keep-output', values.oneOf('all', 'failed', 'none')),
    )
    .option('--reduce <COMMAND>', "merge what tasks return, or else print: 'cat {inputs} > {output}'")
    .option('--reduce-to <FILE>', 'where the merged result goes')
    .option(
      '--max-size <SIZE>',
      'over this size, merge into FILE_0.ext, FILE_1.ext',
      valueOf('--max-size', values.positiveSize),
    )
    .option('--detach', "go on in the background, and print the run's name")
    .addOption(new Option('--lb').hideHelp().implies({ lineBuffer: true }))
    .addOption(new Option('--bar').hideHelp())
    .addOption(new Option('--progress').hideHelp())
    .addOption(new Option('--eta').hideHelp());
  return { typed, where };
}

type SharedOptions = ReturnType<ReturnType<typeof withSharedOptions>['typed']['opts']>;

/** The wants that have placeholders, and so are each task's own. */
type OwnWants = Partial<Record<(typeof WANTS)[number], string>>;

/** Adds the options to a command. The function that it returns reads them, once they have been parsed. */
export function addSharedOptions(command: Command): () => Adjustments & { ownWants: OwnWants } {
  const { typed, where } = withSharedOptions(command);
  return () => ({
    ...adjustmentsOf(typed.opts()),
    ...wantsOf(typed.opts(), command.name()),
    where: where(),
    pool: typed.opts().pool,
    isDetached: typed.opts().detach ?? false,
  });
}

function wantsOf(options: SharedOptions, command: string): { wants: Adjustments['wants']; ownWants: OwnWants } {
  const [ownWants, common]: [OwnWants, OwnWants] = [{}, {}];
  for (const name of WANTS) {
    const text = options[name];
    if (text?.trim() === '') throw usageError(`--${name} is empty`);
    if (text?.includes('{') && command === 'resume')
      throw usageError(
        `--${name} can have a placeholder only where the input is read`,
        'Repeat the "drover run" line with it.',
      );
    if (text !== undefined) (text.includes('{') ? ownWants : common)[name] = text;
  }
  return { wants: readWants(common, (name) => `--${name}`), ownWants };
}

function adjustmentsOf(options: SharedOptions): Omit<Adjustments, 'wants' | 'where' | 'pool' | 'isDetached'> {
  const { retries, keepOrder, tag, lineBuffer, joblog, keepOutput } = options;
  return {
    env: options.env ?? {},
    limits: given({
      retries,
      retryDelayMs: options.retryDelay,
      halt: options.halt?.rule,
      timeoutMs: options.timeout,
      speculate: options.speculate,
      pipefail: options.pipefail,
      background: options.background,
    }),
    deadline: given({ ms: options.deadline, estimateMs: options.estimate }),
    reduce: { command: options.reduce, to: options.reduceTo, maxBytes: options.maxSize },
    output: given({
      format: formatOf(options),
      // A format that is given alone replaces the stored columns too.
      columns: options.columns ?? (options.format && null),
      file: options.output?.path,
      keepOrder,
      tag,
      lineBuffer,
      joblog,
      resultsDir: options.results?.shared,
      ownResultsDir: options.results?.own,
      keepOutput,
    }),
  };
}

/** Adds `--update` and `--keep-done`. The function that it returns gives the one that was chosen, if any. */
export function addChangeOptions(command: Command): (restart?: boolean) => OnChange | undefined {
  const typed = command
    .option('--update', 'run again the finished tasks whose program, files or variables have changed')
    .option('--keep-done', 'keep those tasks for good, and mark their records');
  return (restart) => values.onChangeOf({ ...typed.opts(), restart }, '--update, --keep-done and --restart');
}
