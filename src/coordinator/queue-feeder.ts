/** Moves a run's tasks from its input into the store, and from the store into the scheduler's window. */
import { setImmediate } from 'node:timers/promises';
import { countInputChars, type InputBatch } from '../model/input.ts';
import type { OpenTask, Totals } from '../model/run.ts';
import { formatCount, MIB } from '../model/units.ts';
import { countQueued } from '../scheduler/dispatch/task-queue.ts';
import type { Event } from '../scheduler/events.ts';
import type { Run } from '../scheduler/state.ts';
import type { Store } from '../store/store.ts';
import type { RunWriter } from '../store/write/run-writer.ts';
import { Condition } from '../system/clock.ts';
import { checkWholeInputLimit, exceeds, READ_AHEAD, spoolLongInput } from './read-ahead.ts';

const WINDOW_TASKS = 8192;
const MIN_TASKS_OF_A_KIND = 64;
const WINDOW_CHARS = 16 * MIB;
/** Retries wait out their delay in memory. With this many windows of them, fresh tasks wait too. */
const DELAYED_WINDOWS = 32;

export interface TaskStream {
  batches: AsyncIterable<InputBatch>;
  readAhead: keyof typeof READ_AHEAD;
  /** The whole input is in the store. That may be long after its end was taken. */
  onStored?: () => void;
}

interface FeederOptions {
  writer: RunWriter;
  store: Store;
  notify: (message: string) => void;
}

export class QueueFeeder {
  readonly #writer: RunWriter;
  readonly #store: Store;
  readonly #wake: () => void;
  readonly #notify: (message: string) => void;
  readonly #progressed = new Condition();
  #changed = true;
  #longestInput = 1;

  constructor({ writer, store, notify }: FeederOptions, wake: () => void) {
    this.#store = store;
    this.#notify = notify;
    this.#writer = writer;
    this.#wake = wake;
  }

  /** Stores the input as it comes, unless `stopped`. Rejects if the input is bad. */
  async storeInput({ batches, readAhead, onStored }: TaskStream, stopped: AbortSignal): Promise<void> {
    const writer = this.#writer;
    const read = { tasks: 0, chars: 0 };
    const isAhead = (): boolean => !writer.awaitsWholeInput && exceeds(READ_AHEAD[readAhead], writer.waiting, read);
    for await (const batch of spoolLongInput(batches, { writer, store: this.#store }, stopped)) {
      if (stopped.aborted) return;
      writer.addInputs(batch);
      read.tasks += batch.inputs.length;
      read.chars += countInputChars(batch);
      writer.meanInputChars = Math.round(read.chars / Math.max(1, read.tasks));
      this.#announce();
      if (writer.awaitsWholeInput) checkWholeInputLimit(writer.waiting, read);
      await this.#progressed.waitUntil(() => !isAhead());
      await setImmediate();
    }
    if (stopped.aborted) return;
    this.#remark(writer.endInput());
    onStored?.();
    this.#announce();
  }

  /** What the scheduler should hear at the start of a turn, if anything. */
  refill(run: Run): Event | undefined {
    const writer = this.#writer;
    this.#progressed.notify();
    const kinds = [...writer.backlog.keys()];
    const share = Math.min(WINDOW_TASKS / 2, WINDOW_CHARS / this.#longestInput);
    const room = Math.min(share, Math.max(MIN_TASKS_OF_A_KIND, share / kinds.length));
    const isHungry = (kind: string): boolean => {
      const line = run.queues.get(kind);
      return !writer.awaitsWholeInput && (!line || (countQueued(line) < room && line.delayed < DELAYED_WINDOWS * room));
    };
    const hungry = kinds.filter(isHungry);
    if (hungry.length === 0 && !this.#changed) return undefined;
    const most = Math.ceil(Math.max(2 * MIN_TASKS_OF_A_KIND, WINDOW_TASKS / kinds.length));
    const tasks = new Array<OpenTask>().concat(...hungry.map((kind) => writer.load(kind, most)));
    for (const { input } of tasks) this.#longestInput = Math.max(this.#longestInput, input.length);
    this.#changed = false;
    const { waiting, totals, inputOpen, backlog } = writer;
    const more = backlog.size > 0;
    if (more && hungry.length > 0) this.#wake();
    for (const kind of hungry) if (!backlog.has(kind)) backlog.set(kind, 0);
    return { kind: 'tasksLoaded', run: run.id, tasks, open: waiting, total: totals.total, inputOpen, more, backlog };
  }

  /** Says what the user may not have meant by this input. */
  #remark(dropped: Totals): void {
    const { totals } = this.#writer;
    if (totals.total === 0) this.#notify('the input is empty, so there are no tasks');
    if (dropped.done > 0 && this.#writer.matchedDoneCount === 0) {
      this.#notify(
        `the input matches no finished task; the earlier ${formatCount(dropped.done)} stay stored, in case they are listed again`,
      );
    }
  }

  #announce(): void {
    this.#changed = true;
    this.#wake();
  }
}
