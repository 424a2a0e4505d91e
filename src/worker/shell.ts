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
import { type Family, killFamily, signalFamily } from '../system/families.ts';
import { commandLineOf, HAS_PROC, liveStat } from '../system/processes.ts';
import { findSurvivors, forksSoFar } from '../system/survivors.ts';
import type { TaskPipe } from './pipe.ts';
import { readReport, reportingInBash } from './pipelines.ts';
import { makePipes, type Resident, type ResidentOptions } from './resident.ts';
import { actsOnBash, inOwnShell, type Road, type ShellKind } from './roads.ts';
import { UNKNOWN_USAGE, type Usage, UsageMeter } from './usage.ts';

export interface ShellOptions extends ResidentOptions {
  kind: ShellKind;
  program: string;
  /** Followed by a task's number, it is `$DROVER_CHECKPOINT`. */
  checkpoints: string;
  pipefail: boolean;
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
  /** The status of each stage of its last pipeline, if the command has reported them. */
  stages?: number[];
  usage: Usage;
}

export interface CommandShell extends Resident {
  readonly kind: ShellKind | 'contained';
  readonly checkpoints: string;
  /** What the shell itself has said without answering, such as that it cannot fork. */
  readonly complaints?: string;
  run(road: Road, task: number, attempt: number): Promise<ShellStatus>;
  /** The command lines of the processes that the last command started, and that are still running. */
  background(): Promise<string[]>;
  /** Kills the processes that `background` last found, and spares the shell. */
  killBackground(): void;
  /** Signals all that its tasks have started. SIGKILL ends the shell too. */
  signal(name: NodeJS.Signals): Promise<void>;
}

const TRAPS = "trap '__drover_s=s' HUP INT TERM USR1 USR2 XCPU";
const REPLY = 'echo "=$?$__drover_s"';
const REPLY_LINE = /=(\d+)(s?)\n$/;

/** Undoes Node's raising of the soft limit on open files. */
const limitOf = ({ openFiles }: ShellOptions): string => (openFiles ? `ulimit -Sn ${shellWord(openFiles)};` : '');

/** Reads a line about each task and then its text. All is on one line, so that bash numbers a task's lines from 1. */
function bashLoop(redirections: string, options: ShellOptions): string {
  const { checkpoints, pipefail } = options;
  return [
    `exec 2>&1;${limitOf(options)}${TRAPS};export DROVER_TASK DROVER_ATTEMPT DROVER_CHECKPOINT;set ${pipefail ? '-' : '+'}o pipefail`,
    // -N reads in blocks, but the bash of macOS lacks it.
    '((BASH_VERSINFO>4))&&__drover_N=-N||__drover_N=-n',
    `while TMOUT= IFS=' ' read -r DROVER_TASK DROVER_ATTEMPT __drover_n __drover_m;do __drover_s=`,
    `DROVER_CHECKPOINT=${shellWord(checkpoints)}$DROVER_TASK`,
    `LC_ALL=C IFS= read -rd '' $__drover_N $__drover_n __drover_c||break`,
    `case $__drover_m in pipeline) eval "$__drover_c" ${redirections};;*) (eval "$__drover_c") ${redirections};;esac`,
    `${REPLY};done;kill -9 0`,
  ].join(';');
}

