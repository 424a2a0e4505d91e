/** This module empties a scratch folder after each task, and finds the files that would be lost by that. */
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { bytesFromText, textFromBytes } from '../../model/bytes.ts';
import { removeTree } from '../../system/files.ts';

/**
 * Gives the path, from `folder`, of some file that a task has added. Links, hidden files and Python's cache hold no
 * results, and so do not count. `wasSent` is given whole paths.
 */
export async function findLeftFile(folder: string, wasSent: (path: string) => boolean): Promise<string | undefined> {
  // A task may have removed its folder, or made part of it unreadable.
  const entries = await readdir(bytesFromText(folder), { encoding: 'buffer', withFileTypes: true }).catch(() => []);
  for (const entry of entries) {
    const name = textFromBytes(entry.name);
    if (name.startsWith('.') || name === '__pycache__') continue;
    if (entry.isFile() && !wasSent(join(folder, name))) return name;
    const inner = entry.isDirectory() ? await findLeftFile(join(folder, name), wasSent) : undefined;
    if (inner !== undefined) return join(name, inner);
  }
  return undefined;
}

export async function emptyFolder(folder: string): Promise<void> {
  const names = await readdir(folder, 'buffer').catch(() => []);
  for (const name of names) await removeTree(join(folder, textFromBytes(name)));
}
