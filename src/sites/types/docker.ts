/**
 * Pilots that are containers. If the image has bash and Node, the worker runs inside, as it would over SSH. With any
 * other image it stays outside, and keeps a container for its commands.
 */
import { usageError } from '../../model/errors.ts';
import type { Container } from '../../model/run.ts';
import type { SiteSpec } from '../../model/site.ts';
import { MINUTE_MS } from '../../model/units.ts';
import {
  buildMountArgs,
  buildRunArgv,
  type ContainerRuntime,
  findContainerRuntime,
} from '../../system/container-runtime.ts';
import { CHILD_PROCESSES, ChildDriver, type ChildHooks } from '../child-driver.ts';
import { runCommand, wordsOfReply } from '../command.ts';
import { type SiteContext, uniqueName } from '../driver.ts';
import type { SiteType } from '../site-type.ts';

/** The image may have to be fetched. */
const PROBE_TIMEOUT_MS = 30 * MINUTE_MS;

export const docker: SiteType = {
  capabilities: { ...CHILD_PROCESSES, workerDelivery: 'streamed' },

  argument: {
    option: 'image',
    placeholder: 'IMAGE',
    example: '"NAME"',
    parse: (image) => (/^[^-].*$/.test(image) ? { image } : undefined),
  },

  usesOption: (option) => option === 'submitArgs',
  commands: () => ['docker'],
  checkCommands: (spec) => void runtimeFor(spec),

  createDriver(context) {
    // A former site's pilots must be seen out even on a host that has no runtime.
    const hasRuntime = typeof findContainerRuntime(undefined, process.env) !== 'string';
    return new ChildDriver(context, hasRuntime ? containerHooks(context) : {});
  },
};

function containerHooks(context: SiteContext): ChildHooks {
  const containers = new Docker(context.spec);
  return {
    async prepare({ pilots: [id = ''] }) {
      const isInside = await containers.holdsWorker();
      if (typeof isInside === 'string') return isInside;
      if (isInside) return { command: containers.start(uniqueName(context, id), context.folder) };
      if (context.spec.setup === undefined) return { container: containers.container };
      return '--setup needs bash and Node in the image. Without them it would run outside the container.';
    },
    cleanUp: (pilots) => containers.remove(pilots.map((id) => uniqueName(context, id))),
  };
}

function runtimeFor({ name }: SiteSpec): ContainerRuntime {
  const runtime = findContainerRuntime(undefined, process.env);
  if (typeof runtime !== 'string' && runtime.kind !== 'apptainer') return runtime;
  throw usageError(
    `${name} needs docker or podman, which is not on the PATH`,
    'With Apptainer, use --container IMAGE.',
  );
}

class Docker {
  readonly #spec: SiteSpec;
  readonly #runtime: ContainerRuntime;
  #holdsWorker: boolean | undefined;

  constructor(spec: SiteSpec) {
    this.#spec = spec;
    this.#runtime = runtimeFor(spec);
  }

  get container(): Container {
    return { kind: 'image', name: this.#spec.image ?? '', runtime: this.#runtime.program, args: this.#spec.submitArgs };
  }

  /** Whether the worker can run inside, or else why no container starts. */
  async holdsWorker(): Promise<boolean | string> {
    if (this.#holdsWorker !== undefined) return this.#holdsWorker;
    const { node = 'node', sendNode, setup } = this.#spec;
    const hasNode = sendNode || setup !== undefined ? ':' : 'command -v "$0"';
    const argv = [...this.#run([]), `if command -v bash && ${hasNode}; then echo inside; fi`, node];
    const reply = await runCommand(argv, { cwd: '/', env: process.env, timeoutMs: PROBE_TIMEOUT_MS });
    return reply.status === 0 ? (this.#holdsWorker = reply.stdout.endsWith('inside\n')) : wordsOfReply(reply);
  }

  /** The words after it are run under a shell, which reaps what tasks leave. */
  start(name: string, folder: string): string[] {
    return [...this.#run(['-i', `--name=${name}`, ...buildMountArgs(this.#runtime, [folder])]), '"$@"; exit', 'sh'];
  }

  async remove(names: string[]): Promise<void> {
    await runCommand([this.#runtime.program, 'rm', '--force', ...names], {
      cwd: '/',
      env: process.env,
      timeoutMs: MINUTE_MS,
    });
  }

  #run(options: string[]): string[] {
    const { image = '', submitArgs = [] } = this.#spec;
    return [...buildRunArgv(this.#runtime), ...options, ...submitArgs, '--entrypoint=sh', image, '-c'];
  }
}
