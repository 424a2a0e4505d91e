/**
 * A live run's results in the order in which they are shown. They are read back from the store, so nothing is shown
 * before it is stored, and a slow reader costs no memory. Each task of the listing comes exactly once.
 */
import type { EndedAttempt } from '../model/attempt.ts';
import type { OutputSpec } from '../model/run.ts';
import { readAttemptsAfter, readResultsBetween, type StateFilter, type StoredResult } from '../store/read/results.ts';
import { findFirstWaitingPosition } from '../store/read/tasks.ts';
import type { Store } from '../store/store.ts';
import type { RunWriter } from '../store/write/run-writer.ts';
import { type TaskUpdate, UpdateReader } from './updates.ts';

/** A call that succeeded and printed nothing, in brief. */
export interface ReturnValue {
  kind: 'value';
  position: number;
  result: string;
  /** About how much of the store it takes up. */
  chars: number;
}

export class ResultStream {
  readonly #store: Store;
  readonly #writer: RunWriter;
  readonly #output: OutputSpec;
  readonly #reporter: UpdateReader;
  /** Attempts up to this one are from earlier coordinators. */
  readonly #earlier: number;
  readonly #continued: boolean;
  #attempt: number;
  #position: number;
  /** No stored attempt lies between those that have been passed and the writer's `recent` ones. */
  #passed = false;
  /** In input order, every task before this position is known to have its outcome. */
  #settledTo = -Infinity;

  constructor(store: Store, writer: RunWriter, output: OutputSpec) {
    this.#store = store;
    this.#writer = writer;
    this.#output = output;
    this.#reporter = new UpdateReader(store);
    this.#attempt = this.#earlier = store.lastAttemptRow;
    this.#position = writer.firstPosition;
    this.#continued = writer.hasEverHadTasks;
  }

  /** Attempts up to this id have been passed. */
  get lastAttempt(): number {
    return this.#attempt;
  }

  /** As `next`, for a new run in the order of ending. What has just been stored, if all values, is not read back. */
  nextCompact(): (TaskUpdate | ReturnValue)[] | undefined {
    const { firstPosition: from } = this.#writer;
    if (this.#continued || this.#store.failure) return this.next();
    const recent = (this.#writer.recentAttempts ??= []);
    while (recent[0] && recent[0].after < this.#attempt) recent.shift();
    const [oldest] = recent;
    const isValue = ({ verdict, outcome }: EndedAttempt): boolean =>
      verdict === 'done' && outcome.stdoutBytes + outcome.stderrBytes === 0;
    if (!oldest || !this.#passed || !oldest.attempts.every(isValue)) {
      const page = this.next();
      // From the end of a commit on, the rest of the run's attempts are all in `recent`.
      this.#passed = page === undefined || recent.some(({ after }) => after === this.#attempt);
      return page;
    }
    this.#attempt = oldest.after + oldest.attempts.length;
    return oldest.attempts.map(({ task, outcome }) => ({
      kind: 'value',
      position: from + task - 1,
      result: outcome.result ?? 'null',
      chars: (outcome.result?.length ?? 0) + this.#writer.meanInputChars,
    }));
  }

  /** The next page, which may be empty; undefined if there is nothing new. */
  next(): TaskUpdate[] | undefined {
    const { keepOrder, lineBuffer } = this.#output;
    const results = keepOrder ? this.#inOrder() : (this.#stored() ?? this.#asTheyEnd());
    if (results) return results.map((result) => this.#reportOf(result));
    if (!lineBuffer) return undefined;
    const running = this.#reporter.running(this.#writer.id, ({ position }) =>
      keepOrder ? position === this.#settledTo : position < this.#writer.endPosition,
    );
    return running.length > 0 ? running : undefined;
  }

  /** After a halt or a cancellation: the tasks that will not run, and in input order the results behind them. */
  *remaining(): Generator<TaskUpdate[]> {
    const { keepOrder } = this.#output;
    if (!keepOrder) this.#position = this.#writer.firstPosition;
    for (let page; (page = this.#advance(this.#writer.endPosition, keepOrder ? 'all' : 'waiting')); ) {
      yield page.map((result) => this.#reportOf(result));
    }
  }

  #reportOf(result: StoredResult): TaskUpdate {
    return this.#reporter.ended(result, result.id > 0 && result.id <= this.#earlier);
  }

  #advance(to: number, selection: StateFilter): StoredResult[] | undefined {
    if (this.#position >= to) return undefined;
    const results = readResultsBetween(this.#store, this.#writer.id, this.#position, to, selection);
    this.#position = (results.at(-1)?.position ?? to - 1) + 1;
    return results;
  }

  #inOrder(): StoredResult[] | undefined {
    if (this.#position >= this.#settledTo) {
      const { id, endPosition: end } = this.#writer;
      this.#settledTo = findFirstWaitingPosition(this.#store, id, this.#position, end) ?? end;
    }
    return this.#advance(this.#settledTo, 'settled');
  }

  #stored(): StoredResult[] | undefined {
    const { endedBeforeRead: endedEarly, endPosition: end } = this.#writer;
    if (!this.#continued) return undefined;
    return this.#advance(end, 'settled')?.filter(({ id, task }) => id <= this.#earlier || endedEarly.has(task));
  }

  #asTheyEnd(): StoredResult[] | undefined {
    if (this.#attempt >= this.#store.lastAttemptRow) return undefined;
    const { id, endPosition: end, endedBeforeRead: endedEarly } = this.#writer;
    const results = readAttemptsAfter(this.#store, id, this.#attempt);
    this.#attempt = results.at(-1)?.id ?? this.#store.lastAttemptRow;
    return results.filter(({ task, position }) => position < end && !endedEarly.has(task));
  }
}
