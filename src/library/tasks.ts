/** The ways in which a script can name what to run, each turned into a run's description. */
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { environmentOf, type Order } from '../client/order.ts';
import { newOrdinal } from '../code/definitions.ts';
import { type FunctionRequest, type Prepared, prepareFunction } from '../code/function-source.ts';
import { inlineSource } from '../code/inline-function.ts';
import { errorMessage, usageError } from '../model/errors.ts';
import type { Code, FunctionSpec, RunSpec } from '../model/run.ts';
import { jsonForProgram, unsendable } from '../model/value.ts';
import { DEFAULT_LIMITS, DEFAULT_OUTPUT } from '../server/spec.ts';
import { prepareStaging } from '../staging/spec.ts';
import { readIfExists } from '../system/files.ts';
import type { Settings } from './options.ts';

/** Which of its module's definitions a task is. A runner finds it by that, so it need not be exported. */
const ORDINAL = Symbol.for('drover.ordinal');
const IMPORTED = Symbol.for('drover.imported');

/** A module as the script imported it. */
interface Imported {
  source: string | undefined;
  /** How many tasks it has defined. */
  count: number;
  /** Where those tasks are in the latest version of its code. */
  latest?: { code: string | undefined; ordinals: Map<number, number> };
}

const imported = new Map<string, Imported>();

export interface Plan {
  spec: RunSpec;
  code: Code | null;
  /** The values that the variables to be passed on had when the script asked. */
  environment: Order['environment'];
}

function pathOf(module: unknown): string {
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
  const own = imported.get(String(module)) ?? { source: readIfExists(pathOf(module)), count: 0 };
  imported.set(String(module), own);
  return { ...definition, module: pathOf(module), [ORDINAL]: own.count++, [IMPORTED]: own };
}

/** Prepares a task of `defineTask`, which may have moved within its module since the script imported that. */
async function prepareDefined(
  request: FunctionRequest & { file: string },
  spec: RunSpec,
  own: Imported,
  ordinal: number,
): Promise<Prepared> {
  const { file } = request;
  const prepared = await prepareFunction(request, spec);
  const code = prepared.code?.id;
  const latest = own.latest && own.latest.code === code ? own.latest : (own.latest = { code, ordinals: new Map() });
  if (!latest.ordinals.has(ordinal)) {
    const [then = '', now = ''] = [own.source, readIfExists(file)];
    // The source that is compared must be the one that was bundled.
    if ((await prepareFunction(request, spec)).code?.id !== code) return prepareDefined(request, spec, own, ordinal);
    const moved = then === now ? ordinal : await newOrdinal(file, [then, now], ordinal, own.count);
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

/** Only JavaScript runners can read more than JSON. */
export function converterFor({ function: call }: Pick<RunSpec, 'function'>): (encoded: string) => string {
  if (call?.runner === 'node') return (encoded) => encoded;
  return (encoded) => {
    try {
      return jsonForProgram(encoded, call?.runner === 'python');
    } catch (error) {
      return unsendable(errorMessage(error));
    }
  };
}

function setupArgsFor({ runner }: FunctionSpec, encoded: string): string {
  try {
    return runner === 'node' ? encoded : jsonForProgram(encoded, runner === 'python');
  } catch (error) {
    throw usageError(`setupArgs cannot be sent: ${errorMessage(error)}`);
  }
}

export async function planOf(task: unknown, settings: Settings, stack: () => string | undefined): Promise<Plan> {
  const { limits, env, workdir, worker, python, cacheBytes } = settings;
  const shape = { grouped: false, json: true, columns: [], width: null };
  const spec: RunSpec = {
    command: null,
    function: null,
    shape,
    key: null,
    shuffle: false,
    folder: process.cwd(),
    workdir,
    ownWorkdir: settings.ownWorkdir,
    staging: null,
    container: settings.container,
    env,
    output: DEFAULT_OUTPUT,
    worker,
    // Last, since V8 is slow to add fields to a leading spread, and every `call` comes this way.
    ...DEFAULT_LIMITS,
    ...limits,
  };
  const environment = environmentOf(spec);
  const request = { file: null, member: null, program: null, setupArgs: 'null', cacheBytes };
  const field = (name: PropertyKey): unknown =>
    typeof task === 'object' && task !== null ? Reflect.get(task, name) : undefined;
  const [command, runner, member] = [field('command'), field('runner'), field(ORDINAL) ?? field('export')];
  let code: Code | null = null;
  if (typeof command === 'string') {
    spec.command = command;
  } else if (typeof task === 'function') {
    const source = await inlineSource(task, stack);
    spec.function = { runner: 'node', hash: source.hash, ...request };
    code = source.code;
  } else if (typeof runner === 'string') {
    ({ spec: spec.function, code } = await prepareFunction({ ...request, program: runner }, spec));
  } else if (field('module') !== undefined) {
    const named = typeof member === 'string' || typeof member === 'number' ? member : null;
    const wanted = { ...request, file: pathOf(field('module')), member: named, program: python };
    const own: Imported | undefined = Reflect.get(Object(task), IMPORTED);
    ({ spec: spec.function, code } = await (own && typeof named === 'number'
      ? prepareDefined(wanted, spec, own, named)
      : prepareFunction(wanted, spec)));
  } else {
    throw usageError(
      'the first argument is not a task',
      Array.isArray(command)
        ? "Write shell('…'), with parentheses."
        : 'Give a function, or what defineTask or shell returns, or { module, export }.',
    );
  }
  if (spec.function) spec.function.setupArgs = setupArgsFor(spec.function, settings.setupArgs);
  // Last, since after any await `stack` no longer has the caller of an inline function.
  spec.staging = await prepareStaging(settings.staging, process.cwd(), workdir);
  return { spec, code, environment };
}
