import { printable, quoteId } from '../model/bytes.ts';
import { inputError } from '../model/errors.ts';
import { canonicalInput, type Input, type InputShape, type TaskIdentity, untag } from '../model/input.ts';
import { spell } from '../model/option-names.ts';
import { buildSteps, parseTaskLine } from '../model/tasks.ts';
import { fieldWords, render, type Template } from '../model/template.ts';
import { listFields } from './placeholders.ts';

const formatSteps = (input: Input): string => JSON.stringify(buildSteps(parseTaskLine(input)));

/** Tasks are matched by `--key` if there is one, and else by their whole input. */
export function buildTaskIdentity(command: Template, key: Template | undefined, isCall: boolean): TaskIdentity {
  const { shape } = command;
  const fields = listFields(command);
  if (!key && shape.tasks) return identityByTaskId(shape);
  if (!key) {
    const columnOrderMatters =
      !isCall && !shape.json && fields.some(({ kind }) => kind === 'all' || kind === 'position');
    return { computeKey: (input) => canonicalInput(input, shape, columnOrderMatters) };
  }
  const computeKey = (input: Input): string => render(key, { input, task: 0, slot: 0 });
  const formatUsedValues = (input: Input): string =>
    shape.tasks
      ? formatSteps(input)
      : JSON.stringify(fields.map((field) => fieldWords(field, shape, { input, task: 0, slot: 0 })));
  const repeated = (input: Input): Error =>
    inputError(
      `two inputs have the key "${printable(computeKey(input))}"; the second is ${printable(untag(input))}`,
      spell`--key must tell every task apart. Add a column to it, or leave it out to match by the whole input.`,
    );
  return {
    computeKey,
    explicitKey: {
      coversVariables: shape.tasks,
      isUnique: () => true,
      repeated,
      differs: (before, now) => before !== now && formatUsedValues(before) !== formatUsedValues(now),
    },
  };
}

/** A task without an id is matched by its whole line, and may repeat. */
function identityByTaskId(shape: InputShape): TaskIdentity {
  const parseId = (input: Input): string | undefined => parseTaskLine(input).id?.toString();
  return {
    computeKey(input) {
      const id = parseId(input);
      return id === undefined ? canonicalInput(input, shape, false) : `#${id}`;
    },
    explicitKey: {
      coversVariables: true,
      isUnique: (input) => parseId(input) !== undefined,
      repeated: (input) =>
        inputError(`two tasks have the id ${quoteId(parseId(input) ?? '')}`, 'Give each its own, or none.'),
      differs: (before, now) => before !== now && formatSteps(before) !== formatSteps(now),
    },
  };
}
