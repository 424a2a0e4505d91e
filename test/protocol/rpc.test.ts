// The client protocol, as a program in another language speaks it to `drover rpc`.
import { existsSync, readdirSync } from 'node:fs';
import * as v from 'valibot';
import { expect } from 'vitest';
import { METHODS } from '../../src/rpc/schemas.ts';
import { gate, ROOT, test, until } from '../support/box.ts';

/** Every result is checked against the schema that `rpc.discover` publishes. */
function connect(box, flags = '') {
  const child = box.start(`exec drover rpc ${flags}`);
  const messages = () =>
    child
      .sofar()
      .stdout.split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  let lastId = 0;
  const request = (method, params) => {
    const id = ++lastId;
    child.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id, method, params })}\n`);
    return until(() => messages().find((message) => message.id === id));
  };
  const call = async (method, params) => {
    const { result, error } = await request(method, params);
    expect(error).toBeUndefined();
    return v.parse(METHODS[method].result, result);
  };
  const follow = async (run) => {
    for (const records = []; ; ) {
      const page = await call('run.results', { run });
      records.push(...page.records);
      if (page.ending) return { ...page, records: records.toSorted((a, b) => a.index - b.index) };
    }
  };
  const notices = () => messages().flatMap(({ method, params }) => (method === 'notice' ? params.message : []));
  return { child, request, call, follow, notices, messages };
}

test.for([
  ['', 'retryDelay', 'returnTo needs return,'],
  ['--snake-case', 'retry_delay', 'return_to needs return_,'],
])('drover rpc %s spells options as %s', async ([flag, name, words], { box }) => {
  const { request, call } = connect(box, flag);
  const refused = await request('run.submit', { command: 'true', options: { retryDelay: 'soon' } });
  expect(refused.error.message).toMatch(new RegExp(`^${name}: `));
  const { run } = await call('run.submit', { command: 'true', options: { returnTo: 'out' } });
  expect((await request('run.results', { run })).error.message).toContain(words);
});

test('the example client in Python runs its commands', async ({ box }) => {
  expect(await box.out(`python3 ${ROOT}/examples/protocol/client.py`)).toBe(
    'done 91: 7 13\ndone 97: 97\ndone 18446744073709551617: 274177 67280421310721\n',
  );
});

test('a Python function gets its values as written, and a failure comes back with what it raised', async ({ box }) => {
  box.write('f.py', 'def f(x):\n    return 10 // x if x < 5 else x\n');
  const { call, follow } = connect(box);
  await call('pool.open', { sites: { slots: 1 } });
  const { run } = await call('run.submit', { options: { function: 'f.py:f' } });
  const inputs = ['2', '0', '12345678901234567890'].map((input) => ({ input }));
  expect(await call('run.add', { run, inputs, isLast: true })).toEqual({ wantsMore: false });
  const { records, progress, ending } = await follow(run);
  expect(records.map(({ state, result }) => [state, result])).toEqual([
    ['done', '5'],
    ['failed', null],
    ['done', '12345678901234567890'],
  ]);
  expect(JSON.parse(records[1].thrown).name).toBe('ZeroDivisionError');
  expect([progress.done, progress.failed, ending.kind]).toEqual([2, 1, 'finished']);
  const [worker] = await call('pool.workers');
  expect(await call('pool.broadcast', { command: 'echo hi' })).toMatchObject([{ worker: worker.id, stdout: 'hi\n' }]);
  await call('pool.drain', { worker: worker.id });
  await call('pool.close');
});

test('without a pool, a request is run as the command line would run it, and can be resumed', async ({ box }) => {
  box.write('t.csv', 'name,code\na,0\nb,3\n');
  const { call, follow, notices } = connect(box);
  const request = {
    command: 'echo {name}; [ -e mended ] || exit {code}',
    sources: [{ kind: 'table', path: 't.csv' }],
    options: { name: 'r', keepOrder: true, output: 'out.txt' },
    sites: { slots: 2 },
  };
  const first = await call('run.submit', request);
  expect((await follow(first.run)).records.map(({ exitCode }) => exitCode)).toEqual([0, 3]);
  expect((await call('run.close', first)).status).toMatchObject({ run: 'r', state: 'failed' });
  box.write('mended');
  const second = await call('run.submit', { resume: { name: 'r', failed: true } });
  await follow(second.run);
  expect((await call('run.close', second)).status.state).toBe('done');
  expect([box.read('out.txt'), notices()]).toEqual(['a\nb\n', [expect.stringContaining('1 to run')]]);
});

test('a graph runs in order on a standing pool', async ({ box }) => {
  await box.out('drover serve --pool lab -j2 --detach');
  const { call, follow } = connect(box);
  await call('pool.connect', { pool: 'lab' });
  const { run } = await call('run.submit', { command: 'echo {} >> order', isGraph: true });
  const inputs = [
    { input: '"last"', options: { id: 'b', after: 'a' } },
    { input: '"first"', options: { id: 'a' } },
  ];
  await call('run.add', { run, inputs, isLast: true });
  await follow(run);
  await call('pool.close');
  expect(box.lines('order')).toEqual(['first', 'last']);
  await box.out('drover stop --pool lab');
});

test('a graph that could not be run ends its run', async ({ box }) => {
  const { request, call, follow } = connect(box);
  const { run } = await call('run.submit', { command: 'true', isGraph: true });
  await call('run.add', { run, inputs: [{ input: '1', options: { id: 'a', after: 'b' } }] });
  await call('run.results', { run });
  expect((await request('run.add', { run, inputs: [], isLast: true })).error.data.code).toBe('INPUT');
  expect((await follow(run)).ending).toMatchObject({ kind: 'badInput', message: expect.stringContaining('"b"') });
});

test('each kind of mistake has its code, and the server goes on', async ({ box }) => {
  const { child, request, call, messages } = connect(box);
  const errorOf = async (method, params) => (await request(method, params)).error;
  child.stdin.write('{"jsonrpc":\n[null]\n[{"jsonrpc":"2.0","id":"x","method":"pool.close"}]\n');
  await until(() => messages().length === 3);
  expect(messages()).toEqual(
    expect.arrayContaining([
      expect.objectContaining({ error: expect.objectContaining({ code: -32700 }) }),
      expect.objectContaining({ error: expect.objectContaining({ code: -32600 }) }),
      [{ jsonrpc: '2.0', id: 'x', result: null }],
    ]),
  );
  expect((await errorOf('pool.explode')).code).toBe(-32601);
  expect(await errorOf('run.submit', { options: { retrys: 1 } })).toMatchObject({
    code: -32602,
    message: expect.stringContaining('retrys'),
  });
  expect(await errorOf('pool.workers')).toMatchObject({ code: -32000, data: { code: 'CLOSED' } });
  expect(await errorOf('run.submit', { command: 'true', options: { retryDelay: 'soon' } })).toMatchObject({
    message: expect.stringMatching(/^retryDelay: /),
    data: { code: 'USAGE' },
  });
  const stdin = await errorOf('run.submit', { command: 'true', sources: [{ kind: 'lines', path: '-' }] });
  expect(stdin.data.code).toBe('USAGE');

  const missing = await call('run.submit', { command: 'true', sources: [{ kind: 'table', path: 'none.csv' }] });
  expect((await errorOf('run.results', missing)).message).toContain('none.csv');
  const { run } = await call('run.submit', { command: 'true' });
  expect((await errorOf('run.add', { run, inputs: [{ input: '1' }, { input: '{' }] })).message).toMatch(/^input 1: /);
  expect(await call('run.close', { run })).toBeDefined();
});

test('when its client goes, the server stops the tasks and exits, and a named run can be continued', async ({
  box,
}) => {
  const { child, call } = connect(box);
  await call('pool.open');
  const request = { command: `touch started; ${gate()}; echo {}`, sources: [{ kind: 'range', text: '1-1' }] };
  await call('run.submit', { ...request, options: { name: 'r', output: 'out.txt' } });
  await call('run.results', { run: 1 });
  await until(() => existsSync(box.path('started')));
  child.stdin.end();
  expect((await child.ended).status).toBe(0);
  expect(readdirSync(box.path('.')).filter((name) => /^.drover-[0-9a-f]{16}$/.test(name))).toEqual([]);
  expect((await box.status('r')).state).toBe('interrupted');
  expect(await box.out('touch go; drover resume r; cat out.txt')).toBe('1\n');
});

test('the published schema has every method and every option', async ({ box }) => {
  const { methods } = await connect(box).call('rpc.discover');
  expect(methods.map(({ name }) => name)).toEqual(Object.keys(METHODS));
  const { schema } = methods.find(({ name }) => name === 'run.submit').params.find(({ name }) => name === 'options');
  expect(schema.properties.retryDelay.description).toBe('wait this long before a retry');
});

test('run.results is answered before the first input has come', async ({ box }) => {
  const { call, request, follow } = connect(box);
  const { run } = await call('run.submit', { command: 'echo {a}' });
  expect(await call('run.results', { run })).toMatchObject({ name: null, records: [], ending: null });
  await call('run.add', { run, inputs: [{ input: '{"a": 1}' }], isLast: true });
  expect(JSON.stringify(await follow(run))).toContain('"stdout":"1\\n"');
  const { error } = await request('run.submit', { command: 'echo', options: { retrys: 1 } });
  expect(error.message).toContain('did you mean "retries"?');
});

test('a stored run is steered by its name, and an empty list of tasks is refused', async ({ box }) => {
  await box.out(`drover run --name r --detach -j 1 '${gate()}; echo {}' ::: a b`);
  const { child, request, call } = connect(box);
  expect(await call('stored.pause', {})).toEqual({ message: 'paused', isLive: true });
  await call('stored.set', { name: 'r', options: { slots: 2, retries: 1 } });
  await call('stored.add', { values: ['"c"', '4'] });
  await call('stored.add', { sources: [{ kind: 'values', values: ['e'] }] });
  for (const choice of [{}, { tasks: [] }, { tasks: [], states: ['waiting'] }])
    for (const method of ['stored.cancel', 'stored.redo'])
      expect((await request(method, { choice })).error.message).toMatch(/which tasks|empty list/);
  expect((await request('stored.add', { sources: [{ kind: 'lines', path: '-' }] })).error.message).toMatch(/stdin/);
  await call('stored.cancel', { choice: { tasks: ['3'] } });
  expect(await call('stored.tasks', { choice: { states: ['cancelled'] } })).toMatchObject([{ task: 3, input: '"c"' }]);
  expect(await call('stored.wait', { timeout: 0 })).toBeNull();
  await call('stored.resume', {});
  box.write('go');
  expect((await call('stored.wait', {})).tasks).toMatchObject({ total: 5, done: 4, cancelled: 1 });
  await call('stored.redo', { choice: { tasks: ['3'] } });
  await call('stored.wait', {});
  expect((await call('stored.status', {})).state).toBe('done');
  child.stdin.end();
  expect((await child.ended).status).toBe(0);
});
