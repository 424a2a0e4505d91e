/** One attempt in one shell, from its command to its outcome. When it resolves, none of its processes is left. */
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { EXIT_TO_CONTINUE, type Outcome } from '../../model/attempt.ts';
import type { BackgroundPolicy } from '../../model/run.ts';
import type { StepOutcome, TaskId } from '../../model/tasks.ts';
import { formatDuration } from '../../model/units.ts';
import { nowMs, setLongTimeout } from '../../system/clock.ts';
import { unlessMissing } from '../../system/files.ts';
import { AttemptOutput, SHORT_TASK_MS } from '../exec/attempt-output.ts';
import { BACKGROUND_TIMEOUT_MS, describeBackground } from '../exec/background.ts';
import { dashSignalMessages, type Exit, exitByCode, exitBySignal, statusToSignal } from '../exec/exit.ts';
import { KILL_GRACE_MS, SIGNAL_LAG_MS, StopRequest } from '../exec/warm-process.ts';
import type { Outbox } from '../link/outbox.ts';
import { UNKNOWN_USAGE, type Usage } from '../resources/usage.ts';
import type { Assignment } from '../run-context.ts';
import type { Launch } from './launch-strategy.ts';
import { exitUnderPipefail } from './pipelines.ts';
import type { CommandShell, ShellStatus } from './shell.ts';

/** When a checkpoint, or anything in it, was last written; 0 if there is none. */
function readLastWriteMs(checkpoint: string): number {
  const stats = unlessMissing(() => statSync(checkpoint));
  const names = stats?.isDirectory()
    ? (unlessMissing(() => readdirSync(checkpoint, { recursive: true, encoding: 'utf8' })) ?? [])
    : [];
  return names.reduce(
    (latest, name) => Math.max(latest, unlessMissing(() => statSync(join(checkpoint, name)))?.ctimeMs ?? 0),
    stats?.ctimeMs ?? 0,
  );
}

const NOT_RUN: ShellStatus = {
  status: 0,
  signal: null,
  groupSignalled: false,
  reportedSignal: false,
  usage: UNKNOWN_USAGE,
};

const MAX_PAUSE_MS = 50;

const secondsSince = (ms: number): number => Math.round((nowMs() - ms) * 1000) / 1e6;

function addUsage(status: ShellStatus, earlier: ShellStatus): ShellStatus {
  if (earlier === NOT_RUN) return status;
  const sum = (key: keyof Usage): number | null =>
    status.usage[key] === null ? null : status.usage[key] + (earlier.usage[key] ?? 0);
  return {
    ...status,
    usage: { cpuSeconds: sum('cpuSeconds'), readBytes: sum('readBytes'), writeBytes: sum('writeBytes') },
  };
}

/** Each step has the time and the output since the one before it. */
class StepRecorder {
  readonly outcomes: StepOutcome[] = [];
  readonly #output: AttemptOutput;
  #last: { atMs: number; stdout: number; stderr: number };

  constructor(output: AttemptOutput, atMs: number) {
    this.#output = output;
    this.#last = { atMs, stdout: 0, stderr: 0 };
  }

  add(id: TaskId | null | undefined, { exitCode, signal }: Exit): void {
    const last = this.#last;
    const now = { atMs: nowMs(), stdout: this.#output.stdout.totalBytes, stderr: this.#output.stderr.totalBytes };
    this.outcomes.push({
      id: id ?? null,
      exitCode,
      signal,
      seconds: secondsSince(last.atMs),
      stdoutBytes: now.stdout - last.stdout,
      stderrBytes: now.stderr - last.stderr,
    });
    this.#last = now;
  }
}

export interface CommandPlan {
  /** One, unless the task has steps. */
  launches: Launch[];
  stepIds: (TaskId | null)[] | undefined;
  timeoutMs: number | null;
  pipefail: boolean;
  background: BackgroundPolicy;
}

export class CommandAttempt {
  readonly startedAtMs = nowMs();
  readonly #shell: CommandShell;
  readonly #outbox: Outbox;
  readonly #assignment: Assignment;
  readonly #output: AttemptOutput;
  readonly #stop = new StopRequest();
  readonly #beforeVerdict: ((status: ShellStatus) => Promise<void>) | undefined;
  #ended = false;

  /** `beforeVerdict` may still `stop` an attempt that has failed, if that was not the task's doing. */
  constructor(
    shell: CommandShell,
    outbox: Outbox,
    assignment: Assignment,
    beforeVerdict?: (status: ShellStatus) => Promise<void>,
  ) {
    this.#beforeVerdict = beforeVerdict;
    this.#shell = shell;
    this.#outbox = outbox;
    this.#assignment = assignment;
    this.#output = new AttemptOutput(shell, outbox, assignment.attemptId);
  }

