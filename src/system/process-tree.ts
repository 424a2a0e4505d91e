/**
 * Finds and ends the processes that Drover started. A process group is not enough: `timeout` and `mpirun` make
 * groups of their own, and daemons make sessions. So a family is also known by descent and by marks in the
 * environment. A search reads the whole process table, which is too slow to do for every task.
 */
import { setImmediate } from 'node:timers/promises';
import { readIfExists } from './files.ts';
import { HAS_PROC, listProcesses, type ProcessInfo, readLiveStat, TICKS_PER_SECOND, trySignal } from './processes.ts';

export interface ProcessTree {
  /** Session leaders, whose whole sessions belong. */
  leaders: number[];
  /** `NAME=value` entries that a member's environment has, all of them. */
  envMarks: string[];
}

/** In the environment of a process that clears up after its parent and then ends. It is no member of any family. */
export const REAPER_VARIABLE = 'DROVER_CLEARS_UP';

function isMarked({ environment }: ProcessInfo, families: ProcessTree[]): boolean {
  return families.some(
    ({ envMarks: marks }) => marks.length > 0 && marks.every((mark) => environment.includes(`\0${mark}\0`)),
  );
}

/** The members of families among these processes, never the caller itself. */
export function findTreeMembers(families: ProcessTree[], processes: ProcessInfo[]): number[] {
  let strangers = processes.filter(
    ({ pid, environment }) => pid !== process.pid && !environment.includes(`\0${REAPER_VARIABLE}=`),
  );
  const marked = strangers.filter((stranger) => isMarked(stranger, families)).map(({ pid }) => pid);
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
export function measureTree(family: ProcessTree): { cpuSeconds: number | null; memoryBytes: number | null } {
  if (!HAS_PROC) return { cpuSeconds: null, memoryBytes: null };
  let [ticks, kib] = [0, 0];
  for (const pid of [process.pid, ...findTreeMembers([family], listProcesses(new Set(), 0))]) {
    for (const field of readLiveStat(pid)?.slice(11, 15) ?? []) ticks += Number(field);
    kib += Number(/^VmRSS:\s+(\d+)/m.exec(readIfExists(`/proc/${pid}/status`) ?? '')?.[1] ?? 0);
  }
  return { cpuSeconds: ticks / TICKS_PER_SECOND, memoryBytes: kib * 1024 };
}

const MAX_ROUNDS = 20;

/**
 * Freezes the family until it has stopped growing, so that no child slips away, and then kills it. A `fork` that has
 * begun gets past SIGSTOP, though not past SIGKILL, so the last search comes after the killing.
 */
export function killTrees(...families: ProcessTree[]): void {
  const seen = new Set<number>();
  const members: number[] = [];
  const frozen: number[] = [];
  const killFrozen = (): void => {
    for (const pid of frozen.splice(0)) trySignal(pid, 'SIGKILL');
  };
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const fresh = findTreeMembers([...families, { leaders: members, envMarks: [] }], listProcesses(seen));
    if (fresh.length === 0 && frozen.length === 0) return;
    if (fresh.length === 0) killFrozen();
    for (const pid of fresh) {
      trySignal(pid, 'SIGSTOP');
      members.push(pid);
      frozen.push(pid);
    }
  }
  killFrozen();
}

const batches = new Map<NodeJS.Signals, { families: ProcessTree[]; done: Promise<void> }>();

/** Signals a family at the end of this turn of the event loop, so that many slots that stop together share a search. */
export function signalTree(family: ProcessTree, name: NodeJS.Signals): Promise<void> {
  const families: ProcessTree[] = [];
  const send = (): void => {
    batches.delete(name);
    if (name === 'SIGKILL') killTrees(...families);
    else for (const pid of findTreeMembers(families, listProcesses())) trySignal(pid, name);
  };
  const batch = batches.get(name) ?? { families, done: setImmediate().then(send) };
  batches.set(name, batch);
  batch.families.push(family);
  return batch.done;
}
