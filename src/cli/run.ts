import { isatty } from 'node:tty';
import type { Command } from '@commander-js/extra-typings';
import { usageError } from '../model/errors.ts';
import { chooseOnChange } from '../options/parse.ts';
import { type FILE_SOURCES, readsStdin, type SourceRequest } from '../options/request.ts';
import { INPUTS_HEADING } from '../options/run-options.ts';
import type { CliContext } from './cli-context.ts';
import { RUN_EXAMPLES, RUN_NOTES } from './help.ts';
import { ManyArgumentsCommand } from './many-arguments-command.ts';
import { addSubmission } from './submit-and-follow.ts';

const SEPARATOR = /^(:::|::::)(\+?)$/;

export function runCommand(cli: CliContext): Command {
  const flagged: SourceRequest[] = [];
  const file = (kind: (typeof FILE_SOURCES)[number]) => (path: string) => flagged.push({ kind, path });
  const command = new ManyArgumentsCommand('run').addHelpText('before', RUN_EXAMPLES).addHelpText('after', RUN_NOTES);
  const typed = command
    .summary('run a command for each input')
    .usage('[options] [COMMAND...] [::: VALUE...] [:::: FILE...]')
    .argument('[words...]')
    .passThroughOptions()
    .optionsGroup(INPUTS_HEADING)
    .option('-a, --arg-file <FILE>', 'a task for each line', file('lines'))
    .option('--table <FILE>', 'CSV or TSV with a header; columns are {name}; - is stdin', file('table'))
    .option('--jsonl <FILE>', "a JSON value a line, or one array; an object's keys are {name}", file('jsonl'))
    .option('--tasks <FILE>', 'JSON Lines, each with an id and its own command or steps', file('tasks'))
    .option('--experiment <FILE>', 'a JQueuer experiment', file('experiment'))
    .option('--range <FIRST-LAST[:STEP]>', 'numbers, both ends included', (text) =>
      flagged.push({ kind: 'range', text }),
    );
  const submit = addSubmission(command, 'run', cli);

  typed.action((words) => {
    const split = splitWords(words);
    const misplaced = split.afterCommand.find((word) => command.options.some(({ long }) => long === word));
    if (misplaced) cli.say(`${misplaced} is not taken as an option, since options go before the command`);
    const sources = flagged.concat(split.sources);
    if (sources.length === 0) sources.push({ kind: 'lines', path: '-' });
    return submit({ command: split.command, sources }, (request) => {
      const { options } = request;
      if (options.name === undefined && chooseOnChange(options))
        throw usageError('--update, --keep-done and --restart need the --name of the run to continue');
      if (readsStdin(request) && isatty(0)) {
        if (options.detach || cli.args.length === 1)
          throw usageError('there is no input', 'Pipe lines in, or add ::: VALUES. "drover run --help" has examples.');
        cli.say('reading inputs from the terminal, one a line; Ctrl-D ends them');
      }
    });
  });
  return command;
}

function splitWords(words: string[]): { command?: string; sources: SourceRequest[]; afterCommand: string[] } {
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
  return { command: command.trim() === '' ? undefined : command, sources, afterCommand };
}
