/** The scratch folder is a worker's private folder under the machine's temporary folder. */
import { randomUUID } from 'node:crypto';
import { accessSync, constants, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { DroverError, errorCode, errorMessage } from '../../model/errors.ts';
import { KIB } from '../../model/units.ts';
import { listFolder } from '../../system/files.ts';
import { HAS_PROC } from '../../system/processes.ts';

const FALLBACK_PARENT = '/tmp';
const SHARED_MEMORY = '/dev/shm';
const PROBE_BYTES = 256 * KIB;

export const isOutOfSpace = (error: unknown): boolean => ['ENOSPC', 'EDQUOT'].includes(errorCode(error) ?? '');

export const describeTempFolder = (scratch: string): string =>
  `the temporary folder ${dirname(scratch)} on ${hostname()}`;

export const SCRATCH_HINT = 'Set TMPDIR to another folder. For pilots, do that in --setup.';

export function scratchError(scratch: string, cause: unknown): DroverError {
  const message = `cannot write in ${describeTempFolder(scratch)}: ${errorMessage(cause)}`;
  return new DroverError('SITE', message, { hint: SCRATCH_HINT, cause });
}

/**
 * A TMPDIR that came along from the login node may be missing or read-only here. Then /tmp takes its place, for the
 * tasks too. A full one is not replaced, since it may have been chosen to keep large files out of /tmp.
 */
export function makeScratch(parent: string): string {
  const stem = resolve(parent, '.drover-');
  try {
    return mkdtempSync(stem);
  } catch (error) {
    if (isOutOfSpace(error) || parent === FALLBACK_PARENT) throw scratchError(stem, error);
    const scratch = makeScratch(FALLBACK_PARENT);
    if (resolve(process.env.TMPDIR ?? FALLBACK_PARENT) === resolve(parent)) process.env.TMPDIR = FALLBACK_PARENT;
    return scratch;
  }
}

/**
 * Gives prefixes for the paths of new FIFOs, the best first. On Linux a FIFO loses its name at once, so it can be
 * made in memory. The temporary folder may have no FIFOs, as on CIFS, or lose those without a name, as on FUSE.
 */
export function fifoPrefixes(scratch: string): string[] {
  const name = `${basename(scratch)}.${randomUUID()}.`;
  return (HAS_PROC ? [SHARED_MEMORY, scratch] : [scratch]).map((folder) => join(folder, name));
}

/** Removes the FIFOs that a worker was making when it ended. */
export function removeFifos(scratch: string): void {
  for (const name of listFolder(SHARED_MEMORY))
    if (name.startsWith(`${basename(scratch)}.`)) rmSync(join(SHARED_MEMORY, name), { force: true });
}

/** Tries to write an executable file, which also shows a quota. Gives the error, if there is one. */
export function probeScratch(scratch: string): unknown {
  const file = join(scratch, 'probe');
  try {
    writeFileSync(file, Buffer.alloc(PROBE_BYTES), { mode: 0o700 });
    accessSync(file, constants.X_OK);
    return undefined;
  } catch (error) {
    return error;
  } finally {
    rmSync(file, { force: true });
  }
}
