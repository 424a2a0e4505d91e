// Bundles the command, the library, the worker and the page, each into one file. CommonJS starts faster than ESM.
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { build } from 'esbuild';

const common = {
  bundle: true,
  platform: 'node',
  target: 'node20',
  format: 'cjs',
  external: ['libsql', 'esbuild'],
  define: { 'import.meta.dirname': '__dirname' },
  logLevel: 'warning',
};
const intoDist = { outdir: 'dist', outExtension: { '.js': '.cjs' } };

// The runners travel inside the worker.
const { outputFiles } = await build({ ...common, entryPoints: ['src/runners/node.ts'], write: false });
const sources = { node: outputFiles[0].text, python: readFileSync('src/runners/runner.py', 'utf8') };

await Promise.all([
  build({
    bundle: true,
    minify: true,
    target: 'es2022',
    outdir: 'dist',
    entryPoints: ['main.tsx', 'page.css'].map((name) => ({ in: `src/dashboard/page/${name}`, out: 'page' })),
    logLevel: 'warning',
  }),
  build({
    ...common,
    ...intoDist,
    entryPoints: { worker: 'src/worker/main.ts' },
    define: { RUNNER_SOURCES: JSON.stringify(sources) },
  }),
  build({ ...common, ...intoDist, entryPoints: { drover: 'src/cli/main.ts', index: 'src/library/index.ts' } }),
]);

// Both kinds of module get the same classes, and the same types.
const names = Object.keys((await import('../dist/index.cjs')).default);
writeFileSync('dist/index.mjs', `import drover from './index.cjs';\nexport const { ${names.join(', ')} } = drover;\n`);
execFileSync(
  'node_modules/.bin/tsc',
  [
    '--noEmit',
    'false',
    '--noCheck',
    '--declaration',
    '--emitDeclarationOnly',
    '--rootDir',
    'src',
    '--outDir',
    'dist/types',
  ],
  { stdio: 'inherit' },
);
writeFileSync('dist/types/package.json', '{ "type": "commonjs" }\n');
