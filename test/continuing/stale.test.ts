// With no option, a continued run notices finished tasks that are out of date, and refuses to go on.
import { expect } from 'vitest';
import { gate, lines, test, until } from '../support/box.ts';

const refusal = (words) => ({ status: 2, stdout: '', stderr: expect.stringMatching(words) });
const sim = (version) => `#!/bin/sh\necho $1 >> ran; echo ${version}$1\n`;

test.for([
  ['./sim', 'sim'],
  ['sh sim', 'sim'],
  ['timeout 60 bash -e ./sim', 'sim'],
  ['sim', 'bin/sim'],
  ['cd bin && ./sim', 'bin/sim'],
  ['nice bash -ec "./sim {}"', 'sim'],
])('after an edit, %s is refused, and --update runs every task again', async ([command, file], { box }) => {
  const run = (options, values) => box.sh(`drover run --name a -k ${options} '${command}' ::: ${values}`);
  box.write(file, sim('old'), 0o755);
  await run('', '1 2');
  box.write(file, sim('new'));
  expect(await run('', '1 2 3')).toMatchObject(
    refusal(/sim changed\n.*2 finished tasks.*--update.*--keep-done.*--restart/),
  );
  expect(await box.status('a')).toMatchObject({ state: 'done', tasks: { total: 2, done: 2 } });
  expect(await run('--update', '1 2 3')).toMatchObject({ status: 0, stdout: 'new1\nnew2\nnew3\n' });
  expect((await run('', '1 2 3')).stderr).toBe('drover: run a: 0 to run, 3 up to date\n');
});

test.for([
  ['an edit', 'echo F > f'],
  ['an edit that keeps the size and the time', 'cp -p f was; echo F > f; touch -r was f'],
  ['an older file in its place', 'echo F > older; touch -d 2001-01-01 older; mv older f'],
  ['a link to another file', 'echo F > other; ln -sf other f'],
])('%s makes one task out of date', async ([, change], { box }) => {
  const run = (options = '') => box.sh(`drover run --name a -k ${options} 'echo {} >> ran; cat {}' ::: f g`);
  await box.out('echo f > f; echo g > g; touch -d "+2 hours" g');
  await run();
  await box.out(change);
  expect(await run()).toMatchObject(refusal(/: f changed\n.*1 finished task\b/));
  expect(await box.sh('drover resume a')).toMatchObject(refusal(/: f changed/));
  expect(await run('--update')).toMatchObject({ status: 0, stdout: 'F\ng\n' });
  expect(box.lines('ran').toSorted()).toEqual(['f', 'f', 'g']);
});

test.for([
  ['cat < {}', 'f'],
  ['cat "$PWD/{}"', 'f'],
  ['dd status=none if={}', 'f'],
  ['cat {}.extra', 'f.extra'],
  ['grep --file=patterns {}', 'patterns'],
  ['sh -c "cat {}"', 'f'],
  ['python3 -u -m study.fit {}', 'study/fit.py'],
])('%s depends on %s', async ([command, file], { box }) => {
  box.env.COMMAND = command;
  for (const name of ['f', 'f.extra', 'patterns', 'study/fit.py']) box.write(name, '#x\n');
  await box.out('drover run --name a "$COMMAND" ::: f');
  box.write(file, 'xy\n');
  expect(await box.sh('drover run --name a "$COMMAND" ::: f')).toMatchObject(refusal(`${file} changed`));
});

test('a file that is touched, given another mode, deleted or no longer listed has not changed', async ({ box }) => {
  box.write('sim', '#!/bin/sh\nwc -c < $1', 0o755);
  await box.out('echo f > f; head -c 1M /dev/zero > large; echo g > g; echo h > h');
  await box.out('drover run --name a ./sim ::: f large g h');
  await box.out('touch sim f; chmod 400 large; rm g; echo other > h');
  expect((await box.sh('drover run --name a ./sim ::: f large g')).stderr).toContain('0 to run, 3 up to date');
  expect(await box.sh('drover run --name a ./sim ::: f h')).toMatchObject(refusal('h changed'));
});

test.for([
  'gzip {}',
  'cat {} > out.{}',
  'cp {} out.{}',
  'echo {} >> log',
  'echo {} | tee -a log',
  './note log {}',
  'sed -i s/^/x/ {}',
  'cp note ./made.{} && ./made.{} log {}',
])('what %s writes makes no task out of date', async (command, { box }) => {
  box.write('note', '#!/bin/sh\necho $2 >> $1', 0o755);
  await box.out('for name in a b c d log out.a; do echo $name > $name; done');
  const line = (values) => `drover run --name a -j2 '${command}' ::: ${values}`;
  await box.out(line('a b c'));
  await box.out(line('a b c d'));
  await box.out('echo mine | tee -a log out.a out.b');
  expect(await box.sh(line('a b c d'))).toMatchObject({
    status: 0,
    stderr: expect.stringContaining(' 0 to run, 4 up'),
  });
});

