// A slot's shell serves task after task, and none of them can harm the next.
import { expect } from 'vitest';
import { lines, numbers, test } from '../support/box.ts';

test('a task that kills its shell or cannot be parsed affects only itself', async ({ box }) => {
  await box.sh(`drover run -j1 ::: 'kill $$' 'if then' 'echo "open' 'kill -9 0' 'kill -9 $PPID' 'kill 0' 'echo fine'`);
  const records = await box.records();
  expect(records.map(({ state }) => state)).toEqual([...Array(6).fill('failed'), 'done']);
  expect(records[0].signal).toBe('SIGTERM');
  expect(records[1].stderr).not.toContain('DROVER');
  expect(records[6]).toMatchObject({ stdout: 'fine\n', stderr: '' });
});

test('a task cannot eat the input', async ({ box }) => {
  expect(lines(await box.out("seq 5 | drover run -j1 'cat >/dev/null; echo {}'"))).toEqual(numbers(5));
});

test('the cause of a failure is given in words', async ({ box }) => {
  box.write('suicide', '#!/bin/sh\nkill -$1 $$\n', 0o755);
  box.write('tasks', 'nosuch\n./suicide KILL\n./suicide SEGV > out\nexit 139\n');
  await box.sh('drover run < tasks');
  expect(await box.records()).toMatchObject([
    { exitCode: 127, error: expect.stringContaining('command not found') },
    { exitCode: null, signal: 'SIGKILL', stderr: '', error: expect.stringContaining('out of memory') },
    { exitCode: null, signal: 'SIGSEGV', stderr: '' },
    { exitCode: 139, signal: null },
  ]);
});

test('a command may be longer than the kernel allows an argument to be', async ({ box }) => {
  expect(await box.out("drover run 'echo {} | wc -c'", 'é'.repeat(1_000_000))).toBe('2000001\n');
  const own = "drover run 'test $$ = $BASHPID && cat && echo {} | wc -c'";
  expect(await box.out(own, 'é'.repeat(1_000_000))).toBe('2000001\n');
});

test('an inherited set -e acts on each task, and not on the slot', async ({ box }) => {
  await box.sh("env SHELLOPTS=errexit:nounset drover run -j1 ::: 'exit 3' 'false; echo no' 'echo yes'");
  expect(await box.records()).toMatchObject([{ exitCode: 3 }, { exitCode: 1, stdout: '' }, { stdout: 'yes\n' }]);
});

test('set -e works in --setup', async ({ box }) => {
  const { status, stdout, stderr } = await box.sh("drover run --setup 'set -e; nosuch; A=1' echo ::: a");
  expect({ status, stdout }).toEqual({ status: 3, stdout: '' });
  expect(stderr).toMatch(/nosuch: command not found\n.*--setup exited with status 127/);
});
