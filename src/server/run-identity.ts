/** This module tells how a run recognizes its stored tasks among new inputs, and when such a task has changed. */
import { parsePlain } from '../inputs/placeholders.ts';
import { buildTaskIdentity } from '../inputs/task-identity.ts';
import type { Input, TaskIdentity } from '../model/input.ts';
import type { RunSpec } from '../model/run.ts';
import type { Template } from '../model/template.ts';
import { decodeValue, findKey, hasMoreBytes, isV8 } from '../model/value.ts';
import { MAX_INLINE_VALUE_BYTES } from '../model/value-file.ts';
import { hashContent, hashText } from '../model/value-summary.ts';
import { parseStagingTemplates } from '../staging/spec.ts';
import { parseDeclarations } from './execution-spec.ts';
import type { RunDefinition } from './run-definition.ts';

/** These say where a task runs, which files it reads or is sent, and which go where afterwards. */
function listPathTemplates(spec: RunSpec): Template[] {
  const { ownWorkdir, shape } = spec;
  const staging = parseStagingTemplates(spec, shape);
  return [
    ...(ownWorkdir ? [parsePlain(ownWorkdir, shape)] : []),
    ...(parseDeclarations(spec).in ?? []),
    ...(staging ? [...staging.own, ...staging.returns, staging.returnTo] : []),
  ];
}

/**
 * A tagged input may bring its own key. The key of a script's other inputs is worked out as the script would have done if
 * they had been in files, so an input is recognized however it was stored.
 */
export function buildIdentity({
  client,
  spec,
  template,
  key,
}: Pick<RunDefinition, 'client' | 'spec' | 'template' | 'key'>): TaskIdentity {
  const plain = buildTaskIdentity(template, key, spec.function !== null, listPathTemplates(spec));
  if (!spec.function) return plain;
  const findContentKey = (input: Input): string | undefined => {
    const given = findKey(input);
    if (given !== undefined || client === 'command') return given;
    if (isV8(input)) return hashContent(decodeValue(input));
    return hasMoreBytes(input, MAX_INLINE_VALUE_BYTES) ? hashText(input) : undefined;
  };
  const { explicitKey } = plain;
  if (!explicitKey) return { computeKey: (input) => findContentKey(input)?.concat('#') ?? plain.computeKey(input) };
  // The placeholders of a value file or a handle give only its description.
  const differs = (before: Input, now: Input): boolean =>
    (findKey(before) ?? findKey(now)) === undefined
      ? explicitKey.differs(before, now)
      : findContentKey(before) !== findContentKey(now);
  return { ...plain, explicitKey: { ...explicitKey, differs } };
}
