/** A run's stored description: its defaults, and whether a run may be continued under a new one. */
import { basename } from 'node:path';
import { parsePlain } from '../inputs/placeholders.ts';
import { printable } from '../model/bytes.ts';
import { usageError } from '../model/errors.ts';
import type { Deadline, OutputSpec, RunSpec, ShellRules } from '../model/run.ts';
import { writeAbout } from '../store/layout.ts';
import type { Ledger } from '../store/ledger.ts';
import { findRun, firstPosition } from '../store/queries.ts';
import type { Store } from '../store/store.ts';
import { acceptFiles, changeOfFiles, stagingRecipe } from './staging.ts';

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

/** What to do with stored results if the command, the function or the folder has changed. */
export type OnChange = 'refuse' | 'restart' | 'keepDone';

/** What its tasks run. Null if each input is itself a command. */
export function describeWork({ command, function: call }: Pick<RunSpec, 'command' | 'function'>): string | null {
  if (!call) return command;
  if (call.file === null) return call.program ?? '(an inline function)';
  return `${basename(call.file)}${typeof call.member === 'string' ? `:${call.member}` : ''}`;
}

/** Options that cannot go together. */
export function checkWork(spec: RunSpec): void {
  stagingRecipe(spec, spec.shape);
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

/** How a stored run differs from `spec` in a way that could change its results. */
export async function changeOf(store: Store, name: string, spec: RunSpec): Promise<string | undefined> {
  const old = findRun(store, name);
  return old && (changeOfWork(old.spec, spec) ?? changeOfFiles(store, name, spec));
}

export interface Continuation {
  onChange: OnChange;
  /** How to ask for `restart` and `keepDone`, in the caller's terms. */
  hint: string;
  /** Takes a remark about changed variables. Without it, they count as a change. */
  notify?: (message: string) => void;
}

/** Opens a run that has a store to itself, new or continued. */
export async function openNamedRun(
  store: Store,
  name: string,
  spec: RunSpec,
  { onChange, hint, notify }: Continuation,
): Promise<Ledger> {
  const old = findRun(store, name);
  const otherEnv = JSON.stringify(old?.spec.env) !== JSON.stringify(spec.env);
  const change =
    old && onChange !== 'restart' && ((await changeOf(store, name, spec)) ?? (otherEnv && !notify ? 'env' : undefined));
  if (change && onChange === 'refuse' && firstPosition(store, old.id) !== undefined) {
    throw usageError(`run ${name} was started with another ${change}`, hint);
  }
  if (old && old.done > 0 && onChange === 'refuse' && otherEnv) {
    notify?.('--env differs from last time; finished tasks are kept as they are (--restart runs them again)');
  }
  if (change || onChange === 'restart') store.dismissPilots('the run was changed');
  const ledger = store.openRun(name, spec, onChange === 'restart' ? 'everything' : change ? 'checkpoints' : undefined);
  ledger.keepDigest(store);
  if (change) await acceptFiles(store, ledger.id);
  writeAbout(store.folder, { folder: spec.folder, startedAtMs: Date.now() });
  return ledger;
}
