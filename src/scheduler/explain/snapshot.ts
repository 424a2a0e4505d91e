/** The pool at this moment, as plain data for those who watch it. Nothing here changes the state. */
import type { AttemptId } from '../../model/attempt.ts';
import { noChanges } from '../../model/change.ts';
import type { PilotInfo } from '../../model/pilot.ts';
import type { SiteView } from '../../model/views.ts';
import { countSlotsUsed } from '../dispatch/packing.ts';
import type { Turn } from '../events.ts';
import { listRunningAttempts, type Run, type State } from '../state.ts';
import { buildPoolView, type WorkerView } from './activity.ts';
import { explainSite } from './wait-reasons.ts';

export interface PoolSnapshot {
  sites: Pick<SiteView, 'name' | 'type' | 'cap' | 'wanted' | 'reason'>[];
  pilots: (PilotInfo & { leftMs: number | null })[];
  workers: WorkerView[];
}

export interface RunningAttempt {
  attemptId: AttemptId;
  task: number;
  attempt: number;
  worker: string;
  /** Null, as is its start, until it has lasted a moment. */
  slot: number | null;
  startedAtMs: number | null;
  weight: number;
}

/** For rules that take a turn, and are only asked. */
export function createReadOnlyTurn(state: State, nowMs: number): Turn {
  return { state, nowMs, effects: { changes: noChanges(), orders: [], calls: [], notices: [], runNotices: [] } };
}

export function buildSnapshot(turn: Turn): PoolSnapshot {
  const { state, nowMs } = turn;
  return {
    sites: [...state.sites.values()]
      .filter(({ spec, pilots }) => spec.workers > 0 || pilots.size > 0)
      .map((site) => ({
        name: site.spec.name,
        type: site.spec.type,
        cap: site.spec.workers,
        wanted: site.wanted,
        reason: explainSite(turn, site),
      })),
    pilots: [...state.pilots.values()].map(({ info, endsAtMs }) => ({
      ...info,
      leftMs: Number.isFinite(endsAtMs) ? Math.max(0, endsAtMs - nowMs) : null,
    })),
    workers: buildPoolView(state).workers,
  };
}

export function snapshotRunningAttempts({ workers }: State, run: Run): RunningAttempt[] {
  return [...workers.values()].flatMap((worker) =>
    listRunningAttempts(worker, run).map((attempt) => {
      const { attemptId, task, number, slot, startedAtMs } = attempt;
      return {
        attemptId,
        task: task.task,
        attempt: number,
        worker: worker.id,
        slot,
        startedAtMs,
        weight: countSlotsUsed(attempt),
      };
    }),
  );
}
