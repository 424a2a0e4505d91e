import { join } from 'node:path';
import { removeAbandonedPool } from './cancel.ts';
import { codeOf, DroverError } from '../model/errors.ts';
import { storeError } from '../store/database.ts';
import {
  bytesIn,
  currentDatabase,
  folderOfRun,
  poolsFolder,
  removePool,
  runsFolder,
  storedRuns,
} from '../store/layout.ts';
import { namesIn } from '../system/files.ts';
import { Lease, liveOwner } from '../store/owner.ts';
import { resolveName } from './names.ts';
import type { Context } from './start.ts';
import { runStatus } from './status.ts';

export interface CleanRequest {
  /** With none, every run is considered. */
  names: string[];
  olderThanMs: number;
  /** Also those that are unfinished or unreadable, as when they are named. */
  all: boolean;
  dryRun: boolean;
}

export interface Cleaning {
  removed: { run: string; bytes: number }[];
  kept: { run: string; reason: string }[];
}

/** Removes stored runs. A run that is live, or whose batch jobs may be, always stays. */
export async function cleanRuns(request: CleanRequest, context: Context): Promise<Cleaning> {
  const names =
    request.names.length > 0 ? [...new Set(request.names.map(resolveName))] : storedRuns().map(({ name }) => name);
  const cleaning: Cleaning = { removed: [], kept: [] };
  for (const run of names) {
    const reason = reasonToKeep(run, request);
    if (reason === 'recent') continue;
    if (reason !== undefined) {
      cleaning.kept.push({ run, reason });
      continue;
    }
    const folder = folderOfRun(run);
    const bytes = bytesIn(folder);
    if (!request.dryRun) await removeRun(folder, context);
    cleaning.removed.push({ run, bytes });
  }
  // A run that could not make its database, as on a full disk, leaves a folder that nothing lists.
  for (const name of request.all && !request.dryRun ? namesIn(runsFolder()) : []) {
    if (!currentDatabase(folderOfRun(name)) && !liveOwner(folderOfRun(name)))
      await removeRun(folderOfRun(name), context);
  }
  // A script's pool is left only if its guard was killed too, as by a reboot.
  for (const name of request.names.length > 0 || request.dryRun ? [] : namesIn(poolsFolder())) {
    const folder = join(poolsFolder(), name);
    const bytes = bytesIn(folder);
    if (currentDatabase(folder) && !liveOwner(folder) && (await removeAbandonedPool(folder, context)))
      cleaning.removed.push({ run: `pool ${name}`, bytes });
  }
  return cleaning;
}

async function removeRun(folder: string, context: Context): Promise<void> {
  try {
    await Lease.claim(folder, context).catch((error: unknown) => {
      // Where there is no room for a claim, nobody else can make one either.
      if (!['ENOSPC', 'EDQUOT'].includes(codeOf(error) ?? '')) throw error;
    });
    removePool(folder);
  } catch (error) {
    throw storeError(folder, error);
  }
}

function reasonToKeep(name: string, { names, all, olderThanMs }: CleanRequest): string | undefined {
  const forced = all || names.length > 0;
  try {
    const { coordinator, pilots, state, updatedAt } = runStatus(name);
    if (olderThanMs > 0 && Date.now() - Date.parse(updatedAt) < olderThanMs) return 'recent';
    if (coordinator) return 'it is live';
    if (pilots.some(({ batch }) => batch)) return 'it may still have pilots, which "drover cancel" removes';
    return state === 'interrupted' && !forced ? 'it is unfinished; name it, or add --all, to remove it' : undefined;
  } catch (error) {
    if (!(error instanceof DroverError)) throw error;
    return forced ? undefined : 'it cannot be read; name it, or add --all, to remove it';
  }
}
