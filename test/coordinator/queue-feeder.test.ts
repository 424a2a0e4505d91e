// An input that must be stored whole before any of it runs.
import { readdirSync, readlinkSync } from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import { QueueFeeder } from '../../src/coordinator/queue-feeder.ts';
import { checkWholeInputLimit } from '../../src/coordinator/read-ahead.ts';
import { Store } from '../../src/store/store.ts';
import { unlessMissing } from '../../src/system/files.ts';
import { test } from '../support/box.ts';

const LONG = JSON.stringify('y'.repeat(2 ** 20));

async function shuffledRun(box) {
  const store = await Store.open(box.path('pool'), { notify() {} });
  onTestFinished(() => store.close());
  const writer = store.openRun('run', { shuffle: true });
  await writer.beginInput({ computeKey: (input) => input });
  const feeder = new QueueFeeder({ writer, store, notify() {} }, () => {});
  const read = (batches, stopped = new AbortController()) =>
    feeder.storeInput({ batches, readAhead: 'endless' }, stopped.signal);
  return { store, writer, read };
}

/** Enough that what follows is put aside. */
function* thenMany(rest) {
  yield { inputs: Array(65).fill(LONG) };
  yield* rest;
}

test('an endless one is refused without being stored', async ({ box }) => {
  const { store, writer, read } = await shuffledRun(box);
  const isSpool = (fd) =>
    unlessMissing(() => readlinkSync(`/proc/self/fd/${fd}`))?.startsWith(`${store.folder}/.input-`);
  const spools = () => readdirSync('/proc/self/fd').filter(isSpool).length;
  let mostSpools = 0;
  function* endless() {
    for (const inputs = Array(100_000).fill('1'); ; mostSpools ||= spools()) yield { inputs };
  }
  await expect(read(thenMany(endless()))).rejects.toThrow('over the limit of 20,000,000 tasks or 4 GiB');
  expect(writer.totals.total).toBe(65);
  expect([mostSpools, spools()]).toEqual([1, 0]);
});

test('what was put aside is stored whole and in order', async ({ box }) => {
  const { store, writer, read } = await shuffledRun(box);
  function* rest() {
    yield { inputs: ['"é"', '2'], taskOptions: [{ affinity: 'k' }, null] };
    yield { inputs: ['3'], taskOptions: [{ priority: 7 }] };
    expect(writer.totals.total).toBe(65);
  }
  await read(thenMany(rest()));
  const columns = { input: 'input', affinity: 'affinity', taskOptions: 'terms' };
  expect(store.read((database) => database.rows(columns, 'FROM tasks WHERE task > 65 ORDER BY task'))).toEqual([
    { input: '"é"', affinity: '"k"', taskOptions: null },
    { input: '2', affinity: null, taskOptions: null },
    { input: '3', affinity: null, taskOptions: '{"priority":7}' },
  ]);
  expect(writer.inputOpen).toBe(false);
});

test('an endless one that is being put aside can be stopped', async ({ box }) => {
  const { writer, read } = await shuffledRun(box);
  const stopped = new AbortController();
  function* endless() {
    setImmediate(() => stopped.abort());
    for (;;) yield { inputs: ['1'] };
  }
  await read(thenMany(endless()), stopped);
  expect([writer.totals.total, writer.inputOpen]).toEqual([65, true]);
});

test('the limit itself is within the limit', () => {
  const check = (tasks, chars) => () => checkWholeInputLimit(tasks, { tasks, chars });
  expect(check(20_000_000, 2 ** 32)).not.toThrow();
  expect(check(20_000_001, 1)).toThrow('over the limit');
  expect(check(1, 2 ** 32 + 1)).toThrow('over the limit');
});
