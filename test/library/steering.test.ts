// A script steers any stored run and its own pool, and the commands steer a script's named map.
import { expect } from 'vitest';
import { poolScript, test } from '../support/box.ts';
import { HELD, started, tasks, untilStarted } from '../support/steering.ts';

const withRun = async (box, body) =>
  JSON.parse(
    await box.out(
      box.program(`import * as fs from 'node:fs';
        import { getRun } from 'drover';
        const failure = (promise) => promise.then(() => 'it succeeded', (error) => error.message);
        const run = await getRun();
        console.log(JSON.stringify((await (async () => { ${body} })()) ?? null));`),
    ),
  );
const ON_END = 'echo $DROVER_STATE $DROVER_DONE $DROVER_FAILED >> ended';

test('a script steers a live run, and starts it again once it has ended', async ({ box }) => {
  box.write('bad.b');
  await box.out(`drover run --name r --detach -j 1 ${HELD} ::: a b c`);
  await untilStarted(box, 1);
  const seen = await withRun(
    box,
    `await run.pause();
     const paused = (await run.status()).state;
     await run.set({ slots: 2, retries: 0 });
     const added = await run.add(['d', 5]);
     await run.cancel({ where: { input: 'c' } });
     const nothing = [await run.cancel({ task: [] }), await run.redo({ state: [] }), await run.tasks({ task: [] })];
     const refusals = [];
     for (const choice of [{}, { task: undefined }, [], null, { tasks: [1] }, { where: { input: undefined } }])
       refusals.push(await failure(run.cancel(choice)));
     const aborted = await failure(run.wait({ signal: AbortSignal.abort(new Error('enough')) }));
     const states = (await run.tasks()).map(({ input, state }) => input + ' ' + state);
     await run.resume();
     fs.writeFileSync('go', '');
     const first = await run.wait();
     fs.rmSync('bad.b');
     await run.redo({ failed: true });
     const second = await run.wait();
     return { name: run.name, paused, added, nothing, refusals, aborted, states, counts: [first.tasks, second.tasks] };`,
  );
  const none = { message: 'no task was chosen', isLive: true };
  expect(seen).toMatchObject({
    name: 'r',
    paused: 'paused',
    added: { message: 'added 2 tasks', isLive: true },
    nothing: [none, none, []],
    refusals: [/which tasks/, /which tasks/, /an object/, /an object/, /no option "tasks"/, /where.input/].map((text) =>
      expect.stringMatching(text),
    ),
    aborted: 'enough',
    states: ['a running', 'b waiting', 'c cancelled', 'd waiting', '5 waiting'],
    counts: [
      { done: 3, failed: 1, cancelled: 1 },
      { done: 4, failed: 0, cancelled: 1 },
    ],
  });
  expect(started(box)).toEqual(['5', 'a', 'b', 'b', 'd']);
});

test('a run that a script has cancelled and resumed outlasts the script', async ({ box }) => {
  await box.out(`drover run --detach -j 1 ${HELD} ::: a b`);
  const body = `await run.cancel(); const { state } = await run.status();
    return [state, await failure(run.redo({ task: 9 })), await run.resume()];`;
  expect(await withRun(box, body)).toEqual([
    'cancelled',
    expect.stringContaining('has no task 9'),
    { message: 'started in the background', isLive: true },
  ]);
  box.write('go');
  await box.out('drover wait');
  expect(await box.out('drover results')).toBe('out a\nout b\n');
});

const CSV = 'name,n\n';
test.for([
  ['lines', "'echo {}' ::: a", ['b c', 7], "::: 'b c' 7"],
  ['a range', "--range 1-2 'echo {}'", [3, 4], '--range 3-4'],
  [
    'two sources',
    "'echo {2} {1}' ::: a ::: 1",
    [
      ['b', 2],
      ['c', 3],
    ],
    '::: b c :::+ 2 3',
  ],
  ['cells', "--colsep , 'echo {2}' ::: a,1", [['b,c', 2]], "--colsep ';' ::: 'b,c;2'"],
  ['batches', "-n 2 'echo {}' ::: a b", ['c', 'd', 'e'], '::: c d e'],
  [
    'a table',
    "--table first.csv --key '{name}' 'echo {n}'",
    [
      { n: 2, Name: ' a "b",\n;c' },
      { Name: '#x', n: null },
    ],
    "--comment '' --table more.csv",
  ],
  ['a file', "--table first.csv 'echo {n}'", { table: 'more.csv', comment: '' }, "--comment '' --table more.csv"],
  [
    'a table and values',
    "--table first.csv 'echo {name}' ::: x",
    [[{ name: 'a', n: 1 }, 'y']],
    '--table first.csv ::: y',
  ],
  ['JSON', "--jsonl first.jsonl 'echo {id}'", [{ id: 'b', command: 'echo b' }], '--jsonl more.jsonl'],
  ['a task file', '--tasks first.jsonl', [{ id: 'b', command: 'echo b' }], '--tasks more.jsonl'],
])('add gives the tasks that the command gives, for %s', async ([, line, values, words], { box }) => {
  box.write('first.csv', `${CSV}a,1\n`);
  box.write('more.csv', `${CSV}" a ""b"",\n;c",2\n#x,\n`);
  box.write('first.jsonl', '{"id":"a","command":"echo a"}\n');
  box.write('more.jsonl', '{"id":"b","command":"echo b"}\n');
  for (const typed of [
    ['run --name typed', line],
    ['add typed', words],
    ['run --name scripted', line],
  ])
    await box.out(`drover ${typed.flat().map(String).join(' ')}`);
  expect(await withRun(box, `return run.add(${JSON.stringify(values)});`)).toMatchObject({ isLive: false });
  const inputs = async (name) => (await tasks(box, name)).map(({ input }) => input);
  expect(await inputs('scripted')).toEqual(await inputs('typed'));
});

