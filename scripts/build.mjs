// Bundles the command and the worker, each into one file. CommonJS starts faster than ESM.
import { build } from 'esbuild';

await build({
  entryPoints: { drover: 'src/cli/main.ts', worker: 'src/worker/main.ts' },
  outdir: 'dist',
  outExtension: { '.js': '.cjs' },
  bundle: true,
  platform: 'node',
  target: 'node20',
  format: 'cjs',
  external: ['libsql'],
  define: { 'import.meta.dirname': '__dirname' },
  logLevel: 'warning',
});
