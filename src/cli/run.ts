/** `drover run`. */
import { resolve } from 'node:path';
import { isatty } from 'node:tty';
import { Command, Option } from '@commander-js/extra-typings';
import { previewRun } from '../admin/preview.ts';
import { inputsCheckFor } from '../client/output-checks.ts';
import type { RunRequest } from '../client/requests.ts';
import { startRun } from '../client/start.ts';
import type { SourceRequest } from '../inputs/inputs.ts';
import { usageError } from '../model/errors.ts';
import { splitFolder } from '../model/task-folder.ts';
import * as values from '../options/values.ts';
import { addFunctionOptions } from './function.ts';
import { RUN_EXAMPLES, RUN_NOTES } from './help.ts';
import type { Invocation } from './invocation.ts';
import { LongCommand } from './long-command.ts';
import { addChangeOptions, addSharedOptions } from './options.ts';
import { checkRunOutput } from './output/checks.ts';
import { checkColumns } from './output/csv.ts';
import { addWatchOptions } from './watchers.ts';
import { work } from './work.ts';

const { valueOf, wholeNumber } = values;
const added = (text: string, earlier: string[] = []): string[] => [...earlier, text];
const SEPARATOR = /^(:::|::::)(\+?)$/;

export function runCommand(invocation: Invocation): Command {
  const sources: SourceRequest[] = [];
  const file = (kind: 'lines' | 'table' | 'jsonl' | 'tasks') => (path: string) => sources.push({ kind, path });
  const command = new LongCommand('run').addHelpText('before', RUN_EXAMPLES).addHelpText('after', RUN_NOTES);
  const inputs = command
    .summary('run a command for each input')
    .usage('[options] [COMMAND...] [::: VALUE...] [:::: FILE...]')
    .argument('[words...]')
    .passThroughOptions()
    .optionsGroup('Inputs (default: the lines of stdin):')
    .option('-a, --arg-file <FILE>', 'a task for each line', file('lines'))
    .option('--table <FILE>', 'CSV or TSV with a header; columns are {name}; - is stdin', file('table'))
    .option('--comment <TEXT>', "skip a table's rows that begin with this (repeatable); '' runs every row", added)
    .option('--section <NAME>', 'read the part of a table under [NAME]')
    .option('--jsonl <FILE>', "a JSON value a line, or one array; an object's keys are {name}", file('jsonl'))
    .option('--tasks <FILE>', 'JSON Lines, each with an id and its own command or steps', file('tasks'))
    .option('--experiment <FILE>', 'a JQueuer experiment')
    .option('--range <FIRST-LAST[:STEP]>', 'numbers, both ends included', (text) =>
      sources.push({ kind: 'range', text }),
    )
    .option('-0, --null', 'NULs separate the inputs')
    .option('--link', 'pair the sources, instead of taking every combination')
    .option('--colsep <REGEX>', 'split each line into {1} {2}')
    .option('-N, --max-args <COUNT>', 'several inputs a task', valueOf('-N', wholeNumber(0)))
    .addOption(new Option('-n <COUNT>').hideHelp().argParser(valueOf('-n', wholeNumber(0))))
    .option('--shuffle', 'run in random order')
    .optionsGroup('Continuing:')
    .option('--name <NAME>', 'name the run; repeating the line then continues it')
    .option('--key <TEMPLATE>', 'match tasks by this, instead of by their whole input')
    .option('--in <PATH>', 'a finished task runs again if this file or folder changes (repeatable)', added)
    .option('--out <PATH>', 'a task must make this, and runs again if it is gone (repeatable)', added)
    .option('--restart', 'run everything again; the stored results go once a task has succeeded');
  const onChange = addChangeOptions(command);
  const typed = inputs
    .optionsGroup('Tasks:')
    .option('--affinity <TEMPLATE>', 'prefer the slot that last ran this key')
    .option('--workdir <DIR>', 'where tasks run, with placeholders if you like (default: here)')
    .option('--file <PATH>', 'send a file or folder, and run each task in a scratch folder (repeatable)', added)
    .option('--return <GLOB>', "bring these files back from each task's scratch folder (repeatable)", added)
    .option('--return-to <DIR>', 'where returned files go (default: the working folder)')
    .option('--container <IMAGE>', 'run commands in a container that each worker starts, with the working folder')
    .option('--exec-in <NAME>', 'run commands in a container that is already running')
    .option('--no-container', "run an experiment's commands directly")
    .option('--container-runtime <PROGRAM>', 'docker, podman or apptainer (default: the first found)')
    .option('--container-arg <ARG>', 'one more argument for starting or entering the container (repeatable)', added);
  const functionOf = addFunctionOptions(command);
  const shared = addSharedOptions(command);
  const watchers = addWatchOptions(command);
  const whole = typed.option('--dry-run', 'print what would run and why, with the job scripts, and run nothing');

  whole.action(async (words, options) => {
    const { face } = invocation;
    const adjustments = shared();
    const chosen = onChange(options.restart);
    if (options.name === undefined && chosen)
      throw usageError('--update, --keep-done and --restart need the --name of the run to continue');
    const split = splitWords(words);
    const misplaced = split.afterCommand.find((word) => command.options.some(({ long }) => long === word));
    if (misplaced) face.say(`${misplaced} is not taken as an option, since options go before the command`);
    for (const source of split.sources) sources.push(source);
    const experiment =
      options.experiment === undefined
        ? undefined
        : await (await import('../inputs/experiment.ts')).readExperiment(options.experiment, face.context.signal);
    if (experiment) sources.push({ kind: 'experiment', experiment });
    const deadlineMs = adjustments.deadline.ms ?? experiment?.deadlineMs;
    if (sources.length === 0) sources.push({ kind: 'lines', path: '-' });
    const perTask = options.maxArgs ?? options.n ?? null;
    const call = functionOf(split.command);
    const workdir = splitFolder(options.workdir ?? '.');
    const paths = sources.flatMap((source) => ('path' in source && source.path !== '-' ? [source.path] : []));
    const inputFiles = paths.concat(options.experiment ?? []).map((path) => resolve(path));
    const request: RunRequest = {
      ...adjustments,
      output: { ...adjustments.output, inputFiles },
      limits: { ...experiment?.limits, ...adjustments.limits },
      wants: { ...experiment?.wants, ...adjustments.wants },
      deadline:
        experiment && deadlineMs
          ? {
              ms: deadlineMs,
              estimateMs: experiment.estimateMs,
              leastPilots: experiment.leastPilots,
              ...adjustments.deadline,
            }
          : adjustments.deadline,
      where:
        adjustments.where.on && experiment?.workers
          ? { workers: experiment.workers, ...adjustments.where }
          : adjustments.where,
      container:
        options.container === false
          ? null
          : values.containerOf({ ...options, container: options.container }, experiment?.container),
      function: call,
      name: options.name,
      shuffle: options.shuffle ?? false,
      workdir: workdir.shared,
      ownWorkdir: workdir.own,
      staging: { files: options.file ?? [], returns: options.return ?? [], returnTo: options.returnTo },
      in: options.in,
      out: options.out,
      onChange: chosen ?? 'refuse',
      inputs: {
        // A placeholder in a comment keeps the input from being appended.
        command: perTask === 0 && split.command !== null ? `${split.command} # {}` : split.command,
        isCall: call !== null,
        key: options.key ?? null,
        affinity: options.affinity ?? null,
        wants: adjustments.ownWants,
        paths: [
          options.in,
          options.out,
          options.file,
          options.return,
          options.returnTo,
          workdir.own,
          adjustments.output.ownResultsDir,
        ].flatMap((texts) => texts ?? []),
        checkShape: (shape) => checkColumns({ shape, isCall: call !== null }, adjustments.output.columns),
        checkBatch: adjustments.output.file ? inputsCheckFor(adjustments.output.file, workdir.shared) : undefined,
        sources,
        nul: options.null ?? false,
        link: options.link ?? false,
        isShuffled: options.shuffle,
        colsep: options.colsep ?? null,
        comments: options.comment,
        section: options.section,
        perTask,
      },
    };
    const readsStdin = sources.some((source) => 'path' in source && /^(?:-|\/dev\/stdin)$/.test(source.path));
    if (readsStdin && isatty(0)) {
      if (adjustments.isDetached || invocation.args.length === 1)
        throw usageError('there is no input', 'Pipe lines in, or add ::: VALUES. "drover run --help" has examples.');
      face.say('reading inputs from the terminal, one a line; Ctrl-D ends them');
    }
    checkRunOutput(request, [...inputFiles, ...(options.in ?? [])], readsStdin);
    if (options.dryRun) {
      for await (const lines of previewRun(request, face.context)) await face.terminal.print(lines.join('\n'));
      return;
    }
    await work(invocation, request, watchers, readsStdin, () => startRun(request, face.context));
  });
  return command;
}

function splitWords(words: string[]): { command: string | null; sources: SourceRequest[]; afterCommand: string[] } {
  const starts = words.flatMap((word, index) => (SEPARATOR.test(word) ? [index] : []));
  const sources = starts.flatMap((start, nth): SourceRequest[] => {
    const [, colons, plus] = SEPARATOR.exec(words[start] ?? '') ?? [];
    const listed = words.slice(start + 1, starts[nth + 1]);
    const linked = plus === '+';
    if (colons === ':::') return [{ kind: 'values', values: listed, linked }];
    if (listed.length === 0) throw usageError(':::: needs the name of a file after it');
    return listed.map((path) => ({ kind: 'lines', path, linked }));
  });
  const command = words.slice(0, starts[0]).join(' ');
  // Words that follow a command in quotes are rarely meant as its arguments.
  const afterCommand = words.slice(/\s/.test(words[0] ?? '') ? 1 : (starts[0] ?? words.length));
  return { command: command.trim() === '' ? null : command, sources, afterCommand };
}
