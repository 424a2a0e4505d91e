// Stores that earlier releases wrote. A new format adds a fixture here, and never changes one.
import { expect } from 'vitest';
import { lines, ROOT, test } from '../support/box.ts';

/**
 * It is what this left, after `kill -9` while the task `open` was running. The tasks ran in /tmp.
 *
 *     drover run --name kept -j2 --tasks tasks.jsonl
 */
test('a store of format 1 opens whole, and its run goes on', async ({ box }) => {
  await box.out(`mkdir -p home/runs; tar -xzf '${ROOT}/test/fixtures/store-1.tar.gz' -C home/runs`);
  const outcomes = async () =>
    (await box.records('kept')).map(({ state, attempts, stdout }) => [state, attempts, stdout?.length]);
  const stored = [
    ['done', 1, 5],
    ['done', 1, 100_000],
    ['done', 1, 4],
    ['failed', 2, 0],
    ['skipped', 0, 0],
  ];
  expect((await outcomes()).slice(0, 5)).toEqual(stored);
  expect(await box.status('kept')).toMatchObject({ state: 'interrupted', tasks: { total: 6, done: 3, waiting: 1 } });
  expect(await box.out('drover logs kept --task 4')).toContain('no mesh');
  expect(await box.out('drover explain kept')).toContain('exit code 3: no mesh');

  // Its lease names another host, and a new owner would wait for that to fall silent.
  box.env.OPEN = 'now';
  const { bytes, status, stderr } = await box.sh(
    'truncate -s 0 home/runs/kept/owner.1; drover resume kept -k --verify',
  );
  expect([status, lines(stderr).filter((line) => line.includes('damaged'))]).toEqual([1, []]);
  expect(bytes.toString('latin1')).toBe(`caf\xc3\xa9\n${'x'.repeat(100_000)}a\nb\nnow\n`);
  expect(await outcomes()).toEqual([...stored, ['done', 2, 4]]);
});
