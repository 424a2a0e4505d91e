/**
 * The secrets in a coordinator's environment are never stored, and a report may be made where they are not set. So a
 * run's folder keeps a salted hash of each, by which the report recognizes one that a task has printed.
 */
import { createHmac, randomBytes } from 'node:crypto';
import * as v from 'valibot';
import { usageError } from '../model/errors.ts';
import type { RunSpec } from '../model/run.ts';
import { fingerprintsFile } from '../store/layout.ts';
import { readIfExists, replaceFile } from '../system/files.ts';
import { classifyName } from './names.ts';
import { Redactor } from './redactor.ts';

const MAX_FINGERPRINTS = 1000;
/** A line of a longer secret has a fingerprint of its own, since a task may print only that line. */
const SHORTEST_LINE = 8;
/** The sum of a secret's characters is kept modulo this, so that only few stretches of a text need to be hashed. */
const MODULUS = 1024;

const Fingerprints = v.object({
  salt: v.string(),
  /** `--env NAME` passed these variables on, and their values were known. */
  variables: v.array(v.string()),
  prints: v.array(v.object({ length: v.number(), sum: v.number(), hash: v.string() })),
});
export type Fingerprints = v.InferOutput<typeof Fingerprints>;

const hmac = (salt: string, text: string): string => createHmac('sha256', salt).update(text).digest('base64');

/** Each entry is the sum of the characters before that index. */
function computePrefixSums(text: string): Uint16Array {
  const sums = new Uint16Array(text.length + 1);
  for (let at = 0; at < text.length; at++) sums[at + 1] = ((sums[at] ?? 0) + text.charCodeAt(at)) % MODULUS;
  return sums;
}

export function readFingerprints(folder: string): Fingerprints {
  const stored = v.safeParse(v.pipe(v.string(), v.parseJson(), Fingerprints), readIfExists(fingerprintsFile(folder)));
  return stored.success ? stored.output : { salt: randomBytes(16).toString('base64'), variables: [], prints: [] };
}

/** The fingerprints of earlier coordinators stay, as does the output of their tasks. */
export function saveFingerprints(folder: string, spec: RunSpec, inherited: NodeJS.ProcessEnv): void {
  const values = [...new Redactor(spec, inherited).values];
  const passed = Object.keys(spec.env).filter((name) => spec.env[name] === null && inherited[name] !== undefined);
  if (values.length + passed.length === 0) return;
  const { salt, variables, prints } = readFingerprints(folder);
  const lines = values.flatMap((value) => value.split(/\r?\n/)).filter(({ length }) => length >= SHORTEST_LINE);
  const fresh = [...new Set([...values, ...lines])]
    .map((value) => ({ length: value.length, sum: computePrefixSums(value).at(-1) ?? 0, hash: hmac(salt, value) }))
    .filter(({ hash }) => !prints.some((print) => print.hash === hash));
  const all: Fingerprints = {
    salt,
    variables: [...new Set([...variables, ...passed])],
    prints: [...fresh, ...prints].slice(0, MAX_FINGERPRINTS),
  };
  replaceFile(fingerprintsFile(folder), JSON.stringify(all));
}

/** Throws if the run passed on a secret that is neither set here nor known by its fingerprint. */
export function checkRecognizable(folder: string, { env, unsetEnv = [] }: RunSpec): void {
  const known = [...readFingerprints(folder).variables, ...unsetEnv, ...Object.keys(process.env)];
  const name = Object.keys(env).find(
    (variable) =>
      env[variable] === null && !known.includes(variable) && ['always', 'usually'].includes(classifyName(variable)),
  );
  if (name === undefined) return;
  throw usageError(
    `$${name} is not set here and the run has no fingerprint of it, so the report could not hide it`,
    'Export it with the value that the tasks had, or as empty if they had none.',
  );
}

/** Returns the secrets with these fingerprints that appear whole in the text. */
export function findFingerprinted({ salt, prints }: Fingerprints, text: string): string[] {
  const sums = prints.length > 0 ? computePrefixSums(text) : [];
  return prints.flatMap(({ length, sum, hash }) => {
    const tried = new Set<string>();
    for (let at = 0; at + length <= text.length; at++) {
      if (((sums[at] ?? 0) + sum) % MODULUS !== sums[at + length]) continue;
      const stretch = text.slice(at, at + length);
      if (!tried.has(stretch) && hmac(salt, stretch) === hash) return stretch;
      tried.add(stretch);
    }
    return [];
  });
}
