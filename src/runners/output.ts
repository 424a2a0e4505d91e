/** Notices what native code and child processes print. A write to a FIFO sets its time of modification. */
import { type BigIntStats, fstatSync, futimesSync } from 'node:fs';

const OUTPUT_FDS = [1, 2];

/**
 * Node's `require` stops following symbolic links if the last plain `stat` in the process was of a FIFO. A `stat` in
 * BigInts does not count.
 */
export function fstatBigInt(fd: number): BigIntStats {
  return fstatSync(fd, { bigint: true });
}

export function watchOutput(): void {
  for (const fd of OUTPUT_FDS) futimesSync(fd, 0, 0);
}

/** Tells whether anything has been printed since `watchOutput`. */
export function hasWritten(): boolean {
  return OUTPUT_FDS.some((fd) => fstatBigInt(fd).mtimeNs !== 0n);
}
