/** Finds the function in a bundle, and sets it up. */
import { pathToFileURL } from 'node:url';
import { DEFINITIONS, type LoadRequest } from '../model/runner.ts';

export interface Loaded {
  run(input: unknown, context: object): unknown;
  state: unknown;
}

const failedImports = new Map<string, number>();
const definitionsByPath = new Map<string, unknown[]>();

function memberOf(holder: unknown, name: string): unknown {
  return (typeof holder === 'object' && holder !== null) || typeof holder === 'function'
    ? Reflect.get(holder, name)
    : undefined;
}

export async function load({ path, file, member }: LoadRequest, args: unknown): Promise<Loaded> {
  const defined: unknown[] = [];
  Reflect.set(globalThis, Symbol.for(DEFINITIONS), defined);
  const tries = failedImports.get(path) ?? 0;
  // Node remembers that an import failed, although what it lacked may be there by now.
  failedImports.set(path, tries + 1);
  const namespace: object = await import(`${pathToFileURL(path).href}?${tries}`);
  failedImports.set(path, tries);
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
  const found = typeof member === 'number' ? definitions[member] : exported(member ?? fallback);
  const run = typeof found === 'function' ? found : memberOf(found, 'run');
  if (typeof run !== 'function') {
    const what =
      typeof member === 'number'
        ? 'must call defineTask while it is being imported, and not later'
        : `exports no function named ${member ?? 'default'}`;
    throw new Error(`${file} ${what}${names.length > 0 ? `; it exports ${names.join(', ')}` : ''}`);
  }
  const setup = typeof found === 'function' ? exported('setup') : memberOf(found, 'setup');
  const state: unknown = typeof setup === 'function' && setup !== found ? await setup.call(found, args) : undefined;
  return { run: run.bind(found), state };
}
