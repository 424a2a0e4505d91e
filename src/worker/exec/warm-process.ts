/** What shells and runners have in common: a process that stays behind a slot, and how a task in it is stopped. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { errorCode, errorMessage } from '../../model/errors.ts';
import { SECOND_MS } from '../../model/units.ts';
import { nowMs, setLongTimeout } from '../../system/clock.ts';
import { describeTempFolder, fifoPrefixes } from '../files/scratch.ts';
import { TaskPipe } from './pipe.ts';

/** Between asking a task to stop and killing it. */
export const KILL_GRACE_MS = 2 * SECOND_MS;
/** A batch system may signal a task just before its worker. This is how long the worker's signal is waited for. */
export const SIGNAL_LAG_MS = 500;

/** Where one stream of a resident's tasks comes out. */
export type OutputSource = Pick<TaskPipe, 'drain' | 'follow' | 'unfollow' | 'resume'>;

export interface WarmProcess {
  /** Of the session that it leads on this machine, or else 0. */
  readonly pid: number;
  readonly stdout: OutputSource;
  readonly stderr: OutputSource;
  alive: boolean;
  /** Its last task wrote enough to fill a pipe. */
  hasLargeOutput: boolean;
  close(): void;
}

export interface WarmProcessOptions {
  workdir: string;
  env: NodeJS.ProcessEnv;
  /** Entries of `env` that no other resident has all of. */
  envMarks: string[];
  /** A private folder for the pipes. */
  scratch: string;
  /** The soft limit on open files that its tasks get, if that is known. */
  openFiles: string | undefined;
}

export async function makePipes<Name extends string>(
  scratch: string,
  ...names: Name[]
): Promise<(name: Name) => TaskPipe> {
  let failure: unknown;
  for (const stem of fifoPrefixes(scratch)) {
    const paths = names.map((name) => stem + name);
    try {
      await promisify(execFile)('/bin/sh', ['-c', 'umask 077; exec mkfifo "$@"', 'sh', ...paths], {
        env: { PATH: `${process.env.PATH}:/usr/bin:/bin` },
      });
      return (name) => new TaskPipe(stem + name);
    } catch (error) {
      // Another folder is no help if mkfifo itself could not be started.
      if (errorCode(error) !== undefined) throw new Error(`mkfifo: ${errorMessage(error)}`, { cause: error });
      failure = error instanceof Error && 'stderr' in error ? error.stderr : error;
    }
  }
  throw new Error(`${describeTempFolder(scratch)} cannot hold a FIFO: ${String(failure).trim()}`);
}

/** A request to stop an attempt. The first reason stands, and the earliest time to kill. */
export class StopRequest {
  reason: string | undefined;
  interrupted = false;
  #killAtMs = Infinity;
  #cancelKill: (() => void) | undefined;

  /** True the first time, when the task should be asked. */
  request(reason: string, interrupted: boolean, graceMs: number, kill: () => void): boolean {
    if (nowMs() + graceMs < this.#killAtMs) {
      this.#cancelKill?.();
      this.#killAtMs = nowMs() + graceMs;
      this.#cancelKill = setLongTimeout(graceMs, kill);
    }
    if (this.reason !== undefined) return false;
    this.reason = reason;
    this.interrupted = interrupted;
    return true;
  }

  cancelKill(): void {
    this.#cancelKill?.();
  }
}
