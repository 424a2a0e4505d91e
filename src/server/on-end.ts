/** Runs the command of `--on-end`. An event is stored first, so that no later coordinator runs it for the same ending. */

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { finished } from 'node:stream/promises';
import { printable } from '../model/bytes.ts';
import type { Notify } from '../model/context.ts';
import { errorMessage } from '../model/errors.ts';
import { spell } from '../model/option-names.ts';
import { withTimeout } from '../model/timers.ts';
import { SECOND_MS } from '../model/units.ts';
import type { RunState, RunStatus } from '../model/views.ts';
import { requireRun } from '../results/run-names.ts';
import { formatStatus } from '../results/status-text.ts';
import { findEvent, saveEvent } from '../store/events.ts';
import { Store } from '../store/store.ts';

export async function runOnEnd(store: Store, status: RunStatus, notify: Notify): Promise<void> {
  const { id, spec, ending, total, updatedAtMs } = requireRun(store, status.run);
  if (!spec.onEnd) return;
  // Continuing a finished run that has nothing to do is no new ending.
  const key = `on-end ${status.state} ${store.lastAttemptRow} ${ending?.kind === 'finished' ? total : updatedAtMs}`;
  if (findEvent(store, id, key)) return;
  saveEvent(store, id, key, 'onEnd', spell`it ended as ${status.state}, and --on-end was run`);
  await store.syncLog();

  const env = Object.fromEntries(Object.entries(spec.env).filter(([, value]) => value !== null));
  const summary = `${formatStatus({ ...status, chain: null })}\n`;
  const ended = { name: status.run, state: status.state, ...status.tasks, summary };
  const failure = await executeOnEnd(spec.onEnd, ended, notify, { cwd: spec.folder, env });
  if (failure !== undefined) saveEvent(store, id, `${key} failed`, 'onEnd', spell`--on-end failed: ${failure}`);
}

/** The command of `--on-end` is told this about what has ended. */
interface Ended {
  name: string;
  state: RunState;
  done: number;
  failed: number;
  summary: string;
}

/** Gives the reason if the command fails. That and what it prints become notices, since stdout holds only results. */
export async function executeOnEnd(
  command: string,
  { name, state, done, failed, summary }: Ended,
  notify: Notify,
  { cwd, env }: { cwd?: string; env?: object } = {},
): Promise<string | undefined> {
  const own = { DROVER_RUN: name, DROVER_STATE: state, DROVER_DONE: String(done), DROVER_FAILED: String(failed) };
  const child = spawn('bash', ['-o', 'pipefail', '-c', command], { cwd, env: { ...process.env, ...env, ...own } });
  const streams = [child.stdout, child.stderr];
  for (const stream of streams)
    createInterface(stream).on('line', (line) => notify(spell`--on-end: ${printable(line, 1000)}`));
  // The command need not read its summary.
  child.stdin.on('error', () => {}).end(summary);
  const failure = await once(child, 'exit').then(
    ([code, signal]) => (code === 0 ? undefined : signal ? `killed by ${signal}` : `exit code ${code}`),
    errorMessage,
  );
  // A mailer may leave a process behind that keeps these open.
  await withTimeout(Promise.allSettled(streams.map((stream) => finished(stream))), SECOND_MS / 4);
  for (const stream of streams) stream.destroy();
  if (failure !== undefined) notify(spell`--on-end failed: ${failure}`);
  return failure;
}
