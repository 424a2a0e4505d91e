/**
 * A resident shell inside a container. It needs only a POSIX `sh` there, and uses bash if there is one.
 *
 * The worker can reach it only through its stdio, so a task's output is followed by a mark on each stream. A second
 * shell stands before it and passes its lines on. That one is free to signal the tasks when asked, and to kill them
 * when its input ends, which is how they die with the worker.
 */
import type { ChildProcessWithoutNullStreams } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import type { Readable } from 'node:stream';
import { bytesFromText } from '../model/bytes.ts';
import { DroverError } from '../model/errors.ts';
import { shellWord } from '../model/quote.ts';
import type { Container } from './container.ts';
import type { Sink } from './pipe.ts';
import { type Outlet, STRAY_GRACE_MS } from './resident.ts';
import { isPlain, type Road } from './roads.ts';
import type { CommandShell, ShellStatus } from './shell.ts';
import { UNKNOWN_USAGE } from './usage.ts';

const SIGNALS = 'HUP INT TERM USR1 USR2 XCPU';
const MARK_VARIABLE = 'DROVER_RESIDENT';
/**
 * Processes that have left the group, as under `timeout`, are known by their environment. A search misses those that
 * are being forked or are in the middle of an `exec`, so the killing goes on until two in a row have found none.
 * Before that, programs are frozen and the group's shells ended, or a command would go on to its next step. SIGPROF
 * ends those at once but for the guard's own, and bash runs no EXIT trap for it.
 */
const GUARD = `
strays() { for file in $(grep -l "${MARK_VARIABLE}=$1" /proc/[0-9]*/environ); do quiet=0; file=\${file%/*}; kill -$2 \${file##*/}; done; }
finish() {
  trap '' PROF; strays $1 STOP; kill -PROF 0
  quiet=0 rounds=0; until [ $quiet = 2 ] || [ $((rounds += 1)) = 20 ]; do quiet=$((quiet + 1)); strays $1 KILL; done
  kill -9 0
}
trap : ${SIGNALS} PROF
{
  trap '' ${SIGNALS}
  while IFS= read -r line; do
    case $line in
      '!KILL') break;;
      '!'*) kill -\${line#?} 0; strays $1 \${line#?};;
      *) printf '%s\\n' "\${line#?}";;
    esac
  done
  finish $1
} 2>/dev/null | { trap : ${SIGNALS}; "$(command -v bash || echo sh)" -s; finish $1 2>/dev/null; }`;
/** Its signals to its own group must reach nothing else. */
const ENTRY = `read -r _ _ _ _ group _ </proc/$$/stat; [ "$group" = $$ ] || exec setsid sh -c "$0" sh "$1"; exec sh -c "$0" sh "$1"`;
/**
 * It is sent once, since the guard reads a byte at a time. The substitution ends when no process of the task holds
 * descriptor 5, and so none can write any more.
 */
const RUN = `: $(trap : ${SIGNALS}
  (export DROVER_TASK=$1 DROVER_ATTEMPT=$2 DROVER_CHECKPOINT="$drover_checkpoints$1"; eval "set --; $3") </dev/null 5>&1 >&6 2>&4 4>&- 6>&-
  drover_mark $? >&6); drover_end`;

export interface ContainedOptions {
  /** Undefined leaves it in the container's own. */
  workdir: string | undefined;
  env: Record<string, string | undefined>;
  checkpoints: string;
}

/** One of the shell's streams, cut at each mark. */
class MarkedOutlet implements Outlet {
  /** What has come while nobody was listening. */
  readonly #held: Buffer[] = [];
  readonly #stream: Readable;
  #rest: Buffer = Buffer.alloc(0);
  #sink: Sink | undefined;

  /** A mark is followed by three characters. */
  constructor(stream: Readable, mark: Buffer, isWanted: () => boolean, onMark: (suffix: string) => void) {
    this.#stream = stream;
    stream.on('data', (chunk: Buffer) => {
      let bytes = this.#rest.length > 0 ? Buffer.concat([this.#rest, chunk]) : chunk;
      for (let isWhole = true; isWhole; ) {
        const at = bytes.indexOf(mark);
        const end = at < 0 ? startOfPartialMark(bytes, mark) : at;
        const after = at + mark.length + 3;
        isWhole = at >= 0 && bytes.length >= after;
        if (end > 0 && isWanted()) this.#pass(bytes.subarray(0, end));
        if (isWhole) onMark(bytes.toString('latin1', at + mark.length, after));
        bytes = bytes.subarray(isWhole ? after : end);
      }
      this.#rest = bytes;
    });
  }

