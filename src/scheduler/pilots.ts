/**
 * What sites say of pilots. A batch system is slow and sometimes wrong, so a failed query means unknown, a pilot
 * must be missing twice to be gone, and a connected worker outranks any listing.
 */
import type { PilotRecord, PilotRef, PilotStatus } from '../model/pilot.ts';
import { formatDuration, MINUTE_MS, SECOND_MS } from '../model/units.ts';
import type { EventOf, Turn } from './events.ts';
import { chargeSite, dismissPilot, endPilot, MAX_SITE_FAILURES, updatePilot } from './retire.ts';
import { newSite, type Pilot, type Site } from './state.ts';
import { addWorker } from './workers.ts';

const MIN_LISTING_GAP_MS = 2 * SECOND_MS;
const MAX_LISTING_GAP_MS = 30 * SECOND_MS;
const MISSES_BEFORE_GONE = 2;
const MAX_DEFERRAL_MS = MINUTE_MS;
const STARTUP_TIMEOUT_MS = 30 * MINUTE_MS;
/** A cancelled job that is still listed after this long no longer counts against the cap. */
const CANCELLED_PATIENCE_MS = 2 * MINUTE_MS;
const CANCEL_RETRY_MS = 15 * SECOND_MS;
/** Batch systems round a walltime up, to a minute at most. A limit further off than this was really changed. */
const WALLTIME_ROUNDING_MS = 65 * SECOND_MS;

export function addPilot({ state, nowMs }: Turn, site: Site, record: PilotRecord, adopted: boolean): Pilot {
  const pilot: Pilot = {
    record,
    site,
    worker: null,
    adopted,
    wave: site.failures,
    stateSinceMs: nowMs,
    endsAtMs: Infinity,
    missedListings: 0,
    cancelAtMs: null,
    cancelledAtMs: null,
  };
  state.pilots.set(record.id, pilot);
  site.pilots.add(pilot);
  return pilot;
}

export function onPoolOpened(turn: Turn, { sites, pilots, workers }: EventOf<'poolOpened'>): void {
  const { state } = turn;
  for (const spec of sites) state.sites.set(spec.name, newSite(spec));
  const workerOf = new Map(workers.map((worker) => [worker.pilot, worker]));
  for (const record of pilots) {
    const site = state.sites.get(record.site);
    if (!site) continue;
    const pilot = addPilot(turn, site, record, true);
    const stored = workerOf.get(record.id);
    const worker = stored && addWorker(turn, pilot, stored);
    if (site.spec.piped || record.state === 'ending') {
      if (worker) worker.leaving = record.reason ?? 'the coordinator had ended';
      if (worker || site.spec.piped) state.dismissed.add(pilot);
      dismissPilot(turn, pilot, 'the coordinator had ended');
    } else if (record.state === 'submitting') {
      updatePilot(turn, pilot, { state: 'unconfirmed' });
    }
    if (worker && (site.spec.workers === 0 || record.state === 'draining')) worker.draining = true;
  }
}

export function onPilotSubmitted(turn: Turn, { pilot: id, submission }: EventOf<'pilotSubmitted'>): void {
  const pilot = turn.state.pilots.get(id);
  // A local pilot can be seen to end before its start is reported.
  for (const site of turn.state.sites.values()) if (site.submitting === id) site.submitting = null;
  if (!pilot) return;
  const { site } = pilot;
  const awaited = pilot.record.state === 'submitting';
  if (submission.kind === 'accepted') {
    Object.assign(site, { deferrals: 0, deferredBy: null });
    const state = site.spec.piped ? 'starting' : 'queued';
    return updatePilot(turn, pilot, { job: submission.job, state: awaited ? state : pilot.record.state });
  }
  if (submission.kind === 'limit' || submission.kind === 'unclear') {
    site.deferredBy = submission.words;
    site.submitAtMs = turn.nowMs + Math.min(MAX_DEFERRAL_MS, MIN_LISTING_GAP_MS * 2 ** site.deferrals++);
  } else {
    const trouble = {
      message: `${site.spec.name} refused a pilot`,
      detail: submission.words,
      hint: site.spec.piped ? undefined : 'Check --queue, --account, --walltime, -j and --submit-arg.',
    };
    chargeSite(turn, pilot, trouble, submission.kind === 'invalid' ? MAX_SITE_FAILURES : 1);
  }
  if (submission.kind !== 'unclear') endPilot(turn, pilot, submission.words);
  else if (awaited) updatePilot(turn, pilot, { state: 'unconfirmed' });
}

