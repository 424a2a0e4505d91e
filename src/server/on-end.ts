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
import type { RunStatus } from '../model/views.ts';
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

  const env = {
    ...process.env,
    ...Object.fromEntries(Object.entries(spec.env).filter(([, value]) => value !== null)),
    DROVER_RUN: status.run,
    DROVER_STATE: status.state,
    DROVER_DONE: String(status.tasks.done),
    DROVER_FAILED: String(status.tasks.failed),
  };
  const summary = `${formatStatus({ ...status, chain: null })}\n`;
  const failure = await execute(spec.onEnd, spec.folder, env, summary, notify);
  if (failure === undefined) return;
  notify(spell`--on-end failed: ${failure}`);
  saveEvent(store, id, `${key} failed`, 'onEnd', spell`--on-end failed: ${failure}`);
}

/** Gives the reason if the command fails. What it prints becomes notices, since stdout holds only results. */
async function execute(
  command: string,
  cwd: string,
  env: NodeJS.ProcessEnv,
  input: string,
  notify: Notify,
): Promise<string | undefined> {
  const child = spawn('bash', ['-o', 'pipefail', '-c', command], { cwd, env });
  const streams = [child.stdout, child.stderr];
  for (const stream of streams)
    createInterface(stream).on('line', (line) => notify(spell`--on-end: ${printable(line, 1000)}`));
  // The command need not read its summary.
  child.stdin.on('error', () => {}).end(input);
  try {
    const [code, signal] = await once(child, 'exit');
    // A mailer may leave a process behind that keeps these open.
    await withTimeout(Promise.allSettled(streams.map((stream) => finished(stream))), SECOND_MS / 4);
    return code === 0 ? undefined : signal ? `killed by ${signal}` : `exit code ${code}`;
  } catch (error) {
    return errorMessage(error);
  } finally {
    for (const stream of streams) stream.destroy();
  }
}
