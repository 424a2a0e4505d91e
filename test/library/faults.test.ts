// Whatever one call does, in the middle of a batch, costs that call alone.
import { expect } from 'vitest';
import { poolScript, test, until } from '../support/box.ts';

test.for([
  ['process.exit(0)', "it ended its runner's process, with exit code 0"],
  ["process.kill(process.pid, 'SIGSEGV')", 'killed by SIGSEGV'],
  ['for (const hoard = []; ; ) hoard.push(new Array(1e5).fill(0))', 'ran out of memory'],
  ['for (;;)', 'timed out after 4s'],
  ['return new Promise(() => {})', 'timed out after 4s'],
  ["throw 'a string'", "it threw 'a string', which is not an Error"],
  ['throw null', 'it threw null'],
  ["return new Promise(() => setTimeout(() => { throw new Error('stray'); }))", 'exit code 1'],
  ['return () => {}', 'its result cannot be sent'],
])('%s', async ([fault, error], { box }) => {
  const options = {
    timeout: error.startsWith('timed') ? '4s' : '5m',
    env: error.includes('memory') ? { NODE_OPTIONS: '--max-old-space-size=64' } : {},
  };
  const body = `
    const records = await all(pool.stream((x) => {
      require('node:fs').writeSync((globalThis.log ??= require('node:fs').openSync('ran', 'a')), x + '\\n');
      if (x === 2500) ${fault};
      return x;
    }, range(4000), ${JSON.stringify(options)}));
    return records.filter(({ input, result, attempts }) => result !== input || attempts !== 1)`;
  expect(await box.withPool({ slots: 1 }, body)).toMatchObject([
    { input: 2500, state: 'failed', attempts: 1, error: expect.stringContaining(error) },
  ]);
  expect(box.lines('ran')).toHaveLength(4000);
});

test('calls behind one that blocks move to another slot', async ({ box }) => {
  // The blocking call ends only when all the others have.
  const body = `
    const task = (x) => { if (x === 2500) while (!require('node:fs').existsSync('go')); return x; };
    const onProgress = ({ done }) => done === 3999 && fs.writeFileSync('go', '');
    return (await pool.map(task, range(4000), { onProgress })).length`;
  expect(await box.withPool({ workers: 2, slots: 1 }, body)).toBe(4000);
});

test('an input that cannot be sent fails its own task', async ({ box }) => {
  const body =
    "return [(await all(pool.stream((x) => x, [1, { f() {} }, 3]))).map(({ state }) => state), await failure(pool.map((x) => x, [1, Symbol('s')]))]";
  expect(await box.withPool({}, body)).toEqual([
    ['done', 'failed', 'done'],
    expect.stringMatching(/^task 2 .*its input cannot be sent.*could not be cloned/),
  ]);
});

test('large values go both ways', async ({ box }) => {
  const body =
    'return (await pool.map((x) => x.reverse(), range(3).map((n) => new Uint8Array(30e6).fill(n, 0, 1)))).map((x) => x.at(-1))';
  expect(await box.withPool({ slots: 2 }, body)).toEqual([0, 1, 2]);
});

test('what a call prints is its own, even within a batch', async ({ box }) => {
  const body = `
    const records = await all(pool.stream((x) => { if (x % 700 === 0) console.log(String(x).repeat(x === 2100 ? 1e5 : 1)); }, range(3000)));
    return records.filter(({ stdout }) => stdout).map(({ input, stdout }) => [input, stdout.length])`;
  expect(await box.withPool({ slots: 2 }, body)).toEqual([
    [0, 2],
    [700, 4],
    [1400, 5],
    [2100, 400_001],
    [2800, 5],
  ]);
});

test('a function that spins past the heartbeat timeout runs once', async ({ box }) => {
  const body =
    'return pool.call((_, { attempt }) => { for (const end = Date.now() + 5000; Date.now() < end; ); return attempt; })';
  expect(await box.withPool({ heartbeatTimeout: '2s' }, body)).toBe(1);
});

test('a promise that one call leaves rejected fails no other', async ({ box }) => {
  const body =
    "return (await pool.map((x) => { if (x === 2500) void Promise.reject(new Error('stray')); return x; }, range(4000))).length";
  expect(await box.withPool({ slots: 1 }, body)).toBe(4000);
});

test('a script that is killed while its pool is being made leaves no files', async ({ box }) => {
  const dying = `import fs from 'node:fs';
    fs.renameSync = () => process.kill(process.pid, 'SIGKILL');
    await (await import('drover')).openPool();`;
  expect(await box.sh(box.program(dying))).toMatchObject({ status: null });
  await box.untilNoProcesses();
  expect(await box.out('ls -A home/pools')).toBe('');
});

test('a pool that cannot be opened leaves no guard waiting', async ({ box }) => {
  box.write('home');
  const retrying = `import { openPool } from 'drover';
    await openPool().catch((error) => console.log(error.code));
    process.stdin.resume();`;
  const run = box.start(box.program(retrying));
  expect(await until(() => run.sofar().stdout)).toBe('STORE\n');
  await until(() => box.processes().length === 1);
});

test("the guard's command removes no folder but a pool's", async ({ box }) => {
  box.write('data/precious', 'x');
  expect((await box.sh('drover --abandoned-pool $PWD/data')).status).toBe(3);
  expect(box.read('data/precious')).toBe('x');
});

test('inputs that throw at once leave a stored map as it was', async ({ box }) => {
  const body = `
    await pool.map(shell('echo {}'), [1, 2, 3], { name: 'r' });
    const broken = (function* () { throw new Error('no such folder'); })();
    return failure(pool.map(shell('echo {}'), broken, { name: 'r' }))`;
  expect(await box.withPool({}, body)).toBe('no such folder');
  expect(JSON.parse(await box.out('drover status r --json')).tasks).toMatchObject({ total: 3, done: 3 });
});

test.for([
  ['rm -r out/{sample}', [{ sample: 'a' }, { smaple: 'b' }], 'input 1: has no {sample}'],
  ['rm -r out/{2}', [['x', 'a'], ['y']], 'input 1: has no {2}'],
])('%s does not run with an input that lacks its value', async ([command, inputs, message], { box }) => {
  await box.out('mkdir -p out/a out/b');
  const map = `pool.map(shell(${JSON.stringify(command)}), ${JSON.stringify(inputs)})`;
  const script = poolScript({ slots: 1 }, `return ${map}.catch(({ code, message }) => [code, message]);`);
  expect(JSON.parse(await box.out(box.program(script)))).toEqual(['INPUT', expect.stringContaining(message)]);
  expect(await box.out('ls out')).toBe('a\nb\n');
});
