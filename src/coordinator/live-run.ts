import type { Changes } from '../model/change.ts';
import type { Code, Ending, Recipe, RunId, RunSpec } from '../model/run.ts';
import { type Parcels, Shipping } from '../staging/stage-in.ts';
import type { RunChanges } from '../store/changes.ts';
import type { Ledger } from '../store/ledger.ts';
import type { Store } from '../store/store.ts';
import { Bell } from '../system/clock.ts';
import { Feeder, type TaskStream } from './feeder.ts';
import type { Tracker } from './tracker.ts';

/** What a worker must be sent before a run's first task. */
export interface Work {
  recipe: Recipe;
  code: Code | null;
}

export interface RunOptions extends Work {
  /** The pool's own store or, for a run that must outlast the pool, one of its own. */
  store: Store;
  /** For a run that adopted workers already know by this id. */
  id?: RunId;
  isNeverAdopted?: boolean;
  ledger: Ledger;
  spec: RunSpec;
  /** Undefined if the run has only the tasks that are stored. */
  input: TaskStream | undefined;
  /** Aborted when the input should be read no further. */
  stopped: AbortController;
  parcels?: Parcels;
  /** Undefined if nothing of its tasks' files needs a look. */
  tracker?: Tracker;
  /** Takes remarks about the input. */
  notify: (message: string) => void;
}

export class LiveRun {
  /** What the scheduler and the workers call it. Its store has an id of its own for it. */
  readonly id: RunId;
  readonly options: RunOptions;
  readonly feeder: Feeder;
  readonly shipping: Shipping;
  /** Rings when there may be something new to show. */
  readonly changed = new Bell();
  /** Set once it is stored. */
  ending: Ending | undefined;
  /** Nothing more will happen to it. Without an `ending`, a store has failed. */
  over = false;
  savedActivity = '';
  savedAtMs = 0;
  sweptAtMs = 0;

  constructor(id: RunId, options: RunOptions, wake: () => void) {
    this.id = id;
    this.options = options;
    const announce = (): void => {
      wake();
      this.changed.ring();
    };
    this.feeder = new Feeder(options, announce);
    this.shipping = new Shipping(options);
  }

  /** Undefined if its store has failed, now or before. */
  guarded<T>(use: () => T): T | undefined {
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
    this.over = true;
    this.changed.ring();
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

export function shiftTickets(changes: RunChanges, by: number): RunChanges {
  if (by === 0) return changes;
  const shifted = <Change extends { ticket: number }>(list: Change[]): Change[] =>
    list.map((change) => ({ ...change, ticket: change.ticket + by }));
  return {
    ...changes,
    assigned: shifted(changes.assigned),
    unassigned: shifted(changes.unassigned),
    attempts: shifted(changes.attempts),
  };
}
