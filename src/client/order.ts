/** What a client asks a pool to run, as plain data, and how that becomes a run in a store. */
import { inspect } from 'node:util';
import { keyingOf } from '../inputs/keys.ts';
import { usageError } from '../model/errors.ts';
import type { Keying } from '../model/input.ts';
import type { Code, RunSpec } from '../model/run.ts';
import type { Template } from '../model/template.ts';
import { decodeValue, isTagged } from '../model/value.ts';
import type { Ledger } from '../store/ledger.ts';
import { findRun } from '../store/queries.ts';
import type { Store } from '../store/store.ts';
import { saveFingerprints } from './sight/fingerprints.ts';
import { changeOf, type OnChange, openNamedRun } from './spec.ts';
import { acceptFiles } from './staging.ts';

export interface Order {
  /** Without one, nothing of the run is kept once its results have been taken. */
  name: string | undefined;
  face: 'command' | 'script';
  spec: RunSpec;
  template: Template;
  key?: Template;
  code: Code | null;
  /** The client's values of the variables that `spec.env` passes on. */
  environment: Record<string, string | undefined>;
  /** An input is matched to the stored tasks. Without one, those are all that there is, and the
   * run's wants that are `replaced` now hold for each of them. */
  start: { kind: 'input'; onChange: OnChange } | { kind: 'resume'; failed: boolean; replaced?: string[] };
  /** It goes on when its client leaves. */
  isDetached?: boolean;
}

const CHANGE_HINTS = {
  command: 'Add --restart to run everything again, or --keep-done to keep its finished tasks; or give another --name.',
  script:
    'Pass restart: true to run everything again, or keepDone: true to keep its finished tasks; or give another name.',
};

export function environmentOf({ env }: RunSpec): Order['environment'] {
  return Object.fromEntries(
    Object.keys(env).flatMap((name) => (env[name] === null ? [[name, process.env[name]]] : [])),
  );
}

/** V8 may serialize equal values differently, so a script's are compared by what they hold. */
export function keyingFor({ face, spec, template, key }: Order): Keying {
  const plain = keyingOf(template, key, spec.function !== null);
  if (face === 'command') return plain;
  const whole = {
    depth: Infinity,
    maxArrayLength: Infinity,
    maxStringLength: Infinity,
    breakLength: Infinity,
    customInspect: false,
  };
  return { keyOf: (input) => (isTagged(input) ? inspect(decodeValue(input), whole) : plain.keyOf(input)) };
}

/** Opens a run that has the store to itself. */
export async function admit(
  store: Store,
  name: string,
  order: Order,
  notify: (message: string) => void,
): Promise<Ledger> {
  const { spec, start, face } = order;
  saveFingerprints(store.folder, spec, { ...process.env, ...order.environment });
  if (start.kind === 'input') {
    return openNamedRun(store, name, spec, {
      onChange: start.onChange,
      hint: CHANGE_HINTS[face],
      notify: face === 'command' ? notify : undefined,
    });
  }
  const change = await changeOf(store, name, spec);
  const old = findRun(store, name);
  // Mending a setup changes the code, and there are no results yet for the new ones to differ from.
  const isMended = old?.ending?.kind === 'setupFailed' && old.done === 0;
  if (change && !start.failed && !isMended) {
    throw usageError(
      `run ${name} was started with another ${change}`,
      'Add --failed to go on with it as it is now, keeping the finished tasks.',
    );
  }
  if (change) store.dismissPilots('the run was changed');
  const ledger = store.openRun(name, spec);
  ledger.keepDigest(store);
  if (change) await acceptFiles(store, ledger.id);
  if (start.failed) ledger.retryFailed();
  if (start.replaced?.length) ledger.dropOwnWants(start.replaced);
  return ledger;
}
