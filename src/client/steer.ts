/** The one way to steer a run. The command line, the dashboard, the libraries and the simulator all come here. */

import { randomUUID } from 'node:crypto';
import { prepareFunction } from '../code/function-source.ts';
import { printable } from '../model/bytes.ts';
import type { Choice } from '../model/choice.ts';
import { isEveryTask } from '../model/choice.ts';
import type { Context } from '../model/context.ts';
import { DroverError, usageError } from '../model/errors.ts';
import { optionName, spell } from '../model/option-names.ts';
import { shellWord } from '../model/quote.ts';
import { describeWork } from '../model/run.ts';
import type { GivenOptions } from '../options/parse.ts';
import { parseRunOptions, parseSiteOptions, SITE_OPTION_KEYS } from '../options/parse.ts';
import type { SourceRequest } from '../options/request.ts';
import { RUN_OPTION_ENTRIES } from '../options/run-options.ts';
import { withoutUndefined } from '../options/values.ts';
import { reviewChain } from '../results/chain-jobs.ts';
import { requireRun, resolveRunName } from '../results/run-names.ts';
import { selectTasks } from '../results/select-tasks.ts';
import { peekStoredRun } from '../results/status.ts';
import { askOwner } from '../server/steering/requests.ts';
import { steerStoredPool, steerStoredRun } from '../server/steering/steer-stored.ts';
import type { Setting, Steering, SteeringReply } from '../server/steering/steering.ts';
import { Chain } from '../store/chain.ts';
import { findLiveOwner, findRemoteOwner } from '../store/engine/lease.ts';
import type { OpenOptions } from '../store/engine/open.ts';
import { findEvent } from '../store/events.ts';
import { findDatabase, folderOfPool, folderOfRun } from '../store/layout.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { Store } from '../store/store.ts';
import { readAddedInput, readAddedValues } from './added-input.ts';
import { RemotePool } from './remote-pool.ts';

/** A request is plain data. The options of `set` are those of a run and those that choose sites, side by side. */
export type SteeringRequest =
  | { kind: 'pause' | 'resume' }
  | { kind: 'set'; options: GivenOptions }
  | { kind: 'add'; sources: SourceRequest[]; options?: GivenOptions }
  /** Each of a script's values is JSON text on one line. */
  | { kind: 'add'; values: string[] }
  | { kind: 'redo' | 'cancel'; choice: Choice };

/** These options take free text, which may be secret, so the timeline has only their names. */
const UNSHOWN_OPTIONS = ['setup', 'submitArg', 'sshArg', 'launcher', 'connect', 'onEnd'];

/** Resolves once the change is stored. A live run has taken it up by then. */
export async function steerRun(
  typed: string | undefined,
  request: SteeringRequest,
  context: Context,
): Promise<SteeringReply> {
  const name = resolveRunName(typed);
  const steering = await resolveSteering(name, request, context);
  return deliver(folderOfRun(name), steering, context, (store, key) => steerStoredRun(store, name, steering, key));
}

/** Does as `steerRun` does if the run is live, or is between two jobs of its chain. Otherwise it gives undefined. */
export async function steerIfLive(
  name: string,
  request: SteeringRequest,
  context: Context,
): Promise<SteeringReply | undefined> {
  const folder = folderOfRun(name);
  await reviewChain(name);
  if (!findLiveOwner(folder) && !Chain.findActive(folder)) return undefined;
  const steering = await resolveSteering(name, request, context);
  if (steering.kind === 'redo') await checkCodeIsUnchanged(name);
  return deliver(folder, steering, context, async (store, key) =>
    Chain.findActive(folder) || findEvent(store, requireRun(store, name).id, key)
      ? steerStoredRun(store, name, steering, key)
      : undefined,
  );
}

/** Changes the sites of a standing pool, whether or not it is running. */
export async function steerPool(pool: string, options: GivenOptions, context: Context): Promise<SteeringReply> {
  const setting = resolvePoolSetting(options);
  const folder = folderOfPool(pool);
  if (!pool.includes('/') && findDatabase(folder))
    return deliver(folder, setting, { ...context, forgetful: true }, (store, key) =>
      steerStoredPool(store, setting, key),
    );
  const remote = await RemotePool.connect({ pool });
  return remote.steer(setting).finally(() => remote.close());
}

