/** Walks bash text and says, for each `{`, how a value would have to be quoted to be literal there. */
import { usageError } from '../model/errors.ts';
import type { Quoting } from '../model/quote.ts';

export interface BracePlace {
  at: number;
  quoting: Exclude<Quoting, 'none' | 'joined'> | 'comment';
  inBackquotes: boolean;
  /** True if the brace follows a backslash that would escape the quote with which a value begins. */
  afterBackslash: boolean;
  /** The word that ends the here-document in which the brace stands. */
  delimiter: string | undefined;
}

/** Returns the length of the placeholder that starts at the place, or 0 if there is none. */
export type Visit = (place: BracePlace) => number;

const NUMERIC_TEST = '-(?:eq|ne|lt|le|gt|ge)';
const AFTER_NUMERIC_TEST = new RegExp(String.raw`\s${NUMERIC_TEST}\s+\S*$`);
const BEFORE_NUMERIC_TEST = new RegExp(String.raw`^\S*\s+${NUMERIC_TEST}\s`);
const WORD_BREAK = /[\s;&|()<>`]/;
const HERE_DOCUMENT = /<<(-?)[ \t]*((?:[^\s;&|()<>'"]|'[^']*'|"[^"]*")+)/y;

/** The pattern must be sticky. */
export function matchAt(pattern: RegExp, text: string, at: number): RegExpExecArray | null {
  pattern.lastIndex = at;
  return pattern.exec(text);
}

/** Returns whether the text ends inside a comment. */
export function walkShell(text: string, visit: Visit): boolean {
  const walker = new ShellWalker(text, visit);
  try {
    walker.code('');
  } catch (error) {
    throw error instanceof RangeError ? usageError('the command is nested too deeply') : error;
  }
  return walker.endsInComment;
}

class ShellWalker {
  endsInComment = false;
  readonly #text: string;
  readonly #visit: Visit;
  #at = 0;
  #inBackquotes = false;
  #inTest = false;
  #delimiter: string | undefined;
  /** The quoting that holds for everything inside the current construct, whatever quotes are nested in it. */
  #forced: 'arithmetic' | 'unquotable' | undefined;
  #hereDocuments: { delimiter: string; indented: boolean }[] = [];

  constructor(text: string, visit: Visit) {
    this.#text = text;
    this.#visit = visit;
  }

  /** Walks commands, up to and including `closer`. */
  code(closer: '' | ')' | '`'): void {
    const text = this.#text;
    let parentheses = 0;
    let cases = 0;
    while (this.#at < text.length) {
      const char = text[this.#at];
      if (char === closer && (closer === '`' || parentheses + cases === 0)) {
        this.#at++;
        return;
      }
      if (this.#at === 0 || WORD_BREAK.test(text[this.#at - 1] ?? '')) {
        if (char === '#' && text[this.#at - 2] !== '\\') {
          this.#comment(closer);
          continue;
        }
        if (this.#accept('((')) {
          this.#within('arithmetic', () => this.#bracketed('(', ')', 2));
          continue;
        }
        const word = /^(?:case(?=\s+\S+\s+in\s)|(?:esac|\[\[|\]\])(?![^\s;&|)]))/.exec(
          text.slice(this.#at, this.#at + 256),
        )?.[0];
        if (word === 'case' || word === 'esac') cases = Math.max(0, cases + (word === 'case' ? 1 : -1));
        else if (word) this.#inTest = word === '[[';
      }
      if (char === '(' || char === ')') parentheses = Math.max(0, parentheses + (char === '(' ? 1 : -1));
      if (this.#accept('\n')) this.#hereBodies();
      else if (!this.#accept('<<<') && !this.#hereOperator()) this.#step('bare');
    }
    if (closer) throw unclosedError(closer === ')' ? '$(' : '`');
  }

  /** Walks one character, or one whole construct, outside single quotes. */
  #step(quoting: 'bare' | 'double'): void {
    if (quoting === 'double' && this.#text.startsWith('\\{', this.#at)) {
      this.#at++;
      this.#character(quoting, true);
    } else if (this.#accept('\\')) this.#at++;
    else if (this.#accept('$((')) this.#within('arithmetic', () => this.#bracketed('(', ')', 2));
    else if (this.#accept('$[')) this.#within('arithmetic', () => this.#bracketed('[', ']', 1));
    else if (this.#accept('${')) this.#within('unquotable', () => this.#bracketed('{', '}', 1, quoting));
    else if (this.#accept('$(')) this.code(')');
    else if (this.#accept('`')) this.#backquotes();
    else if (this.#accept('$$')) return;
    else if (quoting === 'double') this.#character(quoting);
    else if (this.#accept("$'")) this.#until("'", () => (this.#accept('\\') ? this.#at++ : this.#character('ansi')));
    else if (this.#accept("'")) this.#until("'", () => this.#literal('single'));
    else if (this.#accept('"')) this.#until('"', () => this.#step('double'));
    else this.#character(quoting);
  }

  #character(quoting: BracePlace['quoting'], afterBackslash = false): void {
    if (this.#text[this.#at] !== '{') {
      this.#at++;
      return;
    }
    const place = {
      at: this.#at,
      quoting: this.#strictest(quoting),
      inBackquotes: this.#inBackquotes,
      afterBackslash,
      delimiter: this.#delimiter,
    };
    this.#at += this.#visit(place) || 1;
  }

  /** Where bash expands nothing, `${1}` is still left alone: it is meant for some inner shell. */
  #literal(quoting: BracePlace['quoting']): void {
    if (this.#text.startsWith('${}', this.#at) || !this.#accept('${')) this.#character(quoting);
  }

  #strictest(quoting: BracePlace['quoting']): BracePlace['quoting'] {
    if (quoting === 'comment') return quoting;
    const before = this.#text.slice(0, this.#at);
    const after = this.#text.slice(this.#at);
    if (this.#inTest && (AFTER_NUMERIC_TEST.test(before) || BEFORE_NUMERIC_TEST.test(after))) return 'arithmetic';
    const isSubscript = quoting !== 'single' && /\w\[[^\]\s]*$/.test(before) && /^[^\]\s]*\]\+?=/.test(after);
    return this.#forced ?? (isSubscript ? 'unquotable' : quoting);
  }

  #until(closer: string, step: () => unknown): void {
    while (!this.#accept(closer)) {
      if (this.#at >= this.#text.length) throw unclosedError(closer);
      step();
    }
  }

  #bracketed(open: string, close: string, opened: number, quoting: 'bare' | 'double' = 'bare'): void {
    for (let depth = opened; depth > 0; ) {
      if (this.#at >= this.#text.length) throw unclosedError(open.repeat(opened));
      if (this.#accept(close)) depth--;
      else if (open !== '{' && this.#accept(open)) depth++;
      else if (this.#accept('"')) this.#until('"', () => this.#step('double'));
      else this.#step(quoting);
    }
  }

  #within(forced: 'arithmetic' | 'unquotable', walk: () => void): void {
    const outer = this.#forced;
    this.#forced = outer === 'arithmetic' ? outer : forced;
    walk();
    this.#forced = outer;
  }

  /** Bash strips some backslashes before it reads what is in backquotes, so with any there, nothing is certain. */
  #backquotes(): void {
    const body = /^(?:[^`\\]|\\.)*/s.exec(this.#text.slice(this.#at))?.[0] ?? '';
    this.#inBackquotes = true;
    if (body.includes('\\')) {
      const end = this.#at + body.length;
      this.#within('unquotable', () => this.#upTo(end, 'bare'));
      if (!this.#accept('`')) throw unclosedError('`');
    } else {
      this.code('`');
    }
    this.#inBackquotes = false;
  }

  #upTo(end: number, quoting: BracePlace['quoting']): void {
    while (this.#at < end) this.#literal(quoting);
  }

  #comment(closer: string): void {
    const length = this.#text.slice(this.#at).search(closer === '`' ? /[\n`]|$/ : /\n|$/);
    this.#upTo(this.#at + length, 'comment');
    this.endsInComment = this.#at >= this.#text.length;
  }

  #hereOperator(): boolean {
    const [operator, dash, word] = matchAt(HERE_DOCUMENT, this.#text, this.#at) ?? [];
    if (!operator || !word) return false;
    this.#hereDocuments.push({ delimiter: word.replace(/['"\\]/g, ''), indented: dash === '-' });
    this.#at += operator.length;
    return true;
  }

  #hereBodies(): void {
    for (const { delimiter, indented } of this.#hereDocuments.splice(0)) {
      this.#delimiter = delimiter;
      for (let ended = false; !ended && this.#at < this.#text.length; this.#at++) {
        const [line = ''] = this.#text.slice(this.#at).split('\n', 1);
        ended = (indented ? line.replace(/^\t+/, '') : line) === delimiter;
        this.#within('unquotable', () => this.#upTo(this.#at + line.length, 'bare'));
      }
    }
    this.#delimiter = undefined;
  }

  /** Moves past the token if it comes next, and says whether it did. */
  #accept(token: string): boolean {
    if (!this.#text.startsWith(token, this.#at)) return false;
    this.#at += token.length;
    return true;
  }
}

function unclosedError(opener: string): Error {
  return usageError(
    `the command has a ${opener} that is never closed`,
    'Its words are joined and read by bash, so quotes meant for bash must themselves be quoted.',
  );
}
