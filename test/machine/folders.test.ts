// A temporary folder or a store that is full, or of an odd kind, either works or stops the run. It never fails a task.
import { describe, expect } from 'vitest';
import { lines, numbers, test } from '../support/box.ts';

/** Runs a script with a tmpfs at `tmp` as its TMPDIR. */
function withTmpfs(box, options, script) {
  box.needs('namespaces');
  box.write('script', `mkdir -p tmp; mount -t tmpfs -o ${options} none tmp || exit; export TMPDIR=$PWD/tmp\n${script}`);
  return box.sh('unshare --mount bash script');
}

async function expectStopped(box, ran, cause) {
  expect(await ran).toMatchObject({ status: 3, stderr: expect.stringMatching(cause) });
  expect((await box.status()).tasks.failed).toBe(0);
}

test.beforeEach(({ box }) => {
  box.write('sim', '#!/bin/sh\necho $1\n', 0o755);
  box.write('f.py', 'def f(x): return x');
  box.write('f.mjs', 'export default (x) => x;');
});

describe('a full temporary folder', () => {
  const FILL = 'cat /dev/zero > $TMPDIR/fill 2>/dev/null';
  const FULL = /the temporary folder \/\S+\/tmp on \S+ is full: no space left/;

  test.for(['--function f.py', '--function f.mjs', '--file sim ./sim', '--file {} cat', "'cat {} > $(mktemp)'"])(
    'stops a run of %s, which goes on when there is room',
    async (work, { box }) => {
      await expectStopped(box, withTmpfs(box, 'size=1m', `${FILL}; drover run ${work} ::: sim f.py`), FULL);
      await box.out('drover resume');
    },
  );

  test('stops a run whose tasks it was filled under', async ({ box }) => {
    const task = `[ {} != 2 ] || ${FILL}; head -c 100K /dev/zero > r{}`;
    await expectStopped(box, withTmpfs(box, 'size=1m', `drover run -j1 --return r{} '${task}' ::: 1 2 3`), FULL);
    expect(await box.out('ls r*')).toBe('r1\n');
  });

  test('with no room for a folder is named by the pilot', async ({ box }) => {
    const ran = withTmpfs(box, 'nr_inodes=1', 'drover run echo ::: a');
    await expectStopped(box, ran, /cannot write in the temporary folder \/\S+\/tmp on \S+: no space left/);
  });

  test('rejects a map, and the pool works once there is room', async ({ box }) => {
    const script = `import { rmSync } from 'node:fs'; import { openPool } from 'drover';
      const pool = await openPool({ slots: 1 });
      const double = () => pool.map((x) => 2 * x, [1, 2]);
      console.log(await double().catch((error) => error.code));
      rmSync('tmp/fill');
      console.log(String(await double()));
      await pool.close();`;
    expect((await withTmpfs(box, 'size=1m', `${FILL}; ${box.program(script)}`)).stdout).toBe('SETUP\n2,4\n');
  });

  test('is named if the store needs it for a long input', async ({ box }) => {
    const ran = withTmpfs(
      box,
      'size=1m',
      `${FILL}; seq -f %0200g 50000 | drover run --name n --shuffle --halt now,fail=1 false`,
    );
    expect(await ran).toMatchObject({ status: 3, stderr: expect.stringMatching(/folder \/\S+\/tmp on \S+ is full/) });
  });

  test('does not excuse a task that fails for a reason of its own', async ({ box }) => {
    expect((await withTmpfs(box, 'size=1m', `${FILL}; drover run 'exit {}' ::: 1`)).status).toBe(1);
  });
});

test('a temporary folder that holds the files of only some tasks makes fewer run at once', async ({ box }) => {
  const script =
    'for n in $(seq 12); do yes $n | head -c 1500K > $n; done; drover run -k -j8 --file {} head -n1 ::: $(seq 12)';
  const { status, stdout } = await withTmpfs(box, 'size=8m', script);
  expect({ status, printed: lines(stdout) }).toEqual({ status: 0, printed: numbers(12) });
});

test('a noexec temporary folder stops only a run that executes a file there', async ({ box }) => {
  for (const command of ['./sim', "'./sim {}; true'"]) {
    const ran = withTmpfs(box, 'noexec', `drover run --file sim ${command} ::: a b`);
    await expectStopped(box, ran, /temporary folder \/\S+\/tmp on \S+, which is mounted noexec/);
  }
  expect((await withTmpfs(box, 'noexec', 'drover run --file sim sh sim ::: a')).stdout).toBe('a\n');
});

test('/tmp takes the place of a TMPDIR that is read-only or missing, for tasks too', async ({ box }) => {
  const line = "drover run --file sim './sim {}; rm $(mktemp)' ::: a";
  expect(await withTmpfs(box, 'ro', `${line} && TMPDIR=/missing ${line}`)).toMatchObject({
    status: 0,
    stdout: 'a\na\n',
  });
});

test.for([
  ['bindfs', 'mkdir under; bindfs under odd'],
  ['exfat', 'truncate -s 128M disk; mkfs.exfat disk >/dev/null; mount -t exfat-fuse -o loop disk odd >/dev/null'],
])('the store, the temporary folder and the returned files may be on %s', async ([kind, mount], { box }) => {
  box.needs('namespaces');
  box.needs(kind);
  box.write(
    'script',
    `set -e; mkdir odd; ${mount}; trap 'umount -l odd' EXIT
    export TMPDIR=$PWD/odd DROVER_HOME=$PWD/odd/home; head -c 17M /dev/zero > large
    drover run --name n -j1 -k --file sim --file large --return 'r{}' --return-to odd/out 'sleep 1.1; ./sim {} | tee r{}' ::: a b
    drover resume n; cat odd/out/*; drover run --function f.py ::: c
    drover run --name live "cd $PWD; drover status --json {} | grep -c running" ::: live`,
  );
  expect(await box.sh('unshare --mount bash script')).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/^(?:a\nb\n){3}"c"\n[1-9]\n$/),
  });
});

test('a working folder that a worker lacks stops the run', async ({ box }) => {
  const ran = box.sh("mkdir gone; drover run --workdir gone --setup 'rmdir gone' echo ::: a b");
  await expectStopped(box, ran, /gone does not exist/);
});

test('a read-only home is named, with the remedy', async ({ box }) => {
  expect(
    await withTmpfs(box, 'ro', 'HOME=$PWD/tmp env -u DROVER_HOME -u XDG_STATE_HOME drover run echo ::: a'),
  ).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(/read-only file system\nSet DROVER_HOME/),
  });
});
