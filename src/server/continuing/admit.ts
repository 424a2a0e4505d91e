/** This module opens a run that has a store to itself: a new one, a restarted one, or one that is brought up to date. */

import { Prerequisites } from '../../coordinator/prerequisites.ts';
import type { TaskStream } from '../../coordinator/queue-feeder.ts';
import type { DroverError } from '../../model/errors.ts';
import { spell } from '../../model/option-names.ts';
import { mayBeWritten } from '../../model/prerequisites.ts';
import { findMissingVariables } from '../../model/run.ts';
import { plural } from '../../model/units.ts';
import { selectTasks } from '../../results/select-tasks.ts';
import { saveFingerprints } from '../../secrets/fingerprints.ts';
import type { Database } from '../../store/engine/database.ts';
import { recountTotals } from '../../store/engine/repair.ts';
import { writeRunOrigin } from '../../store/layout.ts';
import { findRun, nameBeforeRestart, type StoredRun } from '../../store/read/runs.ts';
import type { StoreReader } from '../../store/read/store-reader.ts';
import { countAddedTasks, findFirstPosition } from '../../store/read/tasks.ts';
import type { Store } from '../../store/store.ts';
import { Checkpoints } from '../../store/write/checkpoints.ts';
import { markOutdated, reopenTasks } from '../../store/write/reopen.ts';
import type { RunWriter } from '../../store/write/run-writer.ts';
import { buildWork, parseDeclarations } from '../execution-spec.ts';
import type { Submitter } from '../handles.ts';
import type { RunDefinition } from '../run-definition.ts';
import { buildIdentity } from '../run-identity.ts';
import { buildRefusal, missingVariablesError, summarizePlan } from './messages.ts';
import { ContinuationPlan, OPEN } from './plan.ts';
import { describeSpecChange } from './spec-changes.ts';
import { needsAllOutput, refuseStreamResume } from './streams.ts';

const TASKS_PER_STATEMENT = 4096;

export interface Admission {
  writer: RunWriter;
  /** This stands in for the source's input, some of which may have been read ahead. */
  input: TaskStream | undefined;
}

/** There is no plan for a run that does not exist, never had a task, or is being restarted. */
export async function planContinuation(
  reader: StoreReader,
  name: string,
  definition: RunDefinition,
  { input, stopped, notify }: Submitter,
): Promise<ContinuationPlan | undefined> {
  const { spec, start } = definition;
  const { onChange } = start;
  const present = onChange === 'restart' ? undefined : findRun(reader, name);
  const earlier = present && (await findRunBeforeRestart(reader, present, definition));
  const run = earlier ? { ...earlier, name } : present;
  if (!run || findFirstPosition(reader, run.id) === undefined) return undefined;
  const database = reader.read((opened) => opened);
  const { execution } = buildWork(run.name, definition, () => {});
  const salt = String(database.value('SELECT secret FROM settings'));
  const change = await describeSpecChange(database, run, spec);
  return ContinuationPlan.build({
    database,
    folder: reader.folder,
    run,
    abandoned: earlier && present,
    prerequisites: new Prerequisites(spec, execution, parseDeclarations(spec), salt),
    keying: buildIdentity(definition),
    change,
    // Nothing would be left to tell that the results of another description are out of date.
    onChange: onChange === 'leave' && change !== undefined ? 'refuse' : onChange,
    retriesFailed: start.kind === 'input' ? !start.leavesFailed : start.failed,
    needsAllOutput: needsAllOutput(definition, run.spec),
    steered: spec.inputOptions ? { template: definition.template, key: definition.key, notify } : null,
    chosen: start.kind === 'resume' && start.redo ? selectTasks(reader, run, start.redo, notify) : [],
    input,
    stopped: stopped.signal,
  });
}

/** Finds whether the code or the shared inputs with which the unfinished tasks began have changed. */
function findSharedChanges({ options, checker }: ContinuationPlan): { code: boolean; input: boolean } {
  const kinds = checker.stale
    .filter(({ version }) => version.toAttemptId === null && !mayBeWritten(version))
    .map(({ cause }) => cause.kind);
  return { code: options.change !== undefined || kinds.includes('code'), input: kinds.includes('due') };
}

/** There is no refusal if the run may go on. */
export function findRefusal(plan: ContinuationPlan, definition: RunDefinition): DroverError | undefined {
  const { database, folder, run, onChange } = plan.options;
  const lacking = findMissingVariables(definition.spec, definition.environment);
  if (lacking.length > 0 && plan.hasWork) return missingVariablesError(run.name, lacking);
  const streamRefusal = refuseStreamResume(plan, definition);
  if (streamRefusal || onChange !== 'refuse') return streamRefusal;
  return buildRefusal(
    plan,
    definition,
    findSharedChanges(plan).code && new Checkpoints(database, folder, run.id).isAnyStored(),
  );
}

