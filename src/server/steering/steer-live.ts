/** Steers a live run or pool. The store and the scheduler are changed together, between two turns of the coordinator. */

import { Coordinator } from '../../coordinator/coordinator.ts';
import { LiveRun } from '../../coordinator/live-run.ts';
import type { Notify } from '../../model/context.ts';
import { usageError } from '../../model/errors.ts';
import type { SiteSpec } from '../../model/site.ts';
import type { Event } from '../../scheduler/events.ts';
import { listRunningAttempts } from '../../scheduler/state-queries.ts';
import { findEvent, POOL_EVENTS, saveEvent } from '../../store/events.ts';
import { Store } from '../../store/store.ts';
import type { RunDefinition } from '../run-definition.ts';
import type { Amendment } from './amendment.ts';
import { planAmendment } from './amendment.ts';
import type { SiteChange } from './site-change.ts';
import { checkSchedulable, isOvertaken, planSiteChange, poolSitesError } from './site-change.ts';
import type { PoolSteering, Setting, Steering, SteeringReply } from './steering.ts';
import { changesSites } from './steering.ts';

export interface SteeredPool {
  store: Store;
  coordinator: Coordinator;
  /** Pilots start in this folder. */
  workdir: string;
  /** This is replaced when the sites change. */
  sites: SiteSpec[];
}

export interface SteeredRun {
  name: string;
  definition: RunDefinition;
  live: LiveRun;
  /** This is the run of its merges, while there is one. */
  merges: LiveRun | undefined;
  /** Hears of tasks that have lost their outcomes, in the transaction that stores it. */
  onReopened(tasks: number[]): void;
}

async function prepareSiteChange(pool: SteeredPool, { where }: Setting, notify: Notify): Promise<SiteChange> {
  const change = await planSiteChange(pool.store, where, pool.workdir, true, notify);
  await pool.coordinator.listenFor(change.sites);
  return change;
}

function writeSiteChange(pool: SteeredPool, { where, sites }: SiteChange): Event {
  pool.store.saveWhere(where);
  pool.sites = sites;
  return pool.coordinator.useSites(sites);
}

/** Gives undefined if the pool is closing. The change shows in the timeline of each run on it. */
export async function steerLivePool(
  pool: SteeredPool,
  steering: PoolSteering,
  key: string,
): Promise<SteeringReply | undefined> {
  const { store, coordinator } = pool;
  const notices: string[] = [];
  const message = steering.kind === 'set' ? `set ${steering.summary}` : `${steering.kind}d`;
  if (findEvent(store, POOL_EVENTS, key)) return { message, notices, isLive: true };
  const change =
    steering.kind === 'set' ? await prepareSiteChange(pool, steering, (notice) => notices.push(notice)) : undefined;
  let mustRepeat = false;
  const isMade = await coordinator.intervene(() => {
    const { turn, runs } = coordinator.inspect();
    mustRepeat = isOvertaken(store, change);
    if (mustRepeat || turn.state.closing) return undefined;
    const own = runs.filter(({ run }) => !run.policy.isAuxiliary).map(({ live }) => live);
    if (change) for (const { options } of own) checkSchedulable(turn.state, change.sites, options.spec);
    const write = (): Event[] => {
      saveEvent(store, POOL_EVENTS, key, steering.kind, message);
      for (const live of own)
        live.withStore(() =>
          saveEvent(live.options.store, live.options.writer.id, key, steering.kind, `its pool: ${message}`),
        );
      return [change ? writeSiteChange(pool, change) : { kind: 'poolPaused', isPaused: steering.kind === 'pause' }];
    };
    return { store, write };
  });
  if (mustRepeat) return steerLivePool(pool, steering, key);
  return isMade ? { message, notices, isLive: true } : undefined;
}

/** Gives undefined if the run has ended or is being stopped. */
export async function steerLiveRun(
  pool: SteeredPool,
  run: SteeredRun,
  steering: Steering,
  key: string,
): Promise<SteeringReply | undefined> {
  const { coordinator } = pool;
  const { name, definition, live } = run;
  const { store, writer, spec } = live.options;
  const notices: string[] = [];
  const notify = (notice: string): void => void notices.push(notice);
  let message = findEvent(store, writer.id, key)?.message;
  if (message !== undefined) return { message, notices, isLive: true };
  if (changesSites(steering) && spec.pool !== undefined) throw poolSitesError(name, spec.pool);
  const change = changesSites(steering) ? await prepareSiteChange(pool, steering, notify) : undefined;

  let planned: Amendment | undefined;
  let mustRepeat = false;
  const isMade = await coordinator.intervene(() => {
    const { state } = coordinator.inspect().turn;
    // The scheduler hears of a run that has just been started in the turn that follows, and would miss the change.
    const isEarly = [live, run.merges].some((each) => each && !each.isOver && !state.runs.has(each.id));
    mustRepeat = isEarly || isOvertaken(pool.store, change);
    if (mustRepeat) return undefined;
    const scheduled = state.runs.get(live.id) ?? (run.merges && state.runs.get(run.merges.id));
    if (!scheduled || scheduled.stopping) return undefined;
    if (live.isOver && ['add', 'redo', 'cancel'].includes(steering.kind))
      throw usageError(
        `the tasks of run ${name} have ended, and their results are being merged`,
        'Repeat the command when that is done.',
      );

    const sites = change?.sites ?? pool.sites;
    const running = new Set(listRunningAttempts(state.workers.values(), scheduled).map(({ task }) => task.task));
    const hasFixedTasks = definition.hasFixedTasks ?? false;
    const amendment = planAmendment({ store, writer, name, spec, sites, hasFixedTasks, running, notify }, steering);
    if (steering.kind === 'set' && amendment.spec) checkSchedulable(state, sites, amendment.spec);
    planned = amendment;
    const write = (): Event[] => {
      amendment.write?.();
      saveEvent(store, writer.id, key, steering.kind, amendment.message);
      return [...(change ? [writeSiteChange(pool, change)] : []), ...followAmendment(coordinator, run, amendment)];
    };
    return amendment.write && { store, write };
  });
  if (mustRepeat) return steerLiveRun(pool, run, steering, key);
  message = planned?.message;
  if (isMade) live.options.notify(`run ${name}: ${message}`);
  return message === undefined ? undefined : { message, notices, isLive: true };
}

/** Brings what the coordinator has in memory into line with an amendment that is stored, and gives the scheduler's part. */
function followAmendment(
  coordinator: Coordinator,
  run: SteeredRun,
  { spec, unloaded, reopened = [] }: Amendment,
): Event[] {
  const { live, merges } = run;
  const events: Event[] = [];
  if (spec) {
    if (spec.timeoutMs !== live.options.spec.timeoutMs) coordinator.changeTimeout(live, spec.timeoutMs);
    Object.assign(live.options.spec, spec);
    events.push({ kind: 'policyChanged', run: live.id, policy: spec });
    if (merges)
      events.push({
        kind: 'policyChanged',
        run: merges.id,
        policy: { ...merges.options.spec, isPaused: spec.isPaused },
      });
  }
  if (unloaded) {
    live.feeder.rewind();
    events.push({ kind: 'tasksUnloaded', run: live.id, ...unloaded });
  } else if (!spec) {
    live.feeder.noteAdded();
    events.push({ kind: 'tasksAdded', run: live.id });
  }
  if (reopened.length > 0) run.onReopened(reopened);
  live.changed.notify();
  return events;
}
