/** Finds how many more files this process may open, and how many more processes it may start. Only Linux tells. */
import { access, statSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { DroverError } from '../model/errors.ts';
import { cgroupFolders } from './cgroups.ts';
import { listFolder, readIfExists, unlessMissing } from './files.ts';

export interface Headroom {
  left: number;
  /** A message can use the name as it is, such as "the limit of 100 processes (ulimit -u)". */
  limitName: string;
}

export const UNLIMITED: Headroom = { left: Infinity, limitName: 'no limit' };

/** Linux counts threads as processes. Node has seven from the start, and four more once it uses its thread pool. */
export const NODE_THREADS = 11;
/** These threads start after Node's first seven: its thread pool, and one of libsql's. */
const LATE_THREADS = 5;
/** Extra threads may take no more than one in so many of the processes that are left. */
const AMPLE_ROOM = 32;
const PROCESS_HINT = 'Raise the limit, or end other processes of yours. Each thread counts as a process.';

export function softLimit(name: 'open files' | 'processes'): number {
  const digits = new RegExp(`^Max ${name} +(\\d+)`, 'm').exec(readIfExists('/proc/self/limits') ?? '')?.[1];
  return digits === undefined ? Infinity : Number(digits);
}

export function descriptorHeadroom(): Headroom {
  const max = softLimit('open files');
  return { left: max - listFolder('/proc/self/fd').length, limitName: `the limit of ${max} open files (ulimit -n)` };
}

/** The folder of a process's threads has a link for each of them, besides its own two. */
function countThreads(uid: number | undefined): number {
  let threads = 0;
  for (const pid of listFolder('/proc').filter(Number)) {
    const stats = unlessMissing(() => statSync(`/proc/${pid}/task`));
    if (stats && stats.uid === uid) threads += stats.nlink - 2;
  }
  return threads;
}

/** Counting a user's processes is slow on a busy host, so it is left out if the whole host's would leave `enough`. */
function userHeadroom(enough: number): Headroom {
  const [uid, max] = [process.getuid?.(), softLimit('processes')];
  if (uid === 0 || max === Infinity) return UNLIMITED;
  const leastLeft = max - Number(/\/(\d+)/.exec(readIfExists('/proc/loadavg') ?? '')?.[1]);
  return {
    left: leastLeft >= enough ? leastLeft : max - countThreads(uid),
    limitName: `the limit of ${max} processes (ulimit -u)`,
  };
}

/** Takes the tightest of the user's limit and those of cgroups, as in a container or under systemd's `TasksMax`. */
export function processHeadroom(enough: number): Headroom {
  let tightest = userHeadroom(enough);
  for (const group of cgroupFolders('pids')) {
    const max = Number(readIfExists(join(group, 'pids.max')));
    const left = max >= 0 ? max - Number(readIfExists(join(group, 'pids.current'))) : Infinity;
    if (left < tightest.left) tightest = { left, limitName: `the limit of ${max} processes (pids.max of ${group})` };
  }
  return tightest;
}

export function formatProcessShortage({ limitName: limit }: Headroom, purpose: string): string {
  return `${limit} leaves too few on ${hostname()} to ${purpose}\n${PROCESS_HINT}`;
}

/**
 * Node starts its thread pool on first use, and aborts if it cannot. So it is started before tasks take the room.
 * `threads` are wanted for a file server, whose delays only threads can overlap. They are had where there is ample room.
 */
export function startThreadPool(threads?: number): void {
  const ample = AMPLE_ROOM * (threads ?? 0);
  const headroom = processHeadroom(Math.max(LATE_THREADS, ample));
  if (headroom.left < LATE_THREADS) throw new DroverError('SITE', formatProcessShortage(headroom, 'run Drover'));
  const isWidened = threads !== undefined && headroom.left >= ample && !process.env.UV_THREADPOOL_SIZE;
  if (isWidened) process.env.UV_THREADPOOL_SIZE = String(threads);
  access('/', () => {});
  if (isWidened) delete process.env.UV_THREADPOOL_SIZE;
}
