// Limits on open files and on processes cost slots, or stop the run, and never fail a task.
import { execFileSync } from 'node:child_process';
import { expect, onTestFinished, vi } from 'vitest';
import { Throttle } from '../../src/worker/resources/throttle.ts';
import { byNumber, gate, lines, numbers, ROOT, test, until } from '../support/box.ts';

const FUNCTIONS = {
  'f.py': 'def f(x): return int(x)',
  'f.mjs': "import { stat } from 'node:fs/promises';\nexport default async (x) => (await stat('/')) && Number(x);",
};
const oneNotice = (limit) =>
  expect.stringMatching(
    new RegExp(`^drover: worker local-1 uses only \\d+ slots?, because of the limit of ${limit}\\n$`),
  );
const sorted = ({ stdout, ...rest }) => ({ ...rest, printed: lines(stdout).toSorted(byNumber) });

/** The `python3` on the PATH may be a script, such as pyenv's, which prints its own complaints when it cannot fork. */
const PYTHON = execFileSync('python3', ['-c', 'import sys; print(sys.executable)'], { encoding: 'utf8' }).trim();

let users = 0;

/** Root has no limit on processes, so each call makes up a user who has no others. */
function asUser(box, processes) {
  box.needs('namespaces');
  const id = 3_000_000 + 100 * process.pid + users++;
  // The checkout may be in a folder that only root can enter.
  const reach = '--inh-caps +dac_override --ambient-caps +dac_override';
  return `setpriv --reuid ${id} --regid ${id} --clear-groups ${reach} prlimit --nproc=${processes}`;
}

test('slots that are all busy, with both shells and with files, fit in the limit on open files', async ({ box }) => {
  for (const name of numbers(20)) box.write(`data/${name}`, name);
  box.write('task', `echo >> ${box.path('began')}; ${gate(box.path('go'))}; echo $1`);
  // Each slot first runs a pipeline in bash, and then waits in dash.
  box.write(
    'commands',
    [...numbers(60).map(() => 'sleep 0.1 | cat'), ...numbers(60).map((n) => `sh task ${n}`)].join('\n'),
  );
  const run = box.start('ulimit -n 256; drover run -j128 --file task --file data < commands');
  const slots = Number((await until(() => /only (\d+)/.exec(run.sofar().stderr)))[1]);
  await until(() => box.read('began').length >= slots);
  box.write('go');
  expect(slots).toBeGreaterThan(8);
  expect(sorted(await run.ended)).toMatchObject({
    status: 0,
    printed: numbers(60),
    stderr: oneNotice('256 open files \\(ulimit -n\\)'),
  });
  expect(new Set((await box.records()).map(({ attempts }) => attempts))).toEqual(new Set([1]));
});

test('a script whose runs take turns on a pool stays within the limit on open files', async ({ box }) => {
  const script = `import { openPool, shell } from 'drover';
    const pool = await openPool({ slots: 128 });
    const inputs = Array.from({ length: 12 }, (_, index) => index);
    const runs = await Promise.all([1, 2, 3, 4].map((n) => pool.map(shell('sleep 0.05; echo ' + n + ' {}'), inputs)));
    console.log(runs.flat().length, (await pool.map((x) => x + 1, inputs)).length);
    await pool.close();`;
  expect(await box.sh(`ulimit -n 128; ${box.program(script)}`)).toMatchObject({
    status: 0,
    stdout: '48 12\n',
    stderr: oneNotice('128 open files \\(ulimit -n\\)'),
  });
});

test.for(["'sleep 0.1 | cat; echo {}'", '--function f.py', '--function f.mjs'])(
  'a limit on processes leaves fewer slots for %s',
  async (work, { box }) => {
    for (const [name, source] of Object.entries(FUNCTIONS)) box.write(name, source);
    expect(sorted(await box.sh(`${asUser(box, 100)} drover run -j128 --range 1-60 ${work}`))).toMatchObject({
      status: 0,
      printed: numbers(60),
      stderr: oneNotice('100 processes \\(ulimit -u\\)'),
    });
  },
);

test.for([24, 32])('a limit of %i open files stops the run, and is named', async (limit, { box }) => {
  for (const [name, source] of Object.entries(FUNCTIONS)) {
    box.write(name, source);
    expect(await box.sh(`ulimit -n ${limit}; drover run --function ${name} ::: a`)).toMatchObject({
      status: 3,
      stderr: expect.stringContaining('ulimit -n'),
    });
  }
});

test('a limit on processes leaves fewer local workers, or none', async ({ box }) => {
  expect(
    sorted(await box.sh(`${asUser(box, 70)} drover run --workers 8 -j1 --range 1-40 'sleep 0.1; echo {}'`)),
  ).toMatchObject({
    status: 0,
    printed: numbers(40),
    stderr: expect.stringContaining('only 2 workers can run'),
  });
  for (const limit of [10, 20]) {
    expect(await box.sh(`${asUser(box, limit)} drover run echo ::: a`)).toMatchObject({
      status: 3,
      stderr: expect.stringContaining(`the limit of ${limit} processes (ulimit -u) leaves too few`),
    });
  }
});

