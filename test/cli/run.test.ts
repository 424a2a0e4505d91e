import { expect } from 'vitest';
import { byNumber, gate, lines, numbers, test, until } from '../support/box.ts';

test('checksums agree with xargs, and nothing is said or left behind', async ({ box }) => {
  for (const name of ['plain', 'with space', "it's", '$HOME', 'ü/ñ']) box.write(`data/${name}`, name);
  const { stdout, stderr, status } = await box.sh('find data -type f | drover run sha256sum');
  const expected = await box.out('find data -type f -print0 | xargs -0 sha256sum');
  expect(lines(stdout).toSorted()).toEqual(lines(expected).toSorted());
  expect({ stderr, status }).toEqual({ stderr: '', status: 0 });
  expect(box.processes()).toEqual([]);
  expect(lines(await box.out('ls'))).toEqual(['bin', 'data', 'home']);
});

test('thousands of tasks each run once, on several workers', async ({ box }) => {
  const stdout = await box.out("drover run -k --workers 3 -j2 --range 1-6000 'echo {} >> ran; echo {}'");
  expect(lines(stdout)).toEqual(numbers(6000));
  expect(box.lines('ran').toSorted(byNumber)).toEqual(numbers(6000));
});

test.for([
  ['--range 1-3', '1 2 3'],
  ['--range 0-10:5', '0 5 10'],
  ['--range 3-1', '3 2 1'],
  ['--range -1-1', '-1 0 1'],
  ['--range 08-10', '08 09 10'],
  ['--range 1-2 --range 5-6', '1 5 1 6 2 5 2 6'],
  ['-N2 --range 1-3', '1 2 3'],
  ['-a <(seq 2)', '1 2'],
  ["--table - <<< $'a,b\\n1,2'", '1 2'],
  ['-j200% --bar < /dev/null', ''],
])('%s', async ([options, expected], { box }) => {
  expect(lines(await box.out(`drover run -k ${options} echo`)).join(' ')).toBe(expected);
});

test('--shuffle changes the order of execution, and not that of -k', async ({ box }) => {
  expect(lines(await box.out("drover run -j1 -k --shuffle --range 1-100 'echo {} | tee -a ran'"))).toEqual(
    numbers(100),
  );
  expect(box.lines('ran')).not.toEqual(numbers(100));
});

test('tasks start before the input ends', async ({ box }) => {
  const run = box.start('drover run echo');
  run.stdin.write('first\n');
  await until(() => run.sofar().stdout === 'first\n');
  run.stdin.end('second\n');
  expect(await run.ended).toMatchObject({ stdout: 'first\nsecond\n', status: 0 });
});

test('an endless input is not read far ahead of the work', async ({ box }) => {
  const run = box.start(`yes | drover run '${gate()} # {}'`);
  await box.untilStatus(({ tasks }) => tasks.total >= 250_000);
  expect((await run.kill('SIGTERM')).stderr).toMatch(/0 of 25\d,\d{3}\+ done/);
});

test('-j runs that many at once, even past the CPUs', async ({ box }) => {
  await box.out("drover run -j7 --range 1-7 'touch in.{%}; until [ $(ls in.* | wc -l) = 7 ]; do sleep 0.05; done'");
  expect((await box.status()).tasks.done).toBe(7);
});

test('slots follow the CPUs that are granted', async ({ box }) => {
  const cpu = "$(taskset -cp $$ | grep -o '[0-9]*$')";
  expect(new Set(lines(await box.out(`taskset -c ${cpu} drover run --range 1-40 'echo {%}'`)))).toEqual(new Set(['1']));
});

test('slow tasks that follow fast ones reach every slot', async ({ box }) => {
  // Each of the last four ends only when all four have started.
  const command = '[ {} -le 2000 ] || { touch in.{}; until [ $(ls in.* | wc -l) = 4 ]; do sleep 0.05; done; }';
  await box.out(`drover run --workers 2 -j2 --range 1-2004 '${command}'`);
  expect((await box.status()).tasks.done).toBe(2004);
});

