import { isatty } from 'node:tty';
import { type Command, Option } from '@commander-js/extra-typings';
import { usageError } from '../model/errors.ts';
import { chooseOnChange } from '../options/parse.ts';
import { type ParsedRequest, readsStdin } from '../options/request.ts';
import type { CliContext } from './cli-context.ts';
import { listCommonOptionsFirst } from './common-options.ts';
import { quoteCommand } from './gnu-parallel-flags.ts';
import { RUN_EXAMPLES, RUN_NOTES } from './help.ts';
import { ManyArgumentsCommand } from './many-arguments-command.ts';
import { addSourceFlags, splitWords } from './source-flags.ts';
import { addSubmission } from './submit-and-follow.ts';

const GROUPING_OPTIONS = ['colsep', 'header', 'maxArgs', 'maxLines'];

export function runCommand(cli: CliContext): Command {
  const command = new ManyArgumentsCommand('run').addHelpText('after', `\n${RUN_EXAMPLES}${RUN_NOTES}`);
  listCommonOptionsFirst(command);
  const typed = command
    .summary('run a command for each input')
    .usage('[options] [COMMAND...] [::: VALUE...] [:::: FILE...]')
    .argument('[words...]')
    .addOption(new Option('-q, --quote').hideHelp())
    .passThroughOptions();
  const flagged = addSourceFlags(command);
  const submit = addSubmission(command, 'run', cli);

  typed.action((words, { quote }) => {
    const typedReplace = command.getOptionValue('I');
    const replace = typeof typedReplace === 'string' ? typedReplace : '{}';
    const split = splitWords(words, quote && ((all) => quoteCommand(all, replace)));
    // A user who wants to see what would run must not have it run.
    if (split.afterCommand.includes('--dry-run'))
      throw usageError(
        '--dry-run comes too late, since options go before the command',
        'Move it to the front. If it is meant for your program, put it inside the quotes of the command.',
      );
    const misplaced = split.afterCommand.find((word) => command.options.some(({ long }) => long === word));
    if (misplaced) cli.say(`${misplaced} is not taken as an option, since options go before the command`);
    const sources = flagged.concat(split.sources);
    if (sources.length === 0) sources.push({ kind: 'lines', path: '-' });
    // As in GNU parallel, a placeholder that is the whole command makes each input a command. Several values stay a
    // program and its arguments, since those may be names of files.
    const areCommands =
      split.command?.trim() === replace &&
      sources.length === 1 &&
      sources.every(({ kind }) => kind === 'lines' || kind === 'values') &&
      GROUPING_OPTIONS.every((key) => command.getOptionValue(key) === undefined);
    const check = (request: ParsedRequest): void => {
      const { options } = request;
      if ((options.name ?? options.resume ?? options.resumeFailed) === undefined && chooseOnChange(options))
        throw usageError('--update, --keep-done and --restart need the --name of the run to continue');
      if (readsStdin(request) && isatty(0)) {
        if (options.detach || options.detachTo !== undefined || cli.args.length === 1)
          throw usageError('there is no input', 'Pipe lines in, or add ::: VALUES. "drover run --help" has examples.');
        cli.say('reading inputs from the terminal, one a line; Ctrl-D ends them');
      }
    };
    return submit({ command: areCommands ? undefined : split.command, sources }, { check });
  });
  return command;
}
