/** Finds the function in a bundle, and sets it up. */
import { pathToFileURL } from 'node:url';
import { DEFINITIONS, type LoadRequest } from '../model/runner.ts';

export interface Loaded {
  run(input: unknown, context: object): unknown;
  state: unknown;
}

const definitionsByPath = new Map<string, unknown[]>();

function memberOf(holder: unknown, name: string): unknown {
  return (typeof holder === 'object' && holder !== null) || typeof holder === 'function'
    ? Reflect.get(holder, name)
    : undefined;
}

export async function load({ path, file, member }: LoadRequest, args: unknown): Promise<Loaded> {
  const defined: unknown[] = [];
  Reflect.set(globalThis, Symbol.for(DEFINITIONS), defined);
  const namespace: object = await import(pathToFileURL(path).href);
  const definitions =
    definitionsByPath.get(path) ?? defined.filter((definition) => memberOf(definition, 'module') === file);
  definitionsByPath.set(path, definitions);

  // What a CommonJS module exports is its default.
  const exported = (name: string): unknown =>
    memberOf(memberOf(namespace, 'default'), name) ?? memberOf(namespace, name);
  const isTask = (value: unknown): boolean =>
    typeof value === 'function' || typeof memberOf(value, 'run') === 'function';
  const names = [...Object.keys(namespace), ...Object.keys(memberOf(namespace, 'default') ?? {})].filter(
    (name) =>
      !['setup', 'default'].includes(name) &&
      !(name === 'run' && isTask(exported('default'))) &&
      isTask(exported(name)),
  );
  const fallback = isTask(exported('default')) || names.length !== 1 ? 'default' : (names[0] ?? '');
  const found = typeof member === 'number' ? definitions[member % definitions.length] : exported(member ?? fallback);
  const run = typeof found === 'function' ? found : memberOf(found, 'run');
  if (typeof run !== 'function') {
    const what =
      typeof member === 'number'
        ? 'calls defineTask only inside a function'
        : `exports no function named ${member ?? 'default'}`;
    throw new Error(`${file} ${what}${names.length > 0 ? `; it exports ${names.join(', ')}` : ''}`);
  }
  const setup = typeof found === 'function' ? exported('setup') : memberOf(found, 'setup');
  const state: unknown = typeof setup === 'function' && setup !== found ? await setup.call(found, args) : undefined;
  return { run: run.bind(found), state };
}
