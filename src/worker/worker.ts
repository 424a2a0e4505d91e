/** Executes what it is assigned in its slots, whether or not a coordinator is listening at the moment. */
import { outcomeWithout, type Ticket } from '../model/attempt.ts';
import { invariant } from '../model/errors.ts';
import { PILOT_MARK } from '../model/pilot.ts';
import type { Recipe } from '../model/run.ts';
import { SECOND_MS } from '../model/units.ts';
import { whyUnsendable } from '../model/value.ts';
import { Bell, nowMs } from '../system/clock.ts';
import type { ToWorker } from '../wire/messages.ts';
import { Blobs } from './blobs.ts';
import type { Budget } from './budget.ts';
import { Codes } from './codes.ts';
import { Containers } from './containers.ts';
import { type HeldTask, RunContext } from './context.ts';
import { faultOfError } from './faults.ts';
import type { Host } from './host.ts';
import { Outbox } from './outbox.ts';
import { Queue } from './queue.ts';
import { KILL_GRACE_MS } from './resident.ts';
import { Devices, variablesOf } from './shares.ts';
import { Slot } from './slot.ts';
import { Supply } from './supply.ts';
import { Throttle } from './throttle.ts';

/** The least that tasks get to clean up in when a pilot's time is over: just inside Slurm's default `KillWait`. */
export const PATIENT_GRACE_MS = 25 * SECOND_MS;
/** How long a task waits for the slot that it has an affinity for, while another is free. */
const SLOT_PATIENCE_MS = SECOND_MS;

export class Worker {
  readonly outbox: Outbox;
  readonly supply = new Supply();
  /** Rings when the worker may have become finished. */
  readonly changed = new Bell();
  readonly #host: Host;
  /** The first, number 0, takes only what is asked of the worker as a whole. */
  readonly #slots: Slot[];
  readonly #idle: Set<Slot>;
  readonly #runs = new Map<number, RunContext>();
  /** The runs that could not be prepared here, and why. */
  readonly #refused = new Map<number, string>();
  readonly #budget: Budget;
  readonly #throttle: Throttle;
  readonly #codes: Codes;
  readonly #containers: Containers;
  readonly #devices: Devices;
  readonly #queue = new Queue();
  readonly #checkpoints = new Map<Ticket, string>();
  /** Each resolves when some runners have exited. */
  readonly #exits = new Set<Promise<void>>();
  #identity: NodeJS.ProcessEnv = {};
  #refilling: NodeJS.Timeout | undefined;
  #leaving = false;

