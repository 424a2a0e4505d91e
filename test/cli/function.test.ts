import { parse } from 'csv-parse/sync';
import { describe, expect } from 'vitest';
import { lines, numbers, ROOT, test, until } from '../support/box.ts';

test('a function gets each kind of input as it is, and stdout has results alone', async ({ box }) => {
  box.write('f.ts', "export const echo = (input: unknown) => { console.log('noise'); return input; };");
  const run = (words, input) => box.sh(`drover run -k --function f.ts:echo ${words}`, input);
  expect(await run('', '007\n')).toMatchObject({ stdout: '"007"\n', stderr: 'noise\n', status: 0 });
  expect((await run('--range 1-2')).stdout).toBe('1\n2\n');
  expect((await run('--table -', 'a,b\n1,x\n')).stdout).toBe('{"a":"1","b":"x"}\n');
  expect((await run('--tag --jsonl -', '[1, {"a": null}]\n')).stdout).toBe('[1, {"a": null}]\t[1,{"a":null}]\n');
  expect(await box.records()).toMatchObject([{ result: [1, { a: null }], stdout: 'noise\n', exitCode: null }]);
});

test('what JSON lacks is printed in its nearest form', async ({ box }) => {
  box.write(
    'f.mjs',
    "export default () => { const o = { m: new Map([['k', new Set([1n])]]), t: new Uint8Array(1), u: undefined }; o.o = o; return o; };",
  );
  expect(await box.out('drover run --function f.mjs ::: a')).toBe('{"m":{"k":["1"]},"t":[0],"o":"[circular]"}\n');
});

test.for([
  ['new Map([[{ a: 1 }, 1]])', '[[{"a":1},1]]'],
  ["new Map([[1, 'a'], ['1', 'b']])", '[[1,"a"],["1","b"]]'],
  ['new Uint8Array([1, 2]).buffer', '[1,2]'],
  ['new DataView(new Uint8Array([1, 2]).buffer, 1)', '[2]'],
])('nothing of %s is lost in print', async ([value, json], { box }) => {
  box.write('f.mjs', `export default () => ${value};`);
  expect(await box.out('drover run --function f.mjs ::: a')).toBe(`${json}\n`);
});

test('changed source is refused on continuing, and resume --failed uses it', async ({ box }) => {
  const line = 'drover run --name n -k --function f.mjs --range 1-2';
  box.write('f.mjs', "export { default } from './g.mjs';");
  box.write('g.mjs', "export default (x) => { if (x === 2) throw new Error('bug'); return 'old'; };");
  await box.sh(line);
  box.write('g.mjs', "export default () => 'new';");
  for (const again of [line, 'drover resume']) {
    expect(await box.sh(again)).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('another version of f.mjs'),
    });
  }
  expect(await box.out('drover resume --failed')).toBe('"old"\n"new"\n');
});

test('once a setup that failed is mended, the line that was suggested goes on', async ({ box }) => {
  box.write('f.py', 'def setup(): 1 / 0\ndef f(x): return x');
  const [, line] = /To go on: (.*)/.exec((await box.sh('drover run --function f.py ::: a')).stderr);
  box.write('f.py', 'def f(x): return x');
  expect(await box.out(line)).toBe('"a"\n');
});

test('--affinity keeps a key on one runner', async ({ box }) => {
  const table = `key\n${numbers(60)
    .map((n) => 'abc'[Number(n) % 3])
    .join('\n')}`;
  box.write('f.mjs', 'export default ({ key }, { slot }) => key + slot;');
  expect(
    new Set(lines(await box.out("drover run -j3 --function f.mjs --affinity '{key}' --table -", table))).size,
  ).toBe(3);
});

