/** This module opens a run that has a store to itself: a new one, a restarted one, or one that is brought up to date. */

import { keyingFor, type Order } from '../../client/order.ts';
import type { Source } from '../../client/pool/access.ts';
import type { TaskStream } from '../../coordinator/feeder.ts';
import { Prerequisites } from '../../coordinator/prerequisites.ts';
import type { DroverError } from '../../model/errors.ts';
import { mayBeWritten } from '../../model/prerequisites.ts';
import { lackingVariables } from '../../model/run.ts';
import { chosenTasks } from '../../results/choose.ts';
import { saveFingerprints } from '../../secrets/fingerprints.ts';
import { Checkpoints } from '../../store/checkpoints.ts';
import type { Database } from '../../store/database.ts';
import { writeAbout } from '../../store/layout.ts';
import type { Ledger } from '../../store/ledger.ts';
import { earlierOf, findRun, firstPosition, type Pool, type StoredRun } from '../../store/queries.ts';
import { recount } from '../../store/repair.ts';
import { markOutdated, reopenTasks } from '../../store/review.ts';
import type { Store } from '../../store/store.ts';
import { workOf } from '../job.ts';
import { changeOf, declarationsOf } from '../spec.ts';
import { OPEN, Survey } from './survey.ts';
import { lackOfVariables, refusalOf, summaryOf } from './words.ts';

const TASKS_PER_STATEMENT = 4096;

export interface Admission {
  ledger: Ledger;
  /** This stands in for the source's input, some of which may have been read ahead. */
  input: TaskStream | undefined;
}

/** Undefined if there is nothing to continue: no such run, one that never had a task, or a restart. */
export async function surveyRun(
  pool: Pool,
  name: string,
  order: Order,
  { input, stopped, notify }: Source,
): Promise<Survey | undefined> {
  const { spec, start } = order;
  const { onChange } = start;
  const present = onChange === 'restart' ? undefined : findRun(pool, name);
  const earlier = present && (await runBeforeRestart(pool, present, order));
  const run = earlier ? { ...earlier, name } : present;
  if (!run || firstPosition(pool, run.id) === undefined) return undefined;
  const database = pool.read((opened) => opened);
  const { recipe } = workOf(
    { ...order, name: run.name },
    () => '',
    () => {},
  );
  const salt = String(database.value('SELECT secret FROM settings'));
  const change = await changeOf(database, run, spec);
  return Survey.take({
    database,
    folder: pool.folder,
    run,
    abandoned: earlier && present,
    prerequisites: new Prerequisites(spec, recipe, declarationsOf(spec), salt),
    keying: keyingFor(order),
    change,
    // Nothing would be left to tell that the results of another description are out of date.
    onChange: onChange === 'leave' && change !== undefined ? 'refuse' : onChange,
    retriesFailed: start.kind === 'input' || start.failed,
    chosen: start.kind === 'resume' && start.redo ? chosenTasks(pool, run, start.redo, notify) : [],
    input,
    stopped: stopped.signal,
  });
}

/** What has changed, of all that the unfinished tasks were begun with. */
function sharedChangesOf({ options, inspector }: Survey): { code: boolean; input: boolean } {
  const kinds = inspector.stale
    .filter(({ version }) => version.toTicket === null && !mayBeWritten(version))
    .map(({ cause }) => cause.kind);
  return { code: options.change !== undefined || kinds.includes('code'), input: kinds.includes('due') };
}

/** Undefined if the run may go on. */
export function objectionTo(survey: Survey, order: Order): DroverError | undefined {
  const { database, folder, run, onChange } = survey.options;
  const lacking = lackingVariables(order.spec, order.environment);
  if (lacking.length > 0 && survey.hasWork) return lackOfVariables(run.name, lacking);
  if (onChange !== 'refuse') return undefined;
  return refusalOf(
    survey,
    order,
    sharedChangesOf(survey).code && new Checkpoints(database, folder, run.id).isAnyStored(),
  );
}

