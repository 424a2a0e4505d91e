/**
 * A live run's results in the order in which they are shown. They are read back from the store, so nothing is shown
 * before it is stored, and a slow reader costs no memory. Each task of the input comes exactly once.
 */
import type { EndedAttempt } from '../model/attempt.ts';
import type { OutputSpec } from '../model/run.ts';
import { readAttemptsAfter, readResultsBetween, type StateFilter, type StoredResult } from '../store/read/results.ts';
import { findFirstWaitingPosition } from '../store/read/tasks.ts';
import type { Store } from '../store/store.ts';
import type { RunWriter } from '../store/write/run-writer.ts';
import { type TaskUpdate, UpdateReader } from './updates.ts';

/** This compact update stands for a call that succeeded and printed nothing. */
export interface ReturnValue {
  kind: 'value';
  position: number;
  result: string;
  /** The task takes up about this many characters of the store. */
  chars: number;
}

export class ResultStream {
  readonly #store: Store;
  readonly #writer: RunWriter;
  readonly #output: OutputSpec;
  readonly #updates: UpdateReader;
  /** Attempts up to this row are from earlier coordinators. */
  readonly #lastEarlierRow: number;
  readonly #isContinued: boolean;
  #lastRow: number;
  #position: number;
  /** True if no stored attempt lies between those that have been given out and the writer's `recentAttempts`. */
  #isCaughtUp = false;
  /** In input order, every task before this position is known to have its outcome. */
  #settledTo = -Infinity;

  constructor(store: Store, writer: RunWriter, output: OutputSpec) {
    this.#store = store;
    this.#writer = writer;
    this.#output = output;
    this.#updates = new UpdateReader(store);
    this.#lastEarlierRow = store.lastAttemptRow;
    this.#lastRow = store.lastAttemptRow;
    this.#position = writer.firstPosition;
    this.#isContinued = writer.hasEverHadTasks;
  }

  /** Attempts up to this row have been given out. */
  get lastAttempt(): number {
    return this.#lastRow;
  }

  /** Does as `next` for unordered results, but takes a commit that holds only return values from memory. */
  nextCompact(): (TaskUpdate | ReturnValue)[] | undefined {
    if (this.#isContinued || this.#store.failure) return this.next();
    const recent = (this.#writer.recentAttempts ??= []);
    while (recent[0] && recent[0].after < this.#lastRow) recent.shift();
    const [oldest] = recent;
    const isValue = ({ verdict, outcome }: EndedAttempt): boolean =>
      verdict === 'done' && outcome.stdoutBytes + outcome.stderrBytes === 0;
    if (!oldest || !this.#isCaughtUp || !oldest.attempts.every(isValue)) {
      const page = this.next();
      // From the end of a commit on, the rest of the run's attempts are all in `recent`.
      this.#isCaughtUp = page === undefined || recent.some(({ after }) => after === this.#lastRow);
      return page;
    }
    this.#lastRow = oldest.after + oldest.attempts.length;
    return oldest.attempts.map(({ task, outcome }) => ({
      kind: 'value',
      position: this.#writer.firstPosition + task - 1,
      result: outcome.result ?? 'null',
      chars: (outcome.result?.length ?? 0) + this.#writer.meanInputChars,
    }));
  }

  /** Returns the next page, which may be empty, or undefined if there is nothing new. */
  next(): TaskUpdate[] | undefined {
    const { keepOrder, lineBuffer } = this.#output;
    const results = keepOrder ? this.#readInInputOrder() : (this.#readEarlierResults() ?? this.#readNewlyEnded());
    if (results) return this.#toUpdates(results);
    if (!lineBuffer) return undefined;
    const running = this.#updates.running(this.#writer.id, ({ position }) =>
      keepOrder ? position === this.#settledTo : position < this.#writer.endPosition,
    );
    return running.length > 0 ? running : undefined;
  }

  /** After a halt or a cancellation, this yields the tasks that will not run and any results that they held back. */
  *remaining(): Generator<TaskUpdate[]> {
    const { keepOrder } = this.#output;
    if (!keepOrder) this.#position = this.#writer.firstPosition;
    while (this.#position < this.#writer.endPosition) {
      yield this.#toUpdates(this.#advance(this.#writer.endPosition, keepOrder ? 'all' : 'waiting') ?? []);
    }
  }

  #toUpdates(results: StoredResult[]): TaskUpdate[] {
    return results.map((row) => this.#updates.ended(row, row.id > 0 && row.id <= this.#lastEarlierRow));
  }

  #advance(to: number, filter: StateFilter): StoredResult[] | undefined {
    if (this.#position >= to) return undefined;
    const results = readResultsBetween(this.#store, this.#writer.id, this.#position, to, filter);
    this.#position = (results.at(-1)?.position ?? to - 1) + 1;
    return results;
  }

  #readInInputOrder(): StoredResult[] | undefined {
    if (this.#position >= this.#settledTo) {
      const { id, endPosition } = this.#writer;
      this.#settledTo = findFirstWaitingPosition(this.#store, id, this.#position, endPosition) ?? endPosition;
    }
    return this.#advance(this.#settledTo, 'settled');
  }

  #readEarlierResults(): StoredResult[] | undefined {
    const { endedBeforeRead, endPosition } = this.#writer;
    if (!this.#isContinued) return undefined;
    return this.#advance(endPosition, 'settled')?.filter(
      ({ id, task }) => id <= this.#lastEarlierRow || endedBeforeRead.has(task),
    );
  }

  #readNewlyEnded(): StoredResult[] | undefined {
    if (this.#lastRow >= this.#store.lastAttemptRow) return undefined;
    const { id, endPosition, endedBeforeRead } = this.#writer;
    const results = readAttemptsAfter(this.#store, id, this.#lastRow);
    this.#lastRow = results.at(-1)?.id ?? this.#store.lastAttemptRow;
    return results.filter(({ task, position }) => position < endPosition && !endedBeforeRead.has(task));
  }
}
