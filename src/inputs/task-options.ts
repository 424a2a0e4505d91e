/** Gives each input the options that it has of its own: from its line in a task file, and from the run's templates. */

import { usageError } from '../model/errors.ts';
import { type Input, type InputShape, normalizeColumnName } from '../model/input.ts';
import { optionName, spell } from '../model/option-names.ts';
import type { TaskOptions } from '../model/resources.ts';
import type { TaskLine } from '../model/tasks.ts';
import { render, type Template } from '../model/template.ts';
import { type GivenOptions, parseTaskOptions, type RunOptions } from '../options/parse.ts';
import { findBracedNames, listFields, parseKey, parsePlain } from './placeholders.ts';

/** `place` says where the input was written, for an error. */
export type TaskOptionsReader = (input: Input, line: TaskLine | undefined, place: string) => TaskOptions | null;

/** A variable's value may be JSON or a pattern, so only a column's name in braces is a placeholder there. */
function parseVariable(text: string, shape: InputShape): Template {
  const columns = shape.columns.map(normalizeColumnName);
  const isColumn = (piece: string): boolean =>
    findBracedNames(piece).some((name) => columns.includes(normalizeColumnName(name)));
  const pieces = text.split(/((?<!\$)\{[^{}\n]+\})/);
  const parts = pieces.flatMap((piece, at) => (at % 2 && isColumn(piece) ? parsePlain(piece, shape).parts : piece));
  return { shape, parts };
}

/** Gives the name and the text of each variable whose value comes from a column. */
export function findColumnVariables(env: RunOptions['env'] = {}, shape: InputShape): [name: string, text: string][] {
  return Object.entries(env).flatMap(([name, text]): [string, string][] =>
    text !== null && listFields(parseVariable(text, shape)).length > 0 ? [[name, text]] : [],
  );
}

/** Gives undefined if no input can have options of its own. */
export function buildTaskOptionsReader(
  { templates: given, env, key }: RunOptions,
  shape: InputShape,
): TaskOptionsReader | undefined {
  const texts: typeof given = { ...(given.after && key !== undefined && !shape.tasks && { id: [key] }), ...given };
  if (texts.after && !texts.id && !shape.tasks)
    throw usageError(spell`--after needs --id or --key, to say what each task is known by`);
  const templates = Object.entries(texts).map(
    ([name, all]) => [name, all.map((text) => parseKey(name, text, shape))] as const,
  );
  const variables = findColumnVariables(env, shape).map(([name, text]) => [name, parseVariable(text, shape)] as const);
  if (templates.length + variables.length === 0 && !shape.tasks) return undefined;
  return (input, line = {}, place) => {
    const fill = (template: Template): string => render(template, { input, task: 0, slot: 0 });
    const filled: GivenOptions = {};
    for (const [name, all] of templates) {
      const values = all.map(fill);
      filled[name] = name === 'after' ? values.flatMap((ids) => ids.trim().split(/\s*,\s*/)) : values;
    }
    Object.assign(filled, line);
    if (variables.length > 0)
      filled.env = { ...Object.fromEntries(variables.map(([name, template]) => [name, fill(template)])), ...line.env };
    return parseTaskOptions(filled, (name) => `${place}: ${name in line ? name : optionName(name)}`);
  };
}