test('a new file in the place of one that its task used up is a change', async ({ box }) => {
  await box.out('echo f > f; echo g > g; drover run --name a gzip -f ::: f g; echo F > f; gunzip -k g.gz');
  expect(await box.sh('drover resume a')).toMatchObject(refusal(/: f changed\n.*1 finished task\b/));
});

test('a script that is edited during the run makes the tasks that began earlier out of date', async ({ box }) => {
  const script = (version) => `[ $1 != 2 ] || { touch waiting; ${gate()}; }; echo ${version}$1`;
  box.write('sim', script('old'));
  const line = (options) => `drover run --name a -k -j1 ${options} sh sim ::: 1 2`;
  const first = box.start(line(''));
  await until(async () => (await box.sh('test -e waiting')).status === 0);
  box.write('draft', script('new'));
  await box.out('mv draft sim; touch go');
  await first.ended;
  expect(await box.sh(line(''))).toMatchObject(refusal(/sim changed\n.*2 finished tasks/));
  expect(await box.out(line('--update'))).toBe('new1\nnew2\n');
});

test.for([
  ['X=1 drover run --env X', 'X=2 drover run --env X'],
  ['drover run --env X=1', 'drover run --env X=2'],
  ['X=1 drover run', 'X=2 drover run'],
  ['drover run', 'X=2 drover run'],
])('%s is not continued as %s', async ([first, second], { box }) => {
  const rest = "--name a 'echo $X {}' ::: a";
  await box.out(`${first} ${rest}`);
  expect(await box.sh(`${second} ${rest}`)).toMatchObject(refusal(/variable X/));
  expect(await box.out(`${second} --update ${rest}`)).toBe('2 a\n');
});

test('a variable that the command sets for itself is no prerequisite', async ({ box }) => {
  const line = "drover run --name a 'n={}; for f in x; do echo $n $f $1; done' ::: a";
  await box.out(line);
  expect((await box.sh(`n=1 f=2 ${line}`)).stderr).toContain('0 to run, 1 up to date');
});

test('a variable that is passed on is not stored, and may not be left out', async ({ box }) => {
  await box.out('TOKEN=hunter2hunter2 drover run --name a --env TOKEN true ::: a');
  expect((await box.sh('grep -r hunter2hunter2 home')).status).toBe(1);
  expect(await box.sh('drover run --name a --env TOKEN true ::: a b')).toMatchObject(refusal('variable TOKEN'));
});

test('an exported function is a program', async ({ box }) => {
  const run = (word) => box.sh(`f() { echo ${word}; }; export -f f; drover run --name a f ::: 1`);
  await run('old');
  expect(await run('new')).toMatchObject(refusal('f changed'));
});

test.for(['--tasks t', '--tasks - < t'])(
  "a task file's changed command is refused, with %s",
  async (source, { box }) => {
    const write = (word) => box.write('t', `{"id":"a","command":"echo ${word}"}\n{"id":"b","command":"echo b"}`);
    const run = (options = '') => box.sh(`drover run --name n -k ${options} ${source}`);
    write('one');
    await run();
    write('two');
    expect(await run()).toMatchObject(refusal(/command, paths or variables of a changed\n.*1 finished task\b/));
    expect((await run('--keep-done')).stdout).toBe('one\nb\n');
    expect(await run()).toMatchObject({ status: 0, stdout: 'one\nb\n' });
    expect(await box.out('drover redo n --task a')).toBe('two\nb\n');
    write('three');
    expect((await run('--update')).stdout).toBe('three\nb\n');
  },
);

test('an update that is cut off before its input is stored is resumed with the new commands', async ({ box }) => {
  const write = (word, after) =>
    box.write(
      't',
      [
        { id: 'a', command: `echo ${word} $V`, env: { V: word } },
        { id: 'b', command: `echo b-${word}`, after },
      ]
        .map((task) => JSON.stringify(task))
        .join('\n'),
    );
  write('one', []);
  await box.out('drover run --name n --tasks t');
  write('two', ['a']);
  // The store refuses the statement that lists a stored task anew, as a full disk might.
  const script = 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.stdin.read())';
  const alter = (sql) => box.out(`python3 -c '${script}' home/runs/n/pool.*.db`, sql);
  await alter("CREATE TRIGGER cut BEFORE UPDATE OF position ON tasks BEGIN SELECT raise(FAIL, 'cut off'); END");
  expect((await box.sh('drover run --name n --update --tasks t')).status).not.toBe(0);
  await alter('DROP TRIGGER cut');
  expect((await box.sh('drover resume n -k')).stdout).toBe('two two\nb-two\n');
  expect((await box.sh('drover run --name n --tasks t')).stderr).toContain('0 to run, 2 up to date');
});

