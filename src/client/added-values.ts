/** Turns the values that a script adds into sources, so that they are read and checked as those of `drover add` are. */

import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DroverError, inputError } from '../model/errors.ts';
import type { Input, InputShape } from '../model/input.ts';
import { splitMembers, toArgument } from '../model/input.ts';
import type { InputOptions } from '../model/run.ts';
import type { RunOptions } from '../options/parse.ts';
import type { SourceRequest } from '../options/request.ts';

/** No argument can hold this character, so it can stand between the cells of a run that has `--colsep`. */
const CELL_SEPARATOR = '\0';

export class AddedValues {
  readonly sources: SourceRequest[] = [];
  /** An empty comment turns off the search of a table for titles, units and totals, which values do not have. */
  readonly options: Pick<RunOptions, 'colsep' | 'comment'> = {};
  #folder: string | undefined;
  /** Each file has the line on which each of its values begins. */
  readonly #starts = new Map<string, number[]>();

  /** Each value is JSON text on one line, and stands for what a line or a row would give. */
  write(values: Input[], shape: InputShape, { colsep, maxArgs = 1 }: InputOptions): void {
    if (shape.tasks) return this.#writeFile('tasks', values);
    if (colsep !== undefined && values.some(isArray)) {
      this.options.colsep = CELL_SEPARATOR;
      const lines = values.map((value, index) => splitPositions(value).map((cell) => toCell(cell, index)));
      this.sources.push({ kind: 'values', values: lines.map((cells) => cells.join(CELL_SEPARATOR)) });
      return;
    }
    if (shape.json && (shape.width ?? 1) <= maxArgs) return this.#writeFile('jsonl', values);
    const rows = values.map(splitPositions);
    const width = rows[0]?.length ?? 0;
    const uneven = rows.findIndex((row) => row.length !== width || row.length === 0);
    if (uneven >= 0)
      throw refusal(uneven, width === 0 ? 'has no value' : `does not have ${width} values, as the first does`);
    for (let at = 0; at < width; at++) {
      const column = rows.map((row) => row[at] ?? '');
      if (shape.json) this.#writeFile('jsonl', column);
      else if (column[0]?.startsWith('{')) this.#writeTable(column);
      else this.sources.push({ kind: 'values', values: column.map(toWord), linked: at > 0 });
    }
  }

  /** Makes a message name an input by its index, and not by its line in a file that the user has never seen. */
  reword(message: string): string {
    let reworded = message;
    for (const [path, starts] of this.#starts) {
      reworded = reworded
        .replaceAll(path, '\0')
        .replace(/\0, line (\d+)/g, (_, line) => `input ${starts.findLastIndex((start) => start <= Number(line))}`)
        .replaceAll('\0', 'the input');
    }
    return reworded;
  }

  rewordError(error: unknown): unknown {
    return error instanceof DroverError ? new DroverError(error.code, this.reword(error.message), error) : error;
  }

  remove(): void {
    if (this.#folder) rmSync(this.#folder, { recursive: true, force: true });
  }

  #writeTable(rows: Input[]): void {
    const names = splitMembers(rows[0] ?? '').map(({ name = '' }) => name);
    const lines = rows.map((row, index) => {
      const cells = new Map(row.startsWith('{') ? splitMembers(row).map(({ name, value }) => [name, value]) : []);
      if (cells.size !== names.length || !names.every((name) => cells.has(name)))
        throw refusal(index, 'does not have the same keys as the first');
      const line = formatRow(names.map((name) => toCell(cells.get(name) ?? '', index)));
      // The reader of tables takes the one for the end of a line, and the other for R's way to write a quote.
      if (/\r|\\"/.test(line))
        throw refusal(index, 'has a carriage return, or a backslash before a quote or at the end of a cell');
      return line;
    });
    this.options.comment = [''];
    this.#writeFile('table', lines, `${formatRow(names)}\n`);
  }

  #writeFile(kind: 'table' | 'jsonl' | 'tasks', lines: string[], header = ''): void {
    this.#folder ??= mkdtempSync(join(tmpdir(), 'drover-add-'));
    const path = join(this.#folder, `${this.sources.length}.${kind}`);
    writeFileSync(path, `${header}${lines.join('\n')}\n`);
    let next = header.split('\n').length;
    const starts = lines.map((text) => {
      const start = next;
      next += text.split('\n').length;
      return start;
    });
    this.#starts.set(path, starts);
    this.sources.push({ kind, path, linked: this.sources.length > 0 });
  }
}

const isArray = (value: Input): boolean => value.startsWith('[');
const formatRow = (cells: string[]): string => cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join();

function refusal(index: number, what: string): DroverError {
  return inputError(`input ${index} ${what}`, 'No task was added.');
}

function splitPositions(value: Input): Input[] {
  return isArray(value) ? splitMembers(value).map((member) => member.value) : [value];
}

function toCell(value: Input, index: number): string {
  if (/^[[{]/.test(value)) throw refusal(index, 'has a list or an object where the run takes text or a number');
  const cell = toArgument(value);
  if (cell.includes('\0')) throw refusal(index, 'has a NUL byte, which no argument can hold');
  return cell;
}

function toWord(value: Input, index: number): string {
  if (value === 'null') throw refusal(index, 'has no value');
  return toCell(value, index);
}
