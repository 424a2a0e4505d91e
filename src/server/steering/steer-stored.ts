/** Steers a run that has no coordinator at work. The change is stored, and takes effect when the run goes on. */

import { usageError } from '../../model/errors.ts';
import { countOpen } from '../../model/run.ts';
import { requireRun } from '../../results/run-names.ts';
import { buildSiteSpecs } from '../../sites/specs.ts';
import { Chain } from '../../store/chain.ts';
import { findEvent, POOL_EVENTS, saveEvent } from '../../store/events.ts';
import { readRunningAttempts } from '../../store/read/attempts.ts';
import { Store } from '../../store/store.ts';
import { RunWriter } from '../../store/write/run-writer.ts';
import { saveSitesAndRetireStalePilots } from '../sites.ts';
import { planAmendment } from './amendment.ts';
import { checkSchedulable, planSiteChange, poolSitesError } from './site-change.ts';
import type { Setting, Steering, SteeringReply } from './steering.ts';
import { changesSites } from './steering.ts';

export async function steerStoredRun(
  store: Store,
  name: string,
  steering: Steering,
  key: string,
): Promise<SteeringReply> {
  const run = requireRun(store, name);
  const { spec } = run;
  const notices: string[] = [];
  const notify = (message: string): void => void notices.push(message);
  const isLive = Chain.findActive(store.folder) !== undefined;
  const made = findEvent(store, run.id, key);
  if (made) return { message: made.message, notices, isLive };
  if (steering.kind === 'pause' && run.inputComplete && countOpen(run) === 0 && !isLive)
    throw usageError(`run ${name} has ended, so there is nothing to pause`);
  if (changesSites(steering) && spec.pool !== undefined) throw poolSitesError(name, spec.pool);

  const change = changesSites(steering)
    ? await planSiteChange(store, steering.where, spec.folder, false, notify)
    : undefined;
  const sites =
    change?.sites ??
    (spec.pool === undefined && spec.inputOptions !== null ? buildSiteSpecs(store.settings.where) : []);
  const writer = new RunWriter(store, run);
  const running = new Set(isLive ? readRunningAttempts(store, run.id).map(({ task }) => task) : []);
  const {
    message,
    write,
    spec: next,
  } = planAmendment({ store, writer, name, spec, sites, hasFixedTasks: false, running, notify }, steering);
  if (steering.kind === 'set' && next) checkSchedulable(undefined, sites, next);
  if (!write) return { message, notices, isLive };
  store.transaction(() => {
    writer.keepStatistics(store, false);
    write();
    if (change) saveSitesAndRetireStalePilots(store, change.where);
    saveEvent(store, run.id, key, steering.kind, message);
  });
  return { message, notices, isLive };
}

export async function steerStoredPool(store: Store, { where, summary }: Setting, key: string): Promise<SteeringReply> {
  const notices: string[] = [];
  const message = `set ${summary}`;
  if (findEvent(store, POOL_EVENTS, key)) return { message, notices, isLive: false };
  const change = await planSiteChange(store, where, '.', false, (notice) => notices.push(notice));
  store.transaction(() => {
    saveSitesAndRetireStalePilots(store, change.where);
    saveEvent(store, POOL_EVENTS, key, 'set', message);
  });
  return { message, notices, isLive: false };
}
