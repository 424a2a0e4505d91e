import { expect } from 'vitest';
import { gate, lines, ROOT, test, until } from '../support/box.ts';

const STEPS = 'n=$(cat "$DROVER_CHECKPOINT" 2>/dev/null); echo "{}$n" >> order; echo "$n+" > "$DROVER_CHECKPOINT"';

test('exit 85 goes on ahead of fresh tasks at no cost, and the checkpoint goes when the task is done', async ({
  box,
}) => {
  await box.out(`drover run -j1 'sleep 0.4; ${STEPS}; [ "$n" = ++ ] || exit 85' ::: a b`);
  expect(box.lines('order')).toEqual(['a', 'a+', 'a++', 'b', 'b+', 'b++']);
  expect(await box.out('find home -path "*/checkpoints/*"')).toBe('');
});

test('a plain program gets the same place, which may be a folder, and finds it after a failure', async ({ box }) => {
  box.write(
    'task',
    '#!/bin/sh\ncat "$DROVER_CHECKPOINT/state" && exit\nmkdir "$DROVER_CHECKPOINT"; echo saved > "$DROVER_CHECKPOINT/state"; exit 1',
    0o755,
  );
  await box.sh('drover run ./task ::: a');
  expect(await box.out('drover resume --failed')).toBe('saved\n');
});

test.for([
  ['command', `'${STEPS}; [ "$n" = ++ ] || ${gate()}'`],
  ['function', '--function f.mjs'],
])("a %s's checkpoint outlasts a killed worker and a killed coordinator", async ([, work], { box }) => {
  box.write(
    'f.mjs',
    `import { appendFileSync } from 'node:fs';
    export default async (x, { resumed = '', checkpoint }) => {
      await checkpoint(resumed + '+');
      appendFileSync('order', x + resumed + '\\n');
      if (resumed !== '++') await new Promise(() => {});
    };`,
  );
  const saved = (count) =>
    until(
      async () =>
        box.lines('order').length === count &&
        (await box.sh('find home -path "*/checkpoints/*" -size -1')).stdout === '',
    );
  const line = `exec drover run --name n ${work} ::: a`;
  const run = box.start(line);
  await saved(1);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  process.kill(box.processes().find(({ command }) => command.includes('--pipe')).pid, 'SIGKILL');
  await saved(2);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  await run.kill('SIGKILL');
  await box.out(line);
  expect(box.lines('order')).toEqual(['a', 'a+', 'a++']);
});

test('--restart forgets checkpoints', async ({ box }) => {
  for (const more of ['', '', '--restart']) await box.sh(`drover run --name n ${more} '${STEPS}; false' ::: a`);
  expect(box.lines('order')).toEqual(['a', 'a+', 'a']);
});

test('suspend hands a task back, with any value', async ({ box }) => {
  const body = `return all(pool.stream((x, { resumed = new Map(), suspend }) => (resumed.size < x ? suspend(resumed.set(resumed.size, 1n)) : resumed.size), range(200).map((n) => n % 4)))`;
  const records = await box.withPool({ workers: 2, slots: 1 }, body);
  expect(records.filter(({ input, result, attempts }) => result !== input || attempts !== input + 1)).toEqual([]);
});

test('the example goes on after Ctrl-C', async ({ box }) => {
  const line = `exec drover run --name primes --function ${ROOT}/examples/checkpoint/primes.ts ::: 10000000`;
  const run = box.start(line);
  await until(async () => (await box.sh('grep -a primes.: home/runs/primes/*-wal')).status === 0);
  await run.kill('SIGINT');
  const { stdout, stderr } = await box.sh(line);
  expect({ stdout, stderr: lines(stderr) }).toEqual({
    stdout: '664579\n',
    stderr: [expect.stringContaining('1 to run'), expect.stringMatching(/^going on from \d{6}/)],
  });
});

test.for([
  [':', true],
  ['touch -d @$((2000000000 + DROVER_ATTEMPT)) $DROVER_CHECKPOINT', false],
])('a command that keeps exiting with 85 after "%s" is remarked on: %s', async ([save, isRemarked], { box }) => {
  const { status, stderr } = await box.sh(`drover run '${save}; [ $DROVER_ATTEMPT = {} ] || exit 85' ::: 110`);
  expect([status, stderr.includes('task 1 has been started 100 times: it exits with 85')]).toEqual([0, isRemarked]);
});
