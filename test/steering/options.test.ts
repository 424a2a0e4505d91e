// Pausing a run, and changing its options and its pilots.
import { existsSync } from 'node:fs';
import { expect } from 'vitest';
import { gate, lines, test, until } from '../support/box.ts';
import { joined, serve, workersOf } from '../support/pools.ts';
import { HELD, killCoordinator, started, states, tasks, untilStarted } from '../support/steering.ts';

test('a paused run finishes its running tasks, releases its pilots, and goes on when it is resumed', async ({
  box,
}) => {
  const run = box.start(`drover run --name r -k -j 1 --idle-timeout 0.2 ${HELD} ::: a b c`);
  await untilStarted(box, 1);
  expect(await box.out('drover pause')).toBe('run r: paused\n');
  box.write('go');
  const status = await box.untilStatus(({ pilots }) => pilots.length === 0);
  expect(status).toMatchObject({ state: 'paused', tasks: { done: 1, waiting: 2 } });
  expect(await box.out('drover explain')).toContain('It is paused');
  expect(await box.out('drover resume')).toBe('run r: resumed\n');
  expect(await run.ended).toMatchObject({ status: 0, stdout: 'out a\nout b\nout c\n' });
  expect((await box.sh('drover pause')).stderr).toContain('has ended');
});

test('a pause takes back the short calls that workers were sent ahead, and none is made twice', async ({ box }) => {
  box.write(
    'f.mjs',
    `import * as fs from 'node:fs'; export default (x) => { fs.appendFileSync('calls', x + '\\n'); return x; };`,
  );
  const run = box.start('exec drover run --name r -j 2 --idle-timeout 0.2 --function f.mjs > /dev/null');
  const feed = (from) => run.stdin.write(Array.from({ length: 20_000 }, (_, at) => `${from + at}\n`).join(''));
  feed(0);
  await until(() => box.read('calls'));
  await box.out('drover pause r');
  feed(20_000);
  run.stdin.end();
  const { tasks: counts } = await box.untilStatus(({ pilots, inputComplete }) => inputComplete && pilots.length === 0);
  expect(box.lines('calls')).toHaveLength(counts.done);
  expect(counts.waiting).toBeGreaterThanOrEqual(20_000);
  await box.out('drover resume r');
  expect((await run.ended).status).toBe(0);
  expect([box.lines('calls').length, new Set(box.lines('calls')).size]).toEqual([40_000, 40_000]);
});

test('-j is raised and lowered without stopping a task', async ({ box }) => {
  const run = box.start(`drover run -j 1 ${HELD} ::: a b c d e`);
  await untilStarted(box, 1);
  await box.out('drover set -j 3');
  await untilStarted(box, 3);
  await box.out('drover set -j 1');
  await until(async () => JSON.parse(await box.out('drover workers --json'))[0].slots === 1);
  await box.out('touch go.a go.b');
  await box.untilStatus(({ tasks: { done } }) => done === 2);
  expect(await states(box)).toEqual(['done', 'done', 'running', 'waiting', 'waiting']);
  box.write('go');
  expect((await run.ended).status).toBe(0);
  expect(started(box)).toEqual(['a', 'b', 'c', 'd', 'e']);
});

test('a longer timeout holds for the tasks that are running', async ({ box }) => {
  const run = box.start(`exec drover run --name r -j 1 --timeout 20 'echo {} >> started; sleep 21; echo out' ::: a`);
  await untilStarted(box, 1);
  await box.out('drover set --timeout 1h');
  expect(await run.ended).toMatchObject({ status: 0, stdout: 'out\n' });
});

test("new resources hold for the waiting tasks, in place of their columns'", async ({ box }) => {
  box.write('t.csv', 'name,cpus\na,1\nb,1\n');
  const run = box.start(
    `drover run --name r -k -j 1 --table t.csv --cpus '{cpus}' 'echo {name} >> started; ${gate()}; echo {name} $DROVER_CPUS $DROVER_MEMORY'`,
  );
  await untilStarted(box, 1);
  await box.out('drover set --cpus 0.5; drover add --table -', 'name,cpus\nc,1\n');
  box.write('go');
  expect(lines((await run.ended).stdout)).toEqual(['a 1', 'b 0.5', 'c 0.5']);
});

