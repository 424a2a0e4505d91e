/** The ways in which a script can name what to run, each turned into a run's description. */
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { prepareFunction } from '../client/code.ts';
import { DEFAULT_LIMITS, DEFAULT_OUTPUT } from '../client/spec.ts';
import { prepareStaging } from '../client/staging.ts';
import { usageError } from '../model/errors.ts';
import type { Code, RunSpec } from '../model/run.ts';
import { jsonOfValue } from '../model/value.ts';
import { inlineSource } from './inline.ts';
import type { Settings } from './options.ts';

/** Which of its module's definitions a task is. A runner finds it by that, so it need not be exported. */
const ORDINAL = Symbol.for('drover.ordinal');
const definedIn = new Map<string, number>();

export interface Plan {
  spec: RunSpec;
  code: Code | null;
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
  const ordinal = definedIn.get(String(module)) ?? 0;
  definedIn.set(String(module), ordinal + 1);
  return { ...definition, module: pathOf(module), [ORDINAL]: ordinal };
}

/** Only JavaScript runners can read more than JSON. */
export function converterFor({ function: call }: Pick<RunSpec, 'function'>): (encoded: string) => string {
  return call?.runner === 'node' ? (encoded) => encoded : jsonOfValue;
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
    staging: null,
    container: settings.container,
    env,
    output: DEFAULT_OUTPUT,
    worker,
    // Last, since V8 is slow to add fields to a leading spread, and every `call` comes this way.
    ...DEFAULT_LIMITS,
    ...limits,
  };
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
    ({ spec: spec.function, code } = await prepareFunction({ ...request, program: runner }));
  } else if (field('module') !== undefined) {
    const named = typeof member === 'string' || typeof member === 'number' ? member : null;
    ({ spec: spec.function, code } = await prepareFunction({
      ...request,
      file: pathOf(field('module')),
      member: named,
      program: python,
    }));
  } else {
    throw usageError(
      'the first argument is not a task',
      Array.isArray(command)
        ? "Write shell('…'), with parentheses."
        : 'Give a function, or what defineTask or shell returns, or { module, export }.',
    );
  }
  if (spec.function) spec.function.setupArgs = converterFor(spec)(settings.setupArgs);
  // Last, since after any await `stack` no longer has the caller of an inline function.
  spec.staging = await prepareStaging(settings.staging, process.cwd(), workdir);
  return { spec, code };
}
