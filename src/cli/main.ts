#!/usr/bin/env node
/** The `drover` command. */
import { readFileSync } from 'node:fs';
import { Command, CommanderError, Option } from '@commander-js/extra-typings';
import {
  ABANDONED_FLAG,
  removeAbandonedPool,
  DroverError,
  explainError,
  textFromBytes,
  usageError,
  useConfig,
  VERSION,
} from '../client/index.ts';
import { BACKGROUND_FLAG, Background } from './detach.ts';
import { doctorCommand } from './doctor.ts';
import { Face, statusOfSignal } from './face.ts';
import { adviceFor } from './gnu.ts';
import { EXAMPLES } from './help.ts';
import { manageCommands } from './manage.ts';
import { EXIT } from './output/summary.ts';
import { OutputClosed } from './output/terminal.ts';
import { poolCommands } from './pools.ts';
import { logsCommand, resultsCommand } from './read.ts';
import { type Invocation, resumeCommand, runCommand } from './run.ts';
import { seeingCommands } from './see.ts';
import { configOf } from './where.ts';

/** Node replaces the bytes of an argument that are not UTF-8, which would name another file. Linux still has them. */
function exactArguments(): string[] {
  const args = process.argv.slice(2);
  if (process.platform !== 'linux' || !args.some((arg) => arg.includes('\uFFFD'))) return args;
  return textFromBytes(readFileSync('/proc/self/cmdline'))
    .split('\0')
    .slice(-args.length - 1, -1);
}

function programOf(invocation: Invocation): Command {
  const { terminal } = invocation.face;
  const program = new Command('drover')
    .description('Run very many commands on local cores, SSH hosts or a batch cluster, and lose none of the results.')
    .version(VERSION)
    .enablePositionalOptions()
    .addHelpText('before', EXAMPLES)
    .addHelpText('after', '\n"drover run --help" has the inputs, placeholders and options.')
    .exitOverride()
    .configureOutput({
      writeOut: (text) => terminal.write('stdout', text),
      writeErr: (text) => terminal.write('stderr', text),
      outputError: () => {},
    });
  const { status, runs, wait, cancel, clean } = manageCommands(invocation);
  const results = [resultsCommand(invocation), logsCommand(invocation)];
  for (const command of [
    runCommand(invocation),
    resumeCommand(invocation),
    status,
    runs,
    wait,
    ...results,
    ...seeingCommands(invocation),
    cancel,
    clean,
    doctorCommand(invocation),
    ...poolCommands(invocation),
  ]) {
    command.addOption(
      new Option('--config <FILE>', 'read this in place of ./drover.toml').helpGroup(
        command.options.some(({ long }) => long === '--on') ? 'Where:' : 'Options:',
      ),
    );
    program.addCommand(command.copyInheritedSettings(program));
  }
  program.hook('preAction', (_, command) => useConfig(configOf(command)));
  return program;
}

const FOR_PILOTS = "A pilot's cpus, memory and gpus are keys of its site in drover.toml; or use --submit-arg.";
/** What batch systems call some options. */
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

function mistakeOf({ message }: CommanderError, [command = '']: string[], program: Command): DroverError {
  const gnu = adviceFor(/^error: unknown option '(.*)'/.exec(message)?.[1] ?? '');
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

async function main(face: Face, background: Background | undefined): Promise<number> {
  let status: number = EXIT.done;
  const args = (await background?.arguments()) ?? exactArguments();
  if (args[0] === ABANDONED_FLAG)
    return (await removeAbandonedPool(args[1] ?? '', face.context)) ? EXIT.done : EXIT.resumable;
  const exit = (code: number): void => {
    status = code;
  };
  const program = programOf({ face, args, background, exit });
  try {
    await program.parseAsync(args, { from: 'user' });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode !== 0 && error.code !== 'commander.help') throw mistakeOf(error, args, program);
    await face.terminal.flush();
    return error.exitCode === 0 ? EXIT.done : EXIT.usage;
  }
  return status;
}

function statusOfError(error: unknown, face: Face): number {
  if (error instanceof OutputClosed) return statusOfSignal('SIGPIPE');
  if (error instanceof DroverError) {
    face.say(explainError(error));
    return ['USAGE', 'INPUT', 'LIVE'].includes(error.code) ? EXIT.usage : EXIT.resumable;
  }
  if (face.stoppedBy) return statusOfSignal(face.stoppedBy);
  face.say(
    `stopped by a bug in Drover; stored results are safe.\n${error instanceof Error ? error.stack : String(error)}`,
  );
  return EXIT.resumable;
}

const face = new Face();
const background = process.argv[2] === BACKGROUND_FLAG && process.send ? new Background(face) : undefined;

async function finish(status: number): Promise<never> {
  await Promise.all([face.terminal.said(), background?.flushed()]);
  process.exit(status);
}

process.once('uncaughtException', (error) => void finish(statusOfError(error, face)));
main(face, background).then(finish, (error: unknown) => finish(statusOfError(error, face)));
