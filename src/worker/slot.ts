/** A place for one task at a time. */
import { mkdirSync, opendirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { type AttemptId, emptyOutcome, type Outcome } from '../model/attempt.ts';
import { bytesFromText, printable } from '../model/bytes.ts';
import { DroverError, inputError, messageOf } from '../model/errors.ts';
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

type Ending = Extract<WorkerEvent, { kind: 'ended' }>;
type Work<Kind> = Extract<ExecutionSpec['work'], { kind: Kind }>;

interface SlotDepot extends StagingServices {
  containers: ContainerSupervisors;
  throttle: Throttle;
  residentsPerSlot: number;
}

function provideFolder(folder: string, mayMake: boolean): void {
  try {
    if (mayMake) mkdirSync(bytesFromText(folder), { recursive: true });
    else opendirSync(bytesFromText(folder)).closeSync();
  } catch (error) {
    throw inputError(`cannot work in ${printable(folder, 300)}: ${messageOf(error)}`);
  }
}

export class Slot {
  readonly number: number;
  readonly #host: Host;
  readonly #outbox: Outbox;
  readonly #depot: SlotDepot;
  readonly #residents: WarmProcesses;
  readonly #putBack: (tasks: Assignment[]) => void;
  #tasks: Assignment[] = [];
  #variables: ResourceEnv | undefined;
  #resident: WarmProcess | undefined;
  #activity: CommandAttempt | CallBatch | undefined;
  #withdrawn = false;
  /** The attempt whose files it is seeing to. */
  #staged: { attemptId: AttemptId; ending?: Ending } | undefined;
  #giveUpWaiting: (() => void) | undefined;
  /** The end of an attempt, until it is known whether the machine has spoilt it. */
  #suspect: Ending | undefined;
  #widthAtStart = 0;
  /** Its last attempt met a shortage. */
  #isShort = false;

  /** `putBack` takes tasks that the slot was given and has not started. */
  constructor(number: number, host: Host, depot: SlotDepot, putBack: (tasks: Assignment[]) => void) {
    const { outbox } = depot;
    this.#depot = depot;
    this.number = number;
    this.#host = host;
    this.#outbox = outbox;
    this.#residents = new WarmProcesses(host, number, depot.residentsPerSlot, (news) => outbox.add(news));
    this.#putBack = (tasks) => {
      if (tasks.length === 0) return;
      if (this.#withdrawn) outbox.add({ kind: 'returned', attemptIds: tasks.map(({ attemptId }) => attemptId) });
      else putBack(tasks);
    };
  }

  get attemptIds(): AttemptId[] {
    const attempt = this.#staged ?? this.#suspect;
    return attempt ? [attempt.attemptId] : this.#tasks.map(({ attemptId }) => attemptId);
  }

  /**
   * Executes one command, or calls of one function, once `ready` has resolved, and reports. True if the machine ran
   * short of something.
   */
  async run(tasks: Assignment[], variables: ResourceEnv | undefined, ready?: Promise<unknown>): Promise<boolean> {
    const [first] = tasks;
    if (!first) return false;
    const { spec, stagesCheckpoints: shipsCheckpoints } = first.context;
    this.#tasks = tasks;
    this.#variables = variables;
    this.#withdrawn = this.#isShort = false;
    this.#widthAtStart = this.#depot.throttle.width;
    try {
      if (ready) await ready;
      await (spec.staging || shipsCheckpoints ? this.#withFiles(first) : this.#perform(first));
      if (this.#suspect) this.#outbox.add(await this.#judge(first.context, this.#suspect));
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
      this.#activity = this.#suspect = undefined;
      this.#tasks = [];
    }
    if (this.#isShort) await waitOutShortage(() => this.#withdrawn);
    return this.#isShort;
  }

  /** Ends its shells and runners, whose processes and descriptors other slots need. */
  closeWarmProcesses(): void {
    this.#residents.trim(0);
  }

  interrupt(reason: string, graceMs?: number, ask?: NodeJS.Signals): void {
    this.#withdrawn = true;
    this.#giveUpWaiting?.();
    this.#activity?.stop(reason, true, graceMs, ask);
  }

  releaseGpu(device: string): Promise<void> {
    return this.#residents.releaseGpu(device);
  }

  endRunners(): Promise<void> {
    return this.#residents.endRunners();
  }

  releaseRunners(): Promise<void> {
    return this.#residents.releaseRunners();
  }

  /** Reads on, after the outbox was full. */
  resumeOutput(): void {
    this.#resident?.stdout.resume();
    this.#resident?.stderr.resume();
  }

  #perform(held: Assignment): Promise<void> {
    const { work } = held.context.spec;
    return work.kind === 'command' ? this.#execute(held, work) : this.#call(held, work);
  }

  async #withFiles(held: Assignment): Promise<void> {
    const { context, attemptId, task } = held;
    const stage = new AttemptFiles(this.#depot, held, {
      folder: context.spec.staging ? this.#residents.renewFolder() : undefined,
      checkpoint: context.stagesCheckpoints && !held.resources?.isCopy ? context.checkpointPrefix + task : undefined,
    });
    try {
      await new Promise<void>((resolve, reject) => {
        this.#staged = { attemptId };
        this.#giveUpWaiting = resolve;
        stage.stageIn().then(resolve, reject);
      });
      if (this.#withdrawn) return this.#putBack([held]);
      await this.#perform(held);
      if (!this.#staged?.ending) return;
      const ending = await this.#judge(context, this.#staged.ending);
      const { outcome, files } = await stage.stageOut(ending.outcome);
      if (!context.spec.staging && files.length === 0) return this.#outbox.add({ ...ending, outcome });
      this.#outbox.add({
        ...ending,
        outcome,
        files: files.map((entry) => ({ ...entry, path: JSON.stringify(entry.path) })),
      });
    } finally {
      this.#staged = undefined;
      this.#tasks = [];
      await stage.clear();
    }
  }

  #report(context: RunContext, ending: Ending): void {
    if (this.#staged) this.#staged.ending = ending;
    else if (context.lacksWorkdir || needsDiagnosis(ending.outcome, () => this.#lastWords(ending.outcome)))
      this.#suspect = ending;
    else this.#outbox.add(ending);
  }

  #lastWords({ stderrTail }: Outcome): string {
    return this.#activity instanceof CommandAttempt ? this.#activity.recentStderr : Buffer.from(stderrTail).toString();
  }

  /** An attempt that the machine has spoilt counts as interrupted, which costs the task nothing. */
  async #judge(context: RunContext, ending: Ending): Promise<Ending> {
    const { outcome } = ending;
    const workdir = this.#residents.workdirFor(context);
    let fault = context.lacksWorkdir ? await clearSubstituteWorkdir(outcome, workdir, context.spec.workdir) : undefined;
    if (needsDiagnosis(outcome, () => this.#lastWords(outcome))) {
      const folder = context.spec.staging ? workdir : undefined;
      fault ??= await diagnoseAttempt(outcome, this.#lastWords(outcome), this.#host.scratch, folder);
      if (outcome.error !== null) fault ??= diagnosePressure(outcome, ending.startedAtMs);
    }
    if (!fault || !this.#blameMachine(context, fault)) return ending;
    const [error = ''] = fault.message.split('\n');
    return { ...ending, outcome: { ...outcome, interrupted: true, suspended: false, error, result: null } };
  }

  /** The worker runs fewer tasks at once if that may help, and otherwise gives up the run. False if it does neither. */
  #blameMachine(
    context: RunContext,
    { message, shortage, isTransient: mayPass = false, isUnproven }: MachineFault,
  ): boolean {
    this.#isShort = shortage !== undefined && this.#depot.throttle.onShortage(this.#widthAtStart, shortage, mayPass);
    if (this.#isShort) this.closeWarmProcesses();
    if (this.#isShort || isUnproven) return this.#isShort;
    context.hasFailedSetup = true;
    this.#outbox.add({ kind: 'setupFailed', run: context.id, message, thrown: null });
    return true;
  }

  /** The folder that `--workdir` gives this task alone, if it has placeholders. */
  #ownFolderOf({ task, input, context: { spec } }: Assignment): string | undefined {
    const { workdir, ownWorkdir, container } = spec;
    if (!ownWorkdir) return undefined;
    const folder = taskFolderOf('--workdir', workdir, ownWorkdir, { input, task, slot: this.number });
    // A container that was already running has folders of its own, which the worker cannot see.
    if (container?.kind !== 'existing') provideFolder(folder, isMadeForTask(ownWorkdir));
    return folder;
  }

  #planOf(held: Assignment, work: Work<'command'>, isContained: boolean): CommandPlan {
    const { task, input, context } = held;
    const { template, pipefail = true, background = 'fail' } = work;
    const line = template.shape.tasks ? parseTaskLine(input) : undefined;
    const workdir = this.#residents.workdirFor(context);
    const under = context.spec.staging?.isAside ? workdir : undefined;
    const own = this.#ownFolderOf(held);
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

  async #execute(held: Assignment, work: Work<'command'>): Promise<void> {
    const { attemptId, context } = held;
    const wanted = context.spec.container ?? this.#host.container;
    const berth = wanted && (context.supervisor ??= this.#depot.containers.acquire(context, wanted));
    const plan = this.#planOf(held, work, berth !== undefined);
    const ready = berth
      ? this.#shellIn(berth, held, plan.pipefail)
      : this.#residents.shell(held, this.#variables, plan.launches[0]?.shell ?? 'bash', plan.pipefail);
    const shell = ready instanceof Promise ? await ready : ready;
    this.#withdrawn ||= !shell;
    if (!shell || this.#withdrawn) return this.#putBack([held]);
    this.#resident = shell;
    const stop = (reason: string): void => execution.stop(reason, true, 0);
    // A container that is stopping kills its tasks, and a moment later their shells.
    const lookFirst = async ({ status }: ShellStatus): Promise<void> => {
      if (status !== null && status <= 128) return;
      const trouble =
        (await berth?.check(status === null)) ??
        (status === null ? await sleep(SIGNAL_LAG_MS).then(() => berth?.check()) : undefined);
      if (trouble !== undefined) stop(trouble);
    };
    const execution = (this.#activity = new CommandAttempt(shell, this.#outbox, held, berth && lookFirst));
    const running = execution.run(plan, this.number);
    const outcome = await (berth ? berth.supervise(running, stop) : running);
    if (!outcome.interrupted) berth?.noteEnded();
    if (held.resources?.isCopy) {
      outcome.checkpointed = false;
      await removeTree(shell.checkpointPrefix + held.task);
    }
    this.#report(context, { kind: 'ended', attemptId, slot: this.number, startedAtMs: execution.startedAtMs, outcome });
  }

  /** Undefined while the container is unfit. */
  async #shellIn(berth: ContainerSupervisor, held: Assignment, pipefail: boolean): Promise<CommandShell | undefined> {
    if (berth.outage !== undefined) return undefined;
    try {
      const starting = this.#residents.containerShell(berth.container, held, this.#variables, pipefail);
      // Fetching an image may take long, and the worker must be able to leave meanwhile.
      const shell = await new Promise<CommandShell | undefined>((resolve, reject) => {
        this.#giveUpWaiting = () => resolve(undefined);
        Promise.resolve(starting).then(resolve, reject);
      });
      berth.hasRunShell ||= shell !== undefined;
      return shell;
    } catch (error) {
      const isOutage = berth.hasRunShell || (await berth.container.inspect()) === 'paused';
      if (isOutage && (await berth.check(true)) !== undefined) return undefined;
      throw error;
    }
  }

  async #call(held: Assignment, work: Work<'function'>): Promise<void> {
    const { context } = held;
    const ownFolder = this.#ownFolderOf(held);
    const image = this.#host.container?.name;
    if (image !== undefined)
      throw new DroverError('SETUP', `functions need bash and Node in the image, which ${image} lacks`);
    const runner = await this.#residents.runner(context, this.#variables, work);
    if (this.#withdrawn) return this.#putBack(this.#tasks);
    const options = {
      runner,
      outbox: this.#outbox,
      slot: this.number,
      context,
      work,
      codePath: work.code === null ? undefined : this.#host.file(codeFileName(work.code)),
      folder: this.#residents.workdirFor(context),
      ownFolder,
      report: (ending: Ending) => this.#report(context, ending),
      putBack: this.#putBack,
    };
    this.#resident = runner;
    await (this.#activity = new CallBatch(options, this.#tasks)).run();
  }
}
