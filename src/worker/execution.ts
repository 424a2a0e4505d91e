/** One attempt in one shell, from its command to its outcome. When it resolves, nothing holds the task's output. */
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { EXIT_TO_CONTINUE, type Outcome } from '../model/attempt.ts';
import type { StepOutcome, TaskId } from '../model/tasks.ts';
import { formatDuration } from '../model/units.ts';
import { after, nowMs } from '../system/clock.ts';
import { ifThere } from '../system/files.ts';
import type { HeldTask } from './context.ts';
import { dashAnnouncements, type Exit, exitByCode, exitBySignal, signalOfStatus } from './exit.ts';
import type { Outbox } from './outbox.ts';
import { KILL_GRACE_MS, SIGNAL_LAG_MS, STRAY_GRACE_MS, Stop } from './resident.ts';
import type { Road } from './roads.ts';
import type { CommandShell, ShellStatus } from './shell.ts';
import { SHORT_TASK_MS, Streams } from './streams.ts';
import { UNKNOWN_USAGE, type Usage } from './usage.ts';

/** When a checkpoint, or anything in it, was last written; 0 if there is none. */
function writtenAtMs(checkpoint: string): number {
  const stats = ifThere(() => statSync(checkpoint));
  const names = stats?.isDirectory()
    ? (ifThere(() => readdirSync(checkpoint, { recursive: true, encoding: 'utf8' })) ?? [])
    : [];
  return names.reduce(
    (latest, name) => Math.max(latest, ifThere(() => statSync(join(checkpoint, name)))?.ctimeMs ?? 0),
    stats?.ctimeMs ?? 0,
  );
}

const NOT_RUN: ShellStatus = { status: 0, signal: null, groupSignalled: false, announced: false, usage: UNKNOWN_USAGE };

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
class Steps {
  readonly outcomes: StepOutcome[] = [];
  readonly #streams: Streams;
  #last: { atMs: number; stdout: number; stderr: number };

  constructor(streams: Streams, atMs: number) {
    this.#streams = streams;
    this.#last = { atMs, stdout: 0, stderr: 0 };
  }

