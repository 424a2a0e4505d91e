// --tasks and --experiment.
import { expect } from 'vitest';
import { test } from '../support/box.ts';

const writeTasks = (box, ...tasks) => box.write('t.jsonl', tasks.map((task) => JSON.stringify(task)).join('\n'));

const EXAMPLE = `{
  container_name: "model", experiment_deadline: 0, single_task_duration: 2, command: ["echo"], params: [],
  jobs: [
    { id: "pair", data: ["x"], tasks: [{ id: "t0" }, { id: "t1", command: ["printf", "%s-"], data: ["a b", "c"] }] },
    { 'id': 'many', data: ["y"], tasks: { id: "t", count: 3 } },
  ],
}`;

test('a command is shell text or arguments, with its own variables, timeout and retries', async ({ box }) => {
  writeTasks(
    box,
    { id: 'text', command: 'echo {} $A | tr a b', env: { A: "a 'a" } },
    { command: ['printf', '%s|', '$A', '*', ''] },
    { id: 7, command: 'echo $A; [ $DROVER_ATTEMPT = 3 ]', retries: 2 },
    { id: 'slow', command: 'sleep 600', timeout: '0.1s' },
  );
  const { status, stdout, stderr } = await box.sh('drover run -k --tag --tasks t.jsonl');
  expect([status, stdout]).toEqual([1, "text\t{} b 'b\nprintf %s| $A * \t$A|*||\n7\t\n"]);
  expect(stderr).toContain('task 4 (slow): timed out after 100ms');
});

test('steps run in order in one slot, each with its record, and a failure starts them again', async ({ box }) => {
  const big = 'head -c 300000 /dev/zero | tr "\\0" x';
  writeTasks(box, {
    id: 'a',
    steps: [
      `echo $DROVER_SLOT >> log; ${big}`,
      { id: 'two', command: 'echo e >&2; [ $DROVER_ATTEMPT = 2 ]' },
      ['echo', 'last'],
    ],
  });
  await box.out('drover run -j1 --retries 1 --tasks t.jsonl');
  const [record] = await box.records();
  expect(record).toMatchObject({ attempts: 2, stdout: `${'x'.repeat(300_000)}last\n`, result: 'last\n' });
  expect(record.steps).toMatchObject([
    { step: 1, id: null, exitCode: 0, stdout: 'x'.repeat(300_000), stderr: '' },
    { step: 2, id: 'two', stdout: '', stderr: 'e\n' },
    { step: 3, state: 'done', stdout: 'last\n' },
  ]);
  expect(box.lines('log')).toEqual(['1', '1']);
});

test('a step that prints more than its record holds gives no result, and not a part of one', async ({ box }) => {
  writeTasks(box, { steps: ['echo a', 'yes | head -c 17000000'] });
  await box.out('drover run --tasks t.jsonl > out');
  const [{ stdout, result, steps }] = await box.records();
  expect([stdout.length, result, steps[0].stdout, steps[1].stdout]).toEqual([17_000_002, null, 'a\n', null]);
});

test('no step follows one that fails or times out', async ({ box }) => {
  writeTasks(
    box,
    { steps: ['true', 'exit 4', 'touch no'] },
    { steps: ['trap "exit 0" TERM; sleep 600 & wait', 'touch no'], timeout: 1 },
  );
  await box.sh('drover run --tasks t.jsonl');
  expect(await box.records()).toMatchObject([
    { error: 'step 2: exit code 4', steps: [{ state: 'done' }, { state: 'failed', exitCode: 4 }] },
    { error: 'step 1: timed out after 1s', steps: [{ state: 'failed' }] },
  ]);
  expect((await box.sh('test -e no')).status).toBe(1);
});

