/** A CSV or TSV file with a header, as people type it and as spreadsheets save it. Cells stay text. */
import { setTimeout as sleep } from 'node:timers/promises';
import { CsvError, Parser } from 'csv-parse';
import { printable } from '../model/bytes.ts';
import { inputError } from '../model/errors.ts';
import { MAX_INPUT_BYTES } from '../model/input.ts';
import { MIB, plural } from '../model/units.ts';
import type { Warn } from './placeholders.ts';
import { chunksOf, type Item, labelOf, type Source, statsOf } from './source.ts';
import { doubtOfHeader, isFurniture, rowDoubter } from './table-doubts.ts';
import { csvOptions, fitsHeader, isEmptyRow, isFence, type Layout, layoutOf } from './table-layout.ts';

const SAMPLE_LINES = 24;
const MAX_SAMPLE_BYTES = MIB;
const PAUSE_MS = 1000;
/** How .xlsx and .ods files begin, and .xls files. */
const WORKBOOKS = ['504b0304', 'd0cf11e0'];

interface Row {
  cells: string[];
  line: number;
}

export async function tableSource(path: string, names: string[], warn: Warn, signal: AbortSignal): Promise<Source> {
  const label = labelOf(path);
  const [sample, chunks] = await sampleOf(chunksOf(path, signal), !statsOf(path).isFile());
  if (WORKBOOKS.includes(sample.toString('hex', 0, 4))) {
    throw inputError(`${label} is a workbook, not text`, 'Save the sheet as "CSV UTF-8".');
  }
  const layout = layoutOf(sample, label, names);
  const columns = columnsOf(layout, label);
  if (layout.guessed)
    warn(
      `${label}: skipping ${plural(layout.above, 'row')} above the header "${printable(columns.join(layout.separator))}"`,
    );

  const headerDoubt = names.length === 0 && doubtOfHeader(columns);
  if (headerDoubt) warn(`${label}: ${headerDoubt}`);

  async function* batches(): AsyncGenerator<Item[]> {
    const doubtsOf = rowDoubter(layout);
    let toSkip = layout.above + 1;
    let isClosed = false;
    const isBody = ({ cells, line }: Row): boolean => {
      if (isClosed)
        throw inputError(`${label}, line ${line}: text follows the code fence that ends the table`, 'Remove it.');
      isClosed = layout.isFenced && isFence(cells);
      if (isClosed) return false;
      for (const doubt of doubtsOf(cells)) warn(`${label}, line ${line}: ${doubt}`);
      return !isFurniture(cells, layout);
    };
    for await (const rows of rowsOf(sample, chunks, layout, label)) {
      const body = rows.slice(toSkip).filter(isBody);
      toSkip = Math.max(0, toSkip - rows.length);
      yield body.map((row) => itemOf(row, layout, label));
    }
  }
  return { label, batches: batches(), columns };
}