  async run(plan: CommandPlan, slot: number): Promise<Outcome> {
    const { launches, stepIds, timeoutMs } = plan;
    const [shell, output, stop] = [this.#shell, this.#output, this.#stop];
    const { task, attempt, context } = this.#assignment;
    const checkpoint = shell.checkpointPrefix + task;
    // A look at the file server is worth it only where there may be something to find.
    const checkpointAtMs = attempt > 1 ? readLastWriteMs(checkpoint) : 0;
    const cancelTimeout =
      timeoutMs && setLongTimeout(timeoutMs, () => this.stop(`timed out after ${formatDuration(timeoutMs)}`, false));
    const startedTimer = setTimeout(
      () => output.reportStarted(slot, this.startedAtMs, context.spec.eagerOutput),
      SHORT_TASK_MS,
    );
    const steps = new StepRecorder(output, this.startedAtMs);
    let [status, exit] = [NOT_RUN, exitByCode(0)];
    for (const [index, launch] of launches.entries()) {
      if (index > 0) {
        steps.add(stepIds?.[index - 1], exit);
        output.unfollow();
      }
      // An attempt that was stopped between two steps ends as if the next had been killed.
      if (stop.reason !== undefined || !shell.alive) {
        exit = exitBySignal('SIGKILL');
        break;
      }
      const reply = shell.run(launch, task, attempt);
      if (shell.hasLargeOutput || index > 0) output.follow();
      status = addUsage(await reply, status);
      exit = await this.#finish(launch, status, plan);
      if (exit.error !== null || stop.reason !== undefined) break;
    }
    const seconds = secondsSince(this.startedAtMs);
    if (cancelTimeout) cancelTimeout();
    clearTimeout(startedTimer);
    output.stopFlushing();

    if (status.groupSignalled && stop.reason === undefined) await sleep(SIGNAL_LAG_MS);
    if (this.#beforeVerdict && exit.error !== null && stop.reason === undefined)
      await this.#beforeVerdict(shell.alive ? status : { ...status, status: null });
    this.#ended = true;
    stop.cancelKill();
    if (stop.reason !== undefined || !shell.alive) await this.#kill();

    const failedStep = stepIds && `step ${stepIds[steps.outcomes.length] ?? steps.outcomes.length + 1}: `;
    if (stepIds) steps.add(stepIds[steps.outcomes.length], exit);
    const error = stop.reason ?? exit.error;
    const suspended = exit.exitCode === EXIT_TO_CONTINUE && stop.reason === undefined;
    const { stdoutTail, stderrTail, stdoutBytes, stderrBytes } = output.end();
    const outcome: Outcome = {
      interrupted: stop.interrupted,
      exitCode: exit.exitCode,
      signal: exit.signal,
      error: suspended || error === null ? null : (failedStep ?? '') + error,
      suspended,
      checkpointed: (stop.interrupted || suspended) && readLastWriteMs(checkpoint) > checkpointAtMs,
      result: null,
      steps: stepIds && JSON.stringify(steps.outcomes),
      seconds,
      cpuSeconds: status.usage.cpuSeconds,
      readBytes: status.usage.readBytes,
      writeBytes: status.usage.writeBytes,
      stdoutTail,
      stderrTail,
      stdoutBytes,
      stderrBytes,
    };
    if (outcome.error !== null && stop.reason === undefined) outcome.failureCode = 'exitStatus';
    return outcome;
  }

  get recentStderr(): string {
    return this.#output.stderr.recentText() + (this.#shell.ownOutput ?? '');
  }

  /** Asks the task to stop, and kills it after `graceMs`. From here on, its exit status is no success. */
  stop(reason: string, interrupted: boolean, graceMs = KILL_GRACE_MS, stopSignal: NodeJS.Signals = 'SIGTERM'): void {
    if (this.#ended || !this.#stop.request(reason, interrupted, graceMs, () => void this.#kill())) return;
    void this.#shell.signal(stopSignal);
  }

  async #kill(): Promise<void> {
    this.#shell.alive = false;
    await this.#shell.signal('SIGKILL');
    this.#output.drain();
  }

  /** Deals with what the command has left running, and then gives its exit. */
  async #finish(launch: Launch, status: ShellStatus, { pipefail, background }: CommandPlan): Promise<Exit> {
    const isReleased = this.#output.drain();
    const exit = this.#interpretStatus(launch, status, pipefail);
    if (status.status === null) return exit;
    const running = await this.#shell.findBackground();
    if (running.length === 0 && isReleased) return exit;
    const hasEnded = await this.#awaitBackground(background, exit);
    // A shell that has died has taken the rest of the work with it.
    return hasEnded || this.#stop.reason !== undefined ? exit : exitBySignal('SIGKILL');
  }

  /** Waits until what the command left running has ended, or been killed as `policy` says. False if the shell dies first. */
  async #awaitBackground(policy: BackgroundPolicy, { error }: Exit): Promise<boolean> {
    this.#output.follow();
    for (let waitedMs = 0; this.#shell.alive; ) {
      const polledAtMs = nowMs();
      const running = await this.#shell.findBackground();
      if (this.#output.drain() && running.length === 0) return this.#shell.alive;
      if (policy === 'kill' && waitedMs >= KILL_GRACE_MS) return this.#kill().then(() => true);
      if (policy === 'kill') this.#shell.killBackground();
      if (policy === 'fail' && waitedMs >= BACKGROUND_TIMEOUT_MS)
        this.stop((error === null ? '' : `${error}, and `) + describeBackground(running), false);
      await sleep(Math.min(MAX_PAUSE_MS, 1 + waitedMs));
      // Time in which they could not write, because the coordinator was behind, does not count.
      if (this.#outbox.hasRoom) waitedMs += nowMs() - polledAtMs;
    }
    return false;
  }

  #interpretStatus(
    launch: Launch,
    { status, signal: shellSignal, reportedSignal, stages }: ShellStatus,
    pipefail: boolean,
  ): Exit {
    if (status === null) return exitBySignal(shellSignal ?? 'SIGKILL');
    const suspected = statusToSignal(status);
    const { stderr } = this.#output;
    if (suspected !== undefined) {
      const isConfirmed =
        this.#shell.kind === 'dash'
          ? dashSignalMessages(suspected).some((words) => stderr.removeSuffix(words))
          : reportedSignal;
      if (isConfirmed) return exitBySignal(suspected);
    }
    const { syntax, callsPipeline = false } = launch;
    if (status === 0 || !pipefail || !syntax) return exitByCode(status);
    return exitUnderPipefail(status, { syntax, stages, callsPipeline, stderr: stderr.recentText() });
  }
}