test('a continued run knows its tasks by their ids', async ({ box }) => {
  const done = { id: 'a', command: 'echo >> ran; echo a' };
  writeTasks(box, done, { id: 'b', command: 'false' }, { command: 'echo same' }, { command: 'echo same' });
  await box.sh('drover run --name r --tasks t.jsonl');
  writeTasks(box, { id: 'b', command: 'echo b' }, { ...done, retries: 1 });
  expect(await box.sh('drover run -k --name r --tasks t.jsonl')).toMatchObject({
    status: 0,
    stdout: 'b\na\n',
    stderr: 'drover: run r: 1 to run (b: failed), 1 up to date\n',
  });
  expect(box.read('ran')).toHaveLength(1);
});

test.for([
  [{ comand: 'x' }, 'line 2: comand is not a key here; did you mean "command"?'],
  [{ id: 'b' }, 'line 2: it must have either "command" or "steps"'],
  [{ steps: ['a', { command: ['b', 3] }] }, 'line 2: steps[1].command[1] must be a string'],
  [{ command: 'x', env: { 'a b': '1' } }, "env.a b is not a variable's name"],
  [{ command: 'x', timeout: '10:00' }, 'ambiguous'],
  ['echo', 'line 2: it must be an object'],
  [{ id: 'a', command: 'x' }, 'two tasks have the id "a"'],
])('a task file with %j is refused before anything runs', async ([line, cause], { box }) => {
  writeTasks(box, { id: 'a', command: 'echo ran' }, line);
  expect(await box.sh('drover run --tasks t.jsonl')).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringContaining(cause),
  });
});

test("an experiment's jobs are tasks, and their tasks steps", async ({ box }) => {
  box.write('e.json', EXAMPLE);
  expect(await box.out('drover run -k --no-container --experiment e.json')).toBe('x\na b-c-y\ny\ny\n');
  expect(await box.records()).toMatchObject([
    { input: { id: 'pair' }, result: 'a b-c-', steps: [{ id: 't0' }, { id: 't1' }] },
    { input: { id: 'many' }, steps: [{ id: 't_0' }, { id: 't_1' }, { id: 't_2' }] },
  ]);
});

test('the form of 2018, with an array of jobs; an empty command does not inherit, and flags win', async ({ box }) => {
  box.write(
    'e.json',
    `{'image_url': 'img', 'replica_min': '1', 'replica_max': '10', 'reserve_memory': '200mb', 'reserve_cpu': '0.2',
      'single_task_duration': '200#m', 'command': ['false'], 'data': ['never'],
      'jobs': {'id': 'j', 'count': '2', 'command': [], 'tasks': {'id': 't', 'count': 1, 'data': ['sh', '-c', 'printf %s $0; echo; [ $DROVER_ATTEMPT = 4 ]', '\\d5']}, 'params': None}}`,
  );
  expect(await box.out('drover run -k --tag --no-container --retry-delay 0 --experiment e.json')).toBe(
    'j_0\t\\d5\nj_1\t\\d5\n',
  );
  expect((await box.sh('drover run --no-container --retries 0 --experiment e.json')).status).toBe(1);
});

test.for([
  ['data: ["a b", "c"]', 'data: "a b"', 'e.json: jobs[0].tasks[1].data must be a list of arguments'],
  ['count: 3', 'count: -3', 'jobs[1].tasks.count must be a whole number'],
  ['count: 3', 'count: 1e9', 'jobs[1].tasks.count must be a whole number'],
  ['count: 3', `count: 1e5, data: ['${'x'.repeat(6000)}']`, 'jobs[1].tasks come to more than the limit'],
  ['["y"]', '[1.0]', 'jobs[1].data[0] must be a string, in quotes'],
  ['tasks: {', 'task: {', 'jobs[1].task is not a key here; did you mean "tasks"?'],
  ["'many'", "'pair'", 'jobs[1].id is "pair" again'],
  ['deadline: 0', 'deadline: "soon"', 'experiment_deadline must be written like'],
  ['params: []', 'params: [', 'at 2:105'],
])('an experiment with %s changed (case %#) is refused whole', async ([from, to, cause], { box }) => {
  box.write('e.json', EXAMPLE.replace(from, to));
  expect(await box.sh('drover run --no-container --experiment e.json')).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringContaining(cause),
  });
});