test('a changed command that comes late down a pipe is refused too', async ({ box }) => {
  const task = (id, word) => `${JSON.stringify({ id, command: `echo ${word}` })}\n`;
  await box.out('drover run --name n --tasks -', task('a', 'a') + task('b', 'one'));
  const run = box.start('exec drover run --name n -k --tasks -');
  run.stdin.write(task('a', 'a'));
  await until(() => run.sofar().stdout === 'a\n');
  run.stdin.end(task('b', 'two'));
  expect(await run.ended).toMatchObject({ status: 2, stdout: 'a\n', stderr: expect.stringContaining('--update') });
});

test('a returned file that is gone is refused, unless it was declared', async ({ box }) => {
  const run = (options = '') => box.sh(`drover run --name a --return 'out.{}' ${options} 'echo {} > out.{}' ::: 1 2`);
  await run();
  await box.out('rm out.2');
  expect(await run()).toMatchObject(refusal('the returned file out.2 is gone'));
  expect((await run("--out 'out.{}'")).stderr).toContain('1 to run (2: output gone), 1 up to date');
  expect(box.read('out.2')).toBe('2\n');
});

test("a function's input that is a path is looked at", async ({ box }) => {
  box.write('f.py', 'def f(path): return open(path).read()');
  await box.out(
    'printf a > a.txt; printf b > b.txt; drover run --name n --function f.py ::: a.txt b.txt; printf A > a.txt',
  );
  expect(await box.sh('drover resume n')).toMatchObject(refusal('a.txt changed'));
  expect(await box.out('drover resume n -k --update')).toBe('"A"\n"b"\n');
});

test('results that are kept across a change are marked, and a later change is noticed again', async ({ box }) => {
  const run = (options, values) => box.sh(`drover run --name a -k ${options} ./sim ::: ${values}`);
  box.write('sim', sim('old'), 0o755);
  await run('', '1');
  box.write('sim', sim('new'));
  expect(await run('--keep-done', '1 2')).toMatchObject({
    stdout: 'old1\nnew2\n',
    stderr: expect.stringContaining('1 to run (2: new), 0 up to date, 1 kept though out of date (sim changed)'),
  });
  expect((await box.records()).map(({ outdated }) => outdated)).toEqual(['sim changed', undefined]);
  expect((await run('', '1 2')).status).toBe(0);
  box.write('sim', sim('newer'));
  expect(await run('', '1 2')).toMatchObject(refusal('2 finished tasks'));
  await run('--update', '1 2');
  expect((await box.records()).map(({ outdated }) => outdated)).toEqual([undefined, undefined]);
});

test('resume --failed accepts a mended script', async ({ box }) => {
  box.write('sim', '#!/bin/sh\n[ $1 = 1 ] && echo old', 0o755);
  await box.sh('drover run --name a -k ./sim ::: 1 2');
  box.write('sim', '#!/bin/sh\necho new');
  expect(await box.out('drover resume a --failed')).toBe('old\nnew\n');
  expect(await box.records()).toMatchObject([{ outdated: 'sim changed' }, { state: 'done' }]);
  expect(await box.out('drover run --name a -k ./sim ::: 1 2')).toBe('old\nnew\n');

  expect((await box.sh('drover run --name a -k --update ./sim ::: 1 2')).stderr).toContain(
    '2 up to date (1 kept across an earlier change, which "drover redo a --outdated" runs again)',
  );
  expect(await box.out('drover results a --outdated')).toBe('old\n');
  expect(await box.out('drover status a')).toContain('1 result kept from before a change: drover redo a --outdated');
  expect(await box.out('drover redo a --outdated')).toBe('new\nnew\n');
  expect((await box.records()).map(({ attempts }) => attempts)).toEqual([2, 2]);
  expect(await box.out('drover results a --outdated')).toBe('');
  expect(await box.status()).not.toHaveProperty('outdated');
});

