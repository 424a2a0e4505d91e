import { expect } from 'vitest';
import { gate, lines, numbers, test, until } from '../support/box.ts';
import { joined, serve, untilWorkers, workersOf } from '../support/pools.ts';

test('a run on a pool prints, fails, is continued and is reported on like any other', async ({ box }) => {
  expect(await box.out('drover serve --pool p -j2 --detach')).toBe('p\n');
  const line = `A=mine drover run -k --pool p --name r --env A 'echo {} $A; echo e >&2; [ {} != 2 -o -e go ]' ::: 1 2`;
  expect(await box.sh(line)).toMatchObject({
    status: 1,
    stdout: '1 mine\n2 mine\n',
    stderr: expect.stringMatching(/^e\ne\n.*1 failed/s),
  });
  box.write('go');
  await box.out('A=later drover resume --failed');
  expect(await box.records()).toMatchObject([{ attempts: 1 }, { stdout: '2 later\n', worker: 'local-1' }]);
  expect(await workersOf(box)).toMatchObject([{ id: 'local-1', totals: { done: 2, failed: 1 } }]);
  await box.out('head -c 9M /dev/urandom > data; drover run --pool p --line-buffer cat ::: data | cmp - data');
  expect((await box.sh("printf 'a\\n\\0' | drover run --pool p echo")).status).toBe(2);
  await box.out('drover stop --pool p');
  await box.untilNoProcesses();
  expect(await box.sh('drover run --pool p echo ::: a')).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('drover serve --pool p'),
  });
});

test('a second script finds the caches that the first left', async ({ box }) => {
  await serve(box, '--workers 2 -j1');
  const body = `return pool.map((x, { cache }) => { const had = cache.has(x); cache.set(x, 1); return had; }, [1, 2, 3, 4], { affinity: (x) => x });`;
  expect([await joined(box, body), await joined(box, body)]).toEqual([Array(4).fill(false), Array(4).fill(true)]);
  const more = `const big = await pool.call((n) => new Map([[1n, new Uint8Array(n)]]), 3e6);
    const failure = await pool.map(shell('echo no >&2; exit 3 # {}'), [1]).catch((error) => error.message);
    return [big.get(1n).length, failure, await pool.broadcast(() => 7)];`;
  expect(await joined(box, more)).toMatchObject([
    3e6,
    expect.stringMatching(/exit code 3\n.*no/),
    [{ result: 7 }, { result: 7 }],
  ]);
});

test('a small run is not stuck behind a large one, which goes on without its client', async ({ box }) => {
  await serve(box, '-j2');
  expect(await box.out("drover run --pool p --name big --detach --range 1-1000000 'sleep 0.05 # {}'")).toBe('big\n');
  expect(await box.out('drover run -k --pool p echo ::: a b')).toBe('a\nb\n');
  const { tasks } = await box.status('big');
  await box.untilStatus((status) => status.tasks.done > tasks.done + 2, 'big');
  await box.out('drover cancel big');
  expect(await box.status('big')).toMatchObject({ state: 'cancelled', coordinator: null });
});

test.for(['SIGINT', 'SIGKILL'])(
  "a run that is not detached stops with its client's %s, and can be continued",
  async (signal, { box }) => {
    await serve(box);
    const line = `drover run --pool p --name r 'echo >> began; ${gate()}; echo {}' ::: a`;
    const run = box.start(`exec ${line}`);
    await until(() => box.read('began'));
    await run.kill(signal);
    await box.untilStatus(({ state, coordinator }) => state === 'interrupted' && !coordinator, 'r');
    box.write('go');
    expect(await box.out(line)).toBe('a\n');
  },
);

test('a pool that is killed and started again keeps its runs, its clients and its workers', async ({ box }) => {
  const first = await serve(box, '-j2');
  await box.out('drover access --pool p > key');
  const guest = box.start('exec drover worker --access key -j1');
  await untilWorkers(box, 2);
  const before = await workersOf(box);
  const task = `'[ {} = 0 ] || { echo {} >> began; ${gate()}; }; echo {}'`;
  await box.out(`drover run --pool p --name d --detach ${task} ::: 1`);
  const followed = box.start(`drover run --pool p -k --name f ${task} ::: 0 2 3`);
  await until(() => box.lines('began').length === 3 && followed.sofar().stdout);
  await first.kill('SIGKILL');
  box.write('go');
  await serve(box);
  expect(await followed.ended).toMatchObject({ status: 0, stdout: '0\n2\n3\n' });
  expect(await box.out('drover wait d >/dev/null; drover results d')).toBe('1\n');
  expect(box.lines('began')).toHaveLength(3);
  expect((await workersOf(box)).map(({ pid }) => pid).toSorted()).toEqual(before.map(({ pid }) => pid).toSorted());
  await box.out('drover stop --pool p');
  expect((await guest.ended).status).toBe(0);
  await box.untilNoProcesses();
});

