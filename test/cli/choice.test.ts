import { expect } from 'vitest';
import { lines, test } from '../support/box.ts';

const SHEET = 'sample,Read Group\nS1,a\nS2,b\nS3,a\n"S4,x",b\n2,a\n';

test('results and logs choose tasks by number, key, column and state', async ({ box }) => {
  box.write('s.csv', SHEET);
  await box.sh(`drover run --table s.csv --key '{sample}' 'echo {sample}; [ {sample} != S3 ]'`);
  const chosen = async (words) =>
    lines(await box.out(`drover results --json ${words}`)).map((line) => JSON.parse(line).task);
  expect(await chosen('--task 5,1-2')).toEqual([1, 2, 5]);
  expect(await chosen('--task S3,1 --task S4,x')).toEqual([1, 3, 4]);
  expect(await chosen('--where read_group=a')).toEqual([1, 3, 5]);
  expect(await chosen('--where read_group=a --state done --task 2-5')).toEqual([5]);
  expect(await chosen('--where read_group=b --where input=S2,b')).toEqual([2]);
  expect(await chosen('--failed')).toEqual([3]);
  expect(await box.out('drover logs --where read_group=b')).toMatch(/^(?:==> task [24] .*\nS[24].*\n){2}$/);
  expect(await box.sh('drover results --task 2')).toMatchObject({
    stdout: 'S2\n',
    stderr: expect.stringContaining('the task whose id or key is 2 has the number 5'),
  });
  expect(await box.sh('drover results --where sample=s2')).toMatchObject({
    stdout: '',
    stderr: expect.stringContaining('the nearest value is S2'),
  });
  for (const [words, said] of [
    ['results --task 1,9', 'has no task 9'],
    ['results --task 4-2', 'has no task 4-2'],
    ['logs --task s3', 'The nearest id is S3'],
    ['results --where smaple=S1', 'did you mean sample?'],
    ['results --where sample', 'is not COLUMN=VALUE'],
    ['logs --state faild', 'Did you mean failed?'],
  ])
    expect(await box.sh(`drover ${words}`)).toMatchObject({
      status: 2,
      stdout: '',
      stderr: expect.stringContaining(said),
    });
});

test('a number that no task has is an id, and a task that has left the input is not chosen', async ({ box }) => {
  const tasks = (...ids) => ids.map((id) => JSON.stringify({ id, command: `echo ${id}` })).join('\n');
  await box.out('drover run --name n --tasks -', tasks(101, '2024-05', 'gone'));
  await box.out('drover run --name n --tasks -', tasks('2024-05', 101));
  expect(await box.out('drover results --task 101,2024-05')).toBe('2024-05\n101\n');
  expect(await box.out('drover results --where id=101')).toBe('101\n');
  expect((await box.sh('drover results --task gone')).status).toBe(2);
});
