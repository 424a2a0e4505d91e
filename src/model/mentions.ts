/** Finds the programs, paths and variables that a command mentions, by parsing it and without looking at any file. */
import { basename, delimiter, isAbsolute, join, normalize } from 'node:path';
import { type Command, forEachChild, parse, type SyntaxNode, type Word } from 'unbash';
import { COMPUTED, expandWord, type Variables, variableName } from './expansion.ts';
import { SHELL_WORDS } from './shell-words.ts';

export interface Mention {
  /**
   * A `command` is a program's name or path. An `output` is a path that the command says it will write. The text of
   * `modules` is the names, with spaces between them, that `python -m` or `python -c` imports.
   */
  role: 'command' | 'script' | 'modules' | 'argument' | 'output' | 'variable';
  text: string;
  /** The argument of each `cd` that comes before the mention. */
  cdPath: string[];
  /** The same simple command names this Python interpreter. */
  python?: string;
  /** The mention is a script that is given to a shell, or sourced. */
  isShellScript?: boolean;
  /** The command gives `PYTHONPATH` this value. */
  pythonPath?: string;
  /** The text has no placeholder, so every task has the same. */
  isFixed?: boolean;
}

/** The first argument of these that is no option is a script. */
const INTERPRETER =
  /^(?:(?:python|pypy|perl|ruby|php|lua|tclsh)[\d.]*|(?:ba|da|z|k|c|tc)?sh|Rscript|julia|node|octave|source|\.)$/;
export const SHELL = /^(?:ba|da|z|k)?sh$/;
export const PYTHON = /^(?:python|pypy)[\d.]*$/;
export const OTHER_INTERPRETER = /^(?:(?:perl|ruby|lua|tclsh)[\d.]*|Rscript|julia|node)$/;
/** The first argument of these that is no option, number or assignment is a command. */
const WRAPPER = /^(?:exec|command|env|time|timeout|nice|ionice|nohup|stdbuf|srun|mpirun|mpiexec|taskset|xvfb-run)$/;
const SOURCE = /^(?:source|\.)$/;
const IMPORT_STATEMENT = /(?:^|;)[ \t]*(?:from +(\S+) +)?import +([^;\n]+)/gm;
const NAME = /^[A-Za-z_]/;
const WRITES = new Set(['>', '>>', '>|', '&>', '&>>']);
/** A `cd` inside one of these does not last beyond it. */
const SUBSHELLS = new Set(['Subshell', 'CommandExpansion', 'ProcessSubstitution', 'Pipeline']);

/** Testing a path costs far less than normalizing it. */
const NOT_NORMALIZED = /(?:^|\/)\.\.?(?:\/|$)|\/\//;

export interface ParseOptions {
  /** The text is a shell script, whose variables are followed and whose computed parts are marked with `COMPUTED`. */
  isScript?: boolean;
  /** Gives the `PYTHONPATH` that a sourced file sets. */
  findSourcedPath?: (file: Mention) => string | undefined;
}

/** Gives the path that a word means in `folder`, which is empty for the working folder. */
export function joinPath(folder: string, path: string): string {
  if (folder && !isAbsolute(path)) return join(folder, path);
  return NOT_NORMALIZED.test(path) ? normalize(path) : path;
}

/** How each word of a simple command is used. Of `--input=a.txt` or `if=a.txt`, the path is what follows the sign. */
function classifyWords(words: (string | undefined)[]): Omit<Mention, 'cdPath'>[] {
  const uses: Omit<Mention, 'cdPath'>[] = [];
  let expected: Mention['role'] = 'command';
  let interpreter = '';
  for (const word of words) {
    const value = word === undefined ? undefined : /^[\w-]+=(.*)$/s.exec(word)?.[1];
    if (value) uses.push({ role: 'argument', text: value });
    if (expected === 'script' && /^-[cme]$/.test(word ?? '')) expected = 'argument';
    const isWrapperArgument = value !== undefined || (word !== '.' && /^[\d.]+[smhd]?$/.test(word ?? ''));
    if (word?.startsWith('-') || (expected === 'command' && isWrapperArgument)) continue;
    const role: Mention['role'] = expected;
    const isShellScript = role === 'script' && (SHELL.test(interpreter) || SOURCE.test(interpreter));
    if (word && (role !== 'command' || !SHELL_WORDS.has(word))) uses.push({ role, text: word, isShellScript });
    const program = basename(word ?? '');
    if (role === 'output') continue;
    if (INTERPRETER.test(program) && (role === 'command' || !SOURCE.test(program)))
      [expected, interpreter] = ['script', program];
    else if (role === 'command')
      expected = WRAPPER.test(program) ? 'command' : program === 'tee' ? 'output' : 'argument';
    else expected = 'argument';
  }
  return uses;
}

/** The word after an option of a program, wherever in the command the program is named. */
function findOptionValue(words: (string | undefined)[], program: RegExp, option: RegExp): string | undefined {
  const start = words.findIndex((word) => program.test(basename(word ?? '')));
  if (start < 0) return undefined;
  const end = words.findIndex((word, at) => at > start && !word?.startsWith('-'));
  return option.test(words[end - 1] ?? '') ? words[end] : undefined;
}

