import {
  ChildProcess,
  type ChildProcessWithoutNullStreams,
  type SpawnOptionsWithoutStdio,
  spawn,
} from 'node:child_process';
import { PassThrough } from 'node:stream';
import { findProgram, findShell } from './files.ts';
import { readSoftLimit } from './limits.ts';

export interface Invocation {
  argv: string[];
  env: NodeJS.ProcessEnv;
}

/**
 * Wraps a program in a shell, which alone can set its soft limit on open files. That shell is kept from
 * reading BASH_ENV. A program that is not there is left as it is, so that it fails in the usual way.
 */
export function withOpenFileLimit(limit: string | undefined, { argv, env }: Invocation, folder: string): Invocation {
  if (!(Number(limit) < readSoftLimit('open files')) || !findProgram(argv[0] ?? '', env.PATH, folder))
    return { argv, env };
  const script = `ulimit -Sn ${Number(limit)}; [ -z "$0" ] || export BASH_ENV=$0; exec "$@"`;
  return {
    argv: [findShell('bash') ?? 'bash', '--norc', '-c', script, env.BASH_ENV ?? '', ...argv],
    env: { ...env, BASH_ENV: undefined },
  };
}

/**
 * Starts a program in a session of its own, with pipes. It has one way to fail: an `error` event, on a child that has
 * all its streams. Node itself throws for some causes, such as E2BIG, and leaves the streams out for others, such as EMFILE.
 */
export function spawnDetached(
  [program = '', ...args]: string[],
  options: SpawnOptionsWithoutStdio,
): ChildProcessWithoutNullStreams {
  let failed: ChildProcess;
  try {
    const child = spawn(program, args, { ...options, detached: true });
    // The child's exit says more than a failed write.
    child.stdin?.on('error', () => {});
    if (child.stdin) return child;
    failed = child;
  } catch (error) {
    failed = new ChildProcess();
    process.nextTick(() => failed.emit('error', error));
  }
  const [stdin, stdout, stderr] = [new PassThrough(), new PassThrough(), new PassThrough()];
  const stdio: ChildProcessWithoutNullStreams['stdio'] = [stdin, stdout, stderr, undefined, undefined];
  return Object.assign(failed, { stdin, stdout, stderr, stdio });
}
