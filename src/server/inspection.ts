/** Answers a monitor's question about what a live run is doing at this moment. */
import type { Coordinator } from '../coordinator/coordinator.ts';
import type { TaskOptions } from '../model/resources.ts';
import {
  buildSnapshot,
  type PoolSnapshot,
  type RunningAttempt,
  snapshotRunningAttempts,
} from '../scheduler/explain/snapshot.ts';
import { explainRun, explainTask } from '../scheduler/explain/wait-reasons.ts';

const MAX_RUNNING = 5000;

export interface InspectionQuery {
  run: string;
  /** Asks why this task waits, in place of the whole run. */
  task?: { number: number; taskOptions: TaskOptions | undefined };
  /** Asks for the running attempts of these workers alone. */
  workers?: string[];
}

export interface Inspection {
  snapshot: PoolSnapshot;
  explanation: string[];
  /** Where very many attempts run, some stand for others by their weight. */
  running: RunningAttempt[];
}

/** Once a run's tasks are done, it is its merges that are explained. */
export function inspectRun(coordinator: Coordinator, { run: name, task, workers }: InspectionQuery): Inspection {
  const { turn, runs } = coordinator.inspect();
  const snapshot = buildSnapshot(turn);
  const { live, run, shift = 0 } = runs.find((found) => found.live.options.execution.name === name) ?? {};
  if (!live || !run) return { snapshot, explanation: [], running: [] };
  const explanation = task
    ? explainTask(turn, run, task.number, task.taskOptions, live.feeder.findUnmet(task.taskOptions))
    : explainRun(turn, run);
  const all = (run.policy.isAuxiliary ? [] : snapshotRunningAttempts(turn.state, run)).filter(
    (attempt) => (workers?.includes(attempt.worker) ?? true) && (!task || attempt.task === task.number),
  );
  const step = Math.ceil(all.length / MAX_RUNNING);
  const running = all.flatMap((attempt, index) =>
    index % step ? [] : { ...attempt, attemptId: attempt.attemptId + shift, weight: attempt.weight * step },
  );
  return { snapshot, explanation, running };
}
