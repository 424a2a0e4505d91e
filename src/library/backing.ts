/** The two kinds of pool that a script can have: its own, and a standing one that it has joined. */
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import type { PoolAccess } from '../client/pool/access.ts';
import { RemotePool } from '../client/pool/remote.ts';
import { Coordinator } from '../coordinator/coordinator.ts';
import { DroverError } from '../model/errors.ts';
import { isFailedExit } from '../model/runner.ts';
import { useConfig } from '../options/config.ts';
import { checkName } from '../results/run-names.ts';
import { PoolService } from '../server/service.ts';
import { prepareSites } from '../server/sites.ts';
import { removeStore, scriptPoolsFolder } from '../store/layout.ts';
import { readPilots } from '../store/read/pilots.ts';
import { Store } from '../store/store.ts';
import { startThreadPool } from '../system/limits.ts';
import { guardPool } from './guard.ts';
import { checkKeys, whereOf } from './options.ts';
import type { ConnectOptions, PoolOptions } from './types.ts';

export const notify = (message: string): void => void process.stderr.write(`drover: ${message}\n`);

function checkExit(failure: string | undefined): void {
  if (failure !== undefined) throw new DroverError('OUTPUT', failure);
}

export interface Backing {
  access: PoolAccess;
  /** Rejects if its workers cannot start. */
  started(): Promise<void>;
  /** Why it can take no more. */
  readonly failure: unknown;
  /** `settled` resolves when its maps have let go of their runs. */
  close(settled: () => Promise<unknown>): Promise<void>;
}

export async function ownPool(options: PoolOptions): Promise<Backing> {
  if (typeof options !== 'object') notify('openPool takes an object, such as { slots: 4 }, and ignores anything else');
  const given = whereOf(options);
  startThreadPool();
  useConfig(given.config);
  const where = await prepareSites(given, '.', notify);
  const folder = join(scriptPoolsFolder(), randomUUID());
  const callOffGuard = guardPool(folder);
  const store = await Store.open(folder, { notify, disposable: true }).catch((error: unknown) => {
    callOffGuard();
    throw error;
  });
  const coordinator = new Coordinator({ store, where, folder: process.cwd(), notify, standing: true });
  let failure: unknown;
  const served = coordinator.serve().catch((error: unknown) => {
    failure = error;
  });
  return {
    access: new PoolService(coordinator, store, where),
    get failure() {
      return failure;
    },
    async started() {
      // Also lets the port be opened, or fail to.
      await coordinator.turned.wait();
      await coordinator.turned.waitUntil(() => coordinator.hasEnded || !coordinator.view.starting);
      if (coordinator.hasEnded) await served;
      const { startFailure: trouble } = coordinator.view;
      if (failure !== undefined || trouble !== null) throw failure ?? new DroverError('SITE', trouble ?? '');
    },
    async close(settled) {
      coordinator.close();
      await served;
      await settled();
      // Pilots that could not be cancelled stay on record, for the guard and `drover clean` to try again.
      const isClear = !store.failure && readPilots(store, 'unended').length === 0;
      await store.close();
      if (isClear) {
        removeStore(folder);
        callOffGuard();
      }
      checkExit(coordinator.runnerExits.firstFailure);
    },
  };
}

export async function joinedPool(pool: string, options: ConnectOptions): Promise<Backing> {
  checkKeys(options, ['name', 'config']);
  if (options.name !== undefined) checkName(options.name);
  useConfig(options.config);
  const access = await RemotePool.connect({ pool });
  return {
    access,
    failure: undefined,
    started: () => Promise.resolve(),
    async close(settled) {
      await settled();
      const heard = await access.releaseRunners();
      heard.forEach(notify);
      await access.close();
      checkExit(heard.find(isFailedExit));
    },
  };
}
