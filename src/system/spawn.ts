import {
  ChildProcess,
  type ChildProcessWithoutNullStreams,
  type SpawnOptionsWithoutStdio,
  spawn,
} from 'node:child_process';
import { PassThrough } from 'node:stream';

/**
 * Starts a program in a session of its own, with pipes. It has one way to fail: an `error` event, on a child that has
 * all its streams. Node itself throws for some causes, such as E2BIG, and leaves the streams out for others, such as EMFILE.
 */
export function spawnApart(
  [program = '', ...args]: string[],
  options: SpawnOptionsWithoutStdio,
): ChildProcessWithoutNullStreams {
  let failed: ChildProcess;
  try {
    const child = spawn(program, args, { ...options, detached: true });
    // Its exit says more than a failed write.
    if (child.stdin?.on('error', () => {})) return child;
    failed = child;
  } catch (error) {
    failed = new ChildProcess();
    process.nextTick(() => failed.emit('error', error));
  }
  const [stdin, stdout, stderr] = [new PassThrough(), new PassThrough(), new PassThrough()];
  const stdio: ChildProcessWithoutNullStreams['stdio'] = [stdin, stdout, stderr, undefined, undefined];
  return Object.assign(failed, { stdin, stdout, stderr, stdio });
}
