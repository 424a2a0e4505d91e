/**
 * A definition that resumes a run is made from the stored run spec, and then replaces it. A standing pool comes to own the
 * store only in between, so this module keeps such a definition from undoing a change that was stored meanwhile.
 */

import { DroverError } from '../../model/errors.ts';
import { shellWord } from '../../model/quote.ts';
import type { RunSpec } from '../../model/run.ts';
import { hashText } from '../../model/value-summary.ts';
import { requireRun } from '../../results/run-names.ts';
import type { Store } from '../../store/store.ts';
import type { RunDefinition } from '../run-definition.ts';
import { describeWorkChange } from './spec-changes.ts';

export const hashSpec = (spec: RunSpec): string => hashText(JSON.stringify(spec));

/**
 * A recovery brings the command and the code that the run had when it was cut off. They must not run the tasks of a run
 * that the user has since continued in another way.
 */
export function checkRecovery(name: string, brought: RunSpec, present: RunSpec): void {
  const identify = ({ pool, shape, key, reduce }: RunSpec): string =>
    JSON.stringify([pool, shape, key, reduce?.function]);
  if (identify(brought) === identify(present) && describeWorkChange(brought, present) === undefined) return;
  throw new DroverError('USAGE', `run ${name} has been continued by another command since it was cut off`, {
    hint: `To go on with it: drover resume ${shellWord(name)}`,
  });
}

/**
 * A recovery takes the stored spec as it is now, except that the output stays its client's choice. A user's request has
 * been checked against the spec that it read, and so is refused if that has changed.
 */
export function reconcileWithStoredSpec(store: Store, definition: RunDefinition): RunDefinition {
  const { name, start, spec } = definition;
  if (name === undefined || start.kind !== 'resume') return definition;
  const stored = requireRun(store, name).spec;
  if (start.isRecovery) {
    checkRecovery(name, spec, stored);
    return { ...definition, spec: { ...stored, output: spec.output } };
  }
  if (hashSpec(stored) === start.storedSpecHash) return definition;
  throw new DroverError('LIVE', `run ${name} was changed while it was being resumed`, {
    hint: 'The change has been kept. Resume the run again.',
  });
}
