/** Finds how a run's new spec differs from its stored one, in ways that could change the results of all its tasks. */

import { printable } from '../../model/bytes.ts';
import { untag } from '../../model/input.ts';
import { spell } from '../../model/option-names.ts';
import type { RunSpec } from '../../model/run.ts';
import { describeWork } from '../../model/run.ts';
import { findKey } from '../../model/value.ts';
import { describeFileChange } from '../../staging/spec.ts';
import { TransferLog } from '../../staging/transfer-log.ts';
import type { Database } from '../../store/engine/database.ts';
import type { StoredRun } from '../../store/read/runs.ts';

export function describeWorkChange(old: RunSpec, spec: RunSpec): string | undefined {
  const show = (text: string | null): string => (text === null ? '(each line is a command)' : printable(text, 300));
  const contrast = (what: string, then: string | null, now: string | null): string | false =>
    then !== now && `${what}\n  then: ${show(then)}\n  now:  ${show(now)}`;
  const formatWorkdir = ({ workdir, ownWorkdir }: RunSpec): string =>
    ownWorkdir ? `${workdir}/${ownWorkdir}` : workdir;
  const formatPacking = ({ inputOptions }: RunSpec): string => (inputOptions?.contextReplace ? '-X' : 'not -X');
  const identifyArgs = ({ function: call }: RunSpec): string | null =>
    call && !call.isSupplied ? (findKey(call.setupArgs) ?? call.setupArgs) : null;
  const showArgs = ({ function: call }: RunSpec): string | null => call && untag(call.setupArgs);
  const [before, now] = [old.function, spec.function];
  return (
    contrast(now ? 'function' : 'command', describeWork(old), describeWork(spec)) ||
    contrast('placeholder', old.shape.placeholder ?? '{}', spec.shape.placeholder ?? '{}') ||
    contrast('way to pass several inputs', formatPacking(old), formatPacking(spec)) ||
    contrast('container', old.container?.name ?? '(none)', spec.container?.name ?? '(none)') ||
    contrast('folder', formatWorkdir(old), formatWorkdir(spec)) ||
    (identifyArgs(old) !== identifyArgs(spec) &&
      (contrast('setup argument', showArgs(old), showArgs(spec)) || 'setup argument')) ||
    (before?.pythonEnv?.hash !== now?.pythonEnv?.hash && spell`Python environment (--python-env)`) ||
    (before?.hash !== now?.hash || before?.member !== now?.member
      ? `version of ${describeWork(spec)}, or of a file that it imports`
      : undefined)
  );
}

/** Values may be secret, so only names are given. */
function describeEnvChange({ env: before }: RunSpec, { env: now }: RunSpec): string | undefined {
  const names = Object.keys({ ...before, ...now }).filter((name) => before[name] !== now[name]);
  return names.length > 0 ? spell`value of the variable ${printable(names.join(', '), 200)} (--env)` : undefined;
}

export async function describeSpecChange(
  database: Database,
  old: StoredRun,
  spec: RunSpec,
): Promise<string | undefined> {
  const transferLog = new TransferLog(database, () => {}, old.id);
  return (
    describeWorkChange(old.spec, spec) ??
    describeEnvChange(old.spec, spec) ??
    describeFileChange(transferLog, old.spec, spec)
  );
}
