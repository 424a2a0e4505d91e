/** A run's results and logs, during the run or after it. */
import { setTimeout as sleep } from 'node:timers/promises';
import { printable } from '../model/bytes.ts';
import type { Choice } from '../model/choice.ts';
import { usageError } from '../model/errors.ts';
import type { RunSpec } from '../model/run.ts';
import { KIB } from '../model/units.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { folderOfRun, pilotFile } from '../store/layout.ts';
import { readPilots } from '../store/read/pilots.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { readAttemptsAfter, readReplacedResults, readTaskResults, type StoredResult } from '../store/read/results.ts';
import { findRun, nameBeforeRestart, type StoredRun } from '../store/read/runs.ts';
import { readTaskState } from '../store/read/tasks.ts';
import { readRange, unlessMissing } from '../system/files.ts';
import { noSuchRun, resolveRunName } from './run-names.ts';
import { guardInputOrder, selectTasks, TaskSelector } from './select-tasks.ts';
import { buildRunStatus, type RunStatus, wasStopped } from './status.ts';
import { type EndedUpdate, type TaskUpdate, UpdateReader } from './updates.ts';

const FOLLOW_MS = 250;

type Notify = (message: string) => void;

export class ResultReader {
  readonly name: string;
  readonly spec: RunSpec;
  readonly status: RunStatus;
  readonly #reader: ReadOnlyStore;
  readonly #reporter: UpdateReader;
  readonly #run: StoredRun;

  /** This is the run from before a restart of which no task has succeeded, if there is one. */
  readonly #earlier: StoredRun | undefined;

  /** With `mayBeEarlier`, it gives the results that a fruitless restart has not yet replaced. */
  constructor(typed: string | undefined, mayBeEarlier = false) {
    this.name = resolveRunName(typed);
    this.#reader = new ReadOnlyStore(folderOfRun(this.name));
    this.#reporter = new UpdateReader(this.#reader);
    this.status = buildRunStatus(this.#reader, this.name, findLiveOwner(this.#reader.folder));
    this.#earlier = mayBeEarlier ? findRun(this.#reader, nameBeforeRestart(this.name)) : undefined;
    const run = this.#earlier ?? findRun(this.#reader, this.name);
    if (!run) throw noSuchRun(this.name);
    this.#run = run;
    this.spec = run.spec;
  }

  /** Pages of the chosen tasks' outcomes in input order. A task that is still to run has none. */
  *outcomes(choice: Choice, notify?: Notify): Generator<EndedUpdate[]> {
    const hasOutcome = ({ state }: StoredResult): boolean => state !== 'waiting' || wasStopped(this.#run);
    if (this.#earlier) notify?.('these results are from before the last --restart, of which no task has succeeded');
    let hasReplaced = false;
    const checkListing = guardInputOrder(this.#reader, this.#run);
    for (const tasks of selectTasks(this.#reader, this.#run, choice, notify)) {
      for (const results of readTaskResults(this.#reader, this.#run.id, tasks)) {
        const waiting = results.flatMap(({ task, state }) =>
          state === 'waiting' && choice.states.length === 0 ? task : [],
        );
        const replaced = readReplacedResults(this.#reader, this.#run.id, waiting);
        checkListing();
        if (replaced.size > 0 && !hasReplaced)
          notify?.('some of these results are out of date, and wait to be replaced');
        hasReplaced ||= replaced.size > 0;
        const shown = results.map((result) => replaced.get(result.task) ?? result);
        yield shown.filter(hasOutcome).map((result) => this.#reporter.ended(result));
      }
    }
  }

  /** Pages of the chosen tasks' attempts as they ended, and then of those under way if `running`. */
  async *attempts(
    choice: Choice,
    { follow, running, notify }: { follow: boolean; running: boolean; notify?: Notify },
  ): AsyncGenerator<TaskUpdate[]> {
    const reader = this.#reader;
    const { id } = this.#run;
    const chooser = new TaskSelector(reader, this.#run, choice, notify);
    const { named } = chooser;
    const only = named?.length === 1 ? named[0] : null;
    let after = 0;
    for await (const _look of this.#looks(follow)) {
      chooser.refresh();
      const settled = named?.every((task) => readTaskState(reader, id, task) !== 'waiting');
      for (let page; (page = readAttemptsAfter(reader, id, after, only)).length > 0; after = page.at(-1)?.id ?? after) {
        yield page.filter((result) => chooser.has(result)).map((result) => this.#reporter.ended(result));
      }
      if (settled) return;
      if (running) yield this.#reporter.running(id, (talker) => chooser.has({ ...talker, state: 'waiting' }));
    }
  }

  /** `wanted` is a pilot's id, or its job's. */
  async *pilotLog(wanted: string, follow: boolean): AsyncGenerator<Buffer> {
    const pilots = readPilots(this.#reader, 'all');
    const pilot = pilots.find(({ id }) => id === wanted) ?? pilots.findLast(({ job }) => job?.split(';')[0] === wanted);
    if (!pilot) {
      const ids = printable(pilots.map(({ id }) => id).join(', '), 300);
      throw usageError(
        `run ${this.name} has no pilot ${printable(wanted)}`,
        ids ? `Its pilots are ${ids}.` : undefined,
      );
    }
    const log = pilotFile(this.#reader.folder, pilot.id, 'log');
    let offset = 0;
    for await (const _look of this.#looks(follow)) {
      const ended = !readPilots(this.#reader, 'unended').some(({ id }) => id === pilot.id);
      for (let bytes; (bytes = unlessMissing(() => readRange(log, offset, 256 * KIB)))?.length; offset += bytes.length)
        yield bytes;
      if (ended) return;
    }
  }

  close(): void {
    this.#reader.refresh();
  }

  /** Once; or if `follow`, again and again, with a last look after the coordinator has gone. */
  async *#looks(follow: boolean): AsyncGenerator<void> {
    for (;;) {
      const last = !follow || !findLiveOwner(this.#reader.folder);
      this.#reader.refresh();
      yield;
      if (last) return;
      await sleep(FOLLOW_MS);
    }
  }
}
