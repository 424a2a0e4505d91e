/** A file of commands, cut where bash would find each one complete. Comments are no commands. */
import { printable } from '../model/bytes.ts';
import type { Notify } from '../model/context.ts';
import { MAX_INPUT_BYTES } from '../model/input.ts';
import { FENCE, type Line, readUnfencedLines } from './lines.ts';
import { onlyChangesItsShell } from './shell-settings.ts';
import { matchAt } from './shell-walker.ts';
import { formatPath, INPUT_LIMIT, type InputSource, lineError, type SourceValue, statInput } from './source.ts';

const CLOSERS = new Map(
  Object.entries({
    if: 'fi',
    case: 'esac',
    for: 'done',
    select: 'done',
    while: 'done',
    until: 'done',
    '{': '}',
    '[[': ']]',
  }),
);
/** After these reserved words, the next word is a command's first again. */
const BEFORE_COMMAND = new Set(['if', 'then', 'elif', 'else', 'while', 'until', 'do', '{', '!', 'time', 'coproc']);
/** A line with no quoting, bracket, comment or operator, which does not begin with a reserved word. */
const SIMPLE = /^(?!\s*(?:if|case|for|select|while|until|function|time|coproc)\b)[\w \t./=,:+@%>-]*$/;
const OPERATOR = /;;&?|;&|&&|\|\||\|&|<<<|[<>][&|]|&>|[;&|<>]/y;
const HERE_DOCUMENT = /<<(-?)[ \t]*((?:[^\s;&|()<>'"\\]|\\.|'[^']*'|"[^"]*")+)/y;
const EXPANSION = /\$\(\(|\$[({[$]|`/y;
const TEXT_CLOSERS: Record<string, string | undefined> = { '$((': '))', '${': '}', '$[': ']', '`': '`', "$'": "'" };

interface Construct {
  opener: string;
  closer: string;
  line: number;
  /** True if the construct holds commands, and false if it holds text, as quotes and arithmetic do. */
  isCode: boolean;
  /** The word of which the construct is a part, which goes on after it. */
  word?: { isFirst: boolean };
  /** True while a `case` expects a pattern, whose `)` closes nothing. */
  isAtPattern?: boolean;
}

/** Follows bash's grammar just far enough to know whether a command goes on in the next line. */
class CommandSplitter {
  #text = '';
  #firstLine = 0;
  #line = 0;
  readonly #openConstructs: Construct[] = [];
  readonly #hereDocuments: { delimiter: string; isIndented: boolean; line: number }[] = [];
  #isInHereDocument = false;
  #word = '';
  #isFirstWord = true;
  /** The operator, or the start of a function, after which bash needs another command. */
  #pendingOperator: string | undefined;

  /** What keeps the command that is under way from being complete, if there is one. */
  get unfinished(): { what: string; line: number } | undefined {
    if (this.#text === '') return undefined;
    const [here, open] = [this.#hereDocuments[0], this.#openConstructs.at(-1)];
    if (here) return { what: `the here-document has no line ${here.delimiter} to end it`, line: here.line };
    if (open) return { what: `its ${open.opener} has no ${open.closer} to end it`, line: open.line };
    return { what: `nothing follows its ${this.#pendingOperator ?? 'backslash'}`, line: this.#line };
  }

  get heldChars(): number {
    return this.#text.length;
  }

  /** Returns the command that this line completes. */
  add({ text, line }: Line): Line | undefined {
    if (this.#text === '') {
      if (/^\s*(?:#|$)/.test(text)) return undefined;
      if (SIMPLE.test(text)) return { text, line };
      this.#firstLine = line;
    }
    this.#line = line;
    let endsInBackslash = false;
    if (this.#isInHereDocument) this.#readHereDocumentLine(text);
    else endsInBackslash = this.#scan(text);
    // A lone backslash leaves a space, since an empty text would say that no command is under way.
    this.#text += endsInBackslash ? text.slice(0, -1) || (this.#text ? '' : ' ') : text;
    if (endsInBackslash) return undefined;
    if (this.#openConstructs.length > 0 || this.#isInHereDocument || this.#pendingOperator) {
      this.#text += '\n';
      return undefined;
    }
    const command = { text: this.#text, line: this.#firstLine };
    this.#text = '';
    return command.text.trim() === '' ? undefined : command;
  }

  #readHereDocumentLine(text: string): void {
    const [here] = this.#hereDocuments;
    if ((here?.isIndented ? text.replace(/^\t+/, '') : text) === here?.delimiter) this.#hereDocuments.shift();
    this.#isInHereDocument = this.#hereDocuments.length > 0;
  }

  /** Returns true if the line ends in a backslash that joins the next line to it. */
  #scan(text: string): boolean {
    for (let at = 0; at < text.length; ) {
      const top = this.#openConstructs.at(-1);
      if (text[at] === '\\' && top?.opener !== "'") {
        if (at === text.length - 1 && top?.opener !== "$'") return true;
        this.#word += '\\';
        at += 2;
      } else at += top?.isCode === false ? this.#scanText(text, at, top) : this.#scanCode(text, at);
    }
    if (this.#openConstructs.at(-1)?.isCode === false) return false;
    this.#endWord();
    this.#isFirstWord = true;
    this.#isInHereDocument = this.#hereDocuments.length > 0;
    return false;
  }

  /** This method, and each below that returns a number, says how many characters it has read. */
  #scanText(text: string, at: number, { opener, closer }: Construct): number {
    if (text.startsWith(closer, at)) return this.#close();
    if (closer === "'" || closer === '`') return 1;
    if (text[at] === '(' && closer.startsWith(')')) return this.#begin('(', ')', false);
    return Math.max(1, this.#scanQuoteOrExpansion(text, at, opener === '"'));
  }

  #scanQuoteOrExpansion(text: string, at: number, isInDoubleQuotes: boolean): number {
    const quote = isInDoubleQuotes ? undefined : /^(?:\$?'|")/.exec(text.slice(at, at + 2))?.[0];
    const opener = quote ?? matchAt(EXPANSION, text, at)?.[0];
    if (opener === undefined) return 0;
    if (opener === '$$') return this.#extendWord(opener);
    return opener === '$('
      ? this.#begin(opener, ')', true)
      : this.#begin(opener, TEXT_CLOSERS[opener] ?? opener, false);
  }

  #scanCode(text: string, at: number): number {
    const char = text[at] ?? '';
    if (char === '#' && this.#word === '') return text.length - at;
    const quoted = this.#scanQuoteOrExpansion(text, at, false);
    if (quoted > 0) return quoted;
    if (!/[ \t;&|()<>]/.test(char)) return this.#extendWord(char);
    if (/^[<>]\(/.test(text.slice(at, at + 2))) return this.#begin(`${char}(`, ')', true);
    // A pattern such as @(a|b) is text. So is an array, which may have comments and is therefore read as code.
    if (char === '(' && /[@?*+]$/.test(this.#word)) return this.#begin('(', ')', false);
    if (char === '(' && this.#word.endsWith('=')) return this.#begin('=(', ')', true) - 1;
    this.#endWord();
    if (char === ' ' || char === '\t') return 1;
    const top = this.#openConstructs.at(-1);
    if (top?.opener === '[[') return 1;
    if (top?.isAtPattern) {
      [top.isAtPattern, this.#isFirstWord] = [char !== ')', char === ')'];
      return 1;
    }
    if (char === ')') return top?.closer === ')' ? this.#close() : 1;
    if (char === '(') return this.#scanParenthesis(text.slice(at));
    const here = text.startsWith('<<<', at) ? null : matchAt(HERE_DOCUMENT, text, at);
    const operator = here?.[0] ?? matchAt(OPERATOR, text, at)?.[0] ?? char;
    if (here) {
      const delimiter = (here[2] ?? '').replace(/\\(.)|'([^']*)'|"([^"]*)"/g, '$1$2$3');
      this.#hereDocuments.push({ delimiter, isIndented: here[1] === '-', line: this.#line });
    }
    if (top?.opener === 'case' && /^;[;&]/.test(operator)) top.isAtPattern = true;
    this.#isFirstWord = !/[<>]/.test(operator);
    this.#pendingOperator = /^(?:&&|\|)/.test(operator) ? operator : undefined;
    return operator.length;
  }

  #extendWord(characters: string): number {
    this.#word += characters;
    return characters.length;
  }

  #scanParenthesis(rest: string): number {
    const [empty] = /^\(\s*\)/.exec(rest) ?? [];
    if (empty) {
      [this.#pendingOperator, this.#isFirstWord] = ['()', true];
      return empty.length;
    }
    const length = rest.startsWith('((') ? this.#begin('((', '))', false) : this.#begin('(', ')', true);
    delete this.#openConstructs.at(-1)?.word;
    return length;
  }

  #begin(opener: string, closer: string, isCode: boolean): number {
    this.#openConstructs.push({ opener, closer, isCode, line: this.#line, word: { isFirst: this.#isFirstWord } });
    [this.#word, this.#pendingOperator] = ['', undefined];
    this.#isFirstWord ||= isCode;
    return opener.length;
  }

  #close(): number {
    const { closer = '', word } = this.#openConstructs.pop() ?? {};
    [this.#word, this.#isFirstWord, this.#pendingOperator] = [word ? '"' : '', word?.isFirst ?? true, undefined];
    return closer.length;
  }

  #endWord(): void {
    const [word, top, isFirst] = [this.#word, this.#openConstructs.at(-1), this.#isFirstWord];
    if (word === '') return;
    const isFunctionName = this.#pendingOperator === 'function';
    this.#word = '';
    this.#isFirstWord = isFunctionName;
    this.#pendingOperator = isFunctionName ? 'function name' : undefined;
    if (word === top?.closer && (isFirst || word === ']]' || top.isAtPattern)) {
      this.#close();
      return;
    }
    if (top?.opener === 'case' && top.isAtPattern === undefined && word === 'in') top.isAtPattern = true;
    if (!isFirst || top?.isAtPattern || top?.opener === '[[' || top?.opener === '=(') return;
    const closer = CLOSERS.get(word);
    if (closer) this.#openConstructs.push({ opener: word, closer, isCode: true, line: this.#line });
    if (word === 'function') this.#pendingOperator = word;
    this.#isFirstWord = BEFORE_COMMAND.has(word);
  }
}

export function commandSource(path: string, warn: Notify, signal: AbortSignal): InputSource {
  const label = formatPath(path);
  const splitter = new CommandSplitter();
  let hasWarned = false;
  /** A file is refused. A pipe gets only a warning, since its tasks may be running already. */
  function reportShellSetting({ text, line }: Line): void {
    const what = `"${printable(text.trim())}" has no effect on the other commands, since each has a shell of its own`;
    const hint =
      'Join it with && to each command that needs it, or replace it with --workdir, --env or --setup. If the commands must run in order, run the file with bash.';
    if (statInput(path).isFile()) throw lineError(label, line, what, hint);
    warn(`${label}, line ${line}: ${what}. ${hint}`);
    hasWarned = true;
  }
  function readLine(line: Line): SourceValue[] {
    const refuse = (what: string, hint?: string): Error => lineError(label, line.line, what, hint);
    if (splitter.heldChars === 0 && FENCE.test(line.text))
      throw refuse('is a code fence, and no command', 'Keep only the commands in the file.');
    const command = splitter.add(line);
    if (splitter.heldChars > MAX_INPUT_BYTES)
      throw refuse(`the command is over ${INPUT_LIMIT}, and ${splitter.unfinished?.what}`);
    if (command && /^[^#]*\s\\[ \t]+$/.test(line.text))
      throw refuse('white space follows its last backslash', 'Remove it to join the lines, or put it in quotes.');
    if (command && !hasWarned && onlyChangesItsShell(command.text)) reportShellSetting(command);
    return command ? [{ value: JSON.stringify(command.text), line: command.line }] : [];
  }
  async function* batches(): AsyncGenerator<SourceValue[]> {
    for await (const lines of readUnfencedLines(path, signal, ' If NULs separate the commands, add -0.'))
      yield lines.flatMap(readLine);
    const { unfinished } = splitter;
    if (unfinished) throw lineError(label, unfinished.line, `the command is not complete: ${unfinished.what}`);
  }
  return { label, batches: batches(), columns: [] };
}
