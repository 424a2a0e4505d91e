import { printable } from '../model/bytes.ts';
import { DroverError, inputError } from '../model/errors.ts';
import { type Input, inputToWords, untag } from '../model/input.ts';
import { fieldWords, MAX_COMMAND_CHARS, render, type Template } from '../model/template.ts';
import { listFields } from './placeholders.ts';

/**
 * The check refuses an input that lacks a value which the command or the key uses, since `rm -r out/{sample}` must never
 * run with an empty word. It also refuses one that makes the command too long. `place` names the input in the error.
 */
export function buildPlaceholderCheck(
  command: Template,
  key: Template | undefined,
  hint = 'Every input needs each value that the command uses.',
): (input: Input, place: () => string) => void {
  const { shape } = command;
  const fields = [command, key].flatMap(listFields);
  const mayBeMissing = fields.filter((field) =>
    field.kind === 'column' ? shape.json : field.kind === 'position' && shape.width === null,
  );
  return (input, place) => {
    const values = { input, task: 1, slot: 1 };
    const missing = mayBeMissing.find((field) => fieldWords(field, shape, values).length === 0);
    if (missing) {
      const name = missing.kind === 'column' ? missing.column : missing.kind === 'position' && missing.position;
      throw inputError(
        `${place()}: has no {${name}}: ${printable(shape.json ? untag(input) : inputToWords(input, shape).join(' | '))}`,
        hint,
      );
    }
    // Quoting makes a value a few times longer at most.
    if (8 * input.length * fields.length <= MAX_COMMAND_CHARS) return;
    try {
      render(command, values);
    } catch (error) {
      throw error instanceof DroverError ? inputError(`${place()}: ${error.message}`, error.hint) : error;
    }
  };
}
