import { once } from 'node:events';
import { expect } from 'vitest';
import { runCommand } from '../../src/sites/command.ts';
import { spawnDetached } from '../../src/system/spawn.ts';
import { ROOT, test } from '../support/box.ts';

test.for([
  ['ENOENT', ['no-such-program'], '/'],
  ['E2BIG', ['true', 'x'.repeat(2 ** 18)], '/'],
  ['ENOTDIR', ['true'], '/etc/passwd'],
])('%s is an event, on a child that has its streams', async ([code, argv, cwd]) => {
  const child = spawnDetached(argv, { cwd });
  child.stdin.end('unread');
  expect((await once(child, 'error'))[0].code).toBe(code);
});

test('a command that finds no descriptor is tried again, and is not taken for missing', async ({ box }) => {
  const script = box.program(
    `import { openSync } from 'node:fs';
    import { runCommand } from '${ROOT}/src/sites/command.ts';
    const { stdout } = process;
    try { for (;;) openSync('/dev/null'); } catch {}
    stdout.write((await runCommand(['true'], { cwd: '/', env: process.env, timeoutMs: 60_000 })).status);`,
    'main.mts',
  );
  expect(await box.out(`ulimit -n 256; ${script}`)).toBe('unfinished');
});

test('a folder that is gone is not blamed on the PATH', async () => {
  const reply = await runCommand(['true'], { cwd: '/no/such', env: process.env, timeoutMs: 60_000 });
  expect(reply).toMatchObject({ status: 'missing', stderr: 'the folder /no/such is gone' });
});
