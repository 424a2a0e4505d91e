/** One attempt in one shell, from its command to its outcome. When it resolves, nothing holds the task's output. */
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { EXIT_TO_CONTINUE, type Outcome } from '../model/attempt.ts';
import { formatDuration, SECOND_MS } from '../model/units.ts';
import { after, nowMs } from '../system/clock.ts';
import { ifThere } from '../system/files.ts';
import { signalFamily } from '../system/processes.ts';
import type { HeldTask } from './context.ts';
import { dashAnnouncements, type Exit, exitByCode, exitBySignal, signalOfStatus } from './exit.ts';
import type { Outbox } from './outbox.ts';
import { KILL_GRACE_MS, SIGNAL_LAG_MS, Stop } from './resident.ts';
import type { Road } from './roads.ts';
import type { Shell, ShellStatus } from './shell.ts';
import { SHORT_TASK_MS, Streams } from './streams.ts';

/** How long a finished command's children may go on writing to its output. */
const STRAY_GRACE_MS = SECOND_MS;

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

export class Execution {
  readonly startedAtMs = nowMs();
  readonly #shell: Shell;
  readonly #outbox: Outbox;
  readonly #held: HeldTask;
  readonly #streams: Streams;
  readonly #stop = new Stop();
  #ended = false;
  #killed = false;

  constructor(shell: Shell, outbox: Outbox, held: HeldTask) {
    this.#shell = shell;
    this.#outbox = outbox;
    this.#held = held;
    this.#streams = new Streams(shell, outbox, held.ticket);
  }

  async run(road: Road, slot: number): Promise<Outcome> {
    const [shell, streams, stop] = [this.#shell, this.#streams, this.#stop];
    const { task, attempt, context } = this.#held;
    const { timeoutMs, eagerOutput } = context.recipe;
    const checkpoint = shell.checkpoints + task;
    // A look at the file server is worth it only where there may be something to find.
    const checkpointAtMs = attempt > 1 ? writtenAtMs(checkpoint) : 0;
    const cancelTimeout =
      timeoutMs && after(timeoutMs, () => this.stop(`timed out after ${formatDuration(timeoutMs)}`, false));
    const reply = shell.run(road, task, attempt);
    if (shell.talkative) streams.follow();
    const lasting = setTimeout(() => streams.lasts(slot, this.startedAtMs, eagerOutput), SHORT_TASK_MS);
    const status = await reply;
    const seconds = Math.round((nowMs() - this.startedAtMs) * 1000) / 1e6;
    if (cancelTimeout) cancelTimeout();
    clearTimeout(lasting);
    streams.hold();

    if (status.groupSignalled && stop.reason === undefined) await sleep(SIGNAL_LAG_MS);
    this.#ended = true;
    const released = streams.drain();
    const exit = this.#exit(status);
    if (!released && status.status !== null) await this.#awaitRelease();
    stop.cancelKill();
    if (stop.reason !== undefined || status.status === null) await this.#kill();

    const suspended = exit.exitCode === EXIT_TO_CONTINUE && stop.reason === undefined;
    const { stdoutTail, stderrTail, stdoutBytes, stderrBytes } = streams.end();
    return {
      interrupted: stop.interrupted,
      exitCode: exit.exitCode,
      signal: exit.signal,
      error: suspended ? null : (stop.reason ?? exit.error),
      suspended,
      checkpointed: stop.interrupted && writtenAtMs(checkpoint) > checkpointAtMs,
      result: null,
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
    void signalFamily(this.#shell.family, ask);
  }

  async #kill(): Promise<void> {
    this.#killed = true;
    this.#shell.alive = false;
    await signalFamily(this.#shell.family, 'SIGKILL');
    this.#streams.drain();
  }

  async #awaitRelease(): Promise<void> {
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
    await this.#kill();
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