test('neither a pool nor its waiting client goes on with a run that was continued elsewhere meanwhile', async ({
  box,
}) => {
  const task = (word) => `'echo ${word} >> began; ${gate()}; echo ${word} {}'`;
  const first = await serve(box, '-j1');
  const waiting = box.start(`drover run --pool p --name r ${task('old')} ::: a b`);
  await until(() => box.read('began'));
  await first.kill('SIGKILL');
  const local = box.start(`exec drover run -j1 --name r --update ${task('new')} ::: a b`);
  await until(() => box.read('began').includes('new'));
  await local.kill('SIGINT');
  box.write('go');
  await serve(box);
  expect(await waiting.ended).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringContaining('continued by another command'),
  });
  expect(await box.out('drover resume r -k')).toBe('new a\nnew b\n');
});

test('a detached run goes on when a pool that was stopped is started again', async ({ box }) => {
  await serve(box);
  await box.out(`drover run --pool p --name d --detach '${gate()}; echo {}' ::: a; drover stop --pool p; touch go`);
  await serve(box);
  expect(await box.out('drover wait d >/dev/null; drover results d')).toBe('a\n');
});

test('a run that its pool has recovered goes on when it is resumed with --detach', async ({ box }) => {
  const first = await serve(box);
  const client = box.start(`exec drover run --pool p --name r 'echo {} >> began; ${gate()}; echo {}' ::: a`);
  await until(() => box.lines('began').length > 0);
  await first.kill('SIGKILL');
  await client.kill('SIGKILL');
  await serve(box);
  await box.out('drover resume r --detach; drover stop --pool p; touch go');
  await serve(box);
  expect(await box.out('drover wait r >/dev/null; drover results r')).toBe('a\n');
});

test('a detached client stays until a long shuffled input is all stored', async ({ box }) => {
  await serve(box, '--workers 0');
  await box.out('yes $(printf %0100000d 1) | head -900 | drover run --pool p --name r --detach --shuffle true');
  expect((await box.status('r')).tasks.total).toBe(900);
  await box.out('drover stop --pool p');
  await serve(box, '--workers 0');
  await box.untilStatus(({ coordinator }) => coordinator, 'r');
});

test('a pool grows with demand and shrinks when idle', async ({ box }) => {
  await serve(box, '--workers 3 -j1 --idle-timeout 1s');
  expect(await workersOf(box)).toEqual([]);
  const run = box.start(`drover run --pool p '${gate()} # {}' ::: 1 2 3 4`);
  await untilWorkers(box, 3);
  box.write('go');
  expect((await run.ended).status).toBe(0);
  await untilWorkers(box, 0);
});

test("a broadcast's large output arrives whole", async ({ box }) => {
  await box.out('drover serve --pool p -j1 --detach; drover run --pool p echo ::: a; seq 2000000 > expected');
  await box.out("drover broadcast --pool p 'cat expected' | cut -f2 | cmp - expected");
});

test('workers join by hand, answer a broadcast while busy, and are drained', async ({ box }) => {
  await serve(box, '--workers 0');
  const run = box.start(`drover run --pool p -k 'echo >> began; ${gate()}; echo {}' ::: a b`);
  await box.untilStatus(({ waitingFor }) => waitingFor?.includes('by hand'));
  const guest = box.start('drover access --pool p > key; exec drover worker --access key -j2');
  await until(() => box.read('began').length === 2);
  const [{ id }] = await workersOf(box);
  expect(await box.sh("drover broadcast --pool p 'echo $DROVER_SITE; exit 4'")).toMatchObject({
    status: 1,
    stdout: `${id}\tmanual\n`,
  });
  const draining = box.start(`drover drain --pool p ${id}`);
  await until(async () => (await workersOf(box))[0].state === 'draining');
  box.write('go');
  expect(await Promise.all([run.ended, draining.ended, guest.ended])).toMatchObject([
    { stdout: 'a\nb\n' },
    { status: 0 },
    { status: 0 },
  ]);
});

