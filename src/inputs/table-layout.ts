/** Works out, from the first lines of a table, what separates its cells and which row is its header. */
import { type Options, parse } from 'csv-parse/sync';
import { inputError } from '../model/errors.ts';
import { foldName, isNumber } from '../model/input.ts';
import { END_OF_FILE } from './source.ts';

const SEPARATORS = [',', '\t', ';', '|'];
const SAMPLE_ROWS = 20;
const MAX_COMMENT_ROWS = 500;

export interface Layout {
  separator: string;
  /** How many rows, not counting empty ones, come before the header. */
  above: number;
  header: string[];
  /** Rows were skipped on their looks alone. */
  guessed: boolean;
  /** The header has a name that the command uses. */
  isByName: boolean;
  /** The header is a lone cell that an empty row sets apart from the rows below, as a title would be. */
  isApart: boolean;
  /** The table was copied with its Markdown code block, so the next fence ends it. */
  isFenced: boolean;
}

export function csvOptions(separator: string): Options {
  return {
    delimiter: separator,
    record_delimiter: ['\r\n', '\n', '\r'],
    bom: true,
    trim: true,
    relax_quotes: true,
    relax_column_count: true,
  };
}

export const isEmptyRow = (cells: string[]): boolean => cells.every((cell) => cell === '' || cell === END_OF_FILE);
export const isFence = (cells: string[]): boolean => cells.length === 1 && /^(?:```|~~~)\w*$/.test(cells[0] ?? '');
const filled = (cells: string[]): string[] => cells.filter((cell) => cell !== '');
const hasNumbers = (cells: string[]): boolean => cells.some(isNumber);

/** Whether a row's cells line up with a header's, leaving aside empty cells beyond its last name. */
export function fitsHeader(cells: string[], header: string[]): boolean {
  const named = header.findLastIndex((name) => name !== '') + 1;
  return cells.length >= named && isEmptyRow(cells.slice(header.length));
}

interface Row {
  cells: string[];
  beforeGap: boolean;
}

function sampleRows(sample: Buffer, separator: string): Row[] {
  const records: string[][] = parse(sample, { ...csvOptions(separator), skip_records_with_error: true });
  const rows = records
    .map((cells, index) => ({ cells, beforeGap: isEmptyRow(records[index + 1] ?? ['end']) }))
    .filter(({ cells }) => !isEmptyRow(cells));
  const comments = rows.slice(0, MAX_COMMENT_ROWS).filter(({ cells }) => cells[0]?.startsWith('#')).length;
  return rows.slice(0, SAMPLE_ROWS + comments);
}

/** NumPy writes its header as a comment. */
const namesOf = (cells: string[]): string[] =>
  cells.map((cell, index) => (index === 0 ? cell.replace(/^# +/, '') : cell));

function looksLikeTitle({ cells, beforeGap }: Row, below: Row[]): boolean {
  const widest = Math.max(0, ...below.map((row) => filled(row.cells).length));
  const [next, afterNext] = below;
  if (!next) return false;
  if (isFence(cells)) return true;
  const isSentence = beforeGap || cells.length > 1 || /[:.]$/.test(cells[0] ?? '');
  if (isSentence && isFence(next.cells) && afterNext) return true;
  if (cells[0]?.startsWith('#') && filled(cells).length !== widest) return true;
  if (filled(cells).length === 1 && cells[0] !== '' && widest > 1)
    return below.some((row) => filled(row.cells).length > 1 && !filled(row.cells).every(isNumber));
  if (!below.some((row, index) => index < 4 && !hasNumbers(row.cells))) return false;
  const headerFollows = !hasNumbers(next.cells) && hasNumbers(afterNext?.cells ?? []);
  return (
    (beforeGap && (filled(cells).length < widest || headerFollows)) || (filled(cells).length < widest && headerFollows)
  );
}

interface Candidate extends Layout {
  /** Compared in order; more is better. */
  merits: number[];
}

function candidate(sample: Buffer, separator: string, wanted: Set<string>): Candidate | undefined {
  const rows = sampleRows(sample, separator);
  const named = rows.map(
    ({ cells }) =>
      new Set(
        namesOf(cells)
          .map(foldName)
          .filter((name) => wanted.has(name)),
      ).size,
  );
  const mostNamed = Math.max(0, ...named);
  const byLooks = rows.findIndex((row, index) => !looksLikeTitle(row, rows.slice(index + 1)));
  const above = mostNamed > 0 && named[byLooks] !== mostNamed ? named.indexOf(mostNamed) : byLooks;
  const row = rows[above];
  if (!row) return undefined;
  const header = namesOf(row.cells);
  const isFenced = rows.slice(0, above).filter(({ cells }) => isFence(cells)).length % 2 === 1;
  const closing = rows.findIndex(({ cells }, index) => isFenced && index > above && isFence(cells));
  const below = rows.slice(above + 1, closing < 0 ? undefined : closing);
  const fitting = below.filter(({ cells }) => fitsHeader(cells, header)).length / Math.max(1, below.length);
  const width = filled(header).length;
  // Where two separators both fit every row, the number of columns says nothing. A tab is hardly ever a cell's own.
  const isProven = width > 1 && fitting === 1;
  return {
    separator,
    above,
    header,
    guessed: above > Number(isFenced) && mostNamed === 0,
    isFenced,
    isByName: mostNamed > 0,
    isApart: width === 1 && row.beforeGap && below.length > 1 && !below[0]?.beforeGap,
    merits: [mostNamed, Math.min(width, 2), fitting, -above, isProven ? Number(separator === '\t') : header.length],
  };
}

function compare(a: Candidate, b: Candidate): number {
  return b.merits.map((merit, index) => merit - (a.merits[index] ?? 0)).find((difference) => difference !== 0) ?? 0;
}

/** `names` are those that the command uses, which are the best evidence of where the header is. */
export function layoutOf(sample: Buffer, label: string, names: string[]): Layout {
  const wanted = new Set(names.map(foldName));
  // Excel's way to declare the separator.
  const [firstLine = []]: string[][] = parse(sample, { ...csvOptions('\0'), trim: false, quote: null, to: 1 });
  const declared = /^"?sep=(.)"?\s*$/i.exec(firstLine.join(''))?.[1];
  const [best, second] = (declared ? [declared] : SEPARATORS)
    .flatMap((separator) => candidate(sample, separator, wanted) ?? [])
    .toSorted(compare);
  const words = firstLine
    .join('')
    .trim()
    .split(/ +/)
    .map((word) => foldName(word.replaceAll('"', '')));
  const matches = (cells: string[] = []): boolean => cells.some((cell) => wanted.has(foldName(cell)));
  if (words.length > 1 && (best?.header.length ?? 1) === 1 && (!best || matches(words)) && !matches(best?.header)) {
    throw inputError(
      `${label} seems to have spaces between its columns`,
      'Separate them with commas or tabs, as write.csv does in R.',
    );
  }
  if (!best) throw inputError(`${label} has no header`, 'A table starts with a row that names its columns.');
  if (second && compare(best, second) === 0 && best.header.length > 1) {
    throw inputError(
      `${label}: cannot tell whether ${JSON.stringify(best.separator)} or ${JSON.stringify(second.separator)} separates its columns`,
      `Add a first line such as sep=${second.separator}`,
    );
  }
  if (declared && best.above === 0) {
    const header = sampleRows(sample, declared)[1]?.cells ?? [];
    return { ...best, above: 1, header, isApart: false };
  }
  if (filled(best.header).every(isNumber)) {
    throw inputError(
      `${label} has no header: its first row is numbers`,
      'Add a row that names the columns, or use -a FILE --colsep , and {1} {2}.',
    );
  }
  return { ...best, guessed: best.guessed && !(declared && best.above === 1 + Number(best.isFenced)) };
}
