/** Starts a stored run again in a process of its own, which outlasts the caller. */

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { Choice } from '../model/choice.ts';
import type { Notify } from '../model/context.ts';
import { catchDroverError, DroverError, usageError } from '../model/errors.ts';
import { sumBy } from '../model/sum.ts';
import { KIB } from '../model/units.ts';
import { withRunStore } from '../results/status.ts';
import { Chain } from '../store/chain.ts';
import { folderOfRun, runsFolder } from '../store/layout.ts';
import { readWhereJson } from '../store/read/pilots.ts';

const USAGE_EXIT = 2;
/** A command line may have 1 MiB on macOS, and more on Linux, with its environment. Each argument also costs its pointer. */
const MAX_ARGUMENT_BYTES = 768 * KIB;
const POINTER_BYTES = 8;

/** Finds the chain in which the run was last live, if it was in one. Resuming the run starts such a chain again. */
export function findLastChain(name: string): Chain | undefined {
  const chain = Chain.findLatest(folderOfRun(name));
  const where = chain && catchDroverError(() => withRunStore(name, readWhereJson));
  return typeof where === 'string' && JSON.parse(where).detachTo !== undefined ? chain : undefined;
}

/** The command is `resume` or `redo`, with its flags. This resolves once the run has started. */
export async function resumeInBackground(name: string, command: string[], notify: Notify): Promise<void> {
  const words = [...command, ...(findLastChain(name) ? [] : ['--detach'])];
  if (sumBy(words, (word) => Buffer.byteLength(word) + POINTER_BYTES) > MAX_ARGUMENT_BYTES)
    throw usageError('these are too many tasks to name one by one', 'Choose them by ranges, a column or their state.');
  const child = spawn(process.execPath, [join(import.meta.dirname, 'drover.cjs'), ...words, '--', name], {
    // The caller may have its home from a file of settings that the command would not read.
    env: { ...process.env, DROVER_HOME: dirname(runsFolder()) },
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  const [stderr, [code]] = await Promise.all([text(child.stderr), once(child, 'close')]);
  const said = stderr.replace(/^drover: /gm, '').trim();
  if (code !== 0) throw new DroverError(code === USAGE_EXIT ? 'USAGE' : 'SITE', said || `run ${name} did not start`);
  if (said) notify(said);
}

export function formatRedoCommand({ tasks, where, states, outdated }: Choice): string[] {
  return [
    'redo',
    ...tasks.map((task) => `--task=${task}`),
    ...where.map(({ column, value }) => `--where=${column}=${value}`),
    ...states.map((state) => `--state=${state}`),
    ...(outdated ? ['--outdated'] : []),
  ];
}
