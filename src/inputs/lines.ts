/** Sources with a value on each line: plain text, split text, and JSON. */
import { printable, textFromBytes } from '../model/bytes.ts';
import { inputError, messageOf } from '../model/errors.ts';
import { MAX_INPUT_BYTES, membersOf } from '../model/input.ts';
import { MIB } from '../model/units.ts';
import { BATCH_ITEMS, chunksOf, END_OF_FILE, type Item, labelOf, peek, type Source } from './source.ts';
import type { Warn } from './placeholders.ts';

/** Python's runner could not hand back a value that is much deeper. */
const MAX_DEPTH = 200;

interface Line {
  text: string;
  line: number;
}

/** Every record, empty ones too, with its bytes exact. */
async function* recordsOf(path: string, separator: '\n' | '\0', signal: AbortSignal): AsyncGenerator<Line[]> {
  let held: Buffer[] = [];
  let heldBytes = 0;
  let line = 0;
  function* split(bytes: Buffer, by: string): Generator<Line[]> {
    const lines = textFromBytes(bytes)
      .split(by)
      .map((text) => ({ text, line: ++line }));
    for (let from = 0; from < lines.length; from += BATCH_ITEMS) yield lines.slice(from, from + BATCH_ITEMS);
  }
  for await (const chunk of chunksOf(path, signal)) {
    const end = chunk.lastIndexOf(separator);
    if (heldBytes + (end < 0 ? chunk.length : chunk.indexOf(separator)) > MAX_INPUT_BYTES) {
      throw inputError(
        `${labelOf(path)}, line ${line + 1}: longer than the limit of ${MAX_INPUT_BYTES / MIB} MiB`,
        'Put large data in files, and give their names as the input.',
      );
    }
    if (end >= 0) {
      yield* split(Buffer.concat([...held, chunk.subarray(0, end)]), separator);
      [held, heldBytes] = [[], 0];
    }
    held.push(chunk.subarray(end + 1));
    heldBytes += chunk.length - end - 1;
  }
  // Old Macintosh files end their lines with CR alone.
  if (heldBytes > 0) yield* split(Buffer.concat(held), separator === '\n' && line === 0 ? '\r' : separator);
}

/** The lines that have anything. `orElse` ends the hint for a NUL. */
export async function* linesOf(path: string, signal: AbortSignal, orElse = ''): AsyncGenerator<Line[]> {
  for await (const records of recordsOf(path, '\n', signal)) {
    for (const record of records) {
      record.text = record.text.replace(/^\uFEFF|\r+$/g, '');
      if (!record.text.includes('\0')) continue;
      throw inputError(
        `${labelOf(path)}, line ${record.line}: has a NUL byte, which no argument can hold`,
        `If the file is UTF-16 ("Unicode" on Windows, or from PowerShell's >), save it as UTF-8.${orElse}`,
      );
    }
    yield records.filter(({ text }) => text.trim() !== '' && text !== END_OF_FILE);
  }
}

/** The value of a line, or of an argument: a string, or with `--colsep` an array of them. */
export function valueOf(text: string, colsep: RegExp | null): string {
  if (!colsep) return JSON.stringify(text);
  const cells: string[] = [];
  let from = 0;
  // Not `split`, which would also return what the pattern's groups capture.
  for (const { 0: separator, index } of text.matchAll(colsep)) {
    if (separator === '') continue;
    cells.push(text.slice(from, index));
    from = index + separator.length;
  }
  return JSON.stringify([...cells, text.slice(from)].map((cell) => cell.trim()));
}

export function lineSource(path: string, nul: boolean, colsep: RegExp | null, signal: AbortSignal): Source {
  async function* batches(): AsyncGenerator<Item[]> {
    const all = nul ? recordsOf(path, '\0', signal) : linesOf(path, signal, ' If NULs separate the values, add -0.');
    for await (const lines of all) {
      yield lines.map(({ text, line }) => ({ value: valueOf(text, colsep), line }));
    }
  }
  return { label: labelOf(path), batches: batches(), columns: [] };
}

function depthOf(json: string): number {
  let [depth, most] = [0, 0];
  for (let at = 0; at < json.length; at++) {
    const char = json[at];
    if (char === '"') for (at++; at < json.length && json[at] !== '"'; at++) at += Number(json[at] === '\\');
    else if (char === '[' || char === '{') most = Math.max(most, ++depth);
    else if (char === ']' || char === '}') depth--;
  }
  return most;
}

export async function jsonSource(path: string, warn: Warn, signal: AbortSignal): Promise<Source> {
  const label = labelOf(path);
  const check = ({ text, line }: Line): Item => {
    const value = text.trim();
    if (!value.isWellFormed()) throw inputError(`${label}, line ${line}: is not UTF-8`, 'Save the file as UTF-8.');
    if (value.length > 2 * MAX_DEPTH && depthOf(value) > MAX_DEPTH)
      throw inputError(`${label}, line ${line}: is nested deeper than the limit of ${MAX_DEPTH} levels`);
    try {
      JSON.parse(value);
      return { value, line };
    } catch (error) {
      throw inputError(
        `${label}, line ${line}: is not JSON (${printable(messageOf(error), 120)})`,
        "Each line must hold one whole JSON value. jq -c '.[]' turns an array, and jq -c . indented JSON, into such lines.",
      );
    }
  };
  async function* batches(): AsyncGenerator<Item[]> {
    let [count, isList] = [0, false];
    for await (const lines of linesOf(path, signal)) {
      if (count === 0) isList = /^\s*\[\s*\{/.test(lines[0]?.text ?? '');
      count += lines.length;
      yield lines.map(check);
    }
    if (count === 1 && isList)
      warn(`${label} is one array, so it makes one task; jq -c '.[]' makes a line of each of its members`);
  }
  const [[first] = [], all] = await peek(batches(), (batch) => batch.length > 0);
  const columns = first?.value.startsWith('{') ? membersOf(first.value).flatMap(({ name }) => name ?? []) : [];
  return { label, batches: all, columns: [...new Set(columns)] };
}
