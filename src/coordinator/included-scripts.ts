/**
 * This module finds the scripts that a script in R, Julia or a like language loads, as with `source("model.R")`. One rule
 * serves all these languages: a script counts if its file name stands in quotes, and such a file is there.
 */
import { dirname, isAbsolute, join, resolve } from 'node:path';
import { joinPath, type Mention } from '../model/mentions.ts';
import { MIB } from '../model/units.ts';
import { BriefCache, type Programs, readStart } from './programs.ts';

const EXTENSION = String.raw`\.(?:[Rr]|[Rr]md|qmd|jl|[cm]?js|p[lm]|rb|lua|tcl)`;
const SCRIPT_NAME = new RegExp(`${EXTENSION}$`);
const END_OF_QUOTED_NAME = new RegExp(`${EXTENSION}["']`);
/** This matches a quoted text, with those that follow it as further arguments, as in `file.path("R", "model.R")`. */
const QUOTED_LIST = /(?:(?:"[^"\n]*"|'[^'\n]*')[ \t]*,?[ \t]*)+/g;
const QUOTED = /"([^"]*)"|'([^']*)'/g;
const COMMENT_LINE = /^[ \t]*(?:#|\/\/).*/gm;
const MAX_FOLDERS_IN_LIST = 4;

/** True for a word that is such a script's name, or is code that loads one, as `Rscript -e` is given. */
export function mayIncludeScripts(word: string): boolean {
  return SCRIPT_NAME.test(word) || END_OF_QUOTED_NAME.test(word);
}

/** Lists the paths that quoted names may mean. The texts before a name in its list may or may not be its folders. */
function listQuotedPaths(code: string): string[] {
  const lists = code.replace(COMMENT_LINE, '').match(QUOTED_LIST) ?? [];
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
      const { role, text, cdPath, isFixed } = mention;
      if (role === 'argument' ? !mayIncludeScripts(text) : role !== 'command' && role !== 'script') continue;
      const folder = cdPath.reduce(joinPath, taskFolder);
      const isCode = role === 'argument' && !SCRIPT_NAME.test(text);
      // A script that is an argument, and differs from task to task, is the task's data.
      if (role === 'argument' && !isCode && !isFixed) continue;
      const script = isCode ? undefined : this.#findScript(mention, folder);
      const paths = script ? this.#read(script, folder) : isCode ? listQuotedPaths(text) : [];
      if (!paths?.length) continue;
      for (const name of this.#follow(paths, script, folder)) included.push({ role: 'script', text: name, cdPath });
    }
    return included.length > 0 ? [...mentions, ...included] : mentions;
  }

  #findScript({ role, text }: Mention, folder: string): string | undefined {
    if (role !== 'command') return SCRIPT_NAME.test(text) ? text : undefined;
    const hasSlash = text.includes('/');
    const program = this.#programs.find(hasSlash ? resolve(this.#workdir, folder, text) : text);
    if (!program.isOtherScript) return undefined;
    return hasSlash ? text : program.path;
  }

  /** A path starts from the folder where the command runs, as in R, or from that of the script that has it, as in Julia. */
  #follow(paths: string[], script: string | undefined, folder: string): Set<string> {
    const found = new Set<string>();
    const pending = [{ paths, from: dirname(script ?? '') }];
    const seen = new Set(script === undefined ? [] : [resolve(this.#workdir, folder, script)]);
    for (const { paths: quoted, from } of pending)
      for (const name of quoted.flatMap((path) => this.#listMeanings(path, from))) {
        const wholePath = resolve(this.#workdir, folder, name);
        const inner = seen.has(wholePath) ? undefined : this.#read(name, folder);
        seen.add(wholePath);
        if (!inner) continue;
        found.add(name);
        pending.push({ paths: inner, from: dirname(name) });
      }
    return found;
  }

  /** A path that begins with a slash may follow a computed folder, as in `paste0(here, "/model.R")`. */
  #listMeanings(path: string, scriptFolder: string): string[] {
    if (path.startsWith('~/')) return [join(this.#home, path.slice(1))];
    return [join('.', path), join(scriptFolder, path), ...(isAbsolute(path) ? [path] : [])];
  }

  /** Gives the paths that a script quotes, or undefined if the script is not there or is empty. */
  #read(name: string, folder: string): string[] | undefined {
    const path = resolve(this.#workdir, folder, name);
    return this.#pathsByScript.get(path, () => {
      const code = readStart(path, MIB);
      return code === '' ? undefined : listQuotedPaths(code);
    });
  }
}