  add(id: TaskId | null | undefined, { exitCode, signal }: Exit): void {
    const last = this.#last;
    const now = { atMs: nowMs(), stdout: this.#streams.stdout.totalBytes, stderr: this.#streams.stderr.totalBytes };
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

export interface Plan {
  /** One, unless the task has steps. */
  roads: Road[];
  stepIds: (TaskId | null)[] | undefined;
  timeoutMs: number | null;
}

export class Execution {
  readonly startedAtMs = nowMs();
  readonly #shell: CommandShell;
  readonly #outbox: Outbox;
  readonly #held: HeldTask;
  readonly #streams: Streams;
  readonly #stop = new Stop();
  readonly #beforeVerdict: ((status: ShellStatus) => Promise<void>) | undefined;
  #ended = false;
  #killed = false;

  /** `beforeVerdict` may still `stop` an attempt that has failed, if that was not the task's doing. */
  constructor(
    shell: CommandShell,
    outbox: Outbox,
    held: HeldTask,
    beforeVerdict?: (status: ShellStatus) => Promise<void>,
  ) {
    this.#beforeVerdict = beforeVerdict;
    this.#shell = shell;
    this.#outbox = outbox;
    this.#held = held;
    this.#streams = new Streams(shell, outbox, held.ticket);
  }

  async run({ roads, stepIds, timeoutMs }: Plan, slot: number): Promise<Outcome> {
    const [shell, streams, stop] = [this.#shell, this.#streams, this.#stop];
    const { task, attempt, context } = this.#held;
    const checkpoint = shell.checkpoints + task;
    // A look at the file server is worth it only where there may be something to find.
    const checkpointAtMs = attempt > 1 ? writtenAtMs(checkpoint) : 0;
    const cancelTimeout =
      timeoutMs && after(timeoutMs, () => this.stop(`timed out after ${formatDuration(timeoutMs)}`, false));
    const lasting = setTimeout(() => streams.lasts(slot, this.startedAtMs, context.recipe.eagerOutput), SHORT_TASK_MS);
    const steps = new Steps(streams, this.startedAtMs);
    let status = NOT_RUN;
    for (const [index, road] of roads.entries()) {
      const reply = shell.run(road, task, attempt);
      if (shell.talkative || index > 0) streams.follow();
      status = addUsage(await reply, status);
      if (status.hadStrays) this.#outbox.add({ kind: 'remark', about: 'strays' });
      if (status.hadStrays && status.status === 0 && index < roads.length - 1)
        this.stop('it left processes running, and was ended with them', false);
      if (index === roads.length - 1 || status.status !== 0 || stop.reason !== undefined) break;
      if (!streams.drain()) await this.#awaitRelease(false);
      steps.add(stepIds?.[index], exitByCode(0));
      streams.unfollow();
      // An attempt that was stopped between two steps ends as if the next had been killed.
      if (stop.reason === undefined) continue;
      status = { ...status, status: null };
      break;
    }
    const seconds = secondsSince(this.startedAtMs);
    if (cancelTimeout) cancelTimeout();
    clearTimeout(lasting);
    streams.hold();

    if (status.groupSignalled && stop.reason === undefined) await sleep(SIGNAL_LAG_MS);
    if (this.#beforeVerdict && status.status !== 0 && stop.reason === undefined) await this.#beforeVerdict(status);
    this.#ended = true;
    const released = streams.drain();
    const exit = this.#exit(status);
    if (!released && status.status !== null) await this.#awaitRelease(true);
    stop.cancelKill();
    if (stop.reason !== undefined || status.status === null) await this.#kill();

    const failedStep = stepIds && `step ${stepIds[steps.outcomes.length] ?? steps.outcomes.length + 1}: `;
    if (stepIds) steps.add(stepIds[steps.outcomes.length], exit);
    const error = stop.reason ?? exit.error;
    const suspended = exit.exitCode === EXIT_TO_CONTINUE && stop.reason === undefined;
    const { stdoutTail, stderrTail, stdoutBytes, stderrBytes } = streams.end();
    return {
      interrupted: stop.interrupted,
      exitCode: exit.exitCode,
      signal: exit.signal,
      error: suspended || error === null ? null : (failedStep ?? '') + error,
      suspended,
      checkpointed: (stop.interrupted || suspended) && writtenAtMs(checkpoint) > checkpointAtMs,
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
  }

  /** Asks the task to stop, and kills it after `graceMs`. From here on, its exit status is no success. */
  stop(reason: string, interrupted: boolean, graceMs = KILL_GRACE_MS, ask: NodeJS.Signals = 'SIGTERM'): void {
    if (this.#ended || !this.#stop.request(reason, interrupted, graceMs, () => void this.#kill())) return;
    void this.#shell.signal(ask);
  }

  async #kill(): Promise<void> {
    this.#killed = true;
    this.#shell.alive = false;
    await this.#shell.signal('SIGKILL');
    this.#streams.drain();
  }

  /** Between steps, what is still running is left for the next command to sweep away. */
  async #awaitRelease(isLast: boolean): Promise<void> {
    this.#streams.follow();
    // Time in which the children could not write, because the coordinator was behind, does not count.
    for (let waitedMs = 0; waitedMs < STRAY_GRACE_MS || (this.#stop.reason !== undefined && !this.#killed); ) {
      const pauseMs = Math.min(50, 1 + waitedMs);
      await sleep(pauseMs);
      if (!this.#outbox.hasRoom && !this.#killed) continue;
      if (this.#streams.drain()) return;
      waitedMs += pauseMs;
    }
    if (this.#stop.reason === undefined) this.#outbox.add({ kind: 'remark', about: 'strays' });
    if (isLast) await this.#kill();
  }

  #exit({ status, signal: shellSignal, announced }: ShellStatus): Exit {
    if (status === null) return exitBySignal(shellSignal ?? 'SIGKILL');
    const suspected = signalOfStatus(status);
    if (suspected === undefined) return exitByCode(status);
    const confirmed =
      this.#shell.kind === 'dash'
        ? dashAnnouncements(suspected).some((words) => this.#streams.stderr.retract(words))
        : announced;
    return confirmed ? exitBySignal(suspected) : exitByCode(status);
  }
}
