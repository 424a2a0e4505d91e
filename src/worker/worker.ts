/** Executes what it is assigned in its slots, whether or not a coordinator is listening at the moment. */
import { join } from 'node:path';
import type { Ticket } from '../model/attempt.ts';
import { invariant } from '../model/errors.ts';
import { PILOT_MARK } from '../model/pilot.ts';
import type { Recipe } from '../model/run.ts';
import { SECOND_MS } from '../model/units.ts';
import { Bell } from '../system/clock.ts';
import type { ToWorker } from '../wire/messages.ts';
import { KILL_GRACE_MS } from './execution.ts';
import type { Host } from './host.ts';
import { Outbox } from './outbox.ts';
import { Roads } from './roads.ts';
import { type HeldTask, type RunContext, Slot } from './slot.ts';

/** What tasks get to clean up in when a pilot's time is over: just inside Slurm's default `KillWait`. */
export const PATIENT_GRACE_MS = 25 * SECOND_MS;

export class Worker {
  readonly outbox: Outbox;
  /** Rings when the worker may have become finished. */
  readonly changed = new Bell();
  readonly #host: Host;
  readonly #slots: Slot[];
  readonly #idle: Slot[];
  readonly #runs = new Map<number, RunContext>();
  #queue: HeldTask[] = [];
  #identity: NodeJS.ProcessEnv = {};
  #leaving = false;

  constructor(host: Host, slots: number) {
    this.#host = host;
    this.outbox = new Outbox(join(host.scratch, 'spool'), () => {
      for (const slot of this.#slots) slot.resume();
      this.#fill();
    });
    this.#slots = Array.from({ length: slots }, (_, index) => new Slot(index + 1, host, this.outbox));
    this.#idle = this.#slots.toReversed();
  }

  get slots(): number {
    return this.#slots.length;
  }

  /** It is leaving, and its tasks are gone. */
  get stopped(): boolean {
    return this.#leaving && this.#idle.length === this.#slots.length;
  }

  tickets(): Ticket[] {
    const running = this.#slots.flatMap(({ ticket }) => (ticket === undefined ? [] : [ticket]));
    return [...this.outbox.tickets(), ...running, ...this.#queue.map(({ ticket }) => ticket)];
  }

  handle(message: Exclude<ToWorker, { kind: 'refused' }>): void {
    switch (message.kind) {
      case 'welcome':
        this.#identity = {
          DROVER_WORKER: message.worker,
          DROVER_WORKER_PID: String(process.pid),
          DROVER_SITE: message.site,
          [PILOT_MARK]: this.#host.mark,
        };
        return;
      case 'recipe':
        return void this.#runs.set(message.run, this.#contextOf(JSON.parse(message.recipe)));
      case 'assign': {
        const context = this.#runs.get(message.run);
        invariant(context, () => `tasks of run ${message.run} came before its recipe`);
        for (const task of message.tasks) this.#queue.push({ ...task, context });
        return this.#leaving ? this.#giveBack(this.#queue.splice(0)) : this.#fill();
      }
      case 'ack':
        this.outbox.acknowledge(message.sequence);
        return this.changed.ring();
      case 'recall':
        return this.#giveBack(this.#queue.splice(Math.max(0, this.#queue.length - message.count)));
      case 'kill':
        return this.#kill(new Set(message.tickets), message.reason);
      case 'stop':
        return this.leave(message.reason, message.patient ? PATIENT_GRACE_MS : KILL_GRACE_MS);
    }
  }

  /** Takes no more tasks and stops those that run. It says so first, in case it is killed before they end. */
  leave(reason: string, graceMs = KILL_GRACE_MS, ask?: NodeJS.Signals): void {
    if (!this.#leaving) this.outbox.add({ kind: 'leaving', reason });
    this.#leaving = true;
    this.#giveBack(this.#queue.splice(0));
    for (const slot of this.#slots) slot.interrupt(reason, graceMs, ask);
    this.changed.ring();
  }

  #contextOf(recipe: Recipe): RunContext {
    const env = { ...process.env, ...recipe.env, ...this.#identity, DROVER_RUN: recipe.name, PWD: recipe.workdir };
    return { recipe, env, roads: new Roads(env, recipe.workdir, this.#host.shells.dash !== undefined) };
  }

  #kill(tickets: Set<Ticket>, reason: string): void {
    const queue = this.#queue;
    this.#queue = queue.filter(({ ticket }) => !tickets.has(ticket));
    this.#giveBack(queue.filter(({ ticket }) => tickets.has(ticket)));
    for (const slot of this.#slots) if (slot.ticket !== undefined && tickets.has(slot.ticket)) slot.interrupt(reason);
  }

  #giveBack(tasks: HeldTask[]): void {
    this.outbox.add({ kind: 'returned', tickets: tasks.map(({ ticket }) => ticket) });
    this.outbox.flush();
  }

  #next(): HeldTask | undefined {
    return this.outbox.hasRoom ? this.#queue.shift() : undefined;
  }

  #fill(): void {
    while (this.#queue.length > 0 && this.outbox.hasRoom) {
      const slot = this.#idle.pop();
      if (!slot) return;
      void this.#work(slot);
    }
  }

  async #work(slot: Slot): Promise<void> {
    for (let task = this.#next(); task; task = this.#next()) await slot.run(task);
    slot.rest();
    this.#idle.push(slot);
    // A slot is waiting on this report, so it must not be held back to gather more.
    this.outbox.flush();
    this.changed.ring();
  }
}
