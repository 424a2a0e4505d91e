import { expect } from 'vitest';
import { lines, poolScript, ROOT, test } from '../support/box.ts';

const TASK = (url) => `defineTask(${url}, { setup: ({ k }) => k, run: (x, { state }) => scale(x, state) })`;
const USE = (task) =>
  `console.log(await pool.map(${task}, [1, 2], { setupArgs: { k: 3 } }), await pool.map((x) => { const twice = (y) => 2 * y; return twice(x); }, [4]));`;

test.for([
  ['ESM', 'mjs', 'mjs'],
  ['TypeScript as ESM', 'mts', 'mjs'],
  ['TypeScript as CommonJS', 'cts', 'cjs'],
])('it works from %s', async ([, type, specifier], { box }) => {
  const url = type === 'cts' ? '__filename' : 'import.meta.url';
  box.write(`scale.${type}`, 'export const scale = (x, k) => x * k;');
  box.write(
    `task.${type}`,
    `import { defineTask } from 'drover'; import { scale } from './scale.${specifier}'; export const task = ${TASK(url)};`,
  );
  const open = type === 'mjs' ? 'const' : 'await using';
  const main = `import { openPool } from 'drover'; import { task } from './task.${specifier}';
    void (async () => { ${open} pool = await openPool(); ${USE('task')} })();`;
  expect(await box.out(box.program(main, `main.${type}`))).toBe('[ 3, 6 ] [ 8 ]\n');
});

test('it works from CommonJS', async ({ box }) => {
  box.write(
    'task.cjs',
    `const { defineTask } = require('drover'); const scale = (x, k) => x * k; ${TASK('__filename')}.run; module.exports = ${TASK('__filename')};`,
  );
  const main = `require('drover').openPool().then(async (pool) => { ${USE("require('./task.cjs')")} });`;
  expect(await box.out(box.program(main, 'main.cjs'))).toBe('[ 3, 6 ] [ 8 ]\n');
});

test('types are inferred', async ({ box }) => {
  box.program('');
  const tsc = `${ROOT}/node_modules/.bin/tsc --noEmit --strict --module nodenext --target es2022 --lib esnext --types node --typeRoots ${ROOT}/node_modules/@types`;
  const copy = `cp ${ROOT}/test/types/library.ts types.mts; cp ${ROOT}/examples/checkpoint/primes.ts primes.mts; echo "import { shell } from 'drover'; shell('a').command.length" > types.cts`;
  expect(await box.sh(`${copy}; ${tsc} types.mts primes.mts types.cts`)).toMatchObject({ stdout: '', status: 0 });
});

test('setup runs once per runner; an edit is picked up, and the cache outlives it', async ({ box }) => {
  box.write('word.mjs', "export default 'old';");
  box.write(
    'task.mjs',
    `import { appendFileSync } from 'node:fs'; import word from './word.mjs';
    export const setup = () => appendFileSync('setups', word + '\\n');
    export const run = (x, { cache }) => [word, cache.set(cache.size, x).size];`,
  );
  const body = `
    const task = { module: 'task.mjs', export: 'run' };
    const before = [await pool.map(task, [1, 2]), await pool.call(task, 3)];
    fs.writeFileSync('word.mjs', "export default 'new';");
    return [...before, await pool.call(task, 4), await pool.map(task, [5])].flat(2)`;
  expect((await box.withPool({ slots: 1 }, body)).join(' ')).toBe('old 1 old 2 old 3 new 4 new 5');
  expect(box.lines('setups')).toEqual(['old', 'new']);
});

test('the cache drops what was used longest ago', async ({ box }) => {
  const body = `return pool.call((_, { cache }) => {
    for (const key of 'abcde') { cache.set(key, { data: new Uint8Array(300_000) }); cache.get('a'); }
    return cache.set('huge', 'x'.repeat(2e6)).keys();
  }, null, { cacheSize: '1M' })`;
  expect(await box.withPool({}, body)).toEqual(['d', 'e', 'a']);
});

