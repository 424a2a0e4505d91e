/** How a run or a task stands, in sentences. The reasons for a wait come from the scheduler. */

import { CANCELLED } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import { shellWord } from '../model/quote.ts';
import { formatCount, formatDuration, formatSeconds, SECOND_MS } from '../model/units.ts';
import type { RunStatus, TaskRow } from '../model/views.ts';
import { isUnderWay } from '../model/views.ts';
import { findStopCause, nextSteps } from '../results/next-steps.ts';
import type { Observation } from './observation.ts';

export const toSentence = (text: string): string =>
  `${text.charAt(0).toUpperCase()}${text.slice(1)}`.replace(/(?<![.?])$/, '.');

function explainNoAnswer({ status, noAnswerReason }: Observation): string[] {
  const { coordinator, waitingFor, updatedAt } = status;
  if (!coordinator) return [status.state === 'paused' ? 'It is paused.' : `It is waiting for ${waitingFor}.`];
  const agoMs = Math.max(SECOND_MS, Date.now() - Date.parse(updatedAt));
  return [
    `Its coordinator, pid ${coordinator?.pid} on ${coordinator?.host}, cannot be reached from here: ${noAnswerReason}. It may be suspended, or on another host.`,
    `Its totals last changed ${formatDuration(agoMs)} ago${waitingFor ? `, and was then waiting for ${waitingFor}` : ''}.`,
  ];
}

function explainStop(status: RunStatus): string[] {
  const { state, ending } = status;
  if (
    state === 'done' ||
    (state === 'failed' && ending?.kind !== 'halted') ||
    (state === 'cancelled' && status.open === 0)
  )
    return [];
  const cause = findStopCause(status) ?? `it was ${state}`;
  // A line that begins with a capital is the hint, which is a sentence of its own.
  const sentences = cause.trim().replace(/(?<=[\w)"])\n(?=[A-Z])/g, '. ');
  return [
    toSentence(`nothing runs, because ${printable(sentences.replaceAll('\n', ' '), 600)}`),
    ...nextSteps(status, (command) => `"${command}".`),
  ];
}

export function explainRun(seen: Observation): string[] {
  const { status, answer: { explanation } = {} } = seen;
  const { tasks, merge } = status;
  if (!isUnderWay(status)) return explainStop(status);
  if (!explanation) return explainNoAnswer(seen);
  const isMerging = merge && tasks.running + tasks.waiting === 0 && status.inputComplete;
  const running =
    tasks.running === 0
      ? 'No task is running.'
      : `${formatCount(tasks.running)} ${tasks.running === 1 ? 'task is' : 'tasks are'} running.`;
  const lead = isMerging ? 'Its tasks have ended, and their results are being merged.' : running;
  return [lead, ...(explanation.length > 0 || isMerging ? explanation : ['No other is waiting.'])];
}

export function explainTask(seen: Observation, { task, state, attempts, seconds, worker, error }: TaskRow): string[] {
  const { status, answer } = seen;
  const tries = attempts > 1 ? `, at attempt ${attempts}` : '';
  if (state === 'done') return [`It is done: it took ${formatSeconds(seconds ?? 0)} on ${worker}${tries}.`];
  const rerun = status.needsScript
    ? 'It runs again when its script does.'
    : `"drover resume ${shellWord(status.run)} --failed" runs it again.`;
  if (state === 'failed') return [toSentence(`it failed${worker ? ` on ${worker}` : ''}${tries}: ${error}`), rerun];
  if (state === 'skipped') return [toSentence(`it was skipped: ${error}`), rerun];
  if (state === 'cancelled' && error === CANCELLED)
    return ['It was cancelled.', `"drover redo ${shellWord(status.run)} --task ${task}" runs it again.`];
  const why = isUnderWay(status) ? (answer?.explanation ?? explainNoAnswer(seen)) : explainStop(status);
  return error === null ? why : [...why, toSentence(`its last attempt failed: ${error}`)];
}
