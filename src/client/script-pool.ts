/** A script can open a pool of its own, or join a standing pool. */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import type { Notify } from '../model/context.ts';
import { DroverError } from '../model/errors.ts';
import { useConfig } from '../options/config.ts';
import { type GivenOptions, parseSiteOptions } from '../options/parse.ts';
import type { PoolHandle } from '../server/handles.ts';
import { openPoolServer } from '../server/pool-server.ts';
import { prepareSites } from '../server/sites.ts';
import { scriptPoolsFolder, writeRunOrigin } from '../store/layout.ts';
import { startThreadPool } from '../system/limits.ts';
import { guardPool } from './pool-guard.ts';
import { RemotePool } from './remote-pool.ts';

export interface ScriptPool {
  handle: PoolHandle;
  /** This says why the pool can take no more runs, once that is so. */
  failure?: unknown;
  /** Lets the runners exit, and rejects if one of them may have left a file incomplete. */
  close(): Promise<void>;
}

function checkExit(failure: string | undefined): void {
  if (failure !== undefined) throw new DroverError('OUTPUT', failure);
}

/** Resolves once the workers that start at once have joined, and rejects if they cannot. */
export async function openScriptPool(siteOptions: GivenOptions, notify: Notify): Promise<ScriptPool> {
  const given = parseSiteOptions(siteOptions);
  startThreadPool();
  useConfig(given.config);
  const where = await prepareSites({ ...given, warm: given.idleTimeoutMs === undefined }, '.', notify);
  const folder = join(scriptPoolsFolder(), randomUUID());
  const callOffGuard = guardPool(folder);
  const config = { folder, notify, signal: new AbortController().signal, disposable: true, isShared: true };
  const server = await openPoolServer({ ...config, chooseSites: () => ({ where, workdir: process.cwd() }) }).catch(
    (error: unknown) => {
      callOffGuard();
      throw error;
    },
  );
  const pool: ScriptPool = {
    handle: server,
    async close() {
      await server.close();
      if (!server.hasLeftPilots) callOffGuard();
      checkExit(server.coordinator.runnerExits.firstFailure);
    },
  };
  try {
    writeRunOrigin(folder, { folder: process.cwd(), startedAtMs: Date.now() });
    server.start().serve();
    server.served.catch((error: unknown) => (pool.failure = error));
    await server.untilStarted();
    const { startFailure } = server.coordinator.view;
    if (startFailure !== null) throw new DroverError('SITE', startFailure);
    return pool;
  } catch (error) {
    await Promise.allSettled([pool.close()]);
    throw error;
  }
}

export async function connectScriptPool(name: string, config: string | undefined, notify: Notify): Promise<ScriptPool> {
  useConfig(config);
  const handle = await RemotePool.connect({ pool: name }, notify);
  return {
    handle,
    async close() {
      const exits = await handle.releaseRunners();
      for (const { message } of exits) notify(message);
      await handle.close();
      checkExit(exits.find(({ hasFailed }) => hasFailed)?.message);
    },
  };
}
