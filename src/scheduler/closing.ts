/** When a pool closes, its workers are told to stop, and then each site gets one call that cancels all its pilots. */
import { RUNNER_EXIT_MS } from '../model/runner.ts';
import { SECOND_MS } from '../model/units.ts';
import type { Turn } from './events.ts';
import { requestCancel, requestListing } from './pilots.ts';
import { dismissPilot, loseWorker, releaseWorker } from './retire.ts';
import { stopRun } from './runs.ts';
import type { Site, Worker } from './state.ts';

/** Workers get this long to stop their tasks, report and exit before they are cancelled. */
const CLOSING_PATIENCE_MS = 4 * SECOND_MS;
const REASON = 'the run ended';

export function closePool(turn: Turn): void {
  const { state, nowMs } = turn;
  if (state.closing) return;
  state.closing = { sinceMs: nowMs, closed: false };
  for (const run of state.runs.values()) stopRun(turn, run, { kind: 'interrupted' }, 'now');
  for (const worker of state.workers.values()) releaseWorker(turn, worker, REASON);
  for (const pilot of state.pilots.values()) dismissPilot(turn, pilot, REASON);
}

export function reviewClosing(turn: Turn): void {
  const { closing, sites } = turn.state;
  if (!closing) return;
  const areClosed = [...sites.values()].map((site) => closeSite(turn, site, closing.sinceMs));
  closing.closed = areClosed.every(Boolean);
}

/** A worker that has answered, and holds no task, is waiting only for its runners to exit. */
function patienceFor({ hasSignedOff, assigned }: Worker): number {
  return CLOSING_PATIENCE_MS + (hasSignedOff && assigned.size === 0 ? RUNNER_EXIT_MS : 0);
}

function closeSite(turn: Turn, site: Site, sinceMs: number): boolean {
  const workers = [...site.pilots].flatMap((pilot) => pilot.workers);
  if (site.submitting.length > 0 || site.cancelling) return false;
  if (workers.some((worker) => worker.connected && turn.nowMs < sinceMs + patienceFor(worker))) return false;
  for (const worker of workers) loseWorker(turn, worker, REASON);

  const withoutJobId = site.spec.capabilities.isPolled ? [...site.pilots].filter(({ info }) => info.job === null) : [];
  // These pilots are looked for until a listing names their jobs, or they are known to be gone.
  if (withoutJobId.length > 0 && (site.listedAtMs < sinceMs || site.listingError === null)) {
    requestListing(turn, site, withoutJobId);
    return false;
  }

  // A pilot that could not be cancelled stays in the store, for `drover cancel` to try again.
  const due = [...site.pilots].filter(({ cancelAtMs }) => cancelAtMs !== Infinity);
  if (due.length > 0) requestCancel(turn, site, due);
  return due.length === 0;
}
