// Adding, cancelling and redoing the tasks of a run, live or not.
import { expect } from 'vitest';
import { lines, test, until } from '../support/box.ts';
import { HELD, killCoordinator, started, states, tasks, untilStarted } from '../support/steering.ts';

test('added tasks are printed in the foreground, and stay when the line is repeated', async ({ box }) => {
  const line = `drover run --name r -k -j 1 ${HELD} ::: a b`;
  const run = box.start(line);
  await untilStarted(box, 1);
  expect(await box.out('drover add ::: c')).toBe('run r: added 1 task\n');
  await box.out('drover add r', 'd\ne\n');
  box.write('go');
  const whole = 'out a\nout b\nout c\nout d\nout e\n';
  expect(await run.ended).toMatchObject({ status: 0, stdout: whole });
  expect(await box.out(line)).toBe(whole);
  // An added task that the line has come to list is still one task.
  expect(await box.out(`${line} d`)).toBe('out a\nout b\nout d\nout c\nout e\n');
  expect(started(box)).toEqual(['a', 'b', 'c', 'd', 'e']);
  const { stdout, stderr } = await box.sh(line.replace('-k', '-k --restart'));
  expect(stdout).toBe('out a\nout b\n');
  expect(stderr).toContain('without the 3 tasks from "drover add"');
});

test('tasks can be added while a pipe is still open, and after it was cut off', async ({ box }) => {
  const run = box.start('exec drover run --name r -k -j 1 echo');
  run.stdin.write('a\n');
  await until(() => run.sofar().stdout === 'a\n');
  await box.out('drover add r ::: x');
  await until(() => run.sofar().stdout === 'a\nx\n');
  run.stdin.write('b\n');
  await until(() => run.sofar().stdout === 'a\nx\nb\n');
  await run.kill('SIGKILL');
  expect(await box.out('drover add r ::: y')).toContain('To go on: drover resume r');
  expect(await box.sh('drover resume r')).toMatchObject({ status: 3, stdout: 'a\nx\nb\ny\n' });
  expect(await box.out('drover run --name r -k echo', 'a\nb\nc\n')).toBe('a\nb\nc\nx\ny\n');
});

test('added rows get their own options, whatever the order and the case of their columns', async ({ box }) => {
  box.write('first.csv', 'name,tag\na,1\n');
  box.write('more.tsv', 'Tag\tName\n2\tb\n');
  const line = `drover run --name r -k --table first.csv --key '{name}' --env 'TAG={tag}' --timeout '{tag}m' 'echo {} $TAG'`;
  await box.out(line);
  await box.out('drover add r --table more.tsv');
  expect(await box.out('drover resume r')).toBe('a 1 1\nb 2 2\n');
  expect(await box.sh(line)).toMatchObject({ stdout: 'a 1 1\nb 2 2\n', stderr: expect.stringContaining('0 to run') });

  box.write('first.csv', 'name,tag,more\na,1,x\n');
  const { stdout, stderr } = await box.sh(line.replace('--name r', '--name r --update'));
  expect(stdout).toBe('a 1 x 1\n');
  expect(stderr).toContain('columns that are lacking in 1 task');
});

test.for([
  ['other columns', 'name,size\nb,2\n', 'run r has the columns name, tag, and this input has the columns name, size'],
  ['a key that is taken', 'name,tag\nb,2\na,3\n', 'has a task with the key "a" already'],
  ['one key twice', 'name,tag\nb,2\nb,3\n', 'two inputs have the key "b"'],
  ['a bad option', 'name,tag\nb,2\nc,many\n', 'line 3: --retries'],
])('an input with %s is refused whole', async ([, table, message], { box }) => {
  box.write('first.csv', 'name,tag\na,1\n');
  box.write('more.csv', table);
  await box.out(
    `drover run --detach --name r --table first.csv --key '{name}' --retries '{tag}' 'until [ -e go ]; do sleep 0.05; done # {}'`,
  );
  expect(await box.sh('drover add r --table more.csv')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(message),
  });
  expect(await box.status()).toMatchObject({ state: 'running', tasks: { total: 1 }, events: [] });
});

const task = (
  id,
  after = [],
  command = `echo ${id} >> started; until [ -e go -o -e go.${id} ]; do sleep 0.05; done; echo ${id}`,
) => `${JSON.stringify({ id, after, command })}\n`;

