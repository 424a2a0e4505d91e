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
  const { status, stdout, stderr } = await box.sh('drover run --function f.py ::: a');
  expect([status, stdout]).toEqual([1, '"a"\n']);
  expect(stderr).toMatch(/did not exit within 25s.*\n {2}\| saving/);
  await box.untilNoProcesses();
});

const FAILING = 'import atexit\natexit.register(lambda: 1 / 0)\ndef f(x): return x';

test.for([
  ['f.py', FAILING],
  ['abort.py', FAILING.replace('1 / 0', '__import__("os").abort()')],
  [
    'full.py',
    "import gzip, resource as r\nout = gzip.open('a.gz', 'wt')\ndef f(x): r.setrlimit(r.RLIMIT_FSIZE, (13, 13))",
  ],
  ['f.mjs', "process.on('exit', () => { throw new Error('no'); }); export default (x) => x;"],
  ['late.mjs', "import { writeFile } from 'node:fs/promises'; export default (x) => void writeFile('/dev/full', x);"],
])('the run fails if the exit of %s does', async ([file, source], { box }) => {
  box.write(file, source);
  const { status, stderr } = await box.sh(`ulimit -c 0; drover run --name a --function ${file} ::: a`);
  expect([status, stderr]).toEqual([1, expect.stringContaining('may be incomplete')]);
  expect(await box.status('a')).toMatchObject({ state: 'failed', tasks: { done: 1 } });
});

test('a run whose exit has failed is not up to date', async ({ box }) => {
  box.write('f.py', FAILING.replace('1 / 0', '1 / __import__("os").path.exists("mended")'));
  const run = (options = '') => box.sh(`drover run --name a ${options} --function f.py ::: a`);
  await run();
  expect(await run()).toMatchObject({ status: 2, stderr: expect.stringContaining('did not exit well') });
  box.write('mended');
  expect([(await run('--update')).status, (await run()).status]).toEqual([0, 0]);
  expect(await box.records()).toMatchObject([{ attempts: 2 }]);
});

test('the run fails if an exit has failed while it was live', async ({ box }) => {
  box.write('f.py', FAILING.replace('1 / 0', '1 / (last != "a")').replace('return x', 'global last; last = x'));
  const { status } = await box.sh('drover run -j1 --tasks-per-worker 1 --function f.py ::: a b c');
  expect(status).toBe(1);
});

test("a script's pool rejects on closing if an exit fails", async ({ box }) => {
  box.write('f.py', FAILING);
  const script = box.program(`import { openPool } from 'drover';
    const pool = await openPool({ slots: 1 }); await pool.call({ module: 'f.py' }, 1);
    await pool.close().catch(({ code }) => console.log(code));`);
  expect(await box.out(script)).toBe('OUTPUT\n');
});

test('a handler can be unregistered, and the exit code that a call sets is no failure', async ({ box }) => {
  box.write('f.py', 'import atexit, os\natexit.unregister(atexit.register(os.abort))\ndef f(x): return x');
  box.write('f.mjs', 'export default () => (process.exitCode = 2);');
  expect(await box.out('drover run --function f.py ::: a && drover run --function f.mjs ::: a')).toBe('"a"\n2\n');
});

test('a timer and a slow child finish their files, and an interval is cut off with a notice', async ({ box }) => {
  box.write(
    'f.mjs',
    `import { spawn } from 'node:child_process'; import { writeFileSync } from 'node:fs';
    export default () => {
      setInterval(() => {}, 100);
      setTimeout(() => writeFileSync('a', 'a'), 3000);
      spawn('sh', ['-c', 'cat; sleep 3; echo b > b'], { detached: true });
    };`,
  );
  expect(await box.sh('drover run --function f.mjs ::: x >/dev/null && cat a b')).toMatchObject({
    stdout: 'ab\n',
    stderr: expect.stringContaining('timers or connections still open'),
  });
});

test('a call that crashes its runner loses no line of the calls before it', async ({ box }) => {
  box.write(
    'f.py',
    "import os\nlog = open('log', 'a')\ndef f(x, c):\n  if (x, c.attempt) == (3, 1): os._exit(1)\n  print(x, file=log)",
  );
  await box.out('drover run -j1 --retries 1 --function f.py --range 1-3');
  expect(box.lines('log')).toEqual(numbers(3));
});

test("a script's runners exit when they are evicted, and when its pool closes", async ({ box }) => {
  box.write('f.py', PYTHON);
  const body = `
    for (const N of range(9)) await pool.call({ module: 'f.py' }, N, { env: { N } });
    const ends = () => fs.readFileSync('log', 'utf8').split('end').length - 1;
    const evicted = ends();
    await pool.close();
    return [evicted, ends()]`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual([1, 9]);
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

  test('an exit that fails fails its own run, and not the next', async ({ box }) => {
    box.write('f.py', FAILING);
    box.write('g.py', PYTHON);
    const lines = 'for f in f g; do drover run --pool p --function $f.py ::: a >/dev/null; echo $?; done';
    expect(await box.out(lines)).toBe('1\n0\n');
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

test('a runner that cannot start is quoted from stdout if it says nothing on stderr', async ({ box }) => {
  expect(await box.sh("drover run --runner 'echo cannot open r.R; exit 2' ::: 3")).toMatchObject({
    stderr: expect.stringMatching(/could not be set up.*\n.*cannot open r\.R/),
  });
});
