/** This module finds the programs that a run's commands name, as this host sees them, and tells which are scripts. */
import { statSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import { getOrInsert } from '../model/maps.ts';
import { findMentions, type Mention, PYTHON, SHELL } from '../model/mentions.ts';
import type { ExecutionSpec } from '../model/run.ts';
import { KIB, SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { findProgram, readRange, unlessFailing } from '../system/files.ts';

const CACHE_MS = SECOND_MS;
const MAX_SHEBANG_BYTES = 256;
const MAX_SHELL_SCRIPT_BYTES = 64 * KIB;

interface Program {
  path: string | undefined;
  /** The program's first line names this Python interpreter. */
  python: string | undefined;
}

/** Gives no text for what is not a readable file. To open a FIFO could block. */
function readStart(path: string, bytes: number): string {
  return unlessFailing(() => (statSync(path).isFile() ? readRange(path, 0, bytes).toString() : '')) ?? '';
}

/** Gives the word of a file's `#!` line that names such an interpreter, if one does. */
function readShebang(path: string, interpreter: RegExp): string | undefined {
  const words = /^#!(.*)/.exec(readStart(path, MAX_SHEBANG_BYTES))?.[1]?.split(/\s+/);
  return words?.find((word) => interpreter.test(basename(word)));
}

export class Programs {
  readonly #execution: ExecutionSpec;
  readonly #env: NodeJS.ProcessEnv;
  readonly #byName = new Map<string, Program>();
  readonly #shellScripts = new Map<string, Mention[]>();
  #clearedAtMs = 0;

  constructor(execution: ExecutionSpec, env: NodeJS.ProcessEnv) {
    this.#execution = execution;
    this.#env = env;
  }

  /** A name with a slash is a path from the working folder. A container has a PATH of its own, which this host cannot see. */
  find(name: string): Program {
    const { container, workdir } = this.#execution;
    this.#forgetIfOld();
    return getOrInsert(this.#byName, name, () => {
      const path = findProgram(name, container ? undefined : this.#env.PATH, workdir);
      return { path, python: path && readShebang(path, PYTHON) };
    });
  }

  /** Gives what the file at this path from the working folder mentions, if it is a shell script. */
  readShellScript(name: string): Mention[] {
    this.#forgetIfOld();
    return getOrInsert(this.#shellScripts, name, () => {
      const path = resolve(this.#execution.workdir, name);
      const isShellScript = name.endsWith('.sh') || readShebang(path, SHELL) !== undefined;
      return isShellScript ? findMentions(readStart(path, MAX_SHELL_SCRIPT_BYTES), this.#env) : [];
    });
  }

  #forgetIfOld(): void {
    if (nowMs() <= this.#clearedAtMs + CACHE_MS) return;
    this.#byName.clear();
    this.#shellScripts.clear();
    this.#clearedAtMs = nowMs();
  }
}
