import { isAdoptable } from '../../model/pilot.ts';
import { MIB } from '../../model/units.ts';
import { beginAttempt, storeAssignment } from '../attempt-lifecycle.ts';
import type { Turn, WorkerOrder } from '../events.ts';
import type { AffinitySlot, Task, TaskQueue, Worker } from '../state.ts';
import { hasFullWalltime } from '../walltime.ts';
import { rememberSlot, takeByAffinity } from './affinity.ts';
import { buildAssignedResources } from './packing.ts';

const SHORT_MS = 10;
export const MAX_ORDER_CHARS = MIB;

/** Hands tasks to a worker, in as few orders as their size allows. */
export class Assigner {
  chars = 0;
  readonly #turn: Turn;
  readonly #worker: Worker;
  #order: Extract<WorkerOrder, { kind: 'assign' }> | undefined;

  constructor(turn: Turn, worker: Worker) {
    this.#turn = turn;
    this.#worker = worker;
  }

  /** The line's next task, if it has one that fits, for a slot that holds fewer than `depth`. */
  assignNext(queue: TaskQueue, depth: number, fits: (task: Task) => boolean): boolean {
    const { hasAffinity } = queue.run;
    const taken = hasAffinity ? takeByAffinity(this.#turn, queue, this.#worker, depth) : undefined;
    const task = hasAffinity ? taken?.task : queue.ready.shift();
    if (!task) return false;
    if (!fits(task)) {
      queue.ready.unshift(task);
      return false;
    }
    if (taken) rememberSlot(this.#turn.state, task, taken.affinitySlot);
    this.assign(task, taken?.affinitySlot ?? null);
    return true;
  }

  assign(task: Task, affinitySlot: AffinitySlot | null): void {
    const turn = this.#turn;
    const worker = this.#worker;
    const { run } = task;
    const attemptId = (run.lastAttemptId = turn.state.nextAttemptId++);
    const attempt = ++task.attempts;
    const share = buildAssignedResources(task, task.live.length > 0);
    const isFirst = worker.assigned.size < worker.slots && hasFullWalltime(turn, worker);
    const assigned = beginAttempt(turn, worker, task, attemptId, attempt, isFirst, affinitySlot);
    assigned.isBackfill = worker.reservedFor !== undefined;
    // Short tasks that nobody could adopt need no record, unless they turn out to last.
    if (
      (isAdoptable(worker.pilot.info.link, worker.pilot.capabilities) && !run.policy.isNeverAdopted) ||
      (run.meanTaskMs ?? Infinity) > SHORT_MS
    )
      storeAssignment(turn, assigned);
    if (this.#order?.run !== run.id || this.chars > MAX_ORDER_CHARS) {
      this.#order = { kind: 'assign', run: run.id, tasks: [] };
      this.chars = 0;
      turn.effects.orders.push({ worker: worker.id, order: this.#order });
    }
    this.#order.tasks.push({
      attemptId,
      task: task.task,
      attempt,
      input: task.input,
      slot: affinitySlot?.slot ?? null,
      share,
    });
    this.chars += task.input.length;
  }
}