test('an added task can come after a stored one, but not after one that does not exist', async ({ box }) => {
  box.write('first.jsonl', task('a'));
  const run = box.start('drover run --name r -j 2 --tasks first.jsonl');
  await untilStarted(box, 1);
  expect((await box.sh('drover add --tasks -', task('b', ['z']))).stderr).toContain('no task has that id');
  expect((await box.sh('drover add --tasks -', task('a'))).stderr).toContain('has a task with the id "a" already');
  expect((await box.sh('drover add --tasks -', task('b', ['c']) + task('c', ['b']))).stderr).toContain('cycle');
  await box.out('drover add --tasks -', task('c', ['b']) + task('b', ['a']) + task('d'));
  await untilStarted(box, 2);
  expect(await states(box)).toEqual(['running', 'waiting', 'waiting', 'running']);
  box.write('go');
  expect(lines((await run.ended).stdout).filter((id) => id !== 'd')).toEqual(['a', 'b', 'c']);
  expect(await box.out('drover run --name r -k --tasks first.jsonl')).toBe('a\nc\nb\nd\n');
});

test('cancelled tasks never run, not even when the line is repeated, until they are redone', async ({ box }) => {
  const line = `drover run --name r -k -j 2 ${HELD} ::: a b c d`;
  const run = box.start(line);
  await untilStarted(box, 2);
  expect(await box.out('drover cancel --task 2-3')).toBe('run r: cancelled tasks 2, 3\n');
  await untilStarted(box, 3);
  box.write('go');
  expect(await run.ended).toMatchObject({ status: 1, stdout: 'out a\nout d\n' });
  expect(await box.status()).toMatchObject({
    state: 'cancelled',
    open: 0,
    tasks: { done: 2, cancelled: 2, skipped: 0 },
  });
  expect((await box.records()).map(({ state }) => state)).toEqual(['done', 'cancelled', 'cancelled', 'done']);
  for (const again of [line, 'drover resume --failed']) expect((await box.sh(again)).stdout).toBe('out a\nout d\n');
  expect(started(box)).toEqual(['a', 'b', 'd']);
  expect(await box.out('drover redo --state cancelled')).toBe('out a\nout b\nout c\nout d\n');
});

test('the tasks after a cancelled one are skipped, and a done one keeps its result', async ({ box }) => {
  box.write('tasks.jsonl', task('a') + task('b', ['a']) + task('c', ['b']));
  box.write('go.a');
  const run = box.start('drover run --tasks tasks.jsonl');
  await untilStarted(box, 2);
  expect(await box.out('drover cancel --task a')).toContain('nothing to cancel');
  await box.out('drover cancel --state running');
  await run.ended;
  expect((await tasks(box)).map(({ state, error }) => [state, error])).toEqual([
    ['done', null],
    ['cancelled', 'it was cancelled'],
    ['skipped', 'it comes after "b", which was cancelled'],
  ]);
});

test.for([
  ['stdout', '', 'out a\nout b\nout c\n'],
  ['a file', '-k -o out.txt', 'out a\nout b\nout c\n'],
  ['a file, without keeping output', '-k -o out.txt --keep-output none', 'out a\nout b\nout c\n'],
  ['a merge', `--reduce 'cat {inputs} > {output}' --reduce-to out.txt`, 'out a\nout b\nout c\n'],
])('a failure is redone while the run is live, with results in %s', async ([, options, whole], { box }) => {
  for (const name of ['go.a', 'go.b', 'bad.a']) box.write(name);
  const run = box.start(`drover run --name r -j 2 ${options} ${HELD} ::: a b c`);
  await box.untilStatus(({ tasks: { failed, done } }) => failed === 1 && done === 1);
  await box.out('rm bad.a');
  expect(await box.out('drover resume --failed')).toBe('run r: redoing task 1\n');
  await box.untilStatus(({ tasks: { failed, done } }) => failed === 0 && done === 2);

  box.write('go');
  const { status, stdout } = await run.ended;
  expect(status).toBe(0);
  expect(options ? box.read('out.txt') : `${lines(stdout).toSorted().join('\n')}\n`).toBe(whole);
  expect(started(box)).toEqual(['a', 'a', 'b', 'c']);
});

test('a redone result replaces the old one in the file of -o and in the merge', async ({ box }) => {
  box.write('go.a');
  const command = `'until [ -e go -o -e go.{} ]; do sleep 0.05; done; echo {} $DROVER_ATTEMPT'`;
  const run = box.start(
    `drover run -j 2 -o out.txt --reduce 'cat {inputs} > {output}' --reduce-to all.txt ${command} ::: a b`,
  );
  await until(() => box.read('out.txt') === 'a 1\n');
  await box.out('drover redo --task 1');
  await until(() => box.read('out.txt') === 'a 2\n');
  box.write('go');
  expect((await run.ended).status).toBe(0);
  expect([box.read('out.txt'), box.read('all.txt')]).toEqual(['a 2\nb 1\n', 'a 2\nb 1\n']);
});

