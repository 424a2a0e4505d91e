/**
 * A resident shell, which forks a slot's tasks one at a time because forking Node is slow.
 *
 * It leads a session, and its tasks share its process group. It catches the usual signals, so it outlives one sent
 * to the group while its tasks get their default actions. It answers each command with a line: the exit status, and
 * `s` if it was signalled meanwhile.
 */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { bytesFromText } from '../model/bytes.ts';
import { shellWord } from '../model/quote.ts';
import { type Family, signalFamily } from '../system/families.ts';
import { HAS_PROC } from '../system/processes.ts';
import type { TaskPipe } from './pipe.ts';
import { makePipes, type Resident, type ResidentOptions } from './resident.ts';
import type { Road, ShellKind } from './roads.ts';
import { UNKNOWN_USAGE, type Usage, UsageMeter } from './usage.ts';

export interface ShellOptions extends ResidentOptions {
  kind: ShellKind;
  program: string;
  /** Followed by a task's number, it is `$DROVER_CHECKPOINT`. */
  checkpoints: string;
}

export interface ShellStatus {
  /** As `$?` has it; null if the shell itself died. */
  status: number | null;
  /** The signal that the shell itself died of. */
  signal: NodeJS.Signals | null;
  /** A signal reached the whole group, as from a batch system. */
  groupSignalled: boolean;
  /** Bash announced that the command died of a signal, which `$?` alone cannot tell from `exit 137`. */
  announced: boolean;
  /** The shell has been killed, to be rid of what the command left running. */
  hadStrays?: boolean;
  usage: Usage;
}

export interface CommandShell extends Resident {
  readonly kind: ShellKind | 'contained';
  readonly checkpoints: string;
  run(road: Road, task: number, attempt: number): Promise<ShellStatus>;
  /** Signals all that its tasks have started. SIGKILL ends the shell too. */
  signal(name: NodeJS.Signals): Promise<void>;
  sweep(): void;
}

const TRAPS = "trap '__drover_s=s' HUP INT TERM USR1 USR2 XCPU";
/** Ends what the last task left running in the background. */
const SWEEP = 'kill 0;__drover_s=';
const REPLY = 'echo "=$?$__drover_s"';
const REPLY_LINE = /=(\d+)(s?)\n$/;

/** Reads a line about each task and then its text. All is on one line, so that bash numbers a task's lines from 1. */
function bashLoop(redirections: string, checkpoints: string): string {
  const subshell = `(\${__drover_o:+set -$__drover_o};eval "$__drover_c") ${redirections}`;
  return [
    // Options from SHELLOPTS or BASH_ENV are meant for the tasks, and would end or garble this loop.
    '__drover_o=${-//[^euxv]};set +euxv',
    `exec 2>&1;${TRAPS};export DROVER_TASK DROVER_ATTEMPT DROVER_CHECKPOINT`,
    // -N reads in blocks, but the bash of macOS lacks it.
    '((BASH_VERSINFO>4))&&__drover_N=-N||__drover_N=-n',
    `while IFS=' ' read -r DROVER_TASK DROVER_ATTEMPT __drover_n __drover_m;do ${SWEEP};[[ $DROVER_TASK ]]||continue`,
    `DROVER_CHECKPOINT=${shellWord(checkpoints)}$DROVER_TASK`,
    `LC_ALL=C IFS= read -rd '' $__drover_N $__drover_n __drover_c||break`,
    `case $__drover_m in p) eval "$__drover_c" ${redirections};;l) ${subshell} 19>&1;;*) ${subshell};;esac`,
    `${REPLY};done;kill -9 0`,
  ].join(';');
}

export class Shell implements CommandShell {
  readonly kind: ShellKind;
  readonly pid: number;
  readonly family: Family;
  readonly checkpoints: string;
  readonly stdout: TaskPipe;
  readonly stderr: TaskPipe;
  alive = true;
  talkative = false;
  readonly #child: ChildProcess;
  readonly #redirections: string;
  #meter: UsageMeter | undefined;
  #heard = '';
  #sentBytes = 0;
  #answer: ((status: ShellStatus) => void) | undefined;

