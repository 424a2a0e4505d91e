/** Starting a run, continuing one by its name, and resuming one from its store. */
import { statSync } from 'node:fs';
import { type InputRequest, openInputs } from '../inputs/inputs.ts';
import { parseCommand } from '../inputs/placeholders.ts';
import { peek } from '../inputs/source.ts';
import { printable } from '../model/bytes.ts';
import { usageError } from '../model/errors.ts';
import type { OutputSpec, RunSpec } from '../model/run.ts';
import { sitesOf, type WhereOptions } from '../model/site.ts';
import { storeError } from '../store/database.ts';
import { folderOfRun, writeAbout } from '../store/layout.ts';
import { findRun, firstPosition } from '../store/queries.ts';
import { type OpenOptions, Store } from '../store/store.ts';
import { ifThere } from '../system/files.ts';
import { checkName, inventName, noSuchRun, resolveName } from './names.ts';
import { Session } from './session.ts';

/** What may be given anew each time a run is worked on. */
export interface Adjustments {
  where: WhereOptions;
  limits: Partial<Pick<RunSpec, 'retries' | 'retryDelayMs' | 'halt' | 'timeoutMs'>>;
  env: RunSpec['env'];
  output: Partial<OutputSpec>;
}

export interface RunRequest extends Adjustments {
  name: string | undefined;
  inputs: InputRequest;
  shuffle: boolean;
  workdir: string;
  /** What to do with stored results if the command or the folder has changed. */
  onChange: 'refuse' | 'restart' | 'keepDone';
}

export interface ResumeRequest extends Adjustments {
  name: string | undefined;
  failed: boolean;
  verify: boolean;
}

/** `signal` gives up while the run is being opened. From then on, the session is what can be interrupted. */
export interface Context {
  notify: (message: string) => void;
  signal: AbortSignal;
}

const DEFAULT_OUTPUT: OutputSpec = {
  format: 'text',
  keepOrder: false,
  tag: false,
  lineBuffer: false,
  joblog: null,
  resultsDir: null,
  keepOutput: 'all',
};
const DEFAULT_LIMITS = { retries: 0, retryDelayMs: 0, halt: null, timeoutMs: null };

export async function startRun(request: RunRequest, { notify, signal }: Context): Promise<Session> {
  const { inputs, where, workdir, onChange } = request;
  const name = request.name === undefined ? inventName(inputs.command) : checkName(request.name);
  const stopped = new AbortController();
  signal.addEventListener('abort', () => stopped.abort());
  const { template, keying, endless, ...opened } = await openInputs(inputs, notify, stopped.signal);
  const spec: RunSpec = {
    ...DEFAULT_LIMITS,
    ...request.limits,
    command: inputs.command,
    shape: template.shape,
    key: inputs.key,
    shuffle: request.shuffle,
    folder: process.cwd(),
    workdir,
    env: request.env,
    output: { ...DEFAULT_OUTPUT, ...request.output },
  };
  checkSpec(spec, where);
  if (
    !where.on &&
    [where.queue, where.account, where.submitArgs, where.walltimeMs].some((option) => option !== undefined)
  ) {
    notify('running on this machine: --queue, --account, --walltime and --submit-arg need --on slurm');
  }
  // Results are not thrown away for an input that turns out to be unreadable.
  const batches = onChange === 'restart' ? (await peek(opened.batches))[1] : opened.batches;

  return withStore(name, { notify, signal }, async (store) => {
    const old = findRun(store, name);
    const change = old && changeOf(old.spec, spec);
    if (change && onChange === 'refuse' && firstPosition(store, old.id) !== undefined) {
      throw usageError(
        `run ${name} was started with another ${change}`,
        'Add --restart to run everything again, or --keep-done to keep its finished tasks; or give another --name.',
      );
    }
    if (old && old.done > 0 && onChange === 'refuse' && JSON.stringify(old.spec.env) !== JSON.stringify(spec.env)) {
      notify('--env differs from last time; finished tasks are kept as they are (--restart runs them again)');
    }
    if (change || onChange === 'restart') store.dismissPilots('the run was changed');
    else retireIfUnsuited(store, where);
    store.saveWhere(where);
    const ledger = store.openRun(name, spec, onChange === 'restart');
    writeAbout(store.folder, { folder: spec.folder, startedAtMs: Date.now() });
    await ledger.beginListing(keying);
    return new Session({ name, store, ledger, spec, where, template, input: { batches, endless }, stopped, notify });
  });
}

export async function resumeRun(request: ResumeRequest, { notify, signal }: Context): Promise<Session> {
  const name = resolveName(request.name);
  return withStore(name, { notify, signal, verify: request.verify }, (store) => {
    const old = findRun(store, name);
    if (!old) throw noSuchRun(name);
    const where = { ...store.settings.where, ...request.where };
    const spec: RunSpec = {
      ...old.spec,
      ...request.limits,
      env: { ...old.spec.env, ...request.env },
      output: { ...old.spec.output, ...request.output },
    };
    checkSpec(spec, where);
    const template = parseCommand(old.total > 0 ? spec.command : null, spec.shape, () => {});
    retireIfUnsuited(store, where);
    store.saveWhere(where);
    const ledger = store.openRun(name, spec);
    if (request.failed) ledger.retryFailed();
    return new Session({
      name,
      store,
      ledger,
      spec,
      where,
      template,
      input: undefined,
      stopped: new AbortController(),
      notify,
    });
  });
}

async function withStore(
  name: string,
  options: OpenOptions,
  use: (store: Store) => Session | Promise<Session>,
): Promise<Session> {
  const store = await Store.open(folderOfRun(name), options);
  try {
    return await use(store);
  } catch (error) {
    await store.close();
    throw storeError(store.folder, error);
  }
}

function changeOf(old: RunSpec, spec: RunSpec): string | undefined {
  const show = (text: string | null): string => (text === null ? '(each line is a command)' : printable(text, 300));
  const part = (['command', 'workdir'] as const).find((key) => old[key] !== spec[key]);
  return part && `${part === 'command' ? part : 'folder'}\n  then: ${show(old[part])}\n  now:  ${show(spec[part])}`;
}

/** Adopted pilots would go on with an old `--setup`, or wait in a queue that is no longer wanted. */
function retireIfUnsuited(store: Store, where: WhereOptions): void {
  const jobOf = ({ setup, queue, account, submitArgs, slots, walltimeMs }: WhereOptions): string =>
    JSON.stringify([setup, queue, account, submitArgs, slots, walltimeMs]);
  if (jobOf(store.settings.where) !== jobOf(where)) store.retirePilots('the pilots were asked for in another way');
}

function checkSpec({ folder, workdir, output }: RunSpec, where: WhereOptions): void {
  // Compute nodes may have a working folder that this host lacks.
  for (const needed of sitesOf(where).some(({ type }) => type === 'local') ? [folder, workdir] : [folder]) {
    if (ifThere(() => statSync(needed))?.isDirectory()) continue;
    throw usageError(`the folder ${printable(needed, 300)} does not exist`, 'Create it, or check --workdir.');
  }
  if (output.format !== 'text' && (output.tag || output.lineBuffer)) {
    throw usageError(`--tag and --line-buffer are for text, and cannot go with --format ${output.format}`);
  }
}
