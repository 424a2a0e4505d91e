/** Fetches and unpacks each archive of `--python-env` once, for all the slots and runs of a worker. */

import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, renameSync } from 'node:fs';
import { hostname } from 'node:os';
import { basename } from 'node:path';
import { printable } from '../../model/bytes.ts';
import { DroverError, errorMessage } from '../../model/errors.ts';
import type { PythonEnv } from '../../model/run.ts';
import { KIB, SECOND_MS } from '../../model/units.ts';
import { removeTree } from '../../system/files.ts';
import { spawnDetached } from '../../system/spawn.ts';
import type { FileRequest } from '../../wire/messages.ts';
import type { StagingServices } from '../files/attempt-files.ts';
import { downloadEntry } from '../files/file-cache.ts';
import type { Host } from '../host.ts';
import type { RunContext } from '../run-context.ts';

const SLOW_MS = 15 * SECOND_MS;
const MAX_DETAIL_LENGTH = KIB;

/** The script runs in the new folder, and `$0` is the archive. Python must start even if there is nothing to relocate. */
const UNPACK = `
tar -x -o -f "$0" || exit
[ -e bin/python ] && [ -e bin/activate ] || { echo 'it has no bin/python and bin/activate' >&2; exit 1; }
if [ -e bin/conda-unpack ]; then exec bin/python -E -s bin/conda-unpack; else exec bin/python -E -s -c ''; fi`;

const folderOf = (host: Host, hash: string): string => host.file(`python-${hash.slice(0, 16)}`);

/** Activation puts the environment's programs first on the PATH, and sets the variables that its packages need. */
export function buildActivatedPython(host: Host, { hash }: PythonEnv): string[] {
  const script = '. "$0/bin/activate" >/dev/null; exec "$0/bin/python" "$@"';
  return [host.shells.bash ?? 'bash', '--norc', '-c', script, folderOf(host, hash)];
}

type Services = Pick<StagingServices, 'fileCache' | 'fileRequests' | 'outbox'>;

interface Unpacking {
  done: Promise<void>;
  isDone: boolean;
  /** The first of these runs is the one for which the archive is fetched. */
  users: Set<RunContext>;
}

export class PythonEnvs {
  readonly #host: Host;
  readonly #services: Services;
  /** The keys are hashes, with the most recently used last. */
  readonly #unpackings = new Map<string, Unpacking>();

  constructor(host: Host, services: Services) {
    this.#host = host;
    this.#services = services;
  }

  /** Resolves once the environment can be used. Any failure is one of the run's setup. */
  async prepare(context: RunContext, env: PythonEnv): Promise<void> {
    const unpacking = this.#unpackings.get(env.hash) ?? this.#begin(context, env);
    this.#unpackings.delete(env.hash);
    this.#unpackings.set(env.hash, unpacking);
    const [first] = unpacking.users.add(context);
    if (unpacking.isDone) for (const user of unpacking.users) if (user.isOver) unpacking.users.delete(user);
    try {
      await unpacking.done;
    } catch (error) {
      // The fetch may have failed only because the other run ended.
      if (first === context) throw error;
      await this.prepare(context, env);
    }
  }

  #begin(context: RunContext, env: PythonEnv): Unpacking {
    const folder = folderOf(this.#host, env.hash);
    const slow = setTimeout(
      () => this.#services.outbox.add({ kind: 'warning', code: 'slowPythonEnv', run: context.id }),
      SLOW_MS,
    );
    const done = this.#removeUnused()
      .then(() => this.#unpack(context, env, folder))
      .then(() => {
        unpacking.isDone = true;
      })
      .catch(async (cause: unknown) => {
        await removeTree(folder);
        this.#unpackings.delete(env.hash);
        throw explainFailure(env, cause);
      })
      .finally(() => clearTimeout(slow));
    const unpacking: Unpacking = { done, isDone: false, users: new Set() };
    return unpacking;
  }

  /** Of the environments that no run uses, only the latest is kept when another comes. */
  async #removeUnused(): Promise<void> {
    const unused = [...this.#unpackings].filter(
      ([, { isDone, users }]) => isDone && [...users].every(({ isOver }) => isOver),
    );
    const removals = unused.slice(0, -1).map(([hash]) => {
      this.#unpackings.delete(hash);
      const folder = folderOf(this.#host, hash);
      // The name is freed at once, in case the same archive comes again.
      const aside = `${folder}.${randomUUID()}`;
      if (existsSync(folder)) renameSync(folder, aside);
      return removeTree(aside);
    });
    await Promise.all(removals);
  }

  async #unpack({ id: run }: RunContext, { source, size, hash }: PythonEnv, folder: string): Promise<void> {
    const { fileCache, fileRequests } = this.#services;
    const request: Omit<FileRequest, 'part'> = { run, attemptId: 0, fileSet: 'pythonEnv' };
    const read = (offset: number): Promise<Uint8Array> =>
      fileRequests.request({ ...request, part: { index: 0, offset } });
    const archive = await fileCache.acquire(hash, size, (path) =>
      downloadEntry(path, { path: source, mode: 0o600, size, hash }, read),
    );
    try {
      const cwd = this.#host.folder(basename(folder));
      const child = spawnDetached(['/bin/sh', '-c', UNPACK, archive.path], { cwd });
      let detail = '';
      for (const stream of [child.stdout, child.stderr])
        stream.setEncoding('utf8').on('data', (text: string) => (detail = (detail + text).slice(-MAX_DETAIL_LENGTH)));
      const [status, signal] = await once(child, 'close');
      if (status !== 0) throw new DroverError('SETUP', `it ended with ${signal ?? `status ${status}`}`, { detail });
    } finally {
      fileCache.drop(hash);
      fileCache.release(archive);
    }
  }
}

function explainFailure({ source }: PythonEnv, cause: unknown): DroverError {
  const what = `cannot unpack the Python environment ${printable(source, 300)} on ${hostname()}`;
  const detail = cause instanceof DroverError ? cause.detail : undefined;
  if (!detail) return new DroverError('SETUP', `${what}: ${errorMessage(cause)}`, { cause });
  const hint = "It must be a tar archive from conda pack, for that host's platform, and fit in its temporary folder.";
  return new DroverError('SETUP', what, { detail, hint });
}