test.for([
  ['--function missing.ts', 2, 'cannot read'],
  ['--function broken.ts', 2, 'broken.ts:1:'],
  ['--function f.mjs:nope', 3, 'exports no function named nope; it exports f'],
  ['--function f.mjs --setup-args {a', 2, 'not JSON'],
  ['--function f.mjs echo', 2, 'only one of'],
  ['--function f.py --python no-such-python', 3, 'cannot start no-such-python'],
  ['--runner no-such-runner', 3, 'command not found'],
  ["--runner 'echo hello >&4; sleep 300'", 3, 'broke the protocol with the line "hello"'],
])('%s', async ([words, status, cause], { box }) => {
  box.write('broken.ts', 'export default (;');
  box.write('f.mjs', 'export const f = (x) => x;');
  box.write('f.py');
  expect(await box.sh(`drover run ${words} ::: a`)).toMatchObject({ status, stderr: expect.stringContaining(cause) });
});

test("a runner's answer for another task is not taken", async ({ box }) => {
  box.write(
    'runner',
    `read -r <&3; echo '{"ready":true}' >&4; while read -r <&3; do echo '{"task":1,"result":1}' >&4; done`,
  );
  await box.sh("drover run -j1 --runner 'bash runner' ::: a b");
  expect(await box.records()).toMatchObject([{ result: 1 }, { error: 'its runner answered for task 1 instead' }]);
});

test('a runner that never gets ready is not waited for in silence', async ({ box }) => {
  const run = box.start("exec drover run --runner 'sleep 300' ::: a");
  await until(() => run.sofar().stderr.includes('descriptor 4'));
  expect((await run.kill('SIGINT')).status).toBe(130);
});

test('the Perl runner', async ({ box }) => {
  const { stdout, stderr } = await box.sh(`drover run -k --runner 'perl ${ROOT}/examples/runner/square.pl' ::: 3 x 4`);
  expect(stdout).toBe('9\n16\n');
  expect(stderr).toContain('task 2 (x): Error: x is not a whole number');
});

