/** Records as CSV: the input's columns, and then the result's. No cell can be taken for a formula. */
import { closest } from 'fastest-levenshtein';
import { STREAMS, type Stream } from '../../model/attempt.ts';
import { printable } from '../../model/bytes.ts';
import { usageError } from '../../model/errors.ts';
import {
  findCells,
  type InputShape,
  inputToWords,
  isNumber,
  normalizeColumnName,
  splitMembers,
  splitValues,
  unquote,
} from '../../model/input.ts';
import type { OutputSpec } from '../../model/run.ts';
import { MIB } from '../../model/units.ts';
import { readLastStepOutput } from '../../results/steps.ts';
import type { EndedUpdate } from '../../results/updates.ts';
import { decoded, detailsOf, inputBase64, isText, type RunFacts, resultOf, stateOf } from './records.ts';

const RESULT_COLUMNS = (
  'run task state exitCode signal stdout stderr result error attempts worker site startedAt seconds cpuSeconds ' +
  'readBytes writeBytes inputBase64 stdoutBase64 stderrBase64 outdated'
).split(' ');

const FORMULA = /^\s*[=+@-]|^[\t\r]/;

const defuse = (text: string): string =>
  FORMULA.test(text) && !isNumber(text.trim()) && text !== '-Infinity' ? `'${text}` : text;

