/** What a run would do. Nothing is stored or started. */

import type { Order } from '../client/order.ts';
import type { Source } from '../client/pool/access.ts';
import { type ResumeRequest, type RunRequest, resumeOrder, runOrder, stoppedBy } from '../client/requests.ts';
import type { Context } from '../client/start.ts';
import { buildLaunchConfig } from '../coordinator/launch.ts';
import type { TaskDescription } from '../coordinator/prerequisites.ts';
import { printable } from '../model/bytes.ts';
import { DroverError, formatError } from '../model/errors.ts';
import { resolveRequest } from '../model/resources.ts';
import { resolveTimeouts, type SiteSpec, type WhereOptions } from '../model/site.ts';
import { render } from '../model/template.ts';
import { plural } from '../model/units.ts';
import { noSuchRun, resolveRunName } from '../results/run-names.ts';
import { choosePilotSize } from '../scheduler/autoscale/pilot-size.ts';
import { buildPilotIds, MIN_ARRAY_SIZE } from '../scheduler/autoscale/submit.ts';
import { createSite } from '../scheduler/sites.ts';
import { objectionTo, planContinuation } from '../server/continuing/admit.ts';
import { type Cause, NEW } from '../server/continuing/causes.ts';
import { formatTaskLabel, summarizePlan } from '../server/continuing/messages.ts';
import type { ContinuationPlan } from '../server/continuing/plan.ts';
import { resolveSites, resumedWhere } from '../server/sites.ts';
import { describeWork } from '../server/spec.ts';
import { applyPilotRequest } from '../sites/launch-config.ts';
import { getSiteType } from '../sites/registry.ts';
import { resolvePoolOptions } from '../sites/specs.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { findDatabase, folderOfRun } from '../store/layout.ts';
import { pageTaskNumbers, readStoredTasks } from '../store/read/continuation.ts';
import { readWhereJson } from '../store/read/pilots.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { findRun } from '../store/read/runs.ts';

type Lines = AsyncGenerator<string[]>;

/** Lines of text: for each batch site its submit command and job script, and then the command of each task that would run. */
export async function* previewRun(request: RunRequest, context: Context): Lines {
  const { where, sites } = resolveSites(request.where, '.', context.notify);
  const { name, order, source } = await runOrder(request, request.pool === undefined ? where : { on: [] }, context);
  yield* preview(name, order, source, pilotLines(name, order, where, sites));
}

export async function* previewResume(request: ResumeRequest, { notify, signal }: Context): Lines {
  const name = resolveRunName(request.name);
  const reader = new ReadOnlyStore(folderOfRun(name));
  const [old, stored] = [findRun(reader, name), readWhereJson(reader)];
  reader.refresh();
  if (!old) throw noSuchRun(name);
  const { where, sites } = resolveSites(resumedWhere(JSON.parse(stored), request.where), old.spec.folder, notify);
  const isPooled = (request.pool ?? (request.where.on ? undefined : old.spec.pool)) !== undefined;
  const order = await resumeOrder(old, request, isPooled ? { on: [] } : where, notify);
  const source = { input: undefined, stopped: stoppedBy(signal), notify };
  yield* preview(name, order, source, isPooled ? [] : pilotLines(name, order, where, sites));
}

