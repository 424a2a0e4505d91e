/** Rows that are run as they stand, but that the user may not mean as tasks. Each kind gets one warning. */
import { printable } from '../model/bytes.ts';

/** A path, a file's name or a fraction, which few columns are called. */
const LIKE_DATA = /^\.{0,2}\/|\/.*\/|^\S+\.(?:[a-z]{1,3}|[a-z]+\d|fast[aq]|json|tiff|jpeg)$|^-?\d*\.\d+$/;
const UNIT = /^(?:-?|\(.*\)|\[[^,]*\])$/;
const THOUSANDS = /^[+-]?\d{1,3}(?:[,\u00a0\u202f]\d{3})+(?:[.,]\d+)?$/;

type Doubt = (cells: string[], place: { isFirst: boolean; separator: string }) => string | false;

const DOUBTS: Doubt[] = [
  ([first = '']) => first.startsWith('#') && 'a row that starts with # is run like any other',
  ([first = '']) => /^(?:grand )?(?:totals?|sum):?$/i.test(first) && 'a row of totals is run like any other',
  (cells, { isFirst }) => isFirst && cells.every((cell) => UNIT.test(cell)) && 'a row of units is run like any other',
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
export function rowDoubter(separator: string): (cells: string[]) => string[] {
  const unraised = new Set(DOUBTS);
  let isFirst = true;
  return (cells) => {
    const raised: string[] = [];
    for (const doubt of unraised) {
      const words = doubt(cells, { isFirst, separator });
      if (words && unraised.delete(doubt)) raised.push(words);
    }
    isFirst = false;
    return raised;
  };
}
