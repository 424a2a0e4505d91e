// The command of --on-end.
import { expect } from 'vitest';
import { test } from '../support/box.ts';
import { HELD, killCoordinator, untilStarted } from '../support/steering.ts';

const ON_END = `--on-end 'echo $DROVER_RUN $DROVER_STATE $DROVER_DONE $DROVER_FAILED $(cat out.txt) >> endings; cat > summary'`;

test('it runs once for each ending, when the output is whole', async ({ box }) => {
  await box.out('touch go bad.b');
  const line = `drover run --name r -k -o out.txt ${ON_END} ${HELD} ::: a b`;
  await box.sh(line);
  expect(box.read('summary')).toMatch(/^run r: failed, 1 of 2 done, 1 failed\n[^]*drover resume r --failed/);
  await box.sh('drover resume; rm bad.b; drover resume --failed; drover resume');
  await box.out(line);
  expect(box.lines('endings')).toEqual(['r failed 1 1 out a', 'r done 2 0 out a out b']);
});

test('it runs when a run is cancelled, whether or not its coordinator lives', async ({ box }) => {
  await box.out(`drover run --detach --name r -j 1 ${ON_END} ${HELD} ::: a b`);
  await untilStarted(box, 1);
  await box.sh('drover cancel; drover wait; drover cancel; drover resume --detach');
  await untilStarted(box, 2);
  await killCoordinator(box);
  expect(box.lines('endings')).toEqual(['r cancelled 0 0']);
  await box.out('drover cancel');
  expect(box.lines('endings')).toEqual(['r cancelled 0 0', 'r cancelled 0 0']);
});

test("its failure is reported, and changes neither the run's status nor its stdout", async ({ box }) => {
  const { status, stdout, stderr } = await box.sh(`drover run --on-end 'echo no mailer; exit 7' echo ::: a`);
  expect({ status, stdout }).toEqual({ status: 0, stdout: 'a\n' });
  expect(stderr).toBe('drover: --on-end: no mailer\ndrover: --on-end failed: exit code 7\n');
  expect(await box.out('drover status')).toContain('--on-end failed: exit code 7');
});

test('it can be set later, and can itself read and steer the run', async ({ box }) => {
  await box.out(`drover run --detach --name r ${HELD} ::: a`);
  await box.sh(`drover set --on-end 'drover results > seen; drover add ::: b'; touch go; drover wait`);
  expect(box.read('seen')).toBe('out a\n');
  expect(await box.status()).toMatchObject({ tasks: { done: 1, waiting: 1 } });
});

test("it runs for a script's map, and for a run that a standing pool was left with", async ({ box }) => {
  await box.withPool(
    { slots: 1 },
    `await pool.map((x) => x, [1, 2], { onEnd: 'echo $DROVER_STATE $DROVER_DONE >> endings' });`,
  );
  await box.out(
    `drover serve --pool lab --detach; drover run --pool lab --detach --name r ${ON_END} true ::: a; drover wait r; drover stop --pool lab`,
  );
  expect(box.lines('endings')).toEqual(['done 2', 'r done 1 0']);
});
