/** What a script can do to any stored run, live or not. The library and the client protocol share it. */

import { formatRedoCommand, resumeInBackground } from '../client/background-resume.ts';
import { type SteeringRequest, steerIfLive, steerRun } from '../client/steer.ts';
import type { Choice } from '../model/choice.ts';
import { isEveryTask } from '../model/choice.ts';
import type { Context } from '../model/context.ts';
import { usageError } from '../model/errors.ts';
import { isAttended, type RunStatus } from '../model/views.ts';
import { reviewChain } from '../results/chain-jobs.ts';
import { requireRun } from '../results/run-names.ts';
import { readRunStatus, watchRun, withRunStore } from '../results/status.ts';
import { formatStatusLine } from '../results/status-text.ts';
import { type ListedTask, listTasks } from '../results/task-list.ts';
import type { SteeringReply } from '../server/steering/steering.ts';
import { cancelRun } from './cancel.ts';

export type RunChange = Pick<SteeringReply, 'message' | 'isLive'>;

export async function readStatus(name: string): Promise<RunStatus> {
  await reviewChain(name);
  return readRunStatus(name);
}

export function readTasks(name: string, choice: Choice, { notify }: Context): ListedTask[] {
  return withRunStore(name, (store) => [...listTasks(store, requireRun(store, name), choice, notify)].flat());
}

export async function changeRun(name: string, request: SteeringRequest, context: Context): Promise<RunChange> {
  const { message, isLive } = await steerRun(name, request, context);
  return { message, isLive };
}

/** Resumes a run, or redoes the chosen tasks. A run that is not live is started in the background. */
export async function continueRun(name: string, redo: Choice | undefined, context: Context): Promise<RunChange> {
  if (redo && isEveryTask(redo))
    throw usageError('redo needs to be told which tasks', 'Choose them with task, where, failed or state.');
  const reply = await steerIfLive(name, redo ? { kind: 'redo', choice: redo } : { kind: 'resume' }, context);
  if (reply) return { message: reply.message, isLive: reply.isLive };
  await resumeInBackground(name, redo ? formatRedoCommand(redo) : ['resume'], context.notify);
  return { message: 'started in the background', isLive: true };
}

/** Without a choice, the whole run is cancelled. */
export async function cancelChosen(name: string, choice: Choice | undefined, context: Context): Promise<RunChange> {
  if (choice) return changeRun(name, { kind: 'cancel', choice }, context);
  const status = await cancelRun(name, context);
  return { message: formatStatusLine(status), isLive: isAttended(status) };
}

/** Gives the run's status once no coordinator is at work or yet to come. */
export async function waitForRun(name: string, signal: AbortSignal | undefined): Promise<RunStatus> {
  let last = readRunStatus(name);
  for await (last of watchRun(name, signal));
  return last;
}