test('tasks with many threads run fewer at once, and one that can never fit stops the run', async ({ box }) => {
  box.write(
    'threads.py',
    `import threading
def threads(count):
  done = threading.Event()
  try:
    for _ in range(int(count)): threading.Thread(target=done.wait).start()
    done.wait(0.2)
  finally: done.set()
  return int(count)`,
  );
  const run = `${asUser(box, 100)} drover run -j4 --function threads.py :::`;
  expect(await box.sh(`${run} 30 30 30 30 30 30`)).toMatchObject({ status: 0, stdout: '30\n'.repeat(6) });
  expect(await box.sh(`${run} 200`)).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(/leaves too few on \S+ to run even one task/),
  });
  expect((await box.status()).tasks.failed).toBe(0);
});

test('a command that crashes without a word for lack of a thread runs again, and one that fails with room does not', async ({
  box,
}) => {
  box.write(
    'mute.py',
    `import os, sys, threading, time
try:
  for _ in range(30): threading.Thread(target=time.sleep, args=(60,)).start()
except RuntimeError: time.sleep(2); os._exit(139)
time.sleep(2.5); os._exit(0)`,
  );
  expect((await box.sh(`${asUser(box, 100)} drover run -j6 --range 1-6 ${PYTHON} mute.py`)).status).toBe(0);
  expect((await box.sh(`${asUser(box, 100)} drover run -j128 --range 1-20 'echo {} >> ran; false'`)).status).toBe(1);
  expect(box.lines('ran')).toHaveLength(20);
});

test('a task that only speaks of a failed fork has failed by itself', async ({ box }) => {
  const { status } = await box.sh(`drover run 'echo "sh: fork: Resource temporarily unavailable" >&2; exit {}' ::: 1`);
  expect(status).toBe(1);
});

test('a task that logs the start of its threads has failed by itself, even under a limit', async ({ box }) => {
  const line = `drover run -j1 'echo "starting 4 threads; thread created" >&2; exit {}' ::: 1`;
  expect((await box.sh(`${asUser(box, 500)} ${line}`)).status).toBe(1);
});

test('a shell that cannot fork, because other programs have taken every process, fails no task', async ({ box }) => {
  box.write(
    'eat.py',
    `import os, sys, threading, time
while not os.path.exists('began'): time.sleep(0.02)
done, threads = threading.Event(), 0
while threads < 100 and not os.path.exists('enough'):
  try: threading.Thread(target=done.wait).start(); threads += 1
  except RuntimeError: open('go', 'w').close(); time.sleep(0.001)
done.set()`,
  );
  box.write(
    'task.py',
    "import os, time\nopen('began', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\ntime.sleep(0.02)",
  );
  const user = asUser(box, 79);
  const eater = box.start(`exec ${user} ${PYTHON} eat.py`);
  const run = box.start(`exec ${user} drover run -j2 --range 1-30 ${PYTHON} task.py`);
  await Promise.race([until(() => run.sofar().stderr.includes('uses only')), run.ended]);
  box.write('enough');
  await eater.ended;
  const { status, stderr } = await run.ended;
  // A shell whose next try at forking succeeds has still said that it had to try again.
  const notices = stderr.replaceAll(/^bash: fork: retry: .*\n/gm, '');
  expect({ status, notices }).toEqual({ status: 0, notices: oneNotice('79 processes \\(ulimit -u\\)') });
});

test('a throttle halves once for the attempts that were under way together, and opens again ever later', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const throttle = new Throttle(8, () => {});
  while (throttle.hasRoom) throttle.enter();
  for (let attempt = 0; attempt < 8; attempt++) expect(throttle.onShortage(8, 'a limit', false)).toBe(true);
  expect(throttle.width).toBe(4);
  vi.advanceTimersByTime(15_000);
  expect(throttle.width).toBe(8);
  for (const width of [8, 4, 2]) throttle.onShortage(width, 'a limit', false);
  expect(throttle.onShortage(1, 'a limit', false)).toBe(false);
  vi.advanceTimersByTime(59_000);
  expect(throttle.width).toBe(1);
  vi.advanceTimersByTime(1000);
  expect(throttle.width).toBe(2);
});

test('tasks get the soft limit on open files that the user had', async ({ box }) => {
  box.write('limit', '#!/bin/sh\nulimit -Sn\n', 0o755);
  box.write('limit.py', 'import resource\ndef limit(_): return resource.getrlimit(resource.RLIMIT_NOFILE)[0]');
  const script = `ulimit -Sn 256; f() { ulimit -Sn; }; export -f f
    drover run 'f {}' ::: a; unset -f f; drover run ./limit ::: a; drover run --function limit.py ::: a
    drover run --detach --name d ./limit ::: a >&2; drover wait d >&2; drover results d
    drover run --setup 'ulimit -Sn 300' ./limit ::: a; drover run 'printenv DROVER_OPEN_FILES || : {}' ::: a`;
  expect(lines(await box.out(script))).toEqual(['256', '256', '256', '256', '300']);
  expect(await box.out(`node ${ROOT}/dist/drover.cjs run echo ::: a`)).toBe('a\n');
});

test('tasks on Slurm get the limit on open files that a job of the same shell gets', async ({ box }) => {
  box.needs('slurm');
  expect(await box.out("ulimit -Sn 256; drover run --on slurm --workers 1 'ulimit -Sn # {}' ::: a")).toBe('256\n');
});