  constructor(host: Host, budget: Budget, devices: string[]) {
    const { slots } = budget.usual;
    this.#devices = new Devices(devices, (slot, device) => this.#awaitExit(this.#slots[slot]?.letGoOf(device)));
    this.#codes = new Codes(host);
    this.#budget = budget;
    this.#throttle = new Throttle(slots, (cause) => this.#resized(cause));
    this.#host = host;
    this.outbox = new Outbox(host.file('spool'), () => {
      for (const slot of this.#slots) slot.resume();
      this.#fill();
    });
    const putBack = (tasks: HeldTask[]): void => {
      this.#queue.putBack(tasks);
      queueMicrotask(() => this.#fill());
    };
    this.#containers = new Containers(host, this.outbox);
    const depot = {
      containers: this.#containers,
      supply: this.supply,
      blobs: new Blobs(host),
      outbox: this.outbox,
      throttle: this.#throttle,
      residentsPerSlot: budget.residentsPerSlot,
    };
    this.#slots = Array.from({ length: slots + 1 }, (_, number) => new Slot(number, host, depot, putBack));
    this.#idle = new Set(this.#slots);
  }

  /** It is leaving, and its tasks and runners are gone. */
  get stopped(): boolean {
    return this.#leaving && this.#idle.size === this.#slots.length && this.#exits.size === 0;
  }

  tickets(): Ticket[] {
    return [
      ...this.outbox.tickets(),
      ...this.#slots.flatMap((slot) => slot.tickets),
      ...this.#queue.tasks.map(({ ticket }) => ticket),
    ];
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
      case 'code':
        return this.#codes.add(message);
      case 'recipe':
        return this.#prepare(message.run, JSON.parse(message.recipe));
      case 'supply':
        return this.supply.hear(message);
      case 'forget':
        this.#forget(message.run);
        this.#keepCodes(message.codes);
        return this.#capSlots();
      case 'release':
        return void this.#releaseRunners(message.id);
      case 'resume':
        return void this.#checkpoints.set(message.ticket, message.value);
      case 'assign':
        if (this.#refuses(message.run, message.tickets)) return;
        return this.#assign(message);
      case 'ask': {
        const { run, ticket, slot, input } = message;
        if (this.#refuses(run, [ticket])) return;
        this.#queue.putBack([
          {
            context: this.#contextOf(run),
            ticket,
            task: 1,
            attempt: 1,
            input,
            share: null,
            resumed: undefined,
            slot,
            waitsUntilMs: Infinity,
          },
        ]);
        return this.#fill();
      }
      case 'ack':
        this.outbox.acknowledge(message.sequence);
        return this.changed.ring();
      case 'measure':
        this.outbox.add({ kind: 'measured', ...this.#host.measure() });
        return this.outbox.flush();
      case 'recall': {
        const kept = this.#queue.tasks.length - message.count;
        return this.#giveBack(this.#queue.remove((task, index) => index >= kept && task.waitsUntilMs < Infinity));
      }
      case 'kill':
        return this.#kill(new Set(message.tickets), message.reason);
      case 'stop':
        return this.leave(
          message.reason,
          message.graceMs === null ? KILL_GRACE_MS : Math.max(PATIENT_GRACE_MS, message.graceMs - KILL_GRACE_MS),
        );
    }
  }

  /** Takes no more tasks and stops those that run. It says so first, in case it is killed before they end. */
  leave(reason: string, graceMs = KILL_GRACE_MS, ask?: NodeJS.Signals): void {
    if (!this.#leaving) this.outbox.add({ kind: 'leaving', reason });
    this.#leaving = true;
    this.#giveBack(this.#queue.remove(() => true));
    for (const slot of this.#slots) slot.interrupt(reason, graceMs, ask);
    for (const slot of this.#idle) this.#awaitExit(slot.endRunners());
    // Files that are being returned get no longer than tasks do, if there is nobody to take them.
    setTimeout(() => this.outbox.isConnected || this.outbox.close(), graceMs).unref();
    this.changed.ring();
  }

  #prepare(run: number, recipe: Recipe): void {
    this.#forget(run);
    try {
      if (recipe.work.kind === 'function' && recipe.work.code !== null) this.#codes.write(recipe.work.code);
      const context = new RunContext(run, recipe, this.#identity, this.#host);
      if (context.isHomeless) this.outbox.add({ kind: 'remark', about: 'homeless' });
      this.#runs.set(run, context);
    } catch (error) {
      const fault = faultOfError(error, this.#host.scratch);
      if (!fault) throw error;
      this.#refused.set(run, fault.message);
    }
    this.#capSlots();
  }

  /** Hands the attempts back if their run could not be prepared. */
  #refuses(run: number, tickets: Ticket[]): boolean {
    const message = this.#refused.get(run);
    if (message === undefined) return false;
    this.outbox.add({ kind: 'setupFailed', run, message, thrown: null });
    this.outbox.add({ kind: 'returned', tickets });
    return true;
  }

  #capSlots(): void {
    const usesNode = [...this.#runs.values()].some(
      ({ recipe: { work } }) => work.kind === 'function' && work.runner === 'node',
    );
    this.#throttle.cap(usesNode ? this.#budget.node : this.#budget.usual);
  }

  #resized(cause: string | null): void {
    const { width } = this.#throttle;
    this.outbox.add({ kind: 'resized', slots: width, cause });
    for (const slot of this.#idle) if (slot.number > width) slot.vacate();
    this.#refillLater();
  }

  #forget(run: number): void {
    this.#refused.delete(run);
    const context = this.#runs.get(run);
    if (!context) return;
    context.isOver = true;
    this.#containers.forget(context);
    this.#runs.delete(run);
  }

  #keepCodes(ids: string[]): void {
    const works = [...this.#runs.values()].map(({ recipe }) => recipe.work);
    const inUse = works.flatMap((work) => (work.kind === 'function' && work.code) || []);
    this.#codes.keepOnly(new Set([...ids, ...inUse]));
  }

  async #releaseRunners(id: number): Promise<void> {
    await Promise.all(this.#slots.map((slot) => slot.releaseRunners()));
    this.outbox.add({ kind: 'released', id });
    this.outbox.flush();
  }

  #awaitExit(exit: Promise<void> | undefined): void {
    if (!exit) return;
    this.#exits.add(exit);
    void exit.finally(() => {
      this.#exits.delete(exit);
      this.outbox.flush();
      this.changed.ring();
    });
  }

  #contextOf(run: number): RunContext {
    const context = this.#runs.get(run);
    invariant(context, () => `tasks of run ${run} came before its recipe`);
    return context;
  }

  #assign({ run, tickets, tasks, attempts, slots, inputs, shares }: Extract<ToWorker, { kind: 'assign' }>): void {
    const context = this.#contextOf(run);
    const waitsUntilMs = nowMs() + SLOT_PATIENCE_MS;
    const continuations: HeldTask[] = [];
    for (const [index, ticket] of tickets.entries()) {
      const resumed = this.#checkpoints.get(ticket);
      const [task = 0, attempt = 0, input = ''] = [tasks[index], attempts[index], inputs[index]];
      const held = {
        context,
        ticket,
        task,
        attempt,
        input,
        share: shares[index] ?? null,
        resumed,
        slot: slots[index] || undefined,
        waitsUntilMs,
      };
      const flaw = whyUnsendable(input);
      if (flaw)
        this.outbox.add({ kind: 'ended', ticket, slot: 1, startedAtMs: nowMs(), outcome: outcomeWithout(flaw, false) });
      // A task that has been started before goes ahead of fresh ones here too.
      else if (attempt > 1) continuations.push(held);
      else this.#queue.push(held);
    }
    this.#checkpoints.clear();
    if (continuations.length > 0) this.#queue.putBack(continuations);
    this.#fill();
  }

  #kill(tickets: Set<Ticket>, reason: string): void {
    this.#giveBack(this.#queue.remove(({ ticket }) => tickets.has(ticket)));
    for (const slot of this.#slots) if (slot.tickets.some((ticket) => tickets.has(ticket))) slot.interrupt(reason);
  }

  #giveBack(tasks: HeldTask[]): void {
    this.outbox.add({ kind: 'returned', tickets: tasks.map(({ ticket }) => ticket) });
    this.outbox.flush();
  }

