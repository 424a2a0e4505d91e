/** A worker executes its assignments in its slots, whether or not a coordinator is listening at the moment. */

import type { AttemptId } from '../model/attempt.ts';
import { invariant } from '../model/errors.ts';
import { PILOT_VARIABLE } from '../model/pilot-variables.ts';
import type { ExecutionSpec } from '../model/run.ts';
import type { SlotRule } from '../model/site.ts';
import { SECOND_MS } from '../model/units.ts';
import { describeUnsendable } from '../model/value.ts';
import { Condition, nowMs } from '../system/clock.ts';
import { FileRequests } from '../wire/file-requests.ts';
import type { FileRequest, ToWorker, ValueRequest } from '../wire/messages.ts';
import { ContainerSupervisors } from './containers/supervisor.ts';
import { KILL_GRACE_MS } from './exec/stop-request.ts';
import { FileCache } from './files/file-cache.ts';
import { ValueFiles } from './files/value-files.ts';
import { CodeCache } from './functions/code-cache.ts';
import { PythonEnvs } from './functions/python-envs.ts';
import type { Host } from './host.ts';
import { Outbox } from './link/outbox.ts';
import { diagnoseError } from './machine-faults.ts';
import { Ranks } from './mpi/ranks.ts';
import { Allocator, type WorkerHardware } from './resources/allocator.ts';
import { LoadGate } from './resources/load-gate.ts';
import type { GuardOptions } from './resources/memory-guard.ts';
import { MemoryGuard } from './resources/memory-guard.ts';
import type { SlotLimits } from './resources/slot-limits.ts';
import { Throttle } from './resources/throttle.ts';
import { type Assignment, RunContext } from './run-context.ts';
import { Slot } from './slot.ts';
import { TaskQueue } from './task-queue.ts';

/** Tasks get at least this long to clean up when a pilot's time is over. It is just inside Slurm's default `KillWait`. */
export const WALLTIME_GRACE_MS = 25 * SECOND_MS;
/** A task waits this long for the slot that it has an affinity for, while another is free. */
const SLOT_AFFINITY_MS = SECOND_MS;

/** Gives the worker's limits under another rule for its slots. */
type Recount = (rule: SlotRule) => { limits: SlotLimits; cpuLimit: number | null };

export class Worker {
  readonly outbox: Outbox;
  readonly fileRequests = new FileRequests<FileRequest | ValueRequest>();
  readonly valueFiles: ValueFiles;
  /** This is notified whenever the worker may have stopped, or its outbox may have emptied. */
  readonly changed = new Condition();
  readonly #host: Host;
  /** Slot 0 takes only broadcasts to the worker as a whole. */
  readonly #slots: Slot[];
  readonly #idle: Set<Slot>;
  readonly #runs = new Map<number, RunContext>();
  #limits: SlotLimits;
  readonly #recount: Recount;
  readonly #createSlot: (number: number) => Slot;
  readonly #throttle: Throttle;
  readonly #loadGate: LoadGate;
  readonly #codes: CodeCache;
  readonly #containers: ContainerSupervisors;
  readonly #allocator: Allocator;
  readonly #ranks: Ranks;
  readonly #queue = new TaskQueue();
  readonly #checkpoints = new Map<AttemptId, string>();
  /** Each promise resolves when some runners have exited. */
  readonly #exits = new Set<Promise<void>>();
  #workerEnv: NodeJS.ProcessEnv = {};
  #refillTimer: NodeJS.Timeout | undefined;
  #lastIdled: Slot | undefined;
  #leaving = false;