test.for([
  ['--memory 9000G', 'no site could hold a task then'],
  ['--retries 3 --on nowhere', 'there is no site "nowhere"'],
  ['--site slurm', 'is not among the sites in use'],
  ['--port 4000', '--port cannot be changed while the pool is live'],
  ['--retries many', '--retries'],
  ['', 'there is nothing to set'],
])('set %s is refused, and changes nothing', async ([options, message], { box }) => {
  await box.out(`touch bad.a; drover run --detach -j 1 ${HELD} ::: a b`);
  await untilStarted(box, 1);
  expect(await box.sh(`drover set ${options}`)).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
  await box.sh('touch go; drover wait');
  expect(await box.status()).toMatchObject({ events: [], tasks: { done: 1, failed: 1 } });
  expect(started(box)).toEqual(['a', 'b']);
});

test('Slurm pilots are added, drained and dropped, and no task runs twice', async ({ box }) => {
  box.needs('slurm');
  const run = box.start(`drover run --name r -j 1 ${HELD} ::: a b c d e f`);
  await untilStarted(box, 1);
  await box.out('drover set --on slurm --workers 3');
  await untilStarted(box, 4);
  expect(await box.sh('drover set --queue mian')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('invalid partition'),
  });
  await box.out('drover set --workers 1; touch go.a go.b go.c go.d');
  await box.untilStatus(({ pilots, tasks: { done } }) => done === 4 && pilots.length === 1);
  await until(async () => (await box.jobs()).length === 1);
  box.write('go');
  expect((await run.ended).status).toBe(0);
  expect(started(box)).toEqual(['a', 'b', 'c', 'd', 'e', 'f']);
  expect((await box.records()).map(({ site }) => site)).toEqual(['local', 'slurm', 'slurm', 'slurm', 'slurm', 'slurm']);
});

test('a run is steered from a host that cannot reach its coordinator', async ({ box }) => {
  box.needs('namespaces');
  await box.out(`drover run --detach --name r -k -j 1 ${HELD} ::: a b`);
  await untilStarted(box, 1);
  box.write(
    'elsewhere',
    'hostname login2; drover workers && exit 1; drover add ::: c && drover cancel --task 2 && drover set -j 2 && drover tasks',
  );
  expect(await box.out('unshare --net --uts --pid --fork --mount-proc bash elsewhere')).toMatch(/^1 +running/m);
  await untilStarted(box, 2);
  expect(started(box)).toEqual(['a', 'c']);
});

test('a run on a standing pool is steered, and stays so when the pool comes back from a crash', async ({ box }) => {
  await box.out('drover serve --pool lab -j 1 --detach');
  box.write('go.a');
  const run = box.start(`drover run --pool lab --name r -k -o out.txt ${HELD} ::: a b c`);
  await untilStarted(box, 2);
  expect((await box.sh('drover set r -j 2')).stderr).toContain('drover set --pool lab');
  expect(await box.out('drover set --pool lab -j 2')).toBe('pool lab: set -j 2\n');
  await untilStarted(box, 3);
  expect(JSON.parse(await box.out('drover pools --json'))).toMatchObject([
    { pool: 'lab', state: 'running', runs: ['r'] },
  ]);
  await box.out('drover redo r --task 1');
  await box.out('drover pause r; drover set r --retries 1; drover add r ::: d');

  await killCoordinator(box, 'r');
  expect(await box.out('drover pools')).toMatch(/^lab +stopped/m);
  await box.out('drover serve --pool lab --detach; touch go');
  expect(await box.untilStatus(({ tasks: { done } }) => done === 2, 'r')).toMatchObject({ state: 'paused' });
  await box.out('drover resume r');
  expect((await run.ended).status).toBe(0);
  expect(box.read('out.txt')).toBe('out a\nout b\nout c\nout d\n');
  expect(started(box)).toEqual(['a', 'a', 'b', 'c', 'd']);
  await box.out('drover stop --pool lab; drover set --pool lab --workers 2');
  expect(JSON.parse(await box.out('drover pools --json'))[0].sites).toEqual([{ name: 'local', workers: 2 }]);
});

test('a paused run with a file to write stays paused when its pool starts again, and writes it later', async ({
  box,
}) => {
  await box.out(
    `drover serve --pool lab -j 1 --detach; drover run --pool lab --name r --detach -k -o out.txt ${HELD} ::: a b`,
  );
  await untilStarted(box, 1);
  await box.out('drover pause r; drover stop --pool lab; touch go; drover serve --pool lab --detach');
  expect(await box.status('r')).toMatchObject({ state: 'paused', tasks: { done: 0 } });
  await box.out('drover resume r; drover wait r');
  await until(() => box.read('out.txt'));
  expect(box.read('out.txt')).toBe('out a\nout b\n');
  await box.out('drover stop --pool lab');
});

