/** The closing words of a run: how it stands, its first failures, and the command that goes on from here. */
import {
  type EndedReport,
  formatCount,
  type InputShape,
  KIB,
  printable,
  type RunStatus,
  shellWord,
  wordsOf,
} from '../../client/index.ts';

const SHOWN_FAILURES = 3;
const SHOWN_LINES = 4;
const TAIL_BYTES = 4 * KIB;

export const EXIT = { done: 0, failed: 1, usage: 2, resumable: 3 } as const;

export function exitStatusOf({ state, ending }: RunStatus): number {
  if (state === 'done') return EXIT.done;
  if (state === 'failed' || state === 'cancelled') return EXIT.failed;
  return ending?.kind === 'badInput' ? EXIT.usage : EXIT.resumable;
}

export function countsOf({ tasks, inputComplete }: RunStatus): string {
  const others = (['failed', 'running', 'waiting', 'cancelled'] as const).filter((state) => tasks[state] > 0);
  const total = `${formatCount(tasks.total)}${inputComplete ? '' : '+'}`;
  return [
    `${formatCount(tasks.done)} of ${total} done`,
    ...others.map((state) => `${formatCount(tasks[state])} ${state}`),
  ].join(', ');
}

/** Why a run that is not live stopped short, if it did. */
export function causeOf({ state, ending }: RunStatus): string | undefined {
  if (state === 'running' || state === 'done') return undefined;
  if (ending === null && state === 'interrupted') return 'its coordinator was killed or could not go on';
  return ending?.message;
}

export function nextSteps({ run, state, tasks, inputComplete, pilots, ending, pool }: RunStatus): string[] {
  if (state === 'running') return [];
  const name = shellWord(run);
  const steps: string[] = [];
  if (ending?.kind === 'badInput') {
    steps.push(
      `To go on, mend the input and repeat the "drover run" line with --name ${name}. Finished tasks are kept.`,
    );
  } else if (!inputComplete) {
    steps.push(
      'The input was cut off before its end, so the run is not complete.',
      `To go on, repeat the "drover run" line, input and all, with --name ${name}. Finished tasks are kept.`,
    );
  } else if (tasks.waiting + tasks.cancelled > 0) {
    steps.push(`To go on: ${pool && !ending ? `drover serve --pool ${shellWord(pool)}` : `drover resume ${name}`}`);
  }
  if (tasks.failed > 0)
    steps.push(`To see the failures: drover results ${name} --failed`, `To rerun them: drover resume ${name} --failed`);
  if (pilots.some(({ batch }) => batch)) steps.push(`To remove its pilots: drover cancel ${name}`);
  return steps;
}

export class FailureList {
  readonly #shape: InputShape;
  readonly #shown: string[] = [];

  constructor(shape: InputShape) {
    this.#shape = shape;
  }

  add(report: EndedReport): void {
    const { state, task, input, error, attempts } = report.result;
    if (state !== 'failed' || this.#shown.length >= SHOWN_FAILURES) return;
    let tail = Buffer.alloc(0);
    for (const bytes of report.output('stderr')) tail = Buffer.concat([tail, bytes]).subarray(-TAIL_BYTES);
    const lines = tail
      .toString()
      .split(/\r?\n/)
      .filter((line) => line.trim())
      .slice(-SHOWN_LINES);
    const tries = attempts > 1 ? `, after ${attempts} attempts` : '';
    const heading = `  task ${task} (${printable(wordsOf(input, this.#shape).join(' '), 120)}): ${error}${tries}`;
    this.#shown.push([heading, ...lines.map((line) => `    | ${printable(line, 200)}`)].join('\n'));
  }

  lines(failed: number): string[] {
    const more = failed - this.#shown.length;
    return more > 0 && this.#shown.length > 0 ? [...this.#shown, `  and ${formatCount(more)} more`] : this.#shown;
  }
}
