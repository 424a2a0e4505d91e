// Large values travel in files of their own, and a value that has been put is sent once.
import { expect } from 'vitest';
import { test } from '../support/box.ts';

const HELPERS = `
import { deepStrictEqual } from 'node:assert';
const valueFiles = () => fs.readdirSync(process.env.DROVER_HOME, { recursive: true }).filter((path) => /values\\/[0-9a-f]+$/.test(path));
const clientFiles = () => valueFiles().filter((path) => path.includes('client-values/'));
const floats = (length, first = 0) => Float64Array.from({ length }, (_, index) => first + index / 2);`;

const inPool = (box, body, options = {}) => box.withPool({ slots: 1, ...options }, body, HELPERS);

test('large values of every kind come back as they went, and leave no file', async ({ box }) => {
  const body = `
    const shared = floats(20_000);
    const cycle = { shared };
    cycle.self = cycle;
    const inputs = [
      shared,
      'é'.repeat(70e6),
      range(50_000).map((n) => ({ n })),
      Buffer.alloc(100_001, 'ab').subarray(1),
      { small: new Int16Array([1, 2]), one: shared, same: shared, part: shared.subarray(3, 15_000), view: new DataView(shared.buffer, 8) },
      new Map([[1n, range(40).map((n) => new BigInt64Array(1000).fill(BigInt(n)))]]),
      shared.buffer,
      cycle,
    ];
    const results = await pool.map((x) => x, inputs);
    deepStrictEqual(results, inputs);
    const { one, same, part } = results[4];
    const error = await pool.call((x) => x, Object.assign(new Error('large'), { shared }));
    deepStrictEqual(error.shared, shared);
    await until(() => valueFiles().length === 0);
    return [one === same, part.buffer.byteLength === part.byteLength]`;
  expect(await inPool(box, body)).toEqual([true, true]);
});

test("a call's large input is what it was at the call, and its file goes even if the call never runs", async ({
  box,
}) => {
  const body = `
    const array = floats(20_000, 7);
    const calling = pool.call((x) => x[0], array);
    array[0] = 8;
    const first = await calling;
    await failure(pool.call({ module: 'missing.mjs' }, array));
    await failure(pool.map(() => { throw new Error('no'); }, range(50).map(() => array)));
    await until(() => clientFiles().length === 0);
    return first`;
  expect(await inPool(box, body)).toBe(7);
});

test("an array's large inputs are written only as their turn nears", async ({ box }) => {
  const body = `
    const array = new Uint8Array(2 ** 26);
    let most = 0;
    for await (const _record of pool.stream((x) => x.length, range(9).map(() => array))) most = Math.max(most, clientFiles().length);
    const ordered = await pool.map((x) => x.length, range(6).map(() => array), { priority: (_x, index) => index });
    return [most, ordered.length]`;
  const [most, ordered] = await inPool(box, body);
  expect(most).toBeLessThanOrEqual(5);
  expect(ordered).toBe(6);
});

test('large checkpoints, setup arguments and results of broadcasts arrive', async ({ box }) => {
  box.write('f.mjs', 'export const setup = (args) => args; export default (_x, { state }) => state.length;');
  const body = `
    const resumed = await pool.call((_x, { resumed, suspend }) => resumed ?? suspend(new Uint8Array(200_000).fill(3)));
    const [{ result }] = await pool.broadcast(() => new Uint8Array(300_000));
    const length = await pool.call({ module: 'f.mjs' }, 0, { setupArgs: new Uint8Array(70e6) });
    await until(() => clientFiles().length === 0);
    return [resumed.length, resumed[199_999], result.length, length]`;
  expect(await inPool(box, body)).toEqual([200_000, 3, 300_000, 70e6]);
});

test('Python gets a large input as JSON, and a command gets no more than it did', async ({ box }) => {
  box.write('f.py', "def f(x): return [len(x['a']), repr(x['a'][-2:]), x['b'], 'y' * 100_000]");
  const body = `
    const a = floats(100_000).with(-1, NaN);
    const results = await pool.map({ module: 'f.py' }, [{ a, b: 2n ** 64n }, { a: range(50_000), b: 1 }]);
    const refused = await all(pool.stream({ module: 'f.py' }, [{ '$drover.file': 'ab'.repeat(8) }]));
    const { stdout } = await pool.call(shell('printf %s {} | wc -c'), 'x'.repeat(100_000));
    const over = await all(pool.stream({ runner: 'echo "{\\\\"ready\\\\":true}" >&4; cat <&3 > /dev/null' }, ['x'.repeat(2 ** 26)]));
    return [...results.map((result) => result.map(String).with(3, result[3].length)), refused[0].error, stdout, over[0].error]`;
  expect(await inPool(box, body)).toEqual([
    ['100000', '[49999, nan]', '18446744073709551616', 100_000],
    ['50000', '[49998, 49999]', '1', 100_000],
    expect.stringContaining('the key $drover.file is reserved'),
    '100000\n',
    expect.stringContaining('over the limit of 64 MiB'),
  ]);
});