/** Python's options `-W` and `-X` have values, which would be taken for its script. */
function dropPythonOptionValues(words: (string | undefined)[]): (string | undefined)[] {
  const start = words.findIndex((word) => PYTHON.test(basename(word ?? '')));
  if (start < 0) return words;
  const kept = [...words];
  for (let at = start + 1; kept[at]?.startsWith('-'); at++) if (/^-[WX]$/.test(kept[at] ?? '')) kept.splice(at + 1, 1);
  return kept;
}

/** Finds what `python -m` or `python -c` runs. A module's name also stands for the modules that it lies in. */
function findPythonModules(words: (string | undefined)[]): Pick<Mention, 'role' | 'text'>[] {
  const module = findOptionValue(words, PYTHON, /^-[a-zA-Z]?m$/);
  if (module) {
    const path = module.replaceAll('.', '/');
    const scripts = [`${path}.py`, `${path}/__main__.py`].map((text) => ({ role: 'script' as const, text }));
    return [...scripts, { role: 'modules', text: `${module}.__main__` }];
  }
  const code = findOptionValue(words, PYTHON, /^-[a-zA-Z]?c$/) ?? '';
  const modules = [...code.matchAll(IMPORT_STATEMENT)].flatMap(([, parent, names = '']) =>
    names.split(',').map((name) => (parent ? `${parent}.` : '') + (/[^\s()]+/.exec(name)?.[0] ?? '')),
  );
  return modules.length > 0 ? [{ role: 'modules', text: modules.join(' ') }] : [];
}

function listWords({ name, args }: Command, expand: (word: Word) => string | undefined): (string | undefined)[] {
  return [...(name ? [name] : []), ...args].map((word) => (word.type === 'Word' ? expand(word) : undefined));
}

/** `inherited` has the values with which variables in paths are filled in. */
export function findMentions(command: string, inherited: Variables, options: ParseOptions = {}): Mention[] {
  const mentions: Mention[] = [];
  let env = inherited;
  let [cdPath, previousCdPath]: [string[], string[]] = [[], []];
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
  const noteAssignment = (name: string, value: Word): void => {
    mention('argument', value);
    if (name === 'PYTHONPATH')
      pythonPath = expandWord(value, { ...env, PYTHONPATH: pythonPath ?? env.PYTHONPATH ?? '' }, COMPUTED);
    else if (options.isScript) env = { ...env, [name]: expand(value) };
  };
  const noteCommand = (words: (string | undefined)[]): void => {
    const named = words.find((word) => PYTHON.test(basename(word ?? '')));
    const python = named && !named.includes('/') ? activated + named : named;
    for (const use of classifyWords(words)) mentions.push({ ...use, cdPath, python });
    for (const use of python ? findPythonModules(words) : [])
      mentions.push({ ...use, cdPath, python: use.role === 'modules' ? python : undefined });
    const sourced = SOURCE.test(words[0] ?? '') ? words[1] : undefined;
    if (sourced?.endsWith('/bin/activate')) activated = sourced.replace(/activate$/, '');
    const added = sourced && options.findSourcedPath?.({ role: 'script', text: sourced, cdPath });
    if (added) pythonPath = [added, pythonPath ?? []].flat().join(delimiter);
    pythonPath = words.find((word) => word?.startsWith('PYTHONPATH='))?.replace('PYTHONPATH=', '') ?? pythonPath;
    const inner = findOptionValue(words, SHELL, /^-[a-z]*c$/);
    for (const found of inner ? findMentions(inner, env, options) : [])
      mentions.push({ ...found, cdPath: [...cdPath, ...found.cdPath] });
  };
  const followCd = (words: (string | undefined)[]): void => {
    const folder = words[0] === 'popd' ? '-' : ['cd', 'pushd'].includes(words[0] ?? '') ? words.at(-1) : undefined;
    if (folder === undefined) return;
    const next = folder === '-' ? previousCdPath : isAbsolute(folder) ? [folder] : [...cdPath, folder];
    [previousCdPath, cdPath] = [cdPath, next];
  };
  const visit = (node: SyntaxNode): void => {
    const outside = cdPath;
    const variable = variableName(node);
    if (variable && NAME.test(variable) && !assigned.has(variable))
      mentions.push({ role: 'variable', text: variable, cdPath });
    if (node.type === 'Redirect' && node.operator === '<') mention('argument', node.target);
    if (node.type === 'Redirect' && WRITES.has(node.operator)) mention('output', node.target);
    if (node.type === 'Assignment' && node.value.type === 'Word') noteAssignment(node.name, node.value);
    if (node.type === 'For') {
      for (const word of node.wordlist ?? []) mention('argument', word);
      assigned.add(node.name.value);
    }
    const words = node.type === 'Command' ? dropPythonOptionValues(listWords(node, expand)) : [];
    if (words.length > 0) noteCommand(words);
    forEachChild(node, visit);
    if (node.type === 'Command' && !node.name)
      for (const part of node.prefix) if (part.type === 'Assignment') assigned.add(part.name);
    followCd(words);
    if (SUBSHELLS.has(node.type)) cdPath = outside;
  };
  visit(parse(command));
  return pythonPath === undefined ? mentions : mentions.map((found) => ({ pythonPath, ...found }));
}
