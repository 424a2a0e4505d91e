// A runner exits as its language does, so that what it had open is complete by the time that the run has ended.
import { describe, expect } from 'vitest';
import { numbers, ROOT, test } from '../support/box.ts';
import { useLab } from '../support/systems.ts';

const PYTHON = `import atexit, time
def setup():
    log = open('log', 'a')
    atexit.register(lambda: (time.sleep(0.3), log.write('end\\n'), log.close()))
    return log
def f(x, context):
    context.state.write(f'{x}\\n')`;
const NODE = `import { appendFileSync, createWriteStream } from 'node:fs';
export function setup() {
  process.on('exit', () => appendFileSync('log', 'end\\n'));
  return createWriteStream('log', { flags: 'a' });
}
export default (x, { state }) => void state.write(x + '\\n');`;
const WHOLE = [...numbers(3), 'end'];

test.for([
  ['f.py', PYTHON],
  ['f.mjs', NODE],
  ['timer.mjs', `${NODE} setInterval(() => {}, 100);`],
])('%s flushes its files and runs its exit handlers', async ([file, source], { box }) => {
  box.write(file, source);
  await box.out(`drover run -j1 --function ${file} --range 1-3`);
  expect(box.lines('log')).toEqual(WHOLE);
});

test.for([
  ["out = open('log', 'w')", 'cat log'],
  ["out = gzip.open('log.gz', 'wt')", 'zcat log.gz'],
  ["out = subprocess.Popen('sleep 0.3; cat > log', shell=True, stdin=-1, text=True).stdin", 'cat log'],
])('what is written to %s needs no close', async ([line, read], { box }) => {
  box.write('f.py', `import gzip, subprocess\n${line}\ndef f(x): print(x, file=out)`);
  expect(await box.out(`drover run -j1 --function f.py --range 1-3 > /dev/null && ${read}`)).toBe('1\n2\n3\n');
});

test.for([
  ['sshd', '--on lab'],
  ['slurm', '--on slurm'],
])('an exit handler that takes seconds finishes on %s', async ([site, where], { box }) => {
  if (site === 'sshd') useLab(box);
  else box.needs(site);
  box.write('f.py', PYTHON.replace('0.3', '5'));
  await box.out(`drover run ${where} --workers 1 -j1 --function f.py --range 1-3`);
  expect(box.lines('log')).toEqual(WHOLE);
});

test('a runner that hangs as it exits is killed, and the user hears what it said', async ({ box }) => {
  box.write(
    'f.py',
    "import atexit, time\natexit.register(lambda: (print('saving'), time.sleep(900)))\ndef f(x): return x",
  );
  const { stdout, stderr } = await box.sh('drover run --function f.py ::: a');
  expect(stdout).toBe('"a"\n');
  expect(stderr).toMatch(/did not exit within 25s.*\n {2}\| saving/);
  await box.untilNoProcesses();
});

test("a script's runners exit when they are evicted, and when its pool closes", async ({ box }) => {
  box.write('f.py', PYTHON);
  const body = `
    for (const N of range(9)) await pool.call({ module: 'f.py' }, N, { env: { N } });
    const evicted = fs.readFileSync('log', 'utf8');
    await pool.close();
    return [evicted, fs.readFileSync('log', 'utf8').split('end').length - 1]`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual(['0\nend\n', 9]);
});

describe('on a standing pool', () => {
  test.beforeEach(({ box }) => box.out('drover serve --pool p -j1 --detach').then(() => {}));

  test.for([
    ['f.py', PYTHON],
    ['f.mjs', NODE],
  ])('%s has exited by the end of its run, and by the close of a script', async ([file, source], { box }) => {
    box.write(file, source);
    await box.out(`drover run --pool p --function ${file} --range 1-3`);
    expect(box.lines('log')).toEqual(WHOLE);
    await box.out(
      box.program(`import { connectPool } from 'drover';
        const pool = await connectPool('p'); await pool.map({ module: '${file}' }, [1, 2, 3]); await pool.close();`),
    );
    expect(box.lines('log')).toEqual([...WHOLE, ...WHOLE]);
  });

  test.for([
    ['f.py', 'import logging, os\ndef f(x): return os.getpid()'],
    ['f.mjs', 'export default () => process.pid;'],
  ])('%s stays warm, since it has nothing left to do', async ([file, source], { box }) => {
    box.write(file, source);
    const line = `drover run --pool p --function ${file} ::: a`;
    expect(await box.out(line)).toBe(await box.out(line));
  });
});

test('the R runner opens /dev/fd/3, and goes on past the end of its requests', async ({ box }) => {
  box.needs('R');
  box.write('r.R', `source("${ROOT}/examples/runner/square.R"); writeLines("end", "log")`);
  expect(await box.sh("drover run -k -j1 --runner 'Rscript r.R' ::: 3 4")).toMatchObject({
    stdout: '9\n16\n',
    stderr: '',
  });
  expect(box.read('log')).toBe('end\n');
});