/** A line that suits the run as it was before a fruitless restart goes back to that run. No checkpoint is lost for it. */
async function runBeforeRestart(
  pool: Pool,
  restart: StoredRun,
  { start, spec }: Order,
): Promise<StoredRun | undefined> {
  const earlier = start.kind === 'input' ? findRun(pool, earlierOf(restart.name)) : undefined;
  const database = pool.read((opened) => opened);
  if (!earlier || new Checkpoints(database, pool.folder, restart.id).isAnyStored()) return undefined;
  return (await changeOf(database, earlier, spec)) === undefined ? earlier : undefined;
}

export async function admit(store: Store, name: string, order: Order, source: Source): Promise<Admission> {
  const { spec, start } = order;
  const survey = start.kind === 'resume' && start.isReturn ? undefined : await surveyRun(store, name, order, source);
  const objection = survey && objectionTo(survey, order);
  if (objection) throw objection;
  if (survey?.options.abandoned) source.notify('the last --restart finished no task, so this goes on from before it');
  if (survey) source.notify(`run ${name}: ${summaryOf(survey, order)}`);

  saveFingerprints(store.folder, spec, { ...process.env, ...order.environment });
  const ledger = store.transaction((database) => {
    if (start.onChange === 'restart') store.setAside(name);
    if (survey?.options.abandoned) store.takeBack(name);
    if (survey) bringUpToDate(store, database, survey);
    return store.openRun(name, spec);
  });
  ledger.keepDigest(store);
  if (start.kind === 'resume') {
    if (start.failed) ledger.retryFailed();
    if (start.replaced?.length) ledger.dropOwnWants(start.replaced);
  } else {
    writeAbout(store.folder, { folder: spec.folder, startedAtMs: Date.now() });
  }
  if (!source.input) return { ledger, input: undefined };
  await ledger.beginListing(keyingFor(order), survey?.matcher, start.onChange);
  return { ledger, input: { ...source.input, batches: survey?.lookahead?.batches ?? source.input.batches } };
}

/** This is one transaction with the storing of the run's new description, so that no change can be forgotten halfway. */
function bringUpToDate(store: Store, database: Database, survey: Survey): void {
  const { run, change, onChange } = survey.options;
  const { inspector, standing, causes } = survey;
  const stamps = store.stampsOf(run.id);
  const checkpoints = new Checkpoints(database, store.folder, run.id);
  const accepts = (kind: string | undefined): boolean =>
    onChange === 'keepDone' || (onChange === 'acceptMended' && kind === 'code');
  const shared = sharedChangesOf(survey);

  if (shared.code || shared.input) store.dismissPilots('the run was changed');
  if (shared.input || (shared.code && !survey.keepsProgress)) checkpoints.dropAll();
  for (const task of survey.spoilt) checkpoints.drop(task);
  reopenTasks(database, run.id, survey.spoilt);

  let isAnyReopened = survey.spoilt.length > 0;
  for (let first = 0; first < causes.length; first += TASKS_PER_STATEMENT) {
    const marks: [number, string][] = [];
    const reopened: number[] = [];
    for (const [at, cause] of causes.slice(first, first + TASKS_PER_STATEMENT).entries()) {
      const task = first + at;
      // The stamps of a task that is not listed will still tell of the change, if it is listed again.
      const canWait = !standing[task] && change === undefined && cause?.kind === 'code' && !accepts('code');
      if (!cause || standing[task] === OPEN || canWait) continue;
      marks.push([task, cause.words]);
      if (survey.makesRun(cause)) reopened.push(task);
    }
    markOutdated(database, run.id, marks);
    reopenTasks(database, run.id, reopened);
    isAnyReopened ||= reopened.length > 0;
  }
  if (isAnyReopened) recount(database, run.id);

  stamps.saveOwn(
    [...survey.restamped].map(([task, { ticket, accepted, declared }]) => ({
      ticket,
      stamps: accepts(causes[task]?.kind) ? accepted : declared,
    })),
  );
  for (const { version, stamp, cause } of inspector.stale)
    if (cause.kind !== 'due' && accepts('code')) stamps.saveVersion({ ...version, stamp });
  for (const version of inspector.unused) stamps.dropVersion(version);
  for (const stamped of inspector.unstamped) stamps.openVersion(stamped, 0);
}
