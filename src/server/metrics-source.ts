/** A coordinator in this process gives its measurements to the metrics server through this source. */
import type { Coordinator } from '../coordinator/coordinator.ts';
import type { EndedAttempt } from '../model/attempt.ts';
import { countOpen } from '../model/run.ts';
import type { TaskState } from '../model/views.ts';
import { buildActivity } from '../scheduler/explain/activity.ts';
import { buildSnapshot, type PoolSnapshot } from '../scheduler/explain/snapshot.ts';
import { isRunPaused } from '../scheduler/state-queries.ts';

export interface GaugeValues extends PoolSnapshot {
  /** The counts are of the live runs' tasks. Merges are left out. */
  tasks: Record<TaskState, number>;
  runs: number;
  pausedRuns: number;
  /** This is the earliest deadline of any run. */
  dueAtMs: number | undefined;
  /** This is the time until the last run ends. It is NaN if that cannot be told of one of them. */
  leftMs: number;
}

export interface MetricsSource {
  readGauges(): GaugeValues;
  onAttempts(listener: (attempts: EndedAttempt[]) => void): void;
}

export function createMetricsSource(coordinator: Coordinator): MetricsSource {
  const gauges = (): GaugeValues => {
    const { turn, runs: all } = coordinator.inspect();
    const runs = all.filter(({ run }) => !run.policy.isAuxiliary);
    const tasks = { done: 0, failed: 0, skipped: 0, cancelled: 0, running: 0, waiting: 0 };
    let leftMs = 0;
    for (const { live, run } of runs) {
      const { totals } = live.options.writer;
      const activity = buildActivity(turn.state, run, turn.nowMs);
      const { running } = activity;
      leftMs = Math.max(leftMs, activity.leftMs ?? Number.NaN);
      for (const state of ['done', 'failed', 'skipped', 'cancelled'] as const) tasks[state] += totals[state];
      tasks.running += running;
      tasks.waiting += Math.max(0, countOpen(totals) - running);
    }
    const [dueAtMs] = runs.flatMap(({ run }) => run.policy.deadline?.dueAtMs ?? []).toSorted((a, b) => a - b);
    const pausedRuns = runs.filter(({ run }) => isRunPaused(turn.state, run)).length;
    return { ...buildSnapshot(turn), tasks, runs: runs.length, pausedRuns, dueAtMs, leftMs };
  };
  return { readGauges: gauges, onAttempts: (listener) => void (coordinator.onAttempts = listener) };
}
