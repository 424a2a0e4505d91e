/**
 * A runner is the warm process that calls a function, by the line protocol of docs/runners.md.
 *
 * While a batch is under way, replies are read only once a millisecond, so that the runner's write after each call
 * wakes nobody and costs next to nothing.
 */

import { setTimeout as sleep } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { printable } from '../../model/bytes.ts';
import { RUNNER_EXIT_MS, type RunnerExitNotice } from '../../model/runner.ts';
import { withTimeout } from '../../model/timers.ts';
import { formatDuration, KIB, MIB } from '../../model/units.ts';
import { MAX_VALUE_BYTES } from '../../model/value.ts';
import { findBackgroundProcesses } from '../../system/background-processes.ts';
import { nowMs } from '../../system/clock.ts';
import { killTrees } from '../../system/process-tree.ts';
import { HAS_PROC, isWritingFile, readCommandLine, readLiveStat, trySignal } from '../../system/processes.ts';
import { BACKGROUND_TIMEOUT_MS } from '../exec/exit.ts';
import { makePipes } from '../exec/pipe.ts';
import { BATCH_SIGNALS } from '../exec/stop-request.ts';
import { LocalProcess, PIPE_NAMES, type WarmProcessOptions } from '../exec/warm-process.ts';
import type { RunContext } from '../run-context.ts';

const NEWLINE = 0x0a;
const MAX_LINE_BYTES = MAX_VALUE_BYTES + MIB;
const MAX_LOADED_FUNCTIONS = 8;
/** Node cannot unload a module, so a runner that has loaded this many functions is replaced. */
const MAX_LOADS = 256;
const MAX_EXIT_OUTPUT_BYTES = 2 * KIB;
const POLL_MS = 10;

export interface RunnerExit extends Partial<RunnerExitNotice> {
  /** The Node runner gave up waiting for timers or connections. */
  wasForced?: boolean;
}

export interface RunnerListener {
  /** Null stands for a line that is over the limit. */
  onLine(text: string | null): void;
  onExit(code: number | null, signal: NodeJS.Signals | null): void;
  /** Many more lines are on their way. */
  readonly expectsMany: boolean;
}

export class Runner extends LocalProcess {
  /** An attempt has been charged with the runner's end, so there is no exit to wait for. */
  hasCrashed = false;
  listener: RunnerListener | undefined;
  gpus: string[] = [];
  /** The runner has made calls for these runs, and has not been released from them. */
  readonly servedRuns = new Set<RunContext>();
  readonly #loaded = new LRUCache<string, string>({ max: MAX_LOADED_FUNCTIONS });
  #loads = 0;
  #partial: Buffer[] = [];
  #partialBytes = 0;

  static async start(argv: string[], options: WarmProcessOptions): Promise<Runner> {
    const pipes = await makePipes(options.scratch, PIPE_NAMES);
    const runner = new Runner(argv, options, pipes, (openEnd) => ({ stdio: ['ignore', ...PIPE_NAMES.map(openEnd)] }));
    return runner.awaitStart(true);
  }

  /** Returns whether the function is set up, and counts it as recently used. */
  touchFunction(functionKey: string): boolean {
    return this.#loaded.get(functionKey) !== undefined;
  }

  /** Only one of the runs that are over is remembered, since one is enough for a release. */
  noteServed(context: RunContext): void {
    if (this.servedRuns.has(context)) return;
    for (const earlier of [...this.servedRuns].filter(({ isOver }) => isOver).slice(1)) this.servedRuns.delete(earlier);
    this.servedRuns.add(context);
  }

  needsReplacingFor(functionKey: string): boolean {
    return this.#loads >= MAX_LOADS && !this.#loaded.has(functionKey);
  }

  noteLoaded(functionKey: string): void {
    this.#loads++;
    this.#loaded.set(functionKey, functionKey);
  }

  /** Forgets the least recently used function and gives its key, if there is no room for another. */
  evictFunction(): string | undefined {
    return this.#loaded.size >= MAX_LOADED_FUNCTIONS ? this.#loaded.pop() : undefined;
  }

  send(line: string): void {
    this.write(`${line}\n`);
  }

  /** Asks one of Drover's own runners whether it has a file open for writing, or an exit handler of the user's. */
  async hasWorkAtExit(): Promise<boolean> {
    this.send('{"idle":true}');
    const reply = await this.#awaitLine(() => this.alive);
    return reply !== '{"stays":true}';
  }

