/** Every command that chooses tasks does so by these options. */
import type { Command } from '@commander-js/extra-typings';
import { printable } from '../model/bytes.ts';
import type { Choice } from '../model/choice.ts';
import { usageError } from '../model/errors.ts';
import { TASK_STATES, type TaskState } from '../model/views.ts';
import { named, oneOf } from '../options/values.ts';

const appendText = (text: string, earlier: string[] = []): string[] => [...earlier, text];

function appendCondition(text: string, earlier: Choice['where'] = []): Choice['where'] {
  const [, column, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (column !== undefined && value !== undefined) return [...earlier, { column, value }];
  throw usageError(`"${printable(text)}" is not COLUMN=VALUE`, 'Write it like sample=S3, or input=a.txt.');
}

function appendStates(text: string, earlier: TaskState[] = []): TaskState[] {
  return [...earlier, ...text.split(',').map(oneOf(...TASK_STATES))];
}

/** Adds the options to a command. The function that it returns reads them, once they have been parsed. */
export function addChoiceOptions(command: Command): () => Choice {
  const typed = command
    .optionsGroup('Choosing tasks:')
    .option('--task <TASKS>', 'by number, id or --key: 3,7-9 or S3 (repeatable)', appendText)
    .option(
      '--where <COLUMN=VALUE>',
      'by a column of the input; "input" is the whole line (repeat it to narrow)',
      named('--where', appendCondition),
    )
    .option('--failed', 'the tasks that failed, or were skipped for that')
    .option('--state <STATE>', `by state: ${TASK_STATES.join(', ')}`, named('--state', appendStates))
    .option('--outdated', 'the tasks whose results were kept although something had changed')
    .optionsGroup('Options:');
  return () => {
    const { task = [], where = [], failed, state = [], outdated } = typed.opts();
    return { tasks: task, where, states: failed ? [...state, 'failed', 'skipped'] : state, outdated };
  };
}
