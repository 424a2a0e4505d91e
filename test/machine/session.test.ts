// A login with no home, one that ends under a run, and a machine for which libsql has no build.
import { expect } from 'vitest';
import { gate, ROOT, test } from '../support/box.ts';

test('a user with no HOME and no passwd entry needs only DROVER_HOME', async ({ box }) => {
  box.needs('namespaces');
  const nobody =
    'unshare --map-user=54321 --map-group=54321 env -u HOME -u USER -u LOGNAME -u XDG_CONFIG_HOME -u XDG_STATE_HOME';
  box.write('f.mjs', 'export default (x) => x;');
  expect(await box.out(`${nobody} drover run --dashboard --function f.mjs ::: a`)).toBe('"a"\n');
  expect(await box.sh(`${nobody} -u DROVER_HOME drover run echo ::: a`)).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(/^drover: .*HOME is not set\nSet DROVER_HOME.*\n$/),
  });
});

test.for(['command', 'script'])('a %s ends well after its terminal has hung up', async (kind, { box }) => {
  const task = `touch began; ${gate()}; echo {}`;
  const script = `import { openPool, shell } from 'drover';
    const pool = await openPool({ slots: 1 });
    await pool.map(shell(${JSON.stringify(task)}), ['a']);
    await pool.close();
    console.log('a');`;
  box.write('line', kind === 'command' ? `exec drover run '${task}' ::: a` : box.program(script));
  box.write(
    'logout.py',
    `import os, subprocess, time
master, terminal = os.openpty()
run = subprocess.Popen(['sh', 'line'], stdin=terminal, stderr=subprocess.STDOUT)
while not os.path.exists('began') and run.poll() is None: time.sleep(0.02)
os.close(master)
open('go', 'w').close()
print(run.wait())`,
  );
  expect(await box.out('python3 logout.py')).toBe('a\n0\n');
});

test('a libsql that cannot be loaded is explained in one line', async ({ box }) => {
  await box.out(`mkdir -p node_modules/@libsql; cp -r ${ROOT}/dist .; cd ${ROOT}/node_modules
    cp -r libsql detect-libc @neon-rs $TEST_BOX/node_modules
    for build in @libsql/*-*; do mkdir $TEST_BOX/node_modules/$build; echo damaged > $TEST_BOX/node_modules/$build/index.node; done`);
  expect(await box.sh('dist/drover.cjs run echo ::: a')).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(/^drover: libsql, which keeps the store, cannot be loaded on .*index\.node: .*\n$/),
  });
});
