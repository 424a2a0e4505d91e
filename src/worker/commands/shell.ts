/**
 * A resident shell, which forks a slot's tasks one at a time because forking Node is slow.
 *
 * It leads a session, and its tasks share its process group. It catches the usual signals, so it outlives one sent
 * to the group while its tasks get their default actions. It answers each command with a line: the exit status, and
 * `s` if it was signalled meanwhile.
 */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { bytesFromText } from '../../model/bytes.ts';
import { shellWord } from '../../model/quote.ts';
import { findBackgroundProcesses, recentPidCounter } from '../../system/background-processes.ts';
import { killTrees, type ProcessTree, signalTree } from '../../system/process-tree.ts';
import { HAS_PROC, readCommandLine, readLiveStat } from '../../system/processes.ts';
import type { TaskPipe } from '../exec/pipe.ts';
import { makePipes, type WarmProcess, type WarmProcessOptions } from '../exec/warm-process.ts';
import { UNKNOWN_USAGE, type Usage, UsageMeter } from '../resources/usage.ts';
import { affectsBashStartup, type Launch, type ShellKind, wrapInOwnShell } from './launch-strategy.ts';
import { addBashStatusReport, parseStatusReport } from './pipelines.ts';

export interface ShellOptions extends WarmProcessOptions {
  kind: ShellKind;
  program: string;
  /** Followed by a task's number, it is `$DROVER_CHECKPOINT`. */
  checkpointPrefix: string;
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
  reportedSignal: boolean;
  /** The status of each stage of its last pipeline, if the command has reported them. */
  stages?: number[];
  usage: Usage;
}

export interface CommandShell extends WarmProcess {
  readonly kind: ShellKind | 'contained';
  readonly checkpointPrefix: string;
  /** What the shell itself has said without answering, such as that it cannot fork. */
  readonly ownOutput?: string;
  run(launch: Launch, task: number, attempt: number): Promise<ShellStatus>;
  /** The command lines of the processes that the last command started, and that are still running. */
  findBackground(): Promise<string[]>;
  /** Kills the processes that `background` last found, and spares the shell. */
  killBackground(): void;
  /** Signals all that its tasks have started. SIGKILL ends the shell too. */
  signal(name: NodeJS.Signals): Promise<void>;
}

const TRAPS = "trap '__drover_s=s' HUP INT TERM USR1 USR2 XCPU";
const REPLY = 'echo "=$?$__drover_s"';
const REPLY_LINE = /=(\d+)(s?)\n$/;

/** Undoes Node's raising of the soft limit on open files. */
const ulimitCommand = ({ openFiles }: ShellOptions): string => (openFiles ? `ulimit -Sn ${shellWord(openFiles)};` : '');

/** Reads a line about each task and then its text. All is on one line, so that bash numbers a task's lines from 1. */
function bashLoop(redirections: string, options: ShellOptions): string {
  const { checkpointPrefix, pipefail } = options;
  return [
    `exec 2>&1;${ulimitCommand(options)}${TRAPS};export DROVER_TASK DROVER_ATTEMPT DROVER_CHECKPOINT;set ${pipefail ? '-' : '+'}o pipefail`,
    // -N reads in blocks, but the bash of macOS lacks it.
    '((BASH_VERSINFO>4))&&__drover_N=-N||__drover_N=-n',
    `while TMOUT= IFS=' ' read -r DROVER_TASK DROVER_ATTEMPT __drover_n __drover_m;do __drover_s=`,
    `DROVER_CHECKPOINT=${shellWord(checkpointPrefix)}$DROVER_TASK`,
    `LC_ALL=C IFS= read -rd '' $__drover_N $__drover_n __drover_c||break`,
    `case $__drover_m in pipeline) eval "$__drover_c" ${redirections};;*) (eval "$__drover_c") ${redirections};;esac`,
    `${REPLY};done;kill -9 0`,
  ].join(';');
}

/** The words that start a bash as if from the worker's environment, with the variables that the resident one lacks. */
function ownBashArgv({ program, env, pipefail }: ShellOptions): string {
  const variables = Object.entries(env).flatMap(([name, value]) =>
    affectsBashStartup(name) ? `${name}=${value}` : [],
  );
  const bash = [program, '--norc', ...(pipefail ? ['-o', 'pipefail'] : [])];
  return (variables.length > 0 ? ['/usr/bin/env', ...variables, ...bash] : bash).map(shellWord).join(' ');
}

export class LocalShell implements CommandShell {
  readonly kind: ShellKind;
  readonly pid: number;
  readonly tree: ProcessTree;
  readonly checkpointPrefix: string;
  readonly stdout: TaskPipe;
  readonly stderr: TaskPipe;
  alive = true;
  hasLargeOutput = false;
  /** A command writes the statuses of its stages to this pipe. Only bash runs pipelines, and so only bash has one. */
  readonly #report: TaskPipe | undefined;
  readonly #child: ChildProcess;
  readonly #redirections: string;
  readonly #ownBash: string;
  /** A child of bash would be one level deeper than a child of the worker. This assignment undoes that. */
  readonly #shellLevel: string;
  #meter: UsageMeter | undefined;
  #received = '';
  #sentBytes = 0;
  #pidsAtStart = recentPidCounter();
  #backgroundPids: number[] = [];
  #resolve: ((status: ShellStatus) => void) | undefined;

