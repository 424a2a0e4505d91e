// The ways that macOS takes, on Linux: each Node process is told that it is on macOS, once libsql is loaded.
import { expect } from 'vitest';
import { gate, ROOT, test, until } from '../support/box.ts';

function pretend(box) {
  box.write(
    'darwin.cjs',
    `require('${ROOT}/node_modules/libsql'); Object.defineProperty(process, 'platform', { value: 'darwin' });`,
  );
  box.env.NODE_OPTIONS = `--require ${box.path('darwin.cjs')}`;
}

test('commands and functions run, and a timeout ends grandchildren', async ({ box }) => {
  pretend(box);
  expect(await box.out("drover run -k 'echo {}; echo e > /dev/stderr' ::: a b")).toBe('a\nb\n');
  expect(await box.records()).toMatchObject(['a', 'b'].map((input) => ({ input, stderr: 'e\n' })));
  // With /proc, the pipe would have lost its name.
  expect(await box.out("drover run 'readlink /proc/self/fd/{}' ::: 1")).toMatch(/^\/\S+\n$/);
  box.write('f.py', 'def f(x): return x * 2');
  expect(await box.out('drover run --function f.py --range 4-4')).toBe('8\n');
  expect((await box.sh("drover run --timeout 1s 'timeout 900 sleep {}; :' ::: 900")).stderr).toContain('timed out');
  await box.untilNoProcesses();
});

test('a live run is refused, and a killed one continued', async ({ box }) => {
  pretend(box);
  const line = `exec drover run --name n 'touch began; ${gate()}; echo {}' ::: a`;
  const first = box.start(line);
  await until(async () => (await box.sh('test -e began')).status === 0);
  expect((await box.sh(line)).status).toBe(2);
  process.kill(first.pid, 'SIGKILL');
  await box.untilNoProcesses();
  expect(await box.out(`touch go; ${line}`)).toBe('a\n');
});
