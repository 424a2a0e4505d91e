import { readdirSync } from 'node:fs';
import { expect } from 'vitest';
import { byNumber, gate, lines, numbers, test, until } from '../support/box.ts';

const hiddenIn = (box) => readdirSync(box.folder).filter((name) => name.startsWith('.drover-'));

test.for([
  '',
  '--keep-output none',
  '--keep-output failed -k --tag',
  '--keep-output none --format jsonl',
  '--keep-output none --columns stdout',
])('-o has each task once after crashes: %s', async (options, { box }) => {
  const line = `exec drover run --name n -j1 -o out ${options} '${gate('go{}')}; echo {}' ::: 1 2 3 4`;
  for (const done of [1, 2]) {
    box.write(`go${done}`);
    const run = box.start(done === 1 ? line : 'exec drover resume n');
    await until(() => box.lines('out').length === done + Number(options.includes('columns')));
    await run.kill('SIGKILL');
  }
  expect(await box.out(`touch go3 go4; drover resume n; ${line}`)).toBe('');
  const values = box
    .lines('out')
    .map((text) => (text[0] === '{' ? JSON.parse(text).stdout.trim() : text.split('\t').at(-1)));
  expect(values.filter((value) => value !== 'stdout').toSorted(byNumber)).toEqual(numbers(4));
  expect((await box.records('n'))[0].stdout).toBe(options ? null : '1\n');
  expect(hiddenIn(box)).toEqual([]);
});

test('-o works detached, and is left alone by the line of a live run', async ({ box }) => {
  const rest = `-o out -k --detach '[ {} = a ] || ${gate()}; echo {}' ::: a b`;
  await box.out(`drover run --name n ${rest}`);
  await until(() => box.read('out') === 'a\n');
  for (const name of ['--name n', '']) expect((await box.sh(`drover run ${name} ${rest}`)).status).toBe(2);
  await box.out('touch go; drover wait n');
  expect(box.read('out')).toBe('a\nb\n');
});

test('-o works on a standing pool, and when the pool is stopped and started again', async ({ box }) => {
  await box.out(`drover serve --pool p -j2 --detach
    drover run --pool p --name n -o out -k --keep-output none --detach '[ {} = a ] || ${gate()}; echo {}' ::: a b`);
  await until(() => box.read('out') === 'a\n');
  await box.out('drover stop --pool p; touch go; drover serve --pool p --detach; drover wait n');
  expect(box.read('out')).toBe('a\nb\n');
  await box.out('drover resume n --pool p --detach -o again; drover wait n; drover stop --pool p');
  expect(box.read('again')).toBe('a\nb\n');
});

test.for(['', '--keep-output none'])(
  'a line that gets nowhere leaves a whole file as it is: %s',
  async (options, { box }) => {
    const run = `drover run --name n -o out -k ${options}`;
    const task = `'[ ! -e broken ] && echo {}'`;
    await box.out(`seq 2 | ${run} ${task}`);
    for (const line of [
      `seq 3 | ${run} --setup false ${task}`,
      `seq 2 | ${run} 'echo other'`,
      `: | ${run} ${task}`,
      `seq 2 | ${run} --restart --setup false ${task}`,
      `: | ${run} --restart ${task}`,
      `touch broken; seq 2 | ${run} --restart ${task}; rm broken`,
    ]) {
      await box.sh(line);
      expect(box.read('out'), line).toBe('1\n2\n');
    }
    await box.out(`seq 3 | ${run} --setup true ${task}`);
    expect(box.read('out')).toBe('1\n2\n3\n');
    expect(hiddenIn(box)).toEqual([]);
  },
);

test('output that the store has dropped outlasts a shorter input and a task that runs again', async ({ box }) => {
  const run = `drover run --name n -o out -k --keep-output none 'echo >> times.{}; echo {}$(wc -l < times.{}); head -c 300000 /dev/zero | tr "\\0" "\\n"'`;
  await box.out(`${run} ::: a b c; ${run} ::: b`);
  expect(box.lines('out')).toEqual(['b1']);
  await box.out(`${run} ::: a b c; drover redo n --task 2`);
  expect(box.lines('out')).toEqual(['a1', 'b2', 'c1']);
  expect(box.read('out')).toHaveLength(900_009);
  expect(hiddenIn(box)).toEqual([]);
});

