/** Podman takes Docker's arguments, and Singularity takes Apptainer's. */

import { spawnSync } from 'node:child_process';
import { realpathSync } from 'node:fs';
import { basename } from 'node:path';
import { DroverError } from '../model/errors.ts';
import { SECOND_MS } from '../model/units.ts';
import { findProgram, findShell } from './files.ts';

const RUNTIMES = ['docker', 'podman', 'apptainer', 'singularity'];
const VERSION_TIMEOUT_MS = 10 * SECOND_MS;

export interface ContainerRuntime {
  program: string;
  kind: 'docker' | 'podman' | 'apptainer';
}

/** Finds the runtime that an option or DROVER_CONTAINER_RUNTIME names, or else the first on the PATH, or says why not. */
export function findContainerRuntime(named: string | undefined, env: NodeJS.ProcessEnv): ContainerRuntime | string {
  const wanted = named ?? (env.DROVER_CONTAINER_RUNTIME || undefined);
  const program = (wanted ? [wanted] : RUNTIMES).map((name) => findProgram(name, env.PATH, '.')).find(Boolean);
  if (program === undefined)
    return wanted ? `${wanted} is not on the PATH` : `none of ${RUNTIMES.join(', ')} is on the PATH`;
  return { program, kind: identify(program, env) };
}

/** A `docker` may be a link to Podman, or a script that runs it. */
function identify(program: string, env: NodeJS.ProcessEnv): ContainerRuntime['kind'] {
  const findKind = (text: string): ContainerRuntime['kind'] | undefined =>
    /apptainer|singularity/.test(text) ? 'apptainer' : /podman/.test(text) ? 'podman' : undefined;
  const options = { env, encoding: 'utf8', timeout: VERSION_TIMEOUT_MS } as const;
  return (
    findKind(`${basename(program)} ${basename(realpathSync(program))}`) ??
    findKind(spawnSync(program, ['--version'], options).stdout ?? '') ??
    'docker'
  );
}

/**
 * The container is removed when it ends. Docker prints its warnings after it has made a container and
 * before it starts it, so if nobody were left to read them, SIGPIPE would leave the container there for good.
 * Its output may be a worker's link, all of which the engine would otherwise copy into a log.
 */
export function buildRunArgv({ program, kind }: ContainerRuntime): string[] {
  const keepReadingStderr = 'exec "$@" 2> >(exec >&2; command -p cat || command -p cat >/dev/null)';
  // Podman watches stdin for its detach keys even without a terminal.
  const options = ['--rm', '--log-driver=none', ...(kind === 'podman' ? ['--detach-keys='] : [])];
  return [findShell('bash') ?? 'bash', '--norc', '-p', '-c', keepReadingStderr, 'drover', program, 'run', ...options];
}

/** With these arguments, a container sees the folders where they are, and writes to them as the user. */
export function buildMountArgs({ kind }: ContainerRuntime, folders: string[]): string[] {
  const unbindable = kind === 'apptainer' && folders.find((folder) => /[,:]/.test(folder));
  if (unbindable)
    throw new DroverError('SETUP', `Apptainer cannot be given ${unbindable}, which has a comma or a colon in it`);
  if (kind === 'apptainer') return folders.flatMap((folder) => ['--bind', folder]);
  // The option is a line of CSV.
  const field = (key: string, folder: string): string => `"${key}=${folder.replaceAll('"', '""')}"`;
  const mounts = folders.flatMap((path) => ['--mount', `type=bind,${field('source', path)},${field('target', path)}`]);
  // In rootless Podman, the container's root is the user.
  return [...(kind === 'docker' ? [`--user=${process.getuid?.()}:${process.getgid?.()}`] : []), ...mounts];
}
