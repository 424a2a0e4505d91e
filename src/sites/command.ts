/** Runs one of a batch system's commands. */
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, messageOf } from '../model/errors.ts';
import { shellWord } from '../model/quote.ts';
import { formatDuration, MIB } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { findProgram, OWNER_ONLY_FILE, readIfExists } from '../system/files.ts';
import { readStartTime, trySignal } from '../system/processes.ts';
import { spawnDetached } from '../system/spawn.ts';

const MAX_REPLY_BYTES = 64 * MIB;
const WATCH_MS = 100;
/** A busy login node runs short of processes, descriptors or memory for a while. */
const PASSING = new Set(['EAGAIN', 'EMFILE', 'ENFILE', 'ENOMEM']);

export interface Reply {
  /** `missing` if it cannot be started, and `unfinished` if it was cut short and so may or may not have acted. */
  status: number | 'missing' | 'unfinished';
  stdout: string;
  stderr: string;
}

export function wordsOfReply({ status, stdout, stderr }: Reply): string {
  return stderr.trim() || stdout.trim() || `it exited with status ${status}, and printed nothing`;
}

export function commandLine({ argv, input }: { argv: string[]; input?: string }): string {
  const flagOf = (word: string): string => /^--[\w-]+=/.exec(word)?.[0] ?? '';
  const words = argv.map((word) => flagOf(word) + shellWord(word.slice(flagOf(word).length)));
  return [...words, ...(input === undefined ? [] : ['<', shellWord(input)])].join(' ');
}

export function runCommand(
  argv: string[],
  options: { cwd: string; env: NodeJS.ProcessEnv; timeoutMs: number; input?: Uint8Array; pidFile?: string },
): Promise<Reply> {
  const [program] = argv;
  // In its own session, a Ctrl-C cannot interrupt it between submitting a job and printing the id.
  const child = spawnDetached(argv, { cwd: options.cwd, env: options.env });
  if (options.pidFile !== undefined && child.pid) writePidFile(options.pidFile, child.pid);
  child.stdin.end(options.input);
  const printed = { stdout: '', stderr: '' };
  return new Promise((resolve) => {
    const finish = (status: Reply['status'], stderr = printed.stderr): void => {
      clearTimeout(timer);
      child.stdout.destroy();
      child.stderr.destroy();
      resolve({ status, stdout: printed.stdout, stderr });
    };
    const abandon = (why: string): void => {
      if (child.pid) trySignal(-child.pid, 'SIGKILL');
      finish('unfinished', `${program} ${why}`);
    };
    const timer = setTimeout(abandon, options.timeoutMs, `did not answer in ${formatDuration(options.timeoutMs)}`);
    for (const stream of ['stdout', 'stderr'] as const) {
      child[stream].setEncoding('utf8').on('data', (text: string) => {
        printed[stream] += text;
        if (printed[stream].length > MAX_REPLY_BYTES) abandon('printed too much');
      });
    }
    child.on('error', (error) => {
      const code = codeOf(error) ?? '';
      const lacking = existsSync(options.cwd) ? `${program} is not on the PATH` : `the folder ${options.cwd} is gone`;
      finish(
        PASSING.has(code) ? 'unfinished' : 'missing',
        code === 'ENOENT' ? lacking : `${program}: ${messageOf(error)}`,
      );
    });
    child.on('close', (code, killedBy) =>
      code === null ? finish('unfinished', `${program} died of ${killedBy}`) : finish(code),
    );
  });
}

function writePidFile(file: string, pid: number): void {
  try {
    writeFileSync(file, `${pid} ${readStartTime(pid)}`, { mode: OWNER_ONLY_FILE });
  } catch {
    // The command has started all the same. A full disk is reported by the store.
  }
}

/** A command goes on when its coordinator dies. This waits for it, and ends it if it takes too long. */
export async function outwaitCommand(pidFile: string, timeoutMs: number, tell: (pid: number) => void): Promise<void> {
  const [, digits, birth] = /^(\d+) (.+)$/.exec(readIfExists(pidFile) ?? '') ?? [];
  const pid = Number(digits);
  if (birth === undefined || readStartTime(pid) !== birth) return;
  tell(pid);
  for (const giveUpAtMs = nowMs() + timeoutMs; readStartTime(pid) === birth; await sleep(WATCH_MS)) {
    if (nowMs() < giveUpAtMs) continue;
    trySignal(-pid, 'SIGKILL');
    // If even that does not end it, it is not waited for again.
    return rmSync(pidFile, { force: true });
  }
}

export function isInstalled(program: string): boolean {
  return findProgram(program, process.env.PATH, '.') !== undefined;
}
