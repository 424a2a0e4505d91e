// Pilots that cannot dial out, and batch systems that are on another host.
import { expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';
import { system } from '../support/systems.ts';

test.for(['slurm', 'htcondor'])(
  'attached on %s, nothing listens, bytes arrive whole, and a new coordinator attaches again',
  async (name, { box }) => {
    box.needs(name);
    await box.out('head -c 3M /dev/urandom > data');
    const line = `drover run --name a --on ${name} --connect attach 'echo >> began; ${gate()}; cat {}' ::: data`;
    const first = box.start(`exec ${line}`);
    await until(() => box.read('began'));
    const sockets = await box.out(`ls -l /proc/${first.pid}/fd | grep -o 'socket:.[0-9]*' | tr -dc '0-9\\n'`);
    const listening = await box.out(`awk '$4 == "0A" { print $10 }' /proc/net/tcp*`);
    expect(sockets.split('\n').filter((inode) => inode && listening.split('\n').includes(inode))).toEqual([]);
    await first.kill('SIGKILL');
    box.write('go');
    await box.out(`${line} | cmp - data`);
    expect(box.read('began')).toHaveLength(1);
    await until(async () => (await system(name).live(box)).length === 0);
  },
);

/** The testbed's sshd gives a login none of the variables that its Slurm needs. `prelude` runs on the far side. */
function useSubmitHost(box, prelude = '') {
  box.needs('sshd');
  box.needs('slurm');
  box.write(
    'login',
    `#!/bin/bash\necho Welcome 42\nexport SLURM_CONF=${process.env.SLURM_CONF} HOME=${box.path('far')}\n${prelude}\nexec bash -s\n`,
    0o755,
  );
  box.standIn('ssh', `real -F "$TESTBED_SSH_CONFIG" "\${@:1:$#-2}" unshare --mount ${box.path('login')}`);
  for (const program of ['sbatch', 'squeue', 'scancel', 'srun']) box.standIn(program, 'touch used-here; exit 1');
}

test.for(['tcp', 'attach'])(
  "a submit host that cannot see the store is sent the pilots' files, with --connect %s",
  async (link, { box }) => {
    box.needs('namespaces');
    useSubmitHost(box, `mount -t tmpfs none ${box.home}`);
    const run = `drover run --on slurm --submit-host node1 --connect ${link}`;
    expect(await box.out(`${run} 'find ${box.path('far')} -name "worker*" | wc -l # {}' ::: a`)).toBe('1\n');
    expect((await box.sh(`${run} --setup 'echo no-such-module; false' echo ::: a`)).stderr).toContain(
      '| no-such-module',
    );
    expect(await box.out('find . -name used-here -o -path "./far/*" -type f')).toBe('');
  },
);

test('the pilots of a dead coordinator are cancelled through their submit host', async ({ box }) => {
  box.needs('namespaces');
  useSubmitHost(box);
  const run = box.start('exec drover run --on slurm --submit-host node1 --queue never echo ::: a');
  await box.untilStatus(({ pilots }) => pilots[0]?.job);
  await run.kill('SIGKILL');
  expect(await box.jobs()).toHaveLength(1);
  await box.out('drover cancel');
  expect(await box.jobs()).toEqual([]);
});

test('a submit host that is down is refused at once', async ({ box }) => {
  box.needs('sshd');
  const { status, stderr } = await box.sh(
    'drover run --on slurm --submit-host deadnode --ssh-arg "-F $TESTBED_SSH_CONFIG" echo ::: a',
  );
  expect([status, stderr]).toEqual([
    3,
    expect.stringMatching(/cannot reach the submit host deadnode\n.*Connection refused/),
  ]);
});
