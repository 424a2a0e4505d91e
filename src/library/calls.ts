/**
 * Single calls with the same function and options share one run, whose input stays open for a while. A call then costs
 * no more than a task of a map, and a thousand at once are scheduled as well as one map is.
 */
import { SECOND_MS } from '../model/units.ts';
import { type Host, Mapping } from './mapping.ts';
import type { Settings } from './options.ts';
import type { Plan } from './tasks.ts';

const IDLE_MS = 5 * SECOND_MS;

interface Waiter {
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

interface SharedRun {
  mapping: Mapping;
  waiters: Map<number, Waiter>;
  idle: NodeJS.Timeout;
}

export class SharedCalls {
  readonly #host: Host;
  readonly #runs = new Map<string, SharedRun>();

  constructor(host: Host) {
    this.#host = host;
  }

  /** Options that belong to one call alone need a run of their own, as does a command, whose input has a shape. */
  static suits({ spec }: Plan, { name, signal, onProgress, readTaskOptions }: Settings): boolean {
    const { staging, halt, deadline, reduce, ownWorkdir, out } = spec;
    return (
      spec.function !== null &&
      ![name, signal, onProgress, readTaskOptions, staging, halt, deadline, reduce, ownWorkdir, out].some(Boolean)
    );
  }

  call(plan: Plan, settings: Settings, input: unknown): Promise<unknown> {
    const key = JSON.stringify([plan.spec, plan.code?.id, plan.environment]);
    const { mapping, waiters, idle } = this.#runs.get(key) ?? this.#open(key, plan, settings);
    idle.refresh();
    return new Promise((resolve, reject) =>
      waiters.set(mapping.reader.add(input, settings.affinity ?? (() => null)), { resolve, reject }),
    );
  }

  #open(key: string, plan: Plan, settings: Settings): SharedRun {
    const mapping = new Mapping(this.#host, plan, settings);
    const waiters = new Map<number, Waiter>();
    const retire = (): void => {
      if (this.#runs.get(key) === run) this.#runs.delete(key);
      mapping.reader.end();
    };
    const run = { mapping, waiters, idle: setTimeout(retire, IDLE_MS).unref() };
    this.#runs.set(key, run);
    const answer = async (): Promise<void> => {
      for await (const page of mapping.pages(false)) {
        for (const { index, value, error } of page) {
          if (error) waiters.get(index)?.reject(error());
          else waiters.get(index)?.resolve(value);
          waiters.delete(index);
        }
      }
    };
    answer().catch((error: unknown) => {
      retire();
      for (const waiter of waiters.values()) waiter.reject(error);
    });
    return run;
  }
}