/** A line that suits the run as it was before a fruitless restart goes back to that run. No checkpoint is lost for it. */
async function findRunBeforeRestart(
  reader: StoreReader,
  restart: StoredRun,
  { start, spec }: RunDefinition,
): Promise<StoredRun | undefined> {
  const earlier = start.kind === 'input' ? findRun(reader, nameBeforeRestart(restart.name)) : undefined;
  const database = reader.read((opened) => opened);
  if (!earlier || new Checkpoints(database, reader.folder, restart.id).isAnyStored()) return undefined;
  return (await describeSpecChange(database, earlier, spec)) === undefined ? earlier : undefined;
}

export async function admitRun(
  store: Store,
  name: string,
  definition: RunDefinition,
  submitter: Submitter,
): Promise<Admission> {
  const { spec, start } = definition;
  const plan =
    start.kind === 'resume' && start.isRecovery
      ? undefined
      : await planContinuation(store, name, definition, submitter);
  const refusal = plan && findRefusal(plan, definition);
  if (refusal) throw refusal;
  if (plan?.options.abandoned)
    submitter.notify(spell`the last --restart finished no task, so this goes on from before it`);
  if (plan) submitter.notify(`run ${name}: ${summarizePlan(plan, definition)}`);

  const restarted = start.onChange === 'restart' ? findRun(store, name) : undefined;
  const addedCount = restarted ? countAddedTasks(store, restarted.id) : 0;
  if (addedCount > 0)
    submitter.notify(
      spell`--restart begins from this line's input, without the ${plural(addedCount, 'task')} from "drover add"`,
    );
  saveFingerprints(store.folder, spec, { ...process.env, ...definition.environment });
  // After a crash between these steps, the run would have its new spec and still count its old input as complete.
  const { writer, reading } = store.transaction((database) => {
    if (start.onChange === 'restart') store.setAsideForRestart(name);
    if (plan?.options.abandoned) store.undoRestart(name);
    if (plan) bringUpToDate(store, database, plan);
    const opened = store.openRun(name, spec);
    opened.keepStatistics(store);
    if (start.kind === 'resume') {
      if (start.failed) opened.retryFailed();
      else if (start.redo) opened.recountFailures();
      if (start.replacedOptions?.length) opened.dropTaskOptions(start.replacedOptions);
    }
    return {
      writer: opened,
      reading: submitter.input && opened.beginInput(buildIdentity(definition), plan?.matcher, start),
    };
  });
  if (start.kind !== 'resume') writeRunOrigin(store.folder, { folder: spec.folder, startedAtMs: Date.now() });
  await reading;
  if (!submitter.input) return { writer, input: undefined };
  const { batches } = plan?.lookahead ?? submitter.input;
  const checksCalls = plan && submitter.input.readAhead === 'calls' && start.onChange === 'update';
  return { writer, input: { ...submitter.input, batches: checksCalls ? plan.checkCalls(batches) : batches } };
}

/** This is one transaction with the storing of the run's new description, so that no change can be forgotten halfway. */
function bringUpToDate(store: Store, database: Database, plan: ContinuationPlan): void {
  const { run, change, onChange } = plan.options;
  const { checker, statuses, causes } = plan;
  const stamps = store.stampTables(run.id);
  const checkpoints = new Checkpoints(database, store.folder, run.id);
  const accepts = (kind: string | undefined): boolean =>
    onChange === 'keepDone' || (onChange === 'acceptMended' && kind === 'code');
  const shared = findSharedChanges(plan);

  if (shared.code || shared.input) store.dismissPilots('the run was changed');
  if (shared.input || (shared.code && !plan.keepsProgress)) checkpoints.dropAll();
  for (const task of plan.losingProgress) checkpoints.drop(task);
  reopenTasks(database, run.id, plan.losingProgress);

  let isAnyReopened = plan.losingProgress.length > 0;
  for (let first = 0; first < causes.length; first += TASKS_PER_STATEMENT) {
    const marks: [number, string][] = [];
    const reopened: number[] = [];
    for (const [at, cause] of causes.slice(first, first + TASKS_PER_STATEMENT).entries()) {
      const task = first + at;
      // The stamps of a task that is not listed will still tell of the change, if it is listed again.
      const canWait = !statuses[task] && change === undefined && cause?.kind === 'code' && !accepts('code');
      if (!cause || statuses[task] === OPEN || canWait) continue;
      marks.push([task, cause.detail]);
      if (plan.makesRun(cause)) reopened.push(task);
    }
    markOutdated(database, run.id, marks);
    reopenTasks(database, run.id, reopened);
    isAnyReopened ||= reopened.length > 0;
  }
  plan.edited?.saveWaiting();
  if (isAnyReopened) recountTotals(database, run.id);

  stamps.saveOwn(
    [...plan.restamped].map(([task, { attemptId, accepted, declared }]) => ({
      attemptId,
      stamps: accepts(causes[task]?.kind) ? accepted : declared,
    })),
  );
  for (const { version, stamp, cause } of checker.stale)
    if (cause.kind !== 'due' && accepts('code')) stamps.saveVersion({ ...version, stamp });
  for (const version of checker.unused) stamps.dropVersion(version);
  for (const stamped of checker.unstamped) stamps.openVersion(stamped, 0);
}
