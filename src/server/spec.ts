/** A run's stored description: its defaults, and whether a run may be continued under a new one. */
import { basename } from 'node:path';
import { parsePath, parsePlain } from '../inputs/placeholders.ts';
import { printable } from '../model/bytes.ts';
import { usageError } from '../model/errors.ts';
import type { Declarations } from '../model/prerequisites.ts';
import type { Deadline, OutputSpec, RunSpec, ShellRules } from '../model/run.ts';
import type { Template } from '../model/template.ts';
import { expandHome } from '../options/values.ts';
import { describeFileChange, parseStagingTemplates } from '../staging/spec.ts';
import { TransferLog } from '../staging/transfer-log.ts';
import type { Database } from '../store/engine/database.ts';
import type { StoredRun } from '../store/read/runs.ts';

export const DEFAULT_OUTPUT: OutputSpec = {
  format: 'text',
  keepOrder: false,
  tag: false,
  lineBuffer: false,
  joblog: null,
  resultsDir: null,
  keepOutput: 'all',
};
export const DEFAULT_LIMITS = { retries: 0, retryDelayMs: 0, halt: null, timeoutMs: null };

export type Limits = Partial<
  Pick<RunSpec, 'retries' | 'retryDelayMs' | 'halt' | 'timeoutMs' | 'speculate' | keyof ShellRules>
>;

/** `ms` counts from now. What is not given is as it was `earlier`. */
export function deadlineOf(
  { ms, ...rest }: Partial<Deadline> & { ms?: number },
  earlier?: Deadline,
): Deadline | undefined {
  const dueAtMs = ms === undefined ? earlier?.dueAtMs : Date.now() + ms;
  if (dueAtMs !== undefined) return { ...earlier, ...rest, dueAtMs };
  if (rest.estimateMs === undefined) return undefined;
  throw usageError(
    '--estimate needs --deadline',
    "It is the time of one task, by which a deadline's first pilots are counted.",
  );
}

/** What its tasks run. Null if each input is itself a command. */
export function describeWork({ command, function: call }: Pick<RunSpec, 'command' | 'function'>): string | null {
  if (!call) return command;
  if (call.file === null) return call.program ?? '(an inline function)';
  return `${basename(call.file)}${typeof call.member === 'string' ? `:${call.member}` : ''}`;
}

/** Options that cannot go together. */
export function checkWork(spec: RunSpec): void {
  parseStagingTemplates(spec, spec.shape);
  declarationsOf(spec);
  if (spec.reduce && !spec.function && !spec.staging?.returns.length && spec.output.keepOutput !== 'all') {
    throw usageError(
      "--reduce merges the tasks' stdout, so it needs --keep-output all",
      'Or merge files, with --return.',
    );
  }
  if (spec.ownWorkdir) parsePlain(spec.ownWorkdir, spec.shape);
  if (spec.ownWorkdir && spec.staging) {
    throw usageError(
      'with --file or --return, each task runs in a scratch folder, so --workdir can have no placeholder',
      'Give --return-to the placeholders.',
    );
  }
  if (spec.container && spec.function) {
    throw usageError(
      '--container and --exec-in are for commands',
      'To call a function in a container, use --on docker:IMAGE.',
    );
  }
  if (spec.container?.kind === 'existing' && spec.staging) {
    throw usageError(
      "a container that is already running cannot see a task's scratch folder, so --exec-in cannot go with --file or --return",
      'Use --container IMAGE.',
    );
  }
}

function changeOfWork(old: RunSpec, spec: RunSpec): string | undefined {
  const show = (text: string | null): string => (text === null ? '(each line is a command)' : printable(text, 300));
  const contrast = (what: string, then: string | null, now: string | null): string | false =>
    then !== now && `${what}\n  then: ${show(then)}\n  now:  ${show(now)}`;
  const workdirOf = ({ workdir, ownWorkdir }: RunSpec): string => (ownWorkdir ? `${workdir}/${ownWorkdir}` : workdir);
  const [before, now] = [old.function, spec.function];
  return (
    contrast(now ? 'function' : 'command', describeWork(old), describeWork(spec)) ||
    contrast('container', old.container?.name ?? '(none)', spec.container?.name ?? '(none)') ||
    contrast('folder', workdirOf(old), workdirOf(spec)) ||
    contrast('setup argument', before?.setupArgs ?? null, now?.setupArgs ?? null) ||
    (before?.hash !== now?.hash || before?.member !== now?.member
      ? `version of ${describeWork(spec)}, or of a file that it imports`
      : undefined)
  );
}

/** Values may be secret, so only names are given. */
function changeOfVariables({ env: before }: RunSpec, { env: now }: RunSpec): string | undefined {
  const names = Object.keys({ ...before, ...now }).filter((name) => before[name] !== now[name]);
  return names.length > 0 ? `value of the variable ${printable(names.join(', '), 200)} (--env)` : undefined;
}

/** How a stored run differs from `spec` in a way that could change the results of all its tasks. */
export async function changeOf(database: Database, old: StoredRun, spec: RunSpec): Promise<string | undefined> {
  const travelled = new TransferLog(database, () => {}, old.id);
  return (
    changeOfWork(old.spec, spec) ?? changeOfVariables(old.spec, spec) ?? describeFileChange(travelled, old.spec, spec)
  );
}

/** Undefined where the run declares no such paths. */
export function declarationsOf(spec: RunSpec): Declarations<Template> {
  const parse = (kind: keyof Declarations): Template[] | undefined =>
    spec[kind]?.map((path) => parsePath(`--${kind}`, expandHome(path), spec.shape));
  return { in: parse('in'), out: parse('out') };
}
