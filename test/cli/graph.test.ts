import { expect } from 'vitest';
import { gate, lines, test, until } from '../support/box.ts';

const jsonl = (...tasks) => tasks.map((task) => `${JSON.stringify(task)}\n`).join('');
const task = (id, after, command = '') => ({ id, after, command: `${command}echo ${id} | tee -a ran` });

test('tasks run after those that they name, and by priority', async ({ box }) => {
  box.write(
    't.jsonl',
    jsonl(task('last', ['a', 2]), task('a', 'first'), { ...task(2, ['first']), priority: 1 }, task('first')),
  );
  expect(await box.out('drover run -j1 --tasks t.jsonl')).toBe('first\n2\na\nlast\n');
});

test("a failed task's dependants are skipped with the cause, and run on resume --failed", async ({ box }) => {
  box.write('t.jsonl', jsonl(task('a', [], 'test -e go && '), task('b', 'a'), task('c', ['b', 'd']), task('d')));
  const { status, stderr } = await box.sh('drover run --name g --tasks t.jsonl');
  expect([status, stderr]).toEqual([1, expect.stringContaining('1 of 4 done, 1 failed, 2 skipped')]);
  expect((await box.status()).tasks).toMatchObject({ total: 4, done: 1, failed: 1, skipped: 2, waiting: 0 });
  expect((await box.records()).slice(1, 3)).toMatchObject([
    { state: 'skipped', error: 'it comes after "a", which failed', attempts: 0, exitCode: null },
    { state: 'skipped', error: 'it comes after "b", which was skipped because of "a"' },
  ]);
  expect((await box.sh('drover resume')).status).toBe(1);
  box.write('go');
  expect(await box.out('drover resume --failed -k')).toBe('a\nb\nc\nd\n');
  expect(box.lines('ran')).toEqual(['d', 'a', 'b', 'c']);
});

test('a graph goes on after kill -9, by resume and by its line', async ({ box }) => {
  box.write(
    't.jsonl',
    jsonl(task('d', 'c'), task('c', 'b', `${gate('two')}; `), task('b', 'a', `${gate('one')}; `), task('a')),
  );
  const line = 'exec drover run --name g --tasks t.jsonl';
  for (const [text, done, file] of [
    [line, 1, 'one'],
    ['exec drover resume', 2, 'two'],
  ]) {
    const run = box.start(text);
    await box.untilStatus(({ tasks }) => tasks.done === done && tasks.running === 1);
    await run.kill('SIGKILL');
    await box.untilNoProcesses();
    box.write(file);
  }
  expect([lines(await box.out(line)).length, box.lines('ran')]).toEqual([4, ['a', 'b', 'c', 'd']]);
});

const BAD = [
  [[task('b', 'frist')], 'line 2: it comes after "frist", and no task has that id\nDid you mean "first"?'],
  [[task('first')], 'line 2: two tasks have the id "first"'],
  [[task('a', 'c'), task('b', 'a'), task('c', ['first', 'b'])], 'cycle: "a" after "c" after "b" after "a"'],
  [[task(1, '1')], 'cycle: "1" after "1"'],
  [[{ ...task('a'), memory: 'lots' }], 'line 2: memory: "lots" is not a size'],
];

test.for(BAD)('%j is refused before anything runs, from a file or a pipe', async ([tasks, words], { box }) => {
  box.write('t.jsonl', jsonl(...[task('first'), tasks].flat()));
  for (const line of [
    'drover run --tasks t.jsonl',
    'cat t.jsonl | drover run --tasks -',
    'drover run --tasks - < t.jsonl',
  ])
    expect(await box.sh(line)).toMatchObject({ status: 2, stderr: expect.stringContaining(words) });
  expect(box.read('ran')).toBe('');
});

test('a pipe that stays open has its tasks run as they come, also those of a higher priority', async ({ box }) => {
  const run = box.start('drover run --tasks -');
  for (const [index, priority] of [1, 5, 0].entries()) {
    run.stdin.write(jsonl({ ...task(index), priority }));
    await until(() => box.lines('ran').length > index);
  }
  run.stdin.end(jsonl(task('y', 'z'), task('z', 0)));
  expect(await run.ended).toMatchObject({ status: 0, stdout: '0\n1\n2\nz\ny\n' });
});

test('a graph larger than the window runs in order, each task listed before its parent', async ({ box }) => {
  const body = `const order = [];
    const after = (index) => (index < 15000 ? index + 15000 : []);
    for await (const { input } of pool.stream((x) => x, range(30000), { after })) order.push(input);
    const places = new Map(order.map((input, place) => [input, place]));
    return [order.length, range(15000).every((index) => places.get(index) > places.get(index + 15000))]`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual([30_000, true]);
});

test('a task that frees more tasks than the window holds has them all run, the highest priority first', async ({
  box,
}) => {
  const body = `const order = [];
    const graph = { after: (index) => (index > 0 ? 0 : []), priority: (index) => 1 + Number(index === 10000) };
    for await (const { input } of pool.stream((x) => x, range(40000), graph)) order.push(input);
    return [new Set(order).size, order.slice(0, 3)]`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual([40_000, [0, 10_000, 1]]);
});

test('the library has ids, priorities, resources and their errors', async ({ box }) => {
  const body = `const jobs = [{ name: 'b', needs: 'a' }, { name: 'a' }, { name: 'c' }];
    const graph = { id: ({ name }) => name, after: ({ needs }) => needs };
    const records = await all(pool.stream(({ name }) => { if (name === 'a') throw new Error('no'); }, jobs, graph));
    const order = [];
    for await (const { input } of pool.stream((x) => x, [1, 3, 2], { priority: (x) => x })) order.push(input);
    return [records.map(({ state }) => state), order,
      await pool.map(() => process.env.DROVER_CPUS, [0.5, 1], { cpus: (x) => x }),
      await failure(pool.call(() => 1, null, { memory: '900T' })),
      await failure(pool.map((x) => x, [0, 1], { after: (x) => 1 - x })),
      await failure(pool.map((x) => x, [0], { gpus: () => 'many' }))]`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual([
    ['skipped', 'failed', 'done'],
    [3, 2, 1],
    ['0.5', '1'],
    expect.stringContaining('failed: no site can hold it'),
    expect.stringContaining('cycle'),
    expect.stringContaining('gpus of input 0: "many" is not'),
  ]);
});

test('a task gets the files that those before it returned', async ({ box }) => {
  box.write(
    't.jsonl',
    jsonl({ id: 'b', after: 'a', command: 'cat a.out a.out > b.out' }, { id: 'a', command: 'echo a > a.out' }),
  );
  expect(await box.out("drover run --tasks t.jsonl --return '*.out'; cat b.out")).toBe('a\na\n');
});
