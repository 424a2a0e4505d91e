/** A part is one of the files that a merge ends in. This module puts finished parts in their places. */
import { existsSync, statSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import { type MergeRecord, partName } from '../../model/merge.ts';
import { AtomicFiles } from '../../store/atomic-files.ts';
import { syncFolder } from '../../system/files.ts';

function readStamp(path: string): string | undefined {
  const stats = statSync(path, { throwIfNoEntry: false });
  return stats && `${stats.size} ${stats.mtimeMs}`;
}

export function arePartsIntact({ files, written }: MergeRecord): boolean {
  return files.every((file) => written.some(({ path, stamp }) => path === file && stamp === readStamp(path)));
}

export interface Parts {
  sources: string[];
  to: string;
  isSplit: boolean;
  isComplete: boolean;
}

export const listPartPaths = ({ sources, to, isSplit, isComplete }: Parts): string[] =>
  sources.map((_, index) => partName(to, isSplit ? index : null, isComplete));

/**
 * Each part appears whole, and none before all are on the disk. The run's earlier parts are removed when these replace
 * them, unless they have been changed since, or were complete while these are not.
 */
export async function placeParts(
  poolFolder: string,
  parts: Parts,
  earlier: MergeRecord['written'],
): Promise<Pick<MergeRecord, 'files' | 'written'>> {
  const { sources, to, isSplit, isComplete } = parts;
  const placed = new AtomicFiles(poolFolder);
  try {
    for (const [index, source] of sources.entries()) {
      if (!statSync(source).isFile()) throw new Error('the command made a folder at {output}, and not a file');
      await placed.add(source, partName(to, isSplit ? index : null, isComplete));
    }
    await placed.commit();
  } finally {
    await placed.cleanUp();
  }
  const files = new Set(listPartPaths(parts));
  const written = [...files].map((path) => ({ path, stamp: readStamp(path) ?? '', to, isComplete }));
  for (const old of earlier.filter(({ path, stamp }) => !files.has(path) && stamp === readStamp(path))) {
    if (old.to === to && files.size > 0 && (isComplete || !old.isComplete)) await rm(old.path);
    else written.push(old);
  }
  syncFolder(dirname(to));
  return { files: [...files], written };
}

/** A stray part is a file that has the name of a part but does not come from this merge. */
export function findStrayParts({ sources, to, isSplit, isComplete }: Parts): string[] {
  const strays = (isSplit || !isComplete) && existsSync(to) ? [to] : [];
  for (let part = isSplit ? sources.length : 0; existsSync(partName(to, part, true)); part++)
    strays.push(partName(to, part, true));
  return strays;
}