export function onPilotsListed(turn: Turn, { site: name, listing }: EventOf<'pilotsListed'>): void {
  const site = turn.state.sites.get(name);
  if (!site) return;
  site.listing = false;
  site.listedAtMs = turn.nowMs;
  site.unreachable = listing.ok ? null : listing.words;
  for (const status of listing.ok ? listing.pilots : []) {
    const pilot = turn.state.pilots.get(status.id);
    if (pilot) applyStatus(turn, pilot, status);
  }
}

function applyStatus(turn: Turn, pilot: Pilot, status: PilotStatus): void {
  const { record, worker } = pilot;
  const unborn = !worker && record.state !== 'ending';
  if (record.job === null && status.job !== null) updatePilot(turn, pilot, { job: status.job });
  pilot.missedListings = status.kind === 'unlisted' && !worker?.connected ? pilot.missedListings + 1 : 0;
  switch (status.kind) {
    case 'queued':
      if (unborn && (record.state !== 'queued' || record.reason !== status.reason)) {
        updatePilot(turn, pilot, { state: 'queued', reason: status.reason });
      }
      return;
    case 'running':
      if (unborn && record.state !== 'starting') updatePilot(turn, pilot, { state: 'starting', reason: null });
      if (worker && status.leftMs !== null) correctWalltime(turn, pilot, status.leftMs);
      return;
    case 'hopeless': {
      if (!unborn) return;
      const message = `${describe(pilot)} ${status.reason}`;
      chargeSite(turn, pilot, { message, detail: status.words, hint: status.hint }, MAX_SITE_FAILURES / 2);
      return dismissPilot(turn, pilot, status.reason);
    }
    case 'unlisted':
      if (pilot.missedListings < (record.state === 'ending' && record.job !== null ? 1 : MISSES_BEFORE_GONE)) return;
      return pilotGone(turn, pilot, 'it left the queue', status.words, false);
    case 'ended':
      // A pipe can outlive its process by a moment, but a site that owns the process cannot be wrong.
      if (worker?.connected && !pilot.site.spec.piped) return;
      return pilotGone(turn, pilot, status.reason, status.words, status.expected);
  }
}

function correctWalltime(turn: Turn, pilot: Pilot, leftMs: number): void {
  const changeMs = turn.nowMs + leftMs - pilot.endsAtMs;
  if (!Number.isFinite(changeMs) || (changeMs > -MIN_LISTING_GAP_MS && changeMs < WALLTIME_ROUNDING_MS)) return;
  pilot.endsAtMs += changeMs;
  updatePilot(turn, pilot, { walltimeMs: (pilot.record.walltimeMs ?? 0) + changeMs });
}

function describe({ record }: Pilot): string {
  return `pilot ${record.id}${record.job === null || record.siteType === 'local' ? '' : ` (job ${record.job})`}`;
}