test('cells that a task does not use are corrected in its record, and it does not run again', async ({ box }) => {
  const line = "drover run --name a -k --table t.csv --key '{id}' -o out.csv";
  const command = "'echo {id} >> ran; echo {x}'";
  box.write('t.csv', 'id,x,dose\na,1,1.5\nb,2,3\n');
  await box.out(`${line} --columns id,dose,stdout ${command}`);
  box.write('t.csv', 'id,x,dose,batch\na,1,15,first\nb,2,3,second\n');
  await box.out(`${line} --columns id,dose,batch,stdout ${command}`);
  expect(box.read('out.csv')).toBe('id,dose,batch,stdout\na,15,first,1\nb,3,second,2\n');
  expect(await box.out('drover results a --where dose=15')).toBe('1\n');

  box.write('t.csv', 'id,x,dose,batch\na,7,15,first\nb,2,3,second\n');
  await box.out(`${line} --keep-done --columns id,x,stdout ${command}`);
  expect(box.read('out.csv')).toBe('id,x,stdout\na,1,1\nb,2,2\n');
  expect(box.lines('ran').toSorted()).toEqual(['a', 'b']);
});

test.for([
  ["--workdir '{folder}' 'cat in # {id}'", 'two\n'],
  ["--in '{folder}/in' 'echo >> ran; wc -l < ran # {id}'", '2\n'],
  ["--file '{folder}' 'cat */in # {id}'", 'two\n'],
  ["--return out --return-to '{folder}' 'echo {id} > out'; cat two/out", 'a\n'],
])('a changed cell that only %s uses makes its task out of date', async ([rest, expected], { box }) => {
  for (const folder of ['one', 'two']) box.write(`${folder}/in`, `${folder}\n`);
  const line = (options = '') => `set -e; drover run --name a --table t.csv --key '{id}' ${options} ${rest}`;
  box.write('t.csv', 'id,folder\na,one\n');
  await box.sh(line());
  box.write('t.csv', 'id,folder\na,two\n');
  expect(await box.sh(line())).toMatchObject(refusal(/command, paths or variables of a changed/));
  expect(await box.out(line('--update'))).toBe(expected);
});

test('a line of which no task has succeeded may be mended freely, but no checkpoint is lost unasked', async ({
  box,
}) => {
  await box.sh('drover run --name a ehco ::: 1');
  expect(await box.out('drover run --name a echo ::: 1')).toBe('1\n');
  box.write('sim', 'echo old > $DROVER_CHECKPOINT; exit 1');
  await box.sh('drover run --name b sh sim ::: 1');
  box.write('sim', 'cat $DROVER_CHECKPOINT');
  expect(await box.sh('drover run --name b sh sim ::: 1')).toMatchObject(refusal('checkpoints'));
  expect(await box.out('drover resume b --failed')).toBe('old\n');
});

test('a run on a standing pool is refused and updated in the same way', async ({ box }) => {
  await box.out('echo f > f; echo g > g; drover serve --pool p --detach');
  const run = (options = '') => box.sh(`drover run --pool p --name a -k ${options} cat ::: f g`);
  await run();
  box.write('f', 'F\n');
  expect(await run()).toMatchObject(refusal('f changed'));
  const { stdout, stderr } = await run('--update');
  expect([stdout, lines(stderr)]).toEqual(['F\ng\n', ['drover: run a: 1 to run (f: file changed), 1 up to date']]);
  await box.out('drover stop --pool p');
});

test('a shared file that is edited during the run makes the tasks that were running out of date too', async ({
  box,
}) => {
  box.write('config', 'old\n');
  const line = (options) =>
    `drover run --name a -k -j1 ${options} 'cat config; [ {} = 1 ] || { touch waiting; ${gate()}; }' ::: 1 2`;
  const first = box.start(line(''));
  await box.untilStatus(({ tasks }) => tasks.done === 1, 'a');
  await until(async () => (await box.sh('test -e waiting')).status === 0);
  await box.out('echo new > config; touch go');
  expect((await first.ended).stderr).toContain('config has changed during the run');
  expect(await box.out(line('--update'))).toBe('new\nnew\n');
});

test('resume finds the one failure among many calls, and an edit of their function', async ({ box }) => {
  box.write('f.mjs', "import fs from 'node:fs';\nexport default (n) => (n == 33000 && fs.statSync('go'), +n);\n");
  await box.sh('drover run --name a --range 1-70000 --function f.mjs > /dev/null');
  const plan = async (options) => (await box.sh(`drover resume a ${options} > /dev/null`)).stderr.split('\n')[0];
  expect(await plan('')).toBe('drover: run a: 0 to run, 69,999 up to date, 1 failed or skipped');
  box.write('go');
  expect(await plan('--failed')).toMatch(/1 to run \(33000: .*\), 69,999 up to date$/);
  await box.out("sed -i 's/+n/-n/' f.mjs");
  expect(await box.sh('drover resume a')).toMatchObject(refusal(/70,000 finished tasks/));
});
