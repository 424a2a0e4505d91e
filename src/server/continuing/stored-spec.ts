/**
 * A definition that resumes a run is made from the stored run spec, and then replaces it. A standing pool comes to own the
 * store only in between, so this module keeps such a definition from undoing a change that was stored meanwhile.
 */

import { DroverError } from '../../model/errors.ts';
import type { RunSpec } from '../../model/run.ts';
import { hashText } from '../../model/value-summary.ts';
import { requireRun } from '../../results/run-names.ts';
import type { Store } from '../../store/store.ts';
import type { RunDefinition } from '../run-definition.ts';

export const hashSpec = (spec: RunSpec): string => hashText(JSON.stringify(spec));

/**
 * A recovery takes the stored spec as it is now, except that the output stays its client's choice. A user's request has
 * been checked against the spec that it read, and so is refused if that has changed.
 */
export function reconcileWithStoredSpec(store: Store, definition: RunDefinition): RunDefinition {
  const { name, start, spec } = definition;
  if (name === undefined || start.kind !== 'resume') return definition;
  const stored = requireRun(store, name).spec;
  if (start.isRecovery) return { ...definition, spec: { ...stored, output: spec.output } };
  if (hashSpec(stored) === start.storedSpecHash) return definition;
  throw new DroverError('LIVE', `run ${name} was changed while it was being resumed`, {
    hint: 'The change has been kept. Resume the run again.',
  });
}
