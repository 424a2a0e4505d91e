// What the globals of these names are in the simulation: the current process's clocks, and seeded chance.
import { world } from '../world.ts';

/** A turn of the event loop takes some time, in which more can arrive. */
const TURN_MS = 0.05;

class Timer {
  ref() {
    return this;
  }

  unref() {
    return this;
  }

  refresh() {
    clearTimeout(this);
    this.arm();
  }
}

function startTimer(action, ms, repeats) {
  const [timer, process] = [new Timer(), world.current];
  timer.arm = () => {
    timer.event = process.after(ms / process.rate, () => {
      if (repeats) timer.arm();
      action();
    });
  };
  timer.arm();
  return timer;
}

export const setTimeout = (action, ms = 1, ...args) => startTimer(() => action(...args), Math.max(1, ms), false);
/** A busy machine ticks late, and a simulation that does is faster. */
export const setInterval = (action, ms) => startTimer(action, Math.max(ms, world.tickMs), true);
export const setImmediate = (action, ...args) => startTimer(() => action(...args), TURN_MS, false);
export function clearTimeout(timer) {
  if (timer) timer.event.action = undefined;
}
export { clearTimeout as clearInterval, clearTimeout as clearImmediate };

export const performance = {
  now: () => world.current.ageMs,
  get timeOrigin() {
    return world.current.originMs;
  },
};

export class Date extends globalThis.Date {
  static now() {
    return Math.floor(world.current.originMs + world.current.ageMs);
  }

  constructor(time = Date.now()) {
    super(time);
  }
}

const random = () => world.random.uniform();
const cwd = () => '/work';
/** A simulated process ends without running its exit handlers. */
const ignore = () => {};
const log = (text) => world.note(`${world.current.name}: ${text}`);

export { cwd as 'process.cwd', ignore as 'process.on', log as 'console.error', random as 'Math.random' };

/** `process.pid` is read from this. */
export const simulated = {
  get pid() {
    return world.current.pid;
  },
};

export function cacheOfEachProcess(newCache) {
  const caches = new WeakMap();
  const get = (_, name) => {
    const cache = caches.get(world.current) ?? newCache();
    caches.set(world.current, cache);
    return name === 'size' ? cache.size : cache[name].bind(cache);
  };
  return new Proxy({}, { get });
}
