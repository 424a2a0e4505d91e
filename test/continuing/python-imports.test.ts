// A command's results are out of date when a module of the user's that its Python imports has changed.
import { expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';

const MAIN = '#!/usr/bin/env python3\nimport sys\nfrom model import answer\nprint(answer, sys.argv[1])\n';
const MODEL = 'from constants import answer\n';

function writeStudy(box, folder = '.') {
  box.write('fit.py', MAIN, 0o755);
  box.write('bin/fit', MAIN, 0o755);
  box.write(`${folder}/model.py`, MODEL);
  box.write(`${folder}/constants.py`, 'answer = "old"\n');
}

test.for([
  ['python3 fit.py', '.'],
  ['./fit.py', '.'],
  ['fit', 'bin'],
  ['cd bin && ./fit', 'bin'],
  ['timeout 60 python3 -u -m fit', '.'],
  ['python3 -c "import sys; from model import answer as a; print(a, sys.argv[1])"', '.'],
  ['PYTHONPATH=$PYTHONPATH:src python3 fit.py', 'src'],
  ['export PYTHONPATH=src; python3 fit.py', 'src'],
  ['env PYTHONPATH=src python3 -m fit', 'src'],
  ['PYTHONPATH=$(pwd)/lib:${PYTHONPATH:-} python3 fit.py', 'lib'],
  ['cd bin && launch ../fit.py', '.'],
  ['python3 -W ignore -m fit', '.'],
  ['./wrap', '.'],
  ['PYTHONPATH=lib python3 fit.py {} && PYTHONPATH=other python3 -c pass', 'lib'],
  ['python3 $(pwd)/fit.py', '.'],
  ['CODE=$PWD; cd bin && python3 $CODE/fit.py', '.'],
  ['cd bin && python3 $OLDPWD/fit.py', '.'],
])('%s is out of date when a module in %s is edited', async ([command, folder], { box }) => {
  const run = (options = '') => box.sh(`drover run --name a -k ${options} "$COMMAND" ::: 1 2`);
  box.env.COMMAND = command;
  box.write('bin/launch', '#!/bin/sh\nexec python3 "$@"\n', 0o755);
  box.write('wrap', '#!/bin/bash\nset -e\nsh inner.sh "$@"\n', 0o755);
  box.write('inner.sh', 'exec python3 fit.py "$@"\n');
  writeStudy(box, folder);
  expect((await run()).stdout).toBe('old 1\nold 2\n');
  box.write(`${folder}/plot.py`, 'import model\n');
  await box.out(`touch ${folder}/model.py`);
  expect((await run()).stderr).toContain('0 to run, 2 up to date');
  box.write(`${folder}/constants.py`, 'answer = "newer"\n');
  expect(await run()).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/constants\.py or another module that .* imports changed\n.*2 finished tasks/),
  });
  expect((await run('--update')).stdout).toBe('newer 1\nnewer 2\n');
  expect((await run()).stderr).toContain('0 to run, 2 up to date');
});

test.for([
  ['src', "--setup 'export PYTHONPATH=$PWD/src' python3 fit.py ::: 1"],
  ['far', "'PYTHONPATH={} python3 fit.py 1' ::: far"],
  ['far', "'. venv/bin/activate && python fit.py' ::: 1"],
])('a module in %s is watched with %s', async ([folder, rest], { box }) => {
  writeStudy(box, folder);
  if (rest.includes('venv'))
    await box.out('python3 -m venv --without-pip venv; echo $PWD/far > $(echo venv/lib/*/site-packages)/far.pth');
  expect(await box.out(`drover run --name a ${rest}`)).toBe('old 1\n');
  box.write(`${folder}/constants.py`, 'answer = "newer"\n');
  expect(await box.out(`drover run --name a --update ${rest}`)).toBe('newer 1\n');
});