test("two changes of a pool's sites that overlap are both kept", async ({ box }) => {
  await serve(box, '-j 1');
  await joined(box, 'await Promise.all([pool.set({ workers: 2 }), pool.set({ slots: 3 })]); return null;');
  const slots = async () => (await workersOf(box)).map((worker) => worker.slots);
  expect(JSON.parse(await box.out('drover pools --json'))[0].sites).toEqual([{ name: 'local', workers: 2 }]);
  await until(async () => String(await slots()) === '3,3');
});

test('a resume on a standing pool does not undo what was set after it had read the run', async ({ box }) => {
  // The client asks Python for the function's imports between reading the run and sending it to the pool.
  box.standIn('python3', `if [ -e hold ]; then rm hold; touch held; ${gate()}; fi; real "$@"`);
  box.write('f.py', 'def f(x):\n    raise ValueError(x)\n');
  await box.out('drover serve --pool lab -j 1 --detach');
  expect((await box.sh('drover run --pool lab --name r --function f.py:f ::: a')).status).toBe(1);
  box.write('hold');
  const resume = box.start('drover resume r --failed');
  await until(() => existsSync(box.path('held')));
  await box.out('drover set r --retries 2; touch go');
  expect(await resume.ended).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('run r was changed while it was being resumed'),
  });
  expect((await box.sh('drover resume r --failed')).status).toBe(1);
  expect(await box.records('r')).toMatchObject([{ attempts: 4 }]);
  await box.out('drover stop --pool lab');
});

test('a pool adopts the running task of a run that was steered while the pool was down', async ({ box }) => {
  box.needs('slurm');
  await box.out(
    `drover serve --pool lab --on slurm --workers 1 --detach; drover run --pool lab --name r --detach ${HELD} ::: a`,
  );
  await untilStarted(box, 1);
  await killCoordinator(box, 'r');
  await box.out('drover set r --retries 1; drover add r ::: b; drover serve --pool lab --detach');
  await box.untilStatus((status) => status.tasks.running > 0, 'r');
  await box.out('touch go; drover wait r; drover stop --pool lab');
  expect(started(box)).toEqual(['a', 'b']);
});

test('a change reaches a coordinator whose clock is an hour behind', async ({ box }) => {
  box.needs('namespaces');
  box.write(
    'behind.cjs',
    `const fs = require('node:fs'), { utimesSync } = fs;
    fs.utimesSync = (file) => utimesSync(file, new Date(Date.now() - 3.6e6), new Date(Date.now() - 3.6e6));`,
  );
  const run = box.start(
    `unshare --uts bash -c 'hostname other; exec "$@"' - env NODE_OPTIONS='-r ./behind.cjs' drover run --name r -j 2 -k ${HELD} ::: a`,
  );
  await untilStarted(box, 1);
  await box.untilStatus(({ coordinator }) => !coordinator, 'r');
  await box.out('drover add r ::: b; touch go');
  expect((await run.ended).stdout).toBe('out a\nout b\n');
});

test("what a pool's worker has to say about a run reaches the client of each such run", async ({ box }) => {
  await box.out('drover serve --pool lab -j 1 --detach');
  for (const input of ['a', 'b'])
    expect((await box.sh(`drover run --pool lab --return '*.png' true ::: ${input}`)).stderr).toContain(
      'without making any file',
    );
  await box.out('drover stop --pool lab');
});

test('a timeout or a measured time that no pilot lasts is told before a pilot is submitted', async ({ box }) => {
  box.needs('slurm');
  const { stderr } = await box.sh('drover run --dry-run --on slurm --timeout 2h true ::: a');
  expect(stderr).toContain('--timeout is 2h, but a pilot on slurm has a walltime of 1h');
  await box.sh(`drover run --name r --halt now,fail=1 -j 1 'sleep 1.5; test {} = a' ::: a b c`);
  expect((await box.sh('drover set r --on slurm --walltime 2')).stderr).toMatch(
    /a task has taken \S+, but a pilot on slurm has a walltime of 2s/,
  );
  expect(await tasks(box, 'r --state done')).toHaveLength(1);
});
