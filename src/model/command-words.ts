/** This module tells how the words of one simple command are used: as a program, a script, an argument or an output. */
import { basename } from 'node:path';
import { SHELL_WORDS } from './shell-words.ts';

export interface WordUse {
  /**
   * A `command` is a program's name or path. An `output` is a path that the command says it will write. The text of
   * `modules` is the names, with spaces between them, that `python -m` or `python -c` imports.
   */
  role: 'command' | 'script' | 'modules' | 'argument' | 'output' | 'variable';
  text: string;
  /** The word is a script that is given to a shell, or sourced. */
  isShellScript?: boolean;
}

/** A word is undefined if only the shell can work it out. */
export type Words = (string | undefined)[];

/** The first argument of these that is no option is a script. */
const INTERPRETER =
  /^(?:(?:python|pypy|perl|ruby|php|lua|tclsh)[\d.]*|(?:ba|da|z|k|c|tc)?sh|Rscript|julia|node|octave|source|\.)$/;
export const SHELL = /^(?:ba|da|z|k)?sh$/;
export const PYTHON = /^(?:python|pypy)[\d.]*$/;
export const OTHER_INTERPRETER = /^(?:(?:perl|ruby|lua|tclsh)[\d.]*|Rscript|julia|node)$/;
/** The first argument of these that is no option, number or assignment is a command. */
const WRAPPER = /^(?:exec|command|env|time|timeout|nice|ionice|nohup|stdbuf|srun|mpirun|mpiexec|taskset|xvfb-run)$/;
export const SOURCE = /^(?:source|\.)$/;
const IMPORT_STATEMENT = /(?:^|;)[ \t]*(?:from +(\S+) +)?import +([^;\n]+)/gm;

/** How each word of a simple command is used. Of `--input=a.txt` or `if=a.txt`, the path is what follows the sign. */
export function classifyWords(words: Words): WordUse[] {
  const uses: WordUse[] = [];
  let expected: WordUse['role'] = 'command';
  let interpreter = '';
  for (const word of words) {
    const value = word === undefined ? undefined : /^[\w-]+=(.*)$/s.exec(word)?.[1];
    if (value) uses.push({ role: 'argument', text: value });
    if (expected === 'script' && /^-[cme]$/.test(word ?? '')) expected = 'argument';
    const isWrapperArgument = value !== undefined || (word !== '.' && /^[\d.]+[smhd]?$/.test(word ?? ''));
    if (word?.startsWith('-') || (expected === 'command' && isWrapperArgument)) continue;
    const role: WordUse['role'] = expected;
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
export function findOptionValue(words: Words, program: RegExp, option: RegExp): string | undefined {
  const start = words.findIndex((word) => program.test(basename(word ?? '')));
  if (start < 0) return undefined;
  const end = words.findIndex((word, at) => at > start && !word?.startsWith('-'));
  return option.test(words[end - 1] ?? '') ? words[end] : undefined;
}

/** Python's options `-W` and `-X` have values, which would be taken for its script. */
export function dropPythonOptionValues(words: Words): Words {
  const start = words.findIndex((word) => PYTHON.test(basename(word ?? '')));
  if (start < 0) return words;
  const kept = [...words];
  for (let at = start + 1; kept[at]?.startsWith('-'); at++) if (/^-[WX]$/.test(kept[at] ?? '')) kept.splice(at + 1, 1);
  return kept;
}

/** Finds what `python -m` runs, or what the code of `-c` or of a here-document imports. A module's name also stands for the modules that it lies in. */
export function findPythonModules(words: Words, hereDocument: string): WordUse[] {
  const module = findOptionValue(words, PYTHON, /^-[a-zA-Z]?m$/);
  if (module) {
    const path = module.replaceAll('.', '/');
    const scripts = [`${path}.py`, `${path}/__main__.py`].map((text) => ({ role: 'script' as const, text }));
    return [...scripts, { role: 'modules', text: `${module}.__main__` }];
  }
  const code = findOptionValue(words, PYTHON, /^-[a-zA-Z]?c$/) ?? hereDocument;
  const modules = [...code.matchAll(IMPORT_STATEMENT)].flatMap(([, parent, names = '']) =>
    names.split(',').map((name) => (parent ? `${parent}.` : '') + (/[^\s()]+/.exec(name)?.[0] ?? '')),
  );
  return modules.length > 0 ? [{ role: 'modules', text: modules.join(' ') }] : [];
}
