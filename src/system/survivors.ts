/**
 * This module finds the processes that a command has left running. It is asked after every command, so it must be cheap.
 *
 * Linux gives out process ids in order, and says which was the last. Only those given out since the command began need a
 * look, unless the command ran for so long that the ids may have come full circle.
 */
import { existsSync, openSync, readdirSync, readSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { nowMs } from './clock.ts';
import { type Family, findFamilies } from './families.ts';
import { ifThere, readIfThere } from './files.ts';
import { anyThread, HAS_PROC, listProcesses, type Process, readProcess } from './processes.ts';

/** No machine is taken to fork faster than this. */
const MAX_FORKS_PER_MS = 100;
/** For more ids than this, listing /proc is cheaper than trying each. */
const MAX_TRIED_IDS = 200;
/** A process may fork and end between two looks, as a daemon's parent does. Its child is found in the next round. */
const ROUNDS = 3;

/** A point in the machine's order of forks. */
export interface ForkCount {
  lastPid: number;
  atMs: number;
}

let loadavg: { fd: number | undefined; fullCircleMs: number } | undefined;
const scratch = Buffer.allocUnsafe(128);

export function countForks(): ForkCount {
  loadavg ??= {
    fd: ifThere(() => openSync('/proc/loadavg', 'r')),
    fullCircleMs: Number(readIfThere('/proc/sys/kernel/pid_max') ?? 0) / MAX_FORKS_PER_MS,
  };
  const length = loadavg.fd === undefined ? 0 : readSync(loadavg.fd, scratch, 0, scratch.length, 0);
  const line = scratch.toString('latin1', 0, length);
  return { lastPid: Number(line.slice(line.lastIndexOf(' '))), atMs: nowMs() };
}

function livePids(after: number, upTo: number): number[] {
  if (upTo - after > MAX_TRIED_IDS) {
    return readdirSync('/proc')
      .map(Number)
      .filter((pid) => pid > after && pid <= upTo);
  }
  const pids: number[] = [];
  for (let pid = after + 1; pid <= upTo; pid++) if (existsSync(`/proc/${pid}`)) pids.push(pid);
  return pids;
}

/** The processes that were born since then, and perhaps others. */
function processesSince(since: ForkCount): Process[] {
  let now = countForks();
  // Every command forks, so a count that has not risen has either come full circle or is not kept.
  const isCounted = now.lastPid > since.lastPid && now.atMs - since.atMs < (loadavg?.fullCircleMs ?? 0);
  if (!HAS_PROC || !isCounted) return listProcesses();
  const processes: Process[] = [];
  for (let round = 0, seen = since.lastPid; round < ROUNDS && seen !== now.lastPid; round++) {
    if (now.lastPid < seen) return listProcesses();
    for (const pid of livePids(seen, now.lastPid)) {
      const fields = anyThread(pid)?.fields;
      if (!fields) continue;
      const session = Number(fields[3]);
      // No process can join a session that is already there, so only a new one may hide a member of a family.
      const found = session > since.lastPid ? readProcess(pid) : { pid, parent: 0, session, environment: '' };
      if (typeof found === 'object') processes.push(found);
    }
    [seen, now] = [now.lastPid, countForks()];
  }
  return processes;
}

let search: { since: ForkCount; found: Promise<Process[]> } | undefined;

/**
 * The members of a family that are alive, apart from its leaders. None but those was alive at `since`. Commands that end
 * in the same turn of the event loop share one search.
 */
export async function findSurvivors(family: Family, since: ForkCount): Promise<number[]> {
  search ??= {
    since,
    found: setImmediate().then(() => {
      const earliest = search?.since ?? since;
      search = undefined;
      return processesSince(earliest);
    }),
  };
  if (since.atMs < search.since.atMs) search.since = since;
  const processes = await search.found;
  return findFamilies([family], processes).filter((pid) => !family.leaders.includes(pid));
}
