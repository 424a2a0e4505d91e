// The limits in docs/limits.md, with little memory and time.
import { statSync } from 'node:fs';
import { expect } from 'vitest';
import { gate, lines, numbers, test, until } from '../support/box.ts';

// Each process gets 1 GiB, which also counts buffers and SQLite's memory. The heap is told to stay within that.
const capped = (heap) => `NODE_OPTIONS='${heap}' prlimit --data=${2 ** 30} timeout 200 drover run`;
const CAPPED = capped('--max-old-space-size=400');
const SMALL_HEAP = capped('--max-old-space-size=120 --max-semi-space-size=4');
const ENDLESS = "tr '\\0' x </dev/zero";
const nested = (depth) => `${'['.repeat(depth)}"]["${']'.repeat(depth)}`;

test.for([
  [`${ENDLESS} | RUN echo`, 'line 1: longer than the limit of 16 MiB'],
  [`${ENDLESS} | RUN --jsonl - echo`, 'line 1: longer than the limit of 16 MiB'],
  [`${ENDLESS} | RUN --tasks -`, 'line 1: longer than the limit of 16 MiB'],
  [`(printf 'a,b\\n"'; yes) | RUN --table - echo {a}`, 'line 2: the row is over the limit of 16 MiB'],
  ['yes 0123456789012345678901234567890123456789 | RUN -N 999999999 true', 'over the limit of 16 MiB'],
  [`${ENDLESS} | head -c 15M | RUN ': {} {} {} {} {}'`, 'line 1: the input makes a command over the limit of 64 MiB'],
  ['RUN --experiment /dev/zero', 'over the limit of 64 MiB'],
  ['RUN --config /dev/zero echo ::: a', 'over the limit of 4 MiB'],
  ['RUN --on slurm --submit-file /dev/zero echo ::: a', 'over the limit of 4 MiB'],
  [`(echo a,b; tr '\\0' , </dev/zero) | RUN --table - true`, 'line 2: the row is over the limit of 16 MiB'],
  [`${ENDLESS} | RUN --table - true`, 'line 1: the row is over the limit of 16 MiB'],
  ['seq 40000 > k; RUN true :::: k k', 'more than the limit of 1,000,000,000 tasks'],
  ['RUN --shuffle --range 1-20000001 true', 'more than the limit of 20,000,000 tasks with --shuffle'],
  ['RUN --pool /dev/zero echo ::: a', 'over the limit of 4 MiB'],
  ['RUN --experiment deep.json', 'nested too deeply'],
  ['RUN --experiment wide.json', 'from 1 to 100000'],
  ['RUN --jsonl deep.jsonl echo', 'line 2: is nested deeper than the limit of 200 levels'],
  ['RUN "$(cat deep.sh)" ::: a', 'nested too deeply'],
  ['RUN --range 1-99999999999 echo', 'more than the limit of 1,000,000,000 tasks'],
  ['RUN echo ::: a :::: <(yes)', 'over the limit of 5,000,000 values'],
])('%s is refused', async ([line, words], { box }) => {
  box.write('deep.jsonl', `${nested(200)}\n${nested(201)}\n`);
  box.write('deep.json', nested(100_000));
  box.write('wide.json', '{command: ["true"], jobs: [{id: "j", tasks: {id: "t", count: 100001}}]}');
  box.write('deep.sh', `${'$( '.repeat(30_000)}echo {}${')'.repeat(30_000)}`);
  expect(await box.sh(line.replace('RUN', CAPPED))).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringContaining(words),
  });
});

test('a dense graph from a pipe fits in a small heap', async ({ box }) => {
  const parents = numbers(100).map((n) => `parent-${n}`);
  box.write('parents', parents.map((id) => `${JSON.stringify({ id, command: 'x' })}\n`).join(''));
  const children = `yes '${JSON.stringify({ command: 'x', after: parents })}' | head -n 26000`;
  const ran = await box.sh(`(cat parents; ${children}) | ${SMALL_HEAP} --tasks - --dry-run | wc -l`);
  expect(ran).toMatchObject({ stdout: '26100\n', stderr: '' });
});

const TINY_HEAP = capped('--max-old-space-size=64 --max-semi-space-size=4');

test('a graph far larger than the heap is checked, blocked, skipped and continued', async ({ box }) => {
  // The root comes last, so all the others are blocked by the time that it runs.
  const tree = `seq 200000 | awk '{ print "{\\"id\\":" $1 ",\\"command\\":\\"true\\",\\"after\\":[0," int($1 / 2) "]}" }'`;
  await box.out(`(${tree}; echo '{"id":0,"command":"false"}') > t`);
  for (const line of [`${TINY_HEAP} --name g --tasks t`, `${TINY_HEAP.replace(/run$/, 'resume')} g --failed`])
    expect(await box.sh(line)).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('1 failed, 200,000 skipped'),
    });
}, 400_000);

test.for(['"priority":1', '"after":"a"'])('too many tasks with %s are refused by counting', async (key, { box }) => {
  // One early line is no task, so checking the lines in turn would give another error.
  const start = `yes '{"command":"x",${key}}' | head -n 5000; echo '{}'`;
  await box.out(`(${start}; yes '{"command":"x"}' | head -n 20000000) > t`);
  expect(await box.sh(`${CAPPED} --name new --tasks t`)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('over the limit of 20,000,000 tasks'),
  });
});

test.for([
  [
    'f.mjs',
    "export default async (what, { checkpoint }) => what === 'small' ? 1 : what === 'result' ? 'x'.repeat(7e7) : checkpoint('x'.repeat(7e7));",
  ],
  [
    'f.py:f',
    "def f(what, context):\n  return 1 if what == 'small' else 'x' * 70000000 if what == 'result' else context.checkpoint('x' * 70000000)",
  ],
])(
  'a result or a checkpoint of 70 MB passes through a coordinator with little memory, in %s',
  async ([name, source], { box }) => {
    box.write(name.split(':')[0], source);
    const stdout = await box.out(`${CAPPED} -k -j1 --function ${name} ::: result checkpoint small`);
    expect(lines(stdout).map(({ length }) => length)).toEqual([70_000_002, 'null'.length, 1]);
  },
);

test('the deepest JSON that is taken comes back from Python as it was', async ({ box }) => {
  box.write('f.py', 'def f(value): return value');
  expect(await box.out('drover run --jsonl - --function f.py:f', nested(200))).toBe(`${nested(200)}\n`);
});

test.for([
  ['short', 'y', 250_000],
  ['long', 'y'.repeat(4094), 2 ** 14],
])('an endless pipe of %s lines is read only so far ahead', async ([, line, ahead], { box }) => {
  box.start(`yes ${line} | ${CAPPED} --name n -j1 '${gate()} # {}'`);
  const { coordinator } = await box.untilStatus(({ tasks }) => tasks.total >= ahead);
  const renewals = new Set();
  await until(() => renewals.add(statSync(box.path('home/runs/n/owner.1')).mtimeMs).size > 3);
  expect((await box.status()).tasks.total).toBeLessThan(1.04 * ahead);
  expect(Number.parseInt(await box.out('du -sm home'))).toBeLessThan(128);
  expect(Number(await box.out(`awk '/VmHWM/ { print $2 }' /proc/${coordinator.pid}/status`))).toBeLessThan(400_000);
});
