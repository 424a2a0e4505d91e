/** An intervention changes a store and the scheduler together, between two turns, when the two agree with each other. */
import type { Event } from '../scheduler/events.ts';
import { Store } from '../store/store.ts';

export interface Intervention {
  store: Store;
  /** Makes the change in the store's transaction, and gives the events that tell the scheduler of it. */
  write(this: void): Event[];
}

/** A plan gives undefined if there is nothing to do. It may throw, and nothing is changed then. */
export type InterventionPlan = () => Intervention | undefined;

export class Interventions {
  readonly #waiting: { plan: InterventionPlan; settle: (made: Promise<boolean>) => void }[] = [];
  #isClosed = false;

  /** Resolves to true once the change is stored, and to false if there was none or the coordinator ended first. */
  add(plan: InterventionPlan): Promise<boolean> {
    return new Promise((settle) => (this.#isClosed ? settle(false) : this.#waiting.push({ plan, settle })));
  }

  get isEmpty(): boolean {
    return this.#waiting.length === 0;
  }

  async makeAll(make: (intervention: Intervention) => Promise<void>): Promise<void> {
    const attempt = async (plan: InterventionPlan): Promise<boolean> => {
      const intervention = plan();
      if (intervention) await make(intervention);
      return intervention !== undefined;
    };
    for (const { plan, settle } of this.#waiting.splice(0)) {
      const made = attempt(plan);
      settle(made);
      await Promise.allSettled([made]);
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const { settle } of this.#waiting.splice(0)) settle(Promise.resolve(false));
  }
}
