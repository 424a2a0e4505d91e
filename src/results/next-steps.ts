/** Why a run has stopped, and what the user can do next. The closing summary, `status` and `explain` all say this. */
import { shellWord } from '../model/quote.ts';
import type { RunStatus } from '../model/views.ts';

export function findStopCause({ state, ending }: RunStatus): string | undefined {
  if (state === 'running' || state === 'done') return undefined;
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
  } else if (!status.inputComplete) {
    steps.push('The input was cut off before its end, so the run is not complete.');
    steps.push(`To go on, repeat the "drover run" line, input and all, ${withName}`);
  } else if (tasks.waiting + tasks.cancelled > 0 || merge?.state === 'pending') {
    add('To go on', pool && !ending ? `serve --pool ${shellWord(pool)}` : `resume ${name}`);
  }
  if (merge?.state === 'failed') add('To merge again', `resume ${name} [--reduce COMMAND]`);
  if (tasks.failed + tasks.skipped > 0) {
    add('To see the failures', `results ${name} --failed`);
    add('To rerun them', `resume ${name} --failed`);
  }
  if (status.pilots.some(({ batch }) => batch)) add('To remove its pilots', `cancel ${name}`);
  return steps;
}
