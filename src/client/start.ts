/** Starting a run, continuing one by its name, and resuming one from its store. */
import { existsSync, statSync } from 'node:fs';
import { type InputRequest, openInputs } from '../inputs/inputs.ts';
import { parseCommand, parsePlain } from '../inputs/placeholders.ts';
import { peek } from '../inputs/source.ts';
import { printable } from '../model/bytes.ts';
import { DroverError, usageError } from '../model/errors.ts';
import { MANUAL } from '../model/pilot.ts';
import { type Code, type OutputSpec, openOf, type ReduceSpec, type RunSpec } from '../model/run.ts';
import type { Template } from '../model/template.ts';
import type { WhereOptions } from '../model/site.ts';
import type { Wants } from '../model/wants.ts';
import { sitesOf } from '../sites/specs.ts';
import { storeError } from '../store/database.ts';
import { folderOfRun } from '../store/layout.ts';
import { liveOwner } from '../store/owner.ts';
import { findRun, type StoredRun } from '../store/queries.ts';
import { Reader } from '../store/reader.ts';
import { type OpenOptions, Store } from '../store/store.ts';
import { ifThere } from '../system/files.ts';
import { checkName, inventName, noSuchRun, resolveName } from './names.ts';
import { type FunctionRequest, prepareFunction } from './code.ts';
import { admit, environmentOf, keyingFor, type Order } from './order.ts';
import { PooledSession } from './pool/pooled.ts';
import { reduceOf } from './merge/reduce.ts';
import { PrivateSession, type Session } from './session.ts';
import type { Source } from './pool/access.ts';
import { adoptSites, checkAdoptable, prepareSites, resumedWhere } from './sites.ts';
import { prepareStaging, type StagingRequest } from './staging.ts';
import { checkWork, DEFAULT_LIMITS, DEFAULT_OUTPUT, deadlineOf, type Limits, type OnChange } from './spec.ts';

/** What may be given anew each time a run is worked on. */
export interface Adjustments {
  where: WhereOptions;
  /** The standing pool to use, in place of one of its own. */
  pool: string | undefined;
  isDetached: boolean;
  limits: Limits;
  wants: Wants;
  deadline: Parameters<typeof deadlineOf>[0];
  reduce: Partial<ReduceSpec>;
  env: RunSpec['env'];
  output: Partial<OutputSpec>;
}