describe('Python', () => {
  test.beforeEach(({ box }) => box.needs('numpy'));

  test('the example sweeps a table into a table', async ({ box }) => {
    const line = /drover run .*/.exec(await box.out(`cp ${ROOT}/examples/python/* .; cat fit.py`))[0];
    const rows = parse(await box.out(line), { columns: true });
    expect(rows).toHaveLength(6);
    for (const { rate, estimate, points } of rows)
      expect([Number(estimate), points]).toEqual([expect.closeTo(Number(rate), 1), '500']);
  });

  test('values become JSON, and prints of any kind stay out of them', async ({ box }) => {
    box.write(
      'f.py',
      `import os, numpy as np
def f(x, scale=1):
    print('{"result": 1}'); os.write(1, b'raw\\n'); os.system('echo child')
    return {np.int64(x * scale): (np.eye(1), np.float32(0.5), np.bool_(True), np.nan, np.longdouble(2), 10**20, {'é'})}`,
    );
    expect(await box.sh('drover run --function f.py --range 7-7')).toMatchObject({
      stdout: '{"7":[[[1.0]],0.5,true,"NaN",2.0,100000000000000000000,["\\u00e9"]]}\n',
      stderr: '{"result": 1}\nraw\nchild\n',
    });
  });

  test("a decorator's own ctx is left to it", async ({ box }) => {
    box.write(
      'f.py',
      `import functools
def _inner(x, *, ctx): return ctx
@functools.wraps(_inner)
def f(x): return _inner(x, ctx='own')`,
    );
    expect(await box.out('drover run --function f.py ::: a')).toBe('"own"\n');
  });

  test.for([
    '@functools.lru_cache(maxsize=None)\ndef f(x): return x',
    'f = functools.partial(functools.lru_cache(maxsize=None)(lambda scale, x: scale * x), 1)',
    'f = int',
  ])('a function may be written in C: %s', async (source, { box }) => {
    box.write('f.py', `import functools\n${source}`);
    expect(await box.out('drover run --function f.py:f --range 7-7')).toBe('7\n');
  });

  test('a decorator may supply the second parameter', async ({ box }) => {
    box.write(
      'f.py',
      'import functools\ndef _scaled(x, by): return x * by\n@functools.wraps(_scaled)\ndef f(x): return _scaled(x, 10)',
    );
    expect(await box.out('drover run --function f.py --range 7-7')).toBe('70\n');
  });

  test('the context may be a keyword-only parameter', async ({ box }) => {
    box.write('f.py', 'def f(x, scale=2, *, context): return [x * scale, context.task]');
    expect(await box.out('drover run --function f.py --range 7-7')).toBe('[14,1]\n');
  });

  test.for([
    ['1 / 0', 'ZeroDivisionError: division by zero'],
    ['sys.exit(0)', 'it called sys.exit(0)'],
    ['os._exit(0)', 'exit code 0'],
    ['object()', 'object has no JSON form'],
  ])('%s in the middle of a batch fails one task', async ([fault, error], { box }) => {
    box.write('f.py', `import os, sys\ndef f(x):\n    return ${fault} if x == 2500 else x\n`);
    expect(lines((await box.sh('drover run -k --function f.py --range 1-4000')).stdout)).toEqual(
      numbers(4000).filter((n) => n !== '2500'),
    );
    const record = JSON.parse(await box.out('drover results --failed --json'));
    expect(record).toMatchObject({ input: 2500, attempts: 1, error: expect.stringContaining(error) });
    if (fault === '1 / 0')
      expect(record.stderr).toMatch(/^Traceback.*\n {2}File ".*\/f.py", line 3, in f\n {4}return 1/);
  });

  test('the context works as in JavaScript, and an edited file beside it is picked up', async ({ box }) => {
    box.write('src/helper.py', "WORD = 'old'");
    box.write(
      'src/f.py',
      `from helper import WORD
def setup(args):
    return args['k']
async def f(x, context):
    if context.resumed is None:
        context.checkpoint(1)
        return context.suspend([2])
    context.cache[len(context.cache)] = x
    return [WORD, context.state, context.resumed, context.attempt, context.worker, len(context.cache), context.signal.aborted, x]`,
    );
    const body = `
      const call = () => pool.call({ module: 'src/f.py' }, new Set([1]), { setupArgs: { k: 5 } });
      const before = await call();
      fs.writeFileSync('src/helper.py', "WORD = 'new'");
      return [before, await call()]`;
    expect(await box.withPool({ slots: 1 }, body)).toEqual([
      ['old', 5, [2], 2, 'local-1', 1, false, [1]],
      ['new', 5, [2], 2, 'local-1', 2, false, [1]],
    ]);
  });

  test('functions in two folders each get the modules beside them, and checkpoints come back as they were', async ({
    box,
  }) => {
    for (const k of [1, 2]) {
      box.write(`d${k}/util.py`, `K = ${k}`);
      box.write(
        `d${k}/g.py`,
        "def g(x, c):\n    import util\n    return [util.K, repr(c.resumed)] if c.resumed else c.suspend({1: (float('inf'),)})",
      );
    }
    const body =
      "const all = []; for (const k of [1, 2, 1]) all.push(await pool.call({ module: 'd' + k + '/g.py' }, 0)); return all";
    expect(await box.withPool({ slots: 1 }, body)).toEqual([1, 2, 1].map((k) => [k, '{1: (inf,)}']));
  });

  test('its signal fires on a timeout, and what it saves then is resumed', async ({ box }) => {
    box.write(
      'f.py',
      'def f(x, context):\n    if context.resumed:\n        return context.resumed\n    context.signal.wait()\n    context.checkpoint(context.signal.reason)\n',
    );
    expect(await box.out('drover run --timeout 2s --retries 1 --function f.py ::: a')).toBe('"timed out after 2s"\n');
  });
});

test('what a failing setup said long before it died is still shown', async ({ box }) => {
  const { stderr } = await box.sh("drover run --runner 'echo no licence >&2; sleep 1; exit 4' ::: a");
  expect(stderr).toMatch(/exit code 4\n {2}\| no licence/);
});
