/** Gathers a Python function's own modules, which src/runners/find_imports.py finds with Python's parser. */
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { delimiter, join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { printable, textFromBytes } from '../model/bytes.ts';
import { DroverError, errorMessage, isShortage, usageError } from '../model/errors.ts';
import type { FunctionCode, FunctionSpec, RunSpec } from '../model/run.ts';
import { findProgram } from '../system/files.ts';
import { spawnDetached } from '../system/spawn.ts';
import type { Bundle } from './bundle.ts';

/** These fields of a run say where its Python modules are looked for. */
export type ImportContext = Pick<RunSpec, 'folder' | 'workdir' | 'env'>;

/** The function is named by either `file` or `module`. */
interface ModuleSearch extends Omit<ImportContext, 'env'> {
  file: string | null;
  module: string | null;
  pythonPath: string[];
}

/** `source` is base64. */
interface Module {
  name: string;
  file: string;
  source: string;
}

/** A client may bring the modules of a function itself. */
export interface SuppliedCode {
  entry: string;
  member: string;
  modules: Module[];
}

type Manifest = Pick<FoundImports, 'entry' | 'first' | 'last'> & { modules: Module[] };

interface FoundImports {
  /** The function's module is imported by this name. */
  entry: string;
  /** The file is null if there is no module of that name. */
  file: string | null;
  /** A module that is not imported is sent only because its package is. */
  modules: (Module & { isImported: boolean })[];
  /** These files would be imported if they existed. */
  absent: string[];
  /** These folders go before and after the rest of `sys.path`. */
  first: string[];
  last: string[];
}

export function buildModuleSearch(
  file: string | null,
  module: string | null,
  { folder, workdir, env }: ImportContext,
): ModuleSearch {
  const entries = (env.PYTHONPATH ?? process.env.PYTHONPATH ?? '').split(delimiter);
  const pythonPath = entries.join('') === '' ? [] : entries.map((entry) => resolve(workdir, entry));
  return { file, module, folder, workdir, pythonPath };
}

/** The workers' interpreter may exist only on the workers. */
function findLocalPython(program: string): string {
  const found = [program, 'python3'].map((name) => findProgram(name, process.env.PATH, process.cwd())).find(Boolean);
  if (found) return found;
  throw usageError(
    `there is no ${printable(program, 200)} on this host, where Python is needed to find the function's imports`,
    'Put a python3 on the PATH. It needs none of the packages that the function imports.',
  );
}

async function findImports(program: string, search: ModuleSearch): Promise<FoundImports> {
  const python = findLocalPython(program);
  // A module on the user's path must not take the place of one that the finder itself imports.
  const child = spawnDetached([python, '-B', join(import.meta.dirname, 'python', 'find_imports.py')], {
    env: { ...process.env, PYTHONPATH: undefined, PYTHONSAFEPATH: undefined },
  });
  child.stdin.end(JSON.stringify(search));
  try {
    const closing = once(child, 'close');
    const [[status], stdout, stderr] = await Promise.all([closing, text(child.stdout), text(child.stderr)]);
    if (status !== 0) throw new Error(stderr);
    // A wrapper around the interpreter may have printed first.
    return JSON.parse(stdout.trimEnd().split('\n').at(-1) ?? '');
  } catch (error) {
    const code = isShortage(error) ? 'SETUP' : 'USAGE';
    throw new DroverError(code, `${python} could not find the function's imports`, { detail: errorMessage(error) });
  }
}

/** The text is the manifest that src/runners/drover_modules.py reads. */
function buildManifest({ modules, ...rest }: Manifest): Pick<FunctionCode, 'text' | 'beside'> {
  const sent = modules.map((module) => {
    const ending = module.file.endsWith('/__init__.py') ? '/__init__.py' : '.py';
    return { ...module, copy: module.name.replaceAll('.', '/') + ending };
  });
  const places = Object.fromEntries(sent.map((module) => [module.name, [module.file, module.copy]]));
  return {
    text: JSON.stringify({ ...rest, modules: places }),
    beside: Object.fromEntries(sent.map(({ copy, source }) => [copy, source])),
  };
}

export function prepareSuppliedFunction(
  { entry, member, modules }: SuppliedCode,
  settings: Pick<FunctionSpec, 'program' | 'setupArgs' | 'cacheBytes'>,
): { spec: FunctionSpec; code: FunctionCode } {
  const manifest = buildManifest({ entry, first: [], last: [], modules });
  const id = createHash('sha256').update(JSON.stringify(manifest)).digest('hex').slice(0, 32);
  const spec = { ...settings, runner: 'python', file: entry, member, hash: '', isSupplied: true } as const;
  return { spec, code: { id, ...manifest } };
}

export async function bundlePython(program: string, search: ModuleSearch): Promise<Bundle> {
  const { entry, file, modules, absent, first, last } = await findImports(program, search);
  if (file === null) {
    throw usageError(
      `there is no file or Python module named ${printable(entry, 200)}`,
      'A module is looked for in this folder, on PYTHONPATH and among the installed packages.',
    );
  }
  const imported = modules.filter(({ isImported }) => isImported);
  return {
    entry: file,
    ...buildManifest({ entry, first, last, modules }),
    hashedText: JSON.stringify(imported.map(({ source }) => textFromBytes(Buffer.from(source, 'base64')))),
    sources: [...imported.map((module) => module.file), ...absent],
    packageSources: modules.filter(({ isImported }) => !isImported).map((module) => module.file),
  };
}
