/** This module adds the archive of `--python-env` to a function's spec, by which workers know it and ask for it. */

import { stat } from 'node:fs/promises';
import { printable } from '../model/bytes.ts';
import { errorMessage, usageError } from '../model/errors.ts';
import { spell } from '../model/option-names.ts';
import type { FunctionSpec } from '../model/run.ts';
import { listSource } from './file-set.ts';

const PACKING_HINT = 'Make one with: conda pack -n NAME -o env.tar.gz';

/** The archive is hashed as it is at present. */
export async function withPythonEnv(
  call: FunctionSpec | null,
  source: string | undefined,
): Promise<FunctionSpec | null> {
  if (source === undefined) return call;
  if (call?.runner !== 'python') throw usageError(spell`--python-env is only for Python functions`);
  const refuse = (why: string): Error =>
    usageError(spell`--python-env ${printable(source, 300)}: ${why}`, PACKING_HINT);
  const list = async (): ReturnType<typeof listSource> =>
    (await stat(source)).isFile() ? listSource(source, 'archive') : [];
  const [archive] = await list().catch((error: unknown) => {
    throw refuse(errorMessage(error));
  });
  if (!archive?.hash) throw refuse('it is not a file');
  return { ...call, pythonEnv: { source, size: archive.size, hash: archive.hash } };
}