test('a setup that fails stops the run with its error, and fails no task', async ({ box }) => {
  box.write(
    'task.ts',
    "export function setup(): void {\n  throw new Error('no model');\n}\nexport default (x: number) => x;",
  );
  const { status, stderr } = await box.sh('drover run --function task.ts --range 1-100000');
  expect(status).toBe(3);
  expect(stderr).toMatch(/could not be set up: Error: no model\n[^]*task.ts:2:/);
  expect((await box.status()).tasks.failed).toBe(0);
  expect(await box.withPool({}, "return failure(pool.call({ module: 'task.ts' }, 1))")).toContain('no model');
});

test('a getter that throws while a result is sent is named in the stack', async ({ box }) => {
  box.write('f.mjs', "export default () => ({\n  get lazy() { throw new Error('no'); },\n});");
  const { stderr } = await box.sh('drover run --function f.mjs ::: a');
  expect(stderr).toMatch(/^TypeError: its result cannot be sent: no\n +at .*f\.mjs:2:/);
});

test("each module keeps its own place, and a stack names the user's lines", async ({ box }) => {
  box.write('lib/data.txt', 'beside');
  box.write(
    'lib/read.ts',
    "import { readFileSync } from 'node:fs';\ntype Name = string;\nexport const read = (name: Name) =>\n  readFileSync(new URL(name, import.meta.url), 'utf8');",
  );
  box.write('task.ts', "export { read as default } from './lib/read.ts';");
  const { stdout, stderr } = await box.sh('drover run -k --function task.ts ::: data.txt missing');
  expect(stdout).toBe('"beside"\n');
  expect(stderr).toContain(`${box.path('lib/read.ts')}:4:`);
});

test('a native package is resolved on the worker, and a missing one is named', async ({ box }) => {
  await box.out(`mkdir node_modules; ln -s ${ROOT}/node_modules/libsql node_modules`);
  box.write(
    'native.mjs',
    "import Database from 'libsql'; export default (x) => new Database(':memory:').prepare('SELECT ' + x + ' AS v').get().v;",
  );
  box.write('missing.mjs', "import { sharpen } from 'not-installed'; export default sharpen;");
  expect(await box.out("drover run --function native.mjs ::: '6 * 7'")).toBe('42\n');
  expect((await box.sh('drover run --function missing.mjs ::: a')).stderr).toContain(
    'the package "not-installed" is not installed',
  );
});

test('a module that also opens the pool is explained', async ({ box }) => {
  const script = poolScript(
    {},
    'return failure(pool.call(defineTask(import.meta.url, { run: (x) => x }), 1))',
    "import { defineTask } from 'drover';",
  );
  expect(await box.out(box.program(script))).toContain('put defineTask in a module of its own');
});

test('the cached example loads nothing the second time', async ({ box }) => {
  box.program('');
  const [first, second] = lines(await box.out(`cp ${ROOT}/examples/cached/* .; node analysis.mjs`));
  expect(first).toMatch(/^mean of set 1: 0.53\d; 40 of 40/);
  expect(Number(/(\d+) of 40/.exec(second)[1])).toBeLessThanOrEqual(4);
});

test("a module is imported again after a failure, and an inline function's import after an edit", async ({ box }) => {
  box.write(
    'helper.mjs',
    "import { readFileSync } from 'node:fs'; const data = readFileSync('data', 'utf8'); export default () => data;",
  );
  const body = `
    const call = () => pool.call(async () => (await import('./helper.mjs')).default());
    const results = [await pool.call({ module: 'helper.mjs' }).catch(() => 'failed')];
    fs.writeFileSync('data', 'read');
    results.push(await pool.call({ module: 'helper.mjs' }), await call());
    fs.writeFileSync('helper.mjs', "export default () => 'edited';");
    return [...results, await call()]`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual(['failed', 'read', 'read', 'edited']);
});

test('a task that is defined late, or a name that hides a global, is refused and not swapped for another', async ({
  box,
}) => {
  box.write(
    't.mjs',
    "import { defineTask } from 'drover'; export const late = () => defineTask(import.meta.url, { run: () => 1 }); export default late();",
  );
  const imports = "import { late } from './t.mjs';\nimport crypto from 'node:crypto';\nconst escape = () => 1;";
  const body = 'return Promise.all([late(), () => crypto, () => escape()].map((task) => failure(pool.call(task))))';
  expect(await box.withPool({}, body, imports)).toEqual(
    ['while it is being imported', '"crypto"', '"escape"'].map((words) => expect.stringContaining(words)),
  );
});
