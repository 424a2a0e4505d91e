/**
 * A worker's containers, and the watch over them. While one is paused or stopped, the worker takes no tasks that need
 * it. Drover's own is replaced if it stops; another's is waited for, but not for ever.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Container as Wanted } from '../../model/run.ts';
import { formatDuration, MINUTE_MS, SECOND_MS } from '../../model/units.ts';
import { nowMs } from '../../system/clock.ts';
import type { Host } from '../host.ts';
import type { Outbox } from '../link/outbox.ts';
import type { RunContext } from '../run-context.ts';
import { Container, type ContainerState } from './container.ts';

const LOOK_MS = 2 * SECOND_MS;
const PATIENCE_MS = { paused: 10 * MINUTE_MS, stopped: 30 * SECOND_MS, unknown: 10 * MINUTE_MS };
/** Of Drover's own container, with no task ending in between. */
const MAX_DEATHS = 4;
/** How long a container that no run uses is kept for the next. */
const SPARE_MS = 10 * MINUTE_MS;

export class ContainerSupervisor {
  readonly container: Container;
  readonly runs = new Set<RunContext>();
  /** Why it takes no tasks. */
  outage: string | undefined;
  /** A shell has been started in it. Before that, a container that is not there is a mistake and not an outage. */
  hasRunShell = false;
  readonly #outbox: Outbox;
  /** The attempts under way, each as its start and the way to stop it. */
  readonly #attempts = new Map<(reason: string) => void, number>();
  #deaths = 0;
  #isWatched = false;

  constructor(container: Container, outbox: Outbox) {
    this.container = container;
    this.#outbox = outbox;
  }

  /** `stop` is called if the container becomes unfit meanwhile. */
  async supervise<T>(work: Promise<T>, stop: (reason: string) => void): Promise<T> {
    this.#attempts.set(stop, nowMs());
    if (!this.#isWatched) void this.#watch();
    return work.finally(() => this.#attempts.delete(stop));
  }

  noteEnded(): void {
    this.#deaths = 0;
  }

  /** Why the container is unfit, if it is. Its attempts are then stopped, and the coordinator is told. */
  async check(hasLostShell = false): Promise<string | undefined> {
    const seen = await this.container.inspect();
    const condition = seen !== 'unknown' ? seen : hasLostShell ? 'stopped' : 'running';
    if (condition === 'running' || this.outage !== undefined) return this.outage;
    const trouble = `${this.container.label} ${condition === 'paused' ? 'is paused' : 'has stopped'}`;
    this.#announce(trouble);
    for (const stop of this.#attempts.keys()) stop(trouble);
    void this.#recover(condition, trouble);
    return trouble;
  }

  /** A container that is paused says nothing, so it is looked at whenever a task has lasted a while. */
  async #watch(): Promise<void> {
    this.#isWatched = true;
    while (this.#attempts.size > 0) {
      await sleep(LOOK_MS);
      if ([...this.#attempts.values()].some((sinceMs) => nowMs() - sinceMs > LOOK_MS / 2)) await this.check();
    }
    this.#isWatched = false;
  }

  async #recover(first: 'paused' | 'stopped', trouble: string): Promise<void> {
    const { container } = this;
    const sinceMs = nowMs();
    let failure: string | undefined;
    for (
      let condition: ContainerState = first;
      condition !== 'running' && failure === undefined && this.runs.size > 0;
    ) {
      await sleep(LOOK_MS / 2);
      if (condition === 'stopped' && container.spec.kind === 'image') {
        container.close();
        if (++this.#deaths >= MAX_DEATHS) failure = `${trouble}, ${this.#deaths} times in a row`;
        break;
      }
      if (nowMs() > sinceMs + PATIENCE_MS[condition])
        failure = `${trouble}, and has not come back in ${formatDuration(PATIENCE_MS[condition])}`;
      else condition = await container.inspect();
    }
    for (const context of failure === undefined ? [] : this.runs) {
      context.hasFailedSetup = true;
      this.#outbox.add({ kind: 'setupFailed', run: context.id, message: failure ?? '', thrown: null });
    }
    if (failure !== undefined) [this.hasRunShell, this.#deaths] = [false, 0];
    this.#announce(undefined);
  }

  #announce(trouble: string | undefined): void {
    this.outage = trouble;
    for (const { id } of this.runs) this.#outbox.add({ kind: 'blocked', run: id, reason: trouble ?? null });
    this.#outbox.flush();
  }
}

export class ContainerSupervisors {
  readonly #host: Host;
  readonly #outbox: Outbox;
  readonly #berths = new Map<string, ContainerSupervisor>();

  constructor(host: Host, outbox: Outbox) {
    this.#host = host;
    this.#outbox = outbox;
  }

  /** Runs that want the same container, with the same folders, share it. */
  acquire(context: RunContext, wanted: Wanted): ContainerSupervisor {
    const folders = wanted.kind === 'image' ? context.foldersToMount() : [];
    const key = JSON.stringify([wanted, folders]);
    const berth =
      this.#berths.get(key) ?? new ContainerSupervisor(new Container(this.#host, wanted, folders), this.#outbox);
    this.#berths.set(key, berth);
    if (berth.outage !== undefined) this.#outbox.add({ kind: 'blocked', run: context.id, reason: berth.outage });
    berth.runs.add(context);
    return berth;
  }

  forget(context: RunContext): void {
    for (const [key, berth] of this.#berths) {
      if (!berth.runs.delete(context)) continue;
      setTimeout(() => berth.runs.size === 0 && this.#berths.delete(key) && berth.container.close(), SPARE_MS).unref();
    }
  }
}
