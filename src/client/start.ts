/** Starting a run, continuing one by its name, and resuming one from its store. */
import { DroverError, usageError } from '../model/errors.ts';
import type { WhereOptions } from '../model/site.ts';
import { noSuchRun, resolveRunName } from '../results/run-names.ts';
import { admit } from '../server/continuing/admit.ts';
import { adoptSites, checkAdoptable, prepareSites, resumedWhere } from '../server/sites.ts';
import { toStoreError } from '../store/engine/database.ts';
import type { OpenOptions } from '../store/engine/store-engine.ts';
import { folderOfRun } from '../store/layout.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { findRun, type StoredRun } from '../store/read/runs.ts';
import { Store } from '../store/store.ts';
import type { Order } from './order.ts';
import type { Source } from './pool/access.ts';
import { PooledSession } from './pool/pooled.ts';
import { type ResumeRequest, type RunRequest, resumeOrder, runOrder, stoppedBy } from './requests.ts';
import { PrivateSession, type Session } from './session.ts';

/** `signal` gives up while the run is being opened. From then on, the session is what can be interrupted. */
export interface Context {
  notify: (message: string) => void;
  signal: AbortSignal;
}

export async function startRun(request: RunRequest, { notify, signal }: Context): Promise<Session> {
  const { pool } = request;
  const where = pool === undefined ? await prepareSites(request.where, '.', notify) : noWhere(request.where);
  const { name, order, source } = await runOrder(request, where, { notify, signal });
  if (pool !== undefined) return PooledSession.open(pool, order, source);
  return withStore(name, { notify, signal }, (store) => openPrivately(store, name, order, source, where));
}

export async function resumeRun(request: ResumeRequest, { notify, signal }: Context): Promise<Session> {
  const name = resolveRunName(request.name);
  const source = { input: undefined, stopped: stoppedBy(signal), notify };
  const stored = request.verify ? undefined : peekAtRun(name);
  const pool = request.pool ?? (request.where.on ? undefined : stored?.spec.pool);
  if (pool !== undefined) {
    if (!stored)
      throw usageError(`run ${name} must be checked by a coordinator of its own`, 'Resume it without --pool.');
    return PooledSession.open(
      pool,
      await resumeOrder(stored, { ...request, pool }, noWhere(request.where), notify),
      source,
    );
  }
  return withStore(name, { notify, signal, verify: request.verify }, async (store) => {
    const old = findRun(store, name);
    if (!old) throw noSuchRun(name);
    const where = await prepareSites(resumedWhere(store.settings.where, request.where), old.spec.folder, notify);
    return openPrivately(store, name, await resumeOrder(old, request, where, notify), source, where);
  });
}

/** Undefined if its store needs mending first. */
function peekAtRun(name: string): StoredRun | undefined {
  const reader = new ReadOnlyStore(folderOfRun(name));
  try {
    return findRun(reader, name);
  } catch (error) {
    if (error instanceof DroverError) return undefined;
    throw error;
  } finally {
    reader.refresh();
  }
}

function noWhere({ config: _config, ...given }: WhereOptions): WhereOptions {
  if (Object.keys(given).length === 0) return { on: [] };
  throw usageError(
    'a standing pool has its own workers, so -j, --on and the other Where options do not go with it',
    'Give them to "drover serve".',
  );
}

async function openPrivately(
  store: Store,
  name: string,
  order: Order,
  source: Source,
  where: WhereOptions,
): Promise<Session> {
  checkAdoptable(store, where);
  const { writer, input } = await admit(store, name, order, source);
  adoptSites(store, where);
  return new PrivateSession({ ...order, ...source, input, name, store, writer, isKept: true }, where);
}

async function withStore(
  name: string,
  options: OpenOptions,
  use: (store: Store) => Session | Promise<Session>,
): Promise<Session> {
  const store = await Store.open(folderOfRun(name), options);
  try {
    return await use(store);
  } catch (error) {
    await store.close();
    throw toStoreError(store.folder, error);
  }
}
