/** A slot executes one task, or one batch of short ones, at a time. */

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { AttemptId, Outcome } from '../model/attempt.ts';
import { DroverError } from '../model/errors.ts';
import { COMBINER_INPUTS } from '../model/merge.ts';
import { SECOND_MS } from '../model/units.ts';
import { parseReference } from '../model/value-file.ts';
import { removeTree } from '../system/files.ts';
import type { EndedEvent } from '../wire/messages.ts';
import { Batcher, gatherBatch } from './commands/batcher.ts';
import { BlockFeed } from './commands/block-feed.ts';
import { CommandAttempt } from './commands/command-attempt.ts';
import { CommandBatch } from './commands/command-batch.ts';
import { planCommand } from './commands/command-plan.ts';
import { LocalShell } from './commands/shell.ts';
import type { ContainerSupervisors } from './containers/supervisor.ts';
import type { WarmProcess } from './exec/warm-process.ts';
import { FaultJudge } from './fault-judge.ts';
import { AttemptFiles, type StagingServices } from './files/attempt-files.ts';
import type { ValueFiles } from './files/value-files.ts';
import { CallBatch } from './functions/call-batch.ts';
import { CallValues } from './functions/call-values.ts';
import { codeFileName } from './functions/code-cache.ts';
import type { PythonEnvs } from './functions/python-envs.ts';
import type { Host } from './host.ts';
import type { Outbox } from './link/outbox.ts';
import * as faults from './machine-faults.ts';
import type { Ranks } from './mpi/ranks.ts';
import type { Allocation } from './resources/allocator.ts';
import { MemoryGuard } from './resources/memory-guard.ts';
import type { Throttle } from './resources/throttle.ts';
import type { Assignment, CommandWork, FunctionWork, RunContext } from './run-context.ts';
import { prepareTaskFolder } from './task-folder.ts';
import { WarmProcesses } from './warm-processes.ts';

interface SlotServices extends StagingServices {
  host: Host;
  containers: ContainerSupervisors;
  pythonEnvs: PythonEnvs;
  ranks: Ranks;
  throttle: Throttle;
  guard: MemoryGuard;
  valueFiles: ValueFiles;
  warmProcessesPerSlot: number;
  countCommandsPerBatch: () => number;
  /** Takes tasks that the slot was given and has not started. */
  requeue: (tasks: Assignment[]) => void;
}

export class Slot {
  readonly number: number;
  readonly processes: WarmProcesses;
  readonly #outbox: Outbox;
  readonly #services: SlotServices;
  readonly #batcher: Batcher;
  readonly #judge: FaultJudge;
  #tasks: Assignment[] = [];
  #allocation: Allocation = { variables: {} };
  #stopWatchingGpus: ((outcome?: Outcome) => void) | undefined;
  #currentProcess: WarmProcess | undefined;
  #activity: CommandAttempt | CommandBatch | CallBatch | undefined;
  #withdrawn = false;
  /** These tasks go back to the coordinator, and not to the queue, if the slot does not start them. */
  readonly #unwanted = new Set<AttemptId>();
  #giveUpWaiting: (() => void) | undefined;
  /** The slot still answers for this attempt, whose files or diagnosis are being seen to. */
  #heldAttemptId: AttemptId | undefined;
  /** An attempt's end is held back while its files are staged out, or while the machine may be to blame for it. */
  #heldEnd: EndedEvent | undefined;
  /** A runner may have written value files that no reply refers to. They are removed after any diagnosis. */
  #mayHaveLeftValues = false;

