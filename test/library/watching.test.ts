// A script's pool is a pool like any other: the commands can watch it, and it tells the script what it tells a command.
import { expect } from 'vitest';
import { gate, poolScript, test, until } from '../support/box.ts';

test.for([{ name: 'r' }, {}])('the commands reach the pool of a map with %j', async (options, { box }) => {
  const body = `return (await pool.map(shell(${JSON.stringify(`echo {} >> began; ${gate()}`)}), [1, 2], ${JSON.stringify(options)})).length;`;
  const script = box.start(box.program(poolScript({ slots: 1 }, body)));
  await until(() => box.read('began'));
  const choice = options.name ? '--run r' : '';
  expect(JSON.parse(await box.out(`drover workers --json ${choice}`))).toMatchObject([{ state: 'busy', running: 1 }]);
  expect(await box.out(`drover broadcast ${choice} echo hello`)).toMatch(/\thello\n$/);
  if (options.name) expect(await box.out('drover explain r --task 2')).toMatch(/slot/);
  box.write('go');
  expect((await script.ended).stdout).toBe('2\n');
});

test.for(['openPool({ onNotice })', "connectPool('lab', { onNotice })"])(
  "a run's notices reach the script from %s, and name the library's options",
  async (opening, { box }) => {
    const isStanding = opening.includes('lab');
    if (isStanding) await box.out('drover serve --pool lab --detach');
    const { stdout, stderr } = await box.sh(
      box.program(`import { connectPool, openPool, shell } from 'drover';
        const notices = [];
        const onNotice = (message) => notices.push(message);
        const pool = await ${opening};
        await pool.map(shell('echo {}'), []);
        await pool.map(shell('echo {}'), [1], { name: 'r' });
        await pool.map(shell('echo {}'), [1, 2], { name: 'r' });
        const refusal = await pool.map(shell('echo {}'), [1], { returnTo: 'x' }).catch((error) => error.message);
        await pool.close();
        console.log(JSON.stringify([notices, refusal]));`),
    );
    expect([JSON.parse(stdout), stderr]).toEqual([
      [['run r: 1 to run (2: new), 1 up to date'], 'returnTo needs return, to say which files come back'],
      '',
    ]);
    if (isStanding) await box.out('drover stop --pool lab');
  },
);

test('a map takes the options of output, key and order that the command line has', async ({ box }) => {
  const map = (rows) =>
    box.withPool(
      {},
      `return (await pool.map(shell('echo {n} | tee -a ran'), ${JSON.stringify(rows)}, { name: 'r', key: '{n}',
         shuffle: true, keepOrder: true, output: 'o.csv', columns: ['n', 'note', 'state'], joblog: 'log' })).length;`,
    );
  expect(await map([1, 2, 3].map((n) => ({ n, note: 'old' })))).toBe(3);
  expect(box.lines('o.csv')).toEqual(['n,note,state', '1,old,done', '2,old,done', '3,old,done']);
  await map([1, 2, 3].map((n) => ({ n, note: 'new' })));
  expect([box.lines('ran').length, box.lines('log').length]).toEqual([3, 4]);
});

test.for([
  [{ output: 'o.csv', columns: ['stat'] }, /^columns: there is no column "stat"/],
  [{ joblog: 'missing/log' }, /^cannot write joblog \//],
  [{ results: '/dev/null/out' }, /^cannot write results \//],
])('a script that gives %j is refused in the names of its own options', async ([options, message], { box }) => {
  const body = `return pool.map(shell('echo {}'), [1], ${JSON.stringify(options)}).catch((error) => error.message);`;
  expect(await box.withPool({}, body)).toMatch(message);
});

test('the calls of a script that leaves a standing pool are stopped', async ({ box }) => {
  await box.out('drover serve --pool lab -j1 --detach');
  const script = `import { existsSync } from 'node:fs';
    import { connectPool } from 'drover';
    const pool = await connectPool('lab');
    const task = (x, { signal }) => new Promise((resolve) => {
      require('node:fs').appendFileSync('began', x + '\\n');
      signal.addEventListener('abort', resolve);
    });
    const calls = Promise.allSettled([1, 2].map((x) => pool.call(task, x)));
    while (!existsSync('began')) await new Promise((resolve) => setTimeout(resolve, 20));
    await pool.close();
    console.log((await calls).map(({ reason }) => reason.code).join());`;
  expect(await box.out(box.program(script))).toBe('CLOSED,CLOSED\n');
  expect([await box.out('drover run --pool lab echo ::: next'), box.lines('began')]).toEqual(['next\n', ['1']]);
  await box.out('drover stop --pool lab');
});

test('an onNotice that throws stops no map', async ({ box }) => {
  const { stdout, stderr } = await box.sh(
    box.program(`import { openPool } from 'drover';
      const pool = await openPool({ onNotice() { throw new Error('mine'); } });
      console.log(await pool.call((x) => x, 'done', { env: { NOT_SET: undefined } }));`),
  );
  expect([stdout, stderr]).toEqual(['done\n', expect.stringMatching(/onNotice threw Error: mine.*NOT_SET/)]);
});

test('a map that is cancelled leaves no draft of its output file', async ({ box }) => {
  const body = `
    const stop = new AbortController();
    const mapped = failure(pool.map(shell(${JSON.stringify(`touch {}; ${gate()}`)}), ['began'], { output: 'o', signal: stop.signal }));
    await until(() => fs.existsSync('began'));
    stop.abort();
    await mapped;
    return fs.readdirSync('.').filter((name) => /^.drover-[0-9a-f]{16}$/.test(name))`;
  expect(await box.withPool({}, body)).toEqual([]);
});
