// With --in and --out a run acts as make does, and whatever comes after a task runs again with it.
import { expect } from 'vitest';
import { gate, lines, test, until } from '../support/box.ts';

/** What has run since this was last asked. */
function ran(box) {
  const names = box.lines('ran').toSorted();
  box.write('ran');
  return names;
}

const taskFile = (box, tasks) => box.write('t', tasks.map((task) => JSON.stringify(task)).join('\n'));
const noting = (id, rest = {}) => ({ id, command: `echo ${id} >> ran`, ...rest });

test('a changed input or a missing output runs its task again, and --dry-run says so first', async ({ box }) => {
  box.write('s.csv', 'sample,reads\nS1,a\nS2,b\nS3,c\nS4,d\n');
  await box.out('mkdir out; for name in a b c d; do echo $name > $name; done');
  const run = (options = '') =>
    box.sh(
      `drover run --name n --table s.csv --in {reads} --out out/{sample} ${options} 'echo {sample} >> ran; cp {reads} out/{sample}'`,
    );
  await run();
  expect(ran(box)).toHaveLength(4);
  await box.out('echo C > c; rm out/S1');
  expect(lines((await run('--dry-run')).stdout)).toEqual([
    '# 2 to run (S1: output gone; S3: input changed), 2 up to date',
    '# S1: output out/S1 is gone',
    'echo S1 >> ran; cp a out/S1',
    '# S3: input c changed',
    'echo S3 >> ran; cp c out/S3',
  ]);
  expect(await box.out('drover resume n --dry-run')).toContain('2 to run');
  expect(ran(box)).toEqual([]);
  expect(await run()).toMatchObject({
    status: 0,
    stderr: 'drover: run n: 2 to run (S1: output gone; S3: input changed), 2 up to date\n',
  });
  expect([ran(box), box.read('out/S3')]).toEqual([['S1', 'S3'], 'C\n']);
  await run();
  expect(ran(box)).toEqual([]);
});

