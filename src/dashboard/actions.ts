/** What can be done to a run from the page. Each does what its command does, and gives what the user should be told. */

import { cancelRun } from '../admin/cancel.ts';
import { formatRedoCommand, resumeInBackground } from '../client/background-resume.ts';
import { RemotePool } from '../client/remote-pool.ts';
import { type SteeringRequest, steerIfLive, steerPool, steerRun } from '../client/steer.ts';
import type { Choice } from '../model/choice.ts';
import type { Context } from '../model/context.ts';
import { usageError } from '../model/errors.ts';
import { withTimeout } from '../model/timers.ts';
import { plural, SECOND_MS } from '../model/units.ts';
import { toSentence } from '../monitor/explanation.ts';
import type { RunMonitor } from '../monitor/run-monitor.ts';
import { readRunStatus } from '../results/status.ts';
import type { SteeringReply } from '../server/steering/steering.ts';

/** Linux takes no argument of over 128 KiB. */
const TASKS_PER_ARGUMENT = 10_000;
/** A reply brings its own notices, and a change is made even if the page has been closed. */
const CONTEXT: Context = { notify: () => {}, signal: new AbortController().signal };

const describeReply = ({ message, notices }: SteeringReply): string => [message, ...notices].map(toSentence).join('\n');

export async function cancel(run: string): Promise<string> {
  const hadPilots = readRunStatus(run).pilots.length > 0;
  const { state, pilots } = await cancelRun(run, CONTEXT);
  if (pilots.length > 0) return `It is stopped, but ${plural(pilots.length, 'pilot')} could not be removed.`;
  if (state === 'cancelled') return 'The run is cancelled. Its results are kept.';
  return hadPilots ? 'The run had ended, and its pilots are removed.' : 'The run had already ended.';
}

export async function pause(run: string): Promise<string> {
  return describeReply(await steerRun(run, { kind: 'pause' }, CONTEXT));
}

export async function setWorkers(run: string, workers: string): Promise<string> {
  const { pool } = readRunStatus(run);
  if (pool === null) return describeReply(await steerRun(run, { kind: 'set', options: { workers } }, CONTEXT));
  const reply = await steerPool(pool, { workers }, CONTEXT);
  return describeReply({ ...reply, message: `${reply.message} for pool ${pool}` });
}

export async function resume(run: string): Promise<string> {
  return (await steerOrStart(run, { kind: 'resume' }, ['resume'])) ?? 'The run has been resumed.';
}

export async function rerunFailures(run: string): Promise<string> {
  const choice: Choice = { tasks: [], where: [], states: ['failed', 'skipped'] };
  const message = await steerOrStart(run, { kind: 'redo', choice }, ['resume', '--failed']);
  return message ?? 'The failed tasks have been started again.';
}

export const chooseTask = (task: number): Choice => ({ tasks: [String(task)], where: [], states: [] });

/** The choice names the state too, so that it leaves alone a task that has been redone meanwhile. */
export async function chooseFailures(monitor: RunMonitor, failure: string): Promise<Choice> {
  const numbers = await monitor.failedTasks(failure);
  if (numbers.length === 0) throw usageError('no task is in that group of failures any more');
  const tasks = Array.from({ length: Math.ceil(numbers.length / TASKS_PER_ARGUMENT) }, (_, at) =>
    numbers.slice(at * TASKS_PER_ARGUMENT, (at + 1) * TASKS_PER_ARGUMENT).join(),
  );
  return { tasks, where: [], states: ['failed'] };
}

export async function cancelTasks(run: string, choice: Choice): Promise<string> {
  return describeReply(await steerRun(run, { kind: 'cancel', choice }, CONTEXT));
}

export async function redoTasks(run: string, choice: Choice): Promise<string> {
  return (
    (await steerOrStart(run, { kind: 'redo', choice }, formatRedoCommand(choice))) ?? 'The run has been started again.'
  );
}

/**
 * A live run takes the request, and its reply is given. Any other is started by the command with these words, in a process
 * of its own, so that it outlasts the dashboard.
 */
async function steerOrStart(run: string, request: SteeringRequest, words: string[]): Promise<string | undefined> {
  const reply = await steerIfLive(run, request, CONTEXT);
  if (reply)
    return `${describeReply(reply)}${reply.isLive ? '' : ' The run has stopped meanwhile, and must be resumed.'}`;
  await resumeInBackground(run, words, CONTEXT.notify);
  return undefined;
}

export async function drain(run: string, worker: string): Promise<string> {
  const pool = await RemotePool.connect({ run });
  // Closing the link does not undo the draining.
  await withTimeout(pool.drain(worker), SECOND_MS / 2).finally(() => pool.close());
  return `Worker ${worker} takes no more tasks, and goes when it has finished those it is running.`;
}
