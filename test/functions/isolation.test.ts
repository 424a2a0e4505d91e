// What one call does to its runner does not reach the next.
import { expect } from 'vitest';
import { lines, test } from '../support/box.ts';

test.for([
  [
    'f.py',
    "import os\ndef setup(): os.chdir('/')\ndef f(x):\n    here = os.getcwd()\n    os.chdir('/')\n    return here",
  ],
  ['f.mjs', "export default () => { const here = process.cwd(); process.chdir('/'); return here; };"],
])("every call of %s starts in its run's folder", async ([file, source], { box }) => {
  box.write(file, source);
  const folders = lines(await box.out(`drover run -j1 --function ${file} --range 1-500`));
  expect(new Set(folders)).toEqual(new Set([JSON.stringify(box.folder)]));
});

test('a folder that was moved and made anew is set up anew', async ({ box }) => {
  box.write('work/data', 'old');
  box.write('f.py', "def setup(): return open('data').read()\ndef f(x, c): return c.state + open('data').read()");
  const body = `
    const map = () => pool.map({ module: 'f.py' }, [1], { workdir: 'work' });
    const before = await map();
    fs.renameSync('work', 'moved'); fs.mkdirSync('work'); fs.writeFileSync('work/data', 'new');
    return [before, await map()].flat()`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual(['oldold', 'newnew']);
});

test('an error from what a call left behind is not charged to the next', async ({ box }) => {
  box.write(
    'f.mjs',
    `import { readFile } from 'node:fs';
    export default async (x) => {
      if (x === 2) return new Promise((done) => { globalThis.wake = done; });
      const fail = () => { if (!globalThis.wake) return void setTimeout(fail); setTimeout(wake, 0, 2); throw new Error('late'); };
      readFile('f.mjs', fail);
      return 1;
    };`,
  );
  expect(await box.sh('drover run -k -j1 --function f.mjs --range 1-2')).toMatchObject({
    status: 0,
    stdout: '1\n2\n',
    stderr: expect.stringContaining('Task 1 had ended when something that it left behind threw: Error: late'),
  });
});

test('an alarm that a Python call left behind is cancelled', async ({ box }) => {
  box.write('f.py', 'import signal\ndef f(x): return signal.alarm(100)');
  expect(await box.out('drover run -j1 --function f.py ::: a b')).toBe('0\n0\n');
});

test.for([
  ['f.py', "import ctypes\nlibc = ctypes.CDLL(None)\ndef f(x):\n    if x % 1700 == 0: libc.printf(b'%d', x)"],
  [
    'f.mjs',
    "import { writeSync } from 'node:fs'; export default (x) => { if (x % 1700 === 0) writeSync(1, String(x)); };",
  ],
])('what %s writes straight to a descriptor is stored with its own call', async ([file, source], { box }) => {
  box.write(file, source);
  await box.out(`drover run -j1 --function ${file} --range 1-4000`);
  const printed = (await box.records()).filter(({ stdout }) => stdout).map(({ input, stdout }) => [input, stdout]);
  expect(printed).toEqual([
    [1700, '1700'],
    [3400, '3400'],
  ]);
});

test('each call gets the value that a passed-on variable had when it was made', async ({ box }) => {
  const body = `return Promise.all(['a', 'b'].map((value) => {
    process.env.X = value;
    return pool.call(() => process.env.X, null, { env: { X: undefined } });
  }))`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual(['a', 'b']);
});
