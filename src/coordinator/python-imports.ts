/**
 * The user's own modules that a command's Python imports are together one prerequisite, whose role is `imports`. They are
 * searched for again whenever one of them changes, so the stamp also covers which modules they are.
 */
import { existsSync } from 'node:fs';
import { relative, resolve } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { type FoundScriptImports, type ScriptSearch, splitPythonPath } from '../code/python-finder.ts';
import { findScriptImports } from '../code/script-finder.ts';
import { printable } from '../model/bytes.ts';
import { getOrInsert } from '../model/maps.ts';
import type { Prerequisite } from '../model/prerequisites.ts';
import { MIB, MINUTE_MS, SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { findProgram } from '../system/files.ts';
import { forEachConcurrently } from '../system/maybe-promise.ts';
import { parseNewestFile, stampFiles, stampPath } from '../system/stamps.ts';
import type { PythonStart } from './python-starts.ts';

interface Imports {
  /** This is undefined if no interpreter could search. */
  found: FoundScriptImports | undefined;
  /** These are of every file whose change or coming could alter what was found. */
  stamps: Map<string, string | undefined>;
}

interface Batch {
  searches: ScriptSearch[];
  answers: Promise<FoundScriptImports[]>;
}

/** Each line of a task file may start the same script, whose modules are looked at no more often than this. */
const CHECK_INTERVAL_MS = SECOND_MS / 10;
/** A search that fails, as when the host is short of processes, is repeated no more often than this. */
const SEARCH_RETRY_MS = MINUTE_MS;
const MAX_REMEMBERED = 4096;
const MAX_STAMPS = 65_536;

/** Gives the subject of a sentence that says that the modules have changed. `stamp` is their present one. */
export function describeImports(name: string, stamp: string | undefined): string {
  const { script = 'the command' }: PythonStart = JSON.parse(name);
  const newest = parseNewestFile(stamp ?? '');
  return `${newest ? `${printable(newest, 200)} or another` : 'a'} module that ${printable(script, 200)} imports`;
}

async function stampEach(earlier: Imports['stamps']): Promise<Imports['stamps']> {
  const stamps: Imports['stamps'] = new Map();
  await forEachConcurrently([...earlier], async ([path, known]) => {
    stamps.set(
      path,
      await stampPath(path, { hashedBytes: MIB, mayBeFolder: false, bypassesCache: false, earlier: known }),
    );
  });
  return stamps;
}

export class PythonImports {
  readonly #workdir: string;
  readonly #env: NodeJS.ProcessEnv;
  readonly #remembered = new Map<string, { imports: Promise<Imports>; validUntilMs: number }>();
  /** A module that many scripts import is read again only if it has changed since this stamp. */
  readonly #latestStamps: Imports['stamps'] = new Map();
  /** The searches that are asked for at the same moment are one request to each interpreter. */
  readonly #batches = new Map<string, Batch>();

  constructor(workdir: string, env: NodeJS.ProcessEnv) {
    this.#workdir = workdir;
    this.#env = env;
  }

  /** Gives undefined if the script or module is not there, or if this host has no Python that can search it. */
  async stamp({ name, except = [] }: Prerequisite): Promise<string | undefined> {
    const { found, stamps } = await this.#check(name);
    const files = found?.modules?.map((path): [string, string] => [
      relative(this.#workdir, path),
      stamps.get(path) ?? '',
    ]);
    return files && stampFiles(files.filter(([path]) => !except.includes(path)));
  }

  #check(name: string): Promise<Imports> {
    const known = this.#remembered.get(name);
    if (known && nowMs() < known.validUntilMs) return known.imports;
    const entry = { imports: this.#refresh(name, known?.imports), validUntilMs: Infinity };
    if (this.#remembered.size >= MAX_REMEMBERED) this.#remembered.clear();
    this.#remembered.set(name, entry);
    return entry.imports.then((imports) => {
      entry.validUntilMs = nowMs() + (imports.found ? CHECK_INTERVAL_MS : SEARCH_RETRY_MS);
      return imports;
    });
  }

  async #refresh(name: string, known: Promise<Imports> | undefined): Promise<Imports> {
    const earlier = await known;
    const present = earlier?.found && (await stampEach(earlier.stamps));
    if (present && [...earlier.stamps].every(([path, stamp]) => present.get(path) === stamp)) return earlier;
    const start: PythonStart = JSON.parse(name);
    const workdir = this.#workdir;
    const folder = resolve(workdir, start.folder);
    const script = start.script === undefined ? null : resolve(workdir, start.script);
    const pythonPath =
      start.pythonPath?.map((entry) => resolve(workdir, entry)) ?? splitPythonPath(this.#env.PYTHONPATH, folder);
    const isMissing = script !== null && !existsSync(script);
    const found = isMissing
      ? { modules: null, absent: [] }
      : await this.#search(start.python, {
          script,
          modules: start.modules ?? [],
          folder,
          workdir,
          pythonPath,
        });
    const paths = found ? [script ?? [], found.modules ?? [], found.absent].flat() : [];
    const stamps = await stampEach(new Map(paths.map((path) => [path, this.#latestStamps.get(path)])));
    if (this.#latestStamps.size >= MAX_STAMPS) this.#latestStamps.clear();
    for (const [path, stamp] of stamps) this.#latestStamps.set(path, stamp);
    return { found, stamps };
  }

  /** The command's own interpreter knows its editable installs, but it may be Python 2, or exist only on the workers. */
  async #search(named: string | undefined, search: ScriptSearch): Promise<FoundScriptImports | undefined> {
    const pythons = [named, 'python3'].flatMap(
      (name) => (name && findProgram(name, this.#env.PATH, this.#workdir)) || [],
    );
    for (const python of new Set(pythons)) {
      const { searches, answers } = getOrInsert(this.#batches, python, () => this.#beginBatch(python));
      const index = searches.push(search) - 1;
      const answer = (await answers)[index];
      if (answer) return answer;
    }
    return undefined;
  }

  #beginBatch(python: string): Batch {
    const searches: ScriptSearch[] = [];
    const answers = setImmediate().then(() => {
      this.#batches.delete(python);
      return findScriptImports(python, searches);
    });
    return { searches, answers };
  }
}
