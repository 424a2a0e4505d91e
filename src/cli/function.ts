/** The options by which `drover run` calls a function instead of a command. */
import { resolve } from 'node:path';
import type { Command } from '@commander-js/extra-typings';
import type { RunRequest } from '../client/requests.ts';
import { errorMessage, usageError } from '../model/errors.ts';
import { parseSize } from '../model/units.ts';
import * as values from '../options/values.ts';

/** On one line, as the runner protocol needs it. */
function json(text: string): string {
  try {
    JSON.parse(text);
    return text.replace(/[\r\n]/g, ' ').trim();
  } catch (error) {
    throw usageError(`--setup-args is not JSON: ${errorMessage(error)}`, `Write it like '{"model": "small"}'.`);
  }
}

/** Adds the options. The function that it returns reads them, once they have been parsed. */
export function addFunctionOptions(command: Command): (commandText: string | null) => RunRequest['function'] {
  const typed = command
    .optionsGroup('Functions:')
    .option('--function <FILE[:EXPORT]>', 'call a TypeScript, JavaScript or Python function, kept warm')
    .option('--runner <COMMAND>', 'the same for any program that speaks the runner protocol')
    .option('--setup-args <JSON>', "the argument of the function's setup", json)
    .option('--python <PATH>', 'the interpreter (default python3)', values.programPath)
    .option(
      '--cache-size <SIZE>',
      "the bound on each runner's cache (default 512M)",
      values.valueOf('--cache-size', parseSize),
    );
  return (commandText) => {
    const { function: named, runner, setupArgs, python, cacheSize } = typed.opts();
    const kinds = [commandText ?? undefined, named, runner].filter((given) => given !== undefined);
    if (kinds.length > 1)
      throw usageError(
        'give only one of a command, --function and --runner',
        'Inputs follow :::, or come from stdin or a file.',
      );
    if (named === undefined && runner === undefined) {
      if ((setupArgs ?? python ?? cacheSize) === undefined) return null;
      throw usageError('--setup-args, --python and --cache-size need --function or --runner');
    }
    const [, file, member = null] = /^(.*?)(?::([\p{L}\p{N}_$]+))?$/su.exec(named ?? '') ?? [];
    return {
      file: file ? resolve(file) : null,
      member,
      program: runner ?? python ?? null,
      setupArgs: setupArgs ?? 'null',
      cacheBytes: cacheSize ?? null,
    };
  };
}
