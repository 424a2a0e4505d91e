/** `drover man`, since not every npm puts a package's man page on the MANPATH. */
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Command } from '@commander-js/extra-typings';
import { usageError } from '../model/errors.ts';
import type { Invocation } from './invocation.ts';

export function manCommand({ cli: { terminal } }: Invocation): Command {
  return new Command('man')
    .description('show the man page or, into a file or a pipe, print its source')
    .action(async () => {
      const page = join(import.meta.dirname, 'drover.1');
      if (!terminal.isStdoutInteractive) await terminal.print(readFileSync(page, 'utf8').trimEnd());
      else if (spawnSync('man', [page], { stdio: 'inherit' }).error)
        throw usageError('man is not installed', '"drover COMMAND --help" says the same.');
    });
}
