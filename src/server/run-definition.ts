/** A request once its client has resolved it: its options are parsed, its paths absolute and its function bundled. */
import { parsePlain } from '../inputs/placeholders.ts';
import { buildTaskIdentity } from '../inputs/task-identity.ts';
import type { Choice } from '../model/choice.ts';
import type { Input, TaskIdentity } from '../model/input.ts';
import type { OnChange } from '../model/prerequisites.ts';
import type { FunctionCode, RunSpec } from '../model/run.ts';
import type { Template } from '../model/template.ts';
import { decodeValue, findKey, hasMoreBytes, isV8 } from '../model/value.ts';
import { MAX_INLINE_VALUE_BYTES } from '../model/value-file.ts';
import { hashContent, hashText } from '../model/value-summary.ts';
import { parseStagingTemplates } from '../staging/spec.ts';

/** The run reads its input. The two rules are those of GNU parallel's `--resume`. */
export interface Rereading {
  kind: 'input';
  /** A task that has failed does not run again. */
  leavesFailed?: boolean;
  /** The output of a task that the job log lists has been printed, and is not printed again. */
  skipsLogged?: boolean;
}

/** A resumed run reads no input, so its stored tasks are all that it has. */
export interface Resumption {
  kind: 'resume';
  /** The failed tasks run again too. */
  failed: boolean;
  /** These tasks run again, whatever their state. */
  redo?: Choice;
  /** The run's value of each of these task options replaces the tasks' own. `env.NAME` is one variable. */
  replacedOptions?: string[];
  /** This is the hash of the stored run spec from which the definition was made. A recovery has none. */
  storedSpecHash?: string;
  /** No user has asked for it: the run was cut off with its pool, and goes on as it was. */
  isRecovery?: boolean;
}

/** A definition is plain data. It travels to a standing pool, which keeps it in a file while the run lasts. */
export interface RunDefinition {
  /** A run without a name is forgotten once its results have been taken. */
  name: string | undefined;
  /** A command's run can outlast its client. A script's cannot, and its runners stay warm for the script's next map. */
  client: 'command' | 'script';
  spec: RunSpec;
  /** The command. For a function, the template only shows an input. */
  template: Template;
  key?: Template;
  code: FunctionCode | null;
  /** This is the code of the function that `--reduce` names, if it names one. */
  combinerCode?: FunctionCode;
  /** The client's values of the variables that `spec.env` passes on. */
  environment: Record<string, string | undefined>;
  start: { onChange: OnChange } & (Rereading | Resumption);
  /** The run goes on when its client leaves. */
  isDetached?: boolean;
  /** The client is a program that expects one outcome for each of its inputs, so no task can be added or redone. */
  hasFixedTasks?: boolean;
  /** The coordinator is one of a chain of batch jobs, so running out of time is no ending. */
  isChained?: boolean;
}

export const RECOVERY: RunDefinition['start'] = { kind: 'resume', failed: false, onChange: 'leave', isRecovery: true };

/** These say where a task runs, which files it is sent, and which of them go where afterwards. */
function listPathTemplates(spec: RunSpec): Template[] {
  const { ownWorkdir, shape } = spec;
  const staging = parseStagingTemplates(spec, shape);
  if (staging) return [...staging.own, ...staging.returns, staging.returnTo];
  return ownWorkdir ? [parsePlain(ownWorkdir, shape)] : [];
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
