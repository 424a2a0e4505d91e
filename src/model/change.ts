import type { Assignment, AttemptId, EndedAttempt } from './attempt.ts';
import type { PilotInfo, WorkerRegistration } from './pilot.ts';
import type { Ending, RunId } from './run.ts';

/** The facts that one turn of the scheduler makes. They are stored together, before anyone hears of them. */
export interface Changes {
  /** An assignment comes again once its start is known. */
  assigned: Assignment[];
  /** These attempts were handed back without having started. */
  unassigned: { run: RunId; attemptId: AttemptId }[];
  attempts: EndedAttempt[];
  checkpoints: { run: RunId; task: number; value: string }[];
  pilots: PilotInfo[];
  workers: WorkerRegistration[];
  endings: { run: RunId; ending: Ending }[];
}

export function noChanges(): Changes {
  return { assigned: [], unassigned: [], attempts: [], checkpoints: [], pilots: [], workers: [], endings: [] };
}
