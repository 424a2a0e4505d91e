/** What shells and runners have in common: a process that stays behind a slot, and how a task in it is stopped. */
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { SECOND_MS } from '../model/units.ts';
import { after, nowMs } from '../system/clock.ts';
import { TaskPipe } from './pipe.ts';

/** Between asking a task to stop and killing it. */
export const KILL_GRACE_MS = 2 * SECOND_MS;
/** A batch system may signal a task just before its worker. This is how long the worker's signal is waited for. */
export const SIGNAL_LAG_MS = 500;

/** Where one stream of a resident's tasks comes out. */
export type Outlet = Pick<TaskPipe, 'drain' | 'follow' | 'unfollow' | 'resume'>;

export interface Resident {
  /** Of the session that it leads on this machine, or else 0. */
  readonly pid: number;
  readonly stdout: Outlet;
  readonly stderr: Outlet;
  alive: boolean;
  /** Its last task wrote enough to fill a pipe. */
  talkative: boolean;
  close(): void;
}

export interface ResidentOptions {
  workdir: string;
  env: NodeJS.ProcessEnv;
  /** Entries of `env` that no other resident has all of. */
  marks: string[];
  /** A private folder for the pipes. */
  scratch: string;
}

let pipesMade = 0;

export async function makePipes<Name extends string>(
  scratch: string,
  ...names: Name[]
): Promise<(name: Name) => TaskPipe> {
  const stem = join(scratch, `${pipesMade++}.`);
  const paths = names.map((name) => stem + name);
  await promisify(execFile)('mkfifo', paths, { env: { PATH: `${process.env.PATH}:/usr/bin:/bin` } });
  return (name) => new TaskPipe(stem + name);
}

/** A request to stop an attempt. The first reason stands, and the earliest time to kill. */
export class Stop {
  reason: string | undefined;
  interrupted = false;
  #killAtMs = Infinity;
  #cancelKill: (() => void) | undefined;

  /** True the first time, when the task should be asked. */
  request(reason: string, interrupted: boolean, graceMs: number, kill: () => void): boolean {
    if (nowMs() + graceMs < this.#killAtMs) {
      this.#cancelKill?.();
      this.#killAtMs = nowMs() + graceMs;
      this.#cancelKill = after(graceMs, kill);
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
