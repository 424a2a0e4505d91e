/**
 * Notes when the machine was nearly out of processes. Many programs crash silently when they cannot start a
 * thread, and by the time that they have crashed, the processes are free again.
 */
import { nowMs } from '../../system/clock.ts';
import { type Headroom, processHeadroom } from '../../system/limits.ts';

/** Where each slot can have this many processes, nothing is watched. */
const PLENTY_PER_SLOT = 128;
/** The machine is under pressure with fewer processes left than this, or than a quarter of what the worker began with. */
const MAX_THRESHOLD = 64;
const MIN_SAMPLE_GAP_MS = 50;
/** A sample is slow on a host with many processes, so it is followed by a rest this many times as long. */
const REST_FACTOR = 20;

let threshold = 0;
let lastPressure: { atMs: number; headroom: Headroom } | undefined;

function sample(): void {
  const headroom = processHeadroom(threshold);
  if (headroom.left < threshold) lastPressure = { atMs: nowMs(), headroom };
}

function sampleForever(): void {
  const before = process.cpuUsage();
  sample();
  // The cost is CPU time, since a busy host would otherwise be sampled least when it is most likely to run short.
  const { user, system } = process.cpuUsage(before);
  setTimeout(sampleForever, Math.max(MIN_SAMPLE_GAP_MS, (REST_FACTOR * (user + system)) / 1000)).unref();
}

export function watchProcessPressure(slots: number): void {
  const { left } = processHeadroom(slots * PLENTY_PER_SLOT);
  if (left >= slots * PLENTY_PER_SLOT) return;
  threshold = Math.min(MAX_THRESHOLD, left / 4);
  sampleForever();
}

/** Gives the limit that has been nearly reached since that time, if there is one. */
export function findPressureSince(sinceMs: number): Headroom | undefined {
  if (threshold > 0) sample();
  return lastPressure && lastPressure.atMs >= sinceMs ? lastPressure.headroom : undefined;
}
