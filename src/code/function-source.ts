/** Turns a function's name into the code that workers are sent, which is built again whenever a file has changed. */
import { createHash } from 'node:crypto';
import { realpathSync, statSync } from 'node:fs';
import { relative } from 'node:path';
import { printable } from '../model/bytes.ts';
import { errorMessage, usageError } from '../model/errors.ts';
import type { FunctionCode, FunctionSpec } from '../model/run.ts';
import { MIB } from '../model/units.ts';
import { MAX_VALUE_BYTES } from '../model/value.ts';
import { nowMs } from '../system/clock.ts';
import { unlessMissing } from '../system/files.ts';
import { type Bundle, bundleJavaScript } from './bundle.ts';
import { buildModuleSearch, bundlePython, type ImportContext } from './python.ts';

export interface FunctionRequest extends Pick<FunctionSpec, 'file' | 'module' | 'member' | 'setupArgs' | 'cacheBytes'> {
  /** The program is Python's interpreter or, with no file, the runner's command. */
  program: string | null;
}

export interface PreparedFunction {
  spec: FunctionSpec;
  code: FunctionCode | null;
}

export interface FunctionSource {
  code: FunctionCode;
  hash: string;
  entry?: string;
}

export function digest(...texts: string[]): string {
  return createHash('sha256').update(JSON.stringify(texts)).digest('hex').slice(0, 32);
}

type Stamp = [file: string, stamp: string];

interface CachedSource extends FunctionSource {
  stamps: Stamp[];
  packageStamps: Stamp[];
  packagesDueAtMs: number;
}

/** Packages may have thousands of files, and every `pool.call` comes here. They take at most this share of its time. */
const PACKAGE_CHECK_SHARE = 0.05;

const cache = new Map<string, Promise<CachedSource>>();

/** A file that has changed since `trustedBeforeMs` gets a stamp that never matches. */
function readStamp(file: string, trustedBeforeMs = Infinity): string {
  const stats = statSync(file, { throwIfNoEntry: false });
  const isUnsettled = stats && stats.ctimeMs >= trustedBeforeMs && stats.ctimeMs <= Date.now();
  return isUnsettled ? '' : `${stats?.ctimeMs} ${stats?.size}`;
}

export async function prepareFunction(request: FunctionRequest, context: ImportContext): Promise<PreparedFunction> {
  if (request.file === null) return { spec: { ...request, runner: 'other', hash: '' }, code: null };
  const module = request.module ?? parseModuleName(request.file, context.folder);
  const file = module === undefined ? resolveSourceFile(request.file) : null;
  if (file !== null && !file.endsWith('.py')) {
    const { code, hash } = await readSourceCached(file, () => bundleJavaScript({ entryPoints: [file] }, file));
    return { spec: { ...request, file, runner: 'node', program: null, hash }, code };
  }
  const program = request.program ?? 'python3';
  const search = buildModuleSearch(file, module ?? null, context);
  const { code, hash, entry } = await readSourceCached(JSON.stringify([program, search]), () =>
    bundlePython(program, search),
  );
  return { spec: { ...request, file: entry ?? file, module, runner: 'python', program, hash }, code };
}

const SOURCE_FILE = /\.(?:py|[cm]?[jt]sx?)$/;

/** `study.near` is the name of a Python module, unless a file has that name. */
function parseModuleName(path: string, folder: string): string | undefined {
  if (SOURCE_FILE.test(path) || unlessMissing(() => statSync(path))?.isFile()) return undefined;
  const name = relative(folder, path);
  return name.split('.').every((part) => /^[\p{L}_][\p{L}\p{N}_]*$/u.test(part)) ? name : undefined;
}

function resolveSourceFile(file: string): string {
  const shown = printable(file, 200);
  if (!SOURCE_FILE.test(file))
    throw usageError(`${shown} is not a TypeScript, JavaScript or Python file`, 'For another language, use a runner.');
  try {
    return realpathSync.native(file);
  } catch (error) {
    throw usageError(`cannot read ${shown}: ${errorMessage(error)}`, 'Check the path.');
  }
}

function isCurrent(known: CachedSource): boolean {
  const isSame = ([source, stamp]: Stamp): boolean => readStamp(source) === stamp;
  if (!known.stamps.every(isSame)) return false;
  const startedAtMs = nowMs();
  if (known.packageStamps.length === 0 || startedAtMs < known.packagesDueAtMs) return true;
  if (!known.packageStamps.every(isSame)) return false;
  known.packagesDueAtMs = startedAtMs + (nowMs() - startedAtMs) / PACKAGE_CHECK_SHARE;
  return true;
}

/** Returns what `read` gave last time for this key, unless one of the files that went into it has changed. */
export async function readSourceCached(key: string, read: () => Promise<Bundle>): Promise<FunctionSource> {
  const earlier = cache.get(key);
  const known = await earlier?.catch(() => undefined);
  if (known && isCurrent(known)) return known;
  const latest = cache.get(key);
  const fresh = latest && latest !== earlier ? latest : build(key, read);
  cache.set(key, fresh);
  return fresh;
}

async function build(key: string, read: () => Promise<Bundle>): Promise<CachedSource> {
  const startedAtMs = Date.now();
  const { text, hashedText, sources, packageSources = [], beside, entry } = await read();
  if (Object.values(beside ?? {}).reduce((sum, { length }) => sum + length, text.length) > MAX_VALUE_BYTES)
    throw usageError(`with its imports, the function is over the limit of ${MAX_VALUE_BYTES / MIB} MiB`);
  const hash = digest(hashedText);
  const stamp = (source: string): Stamp => [source, readStamp(source, startedAtMs)];
  return {
    code: { id: digest(key, text, hash, JSON.stringify(beside ?? {})), text, beside },
    hash,
    entry,
    stamps: sources.map(stamp),
    packageStamps: packageSources.map(stamp),
    packagesDueAtMs: 0,
  };
}
