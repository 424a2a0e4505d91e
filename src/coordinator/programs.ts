/** This module finds the programs that a run's commands name, as this host sees them, and tells which are scripts. */
import { statSync } from 'node:fs';
import { basename } from 'node:path';
import { OTHER_INTERPRETER, PYTHON, SHELL } from '../model/command-words.ts';
import { getOrInsert } from '../model/maps.ts';
import type { ExecutionSpec } from '../model/run.ts';
import { SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { findProgram, readRange, unlessFailing } from '../system/files.ts';

const CACHE_MS = SECOND_MS;
const MAX_SHEBANG_BYTES = 256;

interface Program {
  path: string | undefined;
  /** The program's first line names this Python interpreter. */
  python: string | undefined;
  isShellScript: boolean;
  /** The program's first line names the interpreter of another language, such as R. */
  isOtherScript: boolean;
}

/** Gives no text for what is not a readable file. To open a FIFO could block. */
export function readStart(path: string, bytes: number): string {
  return unlessFailing(() => (statSync(path).isFile() ? readRange(path, 0, bytes).toString() : '')) ?? '';
}

/** Gives the word of a file's `#!` line that names such an interpreter, if one does. */
function readShebang(path: string, interpreter: RegExp): string | undefined {
  const words = /^#!(.*)/.exec(readStart(path, MAX_SHEBANG_BYTES))?.[1]?.split(/\s+/);
  return words?.find((word) => interpreter.test(basename(word)));
}

export function isShellScript(path: string): boolean {
  return path.endsWith('.sh') || readShebang(path, SHELL) !== undefined;
}

/** This cache holds what was read from files, and forgets it after a second so that edits are seen. */
export class BriefCache<Value> {
  readonly #values = new Map<string, Value>();
  #clearedAtMs = 0;

  get(key: string, read: () => Value): Value {
    if (nowMs() > this.#clearedAtMs + CACHE_MS) {
      this.#values.clear();
      this.#clearedAtMs = nowMs();
    }
    return getOrInsert(this.#values, key, read);
  }
}

export class Programs {
  readonly #execution: ExecutionSpec;
  readonly #env: NodeJS.ProcessEnv;
  readonly #byName = new BriefCache<Program>();

  constructor(execution: ExecutionSpec, env: NodeJS.ProcessEnv) {
    this.#execution = execution;
    this.#env = env;
  }

  /** A name with a slash is a path from the working folder. A container has a PATH of its own, which this host cannot see. */
  find(name: string): Program {
    const { container, workdir } = this.#execution;
    return this.#byName.get(name, () => {
      const path = findProgram(name, container ? undefined : this.#env.PATH, workdir);
      return {
        path,
        python: path && readShebang(path, PYTHON),
        isShellScript: path !== undefined && isShellScript(path),
        isOtherScript: path !== undefined && readShebang(path, OTHER_INTERPRETER) !== undefined,
      };
    });
  }
}
