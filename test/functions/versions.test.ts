// One run uses one version of its code, and a new run uses the present one.
import { describe, expect } from 'vitest';
import { lines, test } from '../support/box.ts';

describe.for([[true], [false]])('a function in a package (with __init__.py: %s)', ([isRegular]) => {
  test.for([
    ['from .shared import X', 'study/near.py'],
    ['from study.shared import X', 'study/near.py:near'],
    ['from shared import X', 'study/near.py'],
    ['from . import shared; X = shared.X', 'study.near:near'],
  ])('may say %s, as %s', async ([statement, name], { box }) => {
    if (isRegular) box.write('study/__init__.py');
    box.write('study/shared.py', 'X = 1');
    box.write('study/near.py', `${statement}\ndef near(x): return X`);
    const line = `drover run --name n --function ${name} ::: a`;
    expect(await box.out(line)).toBe('1\n');
    box.write('study/plot.py', '# Nothing imports this.');
    expect(await box.out('drover resume n')).toBe('1\n');
    box.write('study/shared.py', 'X = 2');
    expect(await box.sh(line)).toMatchObject({ status: 2, stderr: expect.stringContaining('another version') });
  });
});

const IMPORTS = [
  ['helper.py', 'if True: import os, \\\n        helper as m'],
  ['space/helper.py', 'from space import (\n        helper as m,\n    )'],
  ['on-path/helper.py', 'import helper as m'],
  ['lib/helper.py', "HERE = Path(__file__).parent; sys.path.insert(0, str(HERE / 'lib')); import helper as m"],
  ['models/helper.py', "m = importlib.import_module(f'models.{x}')"],
];
const functionWith = (statement) => `import importlib, sys\nfrom pathlib import Path\ndef f(x):\n    ${statement}\n`;

test.for(IMPORTS)('an edit of %s reaches the next run, and not the present one', async ([file, statement], { box }) => {
  box.env.PYTHONPATH = 'on-path';
  box.write(file, "WORD = 'old'");
  box.write('f.py', `${functionWith(`Path('${file}').write_text("WORD = 'new'")\n    ${statement}`)}    return m.WORD`);
  const body = "const map = () => pool.map({ module: 'f.py' }, ['helper']); return [await map(), await map()].flat()";
  expect(await box.withPool({ slots: 1 }, body)).toEqual(['old', 'new']);
});

test.for(['site-packages', 'hidden'])(
  'a module in %s is not sent, and a new run still sees it changed',
  async (folder, { box }) => {
    box.write(`${folder}/tool.py`, "WORD = 'old'");
    box.write('f.py', "import os, sys\nsys.path.append(os.environ['TOOLS'])\nimport tool\ndef f(x): return tool.WORD");
    const body = `
    const map = () => pool.map({ module: 'f.py' }, [1], { env: { TOOLS: '${box.path(folder)}' } });
    const before = await map();
    fs.writeFileSync('${folder}/tool.py', "WORD = 'new'");
    return [before, await map()].flat()`;
    expect(await box.withPool({ slots: 1 }, body)).toEqual(['old', 'new']);
  },
);

test('a child that multiprocessing spawns imports the same version', async ({ box }) => {
  box.write('helper.py', "def word(): return 'old'");
  box.write(
    'f.py',
    `import multiprocessing, pathlib, helper
def f(x):
    pathlib.Path('helper.py').write_text("def word(): return 'new'")
    with multiprocessing.get_context('spawn').Pool(1) as pool: return pool.apply(helper.word)`,
  );
  expect(await box.out('drover run --function f.py ::: a')).toBe('"old"\n');
});

test('a Python file keeps its encoding and its place, and may be named like a standard module', async ({ box }) => {
  box.write('helper.py', Buffer.from("# coding: latin-1\nWORD = 'é'", 'latin1'));
  box.write(
    'json.py',
    Buffer.from("# coding: latin-1\nimport helper\ndef f(x): return ['ü' + helper.WORD, helper.__file__]", 'latin1'),
  );
  expect(JSON.parse(await box.out('drover run --function json.py ::: a'))).toEqual(['üé', box.path('helper.py')]);
});

test("an error in an imported module is traced through the user's files alone", async ({ box }) => {
  box.write('helper.py', '1 / 0');
  box.write('f.py', 'import helper');
  const { stderr } = await box.sh('drover run --function f.py ::: a');
  expect(stderr.match(/(?<=File ")[^"]*/g)).toEqual([box.path('f.py'), box.path('helper.py')]);
});

test('a module may be an installed one, and one that is nowhere is named', async ({ box }) => {
  expect(await box.out('drover run --function math:sqrt --range 9-9')).toBe('3.0\n');
  expect(await box.sh('drover run --function study.absent ::: a')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('no file or Python module named study.absent'),
  });
});

test('an edit of an npm package reaches the next map', async ({ box }) => {
  box.write('node_modules/word/index.js', "module.exports = 'old';");
  box.write('f.mjs', "import word from 'word'; export default () => word;");
  const body = `
    const before = await pool.map({ module: 'f.mjs' }, [1]);
    fs.writeFileSync('node_modules/word/index.js', "module.exports = 'new';");
    return [before, await pool.map({ module: 'f.mjs' }, [1])].flat()`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual(['old', 'new']);
});

const define = (word) => `defineTask(import.meta.url, { run: () => '${word}' })`;
const MAKE = 'const make = (word) => defineTask(import.meta.url, { run: () => word });';

test.for([
  [`export const task = ${define('old')};`, `export const z = ${define('z')}, task = ${define('new')};`, 'new'],
  [`${MAKE} export const task = make('old');`, `${MAKE} make('z'); export const task = make('new');`, 'new'],
  [`export const [, task] = [${define('a')}, ${define('b')}];`, `export const [task] = [${define('b')}];`, 'b'],
  [`export const task = ${define('old')};`, `export const other = ${define('z')};`, 'cannot be found in it'],
])('a task of %s is followed through an edit', async ([before, after, word], { box }) => {
  const head = "import { defineTask } from 'drover';";
  box.write('tasks.mjs', head + before);
  const body = `fs.writeFileSync('tasks.mjs', ${JSON.stringify(head + after)}); return pool.call(task).catch((error) => error.message)`;
  expect(await box.withPool({ slots: 1 }, body, "import { task } from './tasks.mjs';")).toContain(word);
});

test("a global's name is refused only where it means something else", async ({ box }) => {
  const body = `
    const outcomes = [await pool.call((s) => typeof URL + s, '!')];
    { const URL = 'x'; outcomes.push(await failure(pool.call((s) => typeof URL + s, '!'))); }
    outcomes.push(await ((escape) => failure(pool.call(() => escape)))(1));
    return [...outcomes, await pool.call(() => Buffer.from('a').length)]`;
  expect(await box.withPool({ slots: 1 }, body, "import { Buffer } from 'node:buffer';")).toEqual([
    'function!',
    expect.stringContaining('uses "URL"'),
    expect.stringContaining('uses "escape"'),
    1,
  ]);
});

test('a worker keeps only the latest versions of code, and is sent an earlier one again', async ({ box }) => {
  const body = `
    const results = [];
    for (const n of [...range(300), 0]) results.push(...(await pool.map(new Function('return ' + n), [0])));
    const kept = (await pool.call(shell('ls -d .drover-*/*.mjs # {}'), 0)).stdout;
    return [results.join() === [...range(300), 0].join(), kept]`;
  const [isRight, kept] = await box.withPool({ slots: 1 }, body);
  expect([isRight, lines(kept).length]).toEqual([true, 8]);
});