const COUNTED = `(x) => { require('node:fs').appendFileSync('calls', 'x\\n'); return x; }`;

test('a named map recognizes large inputs and handles by their content, however they were stored', async ({ box }) => {
  const script = (last, options) => `
    const inputs = [floats(20_000), range(30_000), { n: 1, at: pool.put(floats(3)) }, [new Set(), pool.put('text')], floats(20_000, ${last})];
    const results = await pool.map(${COUNTED}, inputs, { name: 'm', ...${options} });
    return [results[0].length, results[1].length, results[2].at.length, results[3][1], results[4][0]]`;
  // An output file keeps the inputs in the store's database, as they are in a store of format 1.
  expect(await inPool(box, script(1, "{ joblog: 'log' }"))).toEqual([20_000, 30_000, 3, 'text', 1]);
  expect(await inPool(box, script(1, '{}'))).toEqual([20_000, 30_000, 3, 'text', 1]);
  expect(box.lines('calls')).toHaveLength(5);
  expect((await inPool(box, script(2, '{}')))[4]).toBe(2);
  expect((await inPool(box, script(2, '{}')))[4]).toBe(2);
  expect(box.lines('calls')).toHaveLength(6);
  expect((await box.records('m')).map(({ input }) => input).slice(2)).toEqual([
    { n: 1, at: 'Float64Array(3)' },
    [[], '"text"'],
    Array.from({ length: 20_000 }, (_, index) => 2 + index / 2),
  ]);
  expect(JSON.parse(await box.out('drover results m --json --where 3=3')).task).toBe(6);
});

test('placeholders are filled from large inputs, and a changed handle is noticed under a key', async ({ box }) => {
  const script = (first) => `
    const inputs = [{ id: 'a', data: range(30_000) }, { id: 'b', data: pool.put(floats(3, ${first})) }];
    return pool.map(({ data }) => data[0], inputs, { name: 'm', key: '{id}' }).catch((error) => error.message)`;
  expect(await inPool(box, script(1))).toEqual([0, 1]);
  expect(await inPool(box, script(1))).toEqual([0, 1]);
  expect(await inPool(box, script(2))).toContain('the command, paths or variables of b changed');
});

test('a handle arrives as its value wherever it is, and is decoded once in a runner', async ({ box }) => {
  box.write('f.mjs', 'export const setup = (args) => args; export default (x, { state }) => state.table === x;');
  const body = `
    const original = { uses: 0, data: floats(20_000) };
    const table = pool.put(original);
    original.uses = 100;
    const count = (x) => ++x.uses;
    const counts = [...(await pool.map(count, [table, table])), await pool.call(count, table)];
    const nested = await pool.call(
      ({ list, map, set, error }) => [list[1], map.get('k'), [...map.keys()][1], [...set][0], error.cause].map(({ uses }) => uses),
      { list: [0, table], map: new Map([['k', table], [table, 1]]), set: new Set([table]), error: new Error('x', { cause: table }) },
    );
    const inLarge = await pool.map(([{ uses }, rest]) => [uses, rest.length], [[table, range(30_000)], [table, floats(30_000)]]);
    const isSame = await pool.call({ module: 'f.mjs' }, table, { setupArgs: { table } });
    const { stdout } = await pool.call(shell('echo {word}'), { word: pool.put('hello') });
    return [counts, nested, inLarge, isSame, stdout, await pool.call((x) => typeof x, pool.put(undefined))]`;
  expect(await inPool(box, body)).toEqual([
    [1, 2, 3],
    [3, 3, 3, 3, 3],
    [
      [3, 30_000],
      [3, 30_000],
    ],
    true,
    'hello\n',
    'undefined',
  ]);
});

test('Python gets the values of handles, once in a runner', async ({ box }) => {
  box.write(
    'f.py',
    "def setup(args): return args\ndef f(x, context):\n  x['a'].append(0)\n  return [len(x['a']), x['b'], context.state]",
  );
  const body = `
    const [a, b] = [pool.put(floats(20_000)), pool.put({ n: 1 })];
    const inputs = [{ a, b }, { a, b: new Set([b]) }, { a, b, rest: floats(30_000) }, pool.put({ a: [], b: 2 })];
    return pool.map({ module: 'f.py' }, inputs, { setupArgs: b })`;
  const b = { n: 1 };
  expect(await inPool(box, body)).toEqual([
    [20_001, b, b],
    [20_002, [b], b],
    [20_003, b, b],
    [1, 2, b],
  ]);
});

test('a named pool recognizes a setup argument by what its handles hold', async ({ box }) => {
  box.write(
    'f.mjs',
    `import { appendFileSync } from 'node:fs';
    export const setup = (args) => args;
    export default (_x, { state }) => { appendFileSync('calls', 'x\\n'); return state[0]; };`,
  );
  const run = (first) =>
    inPool(box, `return pool.call({ module: 'f.mjs' }, 0, { setupArgs: pool.put(floats(3, ${first})) })`, {
      name: 'p',
    });
  expect([await run(1), await run(1), await run(2)]).toEqual([1, 1, 2]);
  expect(box.lines('calls')).toHaveLength(2);
});

