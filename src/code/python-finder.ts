/** This module runs the scripts in src/runners that find, with Python's parser, which of the user's own modules are imported. */
import type { ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { delimiter, join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { DroverError, errorMessage, isShortage } from '../model/errors.ts';
import type { RunSpec } from '../model/run.ts';
import { spawnDetached } from '../system/spawn.ts';

/** The function is named by either `file` or `module`. */
export interface ModuleSearch extends Pick<RunSpec, 'folder' | 'workdir'> {
  file: string | null;
  module: string | null;
  pythonPath: string[];
}

/** `source` is base64. */
export interface Module {
  name: string;
  file: string;
  source: string;
}

export interface FoundImports {
  /** The function's module is imported by this name. */
  entry: string;
  /** The file is null if there is no module of that name. */
  file: string | null;
  /** A module that is not imported is sent only because its package is. */
  modules: (Module & { isImported: boolean })[];
  /** Compiled modules are not sent. This gives the hash of each of their files. */
  compiled: Record<string, string>;
  /** These files would be imported if they existed. */
  absent: string[];
  /** These folders go before and after the rest of `sys.path`. */
  first: string[];
  last: string[];
}

/** Python is started in `folder`, and runs either a `script` or the `modules` of these names. */
export interface ScriptSearch extends Pick<RunSpec, 'workdir'> {
  script: string | null;
  modules: string[];
  folder: string;
  pythonPath: string[];
}

/** The `modules` are paths, and leave out the script itself. They are null if Python would run nothing of the user's. */
export interface FoundScriptImports extends Pick<FoundImports, 'absent'> {
  modules: string[] | null;
}

export function splitPythonPath(value: string | undefined, folder: string): string[] {
  const entries = value?.split(delimiter) ?? [];
  return entries.join('') === '' ? [] : entries.map((entry) => resolve(folder, entry));
}

export function spawnFinder(python: string, finder: string): ChildProcessWithoutNullStreams {
  // A module on the user's path must not take the place of one that the finder itself imports.
  return spawnDetached([python, '-B', join(import.meta.dirname, 'python', finder)], {
    env: { ...process.env, PYTHONPATH: undefined, PYTHONSAFEPATH: undefined },
  });
}

export async function findFunctionImports(python: string, search: ModuleSearch): Promise<FoundImports> {
  const child = spawnFinder(python, 'find_imports.py');
  child.stdin.end(JSON.stringify(search));
  try {
    const closing = once(child, 'close');
    const [[status], stdout, stderr] = await Promise.all([closing, text(child.stdout), text(child.stderr)]);
    if (status !== 0) throw new Error(stderr);
    // A wrapper around the interpreter may have printed first.
    return JSON.parse(stdout.trimEnd().split('\n').at(-1) ?? '');
  } catch (error) {
    const code = isShortage(error) ? 'SETUP' : 'USAGE';
    throw new DroverError(code, `${python} could not find the function's imports`, { detail: errorMessage(error) });
  }
}
