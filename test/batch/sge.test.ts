import { expect } from 'vitest';
import { test, until } from '../support/box.ts';
import { system } from '../support/systems.ts';
import { contract } from './contract.ts';

contract(system('sge'));

test.for([
  ['-j 99', /cannot start: .*only offers 0 slots/],
  ["--submit-arg '-i /no/such/file'", /error state Eqw: .*\/no\/such\/file/],
  ['-j 2 --parallel-environment nope', /does not exist\n.*qconf -spl/],
])('%s ends in status 3 with the cause, and the job removed', async ([options, cause], { box }) => {
  box.needs('sge');
  expect(await box.sh(`drover run --on sge ${options} echo ::: a`)).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(cause),
  });
  await until(async () => (await system('sge').live(box)).length === 0);
});

test("its qstat is not taken for PBS's", async ({ box }) => {
  box.needs('sge');
  expect(await box.sh('drover run --on pbs echo ::: a')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('--on sge'),
  });
});

test('an option with two values can be one --submit-arg', async ({ box }) => {
  box.needs('sge');
  expect(await box.out("drover run --on sge --submit-arg '-pe smp 2' 'echo $NSLOTS # {}' ::: a")).toBe('2\n');
});