test.for([
  ['lib', './run', 'set -u; export PYTHONPATH=lib:${PYTHONPATH:-}; python3 fit.py $1'],
  ['lib', './run', 'PYTHONPATH=lib${PYTHONPATH:+:$PYTHONPATH} python3 fit.py $1'],
  ['.', 'bin/run', 'python3 fit.py "$@"', 'run'],
  ['bin', 'bin/run', 'cd "$(dirname "$0")"; python3 fit "$@"'],
  ['bin', 'bin/run', 'HERE=$(dirname "$0"); python3 "$HERE/fit" "$@"'],
  ['.', 'bin/run', 'ROOT=$(cd "$(dirname "$0")/.." && pwd); cd /; python3 $ROOT/fit.py $1'],
  ['bin', './run', 'CODE=bin; python3 $CODE/fit $1'],
  ['.', './run', 'mkdir -p out/$1; cd out/$1; python3 ../../fit.py $1'],
  ['.', './run', 'mkdir -p $1; cd $1; python3 ../fit.py $1'],
  ['.', './run', 'cd bin; cd - > /dev/null; pushd bin > /dev/null; popd > /dev/null; python3 fit.py $1'],
  ['lib', 'env', 'export PYTHONPATH=$PWD/lib', 'source ./env; mkdir -p {}; cd {}; python3 ../fit.py {}'],
  ['lib', './run', '. "$(dirname "$0")/settings"; python3 fit.py $1'],
  ['.', './run', 'if [ $1 = z ]; then cd bin; fi; python3 fit.py $1'],
  ['.', './run', 'SCRIPT=${SCRIPT:-fit.py}; python3 $SCRIPT $1'],
  ['.', './run', 'words=(python3 fit.py $1); "${words[@]}"'],
  ['.', './run', 'PYTHON="${PYTHON:-python3} -u"; $PYTHON -m fit $1'],
  ['.', './run', 'python3 - <<END\nimport model\nprint(model.answer, $1)\nEND'],
  ['lib', './run', 'export "PYTHONPATH=$PWD/lib"; python3 fit.py $1; PYTHONPATH=other true'],
  ['lib', './run', 'go() { python3 fit.py $1; }; PYTHONPATH=lib go $1'],
  ['.', './run', 'enter() { cd bin; }; python3 fit.py $1; enter'],
  ['.', 'job.slurm', 'python3 fit.py $1', 'bash job.slurm'],
])('a module in %s is watched when %s has: %s', async ([folder, script, text, command = script], { box }) => {
  const run = (options = '') => box.sh(`drover run --name a ${options} "$COMMAND" ::: 1`);
  box.env.COMMAND = command;
  writeStudy(box, folder);
  box.write('settings', 'export PYTHONPATH="$(dirname "${BASH_SOURCE[0]}")/lib"\n');
  box.write(script, `${script.endsWith('run') ? '#!/bin/bash\n' : ''}${text}\n`, 0o755);
  expect((await run()).stdout).toBe('old 1\n');
  expect((await run()).stderr).toContain('0 to run, 1 up to date');
  box.write(`${folder}/constants.py`, 'answer = "newer"\n');
  expect((await run('--update')).stdout).toBe('newer 1\n');
});

test('a module that a shell script writes beside itself does not count', async ({ box }) => {
  writeStudy(box);
  box.write('run.sh', 'HERE=$(dirname "$0"); echo answer=$1 > $HERE/constants.py; python3 -B $HERE/fit.py $1\n');
  const line = 'drover run --name a -j1 -k sh run.sh ::: 1 22';
  expect(await box.out(line)).toBe('1 1\n22 22\n');
  expect((await box.sh(line)).stderr).toContain('0 to run, 2 up to date');
});

test("a script is watched although a shell script writes a copy of it in each task's folder", async ({ box }) => {
  box.write('fit.py', 'print("old")\n');
  box.write('run.sh', 'true || . ./run.sh; mkdir -p $1; cd $1; cat ../fit.py > fit.py; python3 fit.py\n');
  await box.out('drover run --name a sh run.sh ::: x');
  box.write('fit.py', 'print("newer")\n');
  expect(await box.out('drover run --name a --update sh run.sh ::: x')).toBe('newer\n');
});

test('tasks that run one package from folders of their own share one search', async ({ box }) => {
  writeStudy(box);
  box.write(
    'bin/python',
    `#!/bin/bash\ncase $2 in */find_*) exec < <(tee -a ${box.path('searches')});; esac; exec python3 "$@"\n`,
    0o755,
  );
  const line = "drover run --name a -j1 -k 'cd {} && PYTHONPATH=.. python -m fit {}' ::: a b c";
  expect(await box.out(`mkdir a b c; ${line}`)).toBe('old a\nold b\nold c\n');
  expect(JSON.parse(box.read('searches'))).toHaveLength(1);
  box.write('constants.py', 'answer = "newer"\n');
  expect((await box.sh(line)).stderr).toContain('3 finished tasks');
});

test('tasks that have scripts of their own share one finder', async ({ box }) => {
  writeStudy(box);
  box.write(
    'bin/python',
    `#!/bin/sh\ncase $2 in */find_*) echo >> ${box.path('finders')};; esac; exec python3 "$@"\n`,
    0o755,
  );
  await box.out('for n in $(seq 12); do cp fit.py fit$n.py; done');
  const line = "drover run --name a -j1 --range 1-12 'python fit{}.py {}'";
  await box.out(line);
  expect(box.read('finders')).toBe('\n');
  box.write('constants.py', 'answer = "newer"\n');
  expect((await box.sh(line)).stderr).toContain('changed');
});

test.for([
  'sys.path.extend(["lib"])',
  'sys.path += ["lib"]',
  'sys.path = ["lib"] + sys.path',
  'site.addsitedir("lib")',
])('a module is watched in a folder that is added by %s', async (statement, { box }) => {
  writeStudy(box, 'lib');
  box.write('fit.py', MAIN.replace('import sys', `import site, sys\n${statement}`));
  await box.out('drover run --name a python3 fit.py ::: 1');
  box.write('lib/constants.py', 'answer = "newer"\n');
  expect(await box.out('drover run --name a --update python3 fit.py ::: 1')).toBe('newer 1\n');
});

test('the imports of a script that an exported function runs are watched', async ({ box }) => {
  writeStudy(box);
  const line = 'f() { python3 fit.py $1; }; export -f f; drover run --name a --update f ::: 1';
  expect(await box.out(line)).toBe('old 1\n');
  box.write('constants.py', 'answer = "newer"\n');
  expect(await box.out(line)).toBe('newer 1\n');
});

