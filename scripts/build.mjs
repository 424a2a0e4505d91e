// Bundles the command, the library, the worker and the page, each into one file. CommonJS starts faster than ESM.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { build } from 'esbuild';
import { noticesOf } from './notices.mjs';
import { manPageOf, readDefinitions } from './reference.mjs';

const common = {
  bundle: true,
  platform: 'node',
  target: 'node20',
  format: 'cjs',
  external: ['libsql', 'esbuild'],
  // A script that is run from its compiled code has only `require`.
  supported: { 'dynamic-import': false },
  define: { 'import.meta.dirname': '__dirname' },
  // Names stay, for stack traces.
  minifyWhitespace: true,
  lineLimit: 200,
  metafile: true,
  logLevel: 'warning',
};
const intoDist = { outdir: 'dist', outExtension: { '.js': '.cjs' } };

// Few runs need these, so each is a file of its own that is read on demand. The worker has to stay one file.
const ON_DEMAND = [
  'ioredis',
  'prom-client',
  'json5',
  'yaml',
  'csv-parse/sync',
  '@xterm/headless',
  '@valibot/to-json-schema',
];
const fileOf = (name) => `packages/${name.replace(/\W+/g, '-')}`;
const onDemand = {
  name: 'on-demand',
  setup: ({ onResolve }) =>
    onResolve({ filter: /^\w/ }, ({ path }) =>
      ON_DEMAND.includes(path) ? { path: `./${fileOf(path)}.cjs`, external: true } : undefined,
    ),
};

rmSync('dist', { recursive: true, force: true });

// The runners travel inside the worker.
const { outputFiles } = await build({ ...common, entryPoints: ['src/runners/node.ts'], supported: {}, write: false });
const python = (name) => readFileSync(`src/runners/${name}`, 'utf8');
const parts = readdirSync('src/runners').filter((name) => /^drover_.*\.py$/.test(name));
const sources = {
  node: { 'drover-runner.cjs': outputFiles[0].text },
  python: { 'drover_runner.py': python('runner.py'), ...Object.fromEntries(parts.map((name) => [name, python(name)])) },
};
for (const name of ['find_imports.py', 'find_script_imports.py', 'drover_modules.py'])
  cpSync(`src/runners/${name}`, `dist/python/${name}`);

const bundles = await Promise.all([
  build({
    bundle: true,
    minify: true,
    target: 'es2022',
    outdir: 'dist',
    entryPoints: ['main.tsx', 'page.css'].map((name) => ({ in: `src/dashboard/page/${name}`, out: 'page' })),
    metafile: true,
    logLevel: 'warning',
  }),
  build({
    ...common,
    ...intoDist,
    entryPoints: { worker: 'src/worker/main.ts' },
    define: { RUNNER_SOURCES: JSON.stringify(sources) },
  }),
  build({
    ...common,
    ...intoDist,
    entryPoints: {
      drover: 'src/start/drover.ts',
      'local-worker': 'src/start/local-worker.ts',
      cli: 'src/cli/main.ts',
      index: 'src/library/index.ts',
    },
    plugins: [onDemand],
  }),
  build({
    ...common,
    ...intoDist,
    entryPoints: ON_DEMAND.map((name) => ({ in: createRequire(import.meta.url).resolve(name), out: fileOf(name) })),
  }),
]);
// Node raises its limit on open files before any of our code runs, so bash starts the command and notes the limit. To
// Node, the second line is a string and a comment. Bash it must be, since dash would drop exported functions.
const launcher = `#!/usr/bin/env bash\n':' //; DROVER_OPEN_FILES=$(ulimit -Sn) exec node "$0" "$@"\n`;
writeFileSync('dist/drover.cjs', launcher + readFileSync('dist/drover.cjs', 'utf8'));
chmodSync('dist/drover.cjs', 0o755);
writeFileSync('dist/NOTICES.txt', noticesOf(bundles.flatMap(({ metafile }) => Object.keys(metafile.inputs))));
writeFileSync('dist/drover.1', manPageOf(await readDefinitions()));

// Both kinds of module get the same classes, and the same types.
const names = Object.keys((await import('../dist/index.cjs')).default);
// Node searches an imported CommonJS file for its exports, and any file that it plainly re-exports. For the bundle, that
// takes as long as loading it. Bundlers can follow this bridge, as they could not follow `createRequire`.
writeFileSync('dist/bridge.cjs', "const drover = require('./index.cjs');\nmodule.exports = drover;\n");
writeFileSync('dist/index.mjs', `import drover from './bridge.cjs';\nexport const { ${names.join(', ')} } = drover;\n`);
writeFileSync('dist/index.d.mts', "export * from './types/library/index.js';\n");

const all = mkdtempSync(join(tmpdir(), 'drover-types-'));
const declarations = '--noEmit false --noCheck --declaration --emitDeclarationOnly --rootDir src --outDir'.split(' ');
execFileSync('node_modules/.bin/tsc', [...declarations, all], { stdio: 'inherit' });
for (const name of ['library/index', 'library/types', 'library/errors', 'model/errors'])
  cpSync(join(all, `${name}.d.ts`), `dist/types/${name}.d.ts`);
rmSync(all, { recursive: true });
writeFileSync('dist/types/package.json', '{ "type": "commonjs" }\n');