test('tasks get their variables, their folder and the whole environment', async ({ box }) => {
  box.write('sub/file');
  const command =
    'echo $DROVER_RUN $DROVER_TASK $DROVER_ATTEMPT $DROVER_SLOT $DROVER_WORKER $DROVER_SITE $A $B $C $PWD # {}';
  const stdout = await box.out(
    `A=a drover run --name n -j1 --env 'B=b=1' --setup C=c --workdir sub '${command}' ::: x`,
  );
  expect(stdout).toBe(`n 1 1 1 local-1 local a b=1 c ${box.path('sub')}\n`);
});

test('a retry follows its delay, and only the last attempt is printed', async ({ box }) => {
  const command = 'echo try $DROVER_ATTEMPT; [ $DROVER_ATTEMPT -ge {} ]';
  const { stdout, status } = await box.sh(`drover run -k --retries 2 --retry-delay 300ms '${command}' ::: 2 9`);
  expect({ stdout, status }).toEqual({ stdout: 'try 2\ntry 3\n', status: 1 });
  const [first, second] = lines(await box.out('drover logs --task 1 --json')).map((line) => JSON.parse(line));
  expect([first, second]).toMatchObject([{ state: 'failed', stdout: 'try 1\n' }, { state: 'done' }]);
  expect(Date.parse(second.startedAt) - Date.parse(first.startedAt)).toBeGreaterThanOrEqual(250);
});

test('a timeout kills the whole process tree, even if it ignores TERM or traps it and exits 0', async ({ box }) => {
  box.write('tasks', "trap '' TERM; setsid sleep 300 & timeout 300 sleep 300\ntrap 'exit 0' TERM; sleep 300 & wait\n");
  expect((await box.sh('drover run --timeout 500ms < tasks')).status).toBe(1);
  expect(await box.records()).toMatchObject([1, 2].map(() => ({ state: 'failed', error: 'timed out after 500ms' })));
  await box.untilNoProcesses();
});

test('--halt now kills what runs', async ({ box }) => {
  const { status, stderr } = await box.sh("drover run -j2 --halt now,fail=1 ::: 'sleep 300' false 'touch third'");
  expect(status).toBe(1);
  expect(stderr).toContain('halted after 1 failure');
  expect((await box.records()).map(({ state }) => state)).toEqual(['cancelled', 'failed', 'cancelled']);
  await box.untilNoProcesses();
});

test('--halt soon lets it finish, and starts no more', async ({ box }) => {
  const run = box.start(`drover run -j2 -k --format jsonl --halt soon,fail=30% ::: '${gate()}' false true`);
  await box.untilStatus(({ tasks }) => tasks.failed === 1);
  box.write('go');
  expect(lines((await run.ended).stdout).map((line) => JSON.parse(line).state)).toEqual([
    'done',
    'failed',
    'cancelled',
  ]);
});

test('a record has the time, the CPU and the bytes that its own task used', async ({ box }) => {
  box.write(
    'tasks',
    'dd if=/dev/zero of=/dev/null bs=1M count=5 status=none\nulimit -t 1; while :; do :; done\ntrue\n',
  );
  await box.sh('drover run -j1 < tasks');
  const [copy, spin, idle] = await box.records();
  expect(copy.writeBytes).toBe(5 * 2 ** 20);
  expect(copy.readBytes / (5 * 2 ** 20)).toBeCloseTo(1, 1);
  expect(spin.cpuSeconds).toBeCloseTo(1, 0);
  expect(spin.seconds).toBeGreaterThan(0.9);
  expect(idle).toMatchObject({ readBytes: 0, writeBytes: 0 });
  expect(idle.cpuSeconds).toBeLessThan(0.5);
});

test('--dry-run prints the commands, and stores nothing', async ({ box }) => {
  expect(await box.out("drover run --dry-run 'touch {.}.x' ::: a.b 'c d'")).toBe("touch a.x\ntouch 'c d'.x\n");
  expect(lines(await box.out('ls'))).toEqual(['bin']);
});

test('a table that comes slowly through a pipe starts before it ends', async ({ box }) => {
  const run = box.start("drover run -k --table - 'echo {a}'");
  run.stdin.write('a,b\nfirst,1\nsecond,2\n');
  await until(() => run.sofar().stdout.startsWith('first\n'));
  run.stdin.end('third,3\n');
  expect((await run.ended).stdout).toBe('first\nsecond\nthird\n');
});
