/** Ends runs and pools from outside: through their coordinator if it lives, and else by taking over their store. */

import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { noChanges } from '../model/change.ts';
import type { Context } from '../model/context.ts';
import { DroverError } from '../model/errors.ts';
import type { Ending } from '../model/run.ts';
import { formatDuration, MINUTE_MS, SECOND_MS } from '../model/units.ts';
import type { RunStatus } from '../model/views.ts';
import { ChainJobs } from '../results/chain-jobs.ts';
import { resolveRunName } from '../results/run-names.ts';
import { buildRunStatus, readRunStatus, watchRun } from '../results/status.ts';
import type { RunHost } from '../server/client-connection.ts';
import { runOnEnd } from '../server/on-end.ts';
import { openPoolServer, type PoolConfig, type SiteChoice } from '../server/pool-server.ts';
import { stoppingError } from '../server/standing-pool.ts';
import { Chain } from '../store/chain.ts';
import { toStoreError } from '../store/engine/database.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { cancelRequestFile, findDatabase, folderOfPool, folderOfRun, removeStore } from '../store/layout.ts';
import { findRun } from '../store/read/runs.ts';
import type { Store } from '../store/store.ts';
import { nowMs } from '../system/clock.ts';
import { unlessMissing } from '../system/files.ts';

const NOTIFY_AFTER_MS = 10 * SECOND_MS;
const GIVE_UP_AFTER_MS = 2 * MINUTE_MS;
const SCRIPT_EXIT_MS = 10 * SECOND_MS;

/** Ends a run and its pilots, whether its coordinator is live or dead. Its results stay, and it can be resumed. */
export async function cancelRun(typed: string | undefined, context: Context): Promise<RunStatus> {
  const name = resolveRunName(typed);
  const chain = Chain.findActive(folderOfRun(name));
  chain?.end();
  const status = (await requestCancel(name, context)) ?? readRunStatus(name);
  const failure =
    chain &&
    (await new ChainJobs(name, chain).cancel(chain.listJobs().filter(({ marks }) => !marks.includes('started'))));
  if (failure) context.notify(failure);
  if (status.coordinator) return status;
  try {
    await endStoredRun(status, { kind: 'cancelled' }, context);
  } catch (error) {
    // A job of the chain has taken the store just now.
    if (chain && error instanceof DroverError && error.code === 'LIVE') return cancelRun(name, context);
    throw error;
  }
  return readRunStatus(name);
}

/** Gives an unfinished run that has no coordinator its ending, ends its pilots, and runs `--on-end` if that is still due. */
export async function endStoredRun(
  status: RunStatus,
  ending: Ending,
  context: Context & Pick<PoolConfig, 'leaseMs'>,
): Promise<void> {
  const { run: name, state, pilots } = status;
  const isUnfinished = ['running', 'paused', 'interrupted'].includes(state);
  if (!isUnfinished && pilots.length === 0) return;
  const prepare = (store: Store): void => {
    const run = findRun(store, name);
    if (!run || !isUnfinished) return;
    store.commit(undefined, [[store.openRun(name, run.spec), { ...noChanges(), endings: [{ run: run.id, ending }] }]]);
  };
  const conclude = (store: Store): Promise<void> =>
    runOnEnd(store, buildRunStatus(store, name, undefined), context.notify);
  const reason = ending.kind === 'cancelled' ? 'the run was cancelled' : 'the run was stopped';
  await endPilots({ ...context, folder: folderOfRun(name) }, reason, { prepare, conclude });
}

/** Ends the pilots of a store that has no coordinator, with a pool that has no site and no run. Returns true if all are gone. */
async function endPilots(
  config: Omit<PoolConfig, 'isShared' | 'chooseSites'>,
  reason: string,
  {
    prepare,
    conclude,
    host,
  }: { prepare?: (store: Store) => void; conclude?: (store: Store) => Promise<void>; host?: RunHost } = {},
): Promise<boolean> {
  const chooseSites = (store: Store): SiteChoice => {
    store.dismissPilots(reason);
    prepare?.(store);
    return { where: store.settings.where, only: [], workdir: store.folder };
  };
  const pool = await openPoolServer({ ...config, isShared: false, chooseSites });
  try {
    await pool.start().serve(host).served;
    await conclude?.(pool.store);
  } finally {
    await pool.close();
  }
  return !pool.hasLeftPilots;
}

/** Ends the pilots of a standing pool that has crashed. Returns false if there is no such pool. */
export async function stopDeadPool(name: string, context: Context): Promise<boolean> {
  const folder = folderOfPool(name);
  if (name.includes('/') || !findDatabase(folder) || findLiveOwner(folder)) return false;
  // A client that comes meanwhile finds the pool live.
  const host = { openRun: () => Promise.reject(stoppingError(name)), release() {}, stop() {} };
  await endPilots({ ...context, folder, forgetful: true }, 'the pool was stopped', { host });
  return true;
}

/** Ends the pilots of a pool whose script has ended and, if they are all gone, removes it. */
export async function removeAbandonedPool(folder: string, context: Context): Promise<boolean> {
  // The script's pipes close a moment before it is gone.
  for (const sinceMs = nowMs(); findLiveOwner(folder) && nowMs() < sinceMs + SCRIPT_EXIT_MS; ) await sleep(20);
  if (!findDatabase(folder)) {
    // The script died as it made the pool. Without a database, only its name shows that a folder is one.
    const isPool = /\/pools\/[\da-f-]{36}$/.test(folder);
    if (isPool) unlessMissing(() => removeStore(folder));
    return isPool;
  }
  const isClear = await endPilots({ ...context, folder }, 'its script had ended');
  if (isClear) removeStore(folder);
  return isClear;
}

/** A file carries the request, so that it works from any host that sees the store. */
async function requestCancel(name: string, { notify, signal }: Context): Promise<RunStatus | undefined> {
  const folder = folderOfRun(name);
  const owner = findLiveOwner(folder);
  if (!owner) return undefined;
  try {
    writeFileSync(cancelRequestFile(folder, owner.epoch), '');
  } catch (error) {
    throw toStoreError(folder, error);
  }
  const coordinator = `the coordinator (pid ${owner.pid} on ${owner.host})`;
  const sinceMs = nowMs();
  let hasNotified = false;
  for await (const status of watchRun(name, signal)) {
    const waitedMs = nowMs() - sinceMs;
    // A coordinator may stay on for long after its work, if nobody reads its output.
    if (!status.coordinator || (status.ending && status.pilots.length === 0 && waitedMs > 2 * SECOND_MS)) return status;
    if (waitedMs > NOTIFY_AFTER_MS && !hasNotified) notify(`waiting for ${coordinator} to stop the run`);
    hasNotified = waitedMs > NOTIFY_AFTER_MS;
    if (waitedMs < GIVE_UP_AFTER_MS) continue;
    throw new DroverError('SITE', `${coordinator} has not stopped the run in ${formatDuration(GIVE_UP_AFTER_MS)}`, {
      hint: 'If it is suspended, continue it or kill it, and cancel again.',
    });
  }
  return undefined;
}
