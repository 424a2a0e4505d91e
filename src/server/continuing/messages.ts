/** This module puts a plan into words: the line with which a continued run begins, and the refusal to continue. */

import { printable } from '../../model/bytes.ts';
import { type DroverError, usageError } from '../../model/errors.ts';
import { type Input, inputToWords, isNumber } from '../../model/input.ts';
import { getOrInsert } from '../../model/maps.ts';
import { shellWord } from '../../model/quote.ts';
import { render } from '../../model/template.ts';
import { formatCount, plural } from '../../model/units.ts';
import { pageOutdatedTasks, readStoredTasks } from '../../store/read/continuation.ts';
import type { RunDefinition } from '../run-definition.ts';
import { type Cause, DIFFERENCES, NEW, UNFINISHED } from './causes.ts';
import { type ContinuationPlan, DONE, ENDED, SET_ASIDE } from './plan.ts';

const SHOWN = 3;
const SHOWN_GROUPS = 5;

const REMEDIES = {
  run: 'Add --update to run them again, --keep-done to keep the results, or --restart to run everything again; or give another --name.',
  resume:
    'Add --update to run them again, or --keep-done to keep the results; --failed keeps them too. To run everything again, repeat the "drover run" line with --restart.',
  script:
    'Pass update: true to run them again, keepDone: true to keep the results, or restart: true to run everything again; or give another name.',
};

/** A task is called by its key or id, by the first cell of its row if that is a name, and else by its whole input. */
export function formatTaskLabel(input: Input, { key, spec: { shape } }: RunDefinition): string {
  const words = key ? [render(key, { input, task: 0, slot: 0 })] : inputToWords(input, shape);
  const [first = ''] = words;
  return printable(
    shape.columns.length > 1 && !shape.grouped && first && !isNumber(first) ? first : words.join(' '),
    40,
  );
}

function formatList(shown: string[], count: number, separator = ', '): string {
  return shown.join(separator) + (count > shown.length ? ` and ${formatCount(count - shown.length)} more` : '');
}

/** `cause` is that of the first task, and `tasks` are the first few. */
interface Group {
  cause: Cause;
  count: number;
  tasks: number[];
}

/** Groups the input's tasks that have a wanted cause by one of its texts. */
function groupTasks(plan: ContinuationPlan, by: 'summary' | 'detail', isWanted: (cause: Cause) => boolean): Group[] {
  const groups = new Map<string, Group>();
  for (const [task, cause] of plan.causes.entries()) {
    if (!cause || !plan.statuses[task] || !isWanted(cause)) continue;
    const group = getOrInsert(groups, cause[by], () => ({ cause, count: 0, tasks: [] }));
    group.count++;
    if (group.count <= SHOWN) group.tasks.push(task);
  }
  return [...groups.values()];
}

const countTasks = (groups: Group[]): number => groups.reduce((sum, { count }) => sum + count, 0);

function formatLabels(shown: { input: Input }[], count: number, definition: RunDefinition): string {
  const labels = shown.map(({ input }) => formatTaskLabel(input, definition));
  return formatList(labels, count);
}

function formatGroup({ options }: ContinuationPlan, { count, tasks }: Group, definition: RunDefinition): string {
  return formatLabels(readStoredTasks(options.database, options.run.id, tasks), count, definition);
}

/** A user who asks for an update would not expect any old result to be left, so those that were accepted earlier are named. */
function describeAccepted({ options: { database, run, onChange }, statuses, causes }: ContinuationPlan): string {
  let count = 0;
  for (const page of onChange === 'update' ? pageOutdatedTasks(database, run.id) : [])
    count += page.filter((task) => statuses[task] === DONE && !causes[task]).length;
  const redo = `drover redo ${shellWord(run.name)} --outdated`;
  return count > 0 ? ` (${formatCount(count)} kept across an earlier change, which "${redo}" runs again)` : '';
}

