/** A CSV or TSV file with a header, as people type it and as spreadsheets save it. Cells stay text. */
import { printable } from '../../model/bytes.ts';
import type { Notify } from '../../model/context.ts';
import { inputError } from '../../model/errors.ts';
import { plural } from '../../model/units.ts';
import { type Line, readHead, readTableLines } from '../lines.ts';
import { formatPath, type InputSource, lineError, type SourceValue } from '../source.ts';
import { chooseSection, detectLayout, hasSections, type Layout, type TableRequest } from './layout.ts';
import {
  createRowReader,
  fitsHeader,
  isPreambleComment,
  nonEmpty,
  type Row,
  rowTooLongError,
  rowWidth,
} from './rows.ts';
import { checkHeader, createRowFilter } from './suspect-rows.ts';

const SAMPLE_LINES = 40;
const ROW_NAME = 'rowname';
/** A number with a decimal comma or a thousands mark, which most programs would misread. */
const LOCAL_NUMBER = /^[+-]?(?:[\d.]+,\d+|\d{1,3}(?:[,\u00a0\u202f]\d{3})+(?:[.,]\d+)?)$/;

export async function tableSource(
  path: string,
  wanted: TableRequest,
  warn: Notify,
  stop: AbortSignal,
): Promise<InputSource> {
  const [label, { comments }] = [formatPath(path), wanted];
  const isContent = ({ text }: Line): boolean => text.trim() !== '' && !isPreambleComment(text, comments);
  const all = readTableLines(path, (line) => rowTooLongError(label, line), stop);
  let [head, rest] = await readHead([], all, label, SAMPLE_LINES, isContent);
  if (wanted.section !== undefined || hasSections(head, comments)) {
    [head, rest] = await readHead(head, rest, label, Infinity, isContent);
    head = chooseSection(head, label, wanted);
  }
  const last = head.filter(isContent)[SAMPLE_LINES];
  const layout = detectLayout(head.slice(0, last && head.indexOf(last)), label, wanted);
  const { header, below, separator } = layout;
  const skipped = checkHeader(layout, label, comments).map(({ line }) => line);
  if (skipped.length > 0)
    warn(`${label}: skipping line ${skipped.join(', ')}, above the header on line ${header.line}`);
  const hasRowName = wanted.names.includes(ROW_NAME) && !header.cells.includes(ROW_NAME);
  const names = header.cells.map((name, at) => name || (at === 0 && hasRowName ? ROW_NAME : ''));
  const rowName = names[0] === '' && below.find(({ cells }) => /\D/.test(cells[0] ?? ''))?.cells[0];
  if (rowName)
    warn(`${label}: the unnamed first column holds row names, such as ${printable(rowName)}; they are {rowname}`);
  const repeated = names.find((name, index) => name && names.indexOf(name) !== index);
  if (repeated) throw inputError(`${label} has two columns named "${printable(repeated)}"`, 'Rename one of them.');

  async function* batches(): AsyncGenerator<SourceValue[]> {
    const [read, isTask] = [createRowReader(label, separator, comments), createRowFilter(layout, label, comments)];
    let hasWarned = false;
    function encodeRows(rows: Row[]): SourceValue[] {
      const tasks = rows.filter(isTask);
      const local = hasWarned ? undefined : tasks.flatMap(({ cells }) => cells).find((cell) => LOCAL_NUMBER.test(cell));
      if (local) warn(`${label}: cells are text, so ${local} keeps its decimal comma or thousands mark`);
      hasWarned ||= local !== undefined;
      return tasks.map((row) => encodeRow(row, names, layout, label));
    }
    yield encodeRows(read(head.filter(({ line }) => line >= header.line)));
    for await (const lines of rest) yield encodeRows(read(lines));
    read(null);
  }
  return { label, batches: batches(), columns: nonEmpty(names) };
}

function encodeRow({ cells, line }: Row, names: string[], { separator, header }: Layout, label: string): SourceValue {
  // Spreadsheets add empty columns, and pandas and R unnamed row names in front. Nothing else may lack a name.
  const isStray = cells.some((cell, index) => index > 0 && cell !== '' && !names[index]);
  if (isStray || !fitsHeader(cells, names)) {
    const count = `has ${plural(isStray ? rowWidth(cells) : cells.length, 'cell')}, but the header has ${rowWidth(names)}`;
    const what = fitsHeader(cells, names) ? 'has a value in a column with no name' : count;
    throw lineError(
      label,
      line,
      `${what}: ${printable(cells.join(separator[0]))}`,
      `Name every column on line ${header.line}, row names too, and quote a cell that holds the separator. To skip a title or a note, give its start to --comment.`,
    );
  }
  const members = names.flatMap((name, at) => (name ? `${JSON.stringify(name)}:${JSON.stringify(cells[at])}` : []));
  return { value: `{${members.join()}}`, line };
}