/** A semicolon or a tab is quoted too, since a spreadsheet may split on it. */
function cell(value: string | number | null): string {
  const text = defuse(String(value ?? '').toWellFormed());
  return /[",;\t\r\n]|^ | $/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

const cellOfJson = (value = 'null'): string => (value === 'null' ? '' : unquote(value));

const MAX_HELD = 10_000;
const MAX_HELD_BYTES = 16 * MIB;
const OUTPUT_COLUMNS = STREAMS.flatMap((stream) => [stream, `${stream}Base64`]);

type Text = Buffer | string;
/** Gives what to print for a row. It may be a copy of the row from an earlier file with the same header. */
type RowFilter = (report: EndedUpdate, header: string, row: Iterable<string>) => Iterable<Text>;

/** A column is one of the input's, a key of a function's result, or a field of the record. */
type Column = { name: string } & (
  | { kind: 'input'; read: (input: string) => string }
  | { kind: 'key'; key: string }
  | { kind: 'field' }
);

function allColumns(shape: InputShape, keys: string[]): Column[] {
  const inputs = inputColumns(shape).map(({ name, read }) => ({
    kind: 'input' as const,
    name: RESULT_COLUMNS.includes(name) ? `input.${name}` : name,
    read,
  }));
  const taken = new Set([...inputs.map(({ name }) => name), ...RESULT_COLUMNS]);
  return [
    ...inputs,
    ...keys.map((key) => ({ kind: 'key' as const, name: taken.has(key) ? `result.${key}` : key, key })),
    ...RESULT_COLUMNS.map((name) => ({ kind: 'field' as const, name })),
  ];
}

/** `keys` is undefined while no function's result has shown them, and an unknown name may then be one. */
function chosenColumns(
  { shape, isCall }: Omit<RunFacts, 'name'>,
  names: string[],
  keys: string[] | undefined,
): Column[] {
  const all = allColumns(shape, keys ?? []);
  const whole: Column = { kind: 'input', name: 'input', read: (input) => inputToWords(input, shape).join(' ') };
  const known = all.some(({ name }) => name === 'input') ? all : [whole, ...all];
  return names.map((name) => {
    const column =
      known.find((other) => other.name === name) ??
      known.find((other) => normalizeColumnName(other.name) === normalizeColumnName(name));
    if (column) return column;
    if (isCall && (!keys || name.startsWith('result.')))
      return { kind: 'key', name, key: name.replace(/^result\./, '') };
    const listed = known.map((other) => other.name);
    throw usageError(
      `--columns: there is no column "${printable(name)}"; did you mean ${printable(closest(name, listed))}?`,
      `The columns are: ${printable(listed.join(', '), 600)}.${isCall ? ' For a key that the first result lacks, write result.KEY.' : ''}`,
    );
  });
}

/** Throws if `--columns` has a name that a run of this kind cannot have. */
export function checkColumns(facts: Omit<RunFacts, 'name'>, names: OutputSpec['columns']): void {
  if (names) chosenColumns(facts, names, undefined);
}

/** The store, or a pool's next page, may take away the output of a report that is being held back. */
function withOwnOutput(report: EndedUpdate): EndedUpdate {
  const copyOf = (stream: Stream): Buffer[] => Array.from(report.output(stream), (bytes) => Buffer.from(bytes));
  const copies = { stdout: copyOf('stdout'), stderr: copyOf('stderr') };
  return { ...report, output: (stream) => copies[stream] };
}

export class CsvFormat {
  readonly #facts: RunFacts;
  readonly #names: OutputSpec['columns'];
  readonly #filter: RowFilter;
  readonly #held: EndedUpdate[] = [];
  #heldBytes = 0;
  #layout: { columns: Column[]; header: string; keys: Set<string> } | undefined;

  constructor(facts: RunFacts, names: OutputSpec['columns'], filter: RowFilter) {
    checkColumns(facts, names);
    this.#facts = facts;
    this.#names = names;
    this.#filter = filter;
  }

  /** Whether any of its columns comes from what the tasks printed. */
  get hasOutput(): boolean {
    const isOutput = ({ kind, name }: Column): boolean =>
      kind === 'field' && (OUTPUT_COLUMNS.includes(name) || (name === 'result' && this.#facts.shape.tasks === true));
    return this.#layout?.columns.some(isOutput) ?? true;
  }

  /** The header waits for a function's first result, whose keys become columns. */
  *add(report: EndedUpdate): Generator<Text> {
    const value = resultOf(report.row);
    this.#heldBytes += report.row.stdoutBytes + report.row.stderrBytes;
    const hasRoom = this.#held.length < MAX_HELD && this.#heldBytes < MAX_HELD_BYTES;
    const waits = !this.#layout && this.#facts.isCall && value === undefined && hasRoom;
    this.#held.push(waits ? withOwnOutput(report) : report);
    if (!waits) yield* this.end(value);
  }

  *end(firstResult?: string): Generator<Text> {
    if (!this.#layout) {
      const members = firstResult?.startsWith('{') ? splitMembers(firstResult) : [];
      const keys = firstResult === undefined ? undefined : [...new Set(members.flatMap(({ name }) => name ?? []))];
      const columns = this.#names
        ? chosenColumns(this.#facts, this.#names, keys)
        : allColumns(this.#facts.shape, keys ?? []);
      const header = `${columns.map(({ name }) => cell(name)).join()}\n`;
      const spread = new Set(columns.flatMap((column) => (column.kind === 'key' && !this.#names ? [column.key] : [])));
      this.#layout = { columns, header, keys: spread };
      yield header;
    }
    const { columns, header, keys } = this.#layout;
    for (const report of this.#held.splice(0)) yield* this.#filter(report, header, this.#row(report, columns, keys));
  }

  /** The `result` cell is empty if the columns of `keys` show all of it. */
  *#row(report: EndedUpdate, columns: Column[], keys: Set<string>): Generator<string> {
    const { row: result } = report;
    const value = result.steps === null ? (resultOf(result) ?? 'null') : JSON.stringify(readLastStepOutput(report));
    const members = new Map(
      value.startsWith('{') ? splitMembers(value).map((member) => [member.name ?? '', member.value]) : [],
    );
    const isSpread = members.size > 0 && [...members.keys()].every((key) => keys.has(key));
    const fields: Record<string, string | number | null | undefined> = {
      run: this.#facts.name,
      task: result.task,
      state: stateOf(result),
      exitCode: result.exitCode,
      signal: result.signal,
      result: isSpread ? '' : cellOfJson(value),
      inputBase64: inputBase64(result, this.#facts.shape)?.join(' '),
      outdated: result.outdated,
      ...detailsOf(result),
    };
    const surelyText = new Set<Stream>();
    let text = '';
    let isBlank = true;
    for (const [at, column] of columns.entries()) {
      if (at > 0) text += ',';
      const stream = column.kind === 'field' && STREAMS.find((name) => column.name.startsWith(name));
      if (column.kind === 'input') text += cell(column.read(result.input));
      else if (column.kind === 'key') text += cell(cellOfJson(members.get(column.key)));
      else if (!stream) text += cell(fields[column.name] ?? null);
      else {
        const isPlain = column.name === stream;
        if (!isPlain && (surelyText.has(stream) || isText(report.output(stream)))) continue;
        if (isPlain) surelyText.add(stream);
        const pieces = decoded(report.output(stream), isPlain ? 'utf8' : 'base64');
        for (const piece of outputCell(pieces, () => surelyText.delete(stream))) {
          isBlank &&= text + piece === '';
          yield text + piece;
          text = '';
        }
      }
    }
    // Most readers skip an empty line, and would lose the row.
    yield isBlank && text === '' ? '""\n' : `${text}\n`;
  }
}

/** Without its last newline, so that a command that prints a number gives a number. */
function* outputCell(pieces: Iterable<string>, onDoubt: () => void): Generator<string> {
  let held = '';
  let opened = false;
  for (const piece of pieces) {
    if (piece.includes('\uFFFD')) onDoubt();
    if (held.length > 1024 && piece) {
      yield (opened ? '' : '"') + (opened ? held : defuse(held)).replaceAll('"', '""');
      [held, opened] = ['', true];
    }
    held += piece;
  }
  held = held.replace(/\r?\n$/, '');
  yield opened ? `${held.replaceAll('"', '""')}"` : cell(held);
}

function inputColumns(shape: InputShape): { name: string; read: (input: string) => string }[] {
  const named = shape.columns.map((name) => ({
    name,
    read: (input: string) => findCells(input, shape, name).join(' '),
  }));
  const whole = { name: 'input', read: (input: string) => inputToWords(input, shape).join(' ') };
  if (!shape.grouped) return named.length > 0 ? named : [whole];
  if (named.length === 0 && shape.width !== null) {
    // Every column of a row reads the same input, which is taken apart once.
    let last = { input: '', values: new Array<string>() };
    const valuesIn = (input: string): string[] =>
      (last = input === last.input ? last : { input, values: splitValues(input, shape) }).values;
    return Array.from({ length: shape.width }, (_, index) => ({
      name: `input${index + 1}`,
      read: (input: string) => unquote(valuesIn(input)[index] ?? '""'),
    }));
  }
  // Rows joined with other sources: those sources' values share one more column.
  const others = (input: string): string[] => splitValues(input, shape).filter((value) => !value.startsWith('{'));
  const name = shape.columns.includes('input') ? 'input.others' : 'input';
  return [...named, { name, read: (input: string) => others(input).map(unquote).join(' ') }];
}
