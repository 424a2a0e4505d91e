/** Rows that are run as they stand, but that the user may not mean as tasks. Each kind gets one warning. */
import { printable } from '../model/bytes.ts';
import { isNumber } from '../model/input.ts';
import type { Layout } from './table-layout.ts';

/** A path, a file's name or a fraction, which few columns are called. */
const LIKE_DATA = /^\.{0,2}\/|\/.*\/|^\S+\.(?:[a-z]{1,3}|[a-z]+\d|fast[aq]|json|tiff|jpeg)$|^-?\d*\.\d+$/;
const UNIT = /^(?:-?|\(.*\)|\[[^,]*\])$/;
/** A column's name or unit, and not a word for a missing number. */
const LABEL = /^(?!(?:n\/?a|nan|null|none|inf)$)[\p{L}%°]/iu;
const STATISTIC = /^(?:mean|average|avg|median|sd|std\.? ?(?:dev)?|stdev):?$/i;
const THOUSANDS = /^[+-]?\d{1,3}(?:[,\u00a0\u202f]\d{3})+(?:[.,]\d+)?$/;

type Doubt = (
  cells: string[],
  place: Layout & { isFirst: boolean; first: string[]; isSecond: boolean },
) => string | false;

/** Below a header that is known, one word above a number is as likely a value, such as `auto`, if it has company. */
function isMostlyAboveNumbers(row: string[], below: string[]): boolean {
  const words = row.flatMap((cell, index) => (UNIT.test(cell) ? [] : isNumber(below[index] ?? '')));
  return row.length > 1 && words.filter(Boolean).length >= Math.min(2, words.length);
}

const DOUBTS: Doubt[] = [
  ([first = '']) => first.startsWith('#') && 'a row that starts with # is run like any other',
  ([first = '']) => /^(?:grand )?(?:totals?|sum):?$/i.test(first) && 'a row of totals is run like any other',
  ([first = '', ...rest], { first: top }) =>
    STATISTIC.test(first) &&
    !STATISTIC.test(top[0] ?? '') &&
    rest.some(isNumber) &&
    `a row of statistics, ${printable(first)}, is run like any other`,
  (cells, { header }) =>
    header.length > 1 &&
    header.every((name) => cells.includes(name)) &&
    'this row has the names of the header in another order, but it and those below are read in the order of the header',
  (cells, { isFirst }) => isFirst && cells.every((cell) => UNIT.test(cell)) && 'a row of units is run like any other',
  ([label = ''], { header }) =>
    header[0] === '' &&
    !/^\d*$/.test(label) &&
    `the first column has no name, so its values, such as ${printable(label)}, are left out`,
  (cells, { isSecond, first, isByName }) =>
    isSecond &&
    !first.some(isNumber) &&
    (!isByName || isMostlyAboveNumbers(first, cells)) &&
    cells.some((cell, index) => isNumber(cell) && LABEL.test(first[index] ?? '')) &&
    `the row above, "${printable(first.join(', '))}", looks like a header or units, and is run like any other`,
  (cells, { isFirst, isApart, isByName, header }) =>
    isFirst &&
    isApart &&
    !isByName &&
    /^\p{L}/u.test(cells[0] ?? '') &&
    `"${printable(header.join(''))}" is taken as the header, though it may be a title, so this row is run like any other`,
  (cells, { separator }) => {
    const number = cells.find((cell) => THOUSANDS.test(cell) || (separator !== ',' && /^[+-]?\d+,\d+$/.test(cell)));
    return (
      number !== undefined &&
      `numbers with a decimal comma or a thousands mark, such as ${number}, are passed on as they are`
    );
  },
];

export function doubtOfHeader(columns: string[]): string | false {
  return (
    columns.some((name) => LIKE_DATA.test(name)) &&
    `"${printable(columns.join(', '))}" is taken as the header, and makes no task`
  );
}

/** A function that gives the new doubts about each row in turn. */
export function rowDoubter(layout: Layout): (cells: string[]) => string[] {
  const unraised = new Set(DOUBTS);
  let first: string[] | undefined;
  let count = 0;
  let last: string[] = [];
  let isTitleRaised = false;
  return (cells) => {
    if (isFurniture(cells, layout)) {
      const [title = '', ...rest] = last;
      if (isTitleRaised || title === '' || rest.some(Boolean)) return [];
      isTitleRaised = true;
      return [`the row above, "${printable(title)}", looks like a title, and is run like any other`];
    }
    last = cells;
    const raised: string[] = [];
    const place = { ...layout, isFirst: ++count === 1, isSecond: count === 2, first: (first ??= cells) };
    for (const doubt of unraised) {
      const words = doubt(cells, place);
      if (words && unraised.delete(doubt)) raised.push(words);
    }
    return raised;
  };
}

/** Markdown's line under a header, or the header again, as where files have been joined. */
export function isFurniture(cells: string[], { header, separator }: Layout): boolean {
  if (header.length < 2) return false;
  const isRule = separator === '|' && cells.every((cell) => /^(?::?-{3,}:?)?$/.test(cell));
  return isRule || header.every((name, index) => cells[index]?.replace(/^\uFEFF"?|"$/g, '') === name);
}