test('inputs that do not fit the run are refused whole', async ({ box }) => {
  box.write('first.csv', `${CSV}a,1\n`);
  await box.out("drover run --table first.csv --key '{name}' --retries '{n}' 'echo {n}'");
  const good = { name: 'b', n: 1 };
  const refused = [
    [['x'], /has the columns name, n, and this input has one value/],
    [[{ name: 'b', m: 1 }], /this input has the columns name, m|"n"/],
    [[good, { name: 'c' }], /^input 1 does not have the same keys/],
    [[good, { name: 'c', n: [1] }], /^input 1 has a list/],
    [[good, { name: 'c', n: 'many' }], /^(?!.*drover-add).*input 1/],
    [[good, { name: 'a', n: 1 }], /key "?a"? already/],
    ['b', /an array of inputs/],
    [{ table: 'absent.csv' }, /cannot read absent.csv/],
  ];
  const body = `const all = [];
    for (const inputs of ${JSON.stringify(refused.map(([inputs]) => inputs))}) all.push(await failure(run.add(inputs)));
    return all;`;
  expect(await withRun(box, body)).toEqual(refused.map(([, text]) => expect.stringMatching(text)));
  expect((await box.status()).tasks.total).toBe(1);
});

test('a script pauses and resizes its own pool, under a map that reads its inputs lazily', async ({ box }) => {
  const body = `const count = () => (fs.existsSync('started') ? fs.readFileSync('started', 'utf8').split('\\n').length - 1 : 0);
    await pool.pause();
    let waitingFor;
    const mapped = pool.map(shell(${HELD}), range(6).values(), { onProgress: (progress) => ({ waitingFor } = progress) });
    await until(() => /resumed/.test(waitingFor));
    const whilePaused = count();
    await pool.resume();
    await until(() => count() === 1);
    await pool.set({ slots: 6 });
    await until(() => count() === 6);
    fs.writeFileSync('go', '');
    return [whilePaused, (await mapped).length, await failure(pool.set({ retries: 1 }))];`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual([
    0,
    6,
    expect.stringMatching(/^retries is an option of a run/),
  ]);
});

test.for(['map', 'stream'])(
  'the commands steer a named %s, and the next script runs what they cancelled',
  async (method, { box }) => {
    const options = `{ name: 'r', onEnd: '${ON_END}', onProgress: (last) => (progress = last) }`;
    const call = `pool.${method}(shell(${HELD}), ['a', 'b', 'c'], ${options})`;
    const outcome =
      method === 'map' ? `failure(${call})` : `all(${call}).then((records) => records.map(({ state }) => state))`;
    const program = box.program(poolScript({ slots: 1 }, `let progress; return [await ${outcome}, progress];`));
    const script = box.start(program);
    await untilStarted(box, 1);
    await box.out('drover pause r && drover set r -j 3');
    expect((await box.status('r')).state).toBe('paused');
    expect((await box.sh('drover add r ::: d')).stderr).toMatch(/from a program/);
    expect((await box.sh('drover redo r --task 1')).stderr).toMatch(/a program is taking/);
    await box.out('drover resume r');
    await untilStarted(box, 3);
    box.write('go.a');
    box.write('go.c');
    await box.untilStatus((status) => status.tasks.done === 2, 'r');
    await box.out('drover cancel r --task 2');
    expect(JSON.parse((await script.ended).stdout)).toMatchObject([
      method === 'map' ? expect.stringMatching(/^task 2 \('b'\) was cancelled/) : ['done', 'cancelled', 'done'],
      { total: 3, done: 2, failed: 0, skipped: 0, cancelled: 1 },
    ]);
    box.write('go');
    await box.out(program);
    expect([started(box), box.lines('ended')]).toEqual([
      ['a', 'b', 'b', 'c'],
      ['cancelled 2 0', 'done 3 0'],
    ]);
  },
);

test('onEnd has run once by the time that an unnamed map or a call settles', async ({ box }) => {
  const body = `const options = { onEnd: '${ON_END}' };
    await pool.map((x) => x, [1, 2], options);
    await pool.call((x) => x, 1, options);
    await all(pool.stream(shell('exit {}'), [0, 1], options));
    return fs.readFileSync('ended', 'utf8');`;
  expect(await box.withPool({ slots: 1 }, body)).toBe('done 2 0\ndone 1 0\nfailed 1 1\n');
  expect(box.lines('ended')).toHaveLength(3);
});
