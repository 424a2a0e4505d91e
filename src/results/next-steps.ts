/** Why a run has stopped, and what the user can do next. The closing summary, `status` and `explain` all say this. */

import { shellWord } from '../model/quote.ts';
import { plural } from '../model/units.ts';
import type { RunStatus } from '../model/views.ts';
import { isUnderWay } from '../model/views.ts';

export function findStopCause(status: RunStatus): string | undefined {
  const { state, ending } = status;
  if (isUnderWay(status) || state === 'done' || state === 'paused') return undefined;
  if (ending === null && state === 'interrupted') return 'its coordinator was killed or could not go on';
  return ending?.message;
}

/** By default each step ends in its bare command, which is easy to copy from a terminal. */
export function nextSteps(status: RunStatus, formatCommand = (command: string): string => command): string[] {
  const { state, tasks, ending, pool, merge, restart } = status;
  if (state === 'running') return [];
  if (restart === 'undone') return ['No task ran, so the run is as it was before --restart, with all its results.'];
  const name = shellWord(status.run);
  const steps: string[] = [];
  const add = (purpose: string, words: string): void =>
    void steps.push(`${purpose}: ${formatCommand(`drover ${words}`)}`);
  if (isUnderWay(status)) {
    add('To go on', `resume ${name}`);
    return steps;
  }
  if (status.needsScript) {
    if (tasks.failed > 0) add('To see the failures', `results ${name} --failed`);
    if (!status.inputComplete || tasks.done < tasks.total)
      steps.push('To go on, run its script again. Finished calls are kept.');
    return steps;
  }
  const withName = `with --name ${name}. Finished tasks are kept.`;
  if (restart) add('The results from before --restart stay until a task succeeds', `results ${name}`);
  if (ending?.kind === 'badInput') {
    steps.push(`To go on, mend the input and repeat the "drover run" line ${withName}`);
  } else if (ending?.needsOptions) {
    steps.push(`To go on, add that option and repeat the "drover run" line with --name ${name}.`);
  } else if (!status.inputComplete) {
    steps.push('The input was cut off before its end, so the run is not complete.');
    steps.push(`To go on, repeat the "drover run" line, input and all, ${withName}`);
  } else if (status.open > 0 || merge?.state === 'pending') {
    add('To go on', pool && !ending && state !== 'paused' ? `serve --pool ${shellWord(pool)}` : `resume ${name}`);
  }
  if (merge?.state === 'failed') add('To merge again', `resume ${name} [--reduce COMMAND]`);
  const chosen = tasks.cancelled + tasks.waiting - status.open;
  if (chosen > 0) add('To run the cancelled tasks after all', `redo ${name} --state cancelled`);
  if (tasks.failed > 0 || (tasks.skipped > 0 && chosen === 0)) {
    add('To see the failures', `results ${name} --failed`);
    add('To rerun them', `resume ${name} --failed`);
  }
  if (status.outdated)
    add(`To replace the ${plural(status.outdated, 'result')} kept from before a change`, `redo ${name} --outdated`);
  if (status.pilots.some(({ batch }) => batch)) add('To remove its pilots', `cancel ${name}`);
  return steps;
}