test.for(['python3 fit.py', '--function call.py:call'])(
  '%s is out of date when a compiled module is built again',
  async (work, { box }) => {
    box.write('fit.py', 'import fast\nprint(fast.answer)\n');
    box.write('call.py', 'import fast\ndef call(_):\n    return fast.answer\n');
    box.write(
      'fast.c',
      `#include <Python.h>
      static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast", 0, -1};
      PyMODINIT_FUNC PyInit_fast(void) {
        PyObject *module = PyModule_Create(&definition);
        PyModule_AddIntConstant(module, "answer", ANSWER);
        return module;
      }`,
    );
    box.needs('pythonHeaders');
    const run = (answer) =>
      box.out(
        `gcc -shared -fPIC $(python3-config --includes) -DANSWER=${answer} fast.c -o fast.so; drover run --name a --update ${work} ::: 1`,
      );
    expect([await run(1), await run(2)]).toEqual(['1\n', '2\n']);
  },
);

test('an output that is older than an imported module does not pass for a new one', async ({ box }) => {
  writeStudy(box);
  const line = "drover run --name a --update --out o '[ -e o ] || python3 -m fit {} > o' ::: 1";
  await box.out(`${line}; touch -d '1 hour ago' o fit.py; echo >> model.py`);
  expect(await box.sh(line)).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/older than .* module that the command imports/),
  });
});

test("Python's cache is no change to a folder that is sent or declared", async ({ box }) => {
  writeStudy(box, 'src');
  const line = "drover run --name a --file src --file fit.py --in src 'PYTHONPATH=src python3 fit.py' ::: 1";
  await box.out(`${line}; python3 -m compileall src`);
  expect((await box.sh(line)).stderr).toContain('0 to run, 1 up to date');
  expect(await box.out('drover run --file {} ls ::: src')).toBe('constants.py\nmodel.py\n');
});

test('only the tasks whose own scripts import an edited module run again', async ({ box }) => {
  const run = (options = '') => box.sh(`drover run --name a -k ${options} < commands`);
  writeStudy(box);
  box.write('other.py', 'print("other")\n');
  box.write('commands', 'python3 fit.py 1\npython3 other.py\n');
  await run();
  box.write('constants.py', 'answer = "newer"\n');
  expect(await run('--keep-done')).toMatchObject({ stdout: 'old 1\nother\n' });
  expect((await run()).stderr).toContain('0 to run, 2 up to date');
  box.write('constants.py', 'answer = "the newest"\n');
  expect(await run('--update')).toMatchObject({
    stdout: 'the newest 1\nother\n',
    stderr: expect.stringMatching(/1 to run .*, 1 up to date/),
  });
});

test('a module that is edited during the run makes the tasks that began earlier out of date', async ({ box }) => {
  writeStudy(box);
  const line = `drover run --name a -k 'python3 fit.py {}; echo > began; ${gate()}' ::: 1`;
  const run = box.start(`exec ${line}`);
  await until(() => box.read('began'));
  box.write('constants.py', 'answer = "newer"\n');
  box.write('go');
  expect((await run.ended).stdout).toBe('old 1\n');
  expect(await box.sh(line)).toMatchObject({ status: 2, stderr: expect.stringContaining('constants.py') });
});

test('a module that the command writes, and the imports of Python files that are data, do not count', async ({
  box,
}) => {
  writeStudy(box);
  const writing = `drover run --name a -j1 -k 'echo answer={} > constants.py; python3 -B fit.py {}' ::: 1 22`;
  expect(await box.out(writing)).toBe('1 1\n22 22\n');
  expect((await box.sh(writing)).stderr).toContain('0 to run, 2 up to date');
  box.write('job/run.py', 'import params\n');
  const copying = "drover run --name c 'cd {} && cp ../constants.py params.py && python3 run.py' ::: job";
  await box.out(copying);
  expect((await box.sh(copying)).stderr).toContain('0 to run, 1 up to date');
  await box.out('drover run --name b wc ::: fit.py; echo >> model.py');
  expect((await box.sh('drover run --name b wc ::: fit.py')).stderr).toContain('0 to run, 1 up to date');
});

test("a script's imports are found although its own interpreter cannot search for them", async ({ box }) => {
  writeStudy(box);
  box.write('bin/python2', '#!/bin/sh\n[ "$1" = fit.py ] && exec python3 "$@"\n', 0o755);
  await box.out('drover run --name a python2 fit.py ::: 1; echo >> model.py');
  expect((await box.sh('drover run --name a python2 fit.py ::: 1')).status).toBe(2);
});

test("a merge is made again when a module of its command's script has changed", async ({ box }) => {
  writeStudy(box);
  const line = "drover run --name a --reduce 'python3 fit.py x {inputs} > {output}' --reduce-to all echo ::: 1 2";
  await box.out(`${line}; echo 'answer = "newer"' > constants.py; ${line}`);
  expect(box.read('all')).toBe('newer x\n');
});