  #next(slot: Slot): HeldTask[] {
    for (;;) {
      const mayStart = this.outbox.hasRoom && (slot.number === 0 || this.#throttle.hasRoom);
      const tasks = mayStart ? this.#queue.take(slot.number, this.#throttle.width, this.#devices.free) : [];
      const context = tasks[0]?.context;
      if (!context || !(context.broken || this.#leaving)) return tasks;
      this.#giveBack([...tasks, ...this.#queue.remove((task) => task.context === context)]);
    }
  }

  #fill(): void {
    for (const slot of this.#queue.tasks[0]?.share ? this.#warmestFirst() : this.#idle) {
      if (this.#queue.tasks.length === 0) return;
      const tasks = this.#next(slot);
      if (tasks.length > 0) void this.#work(slot, tasks);
    }
    if (this.#idle.size > 1 && this.#queue.tasks.length > 0) this.#refillLater();
  }

  /** Large tasks use few of the slots. If those were always others, each would keep a runner with all that it has loaded. */
  #warmestFirst(): Slot[] {
    const wantsGpus = Boolean(this.#queue.tasks[0]?.share?.gpus);
    const coldness = ({ number }: Slot): number => Number(this.#devices.awaits(number) !== wantsGpus);
    return [...this.#idle].toSorted((a, b) => coldness(a) - coldness(b) || a.number - b.number);
  }

  /** What is left waits for a busy slot, and may lose patience. */
  #refillLater(): void {
    if (this.#refilling) return;
    this.#refilling = setTimeout(() => {
      this.#refilling = undefined;
      this.#fill();
    }, SLOT_PATIENCE_MS / 4);
  }

  async #work(slot: Slot, first: HeldTask[]): Promise<void> {
    this.#idle.delete(slot);
    for (let tasks = first; tasks[0]; tasks = this.#next(slot)) {
      const gpus = tasks[0].share?.gpus;
      const devices = gpus ? this.#devices.take(slot.number, gpus) : [];
      if (slot.number > 0) this.#throttle.enter();
      // A runner that had one of these GPUs holds its memory until it has exited.
      const ready = gpus && this.#exits.size > 0 ? Promise.all(this.#exits) : undefined;
      const metShortage = await slot.run(tasks, variablesOf(tasks[0], devices), ready);
      if (slot.number > 0) this.#throttle.leave(metShortage);
      this.#devices.giveBack(devices);
    }
    if (slot.number > this.#throttle.width) slot.vacate();
    this.#idle.add(slot);
    if (this.#leaving) this.#awaitExit(slot.endRunners());
    if (this.#queue.tasks.length > 0) this.#refillLater();
    // A slot is waiting on this report, so it must not be held back to gather more.
    this.outbox.flush();
    this.changed.ring();
  }
}
