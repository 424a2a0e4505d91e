/** This module finds where a command starts Python. The imports of each such start are a prerequisite of its task. */
import { existsSync } from 'node:fs';
import { delimiter, isAbsolute, relative, resolve } from 'node:path';
import { fillComputedStart } from '../model/expansion.ts';
import { joinPath, type Mention } from '../model/mentions.ts';
import type { Prerequisite } from '../model/prerequisites.ts';
import type { Programs } from './programs.ts';

/**
 * This is how a command starts Python. Its JSON is the name of the prerequisite. Its paths start from the run's working
 * folder, so that tasks which run the same code from folders of their own share one search.
 */
export interface PythonStart {
  /** This is the interpreter, if the command or the script names it. */
  python?: string;
  script?: string;
  /** `python -m` or `python -c` imports these. */
  modules?: string[];
  /** This is the folder where Python starts if the script or module lies in it, and is otherwise empty. */
  folder: string;
  /** The command puts these folders in `PYTHONPATH`. */
  pythonPath?: string[];
}

/** A Python file whose name has no placeholder may be for a launcher such as torchrun. Any other is the task's data. */
function mayStartPython({ role, text, python, isFixed = false }: Mention): boolean {
  if (role === 'argument') return isFixed && text.endsWith('.py');
  return role === 'command' || (python !== undefined && (role === 'script' || role === 'modules'));
}

/** Gives a program's name as it would be typed in the run's working folder. */
function rebaseProgram(folder: string, name: string): string {
  if (!name.includes('/') || isAbsolute(name)) return name;
  return isAbsolute(folder) ? joinPath(folder, name) : `./${joinPath(folder, name)}`;
}

/** In each method, `taskFolder` is where the command begins. */
export class PythonStarts {
  readonly #programs: Programs;
  readonly #workdir: string;

  constructor(programs: Programs, workdir: string) {
    this.#programs = programs;
    this.#workdir = workdir;
  }

  /** A Python file that the command `writes`, or has as an argument and so may write, is no part of any imports. */
  listImports(mentions: Mention[], taskFolder: string, writes: string[]): Prerequisite[] {
    const names = new Set<string>();
    for (const mention of mentions) {
      const start = this.#findStart(mention, taskFolder);
      if (start && !writes.includes(start.script ?? '')) names.add(JSON.stringify(start));
    }
    if (names.size === 0) return [];
    const named = mentions
      .filter(({ role }) => role === 'argument')
      .map(({ text, cdPath }) => joinPath(cdPath.reduce(joinPath, taskFolder), text));
    const except = [...writes, ...named]
      .filter((name) => name.endsWith('.py'))
      .map((name) => (isAbsolute(name) ? relative(this.#workdir, name) : name));
    return [...names].map((name) => ({ role: 'imports', name, except: except.length > 0 ? except : undefined }));
  }

  #findStart(mention: Mention, taskFolder: string): PythonStart | undefined {
    if (!mayStartPython(mention)) return undefined;
    const { role, text, cdPath } = mention;
    const folder = cdPath.reduce(joinPath, taskFolder);
    const program = role === 'command' ? this.#programs.find(rebaseProgram(folder, text)) : undefined;
    const python = program ? program.python : mention.python && rebaseProgram(folder, mention.python);
    if (python === undefined && !text.endsWith('.py')) return undefined;
    const pythonPath = mention.pythonPath
      ?.split(delimiter)
      .map((entry) => joinPath(folder, fillComputedStart(entry, '.')));
    if (role === 'modules') {
      const modules = text.split(' ');
      const isInFolder = folder !== '' && modules.some((name) => this.#holdsModule(folder, name));
      return { python, modules, folder: isInFolder ? folder : '', pythonPath };
    }
    const script = program && !text.includes('/') ? program.path : joinPath(folder, text);
    if (script === undefined) return undefined;
    return { python, script, folder: script.startsWith(`${folder}/`) ? folder : '', pythonPath };
  }

  #holdsModule(folder: string, name: string): boolean {
    const path = resolve(this.#workdir, folder, name.split('.')[0] ?? '');
    return existsSync(path) || existsSync(`${path}.py`);
  }
}
