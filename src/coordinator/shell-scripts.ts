/**
 * This module reads the shell scripts that commands run or source, for the code that they run in turn. A script often
 * computes the folder of a file that it names, as in `$HERE/fit.py` or `cd "$1"`. Each likely folder is then tried, since
 * a file that is not there costs little, and a file that goes unwatched leaves wrong results.
 */
import { basename, delimiter, dirname, resolve } from 'node:path';
import { COMPUTED, fillComputedStart } from '../model/expansion.ts';
import { joinPath, type Mention, parseShellText, SCRIPT_NAME, type ShellText } from '../model/mentions.ts';
import { KIB } from '../model/units.ts';
import { BriefCache, isShellScript, type Programs, readStart } from './programs.ts';

const MAX_SCRIPT_BYTES = 64 * KIB;
/** A shell script may run another, but one that runs itself must not be followed for ever. */
const MAX_WRAPPER_DEPTH = 3;

const NO_SCRIPT: ShellText = { mentions: [] };

/** Gives a mention once for each of the `folders` that its computed paths may start from, and each way that may lead to it. */
function guessPaths({ sureCdPath, ...mention }: Mention, folders: string[]): Mention[] {
  const { role, text, cdPath, python } = mention;
  if (basename(text).includes(COMPUTED)) return [];
  if (!sureCdPath && ![text, python, ...cdPath].join('').includes(COMPUTED)) return [mention];
  const guess = (folder: string, way: string[]): Mention => ({
    ...mention,
    // An output is never watched, so a wrong guess must not make one. An argument is watched until a task writes it.
    role: role === 'output' ? 'argument' : role,
    text: fillComputedStart(text, folder),
    cdPath: [way.map((path) => fillComputedStart(path, folder)).reduce(joinPath, '')],
    python: python && fillComputedStart(python, folder),
  });
  const guesses = folders.flatMap((folder) => [guess(folder, cdPath), guess(folder, sureCdPath ?? cdPath)]);
  return [...new Map(guesses.map((found) => [JSON.stringify(found), found])).values()];
}

function guessPythonPath(value: string | undefined, folders: string[]): string | undefined {
  const entries = value?.split(delimiter).flatMap((entry) => folders.map((folder) => fillComputedStart(entry, folder)));
  return entries && [...new Set(entries)].join(delimiter);
}

export class ShellScripts {
  readonly #programs: Programs;
  readonly #workdir: string;
  readonly #env: NodeJS.ProcessEnv;
  readonly #byName = new BriefCache<ShellText>();
  /** These scripts are being parsed, and one of them may source itself. */
  readonly #open = new Set<string>();

  constructor(programs: Programs, workdir: string, env: NodeJS.ProcessEnv) {
    this.#programs = programs;
    this.#workdir = workdir;
    this.#env = env;
  }

  /** Adds the code that the mentioned shell scripts run or write. `taskFolder` is where the command begins. */
  addTo(mentions: Mention[], taskFolder: string, depth = MAX_WRAPPER_DEPTH): Mention[] {
    const wrapped: Mention[] = [];
    for (const mention of depth > 0 ? mentions : []) {
      const inner = this.#read(mention, taskFolder).mentions.map((found) => ({
        ...found,
        cdPath: [...mention.cdPath, ...found.cdPath],
        pythonPath: [found.pythonPath ?? [], mention.pythonPath ?? []].flat().join(delimiter) || undefined,
        isFixed: true,
      }));
      // A shell script often builds the compiled program that it runs, so that is watched only until a task writes it.
      for (const found of inner) if (this.#isCompiled(found, taskFolder)) found.role = 'argument';
      wrapped.push(...this.addTo(inner, taskFolder, depth - 1));
    }
    return wrapped.length > 0 ? [...mentions, ...wrapped] : mentions;
  }

  /** Gives an empty script if `mention` names neither a shell script nor an exported function. */
  #read(mention: Mention, taskFolder: string): ShellText {
    const { role, text, cdPath } = mention;
    if (role !== 'command' && (role !== 'script' || mention.python !== undefined)) return NO_SCRIPT;
    const body = role === 'command' ? this.#env[`BASH_FUNC_${text}%%`] : undefined;
    if (body !== undefined) return this.#byName.get(`${text} ()`, () => this.#parse(`${text} ${body}`, this.#workdir));
    const onPath = role === 'command' && !text.includes('/') ? this.#programs.find(text) : undefined;
    if (onPath && !onPath.isShellScript) return NO_SCRIPT;
    const name = onPath?.path ?? joinPath(cdPath.reduce(joinPath, taskFolder), text);
    return this.#byName.get(name, () => {
      const path = resolve(this.#workdir, name);
      if (this.#open.has(path) || !(mention.isShellScript || isShellScript(path))) return NO_SCRIPT;
      this.#open.add(path);
      const script = this.#parse(readStart(path, MAX_SCRIPT_BYTES), dirname(path));
      this.#open.delete(path);
      return script;
    });
  }

  /** Gives the `PYTHONPATH` that a sourced file sets. */
  findSourcedPath(file: Mention): string | undefined {
    return this.#read({ ...file, isShellScript: true }, '').pythonPath;
  }

  /** Keeps only the mentions of code. */
  #parse(script: string, scriptFolder: string): ShellText {
    // A computed start that is left as it is stands for some folder inside the present one, from which `..` leads back.
    const folders = [scriptFolder, this.#workdir, '.', COMPUTED];
    const { mentions: all, pythonPath } = parseShellText(script, this.#env, {
      isScript: true,
      findSourcedPath: (file) =>
        guessPaths(file, folders)
          .map((guess) => this.findSourcedPath(guess))
          .find(Boolean),
    });
    // Any other mention of a program's file is kept too, since it may be where the script builds that program.
    const code = new Set(all.filter((mention) => this.#isCode(mention)).map(({ text }) => basename(text)));
    const mentions = all
      .filter(({ role, text }) => role !== 'variable' && code.has(basename(text)))
      .flatMap((mention) =>
        guessPaths({ ...mention, pythonPath: guessPythonPath(mention.pythonPath, folders) }, folders),
      );
    return { mentions, pythonPath: guessPythonPath(pythonPath, folders) };
  }

  #isCompiled({ role, text, cdPath }: Mention, taskFolder: string): boolean {
    if (role !== 'command' || !text.includes('/') || SCRIPT_NAME.test(text)) return false;
    return !this.#isScript(resolve(this.#workdir, cdPath.reduce(joinPath, taskFolder), text));
  }

  #isScript(name: string): boolean {
    const program = this.#programs.find(name);
    return program.isShellScript || program.isOtherScript || program.python !== undefined;
  }

  /** Compiled programs on the PATH are left out, since they are mostly the system's own tools. */
  #isCode({ role, text }: Mention): boolean {
    if (role === 'script' || role === 'modules' || SCRIPT_NAME.test(text)) return true;
    return role === 'command' && (text.includes('/') || this.#isScript(text));
  }
}
