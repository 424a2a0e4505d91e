import { isAdoptable } from '../model/pilot.ts';
import { MIB } from '../model/units.ts';
import { settle, takeForLane } from './affinity.ts';
import type { Order, Turn } from './events.ts';
import { hold, storeAssignment } from './holding.ts';
import { shareOf } from './resources.ts';
import type { Lane, Line, Task, Worker } from './state.ts';
import { isFresh } from './walltime.ts';

const SHORT_MS = 10;
export const MAX_ORDER_CHARS = MIB;

/** Hands tasks to a worker, in as few orders as their size allows. */
export class Giver {
  chars = 0;
  readonly #turn: Turn;
  readonly #worker: Worker;
  #order: Extract<Order, { kind: 'assign' }> | undefined;

  constructor(turn: Turn, worker: Worker) {
    this.#turn = turn;
    this.#worker = worker;
  }

  /** The line's next task, if it has one that fits, for a slot that holds fewer than `depth`. */
  giveFresh(line: Line, depth: number, fits: (task: Task) => boolean): boolean {
    const { hasAffinity } = line.run;
    const taken = hasAffinity ? takeForLane(this.#turn, line, this.#worker, depth) : undefined;
    const task = hasAffinity ? taken?.task : line.ready.shift();
    if (!task) return false;
    if (!fits(task)) {
      line.ready.unshift(task);
      return false;
    }
    if (taken) settle(this.#turn.state, task, taken.lane);
    this.give(task, taken?.lane ?? null);
    return true;
  }

  give(task: Task, lane: Lane | null): void {
    const turn = this.#turn;
    const worker = this.#worker;
    const { run } = task;
    const attemptId = (run.lastAttemptId = turn.state.nextAttemptId++);
    const attempt = ++task.attempts;
    const share = shareOf(task, task.live.length > 0);
    const isFirst = worker.held.size < worker.slots && isFresh(turn, worker);
    const held = hold(turn, worker, task, attemptId, attempt, isFirst, lane);
    held.overtook = worker.keptFor !== undefined;
    // Short tasks that nobody could adopt need no record, unless they turn out to last.
    if (
      (isAdoptable(worker.pilot.record.link, worker.pilot.capabilities) && !run.policy.isNeverAdopted) ||
      (run.taskMs ?? Infinity) > SHORT_MS
    )
      storeAssignment(turn, held);
    if (this.#order?.run !== run.id || this.chars > MAX_ORDER_CHARS) {
      this.#order = { kind: 'assign', run: run.id, tasks: [] };
      this.chars = 0;
      turn.effects.orders.push({ worker: worker.id, order: this.#order });
    }
    this.#order.tasks.push({ attemptId, task: task.task, attempt, input: task.input, slot: lane?.slot ?? null, share });
    this.chars += task.input.length;
  }
}
