import type { Command, CommanderError } from '@commander-js/extra-typings';
import { type DroverError, usageError } from '../model/errors.ts';
import { findGnuAdvice } from './gnu-parallel-advice.ts';

const FOR_PILOTS = "A pilot's cpus, memory and gpus are keys of its site in drover.toml; or use --submit-arg.";
/** Users of batch systems type these names for some of Drover's options. */
const BATCH_NAMES: Record<string, string | undefined> = {
  time: 'Use --walltime.',
  partition: 'Use --queue.',
  mem: `Use --memory for what one task needs. ${FOR_PILOTS}`,
  'cpus-per-task': 'Use --cpus.',
  gres: 'Use --gpus.',
  memory: FOR_PILOTS,
  gpus: FOR_PILOTS,
  cpus: FOR_PILOTS,
};

export function explainParseError({ message }: CommanderError, command: string, program: Command): DroverError {
  if (message.startsWith('error: unknown command') && /^re(?:try|run|submit|queue)$/.test(command))
    return usageError(
      `there is no command ${command}`,
      'Use "drover redo --failed", or "drover redo --task N" for any task.',
    );
  const gnu = findGnuAdvice(/^error: unknown option '(.*)'/.exec(message)?.[1] ?? '');
  if (gnu && command === 'run')
    return usageError(`${gnu.flag} is an option of GNU parallel that Drover lacks`, gnu.advice);
  const meant = BATCH_NAMES[/^error: unknown option '--([\w-]+)/.exec(message)?.[1] ?? ''];
  if (meant) return usageError(message.replace(/^error: /, '').split('\n')[0] ?? '', meant);
  const known = program.commands.some((candidate) => candidate.name() === command);
  return usageError(
    message.replace(/^error: /, '').replace('\n', ' '),
    `See "drover ${known ? `${command} ` : ''}--help".`,
  );
}
