/** What can be done to a run from the page. Each does what its command does, and gives what the user should be told. */
import { execFile } from 'node:child_process';
import { cancelRun } from '../admin/cancel.ts';
import { RemotePool } from '../client/remote-pool.ts';
import { usageError } from '../model/errors.ts';
import { withTimeout } from '../model/timers.ts';
import { plural, SECOND_MS } from '../model/units.ts';
import { readRunStatus } from '../results/status.ts';

export async function cancel(run: string): Promise<string> {
  const hadPilots = readRunStatus(run).pilots.length > 0;
  const { state, pilots } = await cancelRun(run, { notify: () => {}, signal: new AbortController().signal });
  if (pilots.length > 0) return `It is stopped, but ${plural(pilots.length, 'pilot')} could not be removed.`;
  if (state === 'cancelled') return 'The run is cancelled. Its results are kept.';
  return hadPilots ? 'The run had ended, and its pilots are removed.' : 'The run had already ended.';
}

/** The run is resumed in a process of its own, so that it outlasts the dashboard. */
export function resume(run: string, failedToo: boolean): Promise<string> {
  if (readRunStatus(run).coordinator)
    throw usageError(`run ${run} is still live`, 'Wait for it to end, or cancel it first.');
  const args = [process.argv[1] ?? '', 'resume', '--detach', ...(failedToo ? ['--failed'] : []), '--', run];
  return new Promise((resolve, reject) => {
    execFile(process.execPath, args, (error, _stdout, stderr) => {
      if (error) reject(usageError(stderr.replace(/^drover: /gm, '').trim() || error.message));
      else resolve(failedToo ? 'The failed tasks have been started again.' : 'The run has been resumed.');
    });
  });
}

export async function drain(run: string, worker: string): Promise<string> {
  const pool = await RemotePool.connect({ run });
  // Closing the link does not undo the draining.
  await withTimeout(pool.drain(worker), SECOND_MS / 2).finally(() => pool.close());
  return `Worker ${worker} takes no more tasks, and goes when it has finished those it is running.`;
}