export function resolveSetting(given: GivenOptions): Setting {
  const entries = Object.entries(withoutUndefined(given));
  const isSiteOption = ([key]: [string, unknown]): boolean => SITE_OPTION_KEYS.includes(key);
  const fixed = entries.find(([key]) => RUN_OPTION_ENTRIES.get(key)?.usedBy.includes('set') === false);
  if (fixed)
    throw usageError(
      `${optionName(fixed[0])} cannot be changed while the run is live`,
      'Cancel the run, and resume it with that.',
    );
  const options = parseRunOptions(Object.fromEntries(entries.filter((entry) => !isSiteOption(entry))), 'set');
  const where = parseSiteOptions(Object.fromEntries(entries.filter(isSiteOption)));
  const words = entries.flatMap(([key, value]) => {
    const flag = key === 'slots' && optionName(key).startsWith('-') ? '-j' : optionName(key);
    return key === 'config'
      ? []
      : `${flag} ${UNSHOWN_OPTIONS.includes(key) ? '…' : printable([value].flat().join(), 100)}`;
  });
  if (words.length === 0)
    throw usageError('there is nothing to set', spell`Give an option such as --workers or --retries.`);
  return { kind: 'set', options, where, summary: words.join(' ') };
}

export function resolvePoolSetting(given: GivenOptions): Setting {
  const key = Object.keys(withoutUndefined(given)).find((each) => RUN_OPTION_ENTRIES.has(each));
  if (key !== undefined)
    throw usageError(`${optionName(key)} is an option of a run, and not of its pool`, 'Set it for a run, by its name.');
  return resolveSetting(given);
}

async function resolveSteering(name: string, request: SteeringRequest, context: Context): Promise<Steering> {
  if (request.kind === 'set') return resolveSetting(request.options);
  if (request.kind !== 'add' && !('choice' in request)) return request;
  const store = new ReadOnlyStore(folderOfRun(name));
  try {
    const run = requireRun(store, name);
    if ('values' in request) return { kind: 'add', batch: await readAddedValues(store, run, request.values, context) };
    if (request.kind === 'add') {
      const options = parseRunOptions(request.options ?? {}, 'add');
      return { kind: 'add', batch: await readAddedInput(store, run, { sources: request.sources, options }, context) };
    }
    const { kind, choice } = request;
    if (isEveryTask(choice))
      throw usageError(
        `${kind} needs to be told which tasks`,
        spell`Choose them with --task, --where, --failed, --state or --outdated.`,
      );
    const tasks = [...selectTasks(store, run, choice, context.notify)].flat();
    if (kind === 'cancel' && tasks.length === 0 && choice.where.length > 0 && choice.states.length === 0)
      throw usageError('no task was cancelled, since none matches');
    return { kind, tasks, states: choice.states };
  } finally {
    store.refresh();
  }
}

/** A live run keeps one version of its function, so a task that is redone would not get a mended one. */
async function checkCodeIsUnchanged(name: string): Promise<void> {
  const spec = peekStoredRun(name)?.spec;
  const call = spec?.function;
  if (!spec || !call?.file || call.isSupplied) return;
  if ((await prepareFunction(call, spec)).spec.hash === call.hash) return;
  throw usageError(
    `${describeWork(spec)} has changed since run ${name} began, and a live run keeps the version that it began with`,
    `To use the new one: drover cancel ${shellWord(name)}, and then repeat this command.`,
  );
}

/** A store that has no owner is changed by this process. The key keeps a change from being made by two owners in turn. */
async function deliver<Stored extends SteeringReply | undefined>(
  folder: string,
  steering: Steering,
  context: Context & Pick<OpenOptions, 'forgetful'>,
  steerStored: (store: Store, key: string) => Promise<Stored>,
): Promise<SteeringReply | Stored> {
  const key = randomUUID();
  const report = <Reply extends SteeringReply | undefined>(reply: Reply): Reply => {
    for (const notice of reply?.notices ?? []) context.notify(notice);
    return reply;
  };
  for (let isRenewing = false, isRepeated = false; ; ) {
    context.signal.throwIfAborted();
    const owner = findLiveOwner(folder) ?? (isRenewing ? findRemoteOwner(folder) : undefined);
    isRenewing = false;
    const reply = owner && (await askOwner(folder, owner, { steering, key, isRepeated }, context));
    isRepeated ||= Boolean(owner);
    if (reply) return report(reply);
    if (owner) continue;
    const store = await Store.open(folder, context).catch((error: unknown) =>
      error instanceof DroverError && error.code === 'LIVE' ? undefined : Promise.reject(error),
    );
    isRenewing = !store;
    if (!store) continue;
    let stored: Stored;
    try {
      store.passOnAttemptIds();
      stored = await steerStored(store, key);
    } finally {
      await store.close();
    }
    if (store.failure) throw store.failure;
    return report(stored);
  }
}
