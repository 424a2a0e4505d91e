/**
 * Commands mean what they mean in `bash -c`. This picks the cheapest way to run one that it cannot tell from that.
 */
import { shellWord } from '../model/quote.ts';
import { KIB, SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { findProgram, ifThere, readPart } from '../system/files.ts';

export type ShellKind = 'dash' | 'bash';

export interface Road {
  shell: ShellKind;
  text: string;
  /**
   * A `pipeline` cannot change the shell that runs it, so it needs no subshell. A `lingering` command has a `>(…)` that
   * may outlast it, and is given a spare copy of stdout, by which the worker knows to wait.
   */
  manner?: 'pipeline' | 'lingering';
}

/** A program and literal words: nothing that any shell would expand. */
const PLAIN_COMMAND =
  /^[ \t]*([\w./][\w./+-]*)(?:[ \t]+(?:[\w./@%+=:,\u0080-\uffff-]|'[^']*'|\\'|"[^"$`\\]*")+)*[ \t]*$/;
/** A name, then words, simple variables and redirections: bash forks once for it, or in a pipeline once for each. */
const SIMPLE = String.raw`[ \t]*([\w./][\w./+-]*)(?:[ \t](?:[<>]&|\$\w|\\[^\n]|'[^']*'|"(?:[^"$\x60\\]|\$\w|\\.)*"|[^;&|()\n#$\x60'"\\])*)?`;
const SIMPLE_COMMAND = new RegExp(`^${SIMPLE}$`);
const SIMPLE_PIPELINE = new RegExp(String.raw`^${SIMPLE}(?:\|${SIMPLE})+$`);
const NOT_QUITE_A_PIPELINE = /^\s*coproc\s|>\||\$_\b/;
const MAX_PLAIN_LENGTH = 32 * KIB;

/** What differs between a subshell and a shell of one's own, or may hide such a use in a sourced file. */
const NEEDS_OWN_SHELL =
  /\$\$|\$\{\$|PPID|SECONDS|SHLVL|BASH_(?:SUBSHELL|EXECUTION_STRING)|(?:^|[\s;&|({])(?:source|\.)\s/;

/** The builtins and keywords of bash and dash: a program of the same name would not be run. */
const SHELL_WORDS = new Set(
  `. alias bg bind break builtin caller case cd chdir command compgen complete compopt continue coproc declare dirs
  disown do done echo elif else enable esac eval exec exit export false fc fg fi for function getopts hash help history
  if in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return select set shift shopt
  source suspend test then time times trap true type typeset ulimit umask unalias unset until wait while`.split(/\s+/),
);

/** Variables by which bash is given functions or options, or that dash would drop or change. */
const BASH_ONLY_VARIABLE = /\W|^\d|^(?:BASH_ENV|BASHOPTS|SHELLOPTS|POSIXLY_CORRECT|IFS|OPTIND)$/;
const PROGRAM_MEMORY_MS = SECOND_MS;

/** Whether any shell would only run a program for it. */
export function isPlain(command: string): boolean {
  const name = command.length <= MAX_PLAIN_LENGTH ? PLAIN_COMMAND.exec(command)?.[1] : undefined;
  return name !== undefined && !SHELL_WORDS.has(name);
}

export class Roads {
  readonly #env: NodeJS.ProcessEnv;
  readonly #hasDash: boolean;
  /** Bash is given no functions or options, and dash would pass on the same environment. */
  readonly #ordinary: boolean;
  readonly #programs = new Map<string, string | undefined>();
  #forgetAtMs = 0;

  constructor(env: NodeJS.ProcessEnv, hasDash: boolean) {
    this.#env = env;
    this.#hasDash = hasDash;
    this.#ordinary = !Object.keys(env).some((name) => BASH_ONLY_VARIABLE.test(name));
  }

  /** The steps of a task share their output, and so a shell: `inBash` keeps them all to the one. */
  choose(command: string, workdir: string, inBash = false): Road {
    const short = command.length <= MAX_PLAIN_LENGTH ? command : '';
    const plainName = PLAIN_COMMAND.exec(short)?.[1];
    const manner = command.includes('>(') ? 'lingering' : undefined;
    if (plainName === undefined && NEEDS_OWN_SHELL.test(command)) {
      return { shell: 'bash', text: `exec "$BASH" --norc -c ${shellWord(command)} bash`, manner };
    }
    const name = plainName ?? SIMPLE_COMMAND.exec(short)?.[1];
    const program = name === undefined ? undefined : this.#program(name, workdir);
    if (program === undefined) {
      const isPipeline = this.#ordinary && !NOT_QUITE_A_PIPELINE.test(short) && SIMPLE_PIPELINE.test(short);
      return { shell: 'bash', text: command || ':', manner: isPipeline ? 'pipeline' : manner };
    }
    if (!this.#ordinary) {
      // The name may still be a function from BASH_ENV or `export -f`.
      return { shell: 'bash', text: `declare -F ${name} >/dev/null||exec ${command};${command}` };
    }
    if (plainName !== undefined && this.#hasDash && !inBash)
      return { shell: 'dash', text: `_=${shellWord(program)} ${command}` };
    return { shell: 'bash', text: `exec ${command}` };
  }

  /** The file for a name, if the kernel can execute it unaided. Anything else is left to bash to run or explain. */
  #program(name: string, workdir: string): string | undefined {
    if (SHELL_WORDS.has(name)) return undefined;
    if (nowMs() > this.#forgetAtMs) {
      this.#programs.clear();
      this.#forgetAtMs = nowMs() + PROGRAM_MEMORY_MS;
    }
    if (!this.#programs.has(name)) {
      const path = findProgram(name, this.#env.PATH, workdir);
      const magic = path && ifThere(() => readPart(path, 0, 4).toString('latin1'));
      const runnable = magic === '\x7fELF' || magic?.startsWith('#!');
      this.#programs.set(name, runnable ? (name.includes('/') ? name : path) : undefined);
    }
    return this.#programs.get(name);
  }
}
