/**
 * A runner's process, and the lines that go to and from it.
 *
 * Replies come through a FIFO. While a batch is under way it is read only once a millisecond, so that the runner's
 * write after each call wakes nobody and costs next to nothing.
 */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync } from 'node:fs';
import { Writable } from 'node:stream';
import { REQUEST_FD } from '../model/runner.ts';
import { MIB } from '../model/units.ts';
import { MAX_VALUE_BYTES } from '../model/value.ts';
import type { Family } from '../system/families.ts';
import { signal } from '../system/processes.ts';
import type { TaskPipe } from './pipe.ts';
import { makePipes, type Resident, type ResidentOptions } from './resident.ts';
import { type Usage, UsageMeter } from './usage.ts';

const NEWLINE = 0x0a;
const MAX_LINE_BYTES = MAX_VALUE_BYTES + MIB;
/** How many functions a runner keeps set up. */
const MAX_LOADED = 8;

export interface RunnerListener {
  /** Null stands for a line that is over the limit. */
  line(text: string | null): void;
  exited(code: number | null, signal: NodeJS.Signals | null): void;
  /** Many more lines are on their way. */
  readonly expectsMany: boolean;
}

export class Runner implements Resident {
  readonly pid: number;
  readonly family: Family;
  readonly stdout: TaskPipe;
  readonly stderr: TaskPipe;
  alive = true;
  talkative = false;
  listener: RunnerListener | undefined;
  readonly #replies: TaskPipe;
  readonly #child: ChildProcess;
  readonly #loaded = new Set<string>();
  #meter: UsageMeter | undefined;
  #partial: Buffer[] = [];
  #partialBytes = 0;
  #sentBytes = 0;
  #heardBytes = 0;

  static async start(argv: string[], options: ResidentOptions): Promise<Runner> {
    const pipe = await makePipes(options.scratch, 'out', 'err', 'replies');
    const runner = new Runner(argv, options, [pipe('out'), pipe('err'), pipe('replies')]);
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
    { workdir, env, marks }: ResidentOptions,
    pipes: [TaskPipe, TaskPipe, TaskPipe],
  ) {
    [this.stdout, this.stderr, this.#replies] = pipes;
    const ends = pipes.map(({ path }) => openSync(path, 'w'));
    const [stdout, stderr, replies] = ends;
    this.#child = spawn(program, args, {
      cwd: workdir,
      env,
      detached: true,
      stdio: ['ignore', stdout, stderr, 'pipe', replies],
    });
    ends.forEach((fd) => closeSync(fd));
    this.pid = this.#child.pid ?? 0;
    this.family = { leaders: [this.pid], marks };
    // Where descriptors have run out, it has no streams. Its exit says more than a failed write.
    this.#child.stdio?.[REQUEST_FD]?.on('error', () => {});
    this.#replies.follow((bytes) => {
      this.#hear(bytes);
      if (!this.listener?.expectsMany) return true;
      setTimeout(() => this.#replies.resume(), 1);
      return false;
    });
    this.#child.on('exit', (code, killedBy) => {
      this.catchUp();
      this.alive = false;
      this.listener?.exited(code, killedBy);
    });
  }

  /** Whether the function is set up. Asking counts as using it. */
  has(functionKey: string): boolean {
    return this.#loaded.delete(functionKey) && this.#loaded.add(functionKey).size > 0;
  }

  noteLoaded(functionKey: string): void {
    this.#loaded.add(functionKey);
  }

  /** Forgets the function that was used longest ago, if there is no room for another. */
  evict(): string | undefined {
    const [oldest] = this.#loaded;
    return oldest !== undefined && this.#loaded.size >= MAX_LOADED && this.#loaded.delete(oldest) ? oldest : undefined;
  }

  send(line: string): void {
    const requests = this.#child.stdio[REQUEST_FD];
    this.#sentBytes += Buffer.byteLength(line) + 1;
    if (requests instanceof Writable) requests.write(`${line}\n`);
  }

  /** Hears all that has been written so far. */
  catchUp(): void {
    this.#replies.drain((bytes) => this.#hear(bytes) ?? true);
  }

  /** What it has used since this was last asked. */
  usage(): Usage | undefined {
    const usage = this.#meter?.take(this.#sentBytes, this.#heardBytes);
    this.#sentBytes = this.#heardBytes = 0;
    return usage;
  }

  close(): void {
    if (this.pid) signal(-this.pid, 'SIGKILL');
    this.alive = false;
    this.#child.removeAllListeners('exit').stdio?.[REQUEST_FD]?.destroy();
    for (const pipe of [this.stdout, this.stderr, this.#replies]) pipe.close();
    this.#meter?.close();
  }

  #hear(bytes: Buffer): undefined {
    this.#heardBytes += bytes.length;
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
      this.listener?.line(line);
    }
    if (this.#partialBytes <= MAX_LINE_BYTES) return;
    [this.#partial, this.#partialBytes] = [[], 0];
    this.listener?.line(null);
  }
}
