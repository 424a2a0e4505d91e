import * as fc from 'fast-check';
import { expect } from 'vitest';
import { byNumber, gate, lines, numbers, test, until } from '../support/box.ts';

const PROCESS_TREE = 'echo $DROVER_WORKER_PID > worker; setsid sleep 301 & (timeout 300 sleep 302; :)';
const sleepers = (box) => box.processes().filter(({ command }) => /^sleep 30[12]/.test(command));

test("kill -9 of a worker ends its tasks' process trees, and costs no retry", async ({ box }) => {
  const run = box.start(
    `drover run 'if [ $DROVER_ATTEMPT = 1 ]; then ${PROCESS_TREE}; else ${gate()}; fi; echo {}' ::: a`,
  );
  await until(() => sleepers(box).length === 2);
  process.kill(Number(box.read('worker')), 'SIGKILL');
  await until(() => sleepers(box).length === 0);
  box.write('go');
  await box.untilNoProcesses();
  expect(await box.out('ls -A')).not.toContain('.drover-');
  expect(await run.ended).toMatchObject({
    status: 0,
    stdout: 'a\n',
    stderr: expect.stringContaining('lost worker local-1'),
  });
});

test('kill -9 of both coordinator and worker leaves nothing either', async ({ box }) => {
  const run = box.start(`exec drover run '${PROCESS_TREE} # {}' ::: a`);
  await until(() => sleepers(box).length === 2);
  process.kill(run.pid, 'SIGSTOP');
  process.kill(Number(box.read('worker')), 'SIGKILL');
  await run.kill('SIGKILL');
  await box.untilNoProcesses();
  expect((await box.status()).tasks).toMatchObject({ done: 0, waiting: 1 });
});

test('no orphan races the attempt of a resume that follows at once', async ({ box }) => {
  // The first attempt ignores TERM and holds a lock, which the second must find free.
  const run = box.start(
    `exec drover run 'trap "" TERM; flock -n lock sh -c "[ -e started ] || { touch started; sleep 300; }" # {}' ::: a`,
  );
  await until(async () => (await box.out('ls')).includes('started'));
  await run.kill('SIGKILL');
  expect((await box.sh('drover resume')).status).toBe(0);
  await box.untilNoProcesses();
});

test('a task that always kills its worker fails, and the others succeed', async ({ box }) => {
  const { stdout, status } = await box.sh(
    "drover run -k -j2 --range 1-300 '[ {} != 150 ] || { kill -9 $DROVER_WORKER_PID; sleep 300; }; echo {}'",
  );
  expect(lines(stdout)).toEqual(numbers(300).filter((task) => task !== '150'));
  expect(status).toBe(1);
  expect((await box.records())[149]).toMatchObject({
    state: 'failed',
    error: expect.stringContaining('its worker vanished 3 times'),
  });
});

test('a worker that stops beating is replaced', async ({ box }) => {
  const stdout = await box.out(
    "drover run --heartbeat-timeout 2s '[ $DROVER_ATTEMPT != 1 ] || kill -STOP $DROVER_WORKER_PID; echo {} $DROVER_WORKER' ::: a",
  );
  expect(stdout).toBe('a local-2\n');
  await box.untilNoProcesses();
  expect(await box.out('ls -A')).not.toContain('.drover-');
});

test('a busy task that outlasts the heartbeat timeout runs once', async ({ box }) => {
  await box.out("drover run --heartbeat-timeout 2s 'while [ $SECONDS -lt {} ]; do :; done' ::: 5");
  expect(await box.records()).toMatchObject([{ state: 'done', attempts: 1 }]);
});

test.for(['TERM', 'INT', 'USR1', 'USR2'])(
  "on %s to the worker, a task's trap runs and its exit 0 is no success",
  async (signal, { box }) => {
    box.write(
      'task',
      `[ $DROVER_ATTEMPT = 1 ] || exec echo again\ntrap 'echo trapped > trap; exit 0' ${signal}\nkill -${signal} $DROVER_WORKER_PID\nwhile :; do sleep 0.1; done`,
    );
    expect(await box.out('drover run bash ::: task')).toBe('again\n');
    expect(box.read('trap')).toBe('trapped\n');
  },
);

test('through many kills of the coordinator, nothing that was stored runs again', async ({ box }) => {
  const line = "exec drover run --name n -j2 --range 1-5000 'echo {} >> ran; echo {}' > out";
  const stored = new Set();
  for (const more of fc.sample(fc.integer({ min: 1, max: 400 }), 8)) {
    box.write('ran');
    const run = box.start(line);
    await until(() => box.lines('ran').length >= Math.min(more, 5000 - stored.size));
    process.kill(run.pid, 'SIGKILL');
    await run.ended;
    await box.untilNoProcesses();
    expect(box.lines('ran').filter((task) => stored.has(task))).toEqual([]);
    for (const task of lines(await box.out('drover results'))) stored.add(task);
    // What was printed had been stored first. The last line may be cut short.
    expect(
      box
        .lines('out')
        .slice(0, -1)
        .filter((task) => !stored.has(task)),
    ).toEqual([]);
  }
  await box.out(line);
  expect(box.lines('out').toSorted(byNumber)).toEqual(numbers(5000));
});

test("a worker's wrong clock changes no time", async ({ box }) => {
  box.write(
    'skew.cjs',
    "Object.defineProperty(performance, 'timeOrigin', { value: performance.timeOrigin + 36e5 }); Date.now = ((now) => () => now() + 36e5)(Date.now);",
  );
  const before = Date.now();
  await box.out("drover run --setup 'NODE_OPTIONS=--require=./skew.cjs' --timeout 10m sleep ::: 0.2");
  const [{ startedAt, seconds }] = await box.records();
  expect(seconds).toBeGreaterThanOrEqual(0.2);
  expect(Date.parse(startedAt)).toBeGreaterThan(before);
  expect(Date.parse(startedAt) + seconds * 1000).toBeLessThan(Date.now());
});

test('a worker of another version is refused, with both versions', async ({ box }) => {
  const copy =
    'mkdir copy; dist=$(dirname "$(readlink bin/drover)"); cp "$dist"/*.cjs copy; ln -s "$dist/../node_modules" .';
  const { status, stderr } = await box.sh(
    `${copy}; sed -i 's/var version="[^"]*"/var version="0.0.1"/' copy/worker.cjs; copy/drover.cjs run echo ::: a`,
  );
  expect(status).toBe(3);
  expect(stderr.replace(/ \(protocol \d+\)/g, '')).toContain(
    `the worker is Drover 0.0.1, and the coordinator is ${(await box.out('drover --version')).trim()}`,
  );
});

test('a task that always sends TERM to its worker fails too', async ({ box }) => {
  const { status, stderr } = await box.sh("drover run 'kill $DROVER_WORKER_PID; sleep {}' ::: 300");
  expect(status).toBe(1);
  expect(stderr).toContain('its worker was signalled to stop 6 times');
});
