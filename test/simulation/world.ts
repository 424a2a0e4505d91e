// Virtual time and processes. Each event belongs to one process, and all that it sets off runs before the next event.
import { createHash } from 'node:crypto';
import TinyQueue from 'tinyqueue';
import { randomOf } from '../support/random.ts';
import { NO_CRASH } from './promises.ts';

const EPOCH_MS = 1_800_000_000_000;
const COUNTED_NOTICES = [
  ['falling back', 'fallback'],
  ['going on with run', 'recoveredRun'],
];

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
  /** The key of a change that it asks for is among these. */
  uuids = new Set();

  constructor(name, { offsetMs = 0, rate = 1 } = {}) {
    Object.assign(this, { name, rate, startMs: world.nowMs, originMs: EPOCH_MS + world.nowMs + offsetMs });
    this.pid = world.processes.push(this);
    const stopped = new AbortController();
    const notify = (message) => {
      for (const [start, what] of COUNTED_NOTICES) if (message.startsWith(start)) world.count(what);
      world.note(`${name}: ${message}`);
    };
    this.context = { notify, signal: stopped.signal };
    this.interrupt = () => this.after(0, () => stopped.abort());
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
    this.fuse--;
    if (this.isAlive && this.fuse < 0) {
      this.hasCrashed = true;
      this.end('crashed between two effects');
    }
    return this.isAlive;
  }

  end(why) {
    if (!this.isAlive) return;
    this.isAlive = false;
    this.endedAtMs = world.nowMs;
    world.note(`${this.name} ${why}`);
    for (const action of this.onEnd) action();
  }
}

/** Starts a command or a script, which faults can hit. Its `role` is 'coordinator' or 'client'. */
export function startProcess(name, role, main) {
  const { random } = world;
  const offsetMs = world.strikes('clockSkew') ? random.whole(-30_000, 30_000) : 0;
  const process = new Process(name, { offsetMs });
  Object.assign(process, { role, isClient: role === 'client' });
  // Such a client shares the pool's files, and reaches its port.
  process.isOnOtherHost = process.isClient && random.chance(world.scenario.otherHostShare);
  if (world.strikes(`${role}Crash`)) process.fuse = random.whole(0, 80);
  process.after(0, async () => process.end(`exits: ${(await main()) ?? ''}`));
  return process;
}

class World {
  /** Set to see each note. */
  print;

  reset(seed) {
    Object.assign(this, {
      nowMs: 0,
      events: 0,
      executions: 0,
      processes: [],
      violation: undefined,
      isOver: false,
      counts: {},
    });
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

  count(what, more = 1) {
    this.counts[what] = (this.counts[what] ?? 0) + more;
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
    this.check(!this.current.isAlive, NO_CRASH, () => `${this.current.name}: ${error?.stack ?? error}`);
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
