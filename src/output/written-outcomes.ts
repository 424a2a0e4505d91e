/** These are the outcomes that a follower has written. Each is known by its row, since a task that is redone gets another. */
import type { StoredResult } from '../store/read/results.ts';

type Outcome = Pick<StoredResult, 'id' | 'task'>;

/** A mark is never 0, which stands for a task that has not been written. */
const markOf = ({ id }: Outcome): number => (id % 0xffff_ffff) + 1;

export class WrittenOutcomes {
  #marks = new Uint32Array(1024);

  has(outcome: Outcome): boolean {
    return this.#marks[outcome.task] === markOf(outcome);
  }

  hasTask(task: number): boolean {
    return Boolean(this.#marks[task]);
  }

  add(outcome: Outcome): void {
    if (outcome.task >= this.#marks.length) {
      const earlier = this.#marks;
      this.#marks = new Uint32Array(2 * outcome.task);
      this.#marks.set(earlier);
    }
    this.#marks[outcome.task] = markOf(outcome);
  }

  forget(task: number): void {
    this.#marks[task] = 0;
  }
}
