/** Cuts the lines of a table into rows of cells. */
import { CsvError, parse } from 'csv-parse/sync';
import { MAX_INPUT_BYTES } from '../../model/input.ts';
import { FENCE, type Line } from '../lines.ts';
import { INPUT_LIMIT, lineError } from '../source.ts';

const DIALECT = { record_delimiter: '\n', trim: true, relax_quotes: true, relax_column_count: true };
/** A quoted cell as R's write.table makes it, with a backslash before each quote inside. */
const R_CELL = /(?<=^|[,;\t ])"(?:\\"|[^"\n])*"(?=[,;\t ]|$)/gm;
const doubleQuotes = (cell: string): string => cell.replace(/\\"(?!$)/g, '""');

export interface Row {
  cells: string[];
  line: number;
  /** True if an empty row comes just before this one. */
  isAfterGap: boolean;
}

type ParsedRows = { rows: Row[]; next: number; errorCode?: string };

export const nonEmpty = (cells: string[]): string[] => cells.filter((cell) => cell !== '');
export const rowWidth = (cells: string[]): number => cells.findLastIndex((cell) => cell !== '') + 1;
export const fitsHeader = (cells: string[], header: string[]): boolean =>
  cells.length >= rowWidth(header) && rowWidth(cells) <= rowWidth(header);
export const isFence = ({ cells }: Row): boolean => FENCE.test(cells.join());
export const isComment = (text: string, comments: string[]): boolean =>
  comments.some((start) => start !== '' && text.startsWith(start));
/** Above the header, a row that begins with `#` is a comment unless the user says that none is. */
export const isPreambleComment = (text: string, comments: string[]): boolean =>
  isComment(text, comments.includes('') ? comments : ['#', ...comments]);

/**
 * The rows of `text`, which starts on line `from`, up to any misplaced quote. Empty rows and Markdown's rule are left
 * out, but a row with a quoted cell is not empty. `next` is the first line that was not read. A separator of two spaces
 * stands for any run of them.
 */
export function parseRows(text: string, from: number, separator: string, comment?: string): ParsedRows {
  const rows: Row[] = [];
  let [next, isAfterGap] = [from, false];
  let texts: string[] | undefined;
  function hasQuote(line: number): boolean {
    texts ??= text.split('\n');
    return texts[line - 1]?.includes('"') ?? false;
  }
  const on_record = (record: string[], { lines }: { lines: number }): null => {
    const [cells, joined] = [separator === '  ' ? nonEmpty(record) : record, record.join('')];
    const isRule = separator === '|' && /^[:-]+$/.test(joined) && record.some((cell) => cell.length > 1);
    next = from + lines;
    const isEmpty = joined === '' && !hasQuote(lines);
    if (!isEmpty && !isRule) rows.push({ cells, isAfterGap, line: next - joined.split('\n').length });
    isAfterGap = isEmpty || (joined === '' && record.length > 1);
    return null;
  };
  try {
    const standard = text.includes('\\"') ? text.replace(R_CELL, doubleQuotes) : text;
    parse(standard, { ...DIALECT, delimiter: separator[0], comment, comment_no_infix: true, on_record });
    return { rows, next };
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    return { rows, next, errorCode: error.code };
  }
}

/** Returns a function that takes each batch of lines, and null after the last, and gives the rows that it completes. */
export function createRowReader(label: string, separator: string, comments: string[]): (lines: Line[] | null) => Row[] {
  // A quoted cell may go on in the next batch, so its row is held. That starts on line `from`.
  let [held, from] = ['', 0];
  const quoteError = (line: number, what: string): Error =>
    lineError(label, line, what, 'Quote the whole cell and double the quotes in it, or skip the row with --comment.');
  return (lines) => {
    if (!lines && held) throw quoteError(from, 'a quote is never closed');
    if (held.length > MAX_INPUT_BYTES) throw rowTooLongError(label, from);
    const [text, isOpen] = [lines?.map((line) => `${line.text}\n`).join('') ?? '', held !== ''];
    [held, from] = [held + text, isOpen ? from : (lines?.[0]?.line ?? 0)];
    if (isOpen && !text.includes('"')) return [];
    const { rows, next, errorCode } = parseRows(held, from, separator, comments.find(Boolean));
    if (errorCode && errorCode !== 'CSV_QUOTE_NOT_CLOSED') throw quoteError(next, 'text follows a closing quote');
    const unread = errorCode ? held.split('\n').slice(next - from) : [];
    [held, from] = [unread.join('\n'), next];
    return rows;
  };
}

export function rowTooLongError(label: string, line: number): Error {
  return lineError(label, line, `the row is over ${INPUT_LIMIT}`, 'Look for a quote that is never closed.');
}
