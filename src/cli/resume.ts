/** `drover resume` and `drover redo` go on with a stored run, without its input. */
import { Command } from '@commander-js/extra-typings';
import { previewResume } from '../admin/preview.ts';
import type { ResumeRequest } from '../client/requests.ts';
import { resumeRun } from '../client/start.ts';
import { isEveryTask } from '../model/choice.ts';
import { usageError } from '../model/errors.ts';
import { addChoiceOptions } from './choice.ts';
import { REDO_EXAMPLES, RESUME_EXAMPLES, RUN_ARGUMENT } from './help.ts';
import type { Invocation } from './invocation.ts';
import { addChangeOptions, addSharedOptions } from './options.ts';
import { checkResumedOutput } from './output/checks.ts';
import { addWatchOptions } from './watchers.ts';
import { work } from './work.ts';

type Own = Pick<ResumeRequest, 'name' | 'failed' | 'verify' | 'redo'>;

/** Adds the options that both commands have. The function that it returns does their work. */
function addResuming(command: Command, invocation: Invocation): (own: Own) => Promise<void> {
  const onChange = addChangeOptions(command.optionsGroup('Continuing:'));
  const typed = command.option('--dry-run', 'print what would run and why, and run nothing');
  const shared = addSharedOptions(command);
  const watchers = addWatchOptions(command);
  return async (own) => {
    const { terminal, context } = invocation.face;
    const request = { ...shared(), ...own, onChange: onChange() };
    const output = checkResumedOutput(own.name, request);
    if (!typed.opts().dryRun)
      return work(invocation, { ...request, output }, watchers, false, () => resumeRun(request, context));
    for await (const lines of previewResume(request, context)) await terminal.print(lines.join('\n'));
  };
}

export function resumeCommand(invocation: Invocation): Command {
  const command = new Command('resume').addHelpText('before', RESUME_EXAMPLES);
  const typed = command
    .summary('continue a run without retyping it')
    .description('Options given here replace the stored ones.')
    .argument('[RUN]', RUN_ARGUMENT)
    .option('--failed', 'also run the failed tasks again, and those that were skipped for them')
    .option('--verify', 'first check all that is stored, and run again what is damaged');
  const resume = addResuming(command, invocation);
  typed.action((name, { failed = false, verify = false }) => resume({ name, failed, verify }));
  return command;
}

export function redoCommand(invocation: Invocation): Command {
  const command = new Command('redo').addHelpText('before', REDO_EXAMPLES);
  const typed = command
    .summary('run chosen tasks again, and all that come after them')
    .description('It goes on with the run as resume does, and takes the same options.')
    .argument('[RUN]', RUN_ARGUMENT);
  const choiceOf = addChoiceOptions(command);
  const resume = addResuming(command, invocation);
  typed.action((name) => {
    const redo = choiceOf();
    if (!isEveryTask(redo)) return resume({ name, failed: false, verify: false, redo });
    throw usageError(
      'redo needs to be told which tasks to run again',
      'Choose them with --task 3,7-9, --task ID, --where COLUMN=VALUE, --failed or --state STATE.',
    );
  });
  return command;
}
