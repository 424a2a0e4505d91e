/** `--jsonl` and `--tasks`: JSON values, one a line or indented, or the members of one array. */
import { printable } from '../model/bytes.ts';
import { errorMessage } from '../model/errors.ts';
import { MAX_INPUT_BYTES, splitMembers } from '../model/input.ts';
import { findClosingQuote, strictJson } from '../model/json.ts';
import { type Line, readNonBlankLines } from './lines.ts';
import { formatPath, INPUT_LIMIT, type InputSource, lineError, peek, readChunks, type SourceValue } from './source.ts';

/** Python's runner could not hand back a value that is much deeper. */
const MAX_DEPTH = 200;
const [NEWLINE, OPENING_BRACE] = Buffer.from('\n{');

/** Cuts lines into values by their brackets. Each value is put on one line, and is otherwise as it was written. */
class JsonSplitter {
  readonly #label: string;
  /** The value that is under way, and the line on which it began. */
  #partial = { text: '', line: 0 };
  #depth = 0;
  /** The last character of the line before. */
  #lastChar = '';
  /** Where the text is, with respect to an array whose members are the values. */
  #array: 'before' | 'inside' | 'after' | 'none' = 'before';
  #arrayLine = 0;

  constructor(label: string) {
    this.#label = label;
  }

  add({ text: whole, line }: Line, items: SourceValue[]): void {
    const text = whole.trim();
    if (!text.isWellFormed()) throw this.#error(line, 'is not UTF-8', 'Save the file as UTF-8.');
    if (this.#array === 'after') throw this.#textAfterArrayError(line);
    // A value that is cut short must not swallow the lines after it.
    if (this.#partial.text && !/[[{,:]/.test(this.#lastChar) && !/^[\]},:]/.test(text)) throw this.#unfinishedError();
    const isFirst = this.#array === 'before';
    if (isFirst)
      [this.#array, this.#arrayLine] = [text.startsWith('[') && !text.endsWith(']') ? 'inside' : 'none', line];
    let from = isFirst && this.#array === 'inside' ? 1 : 0;
    for (let at = from; at < text.length; at++) {
      const char = text[at];
      if (char === '"') at = findClosingQuote(text, at);
      else if (this.#array === 'inside' && this.#depth === 0 && (char === ',' || char === ']')) {
        this.#append(text.slice(from, at), line);
        if (char === ',' || this.#partial.text) items.push(this.#take(line));
        from = at + 1;
        if (char === ',') continue;
        this.#array = 'after';
        if (from < text.length) throw this.#textAfterArrayError(line);
      } else if (char === ']' || char === '}') this.#depth--;
      else if (char === '[' || char === '{') this.#depth++;
      if (this.#depth > MAX_DEPTH) throw this.#error(line, `is nested deeper than the limit of ${MAX_DEPTH} levels`);
    }
    this.#append(text.slice(from), line);
    this.#lastChar = text.slice(-1);
    if (this.#array === 'none' && this.#depth <= 0) items.push(this.#take(line));
  }

  end(): void {
    if (this.#array === 'inside') throw this.#error(this.#arrayLine, 'is not JSON: its [ is never closed');
    if (this.#partial.text) throw this.#unfinishedError();
  }

  #append(piece: string, line: number): void {
    const partial = this.#partial;
    if (partial.text === '') partial.line = line;
    partial.text += (partial.text && this.#lastChar === ',' ? ' ' : '') + piece.trim();
    if (partial.text.length > MAX_INPUT_BYTES)
      throw this.#error(partial.line, `starts a value that is over ${INPUT_LIMIT}`);
  }

  #take(lastLine: number): SourceValue {
    const { text: value, line } = this.#partial;
    this.#partial = { text: '', line: 0 };
    try {
      return { value, line, parsed: JSON.parse(strictJson(value)) };
    } catch (error) {
      const where = lastLine > line ? ` by line ${lastLine}` : '';
      throw this.#error(line, `is not JSON${where} (${printable(errorMessage(error), 120)})`);
    }
  }

  #unfinishedError(): Error {
    return this.#error(this.#partial.line, 'is not JSON: the value that starts there lacks a comma or its end');
  }

  #textAfterArrayError(line: number): Error {
    return this.#error(line, `text follows the array that starts on line ${this.#arrayLine}`);
  }

  #error(line: number, what: string, hint = 'Give one JSON value after another, or one array of them.'): Error {
    return lineError(this.#label, line, what, hint);
  }
}

export async function jsonSource(path: string, signal: AbortSignal): Promise<InputSource> {
  const label = formatPath(path);
  async function* batches(): AsyncGenerator<SourceValue[]> {
    const splitter = new JsonSplitter(label);
    const items: SourceValue[] = [];
    let isFirst = true;
    for await (const lines of readNonBlankLines(path, signal)) {
      for (const line of lines) splitter.add(line, items);
      // If the file ends here, these objects are its values.
      if (items.length === 0 || (isFirst && items.length === 1 && isArrayOfObjects(items[0]?.value ?? ''))) continue;
      isFirst = false;
      for (const { value, line } of items) refuseTagged(value, label, line);
      yield items.splice(0);
    }
    splitter.end();
    for (const { value, line } of items) yield splitMembers(value).map((member) => ({ value: member.value, line }));
  }
  const [[first] = [], all] = await peek(batches());
  const columns = first?.value.startsWith('{') ? splitMembers(first.value).flatMap(({ name }) => name ?? []) : [];
  return { label, batches: all, columns: [...new Set(columns)] };
}

/** How many lines begin with `{`. In JSON Lines, each of them starts an object. */
export async function countObjectLines(path: string, signal: AbortSignal): Promise<number> {
  let [count, endedLine] = [0, true];
  for await (const chunk of readChunks(path, signal)) {
    for (let at = 0; at < chunk.length; at++) {
      if (endedLine && chunk[at] === OPENING_BRACE) count++;
      endedLine = chunk[at] === NEWLINE;
    }
  }
  return count;
}

function isArrayOfObjects(json: string): boolean {
  return json.startsWith('[') && splitMembers(json).every(({ value }) => value.startsWith('{'));
}

/** Drover would take such an object for its own reference to a value. */
function refuseTagged(value: string, label: string, line: number): void {
  const [, key] = /^\{\s*"(\$drover\.(?:pickle|file|json))"/.exec(value) ?? [];
  if (key) throw lineError(label, line, `the key ${key} is reserved`);
}
