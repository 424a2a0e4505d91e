import { expect } from 'vitest';
import { test } from '../support/box.ts';
import { system } from '../support/systems.ts';
import { contract, outages } from './contract.ts';

contract(system('lsf'));
outages(system('lsf'));

test('where bsub refuses stdin, the error names the setting that helps', async ({ box }) => {
  system('lsf').use(box);
  box.write('batch/no-stdin');
  box.env.BSUB_QUIET = '1';
  expect(await box.sh('drover run --on lsf echo ::: a')).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('--script-by path'),
  });
  box.write('drover.toml', '[sites.lsf]\nscript_by = "path"\n');
  box.write('base.sh', '#BSUB -n 2\n');
  expect(await box.out("drover run --on lsf --submit-file base.sh 'echo $LSB_MCPU_HOSTS # {}' ::: a")).toBe(
    'node1 2\n',
  );
});
