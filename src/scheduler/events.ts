/** Events are all that goes into the scheduler, and effects are all that comes out. */

import type { Assignment, AttemptId, Outcome } from '../model/attempt.ts';
import { type Changes, noChanges } from '../model/change.ts';
import type { PeakSums } from '../model/peaks.ts';
import type {
  CancelFailure,
  PilotListing,
  PilotRef,
  PilotRequest,
  StoredPilot,
  SubmitResult,
  WorkerRegistration,
} from '../model/pilot.ts';
import type { AssignedResources, TaskOptions } from '../model/resources.ts';
import type { Ending, OpenTask, RunId, RunPolicy } from '../model/run.ts';
import type { SiteSpec } from '../model/site.ts';
import type { State, Worker } from './state.ts';

interface AttemptStart {
  worker: string;
  attemptId: AttemptId;
  slot: number;
  startedAtMs: number;
}

export type Event =
  | { kind: 'tick' }
  | { kind: 'poolOpened'; sites: SiteSpec[]; pilots: StoredPilot[]; workers: WorkerRegistration[] }
  | { kind: 'poolClosing' }
  /** `sites` has every site, with no workers for one that is no longer wanted. */
  | { kind: 'sitesChanged'; sites: SiteSpec[] }
  | { kind: 'poolPaused'; isPaused: boolean }
  /** An earlier coordinator left the `assignments`, and saw the `peaks`. */
  | { kind: 'runOpened'; run: RunId; policy: RunPolicy; assignments: (Assignment & OpenTask)[]; peaks?: PeakSums }
  /**
   * `open` counts all tasks without an outcome, and `more` says that the store has some beyond these. `backlog` counts
   * those for each resource class but the default one.
   */
  | {
      kind: 'tasksLoaded';
      run: RunId;
      tasks: OpenTask[];
      open: number;
      total: number;
      inputOpen: boolean;
      more: boolean;
      /** How many of the open tasks wait in the store for others. */
      blockedCount?: number;
      backlog?: Map<string, number>;
    }
  /** Each of the tasks gets an answer in `withdrawals`, now or later. With `kill`, those that have started go too. */
  | { kind: 'tasksWithdrawn'; run: RunId; tasks: number[]; kill: boolean }
  | { kind: 'policyChanged'; run: RunId; policy: RunPolicy }
  | { kind: 'tasksAdded'; run: RunId }
  /** The store's waiting tasks will be loaded again from the first. Any attempts of `tasks` are stopped, for this reason. */
  | { kind: 'tasksUnloaded'; run: RunId; tasks: number[]; reason: string; hasNewRequests: boolean }
  | { kind: 'runStopped'; run: RunId; ending: Ending; when: 'now' | 'soon' }
  /** `leftMs` is the walltime that the worker's batch system says is left. */
  | {
      kind: 'workerJoined';
      worker: Omit<WorkerRegistration, 'joinedAtMs'>;
      ageMs: number;
      leftMs: number | null;
      attemptIds: AttemptId[];
    }
  | { kind: 'workerRefused'; pilot: string; reason: string }
  | { kind: 'workerLeaving'; worker: string; reason: string }
  | { kind: 'workerDisconnected'; worker: string; reason: string; silent: boolean }
  | ({ kind: 'attemptStarted' } & AttemptStart)
  | ({ kind: 'attemptEnded'; outcome: Outcome } & AttemptStart)
  /** The worker has answered `endRanks`, and so has outlived the attempt. */
  | { kind: 'ranksEnded'; worker: string; attemptId: AttemptId }
  | { kind: 'attemptCheckpointed'; worker: string; attemptId: AttemptId; value: string }
  /** `thrown` is as in a failed function's outcome. The attempts come back separately. */
  | {
      kind: 'setupFailed';
      worker: string;
      run: RunId;
      message: string;
      thrown: string | null;
      isGeneral?: boolean;
      needsOptions?: true;
    }
  | { kind: 'workerBlocked'; worker: string; run: RunId; reason: string | null }
  /** The worker runs this many tasks at once for now. It gives its `cpuLimit` only in answer to `resize`. */
  | { kind: 'workerResized'; worker: string; slots: number; cpuLimit?: number | null }
  | { kind: 'workerDraining'; worker: string }
  | { kind: 'attemptsReturned'; worker: string; attemptIds: AttemptId[] }
  | { kind: 'pilotsSubmitted'; site: string; submission: SubmitResult }
  | { kind: 'pilotsListed'; site: string; listing: PilotListing }
  | { kind: 'pilotsCancelled'; site: string; pilots: string[]; failure: CancelFailure | null };

export type EventOf<Kind extends Event['kind']> = Extract<Event, { kind: Kind }>;

export type WorkerOrder =
  | {
      kind: 'assign';
      run: RunId;
      tasks: {
        attemptId: AttemptId;
        task: number;
        attempt: number;
        input: string;
        slot: number | null;
        resources: AssignedResources | null;
        options: TaskOptions | undefined;
      }[];
    }
  | { kind: 'recall'; count: number }
  | { kind: 'resize'; perCpu: number; plus: number }
  | { kind: 'withdraw'; attemptIds: AttemptId[] }
  | { kind: 'kill'; attemptIds: AttemptId[]; reason: string }
  | { kind: 'endRanks'; attemptId: AttemptId }
  | { kind: 'stop'; reason: string; graceMs: number | null };

export type SiteCall = { site: string } & (
  | ({ kind: 'submit' } & PilotRequest)
  | { kind: 'list' | 'cancel'; pilots: PilotRef[] }
);

/** A task was withdrawn before it had started, or afterwards, or not at all. */
export type WithdrawalAnswer = 'unstarted' | 'killed' | 'refused';

export interface Effects {
  /** The changes must be stored before any other effect is acted on. */
  changes: Changes;
  orders: { worker: string; order: WorkerOrder }[];
  calls: SiteCall[];
  /** Workers have reported that these tasks have started. */
  starts: { run: RunId; task: number }[];
  withdrawals: { run: RunId; task: number; answer: WithdrawalAnswer }[];
  /** Notices are for the user to read. Those about one run alone are in `runNotices`. */
  notices: string[];
  runNotices: { run: RunId; message: string }[];
}

/** Every rule works on a turn. Code that only asks about the state makes one too, and ignores its effects. */
export interface Turn {
  state: State;
  nowMs: number;
  effects: Effects;
}

export function createTurn(state: State, nowMs: number): Turn {
  const effects = {
    changes: noChanges(),
    orders: [],
    calls: [],
    starts: [],
    withdrawals: [],
    notices: [],
    runNotices: [],
  };
  return { state, nowMs, effects };
}

/** An order for a worker that is not connected is dropped. What it holds is reconciled when it comes back. */
export function sendOrder({ effects }: Turn, worker: Worker, order: WorkerOrder): void {
  if (worker.connected) effects.orders.push({ worker: worker.id, order });
}
