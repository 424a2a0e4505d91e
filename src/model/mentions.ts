/** Finds the programs, paths and variables that a command mentions, by parsing it and without looking at any file. */
import { basename, isAbsolute, join, normalize } from 'node:path';
import { type Command, forEachChild, parse, type SyntaxNode, type Word, type WordPart } from 'unbash';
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
/** The first argument of these that is no option, number or assignment is a command. */
const WRAPPER = /^(?:exec|command|env|time|timeout|nice|ionice|nohup|stdbuf|srun|mpirun|mpiexec|taskset|xvfb-run)$/;
const IMPORT_STATEMENT = /(?:^|;)[ \t]*(?:from +(\S+) +)?import +([^;\n]+)/gm;
const NAME = /^[A-Za-z_]/;
const WRITES = new Set(['>', '>>', '>|', '&>', '&>>']);
/** A `cd` inside one of these does not last beyond it. */
const SUBSHELLS = new Set(['Subshell', 'CommandExpansion', 'ProcessSubstitution', 'Pipeline']);

/** Testing a path costs far less than normalizing it. */
const NOT_NORMALIZED = /(?:^|\/)\.\.?(?:\/|$)|\/\//;

type Variables = Record<string, string | undefined>;

/** Gives the path that a word means in `folder`, which is empty for the working folder. */
export function joinPath(folder: string, path: string): string {
  if (folder && !isAbsolute(path)) return join(folder, path);
  return NOT_NORMALIZED.test(path) ? normalize(path) : path;
}

function variableName(part: SyntaxNode): string | undefined {
  if (part.type === 'SimpleExpansion') return part.text.slice(1);
  return part.type === 'ParameterExpansion' ? part.parameter : undefined;
}

/** Gives undefined if only the shell can tell the text, as for a pattern or a substitution. */
function expandParts(parts: readonly WordPart[], env: Variables): string | undefined {
  let text = '';
  for (const part of parts) {
    const isPlainVariable = part.type === 'SimpleExpansion' || (part.type === 'ParameterExpansion' && !part.operation);
    const isLiteral = part.type === 'Literal' || part.type === 'SingleQuoted' || part.type === 'AnsiCQuoted';
    const piece = isLiteral
      ? part.value
      : part.type === 'DoubleQuoted'
        ? expandParts(part.parts, env)
        : isPlainVariable
          ? env[variableName(part) ?? '']
          : undefined;
    if (piece === undefined) return undefined;
    text += piece;
  }
  return text;
}

function expandWord(word: Word, env: Variables): string | undefined {
  const text = word.parts ? expandParts(word.parts, env) : word.value;
  return word.text.startsWith('~/') ? text?.replace('~', () => env.HOME ?? '~') : text;
}

/** How each word of a simple command is used. Of `--input=a.txt` or `if=a.txt`, the path is what follows the sign. */
function classifyWords(words: (string | undefined)[]): Pick<Mention, 'role' | 'text'>[] {
  const uses: Pick<Mention, 'role' | 'text'>[] = [];
  let expected: Mention['role'] = 'command';
  for (const word of words) {
    const value = word === undefined ? undefined : /^[\w-]+=(.*)$/s.exec(word)?.[1];
    if (value) uses.push({ role: 'argument', text: value });
    if (expected === 'script' && /^-[cme]$/.test(word ?? '')) expected = 'argument';
    const isWrapperArgument = value !== undefined || (word !== '.' && /^[\d.]+[smhd]?$/.test(word ?? ''));
    if (word?.startsWith('-') || (expected === 'command' && isWrapperArgument)) continue;
    const role: Mention['role'] = expected;
    if (word && (role !== 'command' || !SHELL_WORDS.has(word))) uses.push({ role, text: word });
    const program = basename(word ?? '');
    if (role === 'output') continue;
    if (INTERPRETER.test(program) && (role === 'command' || !['.', 'source'].includes(program))) expected = 'script';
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

function expandCommand({ name, args }: Command, env: Variables): (string | undefined)[] {
  return [...(name ? [name] : []), ...args].map((word) => (word.type === 'Word' ? expandWord(word, env) : undefined));
}

/** `env` has the values with which variables in paths are filled in. */
export function findMentions(command: string, env: Variables): Mention[] {
  const mentions: Mention[] = [];
  let cdPath: string[] = [];
  let pythonPath: string | undefined;
  /** This is the `bin/` of the Python environment that the command has activated, if it has. */
  let activated = '';
  /** The command has given these variables their values, so it does not depend on those that it inherits. */
  const assigned = new Set<string>();
  const mention = (role: Mention['role'], word: Word | undefined): void => {
    const text = word && expandWord(word, env);
    if (text) mentions.push({ role, text, cdPath });
  };
  const visit = (node: SyntaxNode): void => {
    const outside = cdPath;
    const variable = variableName(node);
    if (variable && NAME.test(variable) && !assigned.has(variable))
      mentions.push({ role: 'variable', text: variable, cdPath });
    if (node.type === 'Redirect' && node.operator === '<') mention('argument', node.target);
    if (node.type === 'Redirect' && WRITES.has(node.operator)) mention('output', node.target);
    if (node.type === 'Assignment' && node.value.type === 'Word') mention('argument', node.value);
    if (node.type === 'For') {
      for (const word of node.wordlist ?? []) mention('argument', word);
      assigned.add(node.name.value);
    }
    const words = node.type === 'Command' ? dropPythonOptionValues(expandCommand(node, env)) : [];
    const named = words.find((word) => PYTHON.test(basename(word ?? '')));
    const python = named && !named.includes('/') ? activated + named : named;
    for (const use of classifyWords(words)) mentions.push({ ...use, cdPath, python });
    for (const use of python ? findPythonModules(words) : [])
      mentions.push({ ...use, cdPath, python: use.role === 'modules' ? python : undefined });
    if (words[1]?.endsWith('/bin/activate')) activated = words[1].replace(/activate$/, '');
    pythonPath = words.find((word) => word?.startsWith('PYTHONPATH='))?.replace('PYTHONPATH=', '') ?? pythonPath;
    if (node.type === 'Assignment' && node.name === 'PYTHONPATH' && node.value.type === 'Word')
      pythonPath = expandWord(node.value, { PYTHONPATH: '', ...env });
    const inner = findOptionValue(words, SHELL, /^-[a-z]*c$/);
    for (const found of inner ? findMentions(inner, env) : [])
      mentions.push({ ...found, cdPath: [...cdPath, ...found.cdPath] });
    forEachChild(node, visit);
    if (node.type === 'Command' && !node.name)
      for (const part of node.prefix) if (part.type === 'Assignment') assigned.add(part.name);
    const folder = words[0] === 'cd' ? words.at(-1) : undefined;
    if (folder !== undefined) cdPath = isAbsolute(folder) ? [folder] : [...cdPath, folder];
    if (SUBSHELLS.has(node.type)) cdPath = outside;
  };
  visit(parse(command));
  return pythonPath === undefined ? mentions : mentions.map((found) => ({ pythonPath, ...found }));
}
