/** This module gathers a Python function's own modules, so that they can be sent to workers. */
import { createHash } from 'node:crypto';
import { printable, textFromBytes } from '../model/bytes.ts';
import { usageError } from '../model/errors.ts';
import type { FunctionCode, FunctionSpec, RunSpec } from '../model/run.ts';
import { findProgram } from '../system/files.ts';
import type { Bundle } from './bundle.ts';
import {
  type FoundImports,
  findFunctionImports,
  type Module,
  type ModuleSearch,
  splitPythonPath,
} from './python-finder.ts';

/** These fields of a run say where its Python modules are looked for. */
export type ImportContext = Pick<RunSpec, 'folder' | 'workdir' | 'env'>;

/** A client may bring the modules of a function itself. */
export interface SuppliedCode {
  entry: string;
  member: string;
  modules: Module[];
}

type Manifest = Pick<FoundImports, 'entry' | 'first' | 'last'> & { modules: Module[] };

export function buildModuleSearch(
  file: string | null,
  module: string | null,
  { folder, workdir, env }: ImportContext,
): ModuleSearch {
  const pythonPath = splitPythonPath(env.PYTHONPATH ?? process.env.PYTHONPATH, workdir);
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
  const found = await findFunctionImports(findLocalPython(program), search);
  const { entry, file, modules, compiled, absent, first, last } = found;
  if (file === null) {
    throw usageError(
      `there is no file or Python module named ${printable(entry, 200)}`,
      'A module is looked for in this folder, on PYTHONPATH and among the installed packages.',
    );
  }
  const imported = modules.filter(({ isImported }) => isImported);
  const texts = imported.map(({ source }) => textFromBytes(Buffer.from(source, 'base64')));
  return {
    entry: file,
    ...buildManifest({ entry, first, last, modules }),
    hashedText: JSON.stringify([...texts, ...Object.values(compiled)]),
    sources: [...imported.map((module) => module.file), ...Object.keys(compiled), ...absent],
    packageSources: modules.filter(({ isImported }) => !isImported).map((module) => module.file),
  };
}
