/** How a run or a task stands, in sentences. Why it waits is the scheduler's to say. */
import { printable } from '../model/bytes.ts';
import { shellWord } from '../model/quote.ts';
import { formatCount, formatDuration, formatSeconds, plural, SECOND_MS } from '../model/units.ts';
import type { RunStatus, TaskRow } from '../model/views.ts';

interface Word {
  /** The scheduler's, if its coordinator has answered. */
  explanation: string[] | undefined;
  /** Why it has not. */
  trouble: string | undefined;
}

const sentence = (text: string): string => `${text.charAt(0).toUpperCase()}${text.slice(1)}`.replace(/(?<![.?])$/, '.');

function unanswered({ coordinator, waitingFor, updatedAt }: RunStatus, trouble: string | undefined): string[] {
  const agoMs = Math.max(SECOND_MS, Date.now() - Date.parse(updatedAt));
  return [
    `Its coordinator, pid ${coordinator?.pid} on ${coordinator?.host}, cannot be reached from here: ${trouble}. It may be suspended, or on another host.`,
    `Its totals last changed ${formatDuration(agoMs)} ago${waitingFor ? `, and was then waiting for ${waitingFor}` : ''}.`,
  ];
}

function stopped({ run, state, ending, tasks, inputComplete, pilots, pool, merge }: RunStatus): string[] {
  const name = shellWord(run);
  if (state === 'done' || (state === 'failed' && ending?.kind !== 'halted')) return [];
  const cause =
    ending?.message ??
    (state === 'cancelled'
      ? 'it was cancelled'
      : ending
        ? 'it was interrupted'
        : 'its coordinator was killed or could not go on');
  const left = pilots.filter(({ batch }) => batch).length;
  const open = tasks.waiting + tasks.cancelled;
  const cure = !inputComplete
    ? `Its input was cut off, so repeat the "drover run" line with --name ${name}.`
    : `"${pool && !ending ? `drover serve --pool ${shellWord(pool)}` : `drover resume ${name}`}" goes on with ${open === 0 && merge ? 'the merge' : plural(open, 'task')}.`;
  return [
    `Nothing runs, because ${printable(cause.trim().replaceAll('\n', ' '), 600)}`.replace(/\.?$/, '.'),
    ...(ending?.kind === 'halted' && inputComplete && open === 0 && !merge ? [] : [cure]),
    ...(left > 0
      ? [
          `${plural(left, 'pilot')} may still be queued or running; "drover cancel ${name}" removes ${left === 1 ? 'it' : 'them'}.`,
        ]
      : []),
  ];
}

export function explainRun(status: RunStatus, { explanation, trouble }: Word): string[] {
  const { state, tasks, merge } = status;
  if (state !== 'running') return stopped(status);
  if (!explanation) return unanswered(status, trouble);
  const isMerging = merge && tasks.running + tasks.waiting === 0 && status.inputComplete;
  const running =
    tasks.running === 0
      ? 'No task is running.'
      : `${formatCount(tasks.running)} ${tasks.running === 1 ? 'task is' : 'tasks are'} running.`;
  const lead = isMerging ? 'Its tasks have ended, and their results are being merged.' : running;
  return [lead, ...(explanation.length > 0 || isMerging ? explanation : ['No other is waiting.'])];
}

export function explainTask(
  status: RunStatus,
  { state, attempts, seconds, worker, error }: TaskRow,
  { explanation, trouble }: Word,
): string[] {
  const tries = attempts > 1 ? `, at attempt ${attempts}` : '';
  if (state === 'done') return [`It is done: it took ${formatSeconds(seconds ?? 0)} on ${worker}${tries}.`];
  const cure = `"drover resume ${shellWord(status.run)} --failed" runs it again.`;
  if (state === 'failed') return [sentence(`it failed${worker ? ` on ${worker}` : ''}${tries}: ${error}`), cure];
  if (state === 'skipped') return [sentence(`it was skipped: ${error}`), cure];
  const why = status.state === 'running' ? (explanation ?? unanswered(status, trouble)) : stopped(status);
  return error === null ? why : [...why, sentence(`its last attempt failed: ${error}`)];
}