test('a running task starts over if the one before it is redone, and any other goes on', async ({ box }) => {
  box.write('tasks.jsonl', task('a') + task('b', ['a']) + task('c'));
  box.write('go.a');
  const run = box.start('drover run -j 3 --tasks tasks.jsonl');
  await untilStarted(box, 3);
  await box.out('rm go.a');
  expect(await box.out('drover redo --task c')).toContain('nothing to redo');
  expect(await box.out('drover redo --task a')).toContain('redoing task 1, and 1 after it');
  await untilStarted(box, 4);
  await until(async () => String(await states(box)) === 'running,waiting,running');
  box.write('go');
  expect((await run.ended).status).toBe(0);
  expect(started(box)).toEqual(['a', 'a', 'b', 'b', 'c']);
  expect((await tasks(box)).map(({ attempts }) => attempts)).toEqual([2, 2, 1]);
});

test('a redone task goes ahead of the many that wait', async ({ box }) => {
  for (const name of ['go.1', 'bad.1']) box.write(name);
  await box.out(`drover run --detach -j 1 --timeout 1h --range 1-20000 ${HELD}`);
  await untilStarted(box, 2);
  await box.out('drover pause; drover redo --failed; drover resume; touch go.2');
  await untilStarted(box, 3);
  expect(box.lines('started').slice(0, 3)).toEqual(['1', '2', '1']);
});

test('a live run refuses to redo a function that has been mended, since it would run the old one', async ({ box }) => {
  const source = (value) =>
    `import os, time\ndef f(x):\n    while x == "b" and not os.path.exists("go"): time.sleep(0.05)\n    return 1 / ${value}\n`;
  box.write('f.py', source(0));
  await box.out('drover run --detach -j 2 --function f.py:f ::: a b');
  await box.untilStatus(({ tasks: { failed } }) => failed === 1);
  box.write('f.py', source(1));
  expect(await box.sh('drover redo --failed')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('has changed since'),
  });
});

test('every change outlasts kill -9, and is in the timeline', async ({ box }) => {
  for (const name of ['go.a', 'bad.a']) box.write(name);
  await box.out(`drover run --detach --name r -k -j 1 ${HELD} ::: a b c`);
  await untilStarted(box, 2);
  await box.out(
    'rm bad.a; drover pause; drover add ::: d; drover cancel --where input=c; drover redo --failed; drover set --retries 2 --setup "X=secret"',
  );
  const { state, events } = await killCoordinator(box);
  expect(state).toBe('paused');
  expect(events.map(({ message }) => message)).toEqual([
    'paused',
    'added 1 task',
    'cancelled task 3',
    'redoing task 1',
    'set --retries 2 --setup …',
  ]);
  box.write('go');
  box.write('bad.d');
  expect((await box.sh('drover resume')).stdout).toBe('out a\nout b\n');
  expect((await tasks(box)).map(({ state: own, attempts }) => `${own} ${attempts > 2}`)).toEqual([
    'done false',
    'done false',
    'cancelled false',
    'failed true',
  ]);
});

test('tasks and status show what is running, and for how long', async ({ box }) => {
  box.write('go.a');
  await box.out(`drover run --detach --name r -j 1 ${HELD} ::: a b c`);
  const { longestRunning } = await box.untilStatus((status) => status.longestRunning[0]?.task === 2);
  expect(longestRunning).toEqual([{ task: 2, label: 'b', worker: 'local-1', startedAt: expect.any(String) }]);
  expect(await box.out('drover status')).toMatch(/longest +task 2 \(b\): \S+ on local-1/);
  expect(await box.out('drover tasks')).toMatch(
    /^TASK +STATE +TIME +WORKER +INPUT\n1 +done +\S+ +local-1 +a\n2 +running +\S+ +local-1 +b\n3 +waiting +- +- +c\n$/,
  );
  const [[first], [later]] = [await tasks(box, '--state running'), await tasks(box, '--task 2')];
  expect(first).toMatchObject({ task: 2, input: 'b', state: 'running', worker: 'local-1' });
  expect(later.seconds).toBeGreaterThan(first.seconds);
});
