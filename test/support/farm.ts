// The real scheduler on a virtual clock, with workers and a batch queue that never fail.

import TinyQueue from 'tinyqueue';
import { emptyOutcome } from '../../src/model/attempt.ts';
import { resolveTimeouts } from '../../src/model/site.ts';
import { State } from '../../src/scheduler/state.ts';
import { step } from '../../src/scheduler/step.ts';
import { buildSiteSpecs } from '../../src/sites/specs.ts';
import { loadTasks } from './blocked-tasks.ts';

/** Each way between coordinator and worker. */
const LATENCY_MS = 1;
const LASTING_MS = 100;
const MAX_ACTIONS = 50e6;

export class Farm {
  nowMs = 0;
  attempts = 0;
  events = 0;
  /** Spent in the scheduler, by the real clock. */
  stepMs = 0;
  pilotMs = 0;
  notices = [];
  /** The times of the attempts that succeeded. */
  doneMs = [];
  #options;
  #query;
  #agenda = new TinyQueue([], (a, b) => a.atMs - b.atMs || a.order - b.order);
  #order = 0;
  #pilots = new Map();
  #failures = new Map();
  #isOver = false;

  /**
   * `tasks` have `ms`, and may have `terms`, `after` (a list of indexes) and `failures` (how many attempts fail).
   * `waitMs` gives the queue wait of the nth
   * pilot, and `slowness` what its tasks' times are multiplied by.
   */
  constructor(options) {
    this.#options = { slots: 1, policy: {}, waitMs: () => 0, slowness: () => 1, tickMs: 100, grant: {}, ...options };
    const { workers, slots, walltimeMs = 1e10, tasks, policy } = this.#options;
    const where = { on: ['slurm'], workers, slots: { perCpu: 0, plus: slots }, walltimeMs, ...this.#options.grant };
    this.state = new State(resolveTimeouts(where), 1, 1);
    const open = tasks.map(({ taskOptions, after }, index) => ({
      task: index + 1,
      input: '',
      affinity: null,
      rank: index,
      taskOptions: after ? { ...taskOptions, after: after.map((parent) => `t${parent + 1}`) } : taskOptions,
      attempts: 0,
      failures: 0,
      losses: 0,
    }));
    const { event, query } = loadTasks(open);
    this.#query = query;
    this.#tell(
      { kind: 'poolOpened', sites: buildSiteSpecs(where), pilots: [], workers: [] },
      { kind: 'runOpened', run: 1, policy: { retries: 0, retryDelayMs: 0, halt: null, ...policy }, assignments: [] },
      event,
    );
    [this.events, this.stepMs] = [0, 0];
    this.#tick();
  }

  /** Until the run has ended, or `isEnough`. */
  run(isEnough = () => false) {
    while (!this.#isOver && !isEnough(this)) {
      const { atMs, action } = this.#agenda.pop();
      // No test timeout can end a loop that never yields.
      if (this.#order > MAX_ACTIONS) throw new Error(`the run has not ended after ${atMs} ms`);
      this.nowMs = atMs;
      action();
    }
    for (const pilot of this.#pilots.values()) this.#end(pilot);
    return this;
  }

  #after(ms, action) {
    this.#agenda.push({ atMs: this.nowMs + ms, order: this.#order++, action });
  }

  #report(event) {
    this.#after(LATENCY_MS, () => this.#tell(event));
  }

