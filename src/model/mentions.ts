/** Finds the programs, paths and variables that a command mentions, by parsing it and without looking at any file. */
import { basename, delimiter, isAbsolute, join, normalize } from 'node:path';
import { type Assignment, type Command, forEachChild, parse, type SyntaxNode, type Word } from 'unbash';
import {
  classifyWords,
  dropPythonOptionValues,
  findOptionValue,
  findPythonModules,
  PYTHON,
  SHELL,
  SOURCE,
  type Words,
  type WordUse,
} from './command-words.ts';
import { COMPUTED, expandWord, type Variables, variableName } from './expansion.ts';

export interface Mention extends WordUse {
  /** The argument of each `cd` that comes before the mention. */
  cdPath: string[];
  /** This is `cdPath` without each `cd` of a branch or function that has ended, and which may never have run. */
  sureCdPath?: string[];
  /** The same simple command names this Python interpreter. */
  python?: string;
  /** The command gives `PYTHONPATH` this value. */
  pythonPath?: string;
  /** The text has no placeholder, so every task has the same. */
  isFixed?: boolean;
}

const EXPORT = /^(?:export|declare|typeset)$/;
const NAME = /^[A-Za-z_]/;
const WRITES = new Set(['>', '>>', '>|', '&>', '&>>']);
/** A `cd` inside one of these does not last beyond it. */
const SUBSHELLS = new Set(['Subshell', 'CommandExpansion', 'ProcessSubstitution', 'Pipeline']);
const BRANCHES = new Set(['If', 'Case', 'Function']);

