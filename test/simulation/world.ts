// Virtual time and processes. Each event belongs to one process, and all that it sets off runs before the next event.
import { createHash } from 'node:crypto';
import TinyQueue from 'tinyqueue';
import { randomOf } from '../support/random.ts';

const EPOCH_MS = 1_800_000_000_000;

export class Violation extends Error {
  constructor(checker, message) {
    super(message);
    this.checker = checker;
  }
}

export class Process {
  isAlive = true;
  /** Its events wait until then, as after SIGSTOP. */
  stalledUntilMs = 0;
  /** It is killed at this many effects from now. */
  fuse = Infinity;
  /** What the kernel does for it when it ends. */
  onEnd = new Set();

  constructor(name, { offsetMs = 0, rate = 1 } = {}) {
    Object.assign(this, { name, rate, startMs: world.nowMs, originMs: EPOCH_MS + world.nowMs + offsetMs });
    this.pid = world.processes.push(this);
  }

  get ageMs() {
    return (world.nowMs - this.startMs) * this.rate;
  }

  /** Returns what `clearTimeout` takes. */
  after(ms, action) {
    const event = { atMs: world.nowMs + ms, order: world.events++, process: this, action };
    if (this.isAlive) world.agenda.push(event);
    return event;
  }

  /** To be called before anything that others could see. False if it is too late for that. */
  mayAct() {
    if (this.isAlive && this.fuse-- <= 0) this.end('crashed between two effects');
    return this.isAlive;
  }

  end(why) {
    if (!this.isAlive) return;
    this.isAlive = false;
    world.note(`${this.name} ${why}`);
    for (const action of this.onEnd) action();
  }
}

class World {
  /** Set to see each note. */
  print;

  reset(seed) {
    Object.assign(this, { nowMs: 0, events: 0, processes: [], violation: undefined, isOver: false, counts: {} });
    this.agenda = new TinyQueue([], (a, b) => a.atMs - b.atMs || a.order - b.order);
    this.random = randomOf(seed);
    this.faults = {};
    this.trace = createHash('sha1');
    this.current = this.outside = new Process('the world');
  }

  /** Whether a fault strikes now. Each has its own chance, which in many seeds is none. */
  strikes(fault, factor = 1) {
    if (!this.faults[fault] || this.random.uniform() >= this.faults[fault] * factor) return false;
    this.count(fault);
    return true;
  }

  count(what) {
    this.counts[what] = (this.counts[what] ?? 0) + 1;
  }

  note(text) {
    const line = `${(this.nowMs / 1000).toFixed(3)} ${text}`;
    this.trace.update(line);
    this.print?.(line);
  }

  /** It is noted and not thrown, since Drover might catch it. */
  check(holds, checker, describe) {
    if (!holds) this.violation ??= new Violation(checker, describe());
  }

  /** Takes what nobody caught. What is left of a process that has just died may throw anything. */
  blame(error) {
    this.check(!this.current.isAlive, 'no crash', () => `${this.current.name}: ${error?.stack ?? error}`);
  }

  run() {
    return new Promise((resolve) => {
      const next = () => {
        const event = this.violation || this.isOver ? undefined : this.#nextEvent();
        if (!event) return resolve();
        this.current = event.process;
        try {
          event.action();
        } catch (error) {
          this.blame(error);
        }
        return globalThis.setImmediate(next);
      };
      globalThis.setImmediate(next);
    });
  }

  #nextEvent() {
    for (let event; (event = this.agenda.pop()); ) {
      const { process, action } = event;
      if (!process.isAlive || !action) continue;
      if (process.stalledUntilMs <= event.atMs) {
        this.nowMs = event.atMs;
        return event;
      }
      this.agenda.push(Object.assign(event, { atMs: process.stalledUntilMs, order: this.events++ }));
    }
    return undefined;
  }
}

export const world = new World();
world.reset(0);
