// --workdir and --results with placeholders.
import { expect } from 'vitest';
import { test } from '../support/box.ts';

test('--workdir {} runs each task in a folder that must exist', async ({ box }) => {
  for (const name of ['a', "it's b"]) box.write(`${name}/note`, `${name}\n`);
  const { status, stdout } = await box.sh(`drover run -k -j1 --workdir {} 'cat note # {}' ::: a "$PWD/it's b" missing`);
  expect([status, stdout]).toEqual([1, "a\nit's b\n"]);
  expect((await box.records())[2].error).toMatch(/cannot work in \S+\/missing/);
});

test('a longer --workdir is made, for commands, functions and the library', async ({ box }) => {
  box.write('t.csv', 'sample,n\nliver,1\n../out,2\n,3\n');
  await box.sh("drover run --table t.csv --workdir 'runs/{sample}' 'echo {n} > n'");
  expect(box.read('runs/liver/n')).toBe('1\n');
  expect((await box.records())[1].error).toContain('outside the folder of --workdir');
  expect((await box.records())[2].error).toContain('gives no folder');

  box.write('f.py', 'import os\ndef f(x): return os.getcwd()');
  const folders = await box.out("drover run -k -j1 --workdir 'py/{#}' --function f.py ::: a b");
  expect(folders).toBe(`"${box.folder}/py/1"\n"${box.folder}/py/2"\n`);

  const body = "return pool.map(() => process.cwd(), [{ id: 'x' }, { id: 'y' }], { workdir: 'js/{id}' })";
  expect(await box.withPool({ slots: 1 }, body)).toEqual([box.path('js/x'), box.path('js/y')]);
});

test('--results with placeholders names each folder, and two tasks never share one', async ({ box }) => {
  await box.out("drover run --results 'out/{//}/{/.}' echo ::: d/a.txt e/a.txt");
  expect([box.read('out/d/a/stdout'), box.read('out/e/a/stdout')]).toEqual(['d/a.txt\n', 'e/a.txt\n']);

  const { status, stderr } = await box.sh("drover run -k --results 'flat/{/.}' echo ::: d/a.txt e/a.txt");
  expect([status, box.read('flat/a/stdout')]).toEqual([3, 'd/a.txt\n']);
  expect(stderr).toContain('tasks 1 and 2 would share');
});

test.for(["--joblog 'log{}'", "--reduce 'cat {inputs} > {output}' --reduce-to '{.}.all'", '--workdir {} --return x'])(
  '%s is refused',
  async (options, { box }) => {
    const { status, stderr } = await box.sh(`drover run ${options} echo ::: a`);
    expect([status, stderr]).toEqual([2, expect.stringContaining('no placeholder')]);
  },
);

test('a container has the folder where the line was typed, if the working folder is inside it', async ({ box }) => {
  box.needs('docker');
  box.write('in', 'x');
  const container = '--container $TESTBED_DOCKER_IMAGE --container-arg=--pull=never';
  await box.out(`drover run ${container} --workdir 'runs/{}' 'cp ../../in ../../out.{}' ::: a`);
  expect(box.read('out.a')).toBe('x');
});