  constructor(number: number, services: SlotServices) {
    const { host, outbox, warmProcessesPerSlot } = services;
    this.number = number;
    this.processes = new WarmProcesses(host, outbox, number, warmProcessesPerSlot);
    this.#batcher = new Batcher(host.scratch, services.countCommandsPerBatch);
    this.#judge = new FaultJudge(services, () => {
      this.#batcher.close();
      this.processes.trim(0);
    });
    this.#outbox = outbox;
    this.#services = services;
  }

  get attemptIds(): AttemptId[] {
    const attemptIds = this.#tasks.map(({ attemptId }) => attemptId);
    return this.#heldAttemptId === undefined ? attemptIds : [...new Set([...attemptIds, this.#heldAttemptId])];
  }

  /** Executes the tasks once `ready` has resolved, and reports them. Returns true if the machine ran short of something. */
  async run(tasks: Assignment[], allocation: Allocation, ready?: Promise<unknown>): Promise<boolean> {
    const [first] = tasks;
    if (!first) return false;
    const { context } = first;
    this.#tasks = tasks;
    this.#unwanted.clear();
    this.#withdrawn = false;
    this.#judge.noteStart();
    try {
      const variables = this.#services.ranks.addVariables(first, this.number, allocation.variables);
      this.#allocation = { ...allocation, variables };
      if (ready) await ready;
      await (stagesFiles(context) ? this.#executeWithFiles(first) : this.#execute(first));
      if (this.#heldEnd) this.#outbox.add(await this.#diagnose(context, this.#heldEnd));
    } catch (error) {
      if (error instanceof DroverError && error.code === 'INPUT') {
        this.#outbox.addFailure(first.attemptId, this.number, error.message);
        this.#putBack(tasks.slice(1));
      } else {
        const fault = faults.diagnoseError(error, this.#services.host.scratch);
        if (!fault) throw error;
        this.#judge.blameMachine(context, fault);
        this.#putBack(tasks);
      }
    } finally {
      if (this.#mayHaveLeftValues) this.#services.valueFiles.clearSlotFolder(this.number);
      this.#mayHaveLeftValues = false;
      this.#services.ranks.release(first);
      this.#activity = undefined;
      this.#endGpuWatch();
      this.#dropAttempt();
    }
    if (this.#judge.metShortage) await faults.waitOutShortage(() => this.#withdrawn);
    return this.#judge.metShortage;
  }

  interrupt(reason: string, graceMs?: number, stopSignal?: NodeJS.Signals): void {
    this.#withdrawn = true;
    this.#giveUpWaiting?.();
    this.#activity?.stop(reason, true, graceMs, stopSignal);
  }

  /** Hands back those of the attempts that it has not started. A batch knows which they are within a moment. */
  withdraw(attemptIds: Set<AttemptId>): void {
    if (this.#markUnwanted(attemptIds).length === 0) return;
    if (this.#activity instanceof CommandBatch) this.#activity.startNoMore();
    else if (!this.#activity) this.interrupt('it was withdrawn');
  }

  /** Stops those of the attempts that it holds. The other commands of a batch are spared. */
  kill(attemptIds: Set<AttemptId>, reason: string): void {
    const held = this.#markUnwanted(attemptIds);
    if (held.length === 0) return;
    if (this.#activity instanceof CommandBatch) this.#activity.stopOnly(held, reason, true);
    else this.interrupt(reason);
  }

  /** Reads output again, after the outbox was full. */
  resumeOutput(): void {
    if (this.#activity instanceof CommandBatch) this.#activity.resumeOutput();
    this.#currentProcess?.stdout.resume();
    this.#currentProcess?.stderr.resume();
  }

  #markUnwanted(attemptIds: Set<AttemptId>): AttemptId[] {
    const held = this.attemptIds.filter((attemptId) => attemptIds.has(attemptId));
    for (const attemptId of held) this.#unwanted.add(attemptId);
    return held;
  }

  #dropAttempt(): void {
    this.#tasks = [];
    this.#heldAttemptId = this.#heldEnd = undefined;
  }

  #putBack(tasks: Assignment[]): void {
    const isReturned = ({ attemptId }: Assignment): boolean => this.#withdrawn || this.#unwanted.has(attemptId);
    const attemptIds = tasks.filter(isReturned).map(({ attemptId }) => attemptId);
    if (attemptIds.length < tasks.length) this.#services.requeue(tasks.filter((task) => !isReturned(task)));
    if (attemptIds.length === 0) return;
    this.#outbox.add({ kind: 'returned', attemptIds });
    this.#outbox.flush();
  }

  /** Fetching files or an image may take long, so an interruption ends the wait, which then gives undefined. */
  #unlessInterrupted<T>(work: T | Promise<T>): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      this.#giveUpWaiting = () => resolve(undefined);
      Promise.resolve(work).then(resolve, reject);
    });
  }

  #execute(assignment: Assignment): Promise<void> {
    const { work } = assignment.context.spec;
    this.#stopWatchingGpus = this.#allocation.watchGpus?.();
    return work.kind === 'command' ? this.#runCommand(assignment, work) : this.#runCalls(assignment, work);
  }

  async #executeWithFiles(assignment: Assignment): Promise<void> {
    const { context, attemptId } = assignment;
    const { staging } = context.spec;
    const folder = staging ? this.processes.renewFolder() : undefined;
    const attemptFiles = new AttemptFiles(this.#services, assignment, folder);
    this.#heldAttemptId = attemptId;
    try {
      await this.#unlessInterrupted(attemptFiles.stageIn());
      if (this.#withdrawn) return this.#putBack([assignment]);
      await this.#execute(assignment);
      if (!this.#heldEnd) return;
      const ended = await this.#diagnose(context, this.#heldEnd, attemptFiles);
      const { outcome, files } = await attemptFiles.stageOut(ended.outcome);
      if (!staging && files.length === 0) return this.#outbox.add({ ...ended, outcome });
      const encoded = files.map((entry) => ({ ...entry, path: JSON.stringify(entry.path) }));
      this.#outbox.add({ ...ended, outcome, files: encoded });
    } finally {
      this.#dropAttempt();
      await attemptFiles.clear();
    }
  }

  #endGpuWatch(outcome?: Outcome): void {
    this.#stopWatchingGpus?.(outcome);
    this.#stopWatchingGpus = undefined;
  }

  #report(context: RunContext, ended: EndedEvent): void {
    this.#endGpuWatch(ended.outcome);
    if (!stagesFiles(context) && !context.lacksWorkdir && !this.#needsDiagnosis(ended.outcome))
      return this.#outbox.add(ended);
    this.#heldAttemptId = ended.attemptId;
    this.#heldEnd = ended;
  }

  #needsDiagnosis(outcome: Outcome): boolean {
    return faults.needsDiagnosis(outcome, () => this.#recentStderr(outcome));
  }

  #recentStderr({ stderrTail }: Outcome): string {
    return this.#activity && 'recentStderr' in this.#activity
      ? this.#activity.recentStderr
      : Buffer.from(stderrTail).toString();
  }

  #diagnose(context: RunContext, ended: EndedEvent, files?: AttemptFiles): Promise<EndedEvent> {
    return this.#judge.diagnose(context, ended, {
      files,
      workdir: this.processes.workdirFor(context),
      readStderr: () => this.#recentStderr(ended.outcome),
      findValueFolder: () =>
        this.#mayHaveLeftValues ? this.#services.valueFiles.prepareSlotFolder(this.number) : undefined,
    });
  }

  async #runCommand(assignment: Assignment, work: CommandWork): Promise<void> {
    const { attemptId, context } = assignment;
    const supervisor = context.container && this.#services.containers.acquire(context, context.container);
    const block = context.spec.stream && new BlockFeed(assignment, this.#services, supervisor?.container);
    const plan = planCommand(assignment, work, this.number, this.processes.workdirFor(context), block?.prefix);
    const request = { assignment, allocation: this.#allocation, pipefail: context.spec.pipefail ?? true };
    const ready = supervisor
      ? supervisor.openShell(() => this.#unlessInterrupted(this.processes.shell(request, supervisor.container)))
      : this.processes.shell(request, plan.launches[0]?.shell ?? 'bash');
    const shell = ready instanceof Promise ? await ready : ready;
    this.#withdrawn ||= !shell;
    if (this.#tasks.length > 1 && shell instanceof LocalShell && (await this.#runBatch(shell, context, work))) return;
    this.#putBack(this.#tasks.splice(1));
    if (!shell || this.#withdrawn) return this.#putBack([assignment]);
    const attempt = new CommandAttempt(shell, this.#outbox, assignment);
    this.#currentProcess = shell;
    this.#activity = attempt;
    const stop = (reason: string): void => attempt.stop(reason, true, 0);
    if (supervisor)
      plan.onFailure = async (status) => {
        const outage = await supervisor.findOutageBehind(status);
        if (outage !== undefined) stop(outage);
      };
    let running = attempt.run(plan, this.number, this.#services.guard);
    if (block) running = block.feed(running, (reason) => attempt.stop(reason, false, 0));
    const outcome = await (supervisor ? supervisor.supervise(running, stop) : running);
    const isClean = outcome.error === null && !shell.hasLargeOutput;
    context.batchSizer.note(1, outcome.seconds * SECOND_MS, { isClean, leftProcesses: attempt.leftProcesses });
    this.#batcher.updateSize(context);
    if (assignment.resources?.isCopy) {
      outcome.checkpointed = false;
      await removeTree(context.checkpointPrefixFor(assignment) + assignment.task);
    }
    this.#report(context, { kind: 'ended', attemptId, slot: this.number, startedAtMs: attempt.startedAtMs, outcome });
  }

  /** Returns false if the slot's first task has to run alone. */
  async #runBatch(shell: LocalShell, context: RunContext, work: CommandWork): Promise<boolean> {
    const pipes = await this.#batcher.openPipes(shell);
    if (!pipes) context.batchSizer.ruleOut();
    if (!pipes || this.#withdrawn || !shell.alive) return false;
    const commands = gatherBatch(this.#tasks, pipes, (task) => planCommand(task, work, this.number, context.workdir));
    if (commands.length < 2) return false;
    this.#putBack(this.#tasks.splice(commands.length));
    const batch = new CommandBatch(commands, {
      shell,
      pipes,
      sizer: context.batchSizer,
      outbox: this.#outbox,
      guard: this.#services.guard,
      slot: this.number,
      report: (ended) => this.#report(context, ended),
      release: (tasks, isUnstarted) => {
        this.#tasks.splice(0, Infinity, ...this.#tasks.filter((task) => !tasks.includes(task)));
        if (isUnstarted) this.#putBack(tasks);
      },
    });
    this.#activity = batch;
    await batch.run();
    this.#batcher.updateSize(context);
    return true;
  }

  async #runCalls(assignment: Assignment, work: FunctionWork): Promise<void> {
    const { context } = assignment;
    const ownFolder = prepareTaskFolder(assignment, this.number);
    const image = this.#services.host.options.container?.name;
    if (image !== undefined)
      throw new DroverError('SETUP', `functions need bash and Node in the image, which ${image} lacks`);
    if (work.pythonEnv) {
      if (!this.#withdrawn) await this.#unlessInterrupted(this.#services.pythonEnvs.prepare(context, work.pythonEnv));
      if (this.#withdrawn) return this.#putBack(this.#tasks);
    }
    // A runner's variables are set when it starts, so a call that has its own gets a runner that has them.
    const own = Object.entries(assignment.options?.env ?? {}).flatMap(([name, value]) =>
      value === null ? [] : [[name, value]],
    );
    let allocation = this.#allocation;
    if (own.length > 0)
      allocation = { ...allocation, variables: { ...allocation.variables, ...Object.fromEntries(own) } };
    const runner = await this.processes.runner(context, allocation, work);
    if (this.#withdrawn) return this.#putBack(this.#tasks);
    const { valueFiles, host } = this.#services;
    const values = new CallValues({ valueFiles, runner, slot: this.number, context }, (reason) =>
      batch.stop(reason, true, 0),
    );
    const [{ staging, workdir }, slotFolder] = [context.spec, this.processes.workdirFor(context)];
    const batch: CallBatch = new CallBatch(this.#tasks, {
      values,
      runner,
      outbox: this.#outbox,
      guard: this.#services.guard,
      release: () => void this.processes.endRunners((other) => other === runner && !runner.listener),
      slot: this.number,
      context,
      work,
      codePath: work.code === null ? undefined : this.#services.host.file(codeFileName(work.code)),
      folder: staging?.isAside && existsSync(workdir) ? workdir : slotFolder,
      combines: work.isCombiner && join(slotFolder, COMBINER_INPUTS),
      ownFolder,
      report: (ended) => this.#report(context, ended),
      putBack: (tasks) => this.#putBack(tasks),
    });
    this.#currentProcess = runner;
    this.#activity = batch;
    await batch.run();
    const fault = values.fault === undefined ? undefined : faults.diagnoseError(values.fault, host.scratch);
    if (fault) this.#judge.blameMachine(context, fault);
    // Listing a folder would take a noticeable share of a very short call's time.
    this.#mayHaveLeftValues = work.code !== null && (context.measuresUsage || values.hasFailedCall || !runner.alive);
    const resumed = parseReference(assignment.checkpoint);
    if (resumed) valueFiles.drop(resumed.id);
  }
}

const stagesFiles = ({ spec, stagesCheckpoints }: RunContext): boolean => Boolean(spec.staging) || stagesCheckpoints;
