/**
 * `--detach`: the same command goes on in a process with no terminal. Its arguments travel over a pipe, since `--env`
 * may hold secrets. The first process stays until the run is stored, so that a mistake is still reported to the user.
 */

import { spawn } from 'node:child_process';
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import * as v from 'valibot';
import type { SubmittedRun } from '../client/submit.ts';
import { DroverError } from '../model/errors.ts';
import { SECOND_MS } from '../model/units.ts';
import { PoolServer } from '../server/pool-server.ts';
import { coordinatorLog, folderOfRun } from '../store/layout.ts';
import { unlessFailing } from '../system/files.ts';
import type { CliContext } from './cli-context.ts';

const BACKGROUND_FLAG = '--in-background';
/** The first process waits at most this long for the input to end and a pilot to be submitted. */
const SETTLING_MS = 2 * SECOND_MS;

const ToForeground = v.union([v.object({ said: v.string() }), v.object({ started: v.string() })]);

/** Resolves to the exit status. */
export function detach(
  args: string[],
  readsStdin: boolean,
  cli: CliContext,
  onStarted = (name: string): Promise<void> => cli.terminal.print(name),
): Promise<number> {
  const stdio: ('inherit' | 'ignore' | 'ipc' | number)[] = [readsStdin ? 'inherit' : 'ignore', 'ignore', 'ignore'];
  // A descriptor that the line names, as in -a <(find .), must stay open in the child.
  const passed = args.flatMap((arg) => /\/(?:dev|proc\/self)\/fd\/(\d+)$/.exec(arg)?.[1] ?? []).map(Number);
  for (let fd = 3; fd <= Math.max(0, ...passed); fd++) stdio.push(passed.includes(fd) ? fd : 'ignore');
  const child = spawn(process.execPath, [process.argv[1] ?? '', BACKGROUND_FLAG], {
    detached: true,
    stdio: [...stdio, 'ipc'],
  });
  cli.context.signal.addEventListener('abort', () => child.kill(cli.stoppedBy));
  child.send(args);
  let hasStarted = false;
  return new Promise((resolve, reject) => {
    child.on('message', (raw) => {
      const message = v.parse(ToForeground, raw);
      if ('said' in message) return cli.say(message.said);
      hasStarted = true;
      onStarted(message.started).then(() => resolve(0), reject);
    });
    child.on('error', reject);
    child.on('close', (code, signal) => {
      if (code === null) reject(new DroverError('SITE', `the background process died of ${signal}`));
      else if (code !== 0 || !hasStarted) resolve(code);
    });
  });
}

/** A full disk is reported by the store, and a removed run needs no log. */
export function appendToLog(folder: string, message: string): void {
  unlessFailing(() => appendFileSync(coordinatorLog(folder), `${new Date().toISOString()} ${message}\n`));
}

/** The background process tells the first process of its messages, and then of its start. */
class Background {
  /** This resolves when the first process has been sent every message. */
  sent: Promise<void> = Promise.resolve();
  /** Messages are logged in this folder, once there is one. */
  #folder: string | undefined;
  #announced = false;
  #hasEnded = false;

  say(message: string): void {
    if (this.#folder !== undefined) appendToLog(this.#folder, message);
    if (!this.#announced) this.#send({ said: message });
  }

  arguments(): Promise<string[]> {
    return new Promise((resolve) => process.once('message', (raw) => resolve(v.parse(v.array(v.string()), raw))));
  }

  async follow(submitted: SubmittedRun, following: Promise<number>): Promise<number> {
    const { name } = submitted.run;
    this.#folder = folderOfRun(name);
    void this.#announceWhenSettled(submitted);
    const status = await following.finally(() => (this.#hasEnded = true));
    // A run that ends at once with failed tasks has still started well.
    if (status <= 1) this.announce(name);
    return status;
  }

  /** Lets the first process print the name of the run or pool and exit. Later messages go to the log in `folder`. */
  announce(name: string, folder = folderOfRun(name)): void {
    this.#folder = folder;
    if (!this.#announced) this.#send({ started: name });
    this.#announced = true;
  }

  async #announceWhenSettled({ run, pool }: SubmittedRun): Promise<void> {
    // A standing pool has settled already.
    if (!(pool instanceof PoolServer)) return this.announce(run.name);
    const untilMs = performance.now() + SETTLING_MS;
    // A run has no activity before the scheduler's first turn, nor after its own end.
    const isSettled = ({ activity, inputOpen } = run.progress): boolean =>
      activity !== undefined && (performance.now() >= untilMs || (!inputOpen && pool.hasSubmittedPilot));
    while (!this.#hasEnded) {
      await sleep(20);
      if (isSettled()) return this.announce(run.name);
    }
  }

  #send(message: v.InferOutput<typeof ToForeground>): void {
    this.sent = new Promise((resolve) => process.send?.(message, () => resolve()));
  }
}

/** Only the process that `--detach` started has this. */
export const background = process.argv[2] === BACKGROUND_FLAG && process.send ? new Background() : undefined;
