/** A place for one task at a time. */
import { mkdirSync, opendirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { type AttemptId, emptyOutcome, type Outcome } from '../model/attempt.ts';
import { bytesFromText, printable } from '../model/bytes.ts';
import { DroverError, errorMessage, inputError } from '../model/errors.ts';
import { shellWord } from '../model/quote.ts';
import type { ExecutionSpec } from '../model/run.ts';
import { isMadeForTask, taskFolderOf } from '../model/task-folder.ts';
import { buildSteps, parseTaskLine, parseTaskTimeout } from '../model/tasks.ts';
import { render } from '../model/template.ts';
import { nowMs } from '../system/clock.ts';
import { removeTree } from '../system/files.ts';
import type { WorkerEvent } from '../wire/messages.ts';
import { CommandAttempt, type CommandPlan } from './commands/command-attempt.ts';
import { planContainerLaunch } from './commands/launch-strategy.ts';
import type { CommandShell, ShellStatus } from './commands/shell.ts';
import type { ContainerSupervisor, ContainerSupervisors } from './containers/supervisor.ts';
import { SIGNAL_LAG_MS, type WarmProcess } from './exec/warm-process.ts';
import { AttemptFiles, type StagingServices } from './files/attempt-files.ts';
import { CallBatch } from './functions/call-batch.ts';
import { codeFileName } from './functions/code-cache.ts';
import type { Host } from './host.ts';
import type { Outbox } from './link/outbox.ts';
import {
  clearSubstituteWorkdir,
  diagnoseAttempt,
  diagnoseError,
  diagnosePressure,
  type MachineFault,
  needsDiagnosis,
  waitOutShortage,
} from './machine-faults.ts';
import type { ResourceEnv } from './resources/assigned-resources.ts';
import type { Throttle } from './resources/throttle.ts';
import type { Assignment, RunContext } from './run-context.ts';
import { WarmProcesses } from './warm-processes.ts';

type EndedEvent = Extract<WorkerEvent, { kind: 'ended' }>;
type Work<Kind> = Extract<ExecutionSpec['work'], { kind: Kind }>;

interface SlotServices extends StagingServices {
  containers: ContainerSupervisors;
  throttle: Throttle;
  warmProcessesPerSlot: number;
}

function ensureFolder(folder: string, mayMake: boolean): void {
  try {
    if (mayMake) mkdirSync(bytesFromText(folder), { recursive: true });
    else opendirSync(bytesFromText(folder)).closeSync();
  } catch (error) {
    throw inputError(`cannot work in ${printable(folder, 300)}: ${errorMessage(error)}`);
  }
}

export class Slot {
  readonly number: number;
  readonly #host: Host;
  readonly #outbox: Outbox;
  readonly #services: SlotServices;
  readonly #processes: WarmProcesses;
  readonly #putBack: (tasks: Assignment[]) => void;
  #tasks: Assignment[] = [];
  #variables: ResourceEnv | undefined;
  #currentProcess: WarmProcess | undefined;
  #activity: CommandAttempt | CallBatch | undefined;
  #withdrawn = false;
  /** The attempt whose files it is seeing to. */
  #staged: { attemptId: AttemptId; ended?: EndedEvent } | undefined;
  #giveUpWaiting: (() => void) | undefined;
  /** The end of an attempt, until it is known whether the machine has spoilt it. */
  #undiagnosed: EndedEvent | undefined;
  #widthAtStart = 0;
  /** Its last attempt met a shortage. */
  #metShortage = false;

  /** `putBack` takes tasks that the slot was given and has not started. */
  constructor(number: number, host: Host, services: SlotServices, putBack: (tasks: Assignment[]) => void) {
    const { outbox } = services;
    this.#services = services;
    this.number = number;
    this.#host = host;
    this.#outbox = outbox;
    this.#processes = new WarmProcesses(host, number, services.warmProcessesPerSlot, (event) => outbox.add(event));
    this.#putBack = (tasks) => {
      if (tasks.length === 0) return;
      if (this.#withdrawn) outbox.add({ kind: 'returned', attemptIds: tasks.map(({ attemptId }) => attemptId) });
      else putBack(tasks);
    };
  }

  get attemptIds(): AttemptId[] {
    const attempt = this.#staged ?? this.#undiagnosed;
    return attempt ? [attempt.attemptId] : this.#tasks.map(({ attemptId }) => attemptId);
  }

  /**
   * Executes one command, or calls of one function, once `ready` has resolved, and reports. True if the machine ran
   * short of something.
   */
  async run(tasks: Assignment[], variables: ResourceEnv | undefined, ready?: Promise<unknown>): Promise<boolean> {
    const [first] = tasks;
    if (!first) return false;
    const { spec, stagesCheckpoints } = first.context;
    this.#tasks = tasks;
    this.#variables = variables;
    this.#withdrawn = this.#metShortage = false;
    this.#widthAtStart = this.#services.throttle.width;
    try {
      if (ready) await ready;
      await (spec.staging || stagesCheckpoints ? this.#performWithFiles(first) : this.#perform(first));
      if (this.#undiagnosed) this.#outbox.add(await this.#diagnose(first.context, this.#undiagnosed));
    } catch (error) {
      if (error instanceof DroverError && error.code === 'INPUT') {
        const outcome = emptyOutcome(error.message, false);
        this.#outbox.add({
          kind: 'ended',
          attemptId: first.attemptId,
          slot: this.number,
          startedAtMs: nowMs(),
          outcome,
        });
      } else {
        const fault = diagnoseError(error, this.#host.scratch);
        if (!fault) throw error;
        this.#blameMachine(first.context, fault);
        this.#putBack(tasks);
      }
    } finally {
      this.#activity = this.#undiagnosed = undefined;
      this.#tasks = [];
    }
    if (this.#metShortage) await waitOutShortage(() => this.#withdrawn);
    return this.#metShortage;
  }

  /** Ends its shells and runners, whose processes and descriptors other slots need. */
  closeWarmProcesses(): void {
    this.#processes.trim(0);
  }

  interrupt(reason: string, graceMs?: number, stopSignal?: NodeJS.Signals): void {
    this.#withdrawn = true;
    this.#giveUpWaiting?.();
    this.#activity?.stop(reason, true, graceMs, stopSignal);
  }

  releaseGpu(device: string): Promise<void> {
    return this.#processes.releaseGpu(device);
  }

  endRunners(): Promise<void> {
    return this.#processes.endRunners();
  }

  releaseRunners(): Promise<void> {
    return this.#processes.releaseRunners();
  }

  /** Reads on, after the outbox was full. */
  resumeOutput(): void {
    this.#currentProcess?.stdout.resume();
    this.#currentProcess?.stderr.resume();
  }

  #perform(assignment: Assignment): Promise<void> {
    const { work } = assignment.context.spec;
    return work.kind === 'command' ? this.#runCommand(assignment, work) : this.#runCalls(assignment, work);
  }

  async #performWithFiles(assignment: Assignment): Promise<void> {
    const { context, attemptId, task } = assignment;
    const attemptFiles = new AttemptFiles(this.#services, assignment, {
      folder: context.spec.staging ? this.#processes.renewFolder() : undefined,
      checkpoint:
        context.stagesCheckpoints && !assignment.resources?.isCopy ? context.checkpointPrefix + task : undefined,
    });
    try {
      await new Promise<void>((resolve, reject) => {
        this.#staged = { attemptId };
        this.#giveUpWaiting = resolve;
        attemptFiles.stageIn().then(resolve, reject);
      });
      if (this.#withdrawn) return this.#putBack([assignment]);
      await this.#perform(assignment);
      if (!this.#staged?.ended) return;
      const ended = await this.#diagnose(context, this.#staged.ended);
      const { outcome, files } = await attemptFiles.stageOut(ended.outcome);
      if (!context.spec.staging && files.length === 0) return this.#outbox.add({ ...ended, outcome });
      this.#outbox.add({
        ...ended,
        outcome,
        files: files.map((entry) => ({ ...entry, path: JSON.stringify(entry.path) })),
      });
    } finally {
      this.#staged = undefined;
      this.#tasks = [];
      await attemptFiles.clear();
    }
  }

  #report(context: RunContext, ended: EndedEvent): void {
    if (this.#staged) this.#staged.ended = ended;
    else if (context.lacksWorkdir || needsDiagnosis(ended.outcome, () => this.#recentStderr(ended.outcome)))
      this.#undiagnosed = ended;
    else this.#outbox.add(ended);
  }

  #recentStderr({ stderrTail }: Outcome): string {
    return this.#activity instanceof CommandAttempt ? this.#activity.recentStderr : Buffer.from(stderrTail).toString();
  }

  /** An attempt that the machine has spoilt counts as interrupted, which costs the task nothing. */
  async #diagnose(context: RunContext, ended: EndedEvent): Promise<EndedEvent> {
    const { outcome } = ended;
    const workdir = this.#processes.workdirFor(context);
    let fault = context.lacksWorkdir ? await clearSubstituteWorkdir(outcome, workdir, context.spec.workdir) : undefined;
    if (needsDiagnosis(outcome, () => this.#recentStderr(outcome))) {
      const folder = context.spec.staging ? workdir : undefined;
      fault ??= await diagnoseAttempt(outcome, this.#recentStderr(outcome), this.#host.scratch, folder);
      if (outcome.error !== null) fault ??= diagnosePressure(outcome, ended.startedAtMs);
    }
    if (!fault || !this.#blameMachine(context, fault)) return ended;
    const [error = ''] = fault.message.split('\n');
    return {
      ...ended,
      outcome: { ...outcome, interrupted: true, suspended: false, error, failureCode: null, result: null },
    };
  }

  /** The worker runs fewer tasks at once if that may help, and otherwise gives up the run. False if it does neither. */
  #blameMachine(context: RunContext, { message, shortage, isTransient = false, isUnproven }: MachineFault): boolean {
    this.#metShortage =
      shortage !== undefined && this.#services.throttle.onShortage(this.#widthAtStart, shortage, isTransient);
    if (this.#metShortage) this.closeWarmProcesses();
    if (this.#metShortage || isUnproven) return this.#metShortage;
    context.hasFailedSetup = true;
    this.#outbox.add({ kind: 'setupFailed', run: context.id, message, thrown: null });
    return true;
  }

  /** The folder that `--workdir` gives this task alone, if it has placeholders. */
  #prepareTaskFolder({ task, input, context: { spec } }: Assignment): string | undefined {
    const { workdir, ownWorkdir, container } = spec;
    if (!ownWorkdir) return undefined;
    const folder = taskFolderOf('--workdir', workdir, ownWorkdir, { input, task, slot: this.number });
    // A container that was already running has folders of its own, which the worker cannot see.
    if (container?.kind !== 'existing') ensureFolder(folder, isMadeForTask(ownWorkdir));
    return folder;
  }

  #buildPlan(assignment: Assignment, work: Work<'command'>, isContained: boolean): CommandPlan {
    const { task, input, context } = assignment;
    const { template, pipefail = true, background = 'fail' } = work;
    const line = template.shape.tasks ? parseTaskLine(input) : undefined;
    const workdir = this.#processes.workdirFor(context);
    const under = context.spec.staging?.isAside ? workdir : undefined;
    const own = this.#prepareTaskFolder(assignment);
    const aside = under ? `cd ${shellWord(context.spec.workdir)} 2>/dev/null; ` : '';
    const prefix = own === undefined ? aside : `cd ${shellWord(own)} || exit; `;
    const steps = line
      ? buildSteps(line)
      : [{ id: null, text: render(template, { input, task, slot: this.number, columnFolder: under }) }];
    return {
      launches: steps.map(({ text }) =>
        isContained
          ? planContainerLaunch(text, prefix)
          : context.launchPlanner.plan(text, workdir, prefix, steps.length > 1),
      ),
      stepIds: line?.steps && steps.map(({ id }) => id),
      timeoutMs: (line && parseTaskTimeout(line)) ?? context.spec.timeoutMs,
      pipefail,
      background,
    };
  }

  async #runCommand(assignment: Assignment, work: Work<'command'>): Promise<void> {
    const { attemptId, context } = assignment;
    const container = context.spec.container ?? this.#host.container;
    const supervisor = container && (context.supervisor ??= this.#services.containers.acquire(context, container));
    const plan = this.#buildPlan(assignment, work, supervisor !== undefined);
    const ready = supervisor
      ? this.#containerShell(supervisor, assignment, plan.pipefail)
      : this.#processes.shell(assignment, this.#variables, plan.launches[0]?.shell ?? 'bash', plan.pipefail);
    const shell = ready instanceof Promise ? await ready : ready;
    this.#withdrawn ||= !shell;
    if (!shell || this.#withdrawn) return this.#putBack([assignment]);
    this.#currentProcess = shell;
    const stop = (reason: string): void => attempt.stop(reason, true, 0);
    // A container that is stopping kills its tasks, and a moment later their shells.
    const checkContainer = async ({ status }: ShellStatus): Promise<void> => {
      if (status !== null && status <= 128) return;
      const outage =
        (await supervisor?.check(status === null)) ??
        (status === null ? await sleep(SIGNAL_LAG_MS).then(() => supervisor?.check()) : undefined);
      if (outage !== undefined) stop(outage);
    };
    const attempt = (this.#activity = new CommandAttempt(
      shell,
      this.#outbox,
      assignment,
      supervisor && checkContainer,
    ));
    const running = attempt.run(plan, this.number);
    const outcome = await (supervisor ? supervisor.supervise(running, stop) : running);
    if (!outcome.interrupted) supervisor?.noteEnded();
    if (assignment.resources?.isCopy) {
      outcome.checkpointed = false;
      await removeTree(shell.checkpointPrefix + assignment.task);
    }
    this.#report(context, { kind: 'ended', attemptId, slot: this.number, startedAtMs: attempt.startedAtMs, outcome });
  }

  /** Undefined while the container is unfit. */
  async #containerShell(
    supervisor: ContainerSupervisor,
    assignment: Assignment,
    pipefail: boolean,
  ): Promise<CommandShell | undefined> {
    if (supervisor.outage !== undefined) return undefined;
    try {
      const starting = this.#processes.containerShell(supervisor.container, assignment, this.#variables, pipefail);
      // Fetching an image may take long, and the worker must be able to leave meanwhile.
      const shell = await new Promise<CommandShell | undefined>((resolve, reject) => {
        this.#giveUpWaiting = () => resolve(undefined);
        Promise.resolve(starting).then(resolve, reject);
      });
      supervisor.hasRunShell ||= shell !== undefined;
      return shell;
    } catch (error) {
      const isOutage = supervisor.hasRunShell || (await supervisor.container.inspect()) === 'paused';
      if (isOutage && (await supervisor.check(true)) !== undefined) return undefined;
      throw error;
    }
  }

  async #runCalls(assignment: Assignment, work: Work<'function'>): Promise<void> {
    const { context } = assignment;
    const ownFolder = this.#prepareTaskFolder(assignment);
    const image = this.#host.container?.name;
    if (image !== undefined)
      throw new DroverError('SETUP', `functions need bash and Node in the image, which ${image} lacks`);
    const runner = await this.#processes.runner(context, this.#variables, work);
    if (this.#withdrawn) return this.#putBack(this.#tasks);
    const options = {
      runner,
      outbox: this.#outbox,
      slot: this.number,
      context,
      work,
      codePath: work.code === null ? undefined : this.#host.file(codeFileName(work.code)),
      folder: this.#processes.workdirFor(context),
      ownFolder,
      report: (ended: EndedEvent) => this.#report(context, ended),
      putBack: this.#putBack,
    };
    this.#currentProcess = runner;
    await (this.#activity = new CallBatch(options, this.#tasks)).run();
  }
}
