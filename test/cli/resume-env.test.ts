// A run that passes a variable on goes on only where that variable is set.
import { expect } from 'vitest';
import { test } from '../support/box.ts';

const RUN = `drover run --name n --env LAB --env NEVER 'echo "{} $LAB"; [ {} = a -o -e mended ]' ::: a b`;

test('resume is refused without a variable that the tasks had, and changes nothing', async ({ box }) => {
  await box.sh(`LAB=north ${RUN}`);
  box.write('mended');
  for (const words of ['--failed', '--failed --detach', '--failed --env LAB']) {
    const { status, stderr } = await box.sh(`drover resume n ${words}`);
    expect([status, stderr]).toEqual([2, expect.stringContaining('passes on $LAB with --env')]);
  }
  // With nothing to run it is not refused, and does not forget the variable.
  expect((await box.sh('drover resume n')).status).toBe(1);
  expect((await box.sh('drover resume n --failed')).status).toBe(2);
  expect((await box.status()).tasks).toMatchObject({ done: 1, failed: 1 });
  expect(await box.sh('LAB=north drover resume n --failed -k')).toMatchObject({
    status: 0,
    stdout: 'a north\nb north\n',
  });
});

test('a task that is out of date does not run again without the variable', async ({ box }) => {
  await box.out("LAB=north drover run --name n --env LAB --out {} 'echo $LAB > {}' ::: a; rm a");
  expect(await box.sh('drover resume n')).toMatchObject({ status: 2, stderr: expect.stringContaining('$LAB') });
  expect(await box.out('LAB=north drover resume n; cat a')).toBe('north\n');
});
