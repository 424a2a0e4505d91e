/** All that goes into the scheduler, and all that comes out. */
import type { Assignment, AttemptId, Outcome } from '../model/attempt.ts';
import type { Changes } from '../model/change.ts';
import type {
  CancelFailure,
  PilotListing,
  PilotRef,
  PilotRequest,
  StoredPilot,
  SubmitResult,
  WorkerRegistration,
} from '../model/pilot.ts';
import type { AssignedResources } from '../model/resources.ts';
import type { Ending, OpenTask, RunId, RunPolicy } from '../model/run.ts';
import type { SiteSpec } from '../model/site.ts';
import type { State } from './state.ts';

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
  /** `held` are the assignments that an earlier coordinator left. */
  | { kind: 'runOpened'; run: RunId; policy: RunPolicy; held: (Assignment & OpenTask)[] }
  /** `open` counts all tasks without an outcome, and `more` says that the store has some beyond these.
   * `backlog` counts those for each kind but the plain one. */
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
  | { kind: 'runStopped'; run: RunId; ending: Ending; when: 'now' | 'soon' }
  /** `leftMs` is what its batch system says is left of its walltime. */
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
  | { kind: 'attemptCheckpointed'; worker: string; attemptId: AttemptId; value: string }
  /** `thrown` is as in a failed function's outcome. The attempts come back separately. */
  | { kind: 'setupFailed'; worker: string; run: RunId; message: string; thrown: string | null }
  | { kind: 'workerBlocked'; worker: string; run: RunId; reason: string | null }
  /** Its machine's limits let it run only this many tasks at once for now. */
  | { kind: 'workerResized'; worker: string; slots: number }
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
        share: AssignedResources | null;
      }[];
    }
  | { kind: 'recall'; count: number }
  | { kind: 'kill'; attemptIds: AttemptId[]; reason: string }
  | { kind: 'stop'; reason: string; graceMs: number | null };

export type SiteCall = { site: string } & (
  | ({ kind: 'submit' } & PilotRequest)
  | { kind: 'list' | 'cancel'; pilots: PilotRef[] }
);

export interface Effects {
  /** To be stored before any of the others is acted on. */
  changes: Changes;
  orders: { worker: string; order: WorkerOrder }[];
  calls: SiteCall[];
  /** What the user should hear of. */
  notices: string[];
  /** The same, where it is about one run alone. */
  runNotices: { run: RunId; message: string }[];
}

/** What every rule works on. */
export interface Turn {
  state: State;
  nowMs: number;
  effects: Effects;
}