  static async start(options: ShellOptions): Promise<Shell> {
    const pipe = await makePipes(options.scratch, 'out', 'err');
    const shell = new Shell(options, pipe('out'), pipe('err'));
    try {
      await once(shell.#child, 'spawn');
      const { status } = await shell.run({ shell: options.kind, text: ':' }, 0, 0);
      if (status !== 0) throw new Error(`${options.kind} did not start: ${shell.#heard.trim() || `status ${status}`}`);
    } catch (error) {
      shell.close();
      throw error;
    }
    shell.#meter = new UsageMeter(shell.pid, false);
    return shell;
  }

  private constructor(
    { kind, program, workdir, env, marks, checkpoints }: ShellOptions,
    stdout: TaskPipe,
    stderr: TaskPipe,
  ) {
    this.kind = kind;
    this.checkpoints = checkpoints;
    this.stdout = stdout;
    this.stderr = stderr;
    this.#redirections = HAS_PROC
      ? '</dev/null >/proc/self/fd/3 2>/proc/self/fd/4 3<&- 4<&-'
      : `</dev/null >${shellWord(stdout.path)} 2>${shellWord(stderr.path)}`;
    this.#child = spawn(
      program,
      kind === 'bash' ? ['--norc', '-c', bashLoop(this.#redirections, checkpoints)] : ['-s'],
      {
        argv0: 'bash',
        cwd: workdir,
        env,
        detached: true,
        stdio: ['pipe', 'pipe', 'ignore', ...(HAS_PROC ? [stdout.fd, stderr.fd] : [])],
      },
    );
    this.pid = this.#child.pid ?? 0;
    this.family = { leaders: [this.pid], marks };
    this.#child.stdin?.on('error', () => {}); // Its exit says the rest.
    this.#child.stdout?.on('data', (bytes: Buffer) => this.#hear(bytes.toString('latin1')));
    this.#child.on('exit', (_code, signal) => {
      this.alive = false;
      this.#answer?.({ status: null, signal, groupSignalled: false, announced: false, usage: UNKNOWN_USAGE });
    });
    if (kind === 'dash') this.#send(`exec 2>&1;${TRAPS};trap 'kill -9 0' EXIT;__drover_k=${shellWord(checkpoints)}\n`);
  }

  /** For dash, `text` must be one simple command. */
  run({ text, manner }: Road, task: number, attempt: number): Promise<ShellStatus> {
    if (this.kind === 'bash') {
      const length = text.isWellFormed() ? Buffer.byteLength(text) : bytesFromText(text).length;
      this.#send(`${task} ${attempt} ${length} ${manner?.[0] ?? ''}\n${text}`);
    } else {
      this.#send(
        `${SWEEP};DROVER_TASK=${task} DROVER_ATTEMPT=${attempt} DROVER_CHECKPOINT=\${__drover_k}${task} ${text} ${this.#redirections};${REPLY}\n`,
      );
    }
    return new Promise((resolve) => {
      this.#answer = resolve;
    });
  }

  signal(name: NodeJS.Signals): Promise<void> {
    return signalFamily(this.family, name);
  }

  /** Each command sweeps first. This is for when none follows at once. */
  sweep(): void {
    this.#send(this.kind === 'bash' ? '\n' : `${SWEEP}\n`);
  }

  /** The shell kills its own group when its input ends. */
  close(): void {
    this.alive = false;
    this.#child.stdin?.destroy();
    this.#child.stdout?.destroy();
    this.stdout.close();
    this.stderr.close();
    this.#meter?.close();
  }

  #send(text: string): void {
    const data = text.isWellFormed() ? text : bytesFromText(text);
    this.#sentBytes += Buffer.byteLength(data);
    this.#child.stdin?.write(data);
  }

  #hear(text: string): void {
    this.#heard += text;
    const reply = REPLY_LINE.exec(this.#heard);
    if (!reply) return;
    const usage = this.#meter?.take(this.#sentBytes, this.#heard.length) ?? UNKNOWN_USAGE;
    if (this.#meter || reply[1] === '0') this.#heard = '';
    this.#sentBytes = 0;
    this.#answer?.({
      status: Number(reply[1]),
      signal: null,
      groupSignalled: reply[2] === 's',
      announced: reply.index > 0,
      usage,
    });
  }
}
