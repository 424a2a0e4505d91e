import { expect } from 'vitest';
import { test } from '../support/box.ts';

const WHERE = '(x, { worker, slot }) => new Promise((done) => setTimeout(done, 5, worker + slot))';
const BLOCK =
  "(x) => { require('node:fs').writeFileSync('started' + x, ''); while (!require('node:fs').existsSync('go')); return x; }";

test('affinity brings a key back to its runner, for another function too', async ({ box }) => {
  const body = `
    const first = await pool.map(${WHERE}, range(80), { affinity: String });
    const second = await pool.map((x, context) => context.worker + context.slot, range(80).reverse(), { affinity: String });
    return [new Set(first).size, second.reverse().filter((place, index) => place === first[index]).length]`;
  const [places, hits] = await box.withPool({ workers: 2, slots: 2 }, body);
  expect(places).toBe(4);
  expect(hits).toBeGreaterThanOrEqual(72);
});

test.for([
  ['a busy worker', 2, `pool.call(${BLOCK}, 0, options); await until(() => fs.existsSync('started0'));`],
  ['a busy slot', 1, `pool.call(${BLOCK}, 0, options); await until(() => fs.existsSync('started0'));`],
  ['a dead worker', 2, "process.kill((await pool.workers()).find(({ id }) => home.startsWith(id)).pid, 'SIGKILL');"],
])('affinity does not hang on %s', async ([, workers, block], { box }) => {
  const body = `
    const options = { affinity: () => 'key' };
    const home = await pool.call(${WHERE}, 0, options);
    ${block}
    const moved = await pool.call(${WHERE}, 0, options);
    fs.writeFileSync('go', '');
    await until(async () => (await pool.workers()).every(({ running }) => running === 0));
    return moved !== home`;
  expect(await box.withPool({ workers, slots: 2 / Number(workers) }, body)).toBe(true);
});

test('worker pins tasks, and they fail rather than hang when it goes', async ({ box }) => {
  const body = `
    const places = await pool.map(${WHERE}, range(9), { worker: 'local-2' });
    const doomed = pool.map(() => process.kill(process.ppid, 'SIGKILL'), range(9), { worker: 'local-2' });
    return [[...new Set(places)], await failure(doomed)]`;
  expect(await box.withPool({ workers: 2, slots: 1 }, body)).toEqual([
    ['local-21'],
    expect.stringContaining('pinned to worker local-2'),
  ]);
});

test('broadcast reaches busy workers, and reports one that does not answer', async ({ box }) => {
  const body = `
    const busy = pool.map(${BLOCK}, [0, 1]);
    await until(() => fs.existsSync('started0') && fs.existsSync('started1'));
    const byWorker = (answers) => answers.sort((a, b) => a.worker.localeCompare(b.worker));
    const whileBusy = [await pool.broadcast((_, { worker }) => worker), await pool.broadcast(shell('echo $DROVER_WORKER')), await pool.broadcast(() => null.x)];
    const { pid } = (await pool.workers()).find(({ id }) => id === 'local-1');
    process.kill(pid, 'SIGSTOP');
    const stalled = await pool.broadcast(() => 1, { timeout: 1 });
    process.kill(pid, 'SIGCONT');
    fs.writeFileSync('go', '');
    return [...whileBusy.map(byWorker), byWorker(stalled)[0], await busy]`;
  const ids = ['local-1', 'local-2'];
  expect(await box.withPool({ workers: 2, slots: 1 }, body)).toEqual([
    ids.map((worker) => ({ worker, result: worker })),
    ids.map((worker) => ({ worker, result: `${worker}\n` })),
    ids.map((worker) => ({ worker, error: expect.stringContaining('TypeError') })),
    { worker: 'local-1', error: 'it did not answer in 1s' },
    [0, 1],
  ]);
});

test('a broadcast to runners reaches their caches', async ({ box }) => {
  const body = `
    await pool.map((x, { cache }) => cache.set(x, x).size, range(50));
    return pool.broadcast((_, { cache }) => cache.size, { scope: 'runner' })`;
  const answers = await box.withPool({ workers: 2, slots: 2 }, body);
  expect(answers.map(({ slot }) => slot)).toEqual([1, 2, 1, 2]);
  expect(answers.reduce((sum, { result }) => sum + result, 0)).toBe(50);
});

test('workers are described, and one that is drained finishes its task first', async ({ box }) => {
  const body = `
    await pool.call(() => void (globalThis.big = Buffer.alloc(2e8, 1)));
    const busy = pool.call(${BLOCK}, 0);
    await until(() => fs.existsSync('started0'));
    const [before] = await pool.workers();
    const drained = pool.drain(before);
    await until(async () => (await pool.workers())[0].state === 'draining');
    fs.writeFileSync('go', '');
    await drained;
    return [before, await busy, await pool.call((_, { worker, attempt }) => [worker, attempt])]`;
  const [before, ...rest] = await box.withPool({ slots: 1 }, body);
  expect(before).toMatchObject({
    id: 'local-1',
    pilot: 'local-1',
    site: 'local',
    state: 'busy',
    running: 1,
    totals: { done: 1, failed: 0 },
  });
  expect(before.memoryBytes).toBeGreaterThan(2e8);
  expect(before.cpuSeconds).toBeGreaterThan(0);
  expect(rest).toEqual([0, ['local-2', 1]]);
});

test('draining nobody is refused', async ({ box }) => {
  expect(await box.withPool({ idleTimeout: 1 }, 'return failure(pool.drain())')).toBe(
    'drain needs a worker, or its id',
  );
});
