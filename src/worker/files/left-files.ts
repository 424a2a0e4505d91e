/** This module empties a scratch folder after each task, and finds the files that would be lost by that. */
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { bytesFromText, printable, textFromBytes } from '../../model/bytes.ts';
import { isPythonCache } from '../../model/staging.ts';
import { plural } from '../../model/units.ts';
import { removeTree } from '../../system/files.ts';
import type { MaybePromise } from '../../system/maybe-promise.ts';
import type { MachineFault } from '../machine-faults.ts';

const SHOWN_FILES = 3;

/**
 * Lists the files that may be a task's work, by their paths from `folder`. Links, hidden files and Python's cache hold no
 * results, and so do not count. `isInput` is given whole paths.
 */
export async function listLeftFiles(
  folder: string,
  isInput: (path: string) => MaybePromise<boolean>,
): Promise<string[]> {
  const left: string[] = [];
  const visit = async (path: string): Promise<void> => {
    const options = { encoding: 'buffer', withFileTypes: true } as const;
    // A task may have removed its folder, or made part of it unreadable.
    for (const entry of await readdir(bytesFromText(join(folder, path)), options).catch(() => [])) {
      const name = textFromBytes(entry.name);
      if (name.startsWith('.') || isPythonCache(name)) continue;
      if (entry.isDirectory()) await visit(join(path, name));
      else if (entry.isFile() && !(await isInput(join(folder, path, name)))) left.push(join(path, name));
    }
  };
  await visit('');
  return left;
}

/** `why` is the clause that says why the files do not come back. `remedy` names the options that would keep them. */
export function buildLostFilesFault(left: string[], remedy: string, why = ''): MachineFault {
  const shown = left
    .toSorted()
    .slice(0, SHOWN_FILES)
    .map((path) => printable(path, 200))
    .join(', ');
  const more = left.length > SHOWN_FILES ? ` and ${plural(left.length - SHOWN_FILES, 'more file')}` : '';
  return {
    message: `a task wrote ${shown}${more} in its scratch folder, where ${left.length > 1 ? 'they' : 'it'} would be lost${why && `, since ${why}`}`,
    hint: `Repeat your line or script with ${remedy}. If the files are only temporary, add --discard-files.`,
  };
}

export async function emptyFolder(folder: string): Promise<void> {
  const names = await readdir(folder, 'buffer').catch(() => []);
  for (const name of names) await removeTree(join(folder, textFromBytes(name)));
}
