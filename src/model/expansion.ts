/** This module expands a shell's words, as far as that can be done without running anything. */
import type { SyntaxNode, Word, WordPart } from 'unbash';

export type Variables = Record<string, string | undefined>;

/** This private character stands for a part of a word that only the shell can work out, such as `$1` or `$(pwd)`. */
export const COMPUTED = '\uE002';

export function fillComputedStart(path: string, folder: string): string {
  return path.startsWith(COMPUTED) ? folder + path.slice(COMPUTED.length) : path;
}

export function variableName(part: SyntaxNode): string | undefined {
  if (part.type === 'SimpleExpansion') return part.text.slice(1);
  return part.type === 'ParameterExpansion' ? part.parameter : undefined;
}

function expandPart(part: WordPart, env: Variables, computed: string | undefined): string | undefined {
  if (part.type === 'Literal' || part.type === 'SingleQuoted' || part.type === 'AnsiCQuoted') return part.value;
  if (part.type === 'DoubleQuoted') return expandParts(part.parts, env, computed);
  const name = variableName(part) ?? '';
  if (part.type !== 'ParameterExpansion' || !part.operation) return env[name] ?? computed;
  // The forms `${PYTHONPATH:-}` and `${PYTHONPATH:+:$PYTHONPATH}` both keep the folders that the path already has.
  if (name === 'PYTHONPATH') return `:${env[name] ?? ''}:`;
  const { operation } = part;
  const hasDefault = operation.type === 'Default' && /[-=]$/.test(operation.operator) && /^[A-Za-z_]/.test(name);
  return hasDefault ? env[name] || expandWord(operation.operand, env, computed) : computed;
}

function expandParts(parts: readonly WordPart[], env: Variables, computed: string | undefined): string | undefined {
  const pieces = parts.map((part) => expandPart(part, env, computed));
  return pieces.includes(undefined) ? undefined : pieces.join('');
}

/** A part that only the shell can work out is replaced by `computed`. Without that, such a word gives undefined. */
export function expandWord(word: Word, env: Variables, computed?: string): string | undefined {
  const text = word.parts ? expandParts(word.parts, env, computed) : word.value;
  return word.text.startsWith('~/') ? text?.replace('~', () => env.HOME ?? '~') : text;
}