export interface RunRequest extends Adjustments {
  name: string | undefined;
  inputs: InputRequest;
  shuffle: boolean;
  workdir: string;
  ownWorkdir?: string | null;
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

export function describeRequest({ function: call, inputs }: RunRequest): string | null {
  if (inputs.sources.some(({ kind }) => kind === 'tasks' || kind === 'experiment'))
    return inputs.sources[0]?.kind ?? null;
  return call ? (call.file ?? call.program) : inputs.command;
}

export async function startRun(request: RunRequest, { notify, signal }: Context): Promise<Session> {
  const { inputs, workdir, onChange } = request;
  const { pool } = request;
  const [deadline, reduce] = [deadlineOf(request.deadline), reduceOf(request.reduce)];
  const where = pool === undefined ? await prepareSites(request.where, '.', notify) : noWhere(request.where);
  const name = request.name === undefined ? inventName(describeRequest(request)) : checkName(request.name);
  const { spec: call = null, code = null } = request.function
    ? await prepareFunction(request.function, { ...request, folder: process.cwd() })
    : {};
  const staging = await prepareStaging(request.staging, process.cwd(), workdir);
  const stopped = new AbortController();
  signal.addEventListener('abort', () => stopped.abort());
  const isFresh = request.name === undefined || (pool === undefined && !existsSync(folderOfRun(name)));
  const { template, key, endless, ...opened } = await openInputs({ ...inputs, isFresh }, notify, stopped.signal);
  const spec: RunSpec = {
    ...DEFAULT_LIMITS,
    ...request.limits,
    wants: request.wants,
    deadline,
    reduce,
    command: inputs.command,
    function: call,
    shape: template.shape,
    key: inputs.key,
    shuffle: request.shuffle,
    folder: process.cwd(),
    workdir,
    ownWorkdir: request.ownWorkdir,
    staging,
    container: request.container,
    pool,
    env: request.env,
    unsetEnv: unsetIn(request.env),
    output: { ...DEFAULT_OUTPUT, ...request.output },
  };
  checkSpec(spec, where, notify);
  // Results are not thrown away for an input that turns out to be unreadable.
  const batches = onChange === 'restart' ? (await peek(opened.batches, () => true))[1] : opened.batches;

  const order = { ...orderOf(name, spec, template, code, request), key, start: { kind: 'input' as const, onChange } };
  // A detached client cannot leave before all of its input has been taken, and a deadline needs to know its length.
  const readAhead = endless && !deadline && !(pool !== undefined && request.isDetached) ? 'endless' : 'finite';
  const source: Source = { input: { batches, readAhead }, stopped, notify };
  if (pool !== undefined) return PooledSession.open(pool, order, source);
  return withStore(name, { notify, signal }, (store) => openPrivately(store, name, order, source, where));
}

export async function resumeRun(request: ResumeRequest, { notify, signal }: Context): Promise<Session> {
  const name = resolveName(request.name);
  const source = { input: undefined, stopped: new AbortController(), notify };
  const stored = request.verify ? undefined : peekAtRun(name);
  const pool = request.pool ?? (request.where.on ? undefined : stored?.spec.pool);
  if (pool !== undefined) {
    if (!stored)
      throw usageError(`run ${name} must be checked by a coordinator of its own`, 'Resume it without --pool.');
    return PooledSession.open(
      pool,
      await resumeOrder(stored, { ...request, pool }, noWhere(request.where), notify),
      source,
    );
  }
  return withStore(name, { notify, signal, verify: request.verify }, async (store) => {
    const old = findRun(store, name);
    if (!old) throw noSuchRun(name);
    const where = await prepareSites(resumedWhere(store.settings.where, request.where), old.spec.folder, notify);
    return openPrivately(store, name, await resumeOrder(old, request, where, notify), source, where);
  });
}

/** Undefined if its store needs mending first. */
function peekAtRun(name: string): StoredRun | undefined {
  const reader = new Reader(folderOfRun(name));
  try {
    return findRun(reader, name);
  } catch (error) {
    if (error instanceof DroverError) return undefined;
    throw error;
  } finally {
    reader.refresh();
  }
}

function noWhere({ config: _config, ...given }: WhereOptions): WhereOptions {
  if (Object.keys(given).length === 0) return { on: [] };
  throw usageError(
    'a standing pool has its own workers, so -j, --on and the other Where options do not go with it',
    'Give them to "drover serve".',
  );
}

function orderOf(
  name: string,
  spec: RunSpec,
  template: Template,
  code: Code | null,
  { isDetached }: Adjustments,
): Omit<Order, 'start'> {
  return { name, face: 'command', spec, template, code, environment: environmentOf(spec), isDetached };
}

/** The variables that `--env NAME` would pass on, but that are not set here. */
function unsetIn(env: RunSpec['env']): string[] {
  return Object.keys(env).filter((name) => env[name] === null && process.env[name] === undefined);
}

/** False if resuming only prints the stored results, or follows a run that its pool is working on. */
function startsWork(run: StoredRun, { failed, verify, pool }: ResumeRequest): boolean {
  if (pool !== undefined && liveOwner(folderOfRun(run.name))) return false;
  const isMerged = !run.spec.reduce || run.merge?.state === 'done';
  return verify || !isMerged || openOf(run) > 0 || (failed && run.failed + run.skipped > 0);
}

async function resumeOrder(
  old: StoredRun,
  request: ResumeRequest,
  where: WhereOptions,
  notify: Context['notify'],
): Promise<Order> {
  const { name } = old;
  if (old.spec.function?.runner === 'node' && old.spec.function.file === null) {
    throw usageError(`run ${name} maps an inline function, which only its script has`, 'Run the script again.');
  }
  const env = { ...old.spec.env, ...request.env };
  const lacking = unsetIn(env).filter(
    (variable) => old.spec.env[variable] !== undefined && !old.spec.unsetEnv?.includes(variable),
  );
  if (lacking.length > 0 && startsWork(old, request)) {
    throw usageError(
      `run ${name} passes on ${lacking.map((variable) => `$${variable}`).join(', ')} with --env, and ${lacking.length > 1 ? 'they are' : 'it is'} not set here`,
      `Export ${lacking.length > 1 ? 'them' : 'it'}, and then resume the run or start the dashboard from that shell.`,
    );
  }
  const { spec: call = null, code = null } = old.spec.function
    ? await prepareFunction(old.spec.function, { ...old.spec, env: { ...old.spec.env, ...request.env } })
    : {};
  const spec: RunSpec = {
    ...old.spec,
    function: call,
    worker: undefined,
    pool: request.pool,
    staging: old.spec.staging && (await prepareStaging(old.spec.staging, old.spec.folder, old.spec.workdir)),
    ...request.limits,
    wants: { ...old.spec.wants, ...request.wants },
    deadline: deadlineOf(request.deadline, old.spec.deadline),
    reduce: reduceOf(request.reduce, old.spec.reduce),
    env,
    unsetEnv: unsetIn(env).filter((variable) => !lacking.includes(variable)),
    output: { ...old.spec.output, ...request.output },
  };
  checkSpec(spec, where, notify);
  const template = parseCommand(old.total > 0 ? spec.command : null, spec.shape, () => {});
  return {
    ...orderOf(name, spec, template, code, request),
    start: {
      kind: 'resume',
      failed: request.failed,
      replaced: Object.keys(request.wants).filter((want) => want !== 'priority'),
    },
  };
}

async function openPrivately(
  store: Store,
  name: string,
  order: Order,
  source: Source,
  where: WhereOptions,
): Promise<Session> {
  checkAdoptable(store, where);
  const ledger = await admit(store, name, order, source.notify);
  adoptSites(store, where);
  if (source.input) await ledger.beginListing(keyingFor(order));
  return new PrivateSession({ ...order, ...source, name, store, ledger }, where);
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

function checkSpec(spec: RunSpec, where: WhereOptions, notify: Context['notify']): void {
  const { folder, workdir, output } = spec;
  checkWork(spec);
  if (output.ownResultsDir) parsePlain(output.ownResultsDir, spec.shape);
  // Compute nodes may have a working folder that this host lacks.
  const isHere = sitesOf(where).some(({ type }) => type === 'local') && spec.container?.kind !== 'existing';
  for (const needed of isHere && !spec.ownWorkdir ? [folder, workdir] : [folder]) {
    if (ifThere(() => statSync(needed))?.isDirectory()) continue;
    throw usageError(`the folder ${printable(needed, 300)} does not exist`, 'Create it, or check --workdir.');
  }
  const { site, gpus } = spec.wants ?? {};
  const names = sitesOf(where).map(({ name }) => name);
  if (site !== undefined && names.length > 0 && ![...names, MANUAL].includes(site))
    throw usageError(
      `--site ${printable(site)} is not among the sites in use: ${names.join(', ')}`,
      '--on says which are used.',
    );
  if (gpus && spec.env.CUDA_VISIBLE_DEVICES)
    throw usageError(
      '--gpus sets CUDA_VISIBLE_DEVICES for each task, so --env cannot',
      'To choose among the GPUs, set it before "drover", or in --setup.',
    );
  if (output.format !== 'text' && (output.tag || output.lineBuffer)) {
    throw usageError(`--tag and --line-buffer are for text, and cannot go with --format ${output.format}`);
  }
  if (!spec.speculate || !output.lineBuffer) return;
  notify('with --speculate, output is printed when its task ends, since only then is it known which attempt counts');
  output.lineBuffer = false;
}