/** The words that start a bash as if from the worker's environment, with the variables that the resident one lacks. */
function ownBashWords({ program, env, pipefail }: ShellOptions): string {
  const variables = Object.entries(env).flatMap(([name, value]) => (actsOnBash(name) ? `${name}=${value}` : []));
  const bash = [program, '--norc', ...(pipefail ? ['-o', 'pipefail'] : [])];
  return (variables.length > 0 ? ['/usr/bin/env', ...variables, ...bash] : bash).map(shellWord).join(' ');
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
  /** A command writes the statuses of its stages to this pipe. Only bash runs pipelines, and so only bash has one. */
  readonly #report: TaskPipe | undefined;
  readonly #child: ChildProcess;
  readonly #redirections: string;
  readonly #ownBash: string;
  /** A child of bash would be one level deeper than a child of the worker. This assignment undoes that. */
  readonly #level: string;
  #meter: UsageMeter | undefined;
  #heard = '';
  #sentBytes = 0;
  #forksAtStart = forksSoFar();
  #survivors: number[] = [];
  #answer: ((status: ShellStatus) => void) | undefined;

  static async start(options: ShellOptions): Promise<Shell> {
    const reports = options.kind === 'bash' && options.pipefail;
    const pipe = await makePipes(options.scratch, 'out', 'err', ...(reports ? ['report'] : []));
    const shell = new Shell(options, pipe('out'), pipe('err'), reports ? pipe('report') : undefined);
    try {
      await once(shell.#child, 'spawn');
      const { status } = await shell.#ask(':', 'subshell', 0, 0);
      if (status !== 0) throw new Error(`${options.kind} did not start: ${shell.#heard.trim() || `status ${status}`}`);
    } catch (error) {
      shell.close();
      throw error;
    }
    shell.#meter = new UsageMeter(shell.pid, false);
    return shell;
  }

  private constructor(options: ShellOptions, stdout: TaskPipe, stderr: TaskPipe, report: TaskPipe | undefined) {
    const { kind, program, workdir, env, marks, checkpoints } = options;
    this.kind = kind;
    this.checkpoints = checkpoints;
    this.stdout = stdout;
    this.stderr = stderr;
    this.#report = report;
    this.#ownBash = ownBashWords(options);
    this.#level = `SHLVL=${Number(env.SHLVL) || 0}`;
    this.#redirections = HAS_PROC
      ? '</dev/null >/proc/self/fd/3 2>/proc/self/fd/4 3<&- 4<&-'
      : `</dev/null >${shellWord(stdout.path)} 2>${shellWord(stderr.path)}`;
    this.#child = spawn(program, kind === 'bash' ? ['--norc', '-c', bashLoop(this.#redirections, options)] : ['-s'], {
      argv0: 'bash',
      cwd: workdir,
      env: Object.fromEntries(Object.entries(env).filter(([name]) => !actsOnBash(name))),
      detached: true,
      stdio: ['pipe', 'pipe', 'ignore', ...(HAS_PROC ? [stdout.fd, stderr.fd] : [])],
    });
    this.pid = this.#child.pid ?? 0;
    this.family = { leaders: [this.pid], marks };
    this.#child.stdin?.on('error', () => {}); // Its exit says the rest.
    this.#child.stdout?.on('data', (bytes: Buffer) => this.#hear(bytes.toString('latin1')));
    this.#child.on('exit', (_code, signal) => {
      this.alive = false;
      this.#answer?.({ status: null, signal, groupSignalled: false, announced: false, usage: UNKNOWN_USAGE });
    });
    if (kind === 'dash')
      this.#send(`exec 2>&1;${limitOf(options)}${TRAPS};trap 'kill -9 0' EXIT;__drover_k=${shellWord(checkpoints)}\n`);
  }

  get complaints(): string {
    return this.#heard;
  }

  run(road: Road, task: number, attempt: number): Promise<ShellStatus> {
    this.#forksAtStart = forksSoFar();
    this.#survivors = [];
    return this.#ask(road.prefix + this.#textOf(road), road.manner, task, attempt);
  }

  async background(): Promise<string[]> {
    // While some that are known live on, there is no need to search for more.
    const known = this.#survivors.filter((pid) => liveStat(pid));
    this.#survivors = known.length > 0 ? known : await findSurvivors(this.family, this.#forksAtStart);
    return this.#survivors.map(commandLineOf);
  }

  killBackground(): void {
    killFamily({ leaders: this.#survivors, marks: [] });
  }

  signal(name: NodeJS.Signals): Promise<void> {
    return signalFamily(this.family, name);
  }

  /** The shell kills its own group when its input ends. */
  close(): void {
    this.alive = false;
    this.#child.stdin?.destroy();
    this.#child.stdout?.destroy();
    for (const pipe of [this.stdout, this.stderr, this.#report]) pipe?.close();
    this.#meter?.close();
  }

  #textOf({ manner, command, syntax }: Road): string {
    if (this.kind === 'dash') return command;
    if (manner === 'program') return `${syntax ? '' : this.#level} exec ${command}`;
    const path = this.#report?.path.replace(/^\/proc\/self/, `/proc/${process.pid}`);
    const text = syntax && path ? reportingInBash(command, syntax, shellWord(path)) : command;
    return manner === 'own' ? `${this.#level} ${inOwnShell(this.#ownBash, 'bash', text)}` : text || ':';
  }

  /** For dash, `text` must be one simple command. */
  #ask(text: string, manner: Road['manner'], task: number, attempt: number): Promise<ShellStatus> {
    if (this.kind === 'bash') {
      const length = text.isWellFormed() ? Buffer.byteLength(text) : bytesFromText(text).length;
      this.#send(`${task} ${attempt} ${length} ${manner}\n${text}`);
    } else {
      this.#send(
        `__drover_s=;DROVER_TASK=${task} DROVER_ATTEMPT=${attempt} DROVER_CHECKPOINT=\${__drover_k}${task} ${text} ${this.#redirections};${REPLY}\n`,
      );
    }
    return new Promise((resolve) => {
      this.#answer = resolve;
    });
  }

  #readReport(): number[] | undefined {
    let text = '';
    this.#report?.drain((bytes) => (text += bytes.toString('latin1')) !== '');
    return readReport(text);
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
      stages: reply[1] === '0' ? undefined : this.#readReport(),
      usage,
    });
  }
}