  #tick() {
    this.#options.onTick?.(this);
    this.#tell({ kind: 'tick' });
    this.#after(this.#options.tickMs, () => this.#tick());
  }

  #tell(...events) {
    const sinceMs = performance.now();
    const { changes, orders, calls, runNotices } = step(this.state, events, this.nowMs, this.#query);
    this.stepMs += performance.now() - sinceMs;
    this.events += events.length;
    for (const { verdict, outcome } of changes.attempts)
      if (verdict === 'done') this.doneMs.push(outcome.seconds * 1000);
    for (const { message } of runNotices) this.notices.push({ atMs: this.nowMs, message });
    for (const { worker, order } of orders) this.#after(LATENCY_MS, () => this.#obey(this.#pilots.get(worker), order));
    for (const call of calls) this.#call(call);
    this.#isOver ||= changes.endings.length > 0;
  }

  #call({ kind, site, pilots }) {
    if (kind === 'submit') {
      for (const id of pilots) this.#submit(id);
      return this.#report({ kind: 'pilotsSubmitted', site, submission: { kind: 'accepted', jobs: pilots } });
    }
    if (kind === 'cancel') {
      for (const { id } of pilots) this.#end(this.#pilots.get(id));
      return this.#report({ kind: 'pilotsCancelled', site, pilots: pilots.map(({ id }) => id), failure: null });
    }
    const listed = pilots.map(({ id }) => ({
      id,
      job: id,
      kind: this.#pilots.get(id).kind,
      reason: '',
      detail: '',
      leftMs: null,
      expected: true,
    }));
    return this.#report({ kind: 'pilotsListed', site, listing: { ok: true, pilots: listed } });
  }

  #submit(id) {
    const { slots, waitMs, slowness, grant } = this.#options;
    const nth = this.#pilots.size;
    const pilot = { id, kind: 'queued', queue: [], running: new Map(), slowness: slowness(nth) };
    this.#pilots.set(id, pilot);
    this.#after(2 * LATENCY_MS + waitMs(nth), () => {
      if (pilot.kind !== 'queued') return;
      Object.assign(pilot, { kind: 'running', sinceMs: this.nowMs });
      const worker = {
        id,
        pilot: id,
        host: id,
        pid: 1,
        slots,
        cpuLimit: slots,
        cpus: slots,
        memoryBytes: 0,
        gpus: 0,
        ...grant,
      };
      this.#tell({ kind: 'workerJoined', worker, ageMs: 0, leftMs: null, attemptIds: [] });
    });
  }

  #end(pilot) {
    if (pilot.kind === 'running') this.pilotMs += this.nowMs - pilot.sinceMs;
    pilot.kind = 'ended';
  }

  #obey(pilot, order) {
    const isHit = (attemptId) =>
      order.kind === 'stop' || (order.kind === 'kill' && order.attemptIds.includes(attemptId));
    const kept = order.kind === 'recall' ? pilot.queue.length - order.count : Infinity;
    const attemptIds = pilot.queue
      .filter(({ attemptId }, index) => index >= kept || isHit(attemptId))
      .map(({ attemptId }) => attemptId);
    if (order.kind === 'assign') pilot.queue.push(...order.tasks);
    else this.#report({ kind: 'attemptsReturned', worker: pilot.id, attemptIds });
    if (attemptIds.length > 0) pilot.queue = pilot.queue.filter(({ attemptId }) => !attemptIds.includes(attemptId));
    for (const attemptId of pilot.running.keys()) if (isHit(attemptId)) this.#finish(pilot, attemptId, true);
    if (order.kind !== 'stop') return this.#fill(pilot);
    this.#end(pilot);
    return this.#report({ kind: 'workerDisconnected', worker: pilot.id, reason: 'it exited', silent: false });
  }

  #fill(pilot) {
    while (pilot.running.size < this.#options.slots && pilot.queue.length > 0) {
      const { attemptId, task } = pilot.queue.shift();
      const ms = this.#options.tasks[task - 1].ms * pilot.slowness;
      const start = { worker: pilot.id, attemptId, slot: 1, startedAtMs: this.nowMs };
      this.attempts++;
      pilot.running.set(attemptId, start);
      if (ms > LASTING_MS) this.#after(LASTING_MS, () => this.#tell({ kind: 'attemptStarted', ...start }));
      this.#after(ms, () => {
        this.#finish(pilot, attemptId, false, task);
        this.#fill(pilot);
      });
    }
  }

  #finish(pilot, attemptId, interrupted, task) {
    const start = pilot.running.get(attemptId);
    if (!pilot.running.delete(attemptId)) return;
    const failures = this.#failures.get(task) ?? 0;
    const fails = failures < (this.#options.tasks[task - 1]?.failures ?? 0);
    if (fails) this.#failures.set(task, failures + 1);
    const outcome = {
      ...emptyOutcome(interrupted ? 'stopped' : fails ? 'failed' : null, interrupted),
      seconds: (this.nowMs - start.startedAtMs) / 1000,
    };
    this.#report({ kind: 'attemptEnded', ...start, outcome });
  }
}
