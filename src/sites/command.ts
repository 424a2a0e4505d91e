/** Runs a site's command, such as sbatch or docker, with a time limit. */
import type { ChildProcess } from 'node:child_process';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode, errorMessage, isShortage } from '../model/errors.ts';
import { shellWord } from '../model/quote.ts';
import { formatDuration, MIB } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { findProgram, OWNER_ONLY_FILE, readIfExists, unlessFailing } from '../system/files.ts';
import { readStartTime, trySignal } from '../system/processes.ts';
import { spawnDetached } from '../system/spawn.ts';

const MAX_OUTPUT_BYTES = 64 * MIB;
const POLL_MS = 100;

export interface CommandResult {
  /** A `missing` command could not be started. An `unfinished` one was cut short, and may or may not have acted. */
  status: number | 'missing' | 'unfinished';
  stdout: string;
  stderr: string;
}

export function describeResult({ status, stdout, stderr }: CommandResult): string {
  return stderr.trim() || stdout.trim() || `it exited with status ${status}, and printed nothing`;
}

export function formatCommand({ argv, input }: { argv: string[]; input?: string }): string {
  const findFlag = (word: string): string => /^--[\w-]+=/.exec(word)?.[0] ?? '';
  const words = argv.map((word) => findFlag(word) + shellWord(word.slice(findFlag(word).length)));
  return [...words, ...(input === undefined ? [] : ['<', shellWord(input)])].join(' ');
}

export function runCommand(
  argv: string[],
  options: { cwd?: string; env?: NodeJS.ProcessEnv; timeoutMs: number; input?: Uint8Array; pidFile?: string },
): Promise<CommandResult> {
  const [program] = argv;
  const { cwd = '/', env = process.env, pidFile } = options;
  // The command has its own session, so that Ctrl-C cannot stop it between submitting a job and printing the id.
  const child = spawnDetached(argv, { cwd, env });
  const { pid } = child;
  // If the file cannot be written, the command has started all the same. A full disk is reported by the store.
  if (pidFile && pid)
    unlessFailing(() => writeFileSync(pidFile, `${pid} ${readStartTime(pid)}`, { mode: OWNER_ONLY_FILE }));
  child.stdin.end(options.input);
  const printed = { stdout: '', stderr: '' };
  return new Promise((resolve) => {
    const finish = (status: CommandResult['status'], stderr = printed.stderr): void => {
      clearTimeout(timer);
      child.stdout.destroy();
      child.stderr.destroy();
      resolve({ status, stdout: printed.stdout, stderr });
    };
    const abandon = (why: string): void => {
      if (pid) trySignal(-pid, 'SIGKILL');
      finish('unfinished', `${program} ${why}`);
    };
    const timer = setTimeout(abandon, options.timeoutMs, `did not answer in ${formatDuration(options.timeoutMs)}`);
    for (const stream of ['stdout', 'stderr'] as const) {
      child[stream].setEncoding('utf8').on('data', (text: string) => {
        printed[stream] += text;
        if (printed[stream].length > MAX_OUTPUT_BYTES) abandon('printed too much');
      });
    }
    child.on('error', (error) => {
      const lacking = existsSync(cwd) ? `${program} is not on the PATH` : `the folder ${cwd} is gone`;
      const why = errorCode(error) === 'ENOENT' ? lacking : `${program}: ${errorMessage(error)}`;
      // A busy login node runs short of processes, descriptors or memory for a while.
      finish(isShortage(error) ? 'unfinished' : 'missing', why);
    });
    child.on('close', (code, killedBy) =>
      code === null ? finish('unfinished', `${program} died of ${killedBy}`) : finish(code),
    );
  });
}

/** A command goes on when its coordinator dies. The next coordinator waits for it, and kills it after the timeout. */
export async function waitForOrphanedCommand(
  pidFile: string,
  timeoutMs: number,
  onWait: (pid: number) => void,
): Promise<void> {
  const [, digits, startTime] = /^(\d+) (.+)$/.exec(readIfExists(pidFile) ?? '') ?? [];
  const pid = Number(digits);
  if (startTime === undefined || readStartTime(pid) !== startTime) return;
  onWait(pid);
  for (const giveUpAtMs = nowMs() + timeoutMs; readStartTime(pid) === startTime; await sleep(POLL_MS)) {
    if (nowMs() < giveUpAtMs) continue;
    trySignal(-pid, 'SIGKILL');
    // If even SIGKILL does not end the command, it is not waited for again.
    return rmSync(pidFile, { force: true });
  }
}

/** An idle pool must not keep a script from ending. */
export function unrefChild(child: ChildProcess): void {
  child.unref();
  for (const stream of child.stdio) if (stream instanceof Socket) stream.unref();
}

export function isInstalled(program: string): boolean {
  return findProgram(program, process.env.PATH, '.') !== undefined;
}
