import { expect } from 'vitest';
import { test } from '../support/box.ts';
import { system } from '../support/systems.ts';
import { contract, outages } from './contract.ts';

contract(system('pbs'));
outages(system('pbs'));

test("a pilot that can never run is removed, with the scheduler's reason", async ({ box }) => {
  system('pbs').use(box);
  const { status, stderr } = await box.sh('drover run --on pbs -j 99 echo ::: a');
  expect([status, stderr]).toEqual([
    3,
    expect.stringContaining('Can Never Run: Insufficient amount of resource: ncpus (R: 99 A: 16 T: 16)'),
  ]);
  expect(system('pbs').live(box)).toEqual([]);
});

test('a request that cannot be merged is refused with the cause, also where only the tasks ask for it', async ({
  box,
}) => {
  system('pbs').use(box);
  box.write('base.sh', '#PBS -l select=1:ncpus=1+2:ncpus=4\n');
  const stderr = expect.stringContaining('nodes of several kinds');
  const run = 'drover run --on pbs --submit-file base.sh';
  expect(await box.sh(`${run} -j 2 echo ::: a`)).toMatchObject({ status: 2, stderr });
  expect(await box.sh(`${run} --cpus 2 echo ::: a`)).toMatchObject({ status: 3, stderr });
});
