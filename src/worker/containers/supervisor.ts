/**
 * While a container is paused or stopped, the worker takes no tasks that need it. A container of Drover's own is
 * replaced if it stops. Any other is waited for, up to a limit.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Outcome } from '../../model/attempt.ts';
import type { Container as ContainerSpec } from '../../model/run.ts';
import { formatDuration, MINUTE_MS, SECOND_MS } from '../../model/units.ts';
import { nowMs } from '../../system/clock.ts';
import { SIGNAL_BASE } from '../exec/exit.ts';
import { SIGNAL_LAG_MS } from '../exec/stop-request.ts';
import type { Host } from '../host.ts';
import type { Outbox } from '../link/outbox.ts';
import type { RunContext } from '../run-context.ts';
import { Container, type ContainerState } from './container.ts';

const POLL_MS = 2 * SECOND_MS;
const MAX_OUTAGE_MS = { paused: 10 * MINUTE_MS, stopped: 30 * SECOND_MS, unknown: 10 * MINUTE_MS };
/** A container of Drover's own may stop this many times with no task ending in between. */
const MAX_DEATHS = 4;
/** A container that no run uses is kept this long for the next. */
const KEEP_IDLE_MS = 10 * MINUTE_MS;

export class ContainerSupervisor {
  readonly container: Container;
  readonly runs = new Set<RunContext>();
  /** This says why the container takes no tasks at the moment. */
  outage: string | undefined;
  /** Until a shell has run in it, a container that is missing is a mistake and not an outage. */
  #hasRunShell = false;
  readonly #outbox: Outbox;
  /** Maps the function that stops each running attempt to the attempt's start time. */
  readonly #attempts = new Map<(reason: string) => void, number>();
  #deaths = 0;
  #isWatched = false;

  constructor(container: Container, outbox: Outbox) {
    this.container = container;
    this.#outbox = outbox;
  }

  /** Gives undefined in place of a shell during an outage. */
  async openShell<Shell>(start: () => Promise<Shell | undefined>): Promise<Shell | undefined> {
    if (this.outage !== undefined) return undefined;
    try {
      const shell = await start();
      this.#hasRunShell ||= shell !== undefined;
      return shell;
    } catch (error) {
      const mayBeOutage = this.#hasRunShell || (await this.container.inspect()) === 'paused';
      if (mayBeOutage) await this.#check(true);
      if (!mayBeOutage || this.outage === undefined) throw error;
      return undefined;
    }
  }

  /** `stop` is called if an outage begins before the attempt has its outcome. */
  async supervise(attempt: Promise<Outcome>, stop: (reason: string) => void): Promise<Outcome> {
    this.#attempts.set(stop, nowMs());
    if (!this.#isWatched) void this.#watch();
    const outcome = await attempt.finally(() => this.#attempts.delete(stop));
    if (!outcome.interrupted) this.#deaths = 0;
    return outcome;
  }

  /** A container that is stopping kills its tasks, and a moment later their shells. `status` is null for a dead shell. */
  async findOutageBehind(status: number | null): Promise<string | undefined> {
    if (status !== null && status <= SIGNAL_BASE) return undefined;
    const outage = await this.#check(status === null);
    return outage === undefined && status === null ? sleep(SIGNAL_LAG_MS).then(() => this.#check()) : outage;
  }

  /** Inspects the container and gives its outage, if any. A new outage stops the attempts, and the coordinator is told. */
  async #check(hasLostShell = false): Promise<string | undefined> {
    const seen = await this.container.inspect();
    const state = seen !== 'unknown' ? seen : hasLostShell ? 'stopped' : 'running';
    if (state === 'running' || this.outage !== undefined) return this.outage;
    const outage = `${this.container.label} ${state === 'paused' ? 'is paused' : 'has stopped'}`;
    this.#setOutage(outage);
    for (const stop of this.#attempts.keys()) stop(outage);
    void this.#recover(state, outage);
    return outage;
  }

  /** A paused container says nothing, so it is inspected whenever a task has lasted a while. */
  async #watch(): Promise<void> {
    this.#isWatched = true;
    while (this.#attempts.size > 0) {
      await sleep(POLL_MS);
      if ([...this.#attempts.values()].some((sinceMs) => nowMs() - sinceMs > POLL_MS / 2)) await this.#check();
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
        this.#deaths++;
        if (this.#deaths >= MAX_DEATHS) failure = `${outage}, ${this.#deaths} times in a row`;
        break;
      }
      if (nowMs() > sinceMs + MAX_OUTAGE_MS[state])
        failure = `${outage}, and has not come back in ${formatDuration(MAX_OUTAGE_MS[state])}`;
      else state = await container.inspect();
    }
    if (failure !== undefined) {
      for (const context of this.runs) this.#outbox.add(context.failSetup(failure));
      [this.#hasRunShell, this.#deaths] = [false, 0];
    }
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
  readonly #byRun = new WeakMap<RunContext, ContainerSupervisor>();

  constructor(host: Host, outbox: Outbox) {
    this.#host = host;
    this.#outbox = outbox;
  }

  /** Runs that want the same container, with the same folders, share it. */
  acquire(context: RunContext, spec: ContainerSpec): ContainerSupervisor {
    const known = this.#byRun.get(context);
    if (known) return known;
    const folders = spec.kind === 'image' ? context.foldersToMount() : [];
    const key = JSON.stringify([spec, folders]);
    const supervisor =
      this.#supervisors.get(key) ?? new ContainerSupervisor(new Container(this.#host, spec, folders), this.#outbox);
    this.#supervisors.set(key, supervisor);
    this.#byRun.set(context, supervisor);
    if (supervisor.outage !== undefined)
      this.#outbox.add({ kind: 'blocked', run: context.id, reason: supervisor.outage });
    supervisor.runs.add(context);
    return supervisor;
  }

  forget(context: RunContext): void {
    for (const [key, supervisor] of this.#supervisors) {
      if (!supervisor.runs.has(context)) continue;
      supervisor.runs.delete(context);
      const closeIfIdle = (): void => {
        if (supervisor.runs.size > 0 || this.#supervisors.get(key) !== supervisor) return;
        this.#supervisors.delete(key);
        supervisor.container.close();
      };
      setTimeout(closeIfIdle, KEEP_IDLE_MS).unref();
    }
  }
}
