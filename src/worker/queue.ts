import { MIB } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import type { HeldTask } from './context.ts';

const MAX_BATCH_CHARS = MIB;

/** The tasks that a worker holds and has not started, in order. */
export class Queue {
  #tasks: HeldTask[] = [];

  get tasks(): readonly HeldTask[] {
    return this.#tasks;
  }

  push(task: HeldTask): void {
    this.#tasks.push(task);
  }

  putBack(tasks: HeldTask[]): void {
    this.#tasks = [...tasks, ...this.#tasks];
  }

  remove(isRemoved: (task: HeldTask, index: number) => boolean): HeldTask[] {
    const removed: HeldTask[] = [];
    this.#tasks = this.#tasks.filter((task, index) => !(isRemoved(task, index) && removed.push(task)));
    return removed;
  }

  /**
   * The next task for a slot, and with it as many more of the same function as make a batch and leave enough over.
   * Slot 0, and a slot beyond `slots`, take only what is meant for them.
   */
  take(slot: number, slots: number, freeGpus: number): HeldTask[] {
    const atMs = nowMs();
    const takesAny = slot > 0 && slot <= slots;
    const suits = (task: HeldTask): boolean =>
      (task.slot === undefined ? takesAny : task.slot === slot || (takesAny && atMs >= task.waitsUntilMs)) &&
      // An attempt that the coordinator has given up may still be dying on them.
      (task.share?.gpus ?? 0) <= freeGpus;
    const from = this.#tasks.findIndex(suits);
    const first = this.#tasks[from];
    if (!first) return [];
    const most =
      first.resumed === undefined && !first.share?.gpus
        ? Math.min(first.context.batchSize, Math.ceil(this.#tasks.length / slots))
        : 1;
    if (most === 1) return this.#tasks.splice(from, 1);
    let [count, chars] = [0, 0];
    const joins = (task: HeldTask): boolean =>
      count < most &&
      chars < MAX_BATCH_CHARS &&
      task.context === first.context &&
      task.resumed === undefined &&
      task.share?.cpus === first.share?.cpus &&
      task.share?.gpus === first.share?.gpus &&
      suits(task);
    return this.remove((task) => {
      if (!joins(task)) return false;
      count++;
      chars += task.input.length;
      return true;
    });
  }
}
