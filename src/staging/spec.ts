/** This module turns `--file`, `--return` and `--return-to` into what a run stores and what its workers get. */
import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import { parsePath } from '../inputs/placeholders.ts';
import { printable } from '../model/bytes.ts';
import { usageError } from '../model/errors.ts';
import type { InputShape } from '../model/input.ts';
import { spell } from '../model/option-names.ts';
import type { ExecutionSpec, RunSpec } from '../model/run.ts';
import { hasPlaceholder, type StagingSpec } from '../model/staging.ts';
import { expandHome } from '../options/values.ts';
import { findHashedFiles, hashManifest, listFiles, withoutPythonCache } from './file-set.ts';
import type { TransferLog } from './transfer-log.ts';

/** Checks the request, and hashes every file that all tasks get. Paths are relative to `folder`. */
export async function prepareStaging(
  request: { files: string[]; returns: string[]; returnTo: string | undefined },
  folder: string,
  workdir: string,
): Promise<StagingSpec | null> {
  const { returns } = request;
  const files = request.files.map(expandHome);
  const returnTo = request.returnTo && expandHome(request.returnTo);
  if (returnTo && statSync(resolve(folder, returnTo), { throwIfNoEntry: false })?.isFile()) {
    throw usageError(spell`--return-to ${printable(returnTo, 200)} is a file, and not a folder`);
  }
  if (returnTo !== undefined && returnTo !== workdir && returns.length === 0)
    throw usageError(spell`--return-to needs --return, to say which files come back`);
  const outside = returns.find((glob) => /^$|^\/|(?:^|\/)\.\.(?:\/|$)/.test(glob));
  if (outside !== undefined) {
    throw usageError(
      spell`--return "${printable(outside, 200)}" is not inside the task's folder`,
      spell`Give a relative path without "..". --return-to says where the files go.`,
    );
  }
  if (files.length + returns.length === 0) return null;
  const common = files.filter((file) => !hasPlaceholder(file));
  const hash = hashManifest(withoutPythonCache(await listFiles(common, folder)));
  return { files, returns, returnTo: returnTo ?? workdir, hash };
}

export function parseStagingTemplates({ staging, workdir }: RunSpec, shape: InputShape): ExecutionSpec['staging'] {
  if (!staging) return null;
  return {
    hash: staging.hash,
    hasCommon: !staging.files.every(hasPlaceholder),
    own: staging.files.filter(hasPlaceholder).map((file) => parsePath('file', file, shape)),
    returns: staging.returns.map((glob) => parsePath('return', glob, shape)),
    returnTo:
      staging.returnTo === workdir ? { shape, parts: [workdir] } : parsePath('returnTo', staging.returnTo, shape),
  };
}

/**
 * Says how the files that all tasks get differ from those of a stored run. If they differ only by files that the run
 * has returned, the new spec is given the stored hash.
 */
export async function describeFileChange(
  transferLog: TransferLog,
  old: RunSpec,
  { staging, folder }: RunSpec,
): Promise<string | undefined> {
  const serializeOptions = (spec: StagingSpec | null): string =>
    JSON.stringify([spec?.files, spec?.returns, spec?.returnTo]);
  if (serializeOptions(old.staging) !== serializeOptions(staging)) return spell`--file, --return or --return-to`;
  if (!staging || old.staging?.hash === staging.hash) return undefined;
  const common = staging.files.filter((file) => !hasPlaceholder(file));
  if (!old.staging || !findHashedFiles(await listFiles(common, folder), old.staging.hash, transferLog))
    return `version of a sent file (${printable(common.join(', '), 200)})`;
  staging.hash = old.staging.hash;
  return undefined;
}
