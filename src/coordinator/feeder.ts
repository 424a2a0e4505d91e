/** Moves a run's tasks from its input into the store, and from the store into the scheduler's window. */
import { setImmediate } from 'node:timers/promises';
import { inputError } from '../model/errors.ts';
import type { InputBatch } from '../model/input.ts';
import type { Totals } from '../model/run.ts';
import { formatCount, MIB, plural } from '../model/units.ts';
import type { Event } from '../scheduler/events.ts';
import { queuedCount, type Run } from '../scheduler/state.ts';
import type { Ledger } from '../store/ledger.ts';
import { Bell } from '../system/clock.ts';

const WINDOW_TASKS = 8192;
const WINDOW_CHARS = 16 * MIB;
/** Retries wait out their delay in memory. With this many windows of them, fresh tasks wait too. */
const DELAYED_WINDOWS = 32;

/** How far the input is read ahead of the work. A file is worth storing whole, so that `resume` can do without it; a pipe
 * may be endless; and a script will bring its inputs again. */
const READ_AHEAD = {
  little: { tasks: 3 * WINDOW_TASKS, chars: 256 * MIB },
  endless: { tasks: 250_000, chars: 64 * MIB },
  finite: { tasks: 20_000_000, chars: 4096 * MIB },
};

export interface TaskStream {
  batches: AsyncIterable<InputBatch>;
  readAhead: keyof typeof READ_AHEAD;
}

export class Feeder {
  readonly #ledger: Ledger;
  readonly #wake: () => void;
  readonly #notify: (message: string) => void;
  readonly #progressed = new Bell();
  #more = true;
  #changed = true;
  #longestInput = 1;

  constructor(ledger: Ledger, wake: () => void, notify: (message: string) => void) {
    this.#notify = notify;
    this.#ledger = ledger;
    this.#wake = wake;
  }

  /** Stores the input as it comes, unless `stopped`. Rejects if the input is bad. */
  async read({ batches, readAhead }: TaskStream, shuffle: boolean, stopped: AbortSignal): Promise<void> {
    const ledger = this.#ledger;
    const limit = READ_AHEAD[shuffle ? 'finite' : readAhead];
    let chars = 0;
    const isAhead = (): boolean => {
      const waitingChars = (chars * ledger.waiting) / ledger.totals.total;
      return ledger.waiting >= limit.tasks || waitingChars >= limit.chars;
    };
    for await (const batch of batches) {
      if (stopped.aborted) return;
      ledger.list(batch);
      chars += batch.inputs.reduce((sum, input) => sum + input.length, 0);
      ledger.meanInputChars = Math.round(chars / Math.max(1, ledger.totals.total));
      this.#announce();
      if (shuffle && isAhead()) {
        throw inputError(
          `--shuffle needs the whole input first, and this has over ${formatCount(ledger.waiting)} tasks`,
        );
      }
      await this.#progressed.until(() => !isAhead());
      await setImmediate();
    }
    if (stopped.aborted) return;
    this.#remark(ledger.seal());
    this.#announce();
  }

  /** What the scheduler should hear at the start of a turn, if anything. */
  load(run: Run): Event | undefined {
    const ledger = this.#ledger;
    this.#progressed.ring();
    const room = Math.min(WINDOW_TASKS / 2, WINDOW_CHARS / this.#longestInput);
    const hungry = this.#more && queuedCount(run) < room && run.delayed.length < DELAYED_WINDOWS * room;
    if (!hungry && !this.#changed) return undefined;
    const { tasks, more } = hungry ? ledger.load(WINDOW_TASKS) : { tasks: [], more: this.#more };
    for (const { input } of tasks) this.#longestInput = Math.max(this.#longestInput, input.length);
    this.#more = more;
    this.#changed = false;
    if (more && tasks.length > 0) this.#wake();
    const { waiting, totals, inputOpen } = ledger;
    return { kind: 'tasksLoaded', run: run.id, tasks, open: waiting, total: totals.total, inputOpen, more };
  }

  /** Says what the user may not have meant by this input. */
  #remark(dropped: Totals): void {
    const { totals, outdated } = this.#ledger;
    if (totals.total === 0) this.#notify('the input is empty, so there are no tasks');
    if (dropped.done > 0 && this.#ledger.recognized === 0) {
      this.#notify(
        `the input matches no finished task; the earlier ${formatCount(dropped.done)} stay stored, in case they are listed again`,
      );
    }
    if (outdated > 0)
      this.#notify(
        `matching by key or id keeps the old result of ${plural(outdated, 'task')} whose command would now be different; --restart runs all again`,
      );
  }

  #announce(): void {
    this.#more = true;
    this.#changed = true;
    this.#wake();
  }
}
