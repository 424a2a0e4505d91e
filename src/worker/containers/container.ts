/** A container that a worker's commands run in: whether it is fit for tasks, and how a shell is started inside. */
import { type ChildProcess, type ChildProcessWithoutNullStreams, execFile } from 'node:child_process';
import { once } from 'node:events';
import { hostname } from 'node:os';
import { promisify } from 'node:util';
import { DroverError, errorMessage } from '../../model/errors.ts';
import { PILOT_VARIABLE } from '../../model/pilot-variables.ts';
import type { Container as ContainerSpec } from '../../model/run.ts';
import { SECOND_MS } from '../../model/units.ts';
import {
  buildMountArgs,
  buildRunArgv,
  type ContainerRuntime,
  findContainerRuntime,
} from '../../system/container-runtime.ts';
import { spawnDetached } from '../../system/spawn.ts';
import type { Host } from '../host.ts';

const RUNTIME_TIMEOUT_MS = 30 * SECOND_MS;
/** The container's first process ends with the worker's pipe. It waits as a shell, and so reaps what tasks leave. */
const INIT_SCRIPT = 'echo ready; exec 3<&0; cat <&3 >/dev/null & wait $!';
/** A URL, a file, or a source that is written without slashes. `docker:27` is an image on Docker Hub. */
const APPTAINER_IMAGE = /^\w+:\/\/|^[./]|\.sif$|^(?:docker-daemon|docker-archive|oci|oci-archive):/;

/** An engine that does not answer has said nothing of the container. */
export type ContainerState = 'running' | 'paused' | 'stopped' | 'unknown';

let started = 0;

export class Container {
  readonly spec: ContainerSpec;
  readonly #host: Host;
  readonly #runtime: ContainerRuntime;
  readonly #folders: string[];
  /** Its runtime's commands have no mark: they must outlive a worker that is killed, to tell the container so. */
  readonly #env = { ...process.env, [PILOT_VARIABLE]: undefined };
  #own: { name: string; init: ChildProcess; ready: Promise<void> } | undefined;
  #inspection: Promise<ContainerState> | undefined;

  constructor(host: Host, spec: ContainerSpec, folders: string[]) {
    const runtime = findContainerRuntime(spec.runtime, process.env);
    if (typeof runtime === 'string')
      throw new DroverError('SETUP', `cannot run containers on ${hostname()}: ${runtime}`);
    this.spec = spec;
    this.#host = host;
    this.#runtime = runtime;
    this.#folders = folders;
  }

  get label(): string {
    return `${this.spec.kind === 'image' ? 'the container of' : 'container'} ${this.spec.name}`;
  }

  /** Starts `words` inside, with stdio joined. If the container is Drover's own and is not running, that comes first. */
  async exec(words: string[]): Promise<ChildProcessWithoutNullStreams> {
    const { program, kind } = this.#runtime;
    const { name, args = [] } = this.spec;
    const isImage = this.spec.kind === 'image';
    if (kind === 'apptainer') {
      const image = APPTAINER_IMAGE.test(name) ? name : `docker://${name}`;
      const target = isImage
        ? [...buildMountArgs(this.#runtime, this.#folders), ...args, image]
        : [...args, `instance://${name}`];
      return this.#spawn([program, '--silent', 'exec', ...target, ...words]);
    }
    if (!isImage) return this.#spawn([program, 'exec', '-i', ...args, name, ...words]);
    const own = (this.#own ??= this.#start());
    await own.ready;
    return this.#spawn([program, 'exec', '-i', own.name, ...words]);
  }

  /** Those who ask at the same time share one look. */
  inspect(): Promise<ContainerState> {
    return (this.#inspection ??= this.#inspect().finally(() => {
      this.#inspection = undefined;
    }));
  }

  /** Drover's own container is removed. Another is started if it is entered again. */
  close(): void {
    const own = this.#own;
    this.#own = undefined;
    own?.init.stdin?.destroy();
    if (own)
      void this.#runRuntime('rm', '--force', own.name)
        .catch(() => {})
        .then(() => this.#host.removeCleanup(own.name));
  }

  async #spawn(argv: string[]): Promise<ChildProcessWithoutNullStreams> {
    const child = spawnDetached(argv, { env: this.#env, cwd: '/' });
    await once(child, 'spawn').catch((error: unknown) => {
      throw new DroverError('SETUP', `cannot start a shell in ${this.label} on ${hostname()}: ${errorMessage(error)}`);
    });
    return child;
  }

  async #inspect(): Promise<ContainerState> {
    const isImage = this.spec.kind === 'image';
    const name = isImage ? this.#own?.name : this.spec.name;
    if (this.#runtime.kind === 'apptainer') {
      return isImage
        ? 'running'
        : this.#runRuntime('exec', `instance://${name}`, 'true').then(
            () => 'running',
            () => 'stopped',
          );
    }
    if (name === undefined) return 'stopped';
    const status = await this.#runRuntime('container', 'inspect', '--format={{.State.Status}}', name).catch(
      (error: unknown) => (/no such (?:container|object)/i.test(errorMessage(error)) ? 'stopped' : 'unknown'),
    );
    return status === 'running' || status === 'paused' || status === 'unknown' ? status : 'stopped';
  }

  async #runRuntime(...args: string[]): Promise<string> {
    const { stdout } = await promisify(execFile)(this.#runtime.program, args, {
      env: this.#env,
      timeout: RUNTIME_TIMEOUT_MS,
    });
    return stdout.trim();
  }

  #start(): { name: string; init: ChildProcess; ready: Promise<void> } {
    const { program } = this.#runtime;
    const name = `${this.#host.mark.replace(/^(?!drover-)/, 'drover-')}-${++started}`;
    const options = [
      '-i',
      `--name=${name}`,
      ...buildMountArgs(this.#runtime, this.#folders),
      ...(this.spec.args ?? []),
    ];
    // One that is paused would not notice the end of its pipe.
    this.#host.addCleanup(name, [program, 'rm', '--force', name]);
    const init = spawnDetached(
      [...buildRunArgv(this.#runtime), ...options, '--entrypoint=sh', this.spec.name, '-c', INIT_SCRIPT],
      {
        env: this.#env,
        cwd: '/',
      },
    );
    let words = '';
    init.stderr.on('data', (bytes: Buffer) => {
      words = (words + bytes.toString()).slice(-1000);
    });
    const failed = once(init, 'close')
      .catch((error: unknown) => (words = errorMessage(error)))
      .then(() => {
        throw new DroverError('SETUP', `cannot start ${this.label} on ${hostname()}: ${words.trim()}`);
      });
    const ready = Promise.race([once(init.stdout, 'data'), failed]).then(() => {});
    failed.catch(() => this.#own?.init === init && this.close());
    return { name, init, ready };
  }
}
