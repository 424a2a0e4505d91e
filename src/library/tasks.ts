/** The ways in which a script can name what to run, each turned into a command or a bundled function. */

import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type FunctionRequest, type PreparedFunction, prepareFunction } from '../code/function-source.ts';
import { readInlineSource } from '../code/inline-function.ts';
import { findMovedOrdinal } from '../code/moved-task.ts';
import type { ImportContext } from '../code/python.ts';
import { usageError } from '../model/errors.ts';
import type { FunctionSpec } from '../model/run.ts';
import type { ParsedRequest } from '../options/request.ts';
import { readIfExists } from '../system/files.ts';

/** A task's ordinal is its place among its module's definitions. A runner finds it so, and it need not be exported. */
const ORDINAL = Symbol.for('drover.ordinal');
const IMPORTED = Symbol.for('drover.imported');

/** This records a module as the script imported it. */
interface Imported {
  source: string | undefined;
  /** The module has defined this many tasks. */
  count: number;
  /** These ordinals find the same tasks in the latest version of the module's code. */
  latest?: { code: string | undefined; ordinals: Map<number, number> };
}

const imported = new Map<string, Imported>();

function resolveModule(module: unknown): string {
  if (module instanceof URL || (typeof module === 'string' && module.startsWith('file:'))) return fileURLToPath(module);
  if (typeof module === 'string') return resolve(module);
  throw usageError("a task's module must be a path or a file URL", 'Give import.meta.url, or in CommonJS __filename.');
}

export function registerTask(module: string | URL, definition: { run: unknown }): object {
  if (typeof definition?.run !== 'function')
    throw usageError(
      'defineTask needs a module and a definition with a run function',
      'Write defineTask(import.meta.url, { run(input) { … } }).',
    );
  const own = imported.get(String(module)) ?? { source: readIfExists(resolveModule(module)), count: 0 };
  imported.set(String(module), own);
  return { ...definition, module: resolveModule(module), [ORDINAL]: own.count++, [IMPORTED]: own };
}

/** Prepares a task of `defineTask`, which may have moved within its module since the script imported that. */
async function prepareDefined(
  request: FunctionRequest & { file: string },
  place: ImportContext,
  own: Imported,
  ordinal: number,
): Promise<PreparedFunction> {
  const { file } = request;
  const prepared = await prepareFunction(request, place);
  const code = prepared.code?.id;
  if (!own.latest || own.latest.code !== code) own.latest = { code, ordinals: new Map() };
  const { latest } = own;
  if (!latest.ordinals.has(ordinal)) {
    const [then = '', now = ''] = [own.source, readIfExists(file)];
    // The source that is compared must be the one that was bundled.
    if ((await prepareFunction(request, place)).code?.id !== code) return prepareDefined(request, place, own, ordinal);
    const moved = then === now ? ordinal : await findMovedOrdinal(file, [then, now], ordinal, own.count);
    if (moved === undefined) {
      throw usageError(
        `${file} has been edited since this script imported it, and the task cannot be found in it`,
        'Restart the script. A task is followed through edits by the variable that it is assigned to.',
      );
    }
    latest.ordinals.set(ordinal, moved);
  }
  prepared.spec.member = latest.ordinals.get(ordinal) ?? ordinal;
  return prepared;
}

/** The runner must be known before the task has been prepared, since a call's input is encoded at once. */
export function predictRunner(task: unknown): FunctionSpec['runner'] {
  const { command, runner, module }: Record<string, unknown> = Object(task);
  if (typeof task === 'function') return 'node';
  if (typeof command === 'string' || typeof runner === 'string') return 'other';
  return module !== undefined && /\.[cm]?[jt]sx?$/.test(resolveModule(module)) ? 'node' : 'python';
}

/** Puts what `task` says to run into the request. `stack` is that of the script's call, until the first await. */
export async function prepareTask(
  task: unknown,
  request: ParsedRequest,
  setupArgs: string,
  stack: () => string | undefined,
): Promise<void> {
  const { python = null, cacheSize: cacheBytes = null, workdir, env = {} } = request.options;
  const place = { folder: request.folder, workdir: workdir?.shared ?? request.folder, env };
  const wanted = { file: null, member: null, program: null, setupArgs, cacheBytes };
  const field = (name: PropertyKey): unknown =>
    typeof task === 'object' && task !== null ? Reflect.get(task, name) : undefined;
  const [command, runner, member] = [field('command'), field('runner'), field(ORDINAL) ?? field('export')];
  if (typeof command === 'string') {
    request.command = command;
    return;
  }
  if (typeof task === 'function') {
    const { hash, code } = await readInlineSource(task, stack);
    request.function = { spec: { runner: 'node', hash, ...wanted }, code };
  } else if (typeof runner === 'string') {
    request.function = await prepareFunction({ ...wanted, program: runner }, place);
  } else if (field('module') !== undefined) {
    const named = typeof member === 'string' || typeof member === 'number' ? member : null;
    const inFile = { ...wanted, file: resolveModule(field('module')), member: named, program: python };
    const own: Imported | undefined = Reflect.get(Object(task), IMPORTED);
    request.function = await (own && typeof named === 'number'
      ? prepareDefined(inFile, place, own, named)
      : prepareFunction(inFile, place));
  } else {
    throw usageError(
      'the first argument is not a task',
      Array.isArray(command)
        ? "Write shell('…'), with parentheses."
        : 'Give a function, or what defineTask or shell returns, or { module, export }.',
    );
  }
}
