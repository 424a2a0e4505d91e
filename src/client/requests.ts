/** This module turns what `drover run`, `resume` and `redo` ask for into an order, and checks it. */
import { existsSync, statSync } from 'node:fs';
import { type FunctionRequest, prepareFunction } from '../code/function-source.ts';
import { type InputRequest, openInputs } from '../inputs/inputs.ts';
import { parseCommand, parsePlain } from '../inputs/placeholders.ts';
import { printable } from '../model/bytes.ts';
import type { Choice } from '../model/choice.ts';
import { usageError } from '../model/errors.ts';
import { MANUAL_SITE } from '../model/pilot.ts';
import type { Declarations, OnChange } from '../model/prerequisites.ts';
import type { ResourceRequest } from '../model/resources.ts';
import { type Code, countOpen, type OutputSpec, type ReduceSpec, type RunSpec } from '../model/run.ts';
import type { WhereOptions } from '../model/site.ts';
import type { Template } from '../model/template.ts';
import { checkName, generateRunName } from '../results/run-names.ts';
import { missingVariablesError } from '../server/continuing/messages.ts';
import { reduceOf } from '../server/merge/reduce.ts';
import { checkWork, DEFAULT_LIMITS, DEFAULT_OUTPUT, deadlineOf, type Limits } from '../server/spec.ts';
import { buildSiteSpecs } from '../sites/specs.ts';
import { prepareStaging, type StagingRequest } from '../staging/spec.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { folderOfRun } from '../store/layout.ts';
import type { StoredRun } from '../store/read/runs.ts';
import { unlessMissing } from '../system/files.ts';
import { environmentOf, type Order } from './order.ts';
import type { Source } from './pool/access.ts';
import type { Context } from './start.ts';
import { checkTaskFile } from './task-file.ts';

/** What may be given anew each time a run is worked on. */
export interface Adjustments {
  where: WhereOptions;
  /** The standing pool to use, in place of one of its own. */
  pool: string | undefined;
  isDetached: boolean;
  limits: Limits;
  wants: ResourceRequest;
  deadline: Parameters<typeof deadlineOf>[0];
  reduce: Partial<ReduceSpec>;
  env: RunSpec['env'];
  output: Partial<OutputSpec>;
}

export interface RunRequest extends Adjustments, Declarations {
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
  /** These tasks run again, whatever their state. */
  redo?: Choice;
  /** If it is not given, it follows from `failed` and `redo`. */
  onChange?: OnChange;
}

function describeRequest({ function: call, inputs }: RunRequest): string | null {
  if (inputs.sources.some(({ kind }) => kind === 'tasks' || kind === 'experiment'))
    return inputs.sources[0]?.kind ?? null;
  return call ? (call.file ?? call.program) : inputs.command;
}

export function stoppedBy(signal: AbortSignal): AbortController {
  const stopped = new AbortController();
  signal.addEventListener('abort', () => stopped.abort(signal.reason));
  return stopped;
}

export async function runOrder(
  request: RunRequest,
  where: WhereOptions,
  { notify, signal }: Context,
): Promise<{ name: string; order: Order; source: Source }> {
  const { inputs, workdir, onChange, pool } = request;
  const [deadline, reduce] = [deadlineOf(request.deadline), reduceOf(request.reduce)];
  const name = request.name === undefined ? generateRunName(describeRequest(request)) : checkName(request.name);
  const { spec: call = null, code = null } = request.function
    ? await prepareFunction(request.function, { ...request, folder: process.cwd() })
    : {};
  const staging = await prepareStaging(request.staging, process.cwd(), workdir);
  const stopped = stoppedBy(signal);
  const isNewRun = request.name === undefined || (pool === undefined && !existsSync(folderOfRun(name)));
  const { template, key, endless, taskFile, batches: unchecked } = await openInputs(inputs, notify, stopped.signal);
  const batches = taskFile ? await checkTaskFile(unchecked, taskFile, isNewRun, stopped.signal) : unchecked;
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
    in: request.in,
    out: request.out,
    staging,
    container: request.container,
    pool,
    env: request.env,
    unsetEnv: unsetIn(request.env),
    output: { ...DEFAULT_OUTPUT, ...request.output },
  };
  checkSpec(spec, where, notify);

  const order = { ...orderOf(name, spec, template, code, request), key, start: { kind: 'input' as const, onChange } };
  // A detached client cannot leave before all of its input has been taken, and a deadline needs to know its length.
  const readAhead = endless && !deadline && !(pool !== undefined && request.isDetached) ? 'endless' : 'finite';
  return { name, order, source: { input: { batches, readAhead }, stopped, notify } };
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
function startsWork(run: StoredRun, { failed, verify, pool, redo }: ResumeRequest): boolean {
  if (pool !== undefined && findLiveOwner(folderOfRun(run.name))) return false;
  const isMerged = !run.spec.reduce || run.merge?.state === 'done';
  return verify || redo !== undefined || !isMerged || countOpen(run) > 0 || (failed && run.failed + run.skipped > 0);
}

/** Whoever reruns failures has usually mended the code. Whoever chooses tasks wants no others to run. */
function usualOnChange({ failed, redo }: ResumeRequest): OnChange {
  if (failed || (redo?.states.includes('failed') && !redo.states.includes('done'))) return 'acceptMended';
  return redo ? 'leave' : 'refuse';
}

export async function resumeOrder(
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
  if (lacking.length > 0 && startsWork(old, request)) throw missingVariablesError(name, lacking);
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
    key: spec.key === null || old.total === 0 ? undefined : parsePlain(spec.key, spec.shape),
    start: {
      kind: 'resume',
      failed: request.failed,
      redo: request.redo,
      onChange: request.onChange ?? usualOnChange(request),
      replaced: Object.keys(request.wants).filter((want) => want !== 'priority'),
    },
  };
}

function checkSpec(spec: RunSpec, where: WhereOptions, notify: Context['notify']): void {
  const { folder, workdir, output } = spec;
  checkWork(spec);
  if (output.ownResultsDir) parsePlain(output.ownResultsDir, spec.shape);
  // Compute nodes may have a working folder that this host lacks.
  const isHere =
    buildSiteSpecs(where).some(({ capabilities }) => capabilities.isLocal) && spec.container?.kind !== 'existing';
  for (const needed of isHere && !spec.ownWorkdir ? [folder, workdir] : [folder]) {
    if (unlessMissing(() => statSync(needed))?.isDirectory()) continue;
    throw usageError(`the folder ${printable(needed, 300)} does not exist`, 'Create it, or check --workdir.');
  }
  const { site, gpus } = spec.wants ?? {};
  const names = buildSiteSpecs(where).map(({ name }) => name);
  if (site !== undefined && names.length > 0 && ![...names, MANUAL_SITE].includes(site))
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
