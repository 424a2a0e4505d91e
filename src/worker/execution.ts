/** One attempt in one shell, from its command to its outcome. When it resolves, nothing holds the task's output. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Outcome, Ticket } from '../model/attempt.ts';
import type { Recipe } from '../model/run.ts';
import { formatDuration, KIB, SECOND_MS } from '../model/units.ts';
import { after, nowMs } from '../system/clock.ts';
import { type Family, signalFamily } from '../system/processes.ts';
import { Capture } from './capture.ts';
import { dashAnnouncements, type Exit, exitByCode, exitBySignal, signalOfStatus } from './exit.ts';
import type { Outbox } from './outbox.ts';
import type { Road } from './roads.ts';
import type { Shell, ShellStatus } from './shell.ts';

/** Between asking a task to stop and killing it. */
export const KILL_GRACE_MS = 2 * SECOND_MS;
/** How long a finished command's children may go on writing to its output. */
const STRAY_GRACE_MS = SECOND_MS;
/** A batch system may signal a task just before its worker. This is how long the worker's signal is waited for. */
const SIGNAL_LAG_MS = 500;
/** A task that lasts longer is reported as started, and has its output read as it comes. */
const SHORT_TASK_MS = 20;
const TALKATIVE_BYTES = 32 * KIB;

export interface ExecutionOptions {
  shell: Shell;
  family: Family;
  outbox: Outbox;
  recipe: Recipe;
  ticket: Ticket;
  slot: number;
  /** Its predecessor wrote enough to fill a pipe. */
  talkative: boolean;
}

export class Execution {
  readonly startedAtMs = nowMs();
  readonly #options: ExecutionOptions;
  readonly #stdout: Capture;
  readonly #stderr: Capture;
  #timer: NodeJS.Timeout | undefined;
  #stop: { reason: string; interrupted: boolean; killAtMs: number; cancelKill(): void } | undefined;
  #ended = false;
  #killed = false;

  constructor(options: ExecutionOptions) {
    this.#options = options;
    this.#stdout = new Capture(options.outbox, options.ticket, 'stdout');
    this.#stderr = new Capture(options.outbox, options.ticket, 'stderr');
  }

  get talkative(): boolean {
    return this.#stdout.totalBytes + this.#stderr.totalBytes > TALKATIVE_BYTES;
  }

  /** The shell was killed along with the task. */
  get killed(): boolean {
    return this.#killed;
  }

  async run(road: Road, task: number, attempt: number): Promise<Outcome> {
    const { shell, recipe, talkative } = this.#options;
    const { timeoutMs } = recipe;
    const cancelTimeout =
      timeoutMs && after(timeoutMs, () => this.stop(`timed out after ${formatDuration(timeoutMs)}`, false));
    const reply = shell.run(road, task, attempt);
    if (talkative) this.#follow();
    this.#timer = setTimeout(() => this.#lasts(), SHORT_TASK_MS);
    const status = await reply;
    const seconds = Math.round((nowMs() - this.startedAtMs) * 1000) / 1e6;
    if (cancelTimeout) cancelTimeout();
    clearTimeout(this.#timer);

    if (status.groupSignalled && !this.#stop) await sleep(SIGNAL_LAG_MS);
    this.#ended = true;
    const released = this.#drain();
    const exit = this.#exit(status);
    if (!released && status.status !== null) await this.#awaitRelease();
    this.#stop?.cancelKill();
    if (this.#stop || status.status === null) await this.#kill();
    shell.stdout.unfollow();
    shell.stderr.unfollow();

    return {
      interrupted: this.#stop?.interrupted ?? false,
      exitCode: exit.exitCode,
      signal: exit.signal,
      error: this.#stop?.reason ?? exit.error,
      seconds,
      cpuSeconds: status.usage.cpuSeconds,
      readBytes: status.usage.readBytes,
      writeBytes: status.usage.writeBytes,
      stdoutTail: this.#stdout.tail(),
      stderrTail: this.#stderr.tail(),
      stdoutBytes: this.#stdout.totalBytes,
      stderrBytes: this.#stderr.totalBytes,
    };
  }

  /** Asks the task to stop, and kills it after `graceMs`. From here on, its exit status is no success. */
  stop(reason: string, interrupted: boolean, graceMs = KILL_GRACE_MS, ask: NodeJS.Signals = 'SIGTERM'): void {
    const killAtMs = nowMs() + graceMs;
    if (this.#ended || (this.#stop && this.#stop.killAtMs <= killAtMs)) return;
    this.#stop?.cancelKill();
    if (!this.#stop) void signalFamily(this.#options.family, ask);
    this.#stop = { reason, interrupted, ...this.#stop, killAtMs, cancelKill: after(graceMs, () => void this.#kill()) };
  }

  async #kill(): Promise<void> {
    this.#killed = true;
    await signalFamily(this.#options.family, 'SIGKILL');
    this.#drain();
  }

  #drain(): boolean {
    const { stdout, stderr } = this.#options.shell;
    const stdoutReleased = stdout.drain(this.#stdout.sink);
    return stderr.drain(this.#stderr.sink) && stdoutReleased;
  }

  #follow(): void {
    this.#options.shell.stdout.follow(this.#stdout.sink);
    this.#options.shell.stderr.follow(this.#stderr.sink);
  }

  #lasts(): void {
    const { outbox, ticket, slot } = this.#options;
    outbox.add({ kind: 'started', ticket, slot, startedAtMs: this.startedAtMs });
    this.#follow();
    this.#flushLater();
  }

  /** Ever less often, so that a week of chatter is thousands of stored chunks and not millions. */
  #flushLater(): void {
    const ageMs = nowMs() - this.startedAtMs;
    const delayMs = this.#options.recipe.eagerOutput ? 20 : Math.min(Math.max(250, ageMs / 100), 60 * SECOND_MS);
    this.#timer = setTimeout(() => {
      this.#stdout.flush();
      this.#stderr.flush();
      this.#flushLater();
    }, delayMs);
  }

  async #awaitRelease(): Promise<void> {
    const { outbox, ticket } = this.#options;
    this.#follow();
    // Time in which the children could not write, because the coordinator was behind, does not count.
    for (let waitedMs = 0; waitedMs < STRAY_GRACE_MS || (this.#stop && !this.#killed); ) {
      const pauseMs = Math.min(50, 1 + waitedMs);
      await sleep(pauseMs);
      if (!outbox.hasRoom && !this.#killed) continue;
      if (this.#drain()) return;
      waitedMs += pauseMs;
    }
    if (!this.#stop) outbox.add({ kind: 'strays', ticket });
    await this.#kill();
  }

  #exit({ status, signal: shellSignal, announced }: ShellStatus): Exit {
    if (status === null) return exitBySignal(shellSignal ?? 'SIGKILL');
    const suspected = signalOfStatus(status);
    if (suspected === undefined) return exitByCode(status);
    const confirmed =
      this.#options.shell.kind === 'dash'
        ? dashAnnouncements(suspected).some((words) => this.#stderr.retract(words))
        : announced;
    return confirmed ? exitBySignal(suspected) : exitByCode(status);
  }
}
