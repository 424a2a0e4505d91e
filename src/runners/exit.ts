/** Finds what the Node runner has left to do when it exits, and waits for that. */
import { constants, lstatSync, readdirSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import timers from 'node:timers';
import { SECOND_MS } from '../model/units.ts';
import { fstatBigInt } from './output.ts';

/** Intervals, servers and connections keep a runner alive this long once its requests have ended. */
const LINGER_MS = 2 * SECOND_MS;
/** A timer that fires once does so for longer, but not without limit: a client's heartbeat may renew such a timer for ever. */
const MAX_TIMEOUT_WAIT_MS = 10 * SECOND_MS;
/** Node has these names for a request on a file, and for a write to a connection or a child. Neither is ever cut off. */
const WRITING = /^FSReq|WriteWrap$/;
const POLL_MS = 50;

const countHandlers = (): number => process.listenerCount('exit') + process.listenerCount('beforeExit');
const ownHandlers = countHandlers();

function isBeingWritten(fd: number): boolean {
  // The entry's own mode is that with which the file was opened. The descriptor that listed the entries has gone.
  const mode = lstatSync(`/dev/fd/${fd}`, { throwIfNoEntry: false, bigint: true })?.mode ?? 0;
  return (Number(mode) & constants.S_IWUSR) !== 0 && fstatBigInt(fd).isFile();
}

const writtenFds = (): number[] => readdirSync('/dev/fd').map(Number).filter(isBeingWritten);
const inheritedFds = new Set(writtenFds());

const intervals = new Set<WeakRef<NodeJS.Timeout>>();
const collected = new FinalizationRegistry<WeakRef<NodeJS.Timeout>>((interval) => intervals.delete(interval));
let hasLostWrite = false;

/** Node lists an interval just as it lists a timer that fires once, so intervals are noted as they are made. */
export function watchIntervals(): void {
  const noting = new Proxy(setInterval, {
    apply(original, self, args) {
      const timer: NodeJS.Timeout = Reflect.apply(original, self, args);
      const interval = new WeakRef(timer);
      intervals.add(interval);
      collected.register(timer, interval);
      return timer;
    },
  });
  for (const owner of [globalThis, timers]) Object.assign(owner, { setInterval: noting });
  syncBuiltinESMExports();
}

/** Takes an error that no call can be charged with. If a file could not be written, the runner's exit will fail. */
export function noteStrayError(error: unknown): void {
  const { syscall, code }: Partial<NodeJS.ErrnoException> = error instanceof Error ? error : {};
  hasLostWrite ||=
    /^(?:open|write|close|fsync|rename)$/.test(syscall ?? '') && code !== 'EPIPE' && code !== 'ECONNRESET';
  if (hasLostWrite) process.exitCode = 1;
}

export function hasWorkAtExit(): boolean {
  const hasChildren = process.getActiveResourcesInfo().includes('ProcessWrap');
  return (
    hasLostWrite || hasChildren || countHandlers() > ownHandlers || writtenFds().some((fd) => !inheritedFds.has(fd))
  );
}

/**
 * Node exits by itself when it has nothing left to do. A connection that `setup` opened would prevent that for ever, so
 * after a while the runner exits as soon as nothing is under way. What a `beforeExit` handler starts is waited for.
 */
export function exitWhenDone(onCutOff: () => void): void {
  // A call may have set the exit code, as a command-line library does. That says nothing of the exit.
  process.exitCode = Number(hasLostWrite);
  const waitUntilMs = performance.now() + MAX_TIMEOUT_WAIT_MS;
  const exitUnlessBusy = (): void => {
    const repeating = [...intervals].flatMap((interval) => interval.deref() ?? []).filter((one) => one.hasRef());
    for (const interval of repeating) interval.unref();
    const active = process.getActiveResourcesInfo();
    for (const interval of repeating) interval.ref();
    const awaitsTimer = active.includes('Timeout') && performance.now() < waitUntilMs;
    if (awaitsTimer || active.some((name) => WRITING.test(name))) {
      timer = setTimeout(exitUnlessBusy, POLL_MS).unref();
      return;
    }
    onCutOff();
    process.exit();
  };
  let timer = setTimeout(exitUnlessBusy, LINGER_MS).unref();
  process.once('beforeExit', () => clearTimeout(timer));
}