const SCRIPT_EXTENSION = String.raw`\.(?:py|[Rr]|[Rr]md|qmd|jl|[cm]?js|p[lm]|rb|lua|tcl)`;
export const SCRIPT_NAME = new RegExp(`${SCRIPT_EXTENSION}$`);
const END_OF_SCRIPT_NAME = new RegExp(`${SCRIPT_EXTENSION}\\b`);
export const COMMENT_LINE = /^[ \t]*(?:#|\/\/).*/gm;

/** Testing a path costs far less than normalizing it. */
const NOT_NORMALIZED = /(?:^|\/)\.\.?(?:\/|$)|\/\//;

export interface ShellText {
  mentions: Mention[];
  /** The text leaves `PYTHONPATH` with this value. */
  pythonPath?: string;
}

export interface ParseOptions {
  /** The text is a shell script, whose computed parts are marked with `COMPUTED`. */
  isScript?: boolean;
  /** Gives the `PYTHONPATH` that a sourced file sets. */
  findSourcedPath?: (file: Mention) => string | undefined;
}

/** Gives the path that a word means in `folder`, which is empty for the working folder. */
export function joinPath(folder: string, path: string): string {
  if (folder && !isAbsolute(path)) return join(folder, path);
  return NOT_NORMALIZED.test(path) ? normalize(path) : path;
}

function readHereDocument({ redirects }: Command): string {
  return redirects.find((redirect) => redirect.type === 'HereDoc')?.body.text ?? '';
}

function listWords({ name, args }: Command, expand: (word: Word) => string | undefined): Words {
  const words = args.map((word) => (word.type === 'Word' ? expand(word) : undefined));
  const program = name && expand(name);
  // A variable may hold a program with its options, as in `$PYTHON -m fit`.
  const start = name?.text.startsWith('$') ? (program?.split(' ') ?? [undefined]) : name ? [program] : [];
  return [...start, ...words];
}

/**
 * Finds the scripts that a command names in some way that its parser does not follow, as in `$(pwd)/fit.py`, an array or the
 * code of `Rscript -e`. A path that begins with a slash may follow a computed folder, for which `folder` stands.
 */
function findOtherScripts(command: string, known: Mention[], folder: string): Mention[] {
  if (!END_OF_SCRIPT_NAME.test(command)) return [];
  const knownNames = new Set(known.map(({ text }) => basename(text)));
  const words = command.replace(COMMENT_LINE, '').match(/\$?[\w./-]+/g) ?? [];
  return [...new Set(words.map((word) => word.replace(/^\$\w*|^-/, '')))]
    .filter((path) => SCRIPT_NAME.test(path) && !knownNames.has(basename(path)))
    .flatMap((path) => (isAbsolute(path) ? [folder + path, path] : [path]))
    .map((text) => ({ role: 'argument', text, cdPath: [], isFixed: true }));
}

/** `inherited` has the values with which variables in paths are filled in. */
export function parseShellText(command: string, inherited: Variables, options: ParseOptions = {}): ShellText {
  const mentions: Mention[] = [];
  const env: Variables = Object.create(inherited);
  let [cdPath, previousCdPath]: [string[], string[]] = [[], []];
  let sureCdPath: string[] | undefined;
  let pythonPath: string | undefined;
  /** This is the `bin/` of the Python environment that the command has activated, if it has. */
  let activated = '';
  /** The command has given these variables their values, so it does not depend on those that it inherits. */
  const assigned = new Set<string>();
  const expand = (word: Word): string | undefined => expandWord(word, env, options.isScript ? COMPUTED : undefined);
  const mention = (role: Mention['role'], word: Word | undefined): void => {
    const text = word && expand(word);
    if (text) mentions.push({ role, text, cdPath });
  };
  const expandPythonPath = (value: Word): string | undefined =>
    expandWord(value, Object.assign(Object.create(env), { PYTHONPATH: pythonPath ?? env.PYTHONPATH ?? '' }), COMPUTED);
  const noteAssignment = ({ name, value }: Assignment): void => {
    if (value.type !== 'Word') return;
    if (name === 'PYTHONPATH') pythonPath = expandPythonPath(value);
    else env[name] = expand(value);
  };
  /** An assignment before a command's name, or among the words of `env`, holds for that command alone. */
  const findOwnPythonPath = ({ prefix }: Command, words: Words): string | undefined => {
    const own = prefix.findLast((part) => part.type === 'Assignment' && part.name === 'PYTHONPATH');
    if (own?.type === 'Assignment' && own.value.type === 'Word') return expandPythonPath(own.value);
    return words.find((word) => word?.startsWith('PYTHONPATH='))?.replace('PYTHONPATH=', '');
  };
  const noteCommand = (node: Command, words: Words): void => {
    const named = words.find((word) => PYTHON.test(basename(word ?? '')));
    const python = named && !named.includes('/') ? activated + named : named;
    const place = { cdPath, sureCdPath, pythonPath: findOwnPythonPath(node, words) ?? pythonPath };
    if (EXPORT.test(words[0] ?? '')) pythonPath = place.pythonPath;
    for (const use of classifyWords(words)) mentions.push({ ...use, ...place, python });
    for (const use of python ? findPythonModules(words, readHereDocument(node)) : [])
      mentions.push({ ...use, ...place, python: use.role === 'modules' ? python : undefined });
    const sourced = SOURCE.test(words[0] ?? '') ? words[1] : undefined;
    if (sourced?.endsWith('/bin/activate')) activated = sourced.replace(/activate$/, '');
    const added = sourced && options.findSourcedPath?.({ role: 'script', text: sourced, cdPath });
    if (added) pythonPath = [added, pythonPath ?? []].flat().join(delimiter);
    const inner = findOptionValue(words, SHELL, /^-[a-z]*c$/);
    for (const found of inner ? parseShellText(inner, env, options).mentions : [])
      mentions.push({
        ...found,
        cdPath: [...cdPath, ...found.cdPath],
        pythonPath: found.pythonPath ?? place.pythonPath,
      });
  };
  const followCd = (words: Words): void => {
    const folder = words[0] === 'popd' ? '-' : ['cd', 'pushd'].includes(words[0] ?? '') ? words.at(-1) : undefined;
    if (folder === undefined) return;
    const follow = (from: string[]): string[] =>
      folder === '-' ? previousCdPath : isAbsolute(folder) ? [folder] : [...from, folder];
    [previousCdPath, cdPath, sureCdPath] = [cdPath, follow(cdPath), sureCdPath && follow(sureCdPath)];
    env.OLDPWD = undefined;
  };
  const visit = (node: SyntaxNode): void => {
    const [outside, sureOutside] = [cdPath, sureCdPath];
    const variable = variableName(node);
    if (variable && NAME.test(variable) && !assigned.has(variable))
      mentions.push({ role: 'variable', text: variable, cdPath });
    if (node.type === 'Redirect' && node.operator === '<') mention('argument', node.target);
    if (node.type === 'Redirect' && WRITES.has(node.operator)) mention('output', node.target);
    if (node.type === 'Assignment' && node.value.type === 'Word') mention('argument', node.value);
    if (node.type === 'For') {
      for (const word of node.wordlist ?? []) mention('argument', word);
      assigned.add(node.name.value);
      env[node.name.value] = undefined;
    }
    const words = node.type === 'Command' ? dropPythonOptionValues(listWords(node, expand)) : [];
    if (node.type === 'Command' && words.length > 0) noteCommand(node, words);
    forEachChild(node, visit);
    // The arguments of `export` and its like may be assignments too.
    for (const part of node.type !== 'Command' ? [] : node.name ? node.args : node.prefix) {
      if (part.type !== 'Assignment') continue;
      noteAssignment(part);
      if (words.length === 0) assigned.add(part.name);
    }
    followCd(words);
    if (SUBSHELLS.has(node.type)) [cdPath, sureCdPath] = [outside, sureOutside];
    if (BRANCHES.has(node.type) && cdPath !== outside) sureCdPath = sureOutside ?? outside;
  };
  visit(parse(command));
  mentions.push(...findOtherScripts(command, mentions, options.isScript ? COMPUTED : '.'));
  // A function may be defined before the path is set, and called after it.
  const lastPythonPath = pythonPath ?? mentions.findLast((found) => found.pythonPath)?.pythonPath;
  if (lastPythonPath !== undefined) for (const found of mentions) found.pythonPath ??= lastPythonPath;
  return { mentions, pythonPath };
}
