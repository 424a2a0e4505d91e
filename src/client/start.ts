/** Starting a run, continuing one by its name, and resuming one from its store. */
import { statSync } from 'node:fs';
import { type InputRequest, openInputs } from '../inputs/inputs.ts';
import { parseCommand } from '../inputs/placeholders.ts';
import { peek } from '../inputs/source.ts';
import { printable } from '../model/bytes.ts';
import { usageError } from '../model/errors.ts';
import type { OutputSpec, RunSpec } from '../model/run.ts';
import type { WhereOptions } from '../model/site.ts';
import { sitesOf } from '../sites/specs.ts';
import { storeError } from '../store/database.ts';
import { folderOfRun } from '../store/layout.ts';
import { findRun } from '../store/queries.ts';
import { type OpenOptions, Store } from '../store/store.ts';
import { ifThere } from '../system/files.ts';
import { checkName, inventName, noSuchRun, resolveName } from './names.ts';
import { type FunctionRequest, prepareFunction } from './code.ts';
import { Session } from './session.ts';
import { adoptSites, checkAdoptable, prepareSites, resumedWhere } from './sites.ts';
import { acceptFiles, prepareStaging, type StagingRequest } from './staging.ts';
import { changeOf, checkWork, DEFAULT_LIMITS, DEFAULT_OUTPUT, type OnChange, openNamedRun } from './spec.ts';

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
  staging: StagingRequest;
  container: RunSpec['container'];
  function: FunctionRequest | null;
  onChange: OnChange;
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

const CHANGE_HINT =
  'Add --restart to run everything again, or --keep-done to keep its finished tasks; or give another --name.';

export function describeRequest({ function: call, inputs }: RunRequest): string | null {
  if (inputs.sources.some(({ kind }) => kind === 'tasks' || kind === 'experiment'))
    return inputs.sources[0]?.kind ?? null;
  return call ? (call.file ?? call.program) : inputs.command;
}

export async function startRun(request: RunRequest, { notify, signal }: Context): Promise<Session> {
  const { inputs, workdir, onChange } = request;
  const where = await prepareSites(request.where, '.', notify);
  const name = request.name === undefined ? inventName(describeRequest(request)) : checkName(request.name);
  const { spec: call = null, code = null } = request.function ? await prepareFunction(request.function) : {};
  const staging = await prepareStaging(request.staging, process.cwd(), workdir);
  const stopped = new AbortController();
  signal.addEventListener('abort', () => stopped.abort());
  const { template, keying, endless, ...opened } = await openInputs(inputs, notify, stopped.signal);
  const spec: RunSpec = {
    ...DEFAULT_LIMITS,
    ...request.limits,
    command: inputs.command,
    function: call,
    shape: template.shape,
    key: inputs.key,
    shuffle: request.shuffle,
    folder: process.cwd(),
    workdir,
    staging,
    container: request.container,
    env: request.env,
    output: { ...DEFAULT_OUTPUT, ...request.output },
  };
  checkSpec(spec, where);
  // Results are not thrown away for an input that turns out to be unreadable.
  const batches = onChange === 'restart' ? (await peek(opened.batches, () => true))[1] : opened.batches;

  return withStore(name, { notify, signal }, async (store) => {
    checkAdoptable(store, where);
    const ledger = await openNamedRun(store, name, spec, { onChange, hint: CHANGE_HINT, notify });
    adoptSites(store, where);
    await ledger.beginListing(keying);
    return new Session(
      {
        name,
        store,
        ledger,
        spec,
        template,
        code,
        input: { batches, readAhead: endless ? 'endless' : 'finite' },
        stopped,
        notify,
      },
      where,
    );
  });
}

export async function resumeRun(request: ResumeRequest, { notify, signal }: Context): Promise<Session> {
  const name = resolveName(request.name);
  return withStore(name, { notify, signal, verify: request.verify }, async (store) => {
    const old = findRun(store, name);
    if (!old) throw noSuchRun(name);
    const where = await prepareSites(resumedWhere(store.settings.where, request.where), old.spec.folder, notify);
    checkAdoptable(store, where);
    if (old.spec.function?.runner === 'node' && old.spec.function.file === null) {
      throw usageError(`run ${name} maps an inline function, which only its script has`, 'Run the script again.');
    }
    const { spec: call = null, code = null } = old.spec.function ? await prepareFunction(old.spec.function) : {};
    const spec: RunSpec = {
      ...old.spec,
      function: call,
      worker: undefined,
      staging: old.spec.staging && (await prepareStaging(old.spec.staging, old.spec.folder, old.spec.workdir)),
      ...request.limits,
      env: { ...old.spec.env, ...request.env },
      output: { ...old.spec.output, ...request.output },
    };
    checkSpec(spec, where);
    const template = parseCommand(old.total > 0 ? spec.command : null, spec.shape, () => {});
    adoptSites(store, where);
    const change = await changeOf(store, name, spec);
    if (change && !request.failed) {
      throw usageError(
        `run ${name} was started with another ${change}`,
        'Add --failed to go on with it as it is now, keeping the finished tasks.',
      );
    }
    if (change) store.dismissPilots('the run was changed');
    if (change) await acceptFiles(store, old.id);
    const ledger = store.openRun(name, spec);
    if (request.failed) ledger.retryFailed();
    return new Session(
      { name, store, ledger, spec, template, code, input: undefined, stopped: new AbortController(), notify },
      where,
    );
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

function checkSpec(spec: RunSpec, where: WhereOptions): void {
  const { folder, workdir, output } = spec;
  checkWork(spec);
  // Compute nodes may have a working folder that this host lacks.
  for (const needed of sitesOf(where).some(({ type }) => type === 'local') ? [folder, workdir] : [folder]) {
    if (ifThere(() => statSync(needed))?.isDirectory()) continue;
    throw usageError(`the folder ${printable(needed, 300)} does not exist`, 'Create it, or check --workdir.');
  }
  if (output.format !== 'text' && (output.tag || output.lineBuffer)) {
    throw usageError(`--tag and --line-buffer are for text, and cannot go with --format ${output.format}`);
  }
}
