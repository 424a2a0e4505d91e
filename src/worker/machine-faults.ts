/**
 * Tells the machine's faults from a task's own. A fault of the machine is never charged to the task.
 *
 * An error in the worker says for itself what it is. A failed attempt is put down to the machine if its stderr names
 * the trouble and a check of the machine confirms it. On less evidence, the task is only retried among fewer tasks.
 */
import { hostname } from 'node:os';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Outcome } from '../model/attempt.ts';
import { DroverError, errorCode, errorMessage, formatError } from '../model/errors.ts';
import { SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { listTree } from '../system/file-tree.ts';
import { readDiskSpace } from '../system/files.ts';
import { formatProcessShortage, NODE_THREADS, processHeadroom } from '../system/limits.ts';
import { describeTempFolder, isOutOfSpace, probeScratch, SCRATCH_HINT } from './files/scratch.ts';
import { findPressureSince } from './resources/process-pressure.ts';

export interface MachineFault {
  /** The message says what went wrong, and on a line of its own what to do about it. */
  message: string;
  /** This advice names the options to add, as flags, which the coordinator respells. It holds none of the user's text. */
  hint?: string;
  /** The task would meet this fault on every other worker too. */
  isGeneral?: boolean;
  /** This names what has run short, if running fewer tasks at once may help. */
  shortage?: string;
  /** Other programs may be holding what is short, and may soon let go of it. */
  isTransient?: boolean;
  /** The evidence is weak, so a task that meets this when it runs alone has only itself to blame. */
  isUnproven?: boolean;
}

/** Shells, Python, Node, Java, Go, R and OpenMP say in these ways that they could not start a process or a thread. */
const CANNOT_FORK =
  /\bv?fork\b.*(?:unavailable|fail)|can(?:not|'t) fork|unable to fork|(?:can(?:not|'t)|could(?: not|n't)|unable to|failed to|error) (?:creat|start|spawn)[\w ]* thread|thread[_ ]creat.*(?:fail|error|unavailable)|(?:fail|error|unavailable).*thread[_ ]creat|uv_thread_create|BlockingIOError|spawn.* EAGAIN|failed to create process/i;
const NO_SPACE = /No space left on device|quota exceeded|ENOSPC|EDQUOT/i;
const NOT_EXECUTABLE = /Permission denied|EACCES|failed to map segment/;
/** A shell goes on after most errors, so these messages make even an exit status of 0 doubtful. */
const IGNORED_BY_SHELL =
  /fork: Resource temporarily|Cannot fork|No space left on device|quota exceeded|: \.\/\S+: Permission denied/;
/** The processes of the attempts that failed are gone by the time that they are counted, so this is far from zero. */
const NEAR_PROCESS_LIMIT = 1024;
const SHORTAGE_PAUSE_MS = SECOND_MS / 4;
const MAX_SHORTAGE_WAIT_MS = 5 * SECOND_MS;

function diagnoseProcessShortage(): MachineFault | undefined {
  const headroom = processHeadroom(NEAR_PROCESS_LIMIT);
  if (headroom.left >= NEAR_PROCESS_LIMIT) return undefined;
  return {
    message: formatProcessShortage(headroom, 'run even one task'),
    shortage: headroom.limitName,
    isTransient: headroom.left < NODE_THREADS,
  };
}

function buildSpaceFault(scratch: string, why: string): MachineFault {
  return {
    message: `${describeTempFolder(scratch)} is full: ${why}\n${SCRATCH_HINT}`,
    shortage: `a lack of room in the temporary folder ${dirname(scratch)}`,
  };
}

/** Finds the fault behind an error that kept an attempt from starting. Gives undefined for a bug. */
export function diagnoseError(error: unknown, scratch: string): MachineFault | undefined {
  let cause = error;
  while (cause instanceof Error && cause.cause !== undefined) cause = cause.cause;
  const isSystemError = cause instanceof Error && 'syscall' in cause;
  if (!(error instanceof DroverError) && !isSystemError) return undefined;
  if (isOutOfSpace(cause)) return buildSpaceFault(scratch, errorMessage(cause));
  const message =
    error instanceof DroverError ? formatError(error) : `cannot start a task on ${hostname()}: ${String(error)}`;
  const code = errorCode(cause);
  if (code === 'EMFILE') return { message: `${message}\nRaise ulimit -n.`, shortage: 'a lack of open files' };
  if (code === 'ENFILE' || code === 'ENOMEM') return { message, shortage: `the host's limits (${code})` };
  return ((code === 'EAGAIN' || CANNOT_FORK.test(message)) && diagnoseProcessShortage()) || { message };
}

/** A task that by itself takes more than half of a file system is what has filled it. */
async function fillsFileSystem(folder: string): Promise<boolean> {
  const files = await listTree(folder, '', 'keep', Infinity).catch(() => []);
  return files.reduce((sum, { stats }) => sum + stats.size, 0) > readDiskSpace(folder).totalBytes / 2;
}

export function needsDiagnosis({ error, interrupted, stderrBytes }: Outcome, stderr: () => string): boolean {
  return !interrupted && (error !== null || (stderrBytes > 0 && IGNORED_BY_SHELL.test(stderr())));
}

/** Finds the machine's fault that has spoilt an attempt, if any. `folder` is the task's own, if it has one in `scratch`. */
export async function diagnoseAttempt(
  { error, exitCode }: Outcome,
  stderr: string,
  scratch: string,
  folder: string | undefined,
): Promise<MachineFault | undefined> {
  const text = `${stderr}\n${error}`;
  const processFault = CANNOT_FORK.test(text) ? diagnoseProcessShortage() : undefined;
  if (processFault) return processFault;
  const complaints = text.split('\n').filter((line) => NO_SPACE.test(line));
  if (complaints.length > 0) {
    const probeError = probeScratch(scratch);
    if (folder !== undefined && (await fillsFileSystem(folder))) return undefined;
    if (isOutOfSpace(probeError)) return buildSpaceFault(scratch, errorMessage(probeError));
    // Another task may have filled the disk and gone, or this one may have cleaned up, as sort does.
    const isThere = folder !== undefined || complaints.some((line) => line.includes(`${dirname(scratch)}/`));
    return isThere && error !== null
      ? { ...buildSpaceFault(scratch, complaints[0] ?? ''), isUnproven: true }
      : undefined;
  }
  if (folder === undefined || (exitCode !== 126 && !NOT_EXECUTABLE.test(text))) return undefined;
  const probeError = probeScratch(scratch);
  if (!(probeError instanceof Error && 'syscall' in probeError && probeError.syscall === 'access')) return undefined;
  const folderName = describeTempFolder(scratch);
  return { message: `programs cannot run from ${folderName}, which is mounted noexec\n${SCRATCH_HINT}` };
}

/** A call that could not write its value file in `folder` is not to blame if the store's disk is full. */
export function diagnoseFullStore({ error }: Outcome, folder: string): MachineFault | undefined {
  if (!NO_SPACE.test(error ?? '') || !isOutOfSpace(probeScratch(folder))) return undefined;
  return { message: `there is no room for a value in ${folder}\nFree some space. DROVER_HOME moves the store.` };
}

/** A process that failed while the machine was nearly out of processes gets another try among fewer tasks. */
export function diagnosePressure({ exitCode, signal }: Outcome, startedAtMs: number): MachineFault | undefined {
  const shortage = exitCode || signal ? findPressureSince(startedAtMs)?.limitName : undefined;
  return shortage ? { message: `${hostname()} was near ${shortage}`, shortage, isUnproven: true } : undefined;
}

/** Waits for what the failed attempts held to be free again, and for a while if other programs have every process. */
export async function waitOutShortage(isCancelled: () => boolean): Promise<void> {
  const untilMs = nowMs() + MAX_SHORTAGE_WAIT_MS;
  do await sleep(SHORTAGE_PAUSE_MS);
  while (!isCancelled() && nowMs() < untilMs && processHeadroom(NODE_THREADS).left < NODE_THREADS);
}
