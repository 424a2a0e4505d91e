import { expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';
import { system } from '../support/systems.ts';
import { contract } from './contract.ts';

contract(system('htcondor'));

test("a dollar in the store's path is no macro", async ({ box }) => {
  box.needs('htcondor');
  expect(
    await box.out(
      `DROVER_HOME="$PWD/home/a \\$(b)" drover run --on htcondor 'echo $HOME$USER | grep -c ^/. # {}' ::: a`,
    ),
  ).toBe('1\n');
});

test('a pilot that is held while it runs is removed and replaced', async ({ box }) => {
  box.needs('htcondor');
  const run = box.start(`drover run --on htcondor 'echo >> began; ${gate()}; echo {}' ::: a`);
  await until(() => box.read('began'));
  await box.out(`condor_hold ${(await box.status()).pilots[0].job}`);
  await until(() => box.read('began').length === 2);
  box.write('go');
  expect(await run.ended).toMatchObject({ status: 0, stdout: 'a\n' });
  await until(async () => (await system('htcondor').live(box)).length === 0);
});

test('requirements that no machine meets are a reason to wait, and a size that none has is the end', async ({
  box,
}) => {
  box.needs('htcondor');
  const run = box.start('exec drover run --name w --on htcondor --submit-arg requirements=false echo ::: a');
  expect(await box.sh('drover run --on htcondor -j 99 echo ::: a')).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('has the Cpus'),
  });
  await box.untilStatus(({ waitingFor }) => waitingFor?.includes('no machine in the pool matches'), 'w');
  expect((await run.kill('SIGINT')).status).toBe(130);
});