  drain(sink: Sink): boolean {
    for (const bytes of this.#held.splice(0)) sink(bytes);
    return true;
  }

  follow(sink: Sink): void {
    this.drain(sink);
    this.#sink = sink;
  }

  resume(): void {
    this.#stream.resume();
  }

  unfollow(): void {
    this.#sink = undefined;
    this.resume();
  }

  #pass(bytes: Buffer): void {
    if (!this.#sink) this.#held.push(bytes);
    else if (!this.#sink(bytes)) this.#stream.pause();
  }
}

function startOfPartialMark(bytes: Buffer, mark: Buffer): number {
  const at = bytes.lastIndexOf(mark.subarray(0, 1));
  return at >= 0 && mark.subarray(0, bytes.length - at).equals(bytes.subarray(at)) ? at : bytes.length;
}

export class ContainedShell implements CommandShell {
  readonly kind = 'contained';
  readonly pid = 0;
  readonly checkpoints: string;
  readonly stdout: Outlet;
  readonly stderr: Outlet;
  alive = true;
  talkative = false;
  readonly #child: ChildProcessWithoutNullStreams;
  #status: number | null = null;
  #grace: NodeJS.Timeout | undefined;
  #marks = 0;
  #answer: ((status: ShellStatus) => void) | undefined;

  static async start(container: Container, options: ContainedOptions): Promise<ContainedShell> {
    const token = randomBytes(12).toString('hex');
    const shell = new ContainedShell(await container.enter(['sh', '-c', ENTRY, GUARD, token]), token, options);
    const { status } = await shell.run(
      { text: options.workdir === undefined ? ':' : `cd ${shellWord(options.workdir)}` },
      0,
      0,
    );
    const words: Buffer[] = [];
    for (const outlet of [shell.stdout, shell.stderr]) outlet.drain((bytes) => words.push(bytes) > 0);
    if (status === 0) return shell;
    shell.close();
    throw new DroverError(
      'SETUP',
      `cannot start a shell in ${container.label} on ${hostname()}: ${Buffer.concat(words).toString().trim()}`,
    );
  }

  private constructor(
    child: ChildProcessWithoutNullStreams,
    token: string,
    { workdir, env, checkpoints }: ContainedOptions,
  ) {
    const mark = Buffer.from(`\x01${token}`);
    this.#child = child;
    this.checkpoints = checkpoints;
    // Bytes that come between tasks are from a process that has escaped, and would pass for the next task's.
    const isWanted = (): boolean => {
      if (!this.#answer) this.close();
      return this.alive;
    };
    this.stdout = new MarkedOutlet(child.stdout, mark, isWanted, (suffix) => this.#marked(suffix));
    this.stderr = new MarkedOutlet(child.stderr, mark, isWanted, (suffix) => this.#marked(suffix));
    child.on('error', () => this.#died()).on('close', () => this.#died());
    const variables = Object.entries({ ...env, [MARK_VARIABLE]: token }).map(
      ([name, value]) => `${name}=${shellWord(value ?? '')}`,
    );
    this.#send(
      [
        `trap : ${SIGNALS}; exec 6>&1 4>&2 2>/dev/null; export ${variables.join(' ')}`,
        ...(workdir === undefined ? [] : [`cd ${shellWord(workdir)}`]),
        `drover_mark() { printf '\\001%s%03d' ${token} $1; }`,
        `drover_end() { printf '\\001%send' ${token}; printf '\\001%send' ${token} >&4; }`,
        `drover_checkpoints=${shellWord(checkpoints)} drover_run=${shellWord(RUN)}`,
      ].join('\n'),
    );
  }

  run({ text }: Pick<Road, 'text'>, task: number, attempt: number): Promise<ShellStatus> {
    return new Promise((resolve) => {
      this.#answer = resolve;
      this.#marks = 0;
      this.#status = null;
      const command = shellWord(isPlain(text) ? `exec ${text}` : text);
      if (this.alive) this.#send(`set ${task} ${attempt} ${command}; eval "$drover_run"`);
      else this.#died();
    });
  }

  /** A container that is paused hears of it later, so a shell that is killed counts as dead at once. */
  signal(name: NodeJS.Signals): Promise<void> {
    if (name === 'SIGKILL') this.close();
    else this.#child.stdin.write(`!${name.slice(3)}\n`);
    return Promise.resolve();
  }

  sweep(): void {}

  close(): void {
    this.#child.stdin.end('!KILL\n');
    for (const stream of [this.#child.stdout, this.#child.stderr]) stream.removeAllListeners('data').resume();
    this.#died();
  }

  #send(text: string): void {
    this.#child.stdin.write(bytesFromText(`+${text.replaceAll('\n', '\n+')}\n`));
  }

  #marked(suffix: string): void {
    if (suffix !== 'end') {
      this.#status = Number(suffix);
      this.#awaitStrays();
    } else if (++this.#marks === 2) this.#reply(this.#status);
  }

  /** Time in which they could not write, because the coordinator was behind, does not count. */
  #awaitStrays(): void {
    this.#grace = setTimeout(() => {
      if (this.#child.stdout.isPaused() || this.#child.stderr.isPaused()) return this.#awaitStrays();
      this.#reply(this.#status, true);
      this.close();
    }, STRAY_GRACE_MS);
  }

  #died(): void {
    this.alive = false;
    this.#reply(null);
  }

  #reply(status: number | null, hadStrays = false): void {
    clearTimeout(this.#grace);
    this.#answer?.({ status, hadStrays, signal: null, groupSignalled: false, announced: false, usage: UNKNOWN_USAGE });
    this.#answer = undefined;
  }
}
