/** `drover resume` and `drover redo` go on with a stored run, without its input. */
import { Command, Option } from '@commander-js/extra-typings';
import { isEveryTask } from '../model/choice.ts';
import { usageError } from '../model/errors.ts';
import { addChoiceOptions } from './choice-options.ts';
import type { CliContext } from './cli-context.ts';
import { REDO_EXAMPLES, RESUME_EXAMPLES, RUN_ARGUMENT } from './help.ts';
import { addSubmission } from './submit-and-follow.ts';

export function resumeCommand(cli: CliContext): Command {
  const command = new Command('resume').addHelpText('before', RESUME_EXAMPLES);
  const typed = command
    .summary('continue a run without retyping it, or let a paused one go on')
    .description('Options given here replace the stored ones.')
    .argument('[RUN]', RUN_ARGUMENT)
    .option('--failed', 'also run the failed tasks again, and those that were skipped for them')
    .option('--verify', 'first check all that is stored, and run again what is damaged')
    // A pool that has recovered a run starts a client to write its files, and that must leave a paused run paused.
    .addOption(new Option('--only-follow').hideHelp());
  const submit = addSubmission(command, 'resume', cli);
  typed.action((name, { failed, verify, onlyFollow }) =>
    submit({ resume: { name, failed, verify } }, { maySteer: !onlyFollow }),
  );
  return command;
}

export function redoCommand(cli: CliContext): Command {
  const command = new Command('redo').addHelpText('before', REDO_EXAMPLES);
  const typed = command
    .summary('run chosen tasks again, and all that come after them')
    .description('It returns at once if the run is live. Otherwise it goes on with the run as resume does.')
    .argument('[RUN]', RUN_ARGUMENT);
  const readChoice = addChoiceOptions(command);
  const submit = addSubmission(command, 'resume', cli);
  typed.action((name) => {
    const redo = readChoice();
    if (!isEveryTask(redo)) return submit({ resume: { name, redo } });
    throw usageError(
      'redo needs to be told which tasks to run again',
      'Choose them with --task 3,7-9, --task ID, --where COLUMN=VALUE, --failed, --state STATE or --outdated.',
    );
  });
  return command;
}
