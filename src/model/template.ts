/** A command whose placeholders have been found, as plain data that a worker fills in for each task. */
import { printable } from './bytes.ts';
import { inputError } from './errors.ts';
import {
  findCells,
  type Input,
  type InputShape,
  inputToWords,
  splitMembers,
  toArgument,
  untag,
  valueToWords,
} from './input.ts';
import { type Quoting, quoteWords } from './quote.ts';
import { buildSteps, parseTaskLine } from './tasks.ts';
import { MIB } from './units.ts';

export const MAX_COMMAND_CHARS = 64 * MIB;

export type Field =
  | { kind: 'all' | 'task' | 'slot' }
  /** A position counts from 1, or backwards from -1 for the last. */
  | { kind: 'position'; position: number }
  | { kind: 'column'; column: string };

/** The suffix in `{.}`, `{/}`, `{//}` or `{/.}`, as in GNU parallel. */
export type PathEdit = '' | '.' | '/' | '//' | '/.';

export interface Placeholder {
  field: Field;
  edit: PathEdit;
  quoting: Quoting;
  inBackquotes: boolean;
  /** The word that ends the here-document in which the placeholder stands. */
  delimiter?: string;
  /** With `-N`, the rest of the placeholder's word, which is repeated around each value. */
  around?: [before: string, after: string];
}

export interface Template {
  parts: (string | Placeholder)[];
  shape: InputShape;
}

export interface TemplateValues {
  input: Input;
  task: number;
  slot: number;
  /** If this is given, the values of columns are paths in this folder. */
  columnFolder?: string;
}

/** The text of a task's command. Throws if a value cannot be made literal where it stands. */
export function render({ parts, shape }: Template, filling: TemplateValues): string {
  if (shape.tasks && parts.length === 0)
    return buildSteps(parseTaskLine(filling.input))
      .map((step) => step.text)
      .join('\n');
  let text = '';
  for (const part of parts) {
    if (typeof part === 'string') {
      text += part;
      continue;
    }
    const words = placeholderWords(part, shape, filling);
    const quoted = part.around
      ? words.map((word) => part.around?.join(quoteWords([word], part.quoting))).join(' ')
      : quoteWords(words, part.quoting);
    if (quoted.includes('\0')) {
      throw inputError(`refused: "${printable(words.join(' '))}" has a NUL byte, which no argument can hold`);
    }
    if (part.delimiter && text.slice(text.lastIndexOf('\n') + 1).trimStart() + quoted === part.delimiter) {
      throw inputError(`refused: "${quoted}" would end the here-document`);
    }
    text += part.inBackquotes ? quoted.replace(/[\\`]/g, '\\$&') : quoted;
    if (text.length > MAX_COMMAND_CHARS) {
      throw inputError(
        `the input makes a command over the limit of ${MAX_COMMAND_CHARS / MIB} MiB`,
        'Put large data in files, and give their names as the input.',
      );
    }
  }
  return text;
}

export function placeholderWords({ field, edit }: Placeholder, shape: InputShape, filling: TemplateValues): string[] {
  return fieldWords(field, shape, filling).map(PATH_EDITS[edit]);
}

/** The arguments that a field stands for; none if the input lacks it. */
export function fieldWords(
  field: Field,
  shape: InputShape,
  { input, task, slot, columnFolder }: TemplateValues,
): string[] {
  switch (field.kind) {
    case 'all':
      return inputToWords(input, shape);
    case 'task':
      return [String(task)];
    case 'slot':
      return [String(slot)];
    case 'column':
      return findCells(input, shape, field.column).map((cell) => (columnFolder ? `${columnFolder}/${cell}` : cell));
    case 'position': {
      const member = splitMembers(untag(input)).at(field.position > 0 ? field.position - 1 : field.position);
      if (!member) return [];
      return shape.grouped ? valueToWords(member.value, shape) : [toArgument(member.value)];
    }
  }
}

const basename = (path: string): string => path.slice(path.lastIndexOf('/') + 1);
const withoutExtension = (path: string): string => path.replace(/\.[^/.]*$/, '');

function dirname(path: string): string {
  const parent = path.replace(/(?<=[^/])\/+$/, '');
  const slash = parent.lastIndexOf('/');
  return slash < 0 ? '.' : parent.slice(0, slash + 1).replace(/(?<=.)\/+$/s, '');
}

const PATH_EDITS: Record<PathEdit, (path: string) => string> = {
  '': (path) => path,
  '.': withoutExtension,
  '/': basename,
  '//': dirname,
  '/.': (path) => withoutExtension(basename(path)),
};
