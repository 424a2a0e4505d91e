/** Bundles a JavaScript or TypeScript module with its imports, so that a worker needs nothing but the one text. */
import { existsSync, readdirSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { isBuiltin } from 'node:module';
import { dirname, extname, join, resolve, sep } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { BuildOptions, Loader, Plugin } from 'esbuild';
import { DroverError, errorMessage } from '../model/errors.ts';
import type { FunctionCode } from '../model/run.ts';
import { DEFINITIONS } from '../model/runner.ts';
import { readIfExists, unlessMissing } from '../system/files.ts';
import { descriptorHeadroom } from '../system/limits.ts';

export interface Bundle {
  text: string;
  /** The function's hash is taken of this text, which lacks the source map, since that changes with every comment. */
  hashedText: string;
  /** These files of the user's own went into the bundle. */
  sources: string[];
  /** These files of installed packages went into the bundle. */
  packageSources?: string[];
  beside?: FunctionCode['beside'];
  /** The entry is the file of a module that was given by its name. */
  entry?: string;
}

/** Inside a runner, this module stands in for the package `drover`. */
const RUNNER_SHIM = `
import { fileURLToPath } from 'node:url';
export function defineTask(module, definition) {
  const task = { ...definition, module: /^file:/.test(module) ? fileURLToPath(module) : module };
  globalThis[Symbol.for('${DEFINITIONS}')].push(task);
  return task;
}
export function openPool() {
  throw new Error('a worker has imported the module that opens the pool; put defineTask in a module of its own');
}
export const shell = (command) => ({ command });
export class TaskError extends Error {}
export class DroverError extends Error {}`;

/** The worker looks for a package that cannot be bundled beside the importing file, and then in its working folder. */
const buildWorkerImport = (name: string, importer: string): string => `
const { createRequire } = require('node:module');
const [name, from] = ${JSON.stringify([name, importer])};
const finder = [from, process.cwd() + '/'].map(createRequire).find((find) => {
  try { return find.resolve(name); } catch { return false; }
});
if (!finder) throw new Error('the package "' + name + '" is not installed on ' + require('node:os').hostname() + '; ' + from + ' imports it');
module.exports = finder(name);`;

const LOADERS: Record<string, Loader> = { '.ts': 'ts', '.mts': 'ts', '.cts': 'ts', '.tsx': 'tsx', '.jsx': 'jsx' };
export const chooseLoader = (file: string): Loader => LOADERS[extname(file)] ?? 'js';
const USES_OWN_PATH = /import\.meta|__dirname|__filename|require\.resolve/;
const PLATFORM_PACKAGE = /(?:linux|darwin)-(?:x64|arm64)/;

function isNative(file: string): boolean {
  const [root] = /^.*\/node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? [];
  if (file.endsWith('.node') || root === undefined) return file.endsWith('.node');
  const manifest = JSON.parse(readIfExists(join(root, 'package.json')) ?? '{}');
  const hasAddon = (folder: string): boolean =>
    unlessMissing(() => readdirSync(join(root, folder)))?.some((name) => name.endsWith('.node')) ?? false;
  return (
    ['gypfile', 'napi', 'neon', 'binary'].some((key) => key in manifest) ||
    Object.keys(manifest.optionalDependencies ?? {}).some((name) => PLATFORM_PACKAGE.test(name)) ||
    ['binding.gyp', 'prebuilds'].some((name) => existsSync(join(root, name))) ||
    ['.', 'build/Release'].some(hasAddon)
  );
}

const plugin: Plugin = {
  name: 'drover',
  setup(build) {
    build.onResolve({ filter: /^drover$/ }, () => ({ path: 'drover', namespace: 'shim' }));
    build.onResolve({ filter: /^[^./]|\.node$/ }, async ({ path, importer, kind, resolveDir, pluginData }) => {
      if (pluginData || isBuiltin(path) || kind === 'entry-point') return undefined;
      const found = await build.resolve(path, { importer, kind, resolveDir, pluginData: true });
      if (found.errors.length === 0 && !isNative(found.path)) return undefined;
      const from = existsSync(importer) ? importer : join(resolveDir, 'inline');
      return { path, namespace: 'worker', suffix: `?${resolveDir}`, pluginData: from };
    });
    build.onLoad({ filter: /./, namespace: 'shim' }, () => ({ contents: RUNNER_SHIM }));
    build.onLoad({ filter: /./, namespace: 'worker' }, ({ path, pluginData }) => ({
      contents: buildWorkerImport(path, String(pluginData)),
    }));
    build.onLoad({ filter: /\.[cm]?[jt]sx?$/, namespace: 'file' }, async ({ path }) => {
      if (path.startsWith(import.meta.dirname + sep)) return { contents: RUNNER_SHIM };
      const source = await readFile(path, 'utf8');
      if (!USES_OWN_PATH.test(source)) return undefined;
      // The definitions go on the first line, so that no line's number changes.
      const place = { url: pathToFileURL(path).href, filename: path, dirname: dirname(path) };
      const start = `const __drover_meta = ${JSON.stringify(place)}, __drover_resolve = (name) => __drover_require(${JSON.stringify(path)}).resolve(name);`;
      return { contents: start + source.replace(/^\uFEFF?(?:#!.*)?/, ''), loader: chooseLoader(path) };
    });
  },
};

/** Starting esbuild takes this many descriptors. With fewer, it throws errors that cannot be caught. */
const ESBUILD_DESCRIPTORS = 8;

export async function bundleJavaScript(
  entry: Pick<BuildOptions, 'entryPoints' | 'stdin'>,
  what: string,
): Promise<Bundle> {
  const { left, limitName } = descriptorHeadroom();
  if (left < ESBUILD_DESCRIPTORS) throw new DroverError('SETUP', `${limitName} leaves too few to build ${what}`);
  const { build, formatMessages } = await import('esbuild');
  const banner =
    "import { createRequire as __drover_require } from 'node:module'; const require = __drover_require(process.cwd() + '/');";
  try {
    const { outputFiles, metafile } = await build({
      ...entry,
      bundle: true,
      write: false,
      metafile: true,
      format: 'esm',
      platform: 'node',
      target: 'node20',
      // With both at the root, the source map names files by their whole paths.
      absWorkingDir: sep,
      outfile: `${sep}bundle.mjs`,
      sourcemap: 'inline',
      sourceRoot: sep,
      sourcesContent: false,
      // A task that is defined but not exported must stay.
      treeShaking: false,
      logLevel: 'silent',
      banner: { js: banner },
      define: {
        'import.meta': '__drover_meta',
        __filename: '__drover_meta.filename',
        __dirname: '__drover_meta.dirname',
        'require.resolve': '__drover_resolve',
      },
      plugins: [plugin],
    });
    const text = outputFiles[0]?.text ?? '';
    const sources = Object.keys(metafile.inputs).flatMap((path) => (/^(?:shim|worker):/.test(path) ? [] : sep + path));
    return {
      text,
      hashedText: text.slice(0, text.lastIndexOf('//# sourceMappingURL')),
      sources: sources.filter((path) => !path.includes('/node_modules/')),
      packageSources: sources.filter((path) => path.includes('/node_modules/')),
    };
  } catch (error) {
    const errors =
      error instanceof Error && 'errors' in error && Array.isArray(error.errors) ? error.errors.slice(0, 3) : [];
    // esbuild's paths are relative to the root.
    for (const { location } of errors) if (location) location.file = resolve(sep, location.file);
    const detail = (await formatMessages(errors, { kind: 'error' })).join('') || errorMessage(error);
    throw new DroverError('USAGE', `cannot build ${what}`, { detail });
  }
}
