/** A run's results and logs, during the run or after it. */

import { setTimeout as sleep } from 'node:timers/promises';
import { printable } from '../model/bytes.ts';
import type { Choice } from '../model/choice.ts';
import type { Notify } from '../model/context.ts';
import { usageError } from '../model/errors.ts';
import type { RunSpec } from '../model/run.ts';
import { KIB } from '../model/units.ts';
import { parseReference } from '../model/value-file.ts';
import type { RunStatus } from '../model/views.ts';
import { Chain } from '../store/chain.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { folderOfRun, pilotFile } from '../store/layout.ts';
import { readPilots } from '../store/read/pilots.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { readAttemptsAfter, readReplacedResults, readTaskResults, type StoredResult } from '../store/read/results.ts';
import { findRun, nameBeforeRestart, type StoredRun } from '../store/read/runs.ts';
import { readTaskState } from '../store/read/tasks.ts';
import { findStoredValueFile, missingValueError } from '../store/read/value-files.ts';
import { readRange, unlessMissing } from '../system/files.ts';
import { reviewChain } from './chain-jobs.ts';
import { requireRun, resolveRunName } from './run-names.ts';
import { guardInputOrder, selectTasks, TaskSelector } from './select-tasks.ts';
import { buildRunStatus, wasStopped } from './status.ts';
import { type EndedUpdate, type TaskUpdate, UpdateReader } from './updates.ts';
import { readStoredInput } from './value-json.ts';

const FOLLOW_MS = 250;

export class ResultReader {
  readonly name: string;
  readonly spec: RunSpec;
  readonly status: RunStatus;
  readonly #store: ReadOnlyStore;
  readonly #updates: UpdateReader;
  readonly #run: StoredRun;
  /** This is the run from before a restart of which no task has succeeded, if there is one. */
  readonly #beforeRestart: StoredRun | undefined;

  /** With `mayBeEarlier`, the reader gives the results that a restart has not yet replaced. */
  constructor(typed: string | undefined, mayBeEarlier = false) {
    this.name = resolveRunName(typed);
    this.#store = new ReadOnlyStore(folderOfRun(this.name));
    this.#updates = new UpdateReader(this.#store);
    this.status = buildRunStatus(this.#store, this.name, findLiveOwner(this.#store.folder));
    this.#beforeRestart = mayBeEarlier ? findRun(this.#store, nameBeforeRestart(this.name)) : undefined;
    this.#run = this.#beforeRestart ?? requireRun(this.#store, this.name);
    this.spec = this.#run.spec;
  }

  /** Yields pages of the chosen tasks' outcomes in input order. A task that is still to run has none. */
  *outcomes(choice: Choice, notify?: Notify): Generator<EndedUpdate[]> {
    const hasOutcome = ({ state }: StoredResult): boolean => state !== 'waiting' || wasStopped(this.#run);
    if (this.#beforeRestart)
      notify?.('these results are from before the last --restart, of which no task has succeeded');
    let hasReplaced = false;
    const checkOrder = guardInputOrder(this.#store, this.#run);
    for (const tasks of selectTasks(this.#store, this.#run, choice, notify)) {
      for (const results of readTaskResults(this.#store, this.#run.id, tasks)) {
        const waiting = results.flatMap(({ task, state }) => (state === 'waiting' ? task : []));
        const replaced = readReplacedResults(this.#store, this.#run.id, choice.states.length === 0 ? waiting : []);
        checkOrder();
        if (replaced.size > 0 && !hasReplaced)
          notify?.('some of these results are out of date, and wait to be replaced');
        hasReplaced ||= replaced.size > 0;
        const shown = results.map((result) => replaced.get(result.task) ?? result);
        yield shown.filter(hasOutcome).map((result) => this.#toUpdate(result));
      }
    }
  }

  /** Yields pages of the chosen tasks' attempts as they ended, and then of those under way if `running`. */
  async *attempts(
    choice: Choice,
    { follow, running, notify }: { follow: boolean; running: boolean; notify?: Notify },
  ): AsyncGenerator<TaskUpdate[]> {
    const store = this.#store;
    const { id } = this.#run;
    const selector = new TaskSelector(store, this.#run, choice, notify);
    const { named } = selector;
    const only = named?.length === 1 ? named[0] : null;
    let after = 0;
    for await (const _poll of this.#poll(follow)) {
      selector.refresh();
      const settled = named?.every((task) => readTaskState(store, id, task) !== 'waiting');
      for (;;) {
        const page = readAttemptsAfter(store, id, after, only);
        if (page.length === 0) break;
        after = page.at(-1)?.id ?? after;
        yield page.filter((result) => selector.has(result)).map((result) => this.#toUpdate(result));
      }
      if (settled) return;
      if (running) yield this.#updates.running(id, (row) => selector.has({ ...row, state: 'waiting' }));
    }
  }

  /** `wanted` is a pilot's id, or its job's. */
  async *pilotLog(wanted: string, follow: boolean): AsyncGenerator<Buffer> {
    const pilots = readPilots(this.#store, 'all');
    const pilot = pilots.find(({ id }) => id === wanted) ?? pilots.findLast(({ job }) => job?.split(';')[0] === wanted);
    if (!pilot) {
      const ids = printable(pilots.map(({ id }) => id).join(', '), 300);
      const hint = ids ? `Its pilots are ${ids}.` : undefined;
      throw usageError(`run ${this.name} has no pilot ${printable(wanted)}`, hint);
    }
    const log = pilotFile(this.#store.folder, pilot.id, 'log');
    let offset = 0;
    for await (const _poll of this.#poll(follow)) {
      const ended = !readPilots(this.#store, 'unended').some(({ id }) => id === pilot.id);
      for (;;) {
        const bytes = unlessMissing(() => readRange(log, offset, 256 * KIB));
        if (!bytes?.length) break;
        offset += bytes.length;
        yield bytes;
      }
      if (ended) return;
    }
  }

  findValueFile(id: string): string {
    const path = findStoredValueFile(this.#store, id);
    if (path === undefined) throw missingValueError(id);
    return path;
  }

  close(): void {
    this.#store.refresh();
  }

  #toUpdate(row: StoredResult): EndedUpdate {
    const store = this.#store;
    const { input, result } = row;
    const file = parseReference(result);
    const update = this.#updates.ended(row);
    let path: string | undefined;
    // A value file is read, and checked against its checksum, only if it is printed.
    if (parseReference(input)) Object.defineProperty(row, 'input', { get: () => readStoredInput(store.folder, input) });
    if (file && file.codec !== 'pickle')
      Object.defineProperty(update, 'resultPath', { get: () => (path ??= findStoredValueFile(store, file.id)) });
    return update;
  }

  /** Refreshes the store once or, with `follow`, again and again until after the coordinator has gone. */
  async *#poll(follow: boolean): AsyncGenerator<void> {
    for (;;) {
      if (follow) await reviewChain(this.name);
      const last = !follow || !(findLiveOwner(this.#store.folder) ?? Chain.findActive(this.#store.folder));
      this.#store.refresh();
      yield;
      if (last) return;
      await sleep(FOLLOW_MS);
    }
  }
}
