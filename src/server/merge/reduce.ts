/** This module checks the options of `--reduce`, and builds the run whose tasks are the merges. */

import { accessSync, constants, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { findBracedNames, listFields, parseCommand, parsePath } from '../../inputs/placeholders.ts';
import { printable } from '../../model/bytes.ts';
import { type DroverError, errorMessage, usageError } from '../../model/errors.ts';
import type { InputShape } from '../../model/input.ts';
import { spell } from '../../model/option-names.ts';
import type { ExecutionSpec, FunctionCode, ReduceSpec, RunSpec } from '../../model/run.ts';
import type { Template } from '../../model/template.ts';
import { namesCombiner } from './combiner.ts';

/** What goes into a merge is a file, what a task printed, or for a combiner the values of tasks or of an earlier merge. */
export interface MergeSource {
  path?: string;
  task?: number;
  tasks?: number[];
  merge?: string;
}

/** A merge's input is a list of these: one for its output, and one for each file that goes into it. */
export type MergeMember = { output: string } | ({ inputs: string } & MergeSource);
export const MERGE_SHAPE: InputShape = { grouped: true, json: true, columns: ['inputs', 'output'], width: null };

const reduceError = (message: string): DroverError =>
  usageError(
    message,
    spell`Write it like --reduce 'cat {inputs} > {output}' --reduce-to all.txt, or name a function of two values as FILE:FUNCTION.`,
  );

function parseMergeCommand(command: string): Template {
  const missing = MERGE_SHAPE.columns.find((name) => !findBracedNames(command).includes(name));
  if (missing) throw reduceError(spell`--reduce needs {${missing}} in its command`);
  // Quotes around {inputs} alone would join the files into one word, so they are removed.
  const template = parseCommand(command.replace(/(["'])\{inputs\}\1/g, '{inputs}'), MERGE_SHAPE, () => {});
  const isPlain = template.parts.every((part) => typeof part === 'string' || part.edit === '');
  if (isPlain && listFields(template).every(({ kind }) => kind === 'column')) return template;
  throw reduceError(spell`--reduce has no placeholders but {inputs} and {output}`);
}

/** An option that is not given keeps its `earlier` value. */
export function resolveReduce(given: Partial<ReduceSpec>, earlier?: ReduceSpec): ReduceSpec | undefined {
  const { command = earlier?.command, to = earlier?.to, maxBytes = earlier?.maxBytes } = given;
  if ((command ?? to ?? maxBytes) === undefined) return undefined;
  if (command === undefined) throw reduceError(spell`--reduce-to and --max-size need --reduce`);
  if (to === undefined) throw reduceError(spell`--reduce needs --reduce-to, to say where the result goes`);
  const combiner = given.command === undefined ? earlier?.function : undefined;
  if (!combiner && !namesCombiner(command)) parseMergeCommand(command);
  try {
    if (statSync(to, { throwIfNoEntry: false })?.isFile() === false) throw new Error('it is not a file');
    accessSync(dirname(to), constants.W_OK);
  } catch (error) {
    throw usageError(
      spell`cannot write --reduce-to ${printable(to, 300)}: ${errorMessage(error)}`,
      'Name a file in a folder that exists and is yours.',
    );
  }
  return { command, to, maxBytes, function: combiner };
}

/** Merges take one slot wherever the tasks may run. Their files travel as any task's do, and a command's come back to `folder`. */
export function buildMergeRun(
  spec: RunSpec,
  execution: ExecutionSpec,
  { command, function: combiner }: ReduceSpec,
  code: FunctionCode | null,
  folder: string,
  checkpoints: string,
): { spec: RunSpec; execution: ExecutionSpec } {
  const { retries, retryDelayMs, wants: { site, priority } = {} } = spec;
  const { hash = '', hasCommon = false } = execution.staging ?? {};
  const container = spec.container?.kind === 'image' && !combiner ? spec.container : null;
  const policy = { retries, retryDelayMs, halt: null, wants: { site, priority }, isAuxiliary: true, speculate: false };
  const staging = {
    hash,
    hasCommon,
    own: [parsePath('reduce', '{inputs}', MERGE_SHAPE)],
    returns: combiner ? [] : [parsePath('reduce', '{output}', MERGE_SHAPE)],
    returnTo: { shape: MERGE_SHAPE, parts: [folder] },
    isAside: !hasCommon,
  };
  const work: ExecutionSpec['work'] = combiner
    ? { kind: 'function', code: code?.id ?? null, isTable: false, isDual: combiner.runner === 'python', ...combiner }
    : { kind: 'command', template: parseMergeCommand(command), checkpoints };
  return {
    spec: {
      ...spec,
      ...policy,
      startDelayMs: 0,
      command: combiner ? null : command,
      function: combiner ?? null,
      shape: MERGE_SHAPE,
      shuffle: false,
      stream: undefined,
      deadline: undefined,
      reduce: undefined,
    },
    execution: {
      ...execution,
      work,
      ownWorkdir: undefined,
      stream: undefined,
      staging,
      container,
      timeoutMs: null,
      discardsFiles: true,
      eagerOutput: false,
    },
  };
}
