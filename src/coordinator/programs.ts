/** This module finds the programs that a run's commands name, as this host sees them. */
import { basename } from 'node:path';
import { getOrInsert } from '../model/maps.ts';
import { PYTHON } from '../model/mentions.ts';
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
}

function readPythonShebang(path: string): string | undefined {
  const start = unlessFailing(() => readRange(path, 0, MAX_SHEBANG_BYTES).toString());
  const words = /^#!(.*)/.exec(start ?? '')?.[1]?.split(/\s+/);
  return words?.find((word) => PYTHON.test(basename(word)));
}

export class Programs {
  readonly #execution: ExecutionSpec;
  readonly #searchPath: string | undefined;
  readonly #byName = new Map<string, Program>();
  #clearedAtMs = 0;

  constructor(execution: ExecutionSpec, searchPath: string | undefined) {
    this.#execution = execution;
    this.#searchPath = searchPath;
  }

  /** A name with a slash is a path from the working folder. A container has a PATH of its own, which this host cannot see. */
  find(name: string): Program {
    const { container, workdir } = this.#execution;
    if (nowMs() > this.#clearedAtMs + CACHE_MS) {
      this.#byName.clear();
      this.#clearedAtMs = nowMs();
    }
    return getOrInsert(this.#byName, name, () => {
      const path = findProgram(name, container ? undefined : this.#searchPath, workdir);
      return { path, python: path && readPythonShebang(path) };
    });
  }
}
