/** Records as CSV: the input's columns, and then the result's. No cell can be taken for a formula. */
import {
  cellsOf,
  type EndedReport,
  type InputShape,
  lastStepOutput,
  membersOf,
  isNumber,
  STREAMS,
  type Stream,
  textOf,
  valuesOf,
  wordsOf,
} from '../../client/index.ts';
import { decoded, detailsOf, inputBase64, isText, resultOf, type RunFacts, stateOf } from './records.ts';

const RESULT_COLUMNS = (
  'run task state exitCode signal stdout stderr result error attempts worker site startedAt seconds cpuSeconds ' +
  'readBytes writeBytes inputBase64 stdoutBase64 stderrBase64'
).split(' ');

const FORMULA = /^\s*[=+@-]|^[\t\r]/;

const defuse = (text: string): string =>
  FORMULA.test(text) && !isNumber(text.trim()) && text !== '-Infinity' ? `'${text}` : text;

/** A semicolon or a tab is quoted too, since a spreadsheet may split on it. */
function cell(value: string | number | null): string {
  const text = defuse(String(value ?? '').toWellFormed());
  return /[",;\t\r\n]|^ | $/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

const cellOfJson = (value = 'null'): string => (value === 'null' ? '' : textOf(value));

const MAX_HELD = 10_000;

export class CsvFormat {
  readonly #facts: RunFacts;
  readonly #inputs: { name: string; read(input: string): string }[];

  readonly #held: EndedReport[] = [];
  #keys: string[] | undefined;

  constructor(facts: RunFacts) {
    this.#facts = facts;
    this.#inputs = inputColumns(facts.shape);
  }

  /** The header waits for a function's first result, whose keys become columns. */
  *add(report: EndedReport): Generator<string> {
    this.#held.push(report);
    const value = resultOf(report.result);
    if (this.#keys || !this.#facts.isCall || value !== undefined || this.#held.length >= MAX_HELD)
      yield* this.end(value);
  }

  *end(firstResult = ''): Generator<string> {
    if (!this.#keys) {
      this.#keys = [
        ...new Set(firstResult.startsWith('{') ? membersOf(firstResult).flatMap(({ name }) => name ?? []) : []),
      ];
      const inputs = this.#inputs.map(({ name }) => (RESULT_COLUMNS.includes(name) ? `input.${name}` : name));
      const results = this.#keys.map((key) => ([...inputs, ...RESULT_COLUMNS].includes(key) ? `result.${key}` : key));
      yield `${[...inputs, ...results, ...RESULT_COLUMNS].map(cell).join()}\n`;
    }
    for (const report of this.#held.splice(0)) yield* this.#row(report, this.#keys);
  }

  *#row(report: EndedReport, keys: string[]): Generator<string> {
    const { result } = report;
    const { name, shape } = this.#facts;
    const inputs = this.#inputs.map((column) => column.read(result.input));
    const doubtful = new Set<Stream>();
    const value = result.steps === null ? (resultOf(result) ?? 'null') : JSON.stringify(lastStepOutput(report));
    const members = new Map(
      value.startsWith('{') ? membersOf(value).map((member) => [member.name ?? '', member.value]) : [],
    );
    const spread = keys.length > 0 && members.size > 0 && [...members.keys()].every((key) => keys.includes(key));
    yield [
      ...inputs,
      ...keys.map((key) => cellOfJson(members.get(key))),
      name,
      result.task,
      stateOf(result),
      result.exitCode,
      result.signal,
    ]
      .map(cell)
      .join();
    for (const stream of STREAMS) {
      yield ',';
      yield* outputCell(decoded(report.output(stream), 'utf8'), () => doubtful.add(stream));
    }
    yield `,${cell(spread ? '' : cellOfJson(value))},${Object.values(detailsOf(result)).map(cell).join()},${cell(inputBase64(result, shape)?.join(' ') ?? '')}`;
    for (const stream of STREAMS) {
      yield ',';
      if (doubtful.has(stream) && !isText(report.output(stream)))
        yield* outputCell(decoded(report.output(stream), 'base64'), () => {});
    }
    yield '\n';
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

function inputColumns(shape: InputShape): { name: string; read(input: string): string }[] {
  const named = shape.columns.map((name) => ({ name, read: (input: string) => cellsOf(input, shape, name).join(' ') }));
  const whole = { name: 'input', read: (input: string) => wordsOf(input, shape).join(' ') };
  if (!shape.grouped) return named.length > 0 ? named : [whole];
  if (named.length === 0 && shape.width !== null) {
    // Every column of a row reads the same input, which is taken apart once.
    let last = { input: '', values: new Array<string>() };
    const valuesIn = (input: string): string[] =>
      (last = input === last.input ? last : { input, values: valuesOf(input, shape) }).values;
    return Array.from({ length: shape.width }, (_, index) => ({
      name: `input${index + 1}`,
      read: (input: string) => textOf(valuesIn(input)[index] ?? '""'),
    }));
  }
  // Rows joined with other sources: those sources' values share one more column.
  const others = (input: string): string[] => valuesOf(input, shape).filter((value) => !value.startsWith('{'));
  const name = shape.columns.includes('input') ? 'input.others' : 'input';
  return [...named, { name, read: (input: string) => others(input).map(textOf).join(' ') }];
}
