/**
 * This module finds the scripts that a script in R, Julia or a like language loads, as with `source("model.R")`. One rule
 * serves all these languages: a script counts if its file name stands in quotes, and such a file is there.
 */
import { existsSync } from 'node:fs';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import { COMMENT_LINE, joinPath, type Mention, SCRIPT_NAME } from '../model/mentions.ts';
import { MIB } from '../model/units.ts';
import { BriefCache, type Programs, readStart } from './programs.ts';

/** This matches a quoted text, with those that follow it as further arguments, as in `file.path("R", "model.R")`. */
const QUOTED_LIST = /(?:(?:"[^"\n]*"|'[^'\n]*')[ \t]*,?[ \t]*)+/g;
const QUOTED = /"([^"]*)"|'([^']*)'/g;
/** A script may save its data in the form of a script, as R's `dump` does. */
const WRITING_LINE = /\b(?:\w*dump|dput|write\w*)\(/;
const MAX_FOLDERS_IN_LIST = 4;

/** Lists the paths that quoted names may mean. The texts before a name in its list may or may not be its folders. */
function listQuotedPaths(code: string): string[] {
  const lines = code.replace(COMMENT_LINE, '').split('\n');
  const lists = lines.flatMap((line) => (WRITING_LINE.test(line) ? [] : (line.match(QUOTED_LIST) ?? [])));
  return lists.flatMap((list) => {
    const texts = [...list.matchAll(QUOTED)].map(([, double, single]) => double ?? single ?? '');
    return texts.flatMap((text, at) => {
      if (!SCRIPT_NAME.test(text)) return [];
      const parts = texts.slice(Math.max(0, at - MAX_FOLDERS_IN_LIST), at + 1);
      return parts.map((_, start) => join(...parts.slice(start)));
    });
  });
}

export class IncludedScripts {
  readonly #programs: Programs;
  readonly #workdir: string;
  readonly #home: string;
  readonly #pathsByScript = new BriefCache<string[] | undefined>();

  constructor(programs: Programs, workdir: string, env: NodeJS.ProcessEnv) {
    this.#programs = programs;
    this.#workdir = workdir;
    this.#home = env.HOME ?? '~';
  }

  /** Adds the scripts that the mentioned ones load, at any depth. `taskFolder` is where the command begins. */
  addTo(mentions: Mention[], taskFolder: string): Mention[] {
    const included: Mention[] = [];
    for (const mention of mentions) {
      const { role, cdPath, isFixed } = mention;
      // A script that is an argument, and differs from task to task, is the task's data.
      if (role === 'argument' ? !isFixed : role !== 'command' && role !== 'script') continue;
      const folder = cdPath.reduce(joinPath, taskFolder);
      const script = this.#findScript(mention, folder);
      if (script === undefined) continue;
      for (const text of this.#follow(script, folder)) included.push({ role: 'script', text, cdPath });
    }
    return included.length > 0 ? [...mentions, ...included] : mentions;
  }

  #findScript({ role, text }: Mention, folder: string): string | undefined {
    if (role !== 'command') return SCRIPT_NAME.test(text) && !text.endsWith('.py') ? text : undefined;
    const hasSlash = text.includes('/');
    const program = this.#programs.find(hasSlash ? resolve(this.#workdir, folder, text) : text);
    if (!program.isOtherScript) return undefined;
    return hasSlash ? text : program.path;
  }

  /** A path starts from the folder where the command runs, as in R, or from that of the script that has it, as in Julia. */
  #follow(script: string, folder: string): string[] {
    const scripts = [script];
    const seen = new Set([resolve(this.#workdir, folder, script)]);
    for (const loader of scripts)
      for (const name of this.#read(loader, folder)?.flatMap((path) => this.#listMeanings(path, loader)) ?? []) {
        const wholePath = resolve(this.#workdir, folder, name);
        if (!seen.has(wholePath) && this.#read(name, folder)) scripts.push(name);
        seen.add(wholePath);
      }
    return scripts.slice(1);
  }

  /** A path that begins with a slash may follow a computed folder, as in `paste0(here, "/model.R")`. */
  #listMeanings(path: string, loader: string): string[] {
    if (path.startsWith('~/')) return [join(this.#home, path.slice(1))];
    return [join('.', path), join(dirname(loader), path), ...(isAbsolute(path) ? [path] : [])];
  }

  /** Gives the paths that a script quotes, or undefined if it is not there. Python's imports are found apart. */
  #read(name: string, folder: string): string[] | undefined {
    const path = resolve(this.#workdir, folder, name);
    return this.#pathsByScript.get(path, () => {
      if (!existsSync(path)) return undefined;
      return path.endsWith('.py') ? [] : listQuotedPaths(readStart(path, MIB));
    });
  }
}
