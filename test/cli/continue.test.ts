import { expect } from 'vitest';
import { byNumber, gate, lines, numbers, test, until } from '../support/box.ts';

const NOTING = "'echo {} >> ran; echo {}'";

test.for(['', '-k'])('tasks are matched by input and not by position (%s)', async (order, { box }) => {
  const run = (values) => box.out(`drover run --name n -j1 ${order} 'echo {} >> ran; echo {}:{#}' ::: ${values}`);
  await run('a b b c');
  expect(await run('c b b b d')).toBe('c:4\nb:2\nb:3\nb:5\nd:6\n');
  expect((await box.status()).tasks).toMatchObject({ total: 5, done: 5 });
  expect(await box.out('drover results')).toBe('c:4\nb:2\nb:3\nb:5\nd:6\n');
  expect(await run('a')).toBe('a:1\n');
  expect(box.lines('ran')).toEqual(['a', 'b', 'b', 'c', 'b', 'd']);
});

test('a repeated line reruns failures; resume does so only with --failed', async ({ box }) => {
  const line = "drover run --name n -k 'echo {} >> ran; cat {}' ::: a b";
  box.write('a', 'A');
  await box.sh(line);
  expect(await box.sh('drover resume')).toMatchObject({ status: 1, stdout: 'A' });
  expect(box.lines('ran')).toHaveLength(2);
  expect((await box.sh(line)).status).toBe(1);
  box.write('b', 'B');
  expect(await box.out('drover resume --failed')).toBe('AB');
  expect(box.lines('ran').toSorted()).toEqual(['a', 'b', 'b', 'b']);
});

test('a table that a spreadsheet has saved again is the same tasks', async ({ box }) => {
  const line = "drover run --name n -k --table t.csv 'echo {a} >> ran; echo {a}{b}'";
  box.write('t.csv', 'a,b\n1,x\n2,y\n');
  await box.out(line);
  box.write('t.csv', '\uFEFFB;A\r\n"y";2\r\nx;1\r\nz;3\r\n');
  expect(await box.out(line)).toBe('2y\n1x\n3z\n');
  expect(box.lines('ran')).toHaveLength(3);
});

test('with --key, other columns may change', async ({ box }) => {
  const line = "drover run --name n -k --key '{id}' --table t.csv 'echo {id}{size}; [ {size} != bad ]'";
  box.write('t.csv', 'id,size\n1,old\n2,bad\n');
  await box.sh(line);
  box.write('t.csv', 'id,size\n1,new\n2,good\n');
  expect(await box.sh(line)).toMatchObject({ status: 2, stderr: expect.stringContaining('1 finished task') });
  expect(await box.out(line.replace('-k', '-k --keep-done'))).toBe('1old\n2good\n');
  box.write('t.csv', 'id,size,note\n1,new,x\n2,good,y\n');
  expect(await box.out(line)).toBe('1old\n2good\n');
  box.write('t.csv', 'id,size\n1,new\n1,other\n');
  expect(await box.sh(line)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('two inputs have the key "1"'),
  });
  expect(await box.out('drover results')).toBe('1old\n2good\n');
  expect((await box.sh(`cat t.csv | ${line.replace('t.csv', '-')}`)).stderr).toContain('two inputs have the key "1"');
  expect(await box.out('drover resume')).toBe('1old\n2good\n');
});

test('a changed command or folder is refused, unless with --keep-done or --restart', async ({ box }) => {
  await box.out('drover run --name n echo old ::: a');
  const refusal = await box.sh('drover run --name n echo new ::: a b');
  expect(refusal).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringMatching(/then: echo old\n.*now: +echo new\n.*--restart/),
  });
  expect((await box.sh('cd bin; drover run --name n echo old ::: a')).stderr).toContain('another folder');
  expect(await box.out('drover run --name n -k --keep-done echo new ::: a b')).toBe('old a\nnew b\n');
  expect((await box.sh('drover run --name n --restart -a missing echo new')).status).toBe(2);
  expect(await box.out('drover results n')).toBe('old a\nnew b\n');
  expect(await box.out('drover run --name n -k --restart echo newer ::: a b')).toBe('newer a\nnewer b\n');
});

test('resume takes new limits, and keeps the other options', async ({ box }) => {
  await box.sh(`drover run --tag --env A=a --timeout 100ms '${gate()}; echo $A # {}' ::: x`);
  box.write('go');
  expect(await box.out('drover resume --failed --timeout 1h')).toBe('x\ta\n');
});

test.for([
  ['SIGINT', 130, ''],
  ['SIGTERM', 143, '-k'],
  ['SIGKILL', null, ''],
  ['SIGKILL', null, '-k --line-buffer'],
])(
  'after %s, the same line completes the output without redoing finished work',
  async ([signal, status, options], { box }) => {
    const command = `trap "exit 0" TERM; [ {} -le 30 ] || ${gate()}; echo {} >> ran; echo {}`;
    const line = `exec drover run --name n ${options} -j2 --joblog log --range 1-40 '${command}' > out`;
    const run = box.start(line);
    await box.untilStatus(({ tasks }) => tasks.done === 30);
    expect((await run.kill(signal)).status).toBe(status);
    expect(await box.status()).toMatchObject({ state: 'interrupted', tasks: { done: 30, failed: 0, waiting: 10 } });
    await box.untilNoProcesses();
    box.write('go');
    await box.out(line);
    expect(box.lines('out').toSorted(byNumber)).toEqual(numbers(40));
    expect(box.lines('ran').toSorted(byNumber)).toEqual(numbers(40));
    expect(box.lines('log')).toHaveLength(41);
  },
);