/** The first lines, and the chunks after them if there may be any. A pipe that pauses is not waited for. */
async function sampleOf(
  chunks: AsyncGenerator<Buffer>,
  mayPause: boolean,
): Promise<[Buffer, AsyncIterable<Buffer> | undefined]> {
  let sample = Buffer.alloc(0);
  let pending: Promise<IteratorResult<Buffer>> | undefined;
  for (let lines = 0; lines < SAMPLE_LINES && sample.length < MAX_SAMPLE_BYTES; ) {
    pending = chunks.next();
    const next = await (mayPause && lines >= 2
      ? Promise.race([pending, sleep(PAUSE_MS, undefined, { ref: false })])
      : pending);
    if (!next) break;
    if (next.done) return [sample, undefined];
    pending = undefined;
    sample = Buffer.concat([sample, next.value]);
    lines = sample.toString('latin1').match(/^(?!#).*\r?\n/gm)?.length ?? 0;
  }
  async function* rest(): AsyncGenerator<Buffer> {
    const next = await pending;
    if (next && !next.done) yield next.value;
    yield* chunks;
  }
  return [sample, rest()];
}

function columnsOf({ header }: Layout, label: string): string[] {
  checkText({ cells: header, line: 0 }, label);
  const columns = header.filter((name) => name !== '');
  const repeated = columns.find((name, index) => columns.indexOf(name) !== index);
  if (repeated) throw inputError(`${label} has two columns named "${printable(repeated)}"`, 'Rename one of them.');
  return columns;
}

async function* rowsOf(
  sample: Buffer,
  rest: AsyncIterable<Buffer> | undefined,
  { separator }: Layout,
  label: string,
): AsyncGenerator<Row[]> {
  const rows: Row[] = [];
  let line = 1;
  /** Since the last whole row. The parser's own limit counts no separators. */
  let openBytes = 0;
  const parser = new Parser({
    ...csvOptions(separator),
    max_record_size: MAX_INPUT_BYTES,
    on_record(cells: string[], { lines }) {
      if (!isEmptyRow(cells)) rows.push({ cells, line });
      line = lines + 1;
      openBytes = 0;
      return null;
    },
  }).on('error', () => {}); // Each write reports its own.
  const feed = (chunk: Buffer | null): Promise<Row[]> =>
    new Promise((resolve, reject) => {
      const done = (error?: Error | null): void =>
        error ? reject(explain(error, `${label}, line ${line}`)) : resolve(rows.splice(0));
      if (openBytes > MAX_INPUT_BYTES) throw tooLong(`${label}, line ${line}`);
      openBytes += chunk?.length ?? 0;
      if (chunk) parser.write(chunk, done);
      else parser.end(done);
    });
  const first = await feed(sample);
  // A short table is one batch, so that a fault in its last row is found before any task starts.
  if (!rest) return yield [...first, ...(await feed(null))];
  yield first;
  for await (const chunk of rest) yield await feed(chunk);
  yield await feed(null);
}

function tooLong(where: string): Error {
  return inputError(
    `${where}: the row is over the limit of ${MAX_INPUT_BYTES / MIB} MiB`,
    'Look for a quote that is never closed.',
  );
}

function explain(error: Error, where: string): Error {
  if (!(error instanceof CsvError)) return error;
  if (error.code === 'CSV_MAX_RECORD_SIZE') return tooLong(where);
  const what = error.code === 'CSV_QUOTE_NOT_CLOSED' ? 'a quote is never closed' : 'text follows a closing quote';
  return inputError(`${where}: ${what}`, 'Put the whole cell in quotes, and double each quote inside it.');
}

function checkText({ cells, line }: Row, label: string): void {
  if (!cells.some((cell) => cell.includes('\uFFFD') || cell.includes('\0'))) return;
  throw inputError(
    `${label}, ${line ? `line ${line}` : 'header'}: is not UTF-8 text`,
    'Save the table as "CSV UTF-8".',
  );
}

function itemOf(row: Row, { header, separator }: Layout, label: string): Item {
  const { cells, line } = row;
  checkText(row, label);
  // Spreadsheets add empty columns, and pandas and R an unnamed index in front. Nothing else may lack a name.
  const stray = cells.some((cell, index) => index > 0 && cell !== '' && !header[index]);
  if (stray || !fitsHeader(cells, header)) {
    const count = (texts: string[]): number => texts.findLastIndex((cell) => cell !== '') + 1;
    const what =
      count(cells) <= count(header) && stray
        ? 'has a value in a column with no name'
        : `has ${plural(stray ? count(cells) : cells.length, 'cell')}, but the header has ${count(header)}`;
    throw inputError(
      `${label}, line ${line}: ${what}: ${printable(cells.join(separator))}`,
      `Every row needs one cell for each column. A cell that holds ${JSON.stringify(separator)} must be in quotes.`,
    );
  }
  const members = header.flatMap((name, index) =>
    name ? `${JSON.stringify(name)}:${JSON.stringify(cells[index])}` : [],
  );
  return { value: `{${members.join()}}`, line };
}