  constructor(
    host: Host,
    limits: SlotLimits,
    hardware: WorkerHardware,
    recount: Recount,
    memory: Omit<GuardOptions, 'countSlots'>,
  ) {
    const { slots } = limits.default;
    this.#allocator = new Allocator(hardware, {
      count: () => this.#limits.default.slots,
      evict: (slot, gpu) => this.#trackExit(this.#slots[slot]?.processes.endRunners(({ gpus }) => gpus.includes(gpu))),
    });
    this.#codes = new CodeCache(host);
    this.#ranks = new Ranks(host);
    this.#limits = limits;
    this.#recount = recount;
    this.#throttle = new Throttle(slots, (cause) => this.#onResize(cause));
    this.#host = host;
    this.outbox = new Outbox(host.file('spool'), () => {
      for (const slot of this.#slots) slot.resumeOutput();
      this.#fillSlots();
    });
    this.#loadGate = new LoadGate(this.outbox, () => this.#throttle.busy);
    this.#containers = new ContainerSupervisors(host, this.outbox);
    const fileCache = new FileCache(host);
    this.valueFiles = new ValueFiles(host, fileCache, this.fileRequests);
    const services = {
      host,
      containers: this.#containers,
      fileRequests: this.fileRequests,
      fileCache,
      valueFiles: this.valueFiles,
      outbox: this.outbox,
      pythonEnvs: new PythonEnvs(host, { fileCache, fileRequests: this.fileRequests, outbox: this.outbox }),
      ranks: this.#ranks,
      throttle: this.#throttle,
      guard: new MemoryGuard({ ...memory, countSlots: () => this.#limits.default.slots }),
      warmProcessesPerSlot: limits.warmProcessesPerSlot,
      countCommandsPerBatch: () => this.#limits.commandsPerBatch,
      requeue: (tasks: Assignment[]): void => {
        this.#queue.putBack(tasks);
        queueMicrotask(() => this.#fillSlots());
      },
    };
    this.#createSlot = (number) => new Slot(number, services);
    this.#slots = Array.from({ length: slots + 1 }, (_, number) => this.#createSlot(number));
    this.#idle = new Set(this.#slots);
  }

  /** The worker is leaving, and its tasks and runners are gone. */
  get stopped(): boolean {
    return this.#leaving && this.#idle.size === this.#slots.length && this.#exits.size === 0;
  }

  attemptIds(): AttemptId[] {
    return [
      ...this.outbox.attemptIds(),
      ...this.#slots.flatMap((slot) => slot.attemptIds),
      ...this.#queue.tasks.map(({ attemptId }) => attemptId),
    ];
  }

  handle(message: Exclude<ToWorker, { kind: 'refused' | 'fileRequest' }>): void {
    switch (message.kind) {
      case 'welcome':
        this.#workerEnv = {
          DROVER_WORKER: message.worker,
          DROVER_WORKER_PID: String(process.pid),
          DROVER_SITE: message.site,
          [PILOT_VARIABLE]: this.#host.mark,
        };
        return this.valueFiles.onWelcome(message);
      case 'code':
        return this.#codes.add(message);
      case 'executionSpec':
        return this.#prepare(message.run, JSON.parse(message.json), message.valueFolders);
      case 'timeout':
        return void Object.assign(this.#runs.get(message.run)?.timeout ?? {}, { ms: message.timeoutMs });
      case 'resize':
        return this.#resize(message);
      case 'dropValue':
        return this.valueFiles.drop(message.id);
      case 'fileReply':
        return this.fileRequests.onReply(message);
      case 'forget':
        this.#forget(message.run);
        this.#dropUnusedCode(message.codes);
        return this.#capSlots();
      case 'release':
        return void this.#releaseRunners(message.id);
      case 'resume':
        return void this.#checkpoints.set(message.attemptId, message.value);
      case 'assign':
        return this.#assign(message);
      case 'broadcast': {
        const { run, attemptId, slot, input } = message;
        const call = { context: this.#getContext(run), attemptId, task: 1, attempt: 1, input, resources: null };
        this.#queue.putBack([{ ...call, preferredSlot: slot, preferredUntilMs: Infinity }]);
        return this.#fillSlots();
      }
      case 'ack':
        this.outbox.acknowledge(message.sequence, (attemptIds) => this.valueFiles.onStored(attemptIds));
        return this.changed.notify();
      case 'measure':
        this.outbox.add({ kind: 'measured', ...this.#host.measure() });
        return this.outbox.flush();
      case 'recall': {
        const kept = this.#queue.tasks.length - message.count;
        return this.#handBack(this.#queue.remove((task, index) => index >= kept && task.preferredUntilMs < Infinity));
      }
      case 'endRanks':
        this.#ranks.end(message.attemptId);
        this.outbox.add({ kind: 'ranksEnded', attemptId: message.attemptId });
        return this.outbox.flush();
      case 'withdraw':
        return this.#withdraw(new Set(message.attemptIds));
      case 'kill':
        return this.#kill(new Set(message.attemptIds), message.reason);
      case 'stop':
        return this.leave(
          message.reason,
          message.graceMs === null ? KILL_GRACE_MS : Math.max(WALLTIME_GRACE_MS, message.graceMs - KILL_GRACE_MS),
        );
    }
  }

  /** Takes no more tasks and stops those that run. The worker says so first, in case it is killed before they end. */
  leave(reason: string, graceMs = KILL_GRACE_MS, stopSignal?: NodeJS.Signals): void {
    if (!this.#leaving) this.outbox.add({ kind: 'leaving', reason });
    this.#leaving = true;
    this.#handBack(this.#queue.remove(() => true));
    for (const slot of this.#slots) slot.interrupt(reason, graceMs, stopSignal);
    for (const slot of this.#idle) this.#trackExit(slot.processes.endRunners());
    // Files that are being returned get no longer than tasks do, if there is nobody to take them.
    setTimeout(() => {
      if (!this.outbox.isConnected) this.outbox.close();
    }, graceMs).unref();
    this.changed.notify();
  }

  #prepare(run: number, spec: ExecutionSpec, valueFolders: string[]): void {
    const earlier = this.#runs.get(run);
    this.#forget(run);
    const context = new RunContext(run, spec, valueFolders, this.#workerEnv, this.#host);
    if (earlier?.spec.name === spec.name) context.timeout = Object.assign(earlier.timeout, context.timeout);
    this.#runs.set(run, context);
    try {
      if (spec.work.kind === 'function' && spec.work.code !== null) this.#codes.write(spec.work.code);
      if (context.lacksWorkdir) this.outbox.add({ kind: 'warning', code: 'missingWorkdir', run });
    } catch (error) {
      const fault = diagnoseError(error, this.#host.scratch);
      if (!fault) throw error;
      this.outbox.add(context.failSetup(fault.message));
    }
    this.#capSlots();
  }

  #capSlots(): void {
    let usesNode = false;
    for (const { spec } of this.#runs.values()) {
      usesNode = spec.work.kind === 'function' && spec.work.runner === 'node';
      if (usesNode) break;
    }
    this.#throttle.cap(usesNode ? this.#limits.node : this.#limits.default);
  }

  /** The slots beyond a lower count stay, and finish their tasks. */
  #resize(rule: SlotRule): void {
    const { limits, cpuLimit } = this.#recount(rule);
    this.#limits = limits;
    while (this.#slots.length <= limits.default.slots) {
      const slot = this.#createSlot(this.#slots.length);
      this.#slots.push(slot);
      this.#idle.add(slot);
    }
    this.#capSlots();
    this.outbox.add({ kind: 'resized', slots: this.#throttle.width, cause: null, cpuLimit });
    this.outbox.flush();
  }

  #onResize(cause: string | null): void {
    const { width } = this.#throttle;
    this.outbox.add({ kind: 'resized', slots: width, cause });
    for (const slot of this.#idle) if (slot.number > width) slot.processes.trim(0);
    this.#refillLater();
  }

  #forget(run: number): void {
    const context = this.#runs.get(run);
    if (!context) return;
    context.isOver = true;
    this.#containers.forget(context);
    this.#runs.delete(run);
    if (![...this.#runs.values()].some(({ spec }) => spec.pin)) this.#allocator.dropIdleClaims();
  }

  #dropUnusedCode(keptIds: string[]): void {
    const kept = new Set(keptIds);
    for (const { spec } of this.#runs.values())
      if (spec.work.kind === 'function' && spec.work.code) kept.add(spec.work.code);
    this.#codes.keepOnly(kept);
  }

  async #releaseRunners(id: number): Promise<void> {
    await Promise.all(this.#slots.map((slot) => slot.processes.releaseRunners()));
    this.outbox.add({ kind: 'released', id });
    this.outbox.flush();
  }

  #trackExit(exit: Promise<void> | undefined): void {
    if (!exit) return;
    this.#exits.add(exit);
    void exit.finally(() => {
      this.#exits.delete(exit);
      this.outbox.flush();
      this.changed.notify();
    });
  }

  #getContext(run: number): RunContext {
    const context = this.#runs.get(run);
    invariant(context, () => `tasks of run ${run} came before its execution spec`);
    return context;
  }

  #assign(message: Extract<ToWorker, { kind: 'assign' }>): void {
    const { run, attemptIds, tasks, attempts, slots, inputs, resources, options } = message;
    const context = this.#getContext(run);
    const preferredUntilMs = nowMs() + SLOT_AFFINITY_MS;
    const continuations: Assignment[] = [];
    for (let index = 0; index < attemptIds.length; index++) {
      const attemptId = attemptIds[index] ?? 0;
      const attempt = attempts[index] ?? 0;
      const input = inputs[index] ?? '';
      const ownOptions = index < options.length ? options[index] : null;
      const assignment: Assignment = {
        context,
        attemptId,
        task: tasks[index] ?? 0,
        attempt,
        input,
        resources: index < resources.length ? (resources[index] ?? null) : null,
        options: ownOptions ? JSON.parse(ownOptions) : undefined,
        checkpoint: this.#checkpoints.size > 0 ? this.#checkpoints.get(attemptId) : undefined,
        preferredSlot: slots[index] || undefined,
        preferredUntilMs,
      };
      const flaw = describeUnsendable(input);
      if (flaw) this.outbox.addFailure(attemptId, 1, flaw);
      else if (attempt > 1) continuations.push(assignment);
      else this.#queue.tasks.push(assignment);
    }
    this.#checkpoints.clear();
    if (continuations.length > 0) this.#queue.addContinuations(continuations);
    this.#fillSlots();
  }

  #withdraw(attemptIds: Set<AttemptId>): void {
    for (const slot of this.#slots) slot.withdraw(attemptIds);
    this.#handBack(this.#queue.remove(({ attemptId }) => attemptIds.has(attemptId)));
  }

  #kill(attemptIds: Set<AttemptId>, reason: string): void {
    this.#handBack(this.#queue.remove(({ attemptId }) => attemptIds.has(attemptId)));
    for (const slot of this.#slots) slot.kill(attemptIds, reason);
  }

  #handBack(tasks: Assignment[]): void {
    this.outbox.add({ kind: 'returned', attemptIds: tasks.map(({ attemptId }) => attemptId) });
    this.outbox.flush();
  }

  #takeTasks(slot: Slot): Assignment[] {
    for (;;) {
      const mayStart = this.outbox.hasRoom && (slot.number === 0 || this.#throttle.hasRoom);
      const tasks = mayStart ? this.#queue.take(slot.number, this.#throttle.width, this.#allocator.hasRoomFor) : [];
      const context = tasks[0]?.context;
      if (!context || !(context.hasFailedSetup || this.#leaving || this.#loadGate.holdsBack(context))) return tasks;
      this.#handBack([...tasks, ...this.#queue.remove((task) => task.context === context)]);
    }
  }

  #fillSlots(): void {
    for (const slot of this.#listIdleSlots()) {
      if (this.#queue.tasks.length === 0) return;
      const tasks = this.#takeTasks(slot);
      if (tasks.length > 0) void this.#runSlot(slot, tasks);
    }
    if (this.#idle.size > 1 && this.#queue.tasks.length > 0) this.#refillLater();
  }

  /** Calls that come one at a time stay with one runner, so that no other has to start, or to load what they need. */
  #listIdleSlots(): Iterable<Slot> {
    const [first, second] = this.#queue.tasks;
    if (first?.resources || first?.context.spec.pin)
      return this.#allocator.warmestFirst([...this.#idle], () => this.#queue.tasks[0]);
    const isLoneCall = !second && first?.context.spec.work.kind === 'function';
    const last = this.#lastIdled;
    return isLoneCall && last && this.#idle.has(last) ? new Set([last, ...this.#idle]) : this.#idle;
  }

  /** A queued task may be waiting for a busy slot, and will take any slot after a while. */
  #refillLater(): void {
    if (this.#refillTimer) return;
    this.#refillTimer = setTimeout(() => {
      this.#refillTimer = undefined;
      this.#fillSlots();
    }, SLOT_AFFINITY_MS / 4);
  }

  async #runSlot(slot: Slot, first: Assignment[]): Promise<void> {
    this.#idle.delete(slot);
    for (let tasks = first; tasks[0]; tasks = this.#takeTasks(slot)) {
      const allocation = this.#allocator.take(slot.number, tasks[0]);
      if (slot.number > 0) this.#throttle.enter();
      // A runner that had one of these GPUs holds its memory until it has exited.
      const ready = allocation.gpus && this.#exits.size > 0 ? Promise.all(this.#exits) : undefined;
      const metShortage = await slot.run(tasks, allocation, ready);
      if (slot.number > 0) this.#throttle.leave(metShortage);
      this.#allocator.release(slot.number, allocation);
    }
    if (slot.number > this.#throttle.width) slot.processes.trim(0);
    this.#idle.add(slot);
    if (slot.number > 0) this.#lastIdled = slot;
    if (this.#leaving) this.#trackExit(slot.processes.endRunners());
    if (this.#queue.tasks.length > 0) this.#refillLater();
    // An idle slot gets more tasks only after this report, so the report is not held back to gather more events.
    this.outbox.flush();
    this.changed.notify();
  }
}
