/** The program has every command with its options. The help, completions, man page and reference all come from it. */

import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Command, Option } from '@commander-js/extra-typings';
import { usageError } from '../model/errors.ts';
import { VERSION } from '../model/version.ts';
import { useConfig } from '../options/config.ts';
import { adminCommands } from './admin-commands.ts';
import type { CliContext } from './cli-context.ts';
import { completionCommand } from './completion.ts';
import { EXAMPLES } from './help.ts';
import { ManyArgumentsCommand } from './many-arguments-command.ts';
import { dashboardCommand, explainCommand, reportCommand } from './monitor-commands.ts';
import { readConfigPath } from './option-flags.ts';
import { poolCommands } from './pool-commands.ts';
import { logsCommand, resultsCommand, tasksCommand } from './result-commands.ts';
import { redoCommand, resumeCommand } from './resume.ts';
import { runCommand } from './run.ts';
import { statusCommands } from './status-commands.ts';
import { steeringCommands } from './steering-commands.ts';

/** Not every npm puts a package's man page on the MANPATH. */
function manCommand({ terminal }: CliContext): Command {
  return new Command('man')
    .description('show the man page or, into a file or a pipe, print its source')
    .action(async () => {
      const page = join(import.meta.dirname, 'drover.1');
      if (!terminal.isStdoutInteractive) await terminal.print(readFileSync(page, 'utf8').trimEnd());
      else if (spawnSync('man', [page], { stdio: 'inherit' }).error)
        throw usageError('man is not installed', '"drover COMMAND --help" says the same.');
    });
}

export function buildProgram(cli: CliContext): Command {
  const program = new ManyArgumentsCommand('drover')
    .description('Run very many commands on local cores, SSH hosts or a batch cluster, and lose none of the results.')
    .version(VERSION)
    .enablePositionalOptions()
    .addHelpText('before', EXAMPLES)
    .addHelpText('after', '\n"drover run --help" has the inputs, placeholders and options.')
    .exitOverride()
    .configureOutput({
      writeOut: (text) => cli.terminal.write('stdout', text),
      writeErr: (text) => cli.terminal.write('stderr', text),
      outputError: () => {},
    });
  for (const command of [
    runCommand(cli),
    resumeCommand(cli),
    redoCommand(cli),
    ...steeringCommands(cli),
    ...statusCommands(cli),
    tasksCommand(cli),
    resultsCommand(cli),
    logsCommand(cli),
    explainCommand(cli),
    dashboardCommand(cli),
    reportCommand(cli),
    ...adminCommands(cli),
    ...poolCommands(cli),
  ]) {
    command.addOption(
      new Option('--config <FILE>', 'read this in place of ./drover.toml').helpGroup(
        command.options.some(({ long }) => long === '--on') ? 'Where:' : 'Options:',
      ),
    );
    program.addCommand(command.copyInheritedSettings(program));
  }
  for (const command of [completionCommand(cli, program), manCommand(cli)])
    program.addCommand(command.copyInheritedSettings(program));
  program.hook('preAction', (_, command) => {
    if (command.options.some(({ long }) => long === '--config')) useConfig(readConfigPath(command));
  });
  return program;
}
