/**
 * A worker's containers, and the watch over them. While one is paused or stopped, the worker takes no tasks that need
 * it. Drover's own is replaced if it stops; another's is waited for, but not for ever.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Container as ContainerSpec } from '../../model/run.ts';
import { formatDuration, MINUTE_MS, SECOND_MS } from '../../model/units.ts';
import { nowMs } from '../../system/clock.ts';
import type { Host } from '../host.ts';
import type { Outbox } from '../link/outbox.ts';
import type { RunContext } from '../run-context.ts';
import { Container, type ContainerState } from './container.ts';

const POLL_MS = 2 * SECOND_MS;
const MAX_OUTAGE_MS = { paused: 10 * MINUTE_MS, stopped: 30 * SECOND_MS, unknown: 10 * MINUTE_MS };
/** Of Drover's own container, with no task ending in between. */
const MAX_DEATHS = 4;
/** How long a container that no run uses is kept for the next. */
const KEEP_IDLE_MS = 10 * MINUTE_MS;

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
    const state = seen !== 'unknown' ? seen : hasLostShell ? 'stopped' : 'running';
    if (state === 'running' || this.outage !== undefined) return this.outage;
    const outage = `${this.container.label} ${state === 'paused' ? 'is paused' : 'has stopped'}`;
    this.#setOutage(outage);
    for (const stop of this.#attempts.keys()) stop(outage);
    void this.#recover(state, outage);
    return outage;
  }

  /** A container that is paused says nothing, so it is looked at whenever a task has lasted a while. */
  async #watch(): Promise<void> {
    this.#isWatched = true;
    while (this.#attempts.size > 0) {
      await sleep(POLL_MS);
      if ([...this.#attempts.values()].some((sinceMs) => nowMs() - sinceMs > POLL_MS / 2)) await this.check();
    }
    this.#isWatched = false;
  }

  async #recover(first: 'paused' | 'stopped', outage: string): Promise<void> {
    const { container } = this;
    const sinceMs = nowMs();
    let failure: string | undefined;
    for (let state: ContainerState = first; state !== 'running' && failure === undefined && this.runs.size > 0; ) {
      await sleep(POLL_MS / 2);
      if (state === 'stopped' && container.spec.kind === 'image') {
        container.close();
        if (++this.#deaths >= MAX_DEATHS) failure = `${outage}, ${this.#deaths} times in a row`;
        break;
      }
      if (nowMs() > sinceMs + MAX_OUTAGE_MS[state])
        failure = `${outage}, and has not come back in ${formatDuration(MAX_OUTAGE_MS[state])}`;
      else state = await container.inspect();
    }
    for (const context of failure === undefined ? [] : this.runs) {
      context.hasFailedSetup = true;
      this.#outbox.add({ kind: 'setupFailed', run: context.id, message: failure ?? '', thrown: null });
    }
    if (failure !== undefined) [this.hasRunShell, this.#deaths] = [false, 0];
    this.#setOutage(undefined);
  }

  #setOutage(outage: string | undefined): void {
    this.outage = outage;
    for (const { id } of this.runs) this.#outbox.add({ kind: 'blocked', run: id, reason: outage ?? null });
    this.#outbox.flush();
  }
}

export class ContainerSupervisors {
  readonly #host: Host;
  readonly #outbox: Outbox;
  readonly #supervisors = new Map<string, ContainerSupervisor>();

  constructor(host: Host, outbox: Outbox) {
    this.#host = host;
    this.#outbox = outbox;
  }

  /** Runs that want the same container, with the same folders, share it. */
  acquire(context: RunContext, spec: ContainerSpec): ContainerSupervisor {
    const folders = spec.kind === 'image' ? context.foldersToMount() : [];
    const key = JSON.stringify([spec, folders]);
    const supervisor =
      this.#supervisors.get(key) ?? new ContainerSupervisor(new Container(this.#host, spec, folders), this.#outbox);
    this.#supervisors.set(key, supervisor);
    if (supervisor.outage !== undefined)
      this.#outbox.add({ kind: 'blocked', run: context.id, reason: supervisor.outage });
    supervisor.runs.add(context);
    return supervisor;
  }

  forget(context: RunContext): void {
    for (const [key, supervisor] of this.#supervisors) {
      if (!supervisor.runs.delete(context)) continue;
      setTimeout(
        () => supervisor.runs.size === 0 && this.#supervisors.delete(key) && supervisor.container.close(),
        KEEP_IDLE_MS,
      ).unref();
    }
  }
}
