/** This module puts a plan into words: the line with which a continued run begins, and the refusal to continue. */

import { printable } from '../../model/bytes.ts';
import { type DroverError, usageError } from '../../model/errors.ts';
import { type Input, inputToWords, isNumber } from '../../model/input.ts';
import { render } from '../../model/template.ts';
import { formatCount, plural } from '../../model/units.ts';
import { readStoredTasks } from '../../store/read/continuation.ts';
import type { RunDefinition } from '../run-definition.ts';
import { type Cause, NEW } from './causes.ts';
import { type ContinuationPlan, DONE, ENDED } from './plan.ts';

const SHOWN = 3;
const SHOWN_GROUPS = 5;

const REMEDIES = {
  run: 'Add --update to run what it touches again, --keep-done to keep the results, or --restart to run everything again; or give another --name.',
  resume:
    'Add --update to run what it touches again, or --keep-done to keep the results; --failed keeps them too. To run everything again, repeat the "drover run" line with --restart.',
  script:
    'Pass update: true to run what it touches again, keepDone: true to keep the results, or restart: true to run everything again; or give another name.',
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

function listOf(shown: string[], count: number, separator = ', '): string {
  return shown.join(separator) + (count > shown.length ? ` and ${formatCount(count - shown.length)} more` : '');
}

interface Group {
  count: number;
  tasks: number[];
}

/** The listed tasks that have a cause of the wanted kind, by the words that `keyOf` gives it. */
function groupsOf(plan: ContinuationPlan, keyOf: (cause: Cause, task: number) => string | false): Map<string, Group> {
  const groups = new Map<string, Group>();
  for (const [task, cause] of plan.causes.entries()) {
    const key = cause && plan.statuses[task] ? keyOf(cause, task) : false;
    if (key === false) continue;
    const group = groups.get(key) ?? { count: 0, tasks: [] };
    if (group.count++ < SHOWN) group.tasks.push(task);
    groups.set(key, group);
  }
  return groups;
}

const totalOf = (groups: Map<string, Group>): number => [...groups.values()].reduce((sum, { count }) => sum + count, 0);

function labelsOf(
  { options: { database, run } }: ContinuationPlan,
  { count, tasks }: Group,
  definition: RunDefinition,
): string {
  return listOf(
    readStoredTasks(database, run.id, tasks).map(({ input }) => formatTaskLabel(input, definition)),
    count,
  );
}

/** As in "2 to run (S3: input changed), 6 up to date". */
export function summarizePlan(plan: ContinuationPlan, definition: RunDefinition): string {
  const { added, statuses: standing, causes, lookahead } = plan;
  const running = groupsOf(plan, (cause) => plan.makesRun(cause) && cause.summary);
  const kept = groupsOf(plan, (cause) => !plan.makesRun(cause) && cause.detail);
  const unchanged = (state: number): number =>
    standing.reduce((sum, own, task) => sum + Number(own === state && !causes[task]), 0);
  const reasons = [...running]
    .slice(0, SHOWN_GROUPS)
    .map(([gist, group]) => `${labelsOf(plan, group, definition)}: ${gist}`);
  if (running.size > SHOWN_GROUPS) reasons.push('…');
  if (added.count > 0)
    reasons.push(
      `${listOf(
        added.first.map(({ input }) => formatTaskLabel(input, definition)),
        added.count,
      )}: ${NEW.summary}`,
    );
  const failed = unchanged(ENDED);
  return [
    `${formatCount(totalOf(running) + added.count)} to run${reasons.length > 0 ? ` (${reasons.join('; ')})` : ''}`,
    `${formatCount(unchanged(DONE))} up to date`,
    ...(kept.size > 0
      ? [
          `${formatCount(totalOf(kept))} kept though out of date (${listOf([...kept.keys()].slice(0, SHOWN), kept.size, '; ')})`,
        ]
      : []),
    ...(failed > 0 ? [`${formatCount(failed)} failed or skipped`] : []),
    ...(lookahead?.isWhole === false ? ['and more input to come'] : []),
  ].join(', ');
}

/** It says what has changed and how many finished tasks that touches. Undefined if it touches none and no checkpoint. */
export function buildRefusal(
  plan: ContinuationPlan,
  definition: RunDefinition,
  losesCheckpoints: boolean,
): DroverError | undefined {
  const { change, run } = plan.options;
  const isUndecided = (cause: Cause | undefined): cause is Cause => cause !== undefined && cause.kind !== 'due';
  const groups = groupsOf(plan, (cause) => isUndecided(cause) && cause.summary);
  // The stored description is replaced, so a change to it touches the tasks that are no longer listed too.
  const count = change === undefined ? totalOf(groups) : plan.causes.filter(isUndecided).length;
  if (count === 0 && !losesCheckpoints) return undefined;
  const details = [...groups].slice(0, SHOWN_GROUPS).map(([gist, group]) => {
    const words = [...new Set(group.tasks.map((task) => plan.causes[task]?.detail ?? ''))];
    if (words[0] === gist) return gist;
    return gist === 'command changed'
      ? `the command or variables of ${labelsOf(plan, group, definition)} changed`
      : listOf(words, group.count - group.tasks.length + words.length);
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
    `That touches ${touched.join(' and ')}. ${remedy}`,
  );
}

export function missingVariablesError(run: string, names: string[]): DroverError {
  const [they, them] = names.length > 1 ? ['they are', 'them'] : ['it is', 'it'];
  return usageError(
    `run ${run} passes on ${names.map((name) => `$${name}`).join(', ')} with --env, and ${they} not set here`,
    `Export ${them}, and then resume the run or start the dashboard from that shell.`,
  );
}
