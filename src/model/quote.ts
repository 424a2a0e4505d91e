/** Makes values literal in bash text, for each place where a placeholder can stand. */
import { printable } from './bytes.ts';
import { inputError } from './errors.ts';

export type Quoting =
  /** Not shell text, or shell text that the user wrote: nothing is quoted. */
  | 'none'
  | 'bare'
  /** Bare, beside text that would give even a plain word a meaning, as in `$HOME{}` or `{}>out`. */
  | 'joined'
  | 'double'
  | 'single'
  /** Inside `$'…'`. */
  | 'ansi'
  /** Where bash evaluates text whatever its quotes. */
  | 'arithmetic'
  /** In a here-document or `${…}`, which have no quoting that always holds. */
  | 'unquotable';

const PLAIN = /^[\w./@%+:-]+$/;
const RESERVED = /^(?:case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while)$/;
const INTEGER = /^[+-]?\d+$/;

function singleQuote(text: string): string {
  return `'${text.replaceAll("'", String.raw`'\''`)}'`;
}

/** One literal word of shell text, quoted only if it needs to be. */
export function shellWord(text: string): string {
  return PLAIN.test(text) && !RESERVED.test(text) ? text : singleQuote(text);
}

/** One literal word with no line break in it. A batch system may take any line of a script for a directive. */
export function wordOnOneLine(text: string): string {
  return shellWord(text).replaceAll('\n', () => String.raw`'$'\n''`);
}

/** Shell text for `words` at a place. Bare they are an argument each; inside quotes they are joined by spaces. */
export function quoteWords(words: string[], quoting: Quoting): string {
  const text = words.join(' ');
  switch (quoting) {
    case 'none':
      return text;
    case 'bare':
      return words.map(shellWord).join(' ');
    case 'joined':
      return words.map(singleQuote).join(' ');
    case 'single':
      return singleQuote(text).slice(1, -1);
    case 'double':
      return `"${singleQuote(text)}"`;
    case 'ansi':
      return `'${singleQuote(text)}$'`;
    case 'arithmetic':
      // A leading zero would make it octal.
      if (INTEGER.test(text)) return text.replace(/^([+-]?)0+(?=\d)/, '$1');
      throw inputError(`refused: "${printable(text)}" is not an integer, and bash would evaluate it as arithmetic`);
    case 'unquotable':
      if (PLAIN.test(text)) return text;
      throw inputError(
        `refused: "${printable(text)}" cannot be made literal inside a here-document, \${…} or nested backquotes; ` +
          'assign it first, as in v={}, and use "$v" there',
      );
  }
}