test('--dry-run shows what --update would run for a line that is refused, and changes nothing', async ({ box }) => {
  await box.out('echo f > f; echo g > g; drover run --name n cat ::: f g; echo F > f; cp -a home before');
  const shown = await box.out('drover run --name n --dry-run cat ::: f g h');
  expect(shown).toMatch(/^# 2 to run \(f: file changed; h: new\), 1 up to date\n.*would be refused/);
  expect(lines(shown).filter((line) => !line.startsWith('#'))).toEqual(['cat f', 'cat h']);
  await box.out('diff -r before home');
});

test('a task that exits 0 without its outputs fails, and costs a retry', async ({ box }) => {
  const { status } = await box.sh("drover run --retries 1 --out 'o.{}' '[ {} = b ] || mkdir o.{}' ::: a b");
  expect(status).toBe(1);
  expect(await box.records()).toMatchObject([
    { state: 'done' },
    { state: 'failed', exitCode: 0, attempts: 2, error: 'it did not make its output o.b' },
  ]);
});

test('what a task writes into its input folder is no change to that input', async ({ box }) => {
  const run = () =>
    box.out(
      "drover run --name n --in {} --out {}/plots/ 'echo {} >> ran; mkdir -p {}/plots; touch {}/plots/x > {}/log' ::: a b",
    );
  await box.out('mkdir a b; echo a > a/data; echo b > b/data');
  await run();
  await run();
  expect(ran(box)).toEqual(['a', 'b']);
  box.write('b/plots.cfg', 'new');
  await run();
  await run();
  expect(ran(box)).toEqual(['b']);
});

test('an input that all tasks share, a folder, and one that was missing are all watched', async ({ box }) => {
  await box.out('echo r > ref; mkdir -p a/deep b; echo 1 > a/deep/x; ln -s nowhere a/broken');
  const run = () => box.sh("drover run --name n --in ref --in {} 'echo {} >> ran' ::: a b c");
  expect((await run()).stderr).toContain('the input c does not exist');
  for (const [change, expected] of [
    [':', ['a', 'b', 'c']],
    ['echo 22 > a/deep/x', ['a']],
    ['touch b/new c', ['b', 'c']],
    ['echo R > ref', ['a', 'b', 'c']],
    [':', []],
  ]) {
    await box.out(change);
    await run();
    expect(ran(box)).toEqual(expected);
  }
});

test('a declaration that is added later runs nothing, and holds from then on', async ({ box }) => {
  await box.out("echo 1 > a.cfg; drover run --name n 'echo {} >> ran' ::: a");
  const run = () => box.out("drover run --name n --in {}.cfg 'echo {} >> ran' ::: a");
  await run();
  expect(ran(box)).toEqual(['a']);
  box.write('a.cfg', '2');
  await run();
  expect(ran(box)).toEqual(['a']);
});

test('an input that changes while its task runs makes that task run again', async ({ box }) => {
  box.write('f', 'old');
  const line = `drover run --name n --in {} 'cat {}; touch began; ${gate()}' ::: f`;
  const first = box.start(line);
  await until(async () => (await box.sh('test -e began')).status === 0);
  await box.out('printf new > f; touch go');
  await first.ended;
  expect(await box.out(line)).toBe('new');
});

test('the tasks that come after a task run again with it, and so does one whose after has changed', async ({ box }) => {
  const graph = (samples) => [
    noting('report', { after: 'merge' }),
    noting('merge', { after: samples, command: `echo merge >> ran # ${samples.join(' ')}` }),
    ...samples.map((id) => noting(id, { in: `${id}.fq` })),
    noting('apart'),
  ];
  const run = () => box.out('drover run --name n --tasks t');
  await box.out('touch a.fq b.fq c.fq');
  taskFile(box, graph(['a', 'b']));
  await run();
  expect(ran(box)).toHaveLength(5);
  box.write('b.fq', 'other');
  await run();
  expect(box.lines('ran')).toEqual(['b', 'merge', 'report']);
  ran(box);
  taskFile(box, graph(['a', 'b', 'c']));
  await run();
  expect(ran(box)).toEqual(['c', 'merge', 'report']);
  taskFile(box, graph(['c', 'a']));
  await run();
  expect(ran(box)).toEqual(['merge', 'report']);
  await box.out('drover redo n --task a');
  expect(box.lines('ran')).toEqual(['a', 'merge', 'report']);
});

test('a task that was not listed while its parent ran again runs when it is back', async ({ box }) => {
  const tasks = [noting('a'), noting('b', { after: 'a' })];
  for (const listed of [tasks, tasks.slice(0, 1)]) {
    taskFile(box, listed);
    await box.out('drover run --name n --tasks t');
  }
  await box.out('drover redo n --task a; rm ran');
  taskFile(box, tasks);
  await box.out('drover run --name n --tasks t');
  expect(ran(box)).toEqual(['b']);
});

test('--reduce merges again when a task has run again', async ({ box }) => {
  const line = "drover run --name n --in {} --reduce 'cat {inputs} > {output}' --reduce-to all cat ::: f g";
  await box.out(`echo f > f; echo g > g; ${line}; echo F > f; ${line}`);
  expect(box.read('all')).toBe('F\ng\n');
});

test('redo runs the chosen tasks, and leaves others that are out of date as they are', async ({ box }) => {
  box.write('s.csv', 'sample,group\nS1,x\nS2,y\nS3,x\n');
  box.write('sim', 'echo $1 >> ran; echo old');
  const line = 'drover run --name n -k --table s.csv --key {sample} sh sim {sample}';
  await box.out(`${line}; rm ran; drover redo --where group=x`);
  expect(ran(box)).toEqual(['S1', 'S3']);
  box.write('sim', 'echo new');
  expect(await box.out('drover redo --task S2')).toBe('old\nnew\nold\n');
  expect((await box.records()).map(({ outdated }) => outdated)).toEqual(['sim changed', undefined, 'sim changed']);
  expect((await box.sh(line)).stderr).toContain('2 finished tasks');
  expect(await box.sh('drover redo')).toMatchObject({ status: 2, stderr: expect.stringContaining('--task') });
  expect(await box.sh('drover retry')).toMatchObject({ status: 2, stderr: expect.stringContaining('drover redo') });
});

test('functions have inputs and outputs too', async ({ box }) => {
  box.write('f.py', 'def f(x):\n  open("ran", "a").write(x + "\\n")\n  if x != "c": open(x + ".out", "w").close()');
  const run = () => box.sh('drover run --name n --in {}.in --out {}.out --function f.py ::: a b c');
  await box.out('touch a.in b.in c.in');
  await run();
  expect((await box.records()).map(({ state }) => state)).toEqual(['done', 'done', 'failed']);
  await box.out('rm ran; echo 1 > b.in');
  await run();
  expect(ran(box)).toEqual(['b', 'c']);
});

test('the library takes in, out and update', async ({ box }) => {
  await box.out('echo a > a.txt; echo b > b.txt');
  const body = `
    const copy = async ({ id }) => { const fs = await import('node:fs'); fs.appendFileSync('ran', id); fs.copyFileSync(id + '.txt', id + '.out'); };
    const inputs = [{ id: 'a' }, { id: 'b' }];
    const map = () => pool.map(copy, inputs.values(), { name: 'm', in: ({ id }) => id + '.txt', out: '{id}.out' });
    const cat = async (options) => (await pool.map(shell('cat'), ['a.txt', 'b.txt'], { name: 'c', ...options })).map(({ stdout }) => stdout);
    await map();
    await cat();
    fs.rmSync('ran');
    fs.writeFileSync('b.txt', 'B');
    await map();
    return [fs.readFileSync('ran', 'utf8'), await failure(cat()), await cat({ update: true }), await failure(pool.map((x) => x, [1], { out: 'none' }))];`;
  expect(await box.withPool({}, body)).toEqual([
    'b',
    expect.stringMatching(/b.txt changed/),
    ['a\n', 'B'],
    expect.stringContaining('did not make its output none'),
  ]);
});

test.for(['h', '{}'])(
  '--in %s runs a task again if it is declared only after the file has changed',
  async (path, { box }) => {
    box.write('script', 'cat h');
    await box.out("echo old > h; drover run --name n 'sh script # {}' ::: h; echo new > h");
    expect(await box.out(`drover run --name n --in ${path} 'sh script # {}' ::: h`)).toBe('new\n');
  },
);

test('an old output that a task leaves as it is will do only if it is newer than the input', async ({ box }) => {
  const run = () => box.sh("drover run --name n --in {} --out {}.out '[ -e {}.out ] || cp {} {}.out' ::: f");
  await box.out('echo old > f; touch -d yesterday f; cp f f.out');
  expect((await run()).status).toBe(0);
  await box.out('touch -d yesterday f.out; echo new > f');
  expect(await run()).toMatchObject({ status: 1, stderr: expect.stringContaining('is older than f') });
});

test('a merge of tasks that only make their outputs fails, and says what is merged', async ({ box }) => {
  const line = "drover run --out {} --reduce 'cat {inputs} > {output}' --reduce-to all 'echo x > {}' ::: f g";
  expect(await box.sh(line)).toMatchObject({ status: 1, stderr: expect.stringContaining('--return') });
  await box.out('test ! -e all');
});
