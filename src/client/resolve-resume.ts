/** Resolves a request that goes on with a stored run, without its input. */

import { prepareFunction } from '../code/function-source.ts';
import { parseCommand, parsePlain } from '../inputs/placeholders.ts';
import { findColumnVariables } from '../inputs/task-options.ts';
import { usageError } from '../model/errors.ts';
import { spell } from '../model/option-names.ts';
import type { OnChange } from '../model/prerequisites.ts';
import { countOpen } from '../model/run.ts';
import { chooseOnChange } from '../options/parse.ts';
import { type ParsedRequest, type ResumeRequest, readPassedOn } from '../options/request.ts';
import { checkColumns } from '../output/csv.ts';
import { checkOutput } from '../output/output-file-checks.ts';
import { noSuchRun } from '../results/run-names.ts';
import { missingVariablesError } from '../server/continuing/messages.ts';
import { hashSpec } from '../server/continuing/stored-spec.ts';
import { prepareCombiner } from '../server/merge/combiner.ts';
import type { RunDefinition } from '../server/run-definition.ts';
import { applyOptions, checkSpec, listReplacedOptions } from '../server/run-spec.ts';
import { mergeSiteOptions, resolveSites } from '../server/sites.ts';
import { withChainSite } from '../sites/coordinator-site.ts';
import { withPythonEnv } from '../staging/python-env.ts';
import { prepareStaging } from '../staging/spec.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { readWhereJson } from '../store/read/pilots.ts';
import { findRun, type StoredRun } from '../store/read/runs.ts';
import type { StoreReader } from '../store/read/store-reader.ts';
import { chooseOwnPool, linkedController, type ResolvedRun, type RunContext } from './resolve-run.ts';

/** A run goes back to its standing pool, unless it is given sites or is to be verified. */
export function chooseStandingPool({ options, where, resume }: ParsedRequest, stored?: StoredRun): string | undefined {
  return options.pool ?? (where.on || resume?.verify ? undefined : stored?.spec.pool);
}

/** `standing` is the standing pool that the run goes to, if it goes to one. */
export async function resolveResume(
  request: ParsedRequest,
  name: string,
  store: StoreReader,
  standing: string | undefined,
  { notify, signal, pool, isProgram }: RunContext,
): Promise<ResolvedRun> {
  const { options, resume = {} } = request;
  const [stored, storedWhere] = [findRun(store, name), readWhereJson(store)];
  if (!stored) throw noSuchRun(name);
  const storedSpecHash = hashSpec(stored.spec);
  const { function: call, folder, shape, unsetEnv = [] } = stored.spec;
  if (call?.runner === 'node' && call.file === null)
    throw usageError(`run ${name} maps an inline function, which only its script has`, 'Run the script again.');
  if (call?.isSupplied)
    throw usageError(`run ${name} makes the calls of a script, which only that script has`, 'Run the script again.');
  const [fromColumn] =
    findColumnVariables(options.env, shape).find(([key, text]) => stored.spec.env[key] !== text) ?? [];
  if (fromColumn)
    throw usageError(
      spell`--env ${fromColumn} can have a placeholder only where the input is read`,
      'Repeat the "drover run" line.',
    );
  const where = mergeSiteOptions(JSON.parse(storedWhere), request.where);
  // A run that only prints its results here still belongs to its chain.
  const isMoved = options.detachTo !== undefined || mayStartWork(stored, request);
  const ownPool = chooseOwnPool(
    standing ?? pool,
    () => resolveSites(isMoved ? withChainSite(where, options) : where, folder, notify),
    request.where,
  );
  const spec = { ...applyOptions(stored.spec, options), worker: undefined, pool: standing, isPaused: undefined };
  const environment = readPassedOn(spec.env);
  const unset = Object.keys(environment).filter((key) => environment[key] === undefined);
  const missing = unset.filter((key) => stored.spec.env[key] !== undefined && !unsetEnv.includes(key));
  const isFollowing = standing !== undefined && findLiveOwner(store.folder) !== undefined;
  if (missing.length > 0 && !isFollowing && startsWork(stored, resume)) throw missingVariablesError(name, missing);
  spec.unsetEnv = unset.filter((key) => !missing.includes(key));
  const prepared = call && (await prepareFunction(call, spec));
  spec.function = await withPythonEnv(prepared?.spec ?? null, call?.pythonEnv?.source);
  const combinerCode = await prepareCombiner(spec, stored.spec.reduce?.function?.program ?? undefined);
  spec.staging &&= await prepareStaging(spec.staging, folder, spec.workdir);
  checkSpec(spec, (ownPool ?? pool)?.sites ?? [], notify);
  checkColumns({ shape, isCall: call !== null }, options.columns);
  checkOutput(spec, name, request);
  const hasTasks = stored.total > 0;
  const definition: RunDefinition = {
    name,
    client: pool ? 'script' : 'command',
    spec,
    template: parseCommand(hasTasks ? spec.command : null, shape, () => {}),
    key: hasTasks && spec.key !== null ? parsePlain(spec.key, shape) : undefined,
    code: prepared?.code ?? null,
    combinerCode,
    environment,
    start: {
      kind: 'resume',
      failed: resume.failed ?? false,
      redo: resume.redo,
      onChange: chooseOnChange(options) ?? usualOnChange(resume),
      replacedOptions: listReplacedOptions(options, stored.spec),
      storedSpecHash,
    },
    isDetached: options.detach,
    hasFixedTasks: pool !== undefined || isProgram,
  };
  return { definition, submitter: { input: undefined, stopped: linkedController(signal), notify }, ownPool };
}

/** False if resuming only prints the stored results. */
function startsWork(run: StoredRun, { failed = false, verify = false, redo }: ResumeRequest): boolean {
  const isMerged = !run.spec.reduce || run.merge?.state === 'done';
  return verify || redo !== undefined || !isMerged || countOpen(run) > 0 || (failed && run.failed + run.skipped > 0);
}

/** True also if the run has no work unless some of its tasks turn out to be out of date. */
export function mayStartWork(run: StoredRun, { resume = {}, options }: ParsedRequest): boolean {
  return startsWork(run, resume) || options.update === true || (run.spec.in ?? run.spec.out) !== undefined;
}

/** Whoever reruns failures has usually mended the code. Whoever chooses tasks wants no others to run. */
function usualOnChange({ failed, redo }: ResumeRequest): OnChange {
  if (failed || (redo?.states.includes('failed') && !redo.states.includes('done'))) return 'acceptMended';
  return redo ? 'leave' : 'refuse';
}
