// These tests use a run whose input stays open, with real workers and runners.
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { expect } from 'vitest';
import { ROOT, test } from '../support/box.ts';
import { serve } from '../support/pools.ts';

const CANCELLED = 'skipped: it was cancelled';
const OWN = { workers: 1, slots: 1 };
/** A number is returned. A word is logged in the file `ran`, and says what else the call does. */
const TASK = `import * as fs from 'node:fs';
export default async function (input, { attempt, signal }) {
  if (typeof input === 'number') return input;
  if (input.includes('freeze')) process.kill(process.ppid, 'SIGSTOP');
  fs.appendFileSync('ran', input + '\\n');
  if (input.includes('print')) console.log(input);
  if (input.includes('throw')) throw new Error(input);
  const blocks = input.includes('block') && attempt === 1;
  while (blocks && !fs.existsSync('go') && !signal.aborted) await new Promise((done) => setTimeout(done, 10));
  return input === 'pid' ? process.pid : input;
}`;

/** Runs the body of a function that has an open executor as `x`, and gives what it returns. */
async function withExecutor(box, place, body, options = {}) {
  if (place === 'standing') await serve(box, '-j 1');
  box.write('task.mjs', TASK);
  const where = { standing: 'p', own: OWN }[place] ?? place;
  const contents = `import * as fs from 'node:fs';
    import { openExecutor } from './executor-client.ts';
    const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);
    const alive = setInterval(() => {}, 1000);
    openExecutor(${JSON.stringify(where)}, './task.mjs', ${JSON.stringify(options)}).then(async (x) => {
      const go = () => fs.writeFileSync('go', '');
      const value = await (async () => { ${body} })();
      await x.close();
      console.log(JSON.stringify(value));
      clearInterval(alive);
    });`;
  buildSync({
    stdin: { contents, resolveDir: import.meta.dirname },
    outfile: box.path('client.cjs'),
    bundle: true,
    platform: 'node',
    supported: { 'dynamic-import': false },
    external: ['libsql', 'esbuild', 'ioredis'],
    define: { 'import.meta.dirname': JSON.stringify(join(ROOT, 'dist')) },
  });
  return JSON.parse(await box.out(`NODE_PATH=${ROOT}/node_modules exec node client.cjs`));
}

const PLACES = ['own', 'standing'];

test.for(PLACES)('%s pool: calls are withdrawn from the queue, the store and the input', async (place, { box }) => {
  const body = `
    x.add('block');
    await x.until(() => x.started.has(0));
    for (const index of range(1, 40_000)) x.add('call ' + index, index % 1000 ? null : { cpus: 0.5 });
    while (x.run.progress.total < 40_000) await new Promise((done) => setTimeout(done, 20));
    for (const index of range(40_000, 60_000)) x.add('call ' + index);
    const kept = [7, 30_000, 39_999, 50_000];
    const withdrawn = await x.run.withdraw(range(0, 60_000).filter((index) => !kept.includes(index)));
    await x.until(() => x.outcomes.size === withdrawn.length);
    const again = await x.run.withdraw([0, 1, -1]);
    const ends = [...new Set(x.outcomes.values())];
    go();
    await x.until(() => x.outcomes.size === 60_000);
    return [withdrawn.length, withdrawn[0], again, ends]`;
  expect(await withExecutor(box, place, body)).toEqual([59_995, 1, [], [CANCELLED]]);
  expect(box.lines('ran').toSorted()).toEqual(['block', 'call 30000', 'call 39999', 'call 50000', 'call 7']);
});

test.for(PLACES)('%s pool: a call that a worker holds runs exactly if it is not withdrawn', async (place, { box }) => {
  const body = `
    for (const index of range(0, 3000)) x.add(index);
    await x.until(() => x.outcomes.size === 3000);
    const [first, ...rest] = ['block', ...range(0, 200).map((index) => 'call ' + index)].map((input) => x.add(input));
    const withdrawn = [];
    for (const index of rest.filter((index) => index % 2)) withdrawn.push(...(await x.run.withdraw([index])));
    await x.until(() => x.started.has(first));
    const running = await x.run.withdraw([first]);
    go();
    await x.until(() => x.outcomes.size === 3201);
    return [withdrawn.length, running]`;
  expect(await withExecutor(box, place, body)).toEqual([100, []]);
  const odd = Array.from({ length: 100 }, (_, index) => `call ${2 * index + 1}`);
  expect(box.lines('ran')).toEqual(['block', ...odd]);
});

