/** The program has every command with its options. The help, completions, man page and reference all come from it. */
import { type Command, Option } from '@commander-js/extra-typings';
import { VERSION } from '../model/version.ts';
import { useConfig } from '../options/config.ts';
import { completionCommand } from './completion.ts';
import { doctorCommand } from './doctor.ts';
import { EXAMPLES } from './help.ts';
import type { Invocation } from './invocation.ts';
import { manCommand } from './man.ts';
import { ManyArgumentsCommand } from './many-arguments-command.ts';
import { monitorCommands } from './monitor-commands.ts';
import { readConfigPath } from './option-flags.ts';
import { poolCommands } from './pool-commands.ts';
import { logsCommand, resultsCommand } from './result-commands.ts';
import { redoCommand, resumeCommand } from './resume.ts';
import { runCommand } from './run.ts';
import { runAdminCommands } from './run-admin-commands.ts';

export function buildProgram(invocation: Invocation): Command {
  const { terminal } = invocation.cli;
  const program = new ManyArgumentsCommand('drover')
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
  const { status, runs, wait, cancel, clean } = runAdminCommands(invocation);
  const results = [resultsCommand(invocation), logsCommand(invocation)];
  for (const command of [
    runCommand(invocation),
    resumeCommand(invocation),
    redoCommand(invocation),
    status,
    runs,
    wait,
    ...results,
    ...monitorCommands(invocation),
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
  for (const command of [completionCommand(invocation, program), manCommand(invocation)])
    program.addCommand(command.copyInheritedSettings(program));
  program.hook('preAction', (_, command) => {
    if (command.options.some(({ long }) => long === '--config')) useConfig(readConfigPath(command));
  });
  return program;
}