test('output that is gone is never passed off as whole', async ({ box }) => {
  const run = 'drover run -k --keep-output none';
  await box.out(`${run} --name plain echo ::: a; ${run} --name n -o out echo ::: a b`);
  expect(await box.sh(`${run} --name plain echo ::: a b`)).toMatchObject({
    status: 1,
    stdout: 'b\n',
    stderr: expect.stringContaining('-o FILE'),
  });
  expect((await box.sh(`${run} --name n -o out --tag echo ::: a b`)).stderr).toContain('in another format');
  box.write('out', 'a\nB\n');
  expect(await box.sh(`${run} --name n -o out echo ::: a b c`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('drover redo n --task 2\n'),
  });
  expect(box.read('out')).toBe('a\nB\n');
  await box.out('drover redo n --task 2');
  expect(box.read('out')).toBe('a\nb\nc\n');
});

test('-o refuses an input file, and keeps a link and a mode', async ({ box }) => {
  box.write('list', 'a\n');
  box.write('real', 'old\n', 0o640);
  await box.out('ln -s list alias; ln -s real link; drover run --name n -o link -a list echo');
  expect(await box.out('cat real; stat -c %a real; readlink link')).toBe('a\n640\nreal\n');
  for (const words of [
    'run -o alias -a list echo',
    'run -o list echo < list',
    'run -o list cat ::: list',
    'run -o list cat <<< ./list',
    'resume n -o list',
  ])
    expect(await box.sh(`drover ${words}`)).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('input files'),
    });
  expect((await box.sh('drover run -o no/such touch ::: ran')).status).toBe(2);
  expect(box.read('list')).toBe('a\n');
});

test('a continued run does not print again the stderr of the tasks that it keeps', async ({ box }) => {
  box.write('f.mjs', 'export default (x) => { console.log("said", x); return x; };');
  for (const [name, work] of [
    ['c', `--tag 'echo {}; echo said {} >&2'`],
    ['f', '--function f.mjs'],
  ]) {
    await box.out(`drover run --name ${name} ${work} ::: a`);
    const { stdout, stderr } = await box.sh(`drover run --name ${name} ${work} ::: a b`);
    expect(lines(stdout)).toHaveLength(2);
    expect(stderr.match(/said ./g)).toEqual(['said b']);
    expect((await box.sh(`drover results ${name}`)).stderr.match(/said ./g)).toEqual(['said a', 'said b']);
  }
});

test('--columns trims and orders the CSV', async ({ box }) => {
  box.write('t.csv', 'Sample,state\nS1,CA\n');
  box.write('f.mjs', 'export default ({ Sample }) => ({ loss: 0.5, name: Sample });');
  expect(
    await box.out("drover run --name n --table t.csv --columns stdout,sample,input.state,state 'echo 7 # {}'"),
  ).toBe('stdout,Sample,input.state,state\n7,S1,CA,done\n');
  expect(await box.out('drover resume n --columns task,input; drover results n --columns error')).toBe(
    'task,input\n1,S1 CA\nerror\n""\n',
  );
  expect(await box.out('drover run --table t.csv --function f.mjs --columns loss,Sample,result.rare')).toBe(
    'loss,Sample,result.rare\n0.5,S1,\n',
  );
  for (const [words, said] of [
    ["run --table t.csv --columns smaple 'touch ran # {}'", 'did you mean Sample?'],
    ['resume n --columns secnds', 'did you mean seconds?'],
    ['results --columns los', 'did you mean loss?'],
    ['results n --columns task --json', 'is for CSV'],
  ])
    expect(await box.sh(`drover ${words}`)).toMatchObject({
      status: 2,
      stdout: '',
      stderr: expect.stringContaining(said),
    });
  expect(readdirSync(box.folder)).not.toContain('ran');
});
