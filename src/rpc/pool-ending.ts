/** A client's pool may have many runs, which come and go. Its `onEnd` runs once for all of them, when the pool closes. */

import type { Notify } from '../model/context.ts';
import type { Ending, TaskTotals } from '../model/run.ts';
import { formatCount, plural } from '../model/units.ts';
import type { RunState } from '../model/views.ts';
import { executeOnEnd } from '../server/on-end.ts';

export interface PoolEndingOptions {
  command: string;
  name?: string;
}

export class PoolEnding {
  readonly #options: PoolEndingOptions;
  readonly #totals = { total: 0, done: 0, failed: 0 };
  readonly #endings = new Set<Ending['kind']>();

  constructor(options: PoolEndingOptions) {
    this.#options = options;
  }

  addRun(totals: TaskTotals | undefined, ending: Ending['kind']): void {
    for (const key of ['total', 'done', 'failed'] as const) this.#totals[key] += totals?.[key] ?? 0;
    this.#endings.add(ending);
  }

  async run(notify: Notify): Promise<void> {
    const { command, name = '' } = this.#options;
    const { total, done, failed } = this.#totals;
    const state = this.#computeState();
    const counts = `${formatCount(done)} of ${plural(total, 'task')} done, ${formatCount(failed)} failed`;
    const summary = `${name || 'pool'}: ${state}, ${counts}\n`;
    await executeOnEnd(command, { name, state, done, failed, summary }, notify);
  }

  #computeState(): RunState {
    const { total, done, failed } = this.#totals;
    const others = [...this.#endings].filter((kind) => kind !== 'finished');
    if (others.some((kind) => kind !== 'cancelled' && kind !== 'halted')) return 'interrupted';
    if (others.includes('cancelled')) return 'cancelled';
    if (failed > 0) return 'failed';
    return done < total ? 'cancelled' : 'done';
  }
}
