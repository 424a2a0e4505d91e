/** Refuses the rows of a table that could be either data or not, so that none is dropped or run on a guess. */
import { printable } from '../../model/bytes.ts';
import { inputError } from '../../model/errors.ts';
import { isNumber } from '../../model/input.ts';
import { shellWord } from '../../model/quote.ts';
import { lineError } from '../source.ts';
import { type Layout, SECTION } from './layout.ts';
import { fitsHeader, isComment, isFence, isPreambleComment, nonEmpty, type Row, rowWidth } from './rows.ts';

const UNIT = /^(?:-?|\(.*\)|\[[^,]*\])$/;
const MISSING = /^(?:n\/?a|nan|null|none|inf|-|)$/i;
const SUMMARY = /^(?:(?:grand |sub)?totals?|sum|mean|average|median):?$/i;

/** Numbers are one kind of value, absolute paths another, and the files of each extension one more. */
const classifyCell = (cell = ''): string | undefined =>
  isNumber(cell) ? 'number' : /^\/|\.[a-z]\w{0,4}$/.exec(cell)?.[0];

/** How many words of a row stand above a column of numbers, as names and units do. A row with a number has none. */
function countLabels({ cells }: Row, below: Row[]): number {
  const listColumn = (at: number): string[] =>
    below.map((row) => row.cells[at] ?? '').filter((cell) => !MISSING.test(cell));
  const isLabel = (cell: string, at: number): boolean =>
    !MISSING.test(cell) && listColumn(at).length > 0 && listColumn(at).every(isNumber);
  return cells.some(isNumber) ? 0 : cells.filter(isLabel).length;
}

function suspectRowError(
  label: string,
  { separator }: Layout,
  { cells, line }: Row,
  why: string,
  otherHint = "To keep it, add --comment ''.",
): Error {
  const count = cells.findIndex(Boolean) + 1;
  const lead = cells.slice(0, count).join(separator) + (cells.length > count ? separator.trim() : '');
  const hint = `To skip it, add --comment ${shellWord(lead.startsWith('#') ? '#' : lead)}. ${otherHint}`;
  return lineError(label, line, `"${printable(cells.join(separator[0]))}" ${why}`, hint);
}

/** Checks the header and the rows around it. Returns the rows above it that the user should be told are skipped. */
export function checkHeader(layout: Layout, label: string, comments: string[]): Row[] {
  const { header, above, below, matchedNames: named, separator } = layout;
  const [first = header, ...rest] = below;
  const isFull = ({ cells }: Row): boolean => nonEmpty(cells).length >= nonEmpty(header.cells).length;
  const titles = above.filter(({ cells }) => !isPreambleComment(cells.join(separator), comments));
  const skipped = above.filter(
    (row) => titles.includes(row) || (isFull(row) && !isComment(row.cells.join(separator), comments)),
  );
  const isLikeData = ({ cells }: Row): boolean =>
    cells.some((cell, at) => classifyCell(cell) && classifyCell(cell) === classifyCell(first.cells[at]));
  if (!named && !comments.includes('') && isLikeData(header)) {
    throw inputError(
      `${label} has no header: line ${header.line}, "${printable(header.cells.join(separator[0]))}", looks like data`,
      "Add a row that names the columns, or use -a FILE --colsep , and {1} {2}. If it is the header, add --comment ''.",
    );
  }
  // Without a name to go by, a lone cell above plain words may be the header of one column, such as "Smith, Ann".
  const isPlain = !named && separator === ',' && !first.cells.some(classifyCell);
  const mayBeData = (row: Row): boolean =>
    named
      ? titles.includes(row) && isFull(row) && countLabels(row, below) === 0
      : countLabels(header, below) === 0 && (isFull(row) || (isPlain && row.cells.length === 1));
  const isSetApart = above.at(-1)?.line !== header.line - 1;
  const suspect = skipped.find((row) => mayBeData(row) && (!isSetApart || isLikeData(row)));
  if (suspect) {
    const otherHint = named ? 'If it is data, put the header first.' : 'If it is the header, use one of its names.';
    const why = `may be no title, but is above the header on line ${header.line}`;
    throw suspectRowError(label, layout, suspect, why, otherHint);
  }
  if (first === header || comments.includes('')) return skipped;
  const labels = countLabels(first, rest);
  const isApart = header.cells.length === 1 && first.isAfterGap && rest[0]?.line === first.line + 1;
  const isWide = header.cells.length > 1;
  const isUnits = first.cells.every((cell) => UNIT.test(cell)) && (isWide || labels > 0);
  if (isUnits || (named && isWide && labels >= Math.min(2, nonEmpty(first.cells).length)))
    throw suspectRowError(label, layout, first, 'looks like units or a second header');
  if (!named && (labels > 0 || isApart))
    throw suspectRowError(label, layout, header, `may be a title, or line ${first.line} may be units`);
  return skipped;
}

/** Returns a function that says of each row below the header, in turn, whether it is a task. */
export function createRowFilter(layout: Layout, label: string, comments: string[]): (row: Row) => boolean {
  const { header, separator, below } = layout;
  const names = nonEmpty(header.cells);
  const isLone = ({ cells }: Row): boolean => names.length > 1 && cells.length > 1 && rowWidth(cells) === 1;
  // A column that starts with "mean" or "max" lists methods.
  const listsMethods = /^(?:total|sum|mean|average|median|min|max)$/i.test(below[0]?.cells.find(Boolean) ?? '');
  const headerText = names.join();
  let previous = header;
  function findSuspicion(row: Row, start = row.cells.find(Boolean) ?? ''): string | false {
    if (isFence(previous)) return 'follows the code fence that ends the table';
    if (row.cells[0]?.startsWith('#')) return 'begins with #, like a comment';
    const earlier = row.isAfterGap ? below.filter(({ line }) => line < row.line) : [];
    if ((row.isAfterGap && countLabels(row, earlier) > 0) || names.every((name) => row.cells.includes(name)))
      return 'looks like another header';
    if (SUMMARY.test(start) && !listsMethods && row.cells.some(isNumber)) return 'looks like a row of totals';
    return isLone(row) && (row.isAfterGap || SECTION.test(start)) && 'looks like a title or a note';
  }
  return (row) => {
    if (row.line <= header.line || isComment(row.cells.join(separator), comments)) return false;
    // Python's csv module writes a spacer as "", which is a value only in a table of one column.
    if (rowWidth(row.cells) === 0 && !fitsHeader(row.cells, header.cells)) return false;
    const isRepeat = names.length > 1 && nonEmpty(row.cells).join() === headerText;
    const [suspect, suspicion] = isRepeat
      ? [previous, isLone(previous) && 'looks like a title']
      : [row, findSuspicion(row)];
    if (suspicion && !comments.includes('')) throw suspectRowError(label, layout, suspect, suspicion);
    previous = row;
    return !isRepeat && !isFence(row);
  };
}
