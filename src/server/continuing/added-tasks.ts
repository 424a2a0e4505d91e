/** The tasks that came from `drover add` stay in a run whose line is repeated. They follow the line's own inputs. */

import { buildPlaceholderCheck } from '../../inputs/placeholder-check.ts';
import type { Notify } from '../../model/context.ts';
import { catchDroverError, DroverError } from '../../model/errors.ts';
import type { Input, InputBatch } from '../../model/input.ts';
import { findCells } from '../../model/input.ts';
import type { RunId } from '../../model/run.ts';
import type { Template } from '../../model/template.ts';
import { plural } from '../../model/units.ts';
import { Database } from '../../store/engine/database.ts';
import { readAsInput } from '../../store/read/tasks.ts';
import { InputMatcher } from '../../store/write/input-matcher.ts';

const TASKS_PER_BATCH = 1024;

export interface AddedTaskOptions {
  template: Template;
  key: Template | undefined;
  notify: Notify;
}

/** The matcher must have seen each batch before the next is taken. A task that the line itself lists is not listed twice. */
export async function* followWithAddedTasks(
  batches: AsyncIterable<InputBatch>,
  {
    template,
    key,
    notify,
    database,
    run,
    matcher,
  }: AddedTaskOptions & { database: Database; run: RunId; matcher: InputMatcher },
): AsyncGenerator<InputBatch> {
  yield* batches;
  const { shape } = template;
  const check = buildPlaceholderCheck(template, key);
  const fits = (input: Input): boolean =>
    (shape.json || shape.columns.every((name) => findCells(input, shape, name).length > 0)) &&
    !(catchDroverError(() => check(input, () => '')) instanceof DroverError);
  const tasks = matcher.listUnmatchedAdded();
  let unfitCount = 0;
  for (let first = 0; first < tasks.length; first += TASKS_PER_BATCH) {
    const all = readAsInput(database, run, tasks.slice(first, first + TASKS_PER_BATCH));
    const fitting = all.filter(({ input }) => fits(input));
    const kept = fitting.filter(({ input }) => !matcher.isRepeat(input));
    unfitCount += all.length - fitting.length;
    if (kept.length > 0)
      yield { inputs: kept.map(({ input }) => input), taskOptions: kept.map(({ taskOptions }) => taskOptions) };
  }
  if (unfitCount > 0)
    notify(
      `the input has columns that are lacking in ${plural(unfitCount, 'task')} from "drover add"; those stay stored, but drop out of the run`,
    );
}