test("a run's own pool shows its workers and takes more, but no other runs", async ({ box }) => {
  const run = box.start(
    `drover run --name r -k -j1 'touch at{}; ${gate('at2')}; ${gate()}; echo $DROVER_SITE' ::: 1 2`,
  );
  await box.untilStatus(({ tasks }) => tasks.running === 1, 'r');
  box.start('drover access --run r > key; exec drover worker --access key -j1');
  await untilWorkers(box, 2, '--run r');
  const other = await box.sh('drover access --run r --client > client; drover run --pool ./client echo ::: a');
  expect(other).toMatchObject({ status: 2, stderr: expect.stringContaining('takes no other runs') });
  box.write('go');
  expect((await run.ended).stdout).toBe('local\nmanual\n');
});

test("a worker's key opens nothing else, and a wrong key or version is refused in plain words", async ({ box }) => {
  await serve(box);
  await box.out('drover access --pool p > key; drover access --pool p --client > client');
  const access = JSON.parse(box.read('key'));
  box.write('renamed', JSON.stringify({ ...access, name: 'client' }));
  box.write('wrong', JSON.stringify({ ...access, key: '00'.repeat(32) }));
  await box.out(
    `mkdir old; ln -s $(dirname $(readlink -f bin/drover))/../node_modules old/; for f in drover cli worker; do sed 's/PROTOCOL=/&90+/' $(dirname $(readlink -f bin/drover))/$f.cjs > old/$f.cjs; done`,
  );
  for (const [line, words] of [
    ['drover run --pool ./key echo ::: a', "worker's key, which cannot submit"],
    ['drover run --pool ./renamed echo ::: a', 'the key was not accepted'],
    ['drover worker --access wrong', 'the key was not accepted'],
    ['drover worker --access client', "client's key"],
    ['node old/drover.cjs workers --pool ./client', 'refused: the client is Drover'],
    ['node old/drover.cjs worker --access key', 'the worker is Drover'],
    ['drover run --pool p -j2 echo ::: a', 'Give them to "drover serve"'],
    ['drover serve --pool p', 'pid'],
  ]) {
    expect(await box.sh(line), line).toMatchObject({
      status: expect.toSatisfy((status) => status >= 2),
      stdout: '',
      stderr: expect.stringContaining(words),
    });
  }
  expect(lines(await box.out('DROVER_HOME=$PWD/elsewhere drover run -k --pool ./client --range 1-3 echo'))).toEqual(
    numbers(3),
  );
});

test("after a restart, a new run has nothing of an earlier one's folder or variables", async ({ box }) => {
  const first = await serve(box, '-j1');
  const runIn = (name) =>
    box.out(`mkdir ${name}; cd ${name}; drover run --pool p --env X=${name} 'echo \${PWD##*/} $X # {}' ::: a`);
  expect(await runIn('one')).toBe('one one\n');
  await first.kill('SIGKILL');
  await serve(box);
  expect(await runIn('two')).toBe('two two\n');
});

test('each client that follows a detached run gets all of its results', async ({ box }) => {
  await serve(box, '-j1');
  await box.out(`drover run --pool p --name d --detach --range 1-3 '[ {} != 3 ] || ${gate()}; echo {}'`);
  const first = box.start('exec drover resume d');
  await until(() => first.sofar().stdout === '1\n2\n');
  await first.kill('SIGKILL');
  expect((await box.sh('drover resume d --timeout 1s')).stderr).toContain('cannot be changed');
  const second = box.start('drover resume d');
  await until(() => second.sofar().stdout);
  box.write('go');
  expect(await second.ended).toMatchObject({ status: 0, stdout: '1\n2\n3\n' });
});

test("a script's finished map is not taken for damage after a crash, and a crashed pool can be stopped", async ({
  box,
}) => {
  const first = await serve(box);
  await joined(
    box,
    'const doubled = await pool.map((x) => 2 * x, [1, 2]); await new Promise((done) => setTimeout(done, 2500)); return doubled;',
  );
  await first.kill('SIGKILL');
  const second = await serve(box);
  expect((await second.kill('SIGKILL')).stderr).not.toContain('damaged');
  await box.out('drover stop --pool p');
  await box.untilNoProcesses();
});