test.for(PLACES)('%s pool: a kill ends a running call, whose output has come meanwhile', async (place, { box }) => {
  const body = `
    x.add('print and block');
    x.add('other');
    await x.until(() => x.printed.has(0));
    const withdrawn = await x.run.withdraw([0], { kill: true });
    await x.until(() => x.outcomes.size === 2);
    return [withdrawn, [...x.started][0], x.printed.get(0), x.outcomes.get(0), x.outcomes.get(1)]`;
  const ends = await withExecutor(box, place, body, { retries: 3 });
  expect(ends).toEqual([[0], 0, 'print and block\n', CANCELLED, 'other']);
  expect(box.lines('ran')).toEqual(['print and block', 'other']);
});

test("a call is withdrawn from behind the current one in a runner's batch", async ({ box }) => {
  const body = `
    for (const index of range(0, 3000)) x.add(index);
    await x.until(() => x.outcomes.size === 3000);
    const [{ pid }] = await x.pool.workers();
    // The first goes to the idle slot alone, and the rest make a batch.
    const [, , second] = [0, 'freeze and block', 'second', 'third'].map((input) => x.add(input));
    while (!fs.existsSync('ran')) await new Promise(setImmediate);
    const withdrawn = x.run.withdraw([second]);
    // Input 0 is done, so this answer only shows that the order has been sent.
    await x.run.withdraw([0]);
    process.kill(pid, 'SIGCONT');
    return withdrawn.finally(go)`;
  expect(await withExecutor(box, 'own', body)).toEqual([3002]);
  expect(box.lines('ran')).toEqual(['freeze and block', 'third']);
});

test('silent calls come as values, beside calls that print or fail, in a continued run too', async ({ box }) => {
  const body = (first) => `
    await x.call(${first});
    for (const index of range(1, 5000)) x.add(index % 100 ? ${first} + index : (index % 200 ? 'print ' : 'throw ') + ${first});
    await x.until(() => x.outcomes.size === 5000);
    const isRight = [...x.compact].every((index) => x.outcomes.get(index) === ${first} + index);
    return [x.compact.size, isRight, x.printed.get(100), x.outcomes.get(200)]`;
  for (const first of [0, 10_000]) {
    const ends = await withExecutor(box, 'own', body(first), { name: 'calls' });
    expect(ends).toEqual([4951, true, `print ${first}\n`, `failed: Error: throw ${first}`]);
  }
});

test('a later script gets stored results call by call, and runs what was withdrawn', async ({ box }) => {
  const first = `
    await x.call('one');
    x.add('block');
    const withdrawn = await x.run.withdraw([x.add('two')]);
    go();
    return withdrawn`;
  expect(await withExecutor(box, 'own', first, { name: 'calls' })).toEqual([2]);
  const second = `
    const withdrawn = await x.run.withdraw([x.add('block'), x.add('three')]);
    return [withdrawn, await x.call('two'), await x.call('one'), x.outcomes.get(0)]`;
  expect(await withExecutor(box, 'own', second, { name: 'calls' })).toEqual([[1], 'two', 'one', 'block']);
  expect(box.lines('ran')).toEqual(['one', 'block', 'two']);
});

test('a straggler gets a copy although the input is open', async ({ box }) => {
  const body = "return [await x.call(1), await x.call('block')]";
  expect(await withExecutor(box, { workers: 1, slots: 2 }, body, { speculate: true })).toEqual([1, 'block']);
  expect(box.lines('ran')).toEqual(['block', 'block']);
});

test('calls that come one at a time stay with one runner', async ({ box }) => {
  const body = "return new Set([await x.call('pid'), await x.call('pid'), await x.call('pid')]).size";
  expect(await withExecutor(box, { workers: 1, slots: 3 }, body)).toBe(1);
});

test('workers go when the run is idle, and come back for its next call', async ({ box }) => {
  const body = `
    await x.call(1);
    while ((await x.pool.workers()).length > 0) await new Promise((done) => setTimeout(done, 50));
    return [await x.call(2), x.notices]`;
  expect(await withExecutor(box, { ...OWN, idleTimeout: 0.2 }, body)).toEqual([2, []]);
});

test('a run without a name that is closed early does not go on in a standing pool', async ({ box }) => {
  const body = `
    x.add('block');
    x.add('later');
    await x.until(() => x.started.has(0));
    process.on('unhandledRejection', () => {});
    await x.run.close();
    console.log('null');
    process.exit();`;
  await withExecutor(box, 'standing', body);
  expect(await box.out('drover run --pool p echo ::: free')).toBe('free\n');
  expect(box.lines('ran')).not.toContain('later');
});
