/** Recognizes a command that only prepares its shell for later commands, as the lines at the top of a script do. */
import { type Command, parse, type SyntaxNode } from 'unbash';

/** Each of these changes the shell that runs it, and nothing else. Forms that print, such as `export -p`, are left out. */
const SETTINGS = [
  /(?:cd|pushd|popd|unset)(?: |$)/,
  /(?:export|readonly|declare|typeset) (?!-p)(?:-\w+ )*\w/,
  /set (?![-+]o$)/,
  /shopt -[su] \w/,
  /alias \S+=/,
  /umask [^-]/,
  /ulimit (?:-\w+ )+[^-]/,
  /module (?:load|add|unload|purge|swap|switch|use)\b/,
  /(?:conda|mamba|micromamba) (?:de)?activate\b/,
  /(?:source|\.) (?:\S*\/)?activate(?: |$)/,
];
const SETTING = new RegExp(`^(?:${SETTINGS.map(({ source }) => source).join('|')})`);
/** Most commands begin with none of these words, and so need no parsing. */
const START =
  /^\s*(?:\w+[[+=]|(?:cd|pushd|popd|(?:un)?set|export|readonly|declare|typeset|shopt|alias|umask|ulimit|module|conda|(?:micro)?mamba|source|\.)(?![\w./-]))/;

function isSetting({ name, args, redirects }: Command): boolean {
  if (!name) return redirects.length === 0;
  const words = [name, ...args].map((word) => (word.type === 'Word' ? word.value : word.text));
  // A script often has `cd out || exit 1`.
  return name.value === 'exit' || SETTING.test(words.join(' '));
}

function hasOnlySettings(node: SyntaxNode): boolean {
  if (node.type === 'Script' || node.type === 'AndOr') return node.commands.every(hasOnlySettings);
  if (node.type === 'Statement') return hasOnlySettings(node.command);
  return node.type === 'Command' && isSetting(node);
}

export function onlyChangesItsShell(command: string): boolean {
  if (!START.test(command)) return false;
  const script = parse(command);
  return !script.errors && hasOnlySettings(script);
}
