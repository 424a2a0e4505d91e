/**
 * The scheduler decides which task goes to which slot, and how many pilots each site needs. It has no I/O, clock or
 * randomness of its own. An event about tasks costs in proportion to the tasks that it touches. Any other event also
 * has each worker and pilot reviewed.
 */
import type { AttemptId } from '../model/attempt.ts';
import type { Timeouts } from '../model/site.ts';
import { onAttemptCheckpointed, onAttemptEnded, onAttemptStarted, onAttemptsReturned } from './attempts.ts';
import { autoscale, retryFailedSites } from './autoscale/autoscale.ts';
import { failUnschedulable } from './autoscale/unschedulable.ts';
import { closePool, reviewClosing } from './closing.ts';
import { type ReleaseQuery, releaseBlockedTasks } from './dependencies.ts';
import { dispatch } from './dispatch/dispatch.ts';
import { speculate } from './dispatch/speculation.ts';
import { createTurn, type Effects, type Event, type Turn } from './events.ts';
import {
  addManualPilot,
  onPilotsCancelled,
  onPilotsListed,
  onPilotsSubmitted,
  onPoolOpened,
  reviewPilots,
} from './pilots.ts';
import { endFinishedRuns, onRunOpened, onSetupFailed, onTasksLoaded, releaseDelayed, stopRun } from './runs.ts';
import type { State } from './state.ts';
import {
  onWorkerBlocked,
  onWorkerDisconnected,
  onWorkerDraining,
  onWorkerJoined,
  onWorkerLeaving,
  onWorkerRefused,
  onWorkerResized,
  reviewWorkers,
} from './workers.ts';

/** Delays and timeouts are noticed at the next tick. */
export const TICK_MS = 100;

const MANY_ATTEMPTS = 256;
const MAX_TURN_GAP_MS = 100;
/** A slot may be left waiting for the next turn for this share of its task's time. */
const TURN_GAP_SHARE = 0.01;

const TASK_EVENTS = new Set<Event['kind']>([
  'attemptStarted',
  'attemptCheckpointed',
  'attemptEnded',
  'attemptsReturned',
  'tasksLoaded',
]);

export function createState(timeouts: Timeouts, firstAttemptId: AttemptId, nextPilot: number): State {
  return {
    timeouts,
    nextAttemptId: firstAttemptId,
    nextPilot,
    runs: new Map(),
    attempts: new Map(),
    workers: new Map(),
    withFreeSlots: new Set(),
    withPrefetched: new Set(),
    slotsByKey: { recent: new Map(), older: new Map() },
    pilots: new Map(),
    sites: new Map(),
    stalePilots: new Set(),
    excludedNodes: new Map(),
    closing: null,
  };
}

export function step(state: State, events: readonly Event[], nowMs: number, query?: ReleaseQuery): Effects {
  const turn = createTurn(state, nowMs);
  let review = state.pilots.size === 0 || state.closing !== null;
  for (const event of events) {
    apply(turn, event);
    review ||= !TASK_EVENTS.has(event.kind);
  }
  releaseDelayed(turn);
  if (review) {
    reviewWorkers(turn);
    failUnschedulable(turn);
  }
  if (query) releaseBlockedTasks(turn, query);
  dispatch(turn);
  if (review) {
    speculate(turn);
    if (state.closing) reviewClosing(turn);
    else autoscale(turn);
    reviewPilots(turn);
  }
  endFinishedRuns(turn);
  return turn.effects;
}

/** With many slow tasks, fewer and larger turns cost far less, and waste hardly any slot time. */
export function turnGapMs({ attempts, runs }: State): number {
  if (attempts.size < MANY_ATTEMPTS) return 0;
  return Math.min(MAX_TURN_GAP_MS, ...[...runs.values()].map(({ meanTaskMs }) => TURN_GAP_SHARE * (meanTaskMs ?? 0)));
}

function apply(turn: Turn, event: Event): void {
  switch (event.kind) {
    case 'attemptEnded':
      return onAttemptEnded(turn, event);
    case 'attemptStarted':
      return onAttemptStarted(turn, event);
    case 'attemptsReturned':
      return onAttemptsReturned(turn, event);
    case 'attemptCheckpointed':
      return onAttemptCheckpointed(turn, event);
    case 'setupFailed':
      return onSetupFailed(turn, event);
    case 'workerBlocked':
      return onWorkerBlocked(turn, event);
    case 'workerResized':
      return onWorkerResized(turn, event);
    case 'workerDraining':
      return onWorkerDraining(turn, event);
    case 'tick':
      return;
    case 'poolOpened':
      return onPoolOpened(turn, event);
    case 'poolClosing':
      return closePool(turn);
    case 'runOpened':
      retryFailedSites(turn);
      return onRunOpened(turn, event);
    case 'tasksLoaded':
      return onTasksLoaded(turn, event);
    case 'runStopped': {
      const run = turn.state.runs.get(event.run);
      return run && stopRun(turn, run, event.ending, event.when);
    }
    case 'workerJoined':
      addManualPilot(turn, event.worker.pilot);
      return onWorkerJoined(turn, event);
    case 'workerRefused':
      return onWorkerRefused(turn, event);
    case 'workerLeaving':
      return onWorkerLeaving(turn, event);
    case 'workerDisconnected':
      return onWorkerDisconnected(turn, event);
    case 'pilotsSubmitted':
      return onPilotsSubmitted(turn, event);
    case 'pilotsListed':
      return onPilotsListed(turn, event);
    case 'pilotsCancelled':
      return onPilotsCancelled(turn, event);
  }
}
