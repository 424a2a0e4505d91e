/** Starts, inspects and removes a container that a worker's commands run in. */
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
/** Apptainer's image is a URL, a file, or a source that is written without slashes. `docker:27` is on Docker Hub. */
const APPTAINER_IMAGE = /^\w+:\/\/|^[./]|\.sif$|^(?:docker-daemon|docker-archive|oci|oci-archive):/;

/** The state is unknown if the runtime does not answer. */
export type ContainerState = 'running' | 'paused' | 'stopped' | 'unknown';

let startedCount = 0;

export class Container {
  readonly spec: ContainerSpec;
  readonly #host: Host;
  readonly #runtime: ContainerRuntime;
  readonly #folders: string[];
  /** The runtime's commands have no pilot mark, since they must outlive a worker that is killed to tell the container so. */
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

  /** Starts `argv` inside. A container of Drover's own is started first, if it is not running. */
  async exec(argv: string[]): Promise<ChildProcessWithoutNullStreams> {
    const { program, kind } = this.#runtime;
    const { name, args = [] } = this.spec;
    const isImage = this.spec.kind === 'image';
    if (kind === 'apptainer') {
      const image = APPTAINER_IMAGE.test(name) ? name : `docker://${name}`;
      const target = isImage
        ? [...buildMountArgs(this.#runtime, this.#folders), ...args, image]
        : [...args, `instance://${name}`];
      return this.#spawn([program, '--silent', 'exec', ...target, ...argv]);
    }
    if (!isImage) return this.#spawn([program, 'exec', '-i', ...args, name, ...argv]);
    this.#own ??= this.#start();
    const own = this.#own;
    await own.ready;
    return this.#spawn([program, 'exec', '-i', own.name, ...argv]);
  }

  /** Concurrent callers share one inspection. */
  inspect(): Promise<ContainerState> {
    this.#inspection ??= this.#inspect().finally(() => {
      this.#inspection = undefined;
    });
    return this.#inspection;
  }

  /** Removes a container of Drover's own. The next `exec` starts another. */
  close(): void {
    if (!this.#own) return;
    const { name, init } = this.#own;
    this.#own = undefined;
    init.stdin?.destroy();
    void Promise.allSettled([this.#runRuntime('rm', '--force', name)]).then(() => this.#host.removeCleanup(name));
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
      if (isImage) return 'running';
      const [probe] = await Promise.allSettled([this.#runRuntime('exec', `instance://${name}`, 'true')]);
      return probe.status === 'fulfilled' ? 'running' : 'stopped';
    }
    if (name === undefined) return 'stopped';
    const status = await this.#runRuntime('container', 'inspect', '--format={{.State.Status}}', name).catch(
      (error: unknown) => (/no such (?:container|object)/i.test(errorMessage(error)) ? 'stopped' : 'unknown'),
    );
    return status === 'running' || status === 'paused' || status === 'unknown' ? status : 'stopped';
  }

  async #runRuntime(...args: string[]): Promise<string> {
    const options = { env: this.#env, timeout: RUNTIME_TIMEOUT_MS };
    const { stdout } = await promisify(execFile)(this.#runtime.program, args, options);
    return stdout.trim();
  }

  #start(): { name: string; init: ChildProcess; ready: Promise<void> } {
    const { name: image, args = [] } = this.spec;
    startedCount++;
    const name = `${this.#host.mark.replace(/^(?!drover-)/, 'drover-')}-${startedCount}`;
    const options = ['-i', `--name=${name}`, ...buildMountArgs(this.#runtime, this.#folders), ...args];
    // A paused container would not notice the end of its pipe.
    this.#host.addCleanup(name, [this.#runtime.program, 'rm', '--force', name]);
    const argv = [...buildRunArgv(this.#runtime), ...options, '--entrypoint=sh', image, '-c', INIT_SCRIPT];
    const init = spawnDetached(argv, { env: this.#env, cwd: '/' });
    let stderr = '';
    init.stderr.on('data', (bytes: Buffer) => {
      stderr = (stderr + bytes.toString()).slice(-1000);
    });
    const failed = once(init, 'close')
      .then(() => stderr, errorMessage)
      .then((why) => {
        if (this.#own?.init === init) this.close();
        throw new DroverError('SETUP', `cannot start ${this.label} on ${hostname()}: ${why.trim()}`);
      });
    const ready = Promise.race([once(init.stdout, 'data'), failed]).then(() => {});
    return { name, init, ready };
  }
}
