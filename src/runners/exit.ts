/** What the Node runner has left to do when it exits. */
import { constants, lstatSync, readdirSync } from 'node:fs';
import { SECOND_MS } from '../model/units.ts';
import { statOf } from './output.ts';

/** How long timers, servers and connections keep a runner alive once its requests have ended. */
const LINGER_MS = 2 * SECOND_MS;
const POLL_MS = 50;

const countHandlers = (): number => process.listenerCount('exit') + process.listenerCount('beforeExit');
const ownHandlers = countHandlers();

function isBeingWritten(fd: number): boolean {
  // The entry's own mode is that with which the file was opened. The descriptor that listed the entries has gone.
  const mode = lstatSync(`/dev/fd/${fd}`, { throwIfNoEntry: false, bigint: true })?.mode ?? 0;
  return (Number(mode) & constants.S_IWUSR) !== 0 && statOf(fd).isFile();
}

const writtenFds = (): number[] => readdirSync('/dev/fd').map(Number).filter(isBeingWritten);
const inheritedFds = new Set(writtenFds());

export function hasWorkAtExit(): boolean {
  const hasChildren = process.getActiveResourcesInfo().includes('ProcessWrap');
  return hasChildren || countHandlers() > ownHandlers || writtenFds().some((fd) => !inheritedFds.has(fd));
}

/**
 * Node exits by itself when it has nothing left to do. A connection that `setup` opened would prevent that for ever, so
 * after a while the runner exits as soon as no file is being written. What a `beforeExit` handler starts is waited for.
 */
export function exitWhenDone(): void {
  const exitUnlessWriting = (): void => {
    if (!process.getActiveResourcesInfo().some((name) => name.startsWith('FSReq'))) process.exit(0);
    timer = setTimeout(exitUnlessWriting, POLL_MS).unref();
  };
  let timer = setTimeout(exitUnlessWriting, LINGER_MS).unref();
  process.once('beforeExit', () => clearTimeout(timer));
}
