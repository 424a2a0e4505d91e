/**
 * A script finder is a Python process that searches for the imports of commands' scripts. It stays alive between searches,
 * since each task may have a script of its own, and all may import one large package that should be parsed only once.
 */
import type { ChildProcessWithoutNullStreams } from 'node:child_process';
import { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { getOrInsert } from '../model/maps.ts';
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import { type FoundScriptImports, type ScriptSearch, spawnFinder } from './python-finder.ts';

/** No task is handed out during a search, so an interpreter is given up after a minute and this. */
const TIMEOUT_PER_SEARCH_MS = 5 * SECOND_MS;
const IDLE_MS = MINUTE_MS;
/** A wrapper around the interpreter may print lines of its own. */
const START_OF_ANSWER = '{"answers": ';

interface Request {
  timeout: NodeJS.Timeout;
  resolve: (answers: FoundScriptImports[]) => void;
}

const finders = new Map<string, ScriptFinder>();

class ScriptFinder {
  readonly #python: string;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #kill = (): void => void this.#child.kill();
  readonly #requests: Request[] = [];
  readonly #idle = setTimeout(() => this.#requests.length === 0 && this.#end(), IDLE_MS).unref();

  constructor(python: string) {
    const child = spawnFinder(python, 'find_script_imports.py');
    this.#python = python;
    this.#child = child;
    child.on('error', () => this.#end()).on('close', () => this.#end());
    child.stderr.resume();
    process.once('exit', this.#kill);
    createInterface(child.stdout).on('line', (line) => {
      if (line.startsWith(START_OF_ANSWER)) this.#answer(JSON.parse(line).answers);
    });
    // Only a request's timeout keeps Drover running. If Drover is killed, the finder meets the end of its input.
    child.unref();
    for (const pipe of child.stdio) if (pipe instanceof Socket) pipe.unref();
  }

  search(searches: ScriptSearch[]): Promise<FoundScriptImports[]> {
    const timeout = setTimeout(() => this.#end(), MINUTE_MS + searches.length * TIMEOUT_PER_SEARCH_MS);
    this.#child.stdin.write(`${JSON.stringify(searches)}\n`);
    return new Promise((resolve) => this.#requests.push({ timeout, resolve }));
  }

  #answer(answers: FoundScriptImports[]): void {
    const request = this.#requests.shift();
    clearTimeout(request?.timeout);
    request?.resolve(answers);
    this.#idle.refresh();
  }

  #end(): void {
    if (finders.get(this.#python) === this) finders.delete(this.#python);
    this.#child.stdin.end();
    this.#kill();
    process.off('exit', this.#kill);
    while (this.#requests.length > 0) this.#answer([]);
    clearTimeout(this.#idle);
  }
}

/** Gives an answer for each search, or none at all if that interpreter cannot search. */
export function findScriptImports(python: string, searches: ScriptSearch[]): Promise<FoundScriptImports[]> {
  return getOrInsert(finders, python, () => new ScriptFinder(python)).search(searches);
}