test('a live run cannot be continued', async ({ box }) => {
  const line = `exec drover run --name n '${gate()}; echo {}' ::: a`;
  const run = box.start(line);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  for (const second of [line, 'drover resume n']) {
    expect(await box.sh(second)).toMatchObject({ status: 2, stderr: expect.stringContaining(`(pid ${run.pid})`) });
  }
  box.write('go');
  expect(await run.ended).toMatchObject({ stdout: 'a\n', status: 0 });
});

test.for(['SIGKILL', 'SIGINT'])('input that %s cut off is never taken for whole', async (signal, { box }) => {
  const run = box.start(`{ seq 3; printf 4; sleep 300; } | drover run --name n -k '${gate()}; echo {}'`);
  await box.untilStatus(({ tasks }) => tasks.total === 3);
  await run.kill(signal);
  box.write('go');
  const { status, stdout, stderr } = await box.sh('drover resume');
  expect({ status, stdout }).toEqual({ status: 3, stdout: '1\n2\n3\n' });
  expect(stderr).toMatch(/input was cut off.*\n.*--name n/);
  expect(lines(await box.out(`seq 5 | drover run --name n -k '${gate()}; echo {}'`))).toEqual(numbers(5));
});

test('a crash while the input is read again hides no stored result', async ({ box }) => {
  await box.out(`seq 3 | drover run --name n -k ${NOTING}`);
  const run = box.start(`exec drover run --name n -k ${NOTING}`);
  run.stdin.write('1\n');
  await until(() => run.sofar().stdout === '1\n');
  await run.kill('SIGKILL');
  expect(lines(await box.out('drover results'))).toEqual(numbers(3));
  expect(await box.status()).toMatchObject({ state: 'interrupted', tasks: { total: 3, done: 3 } });
});

test('a bad line in a pipe lets running tasks finish, and they are kept', async ({ box }) => {
  const line = `drover run --name n -k --jsonl - '${gate()}; echo {} | tee -a ran'`;
  const run = box.start(line);
  run.stdin.write('1\n');
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  run.stdin.end('oops\n');
  await until(() => run.sofar().stderr.includes('stdin, line 2: is not JSON'));
  box.write('go');
  expect(await run.ended).toMatchObject({ status: 2, stdout: '1\n' });
  expect(await box.out(line, '1\n2\n')).toBe('1\n2\n');
  expect(box.lines('ran')).toEqual(['1', '2']);
});

test('a --key that is added later finds the task that was listed last', async ({ box }) => {
  const run = (value, key = '') => box.sh(`drover run --name n ${key} --table - 'echo {a}'`, `id,a\n1,${value}\n`);
  await run(10);
  expect((await run(11)).stderr).toContain('matches no finished task');
  expect(await run(11, "--key '{id}'")).toMatchObject({ stdout: '11\n', stderr: expect.stringContaining('0 to run') });
});

test('columns that differ only in case are not mixed up', async ({ box }) => {
  const run = (row) => box.out("drover run --name n --table - 'echo {n} {N}'", `n,N\n${row}\n`);
  expect([await run('1,2'), await run('2,1')]).toEqual(['1 2\n', '2 1\n']);
});

test('an empty input is remarked on, and does not let a changed command through', async ({ box }) => {
  await box.out('drover run --name n echo old ::: a');
  expect(await box.sh('drover run --name n echo old')).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('input is empty'),
  });
  expect((await box.sh('drover run --name n echo new ::: a')).status).toBe(2);
  expect(await box.out('drover run --name n echo old ::: a')).toBe('old a\n');
});

test('a crash before the first line of a new input also counts as cut off', async ({ box }) => {
  await box.out('drover run --name n echo ::: a');
  const run = box.start('exec drover run --name n echo');
  await box.untilStatus(({ waitingFor }) => waitingFor === 'input');
  await run.kill('SIGKILL');
  expect(await box.sh('drover resume')).toMatchObject({ status: 3, stdout: 'a\n' });
});

test('results that are being read while the run is continued are not passed off as whole', async ({ box }) => {
  const line = `drover run --name n --range 1-1000 'printf "%2000d\\n" {}' > /dev/null`;
  await box.out(line);
  const reading = box.start(`drover results | { head -c1; ${gate()}; cat; }; exit $PIPESTATUS`);
  await until(() => reading.sofar().stdout);
  await box.out(`${line}; touch go`);
  expect(await reading.ended).toMatchObject({ status: 3, stderr: expect.stringContaining('incomplete') });
});
