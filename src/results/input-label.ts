/** These functions show a task's input to a person. */

import { printable } from '../model/bytes.ts';
import type { Input, InputShape } from '../model/input.ts';
import { inputToWords, splitMembers, unquote, untag } from '../model/input.ts';
import { abbreviate } from '../model/labels.ts';

const MAX_LABEL_CHARS = 200;

/** A row of a table is shown with the names of its columns. */
export function formatInput(input: Input, shape: InputShape): string {
  const cells = shape.json || shape.tasks || shape.grouped ? [] : splitMembers(untag(input));
  const named = cells.flatMap(({ name, value }) => (name === undefined ? [] : `${name}=${unquote(value)}`));
  const text = (named.length > 1 ? named : inputToWords(input, shape)).join(' ');
  if (!shape.json) return text;
  // Python's JSON has an escape for each letter that is not ASCII.
  return text.replace(/\\(?:\\|u(?!00[0-7])([\da-f]{4}))/gi, (all, hex?: string) =>
    hex ? String.fromCharCode(Number.parseInt(hex, 16)) : all,
  );
}

export function formatInputLabel(input: Input, shape: InputShape): string {
  return abbreviate(printable(abbreviate(formatInput(input, shape), MAX_LABEL_CHARS), Infinity), MAX_LABEL_CHARS);
}
