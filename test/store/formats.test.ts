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

test('damage to the packed output of format 1 is still detected', async ({ box }) => {
  await box.out(`mkdir -p home/runs; tar -xzf '${ROOT}/test/fixtures/store-1.tar.gz' -C home/runs`);
  await box.out('echo y | dd of=home/runs/kept/packs/1-1.pack conv=notrunc status=none');
  expect(await box.sh('drover results kept')).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('stdout of task 2 is damaged'),
  });
});

test('reading a store of format 1 leaves it as it is, and its done tasks count as up to date', async ({ box }) => {
  await box.out(`mkdir -p home/runs; tar -xzf '${ROOT}/test/fixtures/store-1.tar.gz' -C home/runs`);
  await box.out('truncate -s 0 home/runs/kept/owner.1; cp -a home before');
  const records = await box.records('kept');
  expect(await box.out('drover resume kept --dry-run')).toMatch(
    /^# 1 to run \(open: unfinished\), 3 up to date, 2 failed/,
  );
  await box.out('diff -r before home');

  box.write(
    'tasks',
    records
      .slice(0, 3)
      .map(({ input }) => JSON.stringify(input))
      .join('\n'),
  );
  const { stderr } = await box.sh(`cd /tmp; drover run --name kept --tasks '${box.path('tasks')}' > /dev/null`);
  expect(stderr).toBe('drover: run kept: 0 to run, 3 up to date\n');
  expect(await box.records('kept')).toEqual(records.slice(0, 3));
  // The third task comes after the first.
  await box.out('drover redo kept --task 1 > /dev/null');
  expect((await box.records('kept')).map(({ attempts }) => attempts)).toEqual([2, 1, 2]);
});

/**
 * It is what this left in /tmp.
 *
 *     drover run --name named 'cat "$HERE/{}"' ::: f g
 */
test('the files of tasks of format 1 are watched from their first continuation', async ({ box }) => {
  await box.out(`mkdir -p home/runs; tar -xzf '${ROOT}/test/fixtures/store-1-files.tar.gz' -C home/runs`);
  box.env.HERE = box.path('.');
  expect(await box.out('echo f > f; echo g > g; drover resume named -k')).toBe('1\n2\n');
  expect((await box.sh('echo G > g; drover resume named')).stderr).toContain('/g changed');
  expect(await box.out('drover resume named -k --update')).toBe('1\nG\n');
});

/**
 * It is what these left in /tmp. The task `b` comes after `a`, and its command gained a `!` between the two lines.
 *
 *     V=1 drover run --name kept -k --env V --tasks -
 *     V=2 drover run --name kept -k --env V --keep-done --tasks -
 */
test('a store of format 2 opens whole, with its stamps and marks', async ({ box }) => {
  await box.out(`mkdir -p home/runs; tar -xzf '${ROOT}/test/fixtures/store-2.tar.gz' -C home/runs`);
  expect(await box.records('kept')).toMatchObject([
    { stdout: 'a1\n', outdated: 'the variable V changed' },
    { stdout: 'b1\n', outdated: 'its command or variables changed' },
  ]);
  expect(await box.out('V=2 drover resume kept')).toBe('a1\nb1\n');
  expect((await box.sh('V=3 drover resume kept')).stderr).toContain('variable V changed');
  expect(await box.out('V=3 drover resume kept --update')).toBe('a3\nb3!\n');
});

/**
 * The pool was stopped while the second call was waiting for the variable OPEN. The function's files are not kept.
 *
 *     drover serve --pool lab -j 2 --detach
 *     drover run --pool lab --name fit --detach --function study/fit.py:fit ::: 1 2 3
 *     drover stop --pool lab
 */
test("a standing pool of format 1 goes on with a Python function's run, from the code that it stored", async ({
  box,
}) => {
  await box.out(`mkdir -p home; tar -xzf '${ROOT}/test/fixtures/store-1-standing.tar.gz' -C home`);
  await box.out('OPEN=now drover serve --pool lab --detach');
  await box.out('drover wait fit');
  await box.out('drover stop --pool lab');
  expect((await box.records('fit')).map(({ result }) => result)).toEqual(['11é', '22é', '33é']);
});
