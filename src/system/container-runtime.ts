/** Podman takes Docker's arguments, and Singularity takes Apptainer's. */
import { basename } from 'node:path';
import { DroverError } from '../model/errors.ts';
import { findProgram, findShell } from './files.ts';

const RUNTIMES = ['docker', 'podman', 'apptainer', 'singularity'];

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
  const name = basename(program);
  const kind = /apptainer|singularity/.test(name) ? 'apptainer' : /podman/.test(name) ? 'podman' : 'docker';
  return { program, kind };
}

/**
 * The container is removed when it ends. Docker prints its warnings after it has made a container and
 * before it starts it, so if nobody were left to read them, SIGPIPE would leave the container there for good.
 */
export function buildRunArgv({ program }: ContainerRuntime): string[] {
  const keepReadingStderr = 'exec "$@" 2> >(exec >&2; command -p cat || command -p cat >/dev/null)';
  return [findShell('bash') ?? 'bash', '--norc', '-p', '-c', keepReadingStderr, 'drover', program, 'run', '--rm'];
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
