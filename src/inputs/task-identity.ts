import { printable, quoteId } from '../model/bytes.ts';
import { inputError } from '../model/errors.ts';
import { canonicalInput, type Input, type InputShape, type TaskIdentity, untag } from '../model/input.ts';
import { spell } from '../model/option-names.ts';
import { buildSteps, parseTaskLine } from '../model/tasks.ts';
import { fieldWords, render, type Template } from '../model/template.ts';
import { listFields } from './placeholders.ts';

/**
 * Tasks are matched by `--key` if there is one, and else by their whole input. A matched task differs if its command does, or
 * one of its `paths`, such as its working folder.
 */
export function buildTaskIdentity(
  command: Template,
  key: Template | undefined,
  isCall: boolean,
  paths: Template[] = [],
): TaskIdentity {
  const { shape } = command;
  const fields = listFields(command);
  const usedFields = [...(shape.tasks ? [] : fields), ...paths.flatMap(listFields)];
  const formatUsedValues = (input: Input): string =>
    JSON.stringify([
      shape.tasks && buildSteps(parseTaskLine(input)),
      usedFields.map((field) => fieldWords(field, shape, { input, task: 0, slot: 0 })),
    ]);
  const differs = (before: Input, now: Input): boolean =>
    before !== now && formatUsedValues(before) !== formatUsedValues(now);
  if (!key && shape.tasks) return identityByTaskId(shape, differs);
  if (!key) {
    const columnOrderMatters =
      !isCall && !shape.json && fields.some(({ kind }) => kind === 'all' || kind === 'position');
    return { computeKey: (input) => canonicalInput(input, shape, columnOrderMatters) };
  }
  const computeKey = (input: Input): string => render(key, { input, task: 0, slot: 0 });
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
      differs,
    },
  };
}

/** A task without an id is matched by its whole line, and may repeat. */
function identityByTaskId(shape: InputShape, differs: (before: Input, now: Input) => boolean): TaskIdentity {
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
      differs,
    },
  };
}
