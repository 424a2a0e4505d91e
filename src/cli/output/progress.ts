/** The progress line, and its stand-in for when stderr is not a terminal: a word about any long wait. */

import { formatCount, formatDuration, formatRate, SECOND_MS } from '../../model/units.ts';
import { WAITING_FOR_INPUT } from '../../model/views.ts';
import type { Progress } from '../../server/handles.ts';

const RATE_WINDOW_MS = 30 * SECOND_MS;
/** Slow tasks need a longer window, to have this many ends in it. */
const MIN_ENDS_IN_WINDOW = 20;
const LONG_WAIT_MS = 10 * SECOND_MS;

export class ProgressMeter {
  readonly #showPilots: boolean;
  #samples: { atMs: number; settled: number; ended: number }[] = [];
  #waitingSinceMs: number | undefined;
  readonly #shownReasons = new Set<string>();

  constructor(showPilots: boolean) {
    this.#showPilots = showPilots;
  }

  line(progress: Progress, nowMs: number): string {
    const { total, done, failed, skipped, cancelled, inputOpen, activity } = progress;
    const parts = [`${formatCount(done)}/${formatCount(total)}${inputOpen ? '+' : ''} done`];
    if (failed > 0) parts.push(`${formatCount(failed)} failed`);
    if (skipped > 0) parts.push(`${formatCount(skipped)} skipped`);
    if (cancelled > 0) parts.push(`${formatCount(cancelled)} cancelled`);
    if (progress.isMerging) parts.push('merging');
    if (!activity) return [...parts, 'ending pilots'].join(', ');
    if (activity.waitingFor !== null) return [...parts, `waiting for ${activity.waitingFor}`].join(', ');
    parts.push(`${formatCount(activity.running)} running`);
    if (this.#showPilots) parts.push(`pilots ${activity.pilotsRunning} running ${activity.pilotsQueued} queued`);
    const perSecond = progress.isMerging ? 0 : this.#measureRate(progress, nowMs);
    if (perSecond > 0) parts.push(formatRate(perSecond));
    if (activity.leftMs && !progress.isMerging) parts.push(`${formatDuration(activity.leftMs)} left`);
    return parts.join(', ');
  }

  /** Each reason is given once, when nothing has run for a while. */
  longWait(reason: string | null, nowMs: number): string | undefined {
    this.#waitingSinceMs =
      reason === null || reason === WAITING_FOR_INPUT ? undefined : (this.#waitingSinceMs ?? nowMs);
    // A reason whose numbers have changed is not a new one.
    const kind = reason?.replace(/[\d.]+[a-z]*|s\b/g, '') ?? '';
    if (nowMs - (this.#waitingSinceMs ?? nowMs) < LONG_WAIT_MS || this.#shownReasons.has(kind)) return undefined;
    this.#shownReasons.add(kind);
    return `waiting for ${reason}`;
  }

  #measureRate({ done, failed, ended }: Progress, nowMs: number): number {
    const samples = this.#samples;
    const settled = done + failed;
    if (samples.at(-1)?.ended !== ended) samples.push({ atMs: nowMs, settled, ended });
    while (samples[1] && nowMs - samples[1].atMs > RATE_WINDOW_MS && ended - samples[1].ended >= MIN_ENDS_IN_WINDOW)
      samples.shift();
    const [first] = samples;
    if (!first || nowMs === first.atMs) return 0;
    // Stored results that a continued run finds are no sign of speed, and neither are retries.
    return (Math.min(settled - first.settled, ended - first.ended) * SECOND_MS) / (nowMs - first.atMs);
  }
}