function pilotGone(turn: Turn, pilot: Pilot, reason: string, words: string, expected: boolean): void {
  const { worker, record, site } = pilot;
  // An adopted worker may simply have tired of waiting for a coordinator.
  if (worker && (expected || pilot.adopted)) worker.leaving ??= reason;
  if (expected) for (const task of worker?.signalled ?? []) task.signals--;
  if (record.state === 'unconfirmed' && record.job === null) {
    // The batch system answers now, and still did not take it.
    chargeSite(turn, pilot, { message: `${site.spec.name} did not take a pilot`, detail: site.deferredBy ?? words });
  } else if (!worker && record.state !== 'ending') {
    const hint = words ? undefined : 'It wrote nothing. Check that its node can see DROVER_HOME and this Node.';
    chargeSite(turn, pilot, {
      message: `${describe(pilot)} ended before its worker connected: ${reason}`,
      detail: words,
      hint,
    });
  }
  endPilot(turn, pilot, reason);
}

export function onPilotsCancelled(turn: Turn, { site: name, pilots, failure }: EventOf<'pilotsCancelled'>): void {
  const { state, nowMs } = turn;
  const site = state.sites.get(name);
  if (!site) return;
  site.cancelling = false;
  const failedAgain = failure !== null && site.cancelFailed;
  if (failure !== null && (state.closing || !failedAgain)) turn.effects.notices.push(failure);
  site.cancelFailed = failure !== null;
  for (const id of pilots) {
    const pilot = state.pilots.get(id);
    if (!pilot) continue;
    // By now its worker has found its key gone, and has stopped its tasks.
    if (failedAgain) state.dismissed.delete(pilot);
    if (failure !== null) pilot.cancelAtMs = state.closing ? Infinity : nowMs + CANCEL_RETRY_MS;
    else if (state.closing || site.spec.piped || !pilot.worker) endPilot(turn, pilot, 'it was cancelled');
    else pilot.cancelledAtMs = nowMs;
  }
}

export function refOf({ record }: Pilot): PilotRef {
  return { id: record.id, job: record.job };
}

/** One cancel call for all pilots that are due, and one status call per interval, for each site. */
export function reviewPilots(turn: Turn): void {
  const { state, effects, nowMs } = turn;
  if (state.closing) return;
  for (const site of state.sites.values()) {
    for (const pilot of site.pilots) expire(turn, pilot);
    const submitted = [...site.pilots].filter(({ record }) => record.id !== site.submitting);
    const due = submitted.filter(
      ({ cancelAtMs, cancelledAtMs, record }) =>
        (cancelAtMs ?? Infinity) <= nowMs && cancelledAtMs === null && (record.job !== null || site.spec.piped),
    );
    if (due.length > 0 && !site.cancelling) {
      site.cancelling = true;
      effects.calls.push({ kind: 'cancel', site: site.spec.name, pilots: due.map(refOf) });
    }
    if (site.spec.piped || site.listing || !submitted.some((pilot) => nowMs >= listingDueMs(turn, pilot))) continue;
    site.listing = true;
    effects.calls.push({ kind: 'list', site: site.spec.name, pilots: submitted.map(refOf) });
  }
}

function expire(turn: Turn, pilot: Pilot): void {
  if (turn.nowMs > (pilot.cancelledAtMs ?? Infinity) + CANCELLED_PATIENCE_MS) {
    endPilot(turn, pilot, 'it was cancelled');
  } else if (pilot.record.state === 'starting' && turn.nowMs > pilot.stateSinceMs + STARTUP_TIMEOUT_MS) {
    const reason = `ran for ${formatDuration(STARTUP_TIMEOUT_MS)} without its worker connecting`;
    chargeSite(turn, pilot, { message: `${describe(pilot)} ${reason}`, hint: 'Check --setup.' });
    dismissPilot(turn, pilot, reason);
  }
}

/** The longer a pilot has been as it is, the less often the batch system is asked about it. */
function listingDueMs({ nowMs }: Turn, { site, worker, stateSinceMs }: Pilot): number {
  const steadyMs = worker && !worker.connected && !worker.lost ? 0 : nowMs - stateSinceMs;
  const gapMs = Math.min(MAX_LISTING_GAP_MS, Math.max(MIN_LISTING_GAP_MS, steadyMs / (worker?.connected ? 2 : 10)));
  return site.listedAtMs + gapMs;
}
