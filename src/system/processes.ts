/**
 * Finds and ends the processes that Drover started. A process group is not enough: `timeout` and `mpirun` make
 * groups of their own, and daemons make sessions. So a family is also known by descent and by marks in the
 * environment. A search reads the whole process table, which is too slow to do for every task.
 */
import { execFileSync, spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { readIfThere } from './files.ts';

export const HAS_PROC = process.platform === 'linux';

/** USER_HZ, which is the same on every Linux that Node runs on. */
export const TICKS_PER_SECOND = 100;

/** Among the flags in a process's `stat`. */
const KERNEL_THREAD = 0x200000;

export interface Family {
  /** Session leaders, whose whole sessions belong. */
  leaders: number[];
  /** `NAME=value` entries that a member's environment has, all of them. */
  marks: string[];
}

interface Process {
  pid: number;
  parent: number;
  session: number;
}

/** The fields of a `/proc/PID/stat` line, from the third, which is the state. */
export function statFields(stat: string): string[] {
  return stat.slice(stat.lastIndexOf(')') + 2).split(' ');
}

function liveStat(pid: number): string[] | undefined {
  const stat = readIfThere(`/proc/${pid}/stat`);
  const fields = stat ? statFields(stat) : undefined;
  return fields?.[0] === 'Z' ? undefined : fields;
}

/** What tells a live process from a later one with the same pid; undefined if there is none. */
export function birthOf(pid: number): string | undefined {
  if (HAS_PROC) return liveStat(pid)?.[19];
  const env = { ...process.env, LC_ALL: 'C', TZ: 'UTC' };
  const { stdout } = spawnSync('ps', ['-o', 'state=,lstart=', '-p', String(pid)], { encoding: 'utf8', env });
  return /^\s*[^Z\s]\S*\s+(.*\S)/.exec(stdout)?.[1];
}

/** Those that are not in `seen`, which they then join. */
function listProcesses(seen: Set<number>): Process[] {
  const isNew = (pid: number): boolean => pid > 0 && seen.size < seen.add(pid).size;
  if (!HAS_PROC) {
    const lines = execFileSync('ps', ['-axo', 'pid=,ppid=,pgid='], { encoding: 'utf8' }).trim().split('\n');
    return lines.flatMap((line) => {
      const [pid = 0, parent = 0, session = 0] = line.trim().split(/\s+/).map(Number);
      return isNew(pid) ? { pid, parent, session } : [];
    });
  }
  return readdirSync('/proc').flatMap((name) => {
    const fields = isNew(Number(name)) ? liveStat(Number(name)) : undefined;
    if (!fields || Number(fields[6]) & KERNEL_THREAD) return [];
    return { pid: Number(name), parent: Number(fields[1]), session: Number(fields[3]) };
  });
}

function isMarked(pid: number, families: Family[]): boolean {
  try {
    const environment = `\0${readFileSync(`/proc/${pid}/environ`, 'latin1')}`;
    return families.some(({ marks }) => marks.length > 0 && marks.every((mark) => environment.includes(`\0${mark}\0`)));
  } catch {
    return false; // Gone, or another user's.
  }
}

/** The live members of families, never the caller itself. A second search with the same `seen` finds only new ones. */
function findFamilies(families: Family[], seen = new Set<number>()): number[] {
  let strangers = listProcesses(seen).filter(({ pid }) => pid !== process.pid);
  const marked = strangers.map(({ pid }) => pid).filter((pid) => isMarked(pid, families));
  const heads = new Set([...families.flatMap(({ leaders }) => leaders), ...marked]);
  const members: number[] = [];
  for (let known = -1; known < members.length; ) {
    known = members.length;
    strangers = strangers.filter(({ pid, parent, session }) => {
      if (!heads.has(pid) && !heads.has(parent) && !heads.has(session)) return true;
      heads.add(pid);
      members.push(pid);
      return false;
    });
  }
  return members;
}

/** The CPU time and the resident memory of a family and the caller together. Unknown without /proc. */
export function measureFamily(family: Family): { cpuSeconds: number | null; memoryBytes: number | null } {
  if (!HAS_PROC) return { cpuSeconds: null, memoryBytes: null };
  let [ticks, kib] = [0, 0];
  for (const pid of [process.pid, ...findFamilies([family])]) {
    for (const field of liveStat(pid)?.slice(11, 15) ?? []) ticks += Number(field);
    kib += Number(/^VmRSS:\s+(\d+)/m.exec(readIfThere(`/proc/${pid}/status`) ?? '')?.[1] ?? 0);
  }
  return { cpuSeconds: ticks / TICKS_PER_SECOND, memoryBytes: kib * 1024 };
}

/** Whether the process, or for a negative pid the group, was there to be signalled. */
export function signal(pid: number, name: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, name);
  } catch {
    return false;
  }
}

const MAX_FREEZING_ROUNDS = 20;

/** Freezes the family until it has stopped growing, so that no child slips away, and then kills it. */
export function killFamily(...families: Family[]): void {
  const [frozen, seen] = [new Set<number>(), new Set<number>()];
  for (let round = 0; round < MAX_FREEZING_ROUNDS; round++) {
    const fresh = findFamilies([...families, { leaders: [...frozen], marks: [] }], seen);
    if (fresh.length === 0) break;
    for (const pid of fresh) {
      signal(pid, 'SIGSTOP');
      frozen.add(pid);
    }
  }
  for (const pid of frozen) signal(pid, 'SIGKILL');
}

const batches = new Map<NodeJS.Signals, { families: Family[]; done: Promise<void> }>();

/** Signals a family at the end of this turn of the event loop, so that many slots that stop together share a search. */
export function signalFamily(family: Family, name: NodeJS.Signals): Promise<void> {
  const families: Family[] = [];
  const send = (): void => {
    batches.delete(name);
    if (name === 'SIGKILL') killFamily(...families);
    else for (const pid of findFamilies(families)) signal(pid, name);
  };
  const batch = batches.get(name) ?? { families, done: setImmediate().then(send) };
  batches.set(name, batch);
  batch.families.push(family);
  return batch.done;
}