  /** Lets an idle runner exit by itself, and then closes it. */
  async end(): Promise<RunnerExit> {
    this.alive = false;
    if (this.#hasExited || this.hasCrashed) {
      this.close();
      return {};
    }
    let printed = Buffer.alloc(0);
    const keep = (bytes: Buffer): void => {
      printed = Buffer.concat([printed, bytes]).subarray(-MAX_EXIT_OUTPUT_BYTES);
    };
    for (const pipe of [this.stdout, this.stderr]) pipe.follow(keep);
    this.requests.destroy();
    const killAtMs = nowMs() + RUNNER_EXIT_MS;
    let wasForced = false;
    await this.#awaitLine((line) => {
      wasForced ||= line === '{"cutOff":true}';
      return false;
    });
    const leftRunning = this.#hasExited ? await this.#awaitChildren(killAtMs) : undefined;
    for (const pipe of [this.stdout, this.stderr]) pipe.drain(keep);
    const { message, hasFailed = false } = this.#describeBadExit() ?? leftRunning ?? {};
    this.close();
    const summary = hasFailed ? `${message}; files that it had open may be incomplete` : message;
    if (printed.length === 0) return { message: summary, hasFailed, wasForced };
    const lines = printed.toString().trimEnd().replace(/^/gm, '  | ');
    return { message: `${summary ?? 'a runner printed this as it ended'}:\n${lines}`, hasFailed, wasForced };
  }

  override close(): void {
    if (this.pid) trySignal(-this.pid, 'SIGKILL');
    super.close();
  }

  get #hasExited(): boolean {
    return this.child.exitCode !== null || this.child.signalCode !== null;
  }

  /**
   * A child that the runner wrote to, such as a gzip, finishes only once the runner has gone. Children get as long as a
   * command's background processes do, and any that outlast that are killed.
   */
  async #awaitChildren(killAtMs: number): Promise<RunnerExit | undefined> {
    const untilMs = Math.min(killAtMs, nowMs() + BACKGROUND_TIMEOUT_MS);
    let children: number[];
    do {
      children = await findBackgroundProcesses(this.tree, this.pidsAtStart);
      if (children.length === 0) return undefined;
      while (children.some((pid) => trySignal(pid, 0) && (!HAS_PROC || readLiveStat(pid))) && nowMs() < untilMs)
        await sleep(POLL_MS);
    } while (nowMs() < untilMs);
    const writer = children.find(isWritingFile);
    const name = printable((writer === undefined ? children : [writer]).map(readCommandLine).find(Boolean) ?? '', 80);
    killTrees(this.tree);
    return { message: `a runner left a process running, which was killed (${name})`, hasFailed: writer !== undefined };
  }

  #describeBadExit(): RunnerExit | undefined {
    const { exitCode, signalCode } = this.child;
    if (exitCode === 0) return undefined;
    if (signalCode && BATCH_SIGNALS.includes(signalCode)) return { message: `a runner was ended by ${signalCode}` };
    const what = this.#hasExited
      ? `ended with ${signalCode ?? `exit code ${exitCode}`}`
      : `was killed, because it did not exit within ${formatDuration(RUNNER_EXIT_MS)} of the end of its requests`;
    return { message: `a runner ${what}`, hasFailed: true };
  }

  /** Gives undefined if the runner exits first, or takes longer than it may take to exit. */
  async #awaitLine(isWanted: (line: string | null) => boolean): Promise<string | null | undefined> {
    let listener: RunnerListener | undefined;
    const wanted = new Promise<string | null | undefined>((resolve) => {
      const onLine = (line: string | null): void => {
        if (isWanted(line)) resolve(line);
      };
      listener = { onLine, onExit: () => resolve(undefined), expectsMany: false };
    });
    this.listener = listener;
    const line = await withTimeout(wanted, RUNNER_EXIT_MS);
    if (this.listener === listener) this.listener = undefined;
    return line;
  }

  protected onExit(code: number | null, signal: NodeJS.Signals | null): void {
    this.listener?.onExit(code, signal);
  }

  protected onReply(bytes: Buffer): boolean {
    const end = bytes.lastIndexOf(NEWLINE);
    // The bytes are copied out first, since a listener may read other pipes into the same buffer.
    const whole = end < 0 ? undefined : Buffer.concat([...this.#partial, bytes.subarray(0, end)]);
    if (whole) [this.#partial, this.#partialBytes] = [[], 0];
    if (end + 1 < bytes.length) this.#partial.push(Buffer.from(bytes.subarray(end + 1)));
    this.#partialBytes += bytes.length - end - 1;
    for (const line of whole?.toString().split('\n') ?? []) {
      // A line that nobody has asked for means that the runner's replies are out of step.
      if (!this.listener && line !== '') this.alive = false;
      this.listener?.onLine(line);
    }
    if (this.#partialBytes > MAX_LINE_BYTES) {
      [this.#partial, this.#partialBytes] = [[], 0];
      this.listener?.onLine(null);
    }
    if (!this.listener?.expectsMany) return true;
    setTimeout(() => this.replies.resume(), 1);
    return false;
  }
}
