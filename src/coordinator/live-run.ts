import type { Changes } from '../model/change.ts';
import type { Code, Ending, ExecutionSpec, RunId, RunSpec } from '../model/run.ts';
import { type FileSetProvider, Shipping } from '../staging/stage-in.ts';
import type { Store } from '../store/store.ts';
import type { RunChanges } from '../store/write/changes.ts';
import type { RunWriter } from '../store/write/run-writer.ts';
import { Condition } from '../system/clock.ts';
import type { PrerequisiteTracker } from './prerequisite-tracker.ts';
import { QueueFeeder, type TaskStream } from './queue-feeder.ts';

/** What a worker must be sent before a run's first task. */
export interface Work {
  execution: ExecutionSpec;
  code: Code | null;
}

export interface RunOptions extends Work {
  /** The pool's own store or, for a run that must outlast the pool, one of its own. */
  store: Store;
  /** For a run that adopted workers already know by this id. */
  id?: RunId;
  isNeverAdopted?: boolean;
  writer: RunWriter;
  spec: RunSpec;
  /** Undefined if the run has only the tasks that are stored. */
  input: TaskStream | undefined;
  /** Aborted when the input should be read no further. */
  stopped: AbortController;
  fileSets?: FileSetProvider;
  /** Undefined if nothing of its tasks' files needs a look. */
  tracker?: PrerequisiteTracker;
  /** Takes remarks about the input. */
  notify: (message: string) => void;
}

export class LiveRun {
  /** What the scheduler and the workers call it. Its store has an id of its own for it. */
  readonly id: RunId;
  readonly options: RunOptions;
  readonly feeder: QueueFeeder;
  readonly shipping: Shipping;
  /** Rings when there may be something new to show. */
  readonly changed = new Condition();
  /** Set once it is stored. */
  ending: Ending | undefined;
  /** Nothing more will happen to it. Without an `ending`, a store has failed. */
  isOver = false;
  savedActivity = '';
  savedAtMs = 0;
  sweptAtMs = 0;

  constructor(id: RunId, options: RunOptions, wake: () => void) {
    this.id = id;
    this.options = options;
    const announce = (): void => {
      wake();
      this.changed.notify();
    };
    this.feeder = new QueueFeeder(options, announce);
    this.shipping = new Shipping(options);
  }

  /** Undefined if its store has failed, now or before. */
  withStore<T>(use: () => T): T | undefined {
    const { store } = this.options;
    try {
      return store.failure ? undefined : use();
    } catch (error) {
      store.fail(error);
      return undefined;
    }
  }

  end(ending: Ending | undefined): void {
    this.options.stopped.abort();
    this.ending = ending;
    this.isOver = true;
    this.changed.notify();
  }
}

export function changesByRun({
  assigned,
  unassigned,
  attempts,
  checkpoints,
  endings,
}: Changes): Map<RunId, RunChanges> {
  const parts = new Map<RunId, RunChanges>();
  const partOf = ({ run }: { run: RunId }): RunChanges => {
    let part = parts.get(run);
    if (!part) parts.set(run, (part = { assigned: [], unassigned: [], attempts: [], checkpoints: [], endings: [] }));
    return part;
  };
  for (const change of assigned) partOf(change).assigned.push(change);
  for (const change of unassigned) partOf(change).unassigned.push(change);
  for (const change of attempts) partOf(change).attempts.push(change);
  for (const change of checkpoints) partOf(change).checkpoints.push(change);
  for (const change of endings) partOf(change).endings.push(change);
  return parts;
}

export function shiftAttemptIds(changes: RunChanges, by: number): RunChanges {
  if (by === 0) return changes;
  const shifted = <Change extends { attemptId: number }>(list: Change[]): Change[] =>
    list.map((change) => ({ ...change, attemptId: change.attemptId + by }));
  return {
    ...changes,
    assigned: shifted(changes.assigned),
    unassigned: shifted(changes.unassigned),
    attempts: shifted(changes.attempts),
  };
}