function pilotLines(name: string, { spec: run }: Order, where: WhereOptions, sites: SiteSpec[]): string[] {
  const { orphanMs } = resolveTimeouts(resolvePoolOptions(where, sites));
  const lines = sites.flatMap((spec) => {
    const size = choosePilotSize(createSite(spec), resolveRequest(run.wants ?? {}, 0)) ?? null;
    const usual = buildLaunchConfig(spec, folderOfRun(name), { folder: run.folder, token: 'xxxxxxxx', orphanMs });
    const launch = applyPilotRequest(usual, { size, seat: 0, excludedNodes: [] });
    const pilots = buildPilotIds(`${spec.name}-1`, Math.min(spec.workers, spec.maxArraySize));
    const shown = getSiteType(spec.type).preview?.(launch, pilots);
    if (!shown) return [];
    const how = pilots.length > 1 ? `submitted as an array while ${MIN_ARRAY_SIZE} or more are needed` : 'each started';
    return [
      `# Up to ${plural(spec.workers, 'pilot')} on ${spec.name}${spec.isFallbackOnly ? ', as a fallback' : ''}, ${how} like this:`,
      ...shown.commands,
      ...shown.files.flatMap(({ path, text }) => [`# with ${path}:`, text]),
    ];
  });
  return lines.length > 0 ? [...lines, '# Tasks:'] : [];
}

const commented = (text: string): string[] => text.split('\n').map((line) => `# ${line}`);

async function* preview(name: string, order: Order, source: Source, pilots: string[]): Lines {
  const { spec, template, start } = order;
  const reader = new ReadOnlyStore(folderOfRun(name));
  try {
    const plan = start.onChange === 'restart' ? undefined : await surveyIfStored(reader, name, order, source);
    const objection = plan && objectionTo(plan, order);
    // A line that would be refused is shown as it would run with --update.
    if (objection) plan.assumeUpdate();
    if (plan) yield commented(summarizePlan(plan, order));
    if (objection)
      yield commented(`That is with --update. As it is, the line would be refused: ${formatError(objection)}`);
    if (pilots.length > 0 && (!plan || plan.hasWork || spec.reduce)) yield pilots;
    const call = spec.function && describeWork(spec);
    for await (const page of source.input || !plan ? listedTasks(source, plan) : storedTasks(plan)) {
      const lines = page.flatMap(({ task, input, cause }) => [
        ...(cause ? [`# ${formatTaskLabel(input, order)}: ${cause.detail}`] : []),
        call ? `${call}(${input})` : render(template, { input, task, slot: 1 }),
      ]);
      if (lines.length > 0) yield lines;
    }
  } finally {
    reader.refresh();
  }
  if (spec.reduce) yield [`# Merged into ${printable(spec.reduce.to, 300)} by:`, spec.reduce.command];
}

async function surveyIfStored(
  reader: ReadOnlyStore,
  name: string,
  order: Order,
  source: Source,
): Promise<ContinuationPlan | undefined> {
  if (!findDatabase(reader.folder)) return undefined;
  if (findLiveOwner(reader.folder))
    throw new DroverError('LIVE', `run ${name} is live, so it cannot be told what would be left to run`, {
      hint: `"drover status ${name}" shows how it stands.`,
    });
  return planContinuation(reader, name, order, source);
}

type Planned = TaskDescription & { cause: Cause | undefined };

async function* listedTasks({ input }: Source, plan: ContinuationPlan | undefined): AsyncGenerator<Planned[]> {
  let lastTask = plan ? plan.statuses.length - 1 : 0;
  for await (const batch of plan?.lookahead?.batches ?? input?.batches ?? []) {
    const matches = batch.matches ?? plan?.matcher?.match(batch.inputs);
    yield batch.inputs.flatMap((text, index): Planned[] => {
      const task = matches?.get(index);
      if (task === undefined) return [{ task: ++lastTask, input: text, cause: plan && NEW }];
      return plan?.makesRun(plan.causes[task]) ? [{ task, input: text, cause: plan.causes[task] }] : [];
    });
  }
}

function* storedTasks(plan: ContinuationPlan): Generator<Planned[]> {
  const { database, run } = plan.options;
  for (const tasks of pageTaskNumbers(database, run.id)) {
    const running = tasks.filter((task) => plan.statuses[task] && plan.makesRun(plan.causes[task]));
    yield readStoredTasks(database, run.id, running).map(({ task, input, latestInput: relisted }) => ({
      task,
      input: relisted ?? input,
      cause: plan.causes[task],
    }));
  }
}
