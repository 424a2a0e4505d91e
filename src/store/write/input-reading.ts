/** A reading is one pass through a run's input. It decides what becomes of each stored task that turns up in it again. */

import { printable } from '../../model/bytes.ts';
import { inputError } from '../../model/errors.ts';
import { type Input, type InputBatch, type TaskIdentity, untag } from '../../model/input.ts';
import { spell } from '../../model/option-names.ts';
import type { OnChange } from '../../model/prerequisites.ts';
import type { TaskOptions } from '../../model/resources.ts';
import type { StoredTaskState } from '../../model/run.ts';
import type { Database } from '../engine/database.ts';
import { compareWithInput, readStoredTasks, type StoredTask } from '../read/continuation.ts';
import type { StoredRun } from '../read/runs.ts';
import type { Checkpoints } from './checkpoints.ts';
import type { InputMatcher } from './input-matcher.ts';
import { markOutdated, reopenTasks, replaceInput, saveLatestInput } from './reopen.ts';

export interface ReadingOptions {
  database: Database;
  run: StoredRun;
  checkpoints: Checkpoints;
  matcher: InputMatcher;
  identity: TaskIdentity;
  /** This applies to the inputs that come too late for the continuation plan. */
  onChange: OnChange;
  /** A task that has failed does not run again. */
  leavesFailed: boolean;
}

/** A task that has turned up again, as it was stored, and the state that it has from now on. */
export interface Relisting {
  stored: StoredTask;
  state: Exclude<StoredTaskState, 'skipped'>;
}

export class InputReading {
  readonly options: ReadingOptions;

  constructor(options: ReadingOptions) {
    this.options = options;
  }

  /**
   * `matches` has the stored task for each input that has one, by the input's index. The `adopted` tasks are those that an
   * earlier coordinator had handed out. The caller must have begun a transaction.
   */
  match(batch: InputBatch, adopted: Set<number>): { matches: Map<number, number>; relistings: Relisting[] } {
    const { database, run, checkpoints, matcher, identity } = this.options;
    const matches = batch.matches ?? matcher.match(batch.inputs);
    const relistings: Relisting[] = [];
    if (matches.size === 0) return { matches, relistings };
    const indexes = new Map([...matches].map(([index, task]) => [task, index]));
    for (const stored of readStoredTasks(database, run.id, [...indexes.keys()])) {
      const { task, state } = stored;
      const index = indexes.get(task) ?? 0;
      const input = batch.inputs[index] ?? stored.input;
      const isChanged = state !== 'done' && (identity.explicitKey?.differs(stored.input, input) ?? false);
      if (isChanged && state === 'waiting' && adopted.has(task)) {
        // A worker may be running it with its old values, so the new ones make a task of their own.
        matches.delete(index);
        continue;
      }
      const reason = batch.outdated?.get(task);
      if (reason !== undefined) this.#reopenOutdated(task, reason);
      const isCurrent = reason === undefined && !isChanged;
      if (
        state === 'done' &&
        isCurrent &&
        (batch.matches || this.#staysDone(stored, input, batch.taskOptions?.[index]))
      ) {
        this.#noteLatestInput(stored, input);
        relistings.push({ stored, state });
      } else if (state === 'failed' && isCurrent && this.options.leavesFailed) {
        relistings.push({ stored, state });
      } else if (state === 'cancelled' && run.spec.inputOptions !== null) {
        relistings.push({ stored, state });
      } else {
        // A program that asks for a cancelled task again has no other way to redo it.
        if (state === 'cancelled') reopenTasks(database, run.id, [task]);
        if (isChanged) checkpoints.drop(task);
        relistings.push({ stored, state: 'waiting' });
      }
    }
    return { matches, relistings };
  }

  /** A record shows the corrected cells that its command does not use, and otherwise the input that it ran with. */
  #noteLatestInput(stored: StoredTask, input: Input): void {
    const {
      database,
      run,
      identity: { explicitKey },
    } = this.options;
    if (!explicitKey || input === (stored.latestInput ?? stored.input)) return;
    const isEquivalent =
      input === stored.input || (run.spec.function === null && !explicitKey.differs(stored.input, input));
    if (isEquivalent) replaceInput(database, run.id, stored.task, input);
    saveLatestInput(database, run.id, stored.task, isEquivalent ? null : input);
  }

  /** Deals with a done task whose input came too late for the continuation plan, as from a slow pipe. */
  #staysDone(stored: StoredTask, input: Input, taskOptions: TaskOptions | null | undefined): boolean {
    const { database, run, identity, onChange } = this.options;
    const difference = compareWithInput(stored, { input, taskOptions }, identity);
    if (difference === undefined) return true;
    if (difference === 'command' && onChange === 'refuse') {
      throw inputError(
        `the command, paths or variables of finished task ${stored.task} have changed: ${printable(untag(input), 200)}`,
        spell`Add --update to run such tasks again, or --keep-done to keep their results.`,
      );
    }
    const isKept = difference === 'command' && onChange === 'keepDone';
    markOutdated(database, run.id, [[stored.task, 'its description changed']]);
    if (!isKept) reopenTasks(database, run.id, [stored.task]);
    return isKept;
  }

  #reopenOutdated(task: number, reason: string): void {
    const { database, run } = this.options;
    markOutdated(database, run.id, [[task, reason]]);
    reopenTasks(database, run.id, [task]);
  }
}