/** Gives a line such as "2 to run (S3: input changed), 6 up to date". */
export function summarizePlan(plan: ContinuationPlan, definition: RunDefinition): string {
  const { added, statuses, causes, lookahead } = plan;
  const toRun = groupTasks(plan, 'summary', (cause) => plan.makesRun(cause));
  const kept = groupTasks(plan, 'detail', (cause) => !plan.makesRun(cause));
  const countUnchanged = (status: number): number => {
    let count = 0;
    for (let task = statuses.indexOf(status); task > 0 && task < statuses.length; task++)
      if (statuses[task] === status && !causes[task]) count++;
    return count;
  };
  // Nobody knows yet which calls an executor will make.
  if (plan.options.input?.readAhead === 'calls') return `${plural(countUnchanged(DONE), 'result')} stored`;
  if (plan.options.input?.readAhead === 'blocks') {
    const redone = groupTasks(plan, 'summary', (cause) => plan.makesRun(cause) && cause !== UNFINISHED);
    const again = redone.map(({ count, cause }) => `; ${formatCount(count)} to run again (${cause.summary})`);
    return `${plural(countUnchanged(DONE), 'block')} up to date, if the stream is the same${again.join('')}`;
  }
  const reasons = toRun
    .slice(0, SHOWN_GROUPS)
    .map((group) => `${formatGroup(plan, group, definition)}: ${group.cause.summary}`);
  if (toRun.length > SHOWN_GROUPS) reasons.push('…');
  if (added.count > 0) reasons.push(`${formatLabels(added.first, added.count, definition)}: ${NEW.summary}`);
  const parts = [
    `${formatCount(countTasks(toRun) + added.count)} to run${reasons.length > 0 ? ` (${reasons.join('; ')})` : ''}`,
    `${formatCount(countUnchanged(DONE))} up to date${describeAccepted(plan)}`,
  ];
  const details = kept.slice(0, SHOWN).map(({ cause }) => cause.detail);
  if (kept.length > 0)
    parts.push(`${formatCount(countTasks(kept))} kept though out of date (${formatList(details, kept.length, '; ')})`);
  const failed = countUnchanged(ENDED);
  if (failed > 0) parts.push(`${formatCount(failed)} failed or skipped`);
  const cancelled = countUnchanged(SET_ASIDE);
  if (cancelled > 0) parts.push(`${formatCount(cancelled)} cancelled`);
  if (lookahead?.isWhole === false) parts.push('and more input to come');
  return parts.join(', ');
}

/**
 * The refusal says what has changed and how many finished tasks that touches. There is none if it touches no task and
 * no checkpoint.
 */
export function buildRefusal(
  plan: ContinuationPlan,
  definition: RunDefinition,
  losesCheckpoints: boolean,
): DroverError | undefined {
  const { change, run } = plan.options;
  const needsConsent = (cause: Cause | undefined): cause is Cause => cause !== undefined && cause.kind !== 'due';
  const groups = groupTasks(plan, 'summary', needsConsent);
  // The stored spec is replaced, so a change to it touches the tasks that have dropped out of the input too.
  const count = change === undefined ? countTasks(groups) : plan.causes.filter(needsConsent).length;
  if (count === 0 && !losesCheckpoints) return undefined;
  const details = groups.slice(0, SHOWN_GROUPS).map((group) => {
    if (group.cause === DIFFERENCES.command)
      return `the command, paths or variables of ${formatGroup(plan, group, definition)} changed`;
    if (group.cause.detail === group.cause.summary) return group.cause.summary;
    const shown = [...new Set(group.tasks.map((task) => plan.causes[task]?.detail ?? ''))];
    return formatList(shown, group.count - group.tasks.length + shown.length);
  });
  const what = details.length > 0 ? details : plan.checker.stale.map(({ cause }) => cause.detail);
  const touched = [
    ...(count > 0 ? [plural(count, 'finished task')] : []),
    ...(losesCheckpoints ? ['the checkpoints of unfinished tasks'] : []),
  ];
  const remedy =
    REMEDIES[definition.client === 'script' ? 'script' : definition.start.kind === 'input' ? 'run' : 'resume'];
  return usageError(
    change === undefined
      ? `run ${run.name} is out of date: ${what.join('; ')}`
      : `run ${run.name} was started with another ${change}`,
    `That affects ${touched.join(' and ')}. ${remedy}`,
  );
}

export function missingVariablesError(run: string, names: string[]): DroverError {
  const [they, them] = names.length > 1 ? ['they are', 'them'] : ['it is', 'it'];
  return usageError(
    `run ${run} passes on ${names.map((name) => `$${name}`).join(', ')} with --env, and ${they} not set here`,
    `Export ${them}, and then resume the run or start the dashboard from that shell.`,
  );
}