  static async start(options: ShellOptions): Promise<LocalShell> {
    const reports = options.kind === 'bash' && options.pipefail;
    const pipe = await makePipes(options.scratch, 'out', 'err', ...(reports ? ['report'] : []));
    const shell = new LocalShell(options, pipe('out'), pipe('err'), reports ? pipe('report') : undefined);
    try {
      await once(shell.#child, 'spawn');
      const { status } = await shell.#request(':', 'subshell', 0, 0);
      if (status !== 0)
        throw new Error(`${options.kind} did not start: ${shell.#received.trim() || `status ${status}`}`);
    } catch (error) {
      shell.close();
      throw error;
    }
    shell.#meter = new UsageMeter(shell.pid, false);
    return shell;
  }

  private constructor(options: ShellOptions, stdout: TaskPipe, stderr: TaskPipe, report: TaskPipe | undefined) {
    const { kind, program, workdir, env, envMarks, checkpointPrefix } = options;
    this.kind = kind;
    this.checkpointPrefix = checkpointPrefix;
    this.stdout = stdout;
    this.stderr = stderr;
    this.#report = report;
    this.#ownBash = ownBashArgv(options);
    this.#shellLevel = `SHLVL=${Number(env.SHLVL) || 0}`;
    this.#redirections = HAS_PROC
      ? '</dev/null >/proc/self/fd/3 2>/proc/self/fd/4 3<&- 4<&-'
      : `</dev/null >${shellWord(stdout.path)} 2>${shellWord(stderr.path)}`;
    this.#child = spawn(program, kind === 'bash' ? ['--norc', '-c', bashLoop(this.#redirections, options)] : ['-s'], {
      argv0: 'bash',
      cwd: workdir,
      env: Object.fromEntries(Object.entries(env).filter(([name]) => !affectsBashStartup(name))),
      detached: true,
      stdio: ['pipe', 'pipe', 'ignore', ...(HAS_PROC ? [stdout.fd, stderr.fd] : [])],
    });
    this.pid = this.#child.pid ?? 0;
    this.tree = { leaders: [this.pid], envMarks };
    this.#child.stdin?.on('error', () => {}); // Its exit says the rest.
    this.#child.stdout?.on('data', (bytes: Buffer) => this.#receive(bytes.toString('latin1')));
    this.#child.on('exit', (_code, signal) => {
      this.alive = false;
      this.#resolve?.({ status: null, signal, groupSignalled: false, reportedSignal: false, usage: UNKNOWN_USAGE });
    });
    if (kind === 'dash')
      this.#send(
        `exec 2>&1;${ulimitCommand(options)}${TRAPS};trap 'kill -9 0' EXIT;__drover_k=${shellWord(checkpointPrefix)}\n`,
      );
  }

  get ownOutput(): string {
    return this.#received;
  }

  run(launch: Launch, task: number, attempt: number): Promise<ShellStatus> {
    this.#pidsAtStart = recentPidCounter();
    this.#backgroundPids = [];
    return this.#request(launch.prefix + this.#buildText(launch), launch.strategy, task, attempt);
  }

  async findBackground(): Promise<string[]> {
    // While some that are known live on, there is no need to search for more.
    const known = this.#backgroundPids.filter((pid) => readLiveStat(pid));
    this.#backgroundPids = known.length > 0 ? known : await findBackgroundProcesses(this.tree, this.#pidsAtStart);
    return this.#backgroundPids.map(readCommandLine);
  }

  killBackground(): void {
    killTrees({ leaders: this.#backgroundPids, envMarks: [] });
  }

  signal(name: NodeJS.Signals): Promise<void> {
    return signalTree(this.tree, name);
  }

  /** The shell kills its own group when its input ends. */
  close(): void {
    this.alive = false;
    this.#child.stdin?.destroy();
    this.#child.stdout?.destroy();
    for (const pipe of [this.stdout, this.stderr, this.#report]) pipe?.close();
    this.#meter?.close();
  }

  #buildText({ strategy, command, syntax }: Launch): string {
    if (this.kind === 'dash') return command;
    if (strategy === 'program') return `${syntax ? '' : this.#shellLevel} exec ${command}`;
    const path = this.#report?.path.replace(/^\/proc\/self/, `/proc/${process.pid}`);
    const text = syntax && path ? addBashStatusReport(command, syntax, shellWord(path)) : command;
    return strategy === 'own' ? `${this.#shellLevel} ${wrapInOwnShell(this.#ownBash, 'bash', text)}` : text || ':';
  }

  /** For dash, `text` must be one simple command. */
  #request(text: string, strategy: Launch['strategy'], task: number, attempt: number): Promise<ShellStatus> {
    if (this.kind === 'bash') {
      const length = text.isWellFormed() ? Buffer.byteLength(text) : bytesFromText(text).length;
      this.#send(`${task} ${attempt} ${length} ${strategy}\n${text}`);
    } else {
      this.#send(
        `__drover_s=;DROVER_TASK=${task} DROVER_ATTEMPT=${attempt} DROVER_CHECKPOINT=\${__drover_k}${task} ${text} ${this.#redirections};${REPLY}\n`,
      );
    }
    return new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  #readReport(): number[] | undefined {
    let text = '';
    this.#report?.drain((bytes) => (text += bytes.toString('latin1')) !== '');
    return parseStatusReport(text);
  }

  #send(text: string): void {
    const data = text.isWellFormed() ? text : bytesFromText(text);
    this.#sentBytes += Buffer.byteLength(data);
    this.#child.stdin?.write(data);
  }

  #receive(text: string): void {
    this.#received += text;
    const reply = REPLY_LINE.exec(this.#received);
    if (!reply) return;
    const usage = this.#meter?.take(this.#sentBytes, this.#received.length) ?? UNKNOWN_USAGE;
    if (this.#meter || reply[1] === '0') this.#received = '';
    this.#sentBytes = 0;
    this.#resolve?.({
      status: Number(reply[1]),
      signal: null,
      groupSignalled: reply[2] === 's',
      reportedSignal: reply.index > 0,
      stages: reply[1] === '0' ? undefined : this.#readReport(),
      usage,
    });
  }
}
