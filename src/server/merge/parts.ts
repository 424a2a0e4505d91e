/** Putting the finished parts of a merge in their places. */
import { existsSync, statSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { type MergeRecord, partName } from '../../model/merge.ts';
import { AtomicFiles } from '../../store/atomic-files.ts';
import { syncFolder } from '../../system/files.ts';

function stampOf(path: string): string | undefined {
  const stats = statSync(path, { throwIfNoEntry: false });
  return stats && `${stats.size} ${stats.mtimeMs}`;
}

export function areIntact({ files, written }: MergeRecord): boolean {
  return files.every((file) => written.some(({ path, stamp }) => path === file && stamp === stampOf(path)));
}

export interface Parts {
  sources: string[];
  to: string;
  isSplit: boolean;
  isComplete: boolean;
}

export const pathsOf = ({ sources, to, isSplit, isComplete }: Parts): string[] =>
  sources.map((_, index) => partName(to, isSplit ? index : null, isComplete));

/**
 * Each appears whole, and none before all are on the disk. Those that the run had put there earlier and that these
 * replace are removed, unless they have been changed since, or were complete and these are not.
 */
export async function placeParts(
  poolFolder: string,
  parts: Parts,
  earlier: MergeRecord['written'],
): Promise<Pick<MergeRecord, 'files' | 'written'>> {
  const { sources, to, isSplit, isComplete } = parts;
  const drafts = new AtomicFiles(poolFolder);
  try {
    for (const [index, source] of sources.entries()) {
      if (!statSync(source).isFile()) throw new Error('the command made a folder at {output}, and not a file');
      await drafts.add(source, partName(to, isSplit ? index : null, isComplete));
    }
    await drafts.commit();
  } finally {
    await drafts.cleanUp();
  }
  const files = new Set(pathsOf(parts));
  const written = [...files].map((path) => ({ path, stamp: stampOf(path) ?? '', to, isComplete }));
  for (const old of earlier.filter(({ path, stamp }) => !files.has(path) && stamp === stampOf(path))) {
    if (old.to === to && files.size > 0 && (isComplete || !old.isComplete)) await rm(old.path);
    else written.push(old);
  }
  syncFolder(dirname(to));
  return { files: [...files], written };
}

/** Files that would be taken for this merge's, and are not. */
export function strayParts({ sources, to, isSplit, isComplete }: Parts): string[] {
  const strays = (isSplit || !isComplete) && existsSync(to) ? [to] : [];
  for (let part = isSplit ? sources.length : 0; existsSync(partName(to, part, true)); part++)
    strays.push(partName(to, part, true));
  return strays;
}
