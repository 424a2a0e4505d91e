import { statSync } from 'node:fs';
import { expect } from 'vitest';
import { gate, lines, test, until } from '../support/box.ts';

const explained = async (box, words = '') => lines(await box.out(`drover explain ${words}`));

test('each task says what it waits for', async ({ box }) => {
  const tasks = [
    { command: 'false', retries: 1 },
    { id: 'slow', command: gate(), gpus: 1 },
    { command: 'true', after: ['slow'] },
    { command: 'true', gpus: 1 },
  ];
  box.write('tasks.jsonl', tasks.map((task) => JSON.stringify(task)).join('\n'));
  box.start('CUDA_VISIBLE_DEVICES=0 drover run --name n -j2 --retry-delay 1h --tasks tasks.jsonl');
  await box.untilStatus(({ tasks: { running } }) => running === 1);
  await until(async () => (await explained(box)).some((line) => line.includes('retry delay')));
  const about = async (task) => JSON.parse(await box.out(`drover explain --json --task ${task}`)).explanation[0];
  expect(await about(1)).toMatch(/^It has failed 1 time, and is retried in /);
  expect(await about('slow')).toMatch(/^Attempt 1 has been .* local-1 /);
  expect(await about(3)).toBe('It comes after "slow", which is not done.');
  expect(await about(4)).toBe(
    'It is next, and waits for 1 CPU, 1 GPU: 1 worker has too little room beside the running tasks.',
  );
  expect(await box.sh('drover explain --task 5')).toMatchObject({ status: 2, stdout: '' });
});

test("a queued pilot has Slurm's reason", async ({ box }) => {
  box.needs('slurm');
  const run = box.start('exec drover run --on slurm --submit-arg=--begin=now+1hour true ::: a');
  await box.untilStatus(({ waitingFor }) => waitingFor?.includes('BeginTime'));
  expect((await explained(box)).slice(1)).toEqual([
    'No task is running.',
    '1 task waits for a slot: there is no worker yet.',
    'Drover is waiting for 1 pilot queued on slurm (BeginTime).',
  ]);
  await run.kill('SIGINT');
});

test('a coordinator that is suspended, and then one that is dead', async ({ box }) => {
  const run = box.start(`exec drover run --name n '${gate()} # {}' ::: a`);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  const sinceMs = Date.now();
  await until(() => statSync(box.path('home/runs/n/owner.1')).mtimeMs > sinceMs);
  process.kill(run.pid, 'SIGSTOP');
  expect((await explained(box))[1]).toMatch(`Its coordinator, pid ${run.pid} on `);
  await run.kill('SIGKILL');
  expect((await explained(box)).slice(1, 3)).toEqual([
    'Nothing runs, because its coordinator was killed or could not go on.',
    'To go on: "drover resume n".',
  ]);
  const { pilotHours } = JSON.parse(await box.out('drover explain --json'));
  await box.out('drover cancel');
  expect(JSON.parse(await box.out('drover explain --json')).pilotHours.lost).toBeCloseTo(pilotHours.lost, 6);
  expect(pilotHours.lost).toBeGreaterThan(0);
});

test('one task on four slots leaves three quarters of the pilot idle', async ({ box }) => {
  await box.out('drover run -j4 sleep ::: 0.5');
  const { pilotHours } = JSON.parse(await box.out('drover explain --json'));
  const [{ seconds }] = await box.records();
  expect(pilotHours).toMatchObject({ working: expect.closeTo(seconds / 4 / 3600, 6), lost: 0 });
  expect(pilotHours.idle).toBeGreaterThan(2.9 * pilotHours.working);
});

test('the commonest failure comes before any other advice', async ({ box }) => {
  await box.sh("drover run --name n -j1 'cat {} || exit 4' ::: one two . ");
  expect((await explained(box)).at(-1)).toBe(
    'What would help most: Mend what stopped 2 of the 3 that failed (exit code 4: cat: one: No such file or directory), and then use "drover resume n --failed".',
  );
});

test('pilots from before --restart do not count, and merging is work', async ({ box }) => {
  const line = "drover run --name 'a b' --restart --reduce 'sleep 0.5; cat {inputs} > {output}' --reduce-to all -j1";
  await box.out(`${line} echo ::: 1 2; ${line} echo ::: 1 2`);
  const { explanation, pilotHours } = JSON.parse(await box.out('drover explain --json'));
  expect([explanation[0].split(' used')[0], pilotHours.working > 0.5 / 3600]).toEqual(['Its 1 pilot', true]);
  await box.sh(`${line.replace('sleep 0.5', 'exit 7')} echo ::: 1 2`);
  expect((await explained(box)).at(-1)).toMatch(/Mend the merge .*"drover resume 'a b'"/);
});

test('a task is explained by its key, as the other commands choose it', async ({ box }) => {
  await box.sh("drover run --key 'S{}' 'test {} = 1' ::: 1 2");
  expect(await box.out('drover explain --task S2')).toMatch(/^task 2 \(2\): failed/);
  expect(await box.sh('drover explain --task 1-2')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('only one task'),
  });
});
