/** The Where options as flags. */
import { resolve } from 'node:path';
import { type Command, type CommandUnknownOpts, Option } from '@commander-js/extra-typings';
import { usageError } from '../model/errors.ts';
import type { WhereOptions } from '../model/site.ts';
import { WHERE_OPTIONS } from '../options/site-options.ts';
import * as values from '../options/values.ts';

export function configOf(command: CommandUnknownOpts): string | undefined {
  const given = command.getOptionValue('config');
  return typeof given === 'string' ? resolve(given) : undefined;
}

/** GNU parallel's `-S node1,node2`, where `:` is this host. */
function sitesOfLogins(text: string): string[] {
  const logins = text.split(',');
  const odd = logins.find((login) => /^@|[/\s]/.test(login) || login === '..' || login === '-');
  if (odd !== undefined)
    throw usageError(
      `-S takes plain hosts, and "${odd}" is not one`,
      'Use -j for the slots, and --ssh-arg for options of ssh.',
    );
  const hosts = logins.filter((login) => login !== ':');
  return [...(hosts.length < logins.length ? ['local'] : []), ...(hosts.length > 0 ? [`ssh:${hosts.join(',')}`] : [])];
}

/** Adds the options to a command. The function that it returns reads them, once they have been parsed. */
export function addWhereOptions(command: Command): () => WhereOptions {
  const where: WhereOptions = {};
  const add = (option: Option, name: string, apply: (text: string) => void): void => {
    command.addOption(option.helpGroup('Where:'));
    command.on(`option:${option.name()}`, (text: string = 'true') => values.valueOf(name, apply)(text));
  };
  for (const entry of WHERE_OPTIONS) {
    const { flag, help, key } = entry;
    if (flag !== undefined)
      add(new Option(flag, help), flag.split(/[ ,]/)[0] ?? key, (text) => entry.apply(where, text, '.'));
    if (key !== 'on') continue;
    add(new Option('-S, --sshlogin <HOSTS>').hideHelp(), '-S', (text) => {
      for (const site of sitesOfLogins(text)) entry.apply(where, site, '.');
    });
  }
  return () => values.given({ ...where, config: configOf(command) });
}
