/** The shells and runners behind one slot. A few are kept, so that runs which take turns need not start them anew. */
import { closeSync, existsSync, fstatSync, openSync, statSync } from 'node:fs';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { DroverError, errorCode, errorMessage } from '../model/errors.ts';
import { PILOT_VARIABLE } from '../model/pilot-variables.ts';
import type { FunctionSpec } from '../model/run.ts';
import { SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { withOpenFileLimit } from '../system/spawn.ts';
import type { WorkerEvent } from '../wire/messages.ts';
import type { ShellKind } from './commands/launch-strategy.ts';
import { type CommandShell, LocalShell } from './commands/shell.ts';
import type { Container } from './containers/container.ts';
import { ContainerShell } from './containers/container-shell.ts';
import type { WarmProcess, WarmProcessOptions } from './exec/warm-process.ts';
import { Runner } from './functions/runner.ts';
import type { Host } from './host.ts';
import type { ResourceEnv } from './resources/assigned-resources.ts';
import { reserveNodeThreads } from './resources/slot-limits.ts';
import type { Assignment, RunContext } from './run-context.ts';

/** The files of each runner, with the script first. The build puts them in. */
declare const RUNNER_SOURCES: Record<'node' | 'python', Record<string, string>>;

/** How long a release waits for a runner that is in a call of another run. */
const MAX_BUSY_WAIT_MS = SECOND_MS;
const WARM_PROCESS_MARK = 'DROVER_RESIDENT';
let started = 0;

const envKey = (variables: ResourceEnv | undefined): string => (variables ? JSON.stringify(variables) : '');

export class WarmProcesses {
  readonly #host: Host;
  readonly #slot: number;
  readonly #capacity: number;
  readonly #shells = new Map<string, CommandShell>();
  readonly #runners = new Map<string, Runner>();
  readonly #devices = new WeakMap<WarmProcess, string[]>();
  /** A descriptor of the slot's folder. */
  #folderFd: number | undefined;
  readonly #report: (event: WorkerEvent) => void;
  /** Set while runners are being ended. No runner is handed out meanwhile, since it may want the same files. */
  #ending: Promise<void> | undefined;

  /** `most` is how many shells and runners it may keep together. `tell` takes what the user should hear of an exit. */
  constructor(host: Host, slot: number, capacity: number, report: (event: WorkerEvent) => void) {
    this.#report = report;
    this.#capacity = capacity;
    this.#host = host;
    this.#slot = slot;
  }

  /** Tasks with files run in the slot's own folder, whose content is changed between them. */
  workdirFor({ spec, workdir, lacksWorkdir }: RunContext): string {
    if (lacksWorkdir) return this.#host.folder(`work/${this.#slot}`);
    return spec.staging ? this.#host.file(`slot-${this.#slot}`) : workdir;
  }

  /** A task may have removed the slot's folder, and with it the working folder of those that were started there. */
  renewFolder(): string {
    const folder = this.#host.folder(`slot-${this.#slot}`);
    const { ino } = statSync(folder);
    const isNew = this.#folderFd !== undefined && fstatSync(this.#folderFd).ino !== ino;
    if (isNew) for (const warm of [...this.#shells.values(), ...this.#runners.values()]) warm.alive = false;
    if (isNew && this.#folderFd !== undefined) closeSync(this.#folderFd);
    if (isNew || this.#folderFd === undefined) this.#folderFd = openSync(folder, 'r');
    return folder;
  }

  /** Closes the dead, and then all but `count` of the rest. Shells go first, since they are cheap to start again. */
  trim(count: number): void {
    const alive = [...this.#shells.values(), ...this.#runners.values()].filter((warm) => warm.alive);
    const spared = new Set<WarmProcess>(alive.toReversed().slice(0, count));
    for (const [key, shell] of this.#shells) {
      if (spared.has(shell)) continue;
      this.#shells.delete(key);
      shell.close();
      this.#host.untrackSession(shell.pid);
    }
    const unwanted = [...this.#runners.values()].filter((runner) => !spared.has(runner));
    if (unwanted.length > 0) void this.#endRunners((runner) => unwanted.includes(runner));
  }

  releaseGpu(device: string): Promise<void> {
    return this.#endRunners((runner) => this.#devices.get(runner)?.includes(device) ?? false);
  }

  /** The slot must be idle. */
  endRunners(): Promise<void> {
    return this.#endRunners(() => true);
  }

  /** Ends the runners that have served a run which is over, unless nothing is lost by keeping them warm. */
  releaseRunners(): Promise<void> {
    return this.#endRunners(async (runner) => {
      const ended = [...runner.servedRuns].filter(({ isOver }) => isOver);
      if (ended.length === 0) return false;
      const untilMs = nowMs() + MAX_BUSY_WAIT_MS;
      while (runner.listener && nowMs() < untilMs) await sleep(MAX_BUSY_WAIT_MS / 100);
      if (runner.listener) return false;
      for (const context of ended) runner.servedRuns.delete(context);
      const isOurs = ended.every(({ spec: { work } }) => work.kind === 'function' && work.runner !== 'other');
      return !runner.alive || !isOurs || runner.hasWorkAtExit();
    });
  }

  /** A promise only if it has to be started. */
  shell(
    assignment: Assignment,
    variables: ResourceEnv | undefined,
    kind: ShellKind,
    pipefail: boolean,
  ): CommandShell | Promise<CommandShell> {
    const { context } = assignment;
    const checkpointPrefix = context.checkpointPrefixFor(assignment);
    const program = this.#host.shells[kind] ?? kind;
    return this.#reuseOrStart(
      this.#shells,
      `${context.serial} ${kind} ${assignment.resources?.isCopy}${envKey(variables)}`,
      () =>
        this.#start(context, variables, program, (options) =>
          LocalShell.start({ ...options, kind, program, checkpointPrefix, pipefail }),
        ),
    );
  }

  containerShell(
    container: Container,
    assignment: Assignment,
    variables: ResourceEnv | undefined,
    pipefail: boolean,
  ): CommandShell | Promise<CommandShell> {
    const { context } = assignment;
    const { spec, addedEnv } = context;
    const keepsItsFolder = container.spec.kind === 'existing' && spec.workdirIsDefault;
    return this.#reuseOrStart(
      this.#shells,
      `${context.serial} contained ${assignment.resources?.isCopy}${envKey(variables)}`,
      () =>
        ContainerShell.start(container, {
          workdir: keepsItsFolder ? undefined : this.workdirFor(context),
          env: { ...addedEnv, ...variables, DROVER_SLOT: String(this.#slot) },
          checkpointPrefix: context.checkpointPrefixFor(assignment),
          pipefail,
        }),
    );
  }

  runner(context: RunContext, variables: ResourceEnv | undefined, spec: FunctionSpec): Runner | Promise<Runner> {
    if (this.#ending) return this.#ending.then(() => this.runner(context, variables, spec));
    const key = context.runnerKey + envKey(variables);
    const known = this.#runners.get(key);
    if (known?.needsReplacingFor(context.functionKey)) known.alive = false;
    const start = async (options: WarmProcessOptions): Promise<Runner> => {
      if (spec.runner === 'node') await reserveNodeThreads();
      // It serves many runs, so the name of each comes with its calls.
      if (spec.runner !== 'other') delete options.env.DROVER_RUN;
      const plain = { argv: this.#buildArgv(spec), env: options.env };
      // Node would only raise the limit again.
      const { argv, env } =
        spec.runner === 'node' ? plain : withOpenFileLimit(options.openFiles, plain, options.workdir);
      return Runner.start(argv, { ...options, env });
    };
    return this.#reuseOrStart(this.#runners, key, () => this.#start(context, variables, spec.program ?? 'Node', start));
  }

  /** Lets the chosen runners exit by themselves, after any that are already doing so. */
  #endRunners(isChosen: (runner: Runner) => boolean | Promise<boolean>): Promise<void> {
    const end = async ([key, runner]: [string, Runner]): Promise<void> => {
      const runs = [...runner.servedRuns].map(({ id }) => id);
      if (!(await isChosen(runner))) return;
      this.#runners.delete(key);
      const { words, wasForced } = await runner.end();
      this.#host.untrackSession(runner.pid);
      if (wasForced) this.#report({ kind: 'remark', about: 'cutOff' });
      if (words !== undefined) this.#report({ kind: 'runnerEnded', words, runs });
    };
    const endAll = async (): Promise<void> => {
      await this.#ending;
      await Promise.all([...this.#runners].map(end));
      if (this.#ending === ending) this.#ending = undefined;
    };
    const ending = endAll();
    return (this.#ending = ending);
  }

  #buildArgv({ runner, program }: FunctionSpec): string[] {
    if (runner === 'other') return [this.#host.shells.bash ?? 'bash', '--norc', '-c', program ?? ''];
    const [script = ''] = Object.entries(RUNNER_SOURCES[runner]).map(([name, text]) => this.#host.file(name, text));
    // With -u, what native code prints does not wait in C's buffer for a later call.
    return runner === 'node' ? [process.execPath, script] : [program ?? 'python3', '-u', '-B', script];
  }

  #reuseOrStart<Kind extends WarmProcess>(
    kept: Map<string, Kind>,
    key: string,
    start: () => Promise<Kind>,
  ): Kind | Promise<Kind> {
    const warm = kept.get(key);
    if (warm?.alive && kept.size === 1) return warm;
    if (warm?.alive && kept.delete(key)) {
      kept.set(key, warm);
      return warm;
    }
    this.trim(this.#capacity - 1);
    return (this.#ending?.then(start) ?? start()).then((fresh) => {
      kept.set(key, fresh);
      return fresh;
    });
  }

  async #start<Kind extends WarmProcess>(
    context: RunContext,
    variables: ResourceEnv | undefined,
    program: string,
    start: (options: WarmProcessOptions) => Promise<Kind>,
  ): Promise<Kind> {
    const { mark, scratch, openFiles } = this.#host;
    const workdir = this.workdirFor(context);
    if (!existsSync(workdir)) throw new DroverError('SITE', `the folder ${workdir} does not exist on ${hostname()}`);
    const number = String(++started);
    try {
      const marks = [`${PILOT_VARIABLE}=${mark}`, `${WARM_PROCESS_MARK}=${number}`];
      const warm = await start({
        workdir,
        scratch,
        openFiles,
        envMarks: marks,
        env: {
          ...context.env,
          ...variables,
          PWD: workdir,
          DROVER_SLOT: String(this.#slot),
          [WARM_PROCESS_MARK]: number,
        },
      });
      this.#host.trackSession(warm.pid);
      this.#devices.set(warm, variables?.CUDA_VISIBLE_DEVICES?.split(',') ?? []);
      return warm;
    } catch (error) {
      if (error instanceof DroverError) throw error;
      const why = errorCode(error) === 'ENOENT' ? 'there is no such program' : errorMessage(error);
      throw new DroverError('SITE', `cannot start ${program} in ${workdir} on ${hostname()}: ${why}`, { cause: error });
    }
  }
}
