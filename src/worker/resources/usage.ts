/** Measures what tasks used from the kernel's totals for a warm process, which include the children that it has reaped. */

import { closeSync, openSync } from 'node:fs';
import type { Outcome } from '../../model/attempt.ts';
import { readIfExists, unlessFailing } from '../../system/files.ts';
import { parseStat, rereadProcFile, TICKS_PER_SECOND } from '../../system/processes.ts';

export type Usage = Pick<Outcome, 'cpuSeconds' | 'readBytes' | 'writeBytes'>;

export const UNKNOWN_USAGE: Usage = { cpuSeconds: null, readBytes: null, writeBytes: null };

export class UsageMeter {
  readonly #stat: number | undefined;
  readonly #io: number | undefined;
  readonly #countsOwnCpu: boolean;
  #ticks = 0;
  #read = 0;
  #written = 0;

  /** Without `countsOwnCpu`, only the CPU time of the process's children counts. */
  constructor(pid: number, countsOwnCpu: boolean) {
    this.#countsOwnCpu = countsOwnCpu;
    // A process that cannot be measured, as when descriptors run out, can still run tasks.
    this.#stat = unlessFailing(() => openSync(`/proc/${pid}/stat`, 'r'));
    this.#io = unlessFailing(() => openSync(`/proc/${pid}/io`, 'r'));
    this.take(0, 0);
  }

  /** Gives the usage since the last call, less the bytes that the process itself is known to have read and written. */
  take(ownReadBytes: number, ownWriteBytes: number): Usage {
    const usage = { ...UNKNOWN_USAGE };
    const stat = rereadProcFile(this.#stat);
    if (stat) {
      const fields = parseStat(stat, 15);
      const ticks =
        Number(fields[13]) + Number(fields[14]) + (this.#countsOwnCpu ? Number(fields[11]) + Number(fields[12]) : 0);
      usage.cpuSeconds = (ticks - this.#ticks) / TICKS_PER_SECOND;
      this.#ticks = ticks;
    }
    const io = /^rchar: (\d+)\nwchar: (\d+)/.exec(rereadProcFile(this.#io));
    if (io) {
      usage.readBytes = Math.max(0, Number(io[1]) - this.#read - ownReadBytes);
      // The shell's last write can be seen here before the kernel has counted it, so it is carried over.
      usage.writeBytes = Math.max(0, Number(io[2]) - this.#written - ownWriteBytes);
      this.#read = Number(io[1]);
      this.#written += usage.writeBytes + ownWriteBytes;
    }
    return usage;
  }

  close(): void {
    for (const fd of [this.#stat, this.#io]) if (fd !== undefined) closeSync(fd);
  }
}

function countOomKills(): number {
  return Number(/^oom_kill (\d+)$/m.exec(readIfExists('/proc/vmstat') ?? '')?.[1] ?? 0);
}

let oomKillsClaimed = countOomKills();

/** Returns true once for each process that the kernel has killed for memory. */
export function claimMemoryKill(): boolean {
  if (countOomKills() <= oomKillsClaimed) return false;
  oomKillsClaimed++;
  return true;
}
