/** What a client asks a pool to run, as plain data, and how that becomes a run in a store. */
import { inspect } from 'node:util';
import { buildTaskIdentity } from '../inputs/task-identity.ts';
import type { Choice } from '../model/choice.ts';
import type { TaskIdentity } from '../model/input.ts';
import type { OnChange } from '../model/prerequisites.ts';
import type { Code, RunSpec } from '../model/run.ts';
import type { Template } from '../model/template.ts';
import { decodeValue, isTagged } from '../model/value.ts';

/** The run goes on without an input, so its stored tasks are all that there is. */
export interface Resumption {
  kind: 'resume';
  failed: boolean;
  /** These tasks run again, whatever their state. */
  redo?: Choice;
  /** These wants of the run now hold for each of its tasks. */
  replaced?: string[];
  /** No user has asked for it: the run was cut off with its pool, and goes on as it was. */
  isReturn?: boolean;
}

export const RETURN: Order['start'] = { kind: 'resume', failed: false, onChange: 'leave', isReturn: true };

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
  start: { onChange: OnChange } & ({ kind: 'input' } | Resumption);
  /** It goes on when its client leaves. */
  isDetached?: boolean;
}

export function environmentOf({ env }: RunSpec): Order['environment'] {
  return Object.fromEntries(
    Object.keys(env).flatMap((name) => (env[name] === null ? [[name, process.env[name]]] : [])),
  );
}

/** V8 may serialize equal values differently, so a script's are compared by what they hold. */
export function keyingFor({ face, spec, template, key }: Order): TaskIdentity {
  const plain = buildTaskIdentity(template, key, spec.function !== null);
  if (face === 'command') return plain;
  const whole = {
    depth: Infinity,
    maxArrayLength: Infinity,
    maxStringLength: Infinity,
    breakLength: Infinity,
    customInspect: false,
  };
  return { computeKey: (input) => (isTagged(input) ? inspect(decodeValue(input), whole) : plain.computeKey(input)) };
}
