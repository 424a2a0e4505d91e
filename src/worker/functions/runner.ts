/**
 * A runner's process, and the lines that go to and from it.
 *
 * Requests and replies go through FIFOs, which a runner can open as /dev/fd/3 and /dev/fd/4, as it could not a socket.
 * While a batch is under way, replies are read only once a millisecond, so that the runner's write after each call
 * wakes nobody and costs next to nothing.
 */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, constants, openSync } from 'node:fs';
import { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { printable } from '../../model/bytes.ts';
import { MAY_BE_INCOMPLETE, RUNNER_EXIT_MS } from '../../model/runner.ts';
import { formatDuration, KIB, MIB } from '../../model/units.ts';
import { MAX_VALUE_BYTES } from '../../model/value.ts';
import { findBackgroundProcesses, recentPidCounter } from '../../system/background-processes.ts';
import { nowMs } from '../../system/clock.ts';
import { killTrees, type ProcessTree } from '../../system/process-tree.ts';
import { HAS_PROC, isWritingFile, readCommandLine, readLiveStat, trySignal } from '../../system/processes.ts';
import { BACKGROUND_TIMEOUT_MS } from '../exec/background.ts';
import type { TaskPipe } from '../exec/pipe.ts';
import { makePipes, type WarmProcess, type WarmProcessOptions } from '../exec/warm-process.ts';
import { type Usage, UsageMeter } from '../resources/usage.ts';
import type { RunContext } from '../run-context.ts';

const NEWLINE = 0x0a;
const MAX_LINE_BYTES = MAX_VALUE_BYTES + MIB;
/** How many functions a runner keeps set up. */
const MAX_LOADED = 8;
/** Node cannot unload a module, so a runner that has loaded this many functions is replaced. */
const MAX_LOADS = 256;
const MAX_EXIT_OUTPUT_BYTES = 2 * KIB;
const POLL_MS = 10;
/** A batch system sends these to every process of a job whose time is over. */
const SITE_SIGNAL = /TERM|INT|USR|HUP|XCPU/;

export interface RunnerExit {
  /** What the user should hear of it. */
  words?: string;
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

export class Runner implements WarmProcess {
  readonly pid: number;
  readonly tree: ProcessTree;
  readonly stdout: TaskPipe;
  readonly stderr: TaskPipe;
  alive = true;
  hasLargeOutput = false;
  /** An attempt has answered for its end, so there is no exit to wait for. */
  hasCrashed = false;
  listener: RunnerListener | undefined;
  /** The runs that it has made calls for, and has not been released from. */
  readonly servedRuns = new Set<RunContext>();
  readonly #requests: Socket;
  readonly #replies: TaskPipe;
  readonly #child: ChildProcess;
  readonly #loaded = new Set<string>();
  readonly #pidsAtStart = recentPidCounter();
  #loads = 0;
  #meter: UsageMeter | undefined;
  #partial: Buffer[] = [];
  #partialBytes = 0;
  #sentBytes = 0;
  #receivedBytes = 0;

  static async start(argv: string[], options: WarmProcessOptions): Promise<Runner> {
    const pipe = await makePipes(options.scratch, 'out', 'err', 'requests', 'replies');
    const runner = new Runner(argv, options, [pipe('out'), pipe('err'), pipe('requests'), pipe('replies')]);
    try {
      await once(runner.#child, 'spawn');
    } catch (error) {
      runner.close();
      throw error;
    }
    runner.#meter = new UsageMeter(runner.pid, true);
    return runner;
  }

  private constructor(
    [program = '', ...args]: string[],
    { workdir, env, envMarks }: WarmProcessOptions,
    pipes: [TaskPipe, TaskPipe, TaskPipe, TaskPipe],
  ) {
    const requests = pipes[2];
    [this.stdout, this.stderr, , this.#replies] = pipes;
    const fd = openSync(requests.path, constants.O_WRONLY | constants.O_NONBLOCK);
    // The runner's exit says more than a failed write.
    this.#requests = new Socket({ fd, readable: false }).on('error', () => {});
    const ends = pipes.map((pipe) => openSync(pipe.path, pipe === requests ? 'r' : 'w'));
    requests.close();
    this.#child = spawn(program, args, {
      cwd: workdir,
      env,
      detached: true,
      stdio: ['ignore', ...ends],
    });
    ends.forEach((end) => closeSync(end));
    this.pid = this.#child.pid ?? 0;
    this.tree = { leaders: [this.pid], envMarks };
    this.#replies.follow((bytes) => {
      this.#receive(bytes);
      if (!this.listener?.expectsMany) return true;
      setTimeout(() => this.#replies.resume(), 1);
      return false;
    });
    this.#child.on('exit', (code, killedBy) => {
      this.readReplies();
      this.alive = false;
      this.listener?.onExit(code, killedBy);
    });
  }

  /** Whether the function is set up. Asking counts as using it. */
  touchFunction(functionKey: string): boolean {
    return this.#loaded.delete(functionKey) && this.#loaded.add(functionKey).size > 0;
  }

  /** Of the runs that are over, one is enough to remember. */
  noteServed(context: RunContext): void {
    if (this.servedRuns.has(context)) return;
    for (const earlier of [...this.servedRuns].filter(({ isOver }) => isOver).slice(1)) this.servedRuns.delete(earlier);
    this.servedRuns.add(context);
  }

  /** Whether a new runner should load this function in its place. */
  needsReplacingFor(functionKey: string): boolean {
    return this.#loads >= MAX_LOADS && !this.#loaded.has(functionKey);
  }

  noteLoaded(functionKey: string): void {
    this.#loads++;
    this.#loaded.add(functionKey);
  }

  /** Forgets the function that was used longest ago, if there is no room for another. */
  evict(): string | undefined {
    const [oldest] = this.#loaded;
    return oldest !== undefined && this.#loaded.size >= MAX_LOADED && this.#loaded.delete(oldest) ? oldest : undefined;
  }

  send(line: string): void {
    this.#sentBytes += Buffer.byteLength(line) + 1;
    this.#requests.write(`${line}\n`);
  }

  /** Hears all that has been written so far. */
  readReplies(): void {
    this.#replies.drain((bytes) => this.#receive(bytes) ?? true);
  }

  /** What it has used since this was last asked. */
  takeUsage(): Usage | undefined {
    const usage = this.#meter?.take(this.#sentBytes, this.#receivedBytes);
    this.#sentBytes = this.#receivedBytes = 0;
    return usage;
  }

  /** Asks one of Drover's own runners whether it has a file open for writing, or an exit handler of the user's. */
  async hasWorkAtExit(): Promise<boolean> {
    this.send('{"idle":true}');
    return (await this.#nextLine()) !== '{"stays":true}';
  }

  /** Lets an idle runner exit by itself, and then closes it. */
  async end(): Promise<RunnerExit> {
    this.alive = false;
    if (this.#hasExited || this.hasCrashed) {
      this.close();
      return {};
    }
    let printed = Buffer.alloc(0);
    const keep = (bytes: Buffer): boolean => {
      printed = Buffer.concat([printed, bytes]).subarray(-MAX_EXIT_OUTPUT_BYTES);
      return true;
    };
    for (const pipe of [this.stdout, this.stderr]) pipe.follow(keep);
    this.#requests.destroy();
    const killAtMs = nowMs() + RUNNER_EXIT_MS;
    let wasForced = false;
    await this.#nextLine((line) => {
      wasForced ||= line === '{"cutOff":true}';
      return false;
    });
    const leftRunning = this.#hasExited ? await this.#awaitChildren(killAtMs) : undefined;
    for (const pipe of [this.stdout, this.stderr]) pipe.drain(keep);
    const failure = this.#describeBadExit() ?? leftRunning;
    this.close();
    const lines = printed.toString().trimEnd().replace(/^/gm, '  | ');
    const words = printed.length > 0 ? `${failure ?? 'a runner printed this as it ended'}:\n${lines}` : failure;
    return { words, wasForced };
  }

  close(): void {
    if (this.pid) trySignal(-this.pid, 'SIGKILL');
    this.alive = false;
    this.#child.removeAllListeners('exit');
    this.#requests.destroy();
    for (const pipe of [this.stdout, this.stderr, this.#replies]) pipe.close();
    this.#meter?.close();
  }

  get #hasExited(): boolean {
    return this.#child.exitCode !== null || this.#child.signalCode !== null;
  }

  /**
   * A child that the runner wrote to, such as a gzip, finishes only once the runner has gone. Children get as long as a
   * command's background processes do. Resolves to words about any that have outlasted that.
   */
  async #awaitChildren(killAtMs: number): Promise<string | undefined> {
    const untilMs = Math.min(killAtMs, nowMs() + BACKGROUND_TIMEOUT_MS);
    let children: number[];
    do {
      children = await findBackgroundProcesses(this.tree, this.#pidsAtStart);
      if (children.length === 0) return undefined;
      while (children.some((pid) => trySignal(pid, 0) && (!HAS_PROC || readLiveStat(pid))) && nowMs() < untilMs)
        await sleep(POLL_MS);
    } while (nowMs() < untilMs);
    const writer = children.find(isWritingFile);
    const name = printable((writer === undefined ? children : [writer]).map(readCommandLine).find(Boolean) ?? '', 80);
    killTrees(this.tree);
    const words = `a runner left a process running, which was killed (${name})`;
    return writer === undefined ? words : `${words}; ${MAY_BE_INCOMPLETE}`;
  }

  #describeBadExit(): string | undefined {
    const { exitCode, signalCode } = this.#child;
    if (exitCode === 0) return undefined;
    if (SITE_SIGNAL.test(signalCode ?? '')) return `a runner was ended by ${signalCode}`;
    const what = this.#hasExited
      ? `ended with ${signalCode ?? `exit code ${exitCode}`}`
      : `was killed, because it did not exit within ${formatDuration(RUNNER_EXIT_MS)} of the end of its requests`;
    return `a runner ${what}; ${MAY_BE_INCOMPLETE}`;
  }

  /** Undefined if the runner exits first, or takes longer than it may take to exit. */
  #nextLine(isWanted: (line: string | null) => boolean = () => this.alive): Promise<string | null | undefined> {
    return new Promise((resolve) => {
      const finish = (line?: string | null): void => {
        clearTimeout(timer);
        this.listener = undefined;
        resolve(line);
      };
      const timer = setTimeout(finish, RUNNER_EXIT_MS);
      this.listener = { onLine: (line) => isWanted(line) && finish(line), onExit: () => finish(), expectsMany: false };
    });
  }

  #receive(bytes: Buffer): undefined {
    this.#receivedBytes += bytes.length;
    const end = bytes.lastIndexOf(NEWLINE);
    // The bytes are copied out first, since a listener may read other pipes into the same buffer.
    const lines =
      end < 0
        ? []
        : Buffer.concat([...this.#partial.splice(0), bytes.subarray(0, end)])
            .toString()
            .split('\n');
    if (end >= 0) this.#partialBytes = 0;
    if (end + 1 < bytes.length) this.#partial.push(Buffer.from(bytes.subarray(end + 1)));
    this.#partialBytes += bytes.length - end - 1;
    for (const line of lines) {
      // A line that nobody has asked for means that its answers are out of step.
      if (!this.listener && line !== '') this.alive = false;
      this.listener?.onLine(line);
    }
    if (this.#partialBytes <= MAX_LINE_BYTES) return;
    [this.#partial, this.#partialBytes] = [[], 0];
    this.listener?.onLine(null);
  }
}