test('a handle is released by its disposal and by garbage collection, but not under a task that has it', async ({
  box,
}) => {
  box.env.NODE_OPTIONS = '--expose-gc';
  const body = `
    const handle = pool.put('kept');
    const calling = pool.call((x) => x, handle);
    handle[Symbol.dispose]();
    const result = await calling;
    pool.put('forgotten');
    const before = clientFiles().length;
    await until(() => (gc(), clientFiles().length === 0));
    const other = await openPool({ slots: 1 });
    const foreign = other.put(1);
    const errors = [await failure(pool.call((x) => x, [handle])), await failure(pool.call((x) => x, foreign))];
    await other.close();
    errors.push(await failure(pool.call((x) => x, 0, { setupArgs: foreign })));
    for (const put of [() => other.put(1), () => pool.put(() => 1), () => pool.put([pool.put(1)])]) errors.push(await failure((async () => put())()));
    return [result, before > 0, ...errors]`;
  expect(await inPool(box, body)).toEqual([
    'kept',
    true,
    ...[
      'the handle of "kept" has been disposed of',
      'belongs to another pool',
      'belongs to a pool that has been closed',
      'the pool is closed',
      'the value cannot be put',
      'it has a handle in it',
    ].map((words) => expect.stringContaining(words)),
  ]);
});

test('large values and handles work on a standing pool', async ({ box }) => {
  box.write('f.py', 'def f(x): return len(x)');
  await box.out('drover serve --pool p -j1 --detach');
  const script = box.program(`
    import { connectPool } from 'drover';
    const pool = await connectPool('p');
    const handle = pool.put(new Uint8Array(3e6).fill(2));
    const [doubled] = await pool.map(([a, b]) => a.map((x, at) => x * b[at]), [[new Uint8Array(3e6).fill(3), handle]]);
    const [{ result }] = await pool.broadcast(() => new Uint8Array(1e5));
    console.log(doubled.length, doubled.at(-1), await pool.call({ module: 'f.py' }, handle), result.length);
    await pool.close();`);
  expect(await box.out(`${script}; drover stop --pool p`)).toBe('3000000 6 3000000 100000\n');
});

test('a large first input does not change how Python gets its arguments', async ({ box }) => {
  box.write('f.py', 'def kind(doc): return type(doc).__name__');
  box.write('model.bin', '');
  const body = `
    const inputs = [{ id: 1, doc: 'x'.repeat(70_000) }, { id: 2, doc: 'short' }];
    return pool.map({ module: 'f.py' }, inputs, { file: 'model.bin' });`;
  expect(await inPool(box, body)).toEqual(['dict', 'dict']);
});

test('the checkpoint of a call that has failed goes while its run is open', async ({ box }) => {
  const body = `
    const fail = async (length, { checkpoint }) => {
      await checkpoint('x'.repeat(length));
      throw new Error('given up');
    };
    for await (const { input } of pool.stream(fail, (function* () { for (let n = 0; ; n++) yield 70_000 + n; })())) {
      if (input === 70_030) return valueFiles().length;
    }`;
  expect(await inPool(box, body)).toBeLessThan(30);
});

test('resume prints a large input whole, and a report hides the secrets in it', async ({ box }) => {
  box.write('f.mjs', "export default ({ db, more }) => { throw new Error(db.auth.password + ' ' + more.a.b.token) }");
  const body = `
    const more = pool.put({ a: { b: { token: 'Sh4redT0kenValue' } } });
    const db = { auth: { password: 'Tr0ub4dorNested' } };
    const inputs = [{ db, more: { a: { b: {} } }, text: 'x'.repeat(70_000) }, { db: { auth: {} }, more }];
    const states = [];
    for await (const { state } of pool.stream({ module: 'f.mjs' }, inputs, { name: 'n' })) states.push(state);
    return states;`;
  expect(await inPool(box, body)).toEqual(['failed', 'failed']);
  const { stdout } = await box.sh('drover resume n -k --format jsonl');
  expect(JSON.parse(stdout.split('\n')[0]).input.text).toHaveLength(70_000);
  expect(await box.out('drover results n --json || true')).toMatch(/Tr0ub4dorNested.*Sh4redT0kenValue/s);
  await box.out('drover report n -o report.html');
  expect(box.read('report.html')).not.toMatch(/Tr0ub4dorNested|Sh4redT0kenValue/);
});

test('a line of JSON that looks like a reference to a value is refused', async ({ box }) => {
  box.write('t.jsonl', '{"$drover.file": "notes.txt"}\n');
  expect(await box.sh('drover run --jsonl t.jsonl echo')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('the key $drover.file is reserved'),
  });
});
