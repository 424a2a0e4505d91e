/** A client's pool may have many runs, which come and go. Its `onEnd` runs once for all of them, when the pool closes. */

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Notify } from '../model/context.ts';
import { errorMessage } from '../model/errors.ts';
import { spell } from '../model/option-names.ts';
import type { Ending, TaskTotals } from '../model/run.ts';
import { formatCount, plural } from '../model/units.ts';
import type { RunState } from '../model/views.ts';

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

  /** The command prints to stderr, since stdout carries the protocol. */
  async run(notify: Notify): Promise<void> {
    const { command, name = '' } = this.#options;
    const { total, done, failed } = this.#totals;
    const state = this.#computeState();
    const own = { DROVER_RUN: name, DROVER_STATE: state, DROVER_DONE: String(done), DROVER_FAILED: String(failed) };
    const env = { ...process.env, ...own };
    const child = spawn('bash', ['-o', 'pipefail', '-c', command], { env, stdio: ['pipe', 2, 2] });
    const counts = `${formatCount(done)} of ${plural(total, 'task')} done, ${formatCount(failed)} failed`;
    // The command need not read its summary.
    child.stdin?.on('error', () => {}).end(`${name || 'pool'}: ${state}, ${counts}\n`);
    const failure = await once(child, 'exit').then(
      ([code, signal]) => code !== 0 && (signal ? `killed by ${signal}` : `exit code ${code}`),
      errorMessage,
    );
    if (failure) notify(spell`--on-end failed: ${failure}`);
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
