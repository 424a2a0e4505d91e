/**
 * A guard clears up after a script that throws, exits or is killed with its pool open. The library may install no signal
 * handlers, so a shell in a session of its own waits on a pipe from the script. Unless it is told that the pool has
 * closed, it cancels the pilots and removes the pool's folder when that pipe ends.
 */
import { spawn } from 'node:child_process';
import { Socket } from 'node:net';
import { join } from 'node:path';
import { dropDeadTerminals } from '../system/dead-terminals.ts';
import { REAPER_VARIABLE } from '../system/process-tree.ts';

/** This flag makes the command remove the abandoned pool whose folder follows it. */
export const ABANDONED_FLAG = '--abandoned-pool';

/** Returns the function that calls the guard off. */
export function guardPool(folder: string): () => void {
  process.off('exit', dropDeadTerminals).on('exit', dropDeadTerminals);
  return startGuard([process.execPath, join(import.meta.dirname, 'drover.cjs'), ABANDONED_FLAG, folder]);
}

/** This guard only removes a temporary folder. */
export function guardFolder(folder: string): () => void {
  return startGuard(['rm', '-rf', '--', folder]);
}

function startGuard(command: string[]): () => void {
  const guard = spawn('/bin/sh', ['-c', 'read -r closed || exec "$@"', 'drover-guard', ...command], {
    cwd: '/',
    // A loader such as tsx's would not be found from there.
    env: { ...process.env, NODE_OPTIONS: undefined, [REAPER_VARIABLE]: '1' },
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  guard.on('error', () => {}).unref(); // Without it, workers still end by their own timeouts.
  if (guard.stdin instanceof Socket) guard.stdin.on('error', () => {}).unref();
  return () => guard.stdin?.end('closed\n');
}
