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
