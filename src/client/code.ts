/** From the name of a function to the code that workers are sent. It is read afresh whenever a file has changed. */
import { createHash } from 'node:crypto';
import { existsSync, readFileSync, realpathSync, statSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { printable } from '../model/bytes.ts';
import { messageOf, usageError } from '../model/errors.ts';
import type { Code, FunctionSpec } from '../model/run.ts';
import { MIB } from '../model/units.ts';
import { MAX_VALUE_BYTES } from '../model/value.ts';
import { namesIn } from '../system/files.ts';
import { type Bundle, bundle } from './bundle.ts';

export interface FunctionRequest extends Pick<FunctionSpec, 'file' | 'member' | 'setupArgs' | 'cacheBytes'> {
  /** Python's interpreter or, with no file, the runner's command. */
  program: string | null;
}

export interface Prepared {
  spec: FunctionSpec;
  code: Code | null;
}

export interface Source {
  code: Code;
  hash: string;
}

export function digest(...texts: string[]): string {
  return createHash('sha256').update(JSON.stringify(texts)).digest('hex').slice(0, 32);
}

interface Stamped extends Source {
  stamps: [file: string, stamp: string][];
}

const built = new Map<string, Promise<Stamped>>();

/** A file that has changed since `trustedBeforeMs` gets a stamp that never matches. */
function stampOf(file: string, trustedBeforeMs = Infinity): string {
  const stats = statSync(file, { throwIfNoEntry: false });
  return stats && stats.ctimeMs >= trustedBeforeMs && stats.ctimeMs <= Date.now()
    ? ''
    : `${stats?.ctimeMs} ${stats?.size}`;
}

export async function prepareFunction(request: FunctionRequest): Promise<Prepared> {
  if (request.file === null) return { spec: { ...request, runner: 'other', hash: '' }, code: null };
  const file = realFile(request.file);
  const runner = file.endsWith('.py') ? 'python' : 'node';
  const { code, hash } = await sourceOf(file, () =>
    runner === 'python' ? Promise.resolve(readPython(file)) : bundle({ entryPoints: [file] }, file),
  );
  const program = runner === 'python' ? (request.program ?? 'python3') : null;
  return { spec: { ...request, file, runner, program, hash }, code };
}

function realFile(file: string): string {
  if (!/\.(?:py|[cm]?[jt]sx?)$/.test(file)) {
    throw usageError(
      `${printable(file, 200)} is not a TypeScript, JavaScript or Python file`,
      'For another language, use a runner.',
    );
  }
  try {
    return realpathSync.native(file);
  } catch (error) {
    throw usageError(`cannot read ${printable(file, 200)}: ${messageOf(error)}`, 'Check the path.');
  }
}

/** What `read` gave last time for this key, unless one of the files that went into it has changed. */
export async function sourceOf(key: string, read: () => Promise<Bundle>): Promise<Source> {
  const earlier = built.get(key);
  const known = await earlier?.catch(() => undefined);
  if (known?.stamps.every(([source, stamp]) => stampOf(source) === stamp)) return known;
  const latest = built.get(key);
  const fresh = latest && latest !== earlier ? latest : build(key, read);
  built.set(key, fresh);
  return fresh;
}

async function build(key: string, read: () => Promise<Bundle>): Promise<Stamped> {
  const startedAtMs = Date.now();
  const { text, essence, sources, beside } = await read();
  if (text.length > MAX_VALUE_BYTES)
    throw usageError(`with its imports, the function is over the limit of ${MAX_VALUE_BYTES / MIB} MiB`);
  const hash = digest(essence);
  return {
    code: { id: digest(key, text, hash), text, beside },
    hash,
    stamps: sources.map((source) => [source, stampOf(source, startedAtMs)]),
  };
}

/** The file, and the modules beside it that it imports. */
function readPython(file: string): Bundle {
  const texts = new Map([[file, readFileSync(file, 'utf8')]]);
  const add = (path: string): void => {
    if (path.endsWith('.py') && existsSync(path) && !texts.has(path)) texts.set(path, readFileSync(path, 'utf8'));
  };
  const addPackage = (folder: string): void => {
    for (const name of namesIn(folder)) {
      add(join(folder, name));
      if (existsSync(join(folder, name, '__init__.py'))) addPackage(join(folder, name));
    }
  };
  for (const text of texts.values()) {
    for (const [, from, names] of text.matchAll(/^\s*(?:from\s+(\w+)[\w.]*\s+import\b|import\s+([\w., ]+))/gm)) {
      for (const name of (from ?? names ?? '').split(',').map((part) => /\w+/.exec(part)?.[0] ?? '.py')) {
        add(join(dirname(file), `${name}.py`));
        addPackage(join(dirname(file), name));
      }
    }
  }
  const beside = Object.fromEntries([...texts].map(([path, text]) => [relative(dirname(file), path), text]));
  return {
    beside,
    text: texts.get(file) ?? '',
    essence: JSON.stringify([...texts.values()]),
    sources: [...texts.keys()],
  };
}
