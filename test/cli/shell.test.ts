// Whichever road a command takes, it must mean what it means in `bash -c`.
import { expect } from 'vitest';
import { lines, numbers, test } from '../support/box.ts';

const COMMANDS = [
  'cd /; pwd',
  'cd / >| clobbered',
  'cd / | cat',
  'pwd',
  'export A=1; B=2; umask 077; set -u; f() { :; }; trap "echo bye" EXIT',
  'export A=2 | cat',
  'echo "$A$B" $(umask) $(type -t f) $# $0',
  'exit 3',
  'exit 4 | exit 5',
  'exec echo replaced',
  'set -e; false; echo no',
  'true | false',
  'echo a | nosuch',
  'echo {1..3} $((6 * 7)) <(:) | wc -w',
  'echo -e "a\\tb"',
  'echo err > /dev/stderr; echo out > /dev/stdout',
  'cat',
  'cat < missing',
  'cat missing 2>&1',
  'wc -c < script > counted',
  'cat counted',
  'ls /proc/self/fd',
  'ls /proc/self/fd | cat',
  'ls /proc/self/fd 2>&1',
  'printenv A DROVER_SITE',
  'A=3 printenv A',
  'grep ^Sig[IB] /proc/self/status',
  'grep ^Sig[IB] /proc/self/status | cat',
  "grep -e '^SigIgn' /proc/self/status",
  'yes | head -1',
  './script one',
  './data',
  'nosuch',
  'read -r pid rest < /proc/self/stat; [ $pid = $$ ]',
  'echo a:',
  'echo trailing\\ ',
];

test.for([
  ['an ordinary environment', ''],
  ['exported functions', 'cat() { echo function; }; export -f cat;'],
])('commands in one slot match bash -c, with %s', async ([, prelude], { box }) => {
  box.write('script', 'echo no shebang $1 ${BASH_VERSION:+bash}\n', 0o755);
  box.write('data');
  box.write('tasks', COMMANDS.join('\n'));
  await box.sh(`${prelude} drover run -j1 < tasks`);
  const records = await box.records();
  for (const [index, command] of COMMANDS.entries()) {
    box.env.COMMAND = command;
    const piped =
      '{ DROVER_SITE=local bash -c "$COMMAND" </dev/null 2>&1 >&3 3>&- | command cat >&2; exit $PIPESTATUS; } 3>&1';
    const bash = await box.sh(`${prelude} ${piped} | command cat; exit $PIPESTATUS`);
    const { input, stdout, stderr, exitCode } = records[index];
    expect({ input, stdout, stderr, exitCode }).toEqual({
      input: command,
      stdout: bash.stdout,
      stderr: bash.stderr,
      exitCode: bash.status,
    });
  }
});

test('a task that kills its shell or cannot be parsed affects only itself', async ({ box }) => {
  box.write(
    'tasks',
    ['kill $$', 'if then', 'echo "open', 'kill -9 0', 'kill -9 $PPID', 'kill 0', 'echo fine'].join('\n'),
  );
  await box.sh('drover run -j1 < tasks');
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
});

test('a process substitution gets time to finish, even if it holds no output', async ({ box }) => {
  await box.out("drover run 'seq 2 > >(exec 2>/dev/null > {}; sleep 0.1; cat); :' ::: out");
  expect(box.read('out')).toBe('1\n2\n');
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
