/** Validates JSON that users write, with errors that give the path to the bad key. */
import { closest, distance } from 'fastest-levenshtein';
import * as v from 'valibot';
import { printable } from '../model/bytes.ts';
import { inputError } from '../model/errors.ts';

export const Text = v.pipe(
  v.string('must be a string'),
  v.check((text) => !text.includes('\0'), 'has a NUL, which no argument can hold'),
);
export const Name = v.pipe(v.string(), v.regex(/^[A-Za-z_]\w*$/, "is not a variable's name"));
export const Id = v.union(
  [v.pipe(v.string(), v.minLength(1)), v.pipe(v.number(), v.safeInteger())],
  'must be a string or a small whole number',
);

/** The message for a value that is no object, lacks a key, or has an unknown one. */
export function objectKeyMessage(known: object): (issue: v.BaseIssue<unknown>) => string {
  const keys = Object.keys(known);
  return ({ expected, input }) => {
    if (expected !== 'never') return expected === 'Object' ? 'must be an object' : 'is missing';
    const meant = closest(String(input).toLowerCase(), keys);
    return `is not a key here; ${distance(String(input).toLowerCase(), meant) <= 3 ? `did you mean "${meant}"?` : `the keys are ${keys.join(', ')}`}`;
  };
}

export const strictObject = <Keys extends v.ObjectEntries>(
  keys: Keys,
): v.StrictObjectSchema<Keys, (issue: v.BaseIssue<unknown>) => string> => v.strictObject(keys, objectKeyMessage(keys));

export function validate<Output>(schema: v.GenericSchema<unknown, Output>, given: unknown, place: string): Output {
  const { success, output, issues } = v.safeParse(schema, given);
  if (success) return output;
  // A key that is misspelt is also missing, and the first says more.
  const issue = issues.find(({ expected }) => expected === 'never') ?? issues[0];
  const path = issue.path?.map(({ key }) => (typeof key === 'number' ? `[${key}]` : `.${String(key)}`)).join('');
  throw inputError(`${place}: ${path ? printable(path.replace(/^\./, ''), 200) : 'it'} ${issue.message}`);
}
