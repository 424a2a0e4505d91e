import { MIB } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { setsOwnCount } from './resources/thread-counts.ts';
import type { Assignment } from './run-context.ts';

const MAX_BATCH_CHARS = MIB;
/** A batch ends once so many tasks in a row do not belong to it, as when thousands of runs have one task each. */
const MAX_MISSES_PER_SLOT = 16;

/** Holds the tasks that a worker has been assigned and has not started, in order. */
export class TaskQueue {
  tasks: Assignment[] = [];

  putBack(tasks: Assignment[]): void {
    this.tasks = tasks.concat(this.tasks);
  }

  /** Tasks that have been started before go ahead of fresh ones, as in the scheduler, and keep their order among themselves. */
  addContinuations(tasks: Assignment[]): void {
    const firstFresh = this.tasks.findIndex(({ attempt }) => attempt === 1);
    const at = firstFresh < 0 ? this.tasks.length : firstFresh;
    this.tasks = this.tasks.slice(0, at).concat(tasks, this.tasks.slice(at));
  }

  remove(isRemoved: (task: Assignment, index: number) => boolean): Assignment[] {
    const [removed, kept]: [Assignment[], Assignment[]] = [[], []];
    this.tasks.forEach((task, index) => void (isRemoved(task, index) ? removed : kept).push(task));
    this.tasks = kept;
    return removed;
  }

  /**
   * Takes the next task for a slot, with as many more of the same run as make a batch and leave enough for other
   * slots. Slot 0, and a slot beyond `slots`, take only the tasks that are meant for them.
   */
  take(slot: number, slots: number, hasRoomFor: (task: Assignment) => boolean): Assignment[] {
    const atMs = nowMs();
    const takesAny = slot > 0 && slot <= slots;
    const suits = (task: Assignment): boolean =>
      (task.preferredSlot === slot ||
        (takesAny && (task.preferredSlot === undefined || atMs >= task.preferredUntilMs))) &&
      hasRoomFor(task);
    const from = this.tasks.findIndex(suits);
    const first = this.tasks[from];
    if (!first) return [];
    const isAlone = needsOwnRequest(first) || first.resources?.gpus || first.resources?.ranks;
    const most = isAlone ? 1 : Math.min(first.context.batchSize, Math.ceil(this.tasks.length / slots));
    if (most === 1) return this.tasks.splice(from, 1);
    let chars = 0;
    const setsThreads = setsOwnCount(first);
    const joins = (task: Assignment): boolean =>
      task.context === first.context &&
      !needsOwnRequest(task) &&
      task.resources?.cpus === first.resources?.cpus &&
      task.resources?.gpus === first.resources?.gpus &&
      !task.resources?.ranks &&
      setsOwnCount(task) === setsThreads &&
      suits(task);
    // A batch is mostly the front of a long queue, whose rest need not be looked at.
    const [batch, passed]: [Assignment[], Assignment[]] = [[], []];
    let end = from;
    let misses = 0;
    for (let task = this.tasks[end]; task && batch.length < most && chars < MAX_BATCH_CHARS; task = this.tasks[++end]) {
      if (misses >= MAX_MISSES_PER_SLOT * slots) break;
      const isJoining = joins(task);
      // Commands start in their order, so none may overtake one that this slot could run next.
      if (!isJoining && task.context === first.context && task.context.spec.work.kind === 'command' && suits(task))
        break;
      (isJoining ? batch : passed).push(task);
      if (isJoining) chars += task.input.length;
      misses = isJoining ? 0 : misses + 1;
    }
    this.tasks.splice(from, end - from, ...passed);
    return batch;
  }
}

/** The tasks of a batch share their variables and one timeout, and none of them has a checkpoint. */
function needsOwnRequest({ checkpoint, options }: Assignment): boolean {
  return (checkpoint ?? options?.env ?? options?.timeoutMs) !== undefined;
}
