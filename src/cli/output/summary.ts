/** The summary at the end of a run: its exit status, its counts, its merge and its first failures. */
import { relative } from 'node:path';
import { printable } from '../../model/bytes.ts';
import { type InputShape, inputToWords } from '../../model/input.ts';
import { abbreviate } from '../../model/labels.ts';
import { formatCount } from '../../model/units.ts';
import type { RunStatus } from '../../model/views.ts';
import { type EndedUpdate, readLastStderrLines } from '../../results/updates.ts';

const SHOWN_FAILURES = 3;

export const EXIT = { done: 0, failed: 1, usage: 2, resumable: 3 } as const;

export function chooseExitStatus({ state, ending }: RunStatus): number {
  if (state === 'done') return EXIT.done;
  if (state === 'failed' || state === 'cancelled') return EXIT.failed;
  return ending?.kind === 'badInput' ? EXIT.usage : EXIT.resumable;
}

export function formatTaskCounts({ tasks, inputComplete }: RunStatus): string {
  const others = (['failed', 'skipped', 'running', 'waiting', 'cancelled'] as const).filter(
    (state) => tasks[state] > 0,
  );
  const total = `${formatCount(tasks.total)}${inputComplete ? '' : '+'}`;
  return [
    `${formatCount(tasks.done)} of ${total} done`,
    ...others.map((state) => `${formatCount(tasks[state])} ${state}`),
  ].join(', ');
}

export function describeMerge({ merge, state }: RunStatus): string[] {
  if (!merge) return [];
  const [first = '', last] = [merge.files[0], merge.files[1] && merge.files.at(-1)].map(
    (file) => file && printable(relative('.', file), 300),
  );
  const where = last ? `${first} to ${last}` : first;
  if (merge.state === 'done') return where ? [`Merged into ${where}`] : [];
  if (merge.state === 'incomplete')
    return [`The merge is INCOMPLETE: ${merge.message}. ${where ? `It is in ${where}` : 'Nothing was written.'}`];
  if (merge.state === 'failed') return [`The merge failed: ${merge.message}`];
  return [
    state === 'running'
      ? 'The merge is under way.'
      : `The merge is not finished${merge.message ? `: ${merge.message}` : '.'}`,
  ];
}

export class FailureList {
  readonly #shape: InputShape;
  readonly #shown: string[] = [];

  constructor(shape: InputShape) {
    this.#shape = shape;
  }

  add(update: EndedUpdate): void {
    const { state, task, input, error, attempts } = update.row;
    if (state !== 'failed' || this.#shown.length >= SHOWN_FAILURES) return;
    const tries = attempts > 1 ? `, after ${attempts} attempts` : '';
    const heading = `  task ${task} (${printable(abbreviate(inputToWords(input, this.#shape).join(' '), 120), 160)}): ${error}${tries}`;
    // A function's traceback has its error as a line, which the heading has already said.
    const errorLines = (error ?? '').split('\n').map((line) => printable(line, 200));
    const lines = readLastStderrLines(update).filter((line) => !errorLines.includes(line));
    this.#shown.push([heading, ...lines.map((line) => `    | ${line}`)].join('\n'));
  }

  lines(failed: number): string[] {
    const more = failed - this.#shown.length;
    return more > 0 && this.#shown.length > 0 ? [...this.#shown, `  and ${formatCount(more)} more`] : this.#shown;
  }
}
