// What the dashboard's server and the report give, and to whom.
import { readFileSync, statSync } from 'node:fs';
import Database from 'libsql';
import { expect } from 'vitest';
import { gate, numbers, test, until } from '../support/box.ts';
import { serve } from '../support/pools.ts';
import { ask, parseReport, startDashboard } from '../support/watching.ts';

const sum = (amounts) => amounts.reduce((total, amount) => total + amount, 0);

test('every route needs its own token, and a foreign Host or Origin is refused', async ({ box }) => {
  box.start(`drover run --name n '${gate()} # {}' ::: a`);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  const [{ origin, token }, other] = [await startDashboard(box), await startDashboard(box)];
  expect(other.origin).not.toBe(origin);
  const routes = [
    ...['', 'nothing', 'api/events', 'api/runs'].map((path) => ['GET', path]),
    ...['', '/timeline', '/tasks', '/tasks/1', '/tasks/1/1'].map((path) => ['GET', `api/runs/n${path}`]),
    ...['cancel', 'pause', 'resume', 'rerun', 'workers', 'drain/local-1'].map((path) => ['POST', `api/runs/n/${path}`]),
    ...['tasks/1/redo', 'tasks/1/cancel', 'failures/redo', 'failures/cancel'].map((path) => [
      'POST',
      `api/runs/n/${path}`,
    ]),
  ];
  for (const [method, path] of routes) {
    const fetchStatus = async (given, headers) =>
      (await ask(`${origin}/${path}?token=${given}`, headers, method)).status;
    expect([
      path,
      await fetchStatus(''),
      await fetchStatus(other.token),
      await fetchStatus(token, { host: 'localhost.example' }),
      await fetchStatus(token, { origin: other.origin }),
      await fetchStatus(token, { origin: 'null' }),
    ]).toEqual([path, 401, 401, 403, 403, 403]);
  }
  expect((await box.status()).state).toBe('running');
  const tunnelled = { host: 'localhost:1234', origin: 'http://localhost:1234' };
  expect((await ask(`${origin}/?token=${token}`, tunnelled)).status).toBe(200);
  const port = Number(new URL(origin).port).toString(16).toUpperCase().padStart(4, '0');
  expect(readFileSync('/proc/net/tcp', 'utf8')).toContain(` 0100007F:${port} 00000000:0000 0A`);
});

test('a port in use, and a run or a task that is not there, are named', async ({ box }) => {
  await box.out('drover run --name n true ::: a');
  const { origin, api } = await startDashboard(box);
  for (const words of ['dashboard --port PORT', 'run --name m --metrics PORT true ::: a']) {
    const { status, stderr } = await box.sh(`drover ${words.replace('PORT', new URL(origin).port)}`);
    expect([status, stderr]).toEqual([2, expect.stringContaining('it is in use')]);
  }
  expect((await api('runs')).map(({ run }) => run)).toEqual(['n']);
  expect((await api('runs/n/tasks/2')).message).toContain('has no task 2');
  expect((await api('runs/..%2Fruns%2Fn')).message).toContain('../runs/n');
});

test('the charts, the timeline and the list each have every task, through a crash', async ({ box }) => {
  const line = `exec drover run --name n -j2 --range 1-1500 '[ {} != 1300 ] || ${gate()}; [ $(({} % 100)) != 0 ]'`;
  const run = box.start(line);
  await box.untilStatus(({ tasks }) => tasks.done + tasks.failed >= 1250);
  await run.kill('SIGKILL');
  await box.untilNoProcesses();
  await box.sh('touch go; drover resume');
  const { api } = await startDashboard(box);
  const { durations, failures, workers } = await api('runs/n');
  expect(sum(durations.bins.map(({ count }) => count))).toBe(1485);
  expect(failures).toMatchObject([{ message: 'exit code 1', count: 15 }]);
  expect([sum(workers.map(({ done }) => done)), sum(workers.map(({ failed }) => failed))]).toEqual([1485, 15]);
  const spans = (await api('runs/n/timeline')).lanes.flatMap((lane) => lane.spans);
  expect(sum(spans.map(([, , count, bad]) => count - bad))).toBe(1485);
  const listed = [];
  for (let page; page?.next !== null; listed.push(...page.tasks.map(({ label }) => label)))
    page = await api(`runs/n/tasks?${page ? `from=${page.next}` : ''}`);
  expect(listed).toEqual(numbers(1500));
  expect((await api('runs/n/tasks?state=failed&text=50')).tasks.map(({ task }) => task)).toEqual([500, 1500]);
});

test("a run on a pool shows the pool's workers while it is live", async ({ box }) => {
  await serve(box, '-j1');
  await box.out(`drover run --pool p --name n --detach '${gate()} # {}' ::: a b`);
  const { api } = await startDashboard(box);
  await until(async () => (await api('runs/n')).workers.some(({ state }) => state === 'busy'));
  expect((await api('runs/n/tasks/2')).explanation[0]).toContain('1 worker has no free slot');
});

test('only the ends of large output are sent', async ({ box }) => {
  await box.out("drover run --name n 'head -c 3M /dev/zero | tee /dev/stderr; echo {}' ::: end >/dev/null 2>&1");
  const { api } = await startDashboard(box);
  const output = await api(`runs/n/tasks/1/${(await api('runs/n/tasks/1')).history[0].attemptId}`);
  expect(JSON.stringify(output).length).toBeLessThan(1e6);
  expect([output.stdout.text.slice(-5), output.stdout.omitted + output.stdout.text.length]).toEqual([
    '\0end\n',
    3 * 2 ** 20 + 4,
  ]);
});

test('a report is written through a link', async ({ box }) => {
  await box.out('drover run true ::: a; touch real; ln -s real link; drover report -o link; test -L link');
  expect(box.read('real')).toContain('id="report"');
});

test('the search finds what the list shows', async ({ box }) => {
  box.write('t.csv', 'alpha,seed\n0.5,1\n0.25,2\n');
  await box.sh("drover run --name n --table t.csv 'echo Diverged >&2; test {seed} = 1'");
  const { api } = await startDashboard(box);
  const found = async (text) =>
    (await api(`runs/n/tasks?text=${encodeURIComponent(text)}`)).tasks.map(({ label }) => label);
  expect([await found('diverged'), await found('0.5 SEED=1'), await found('seed=3')]).toEqual([
    ['alpha=0.25 seed=2'],
    ['alpha=0.5 seed=1'],
    [],
  ]);
});

test('the search ignores case and the way that a letter is written, in any script', async ({ box }) => {
  box.write('in.jsonl', ['"Übung"', '"U\u0308bung"', '{"a":"\\u00dcbung"}', '"ubung"', '"ПРОБА"', '"ΟΔΟΣ"'].join('\n'));
  await box.out('drover run --name n --jsonl in.jsonl "true # {}"');
  const { api } = await startDashboard(box);
  const found = async (text) =>
    (await api(`runs/n/tasks?text=${encodeURIComponent(text)}`)).tasks.map(({ task }) => task);
  expect([await found('übung'), await found('Ü'), await found('проб'), await found('οδος')]).toEqual([
    [1, 2, 3],
    [1, 2, 3],
    [5],
    [6],
  ]);
});

test('statistics of another version are rebuilt, and their throughput counts tasks and not attempts', async ({
  box,
}) => {
  await box.out("drover run --name n -j2 --retries 2 --range 1-20 '[ $DROVER_ATTEMPT = 3 ] # {}'");
  const { api } = await startDashboard(box);
  const before = await api('runs/n');
  expect((before.perSecond * before.elapsedMs) / 1000).toBeCloseTo(20);
  const database = new Database(box.path('home/runs/n/pool.1.db'));
  database.exec("UPDATE digests SET json = json_set(json, '$.version', 1, '$.histogram', json('[0, 20]'))");
  database.close();
  const after = await api('runs/n');
  expect([after.durations, after.perSecond]).toEqual([
    expect.objectContaining({
      bins: before.durations.bins,
      medianSeconds: expect.closeTo(before.durations.medianSeconds),
    }),
    expect.closeTo(before.perSecond, 0),
  ]);
});

test('the overview catches up with a burst that a straggler follows', async ({ box }) => {
  box.write('f.mjs', 'export default (n) => (n == 1 ? new Promise(() => setInterval(() => {}, 1000)) : n);');
  box.start('drover run --name n -j2 --function f.mjs --range 1-9000 >/dev/null');
  const { api } = await startDashboard(box);
  await until(async () => (await api('runs/n')).workers?.[0]?.done === 8999);
  await until(async () => (await api('runs/n')).status.leftMs === null);
  expect((await api('runs/n')).status.tasks).toMatchObject({ done: 8999, running: 1 });
});

test('an attempt has its output while it runs on a restarted pool, and after it is lost', async ({ box }) => {
  await (await serve(box)).kill('SIGINT');
  await serve(box, '-j1');
  await box.out(`drover run --pool p --name n --detach --dashboard 'echo {}; ${gate()}' ::: hello`);
  const { api } = await startDashboard(box);
  const first = async () => (await api('runs/n/tasks/1')).history[0];
  const printed = async () => (await api(`runs/n/tasks/1/${(await until(first)).attemptId}`)).stdout.text;
  await until(printed);
  process.kill(box.processes().find(({ command }) => /^\S*node .*worker/.test(command)).pid, 'SIGKILL');
  await until(async () => (await first())?.verdict === 'lost');
  expect(await printed()).toBe('hello\n');
});

test('report --watch replaces the file whole until the run ends', async ({ box }) => {
  box.start(`drover run --name n '${gate()} # {}' ::: a`);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  const report = box.start('mkdir web; umask 022; drover report -o web/index.html --watch');
  expect(parseReport(await until(() => box.read('web/index.html'))).refreshMs).toBeGreaterThan(0);
  await box.out('ln web/index.html first');
  box.write('go');
  expect((await report.ended).status).toBe(0);
  expect(parseReport(box.read('first')).overview.status.state).toBe('running');
  expect(parseReport(box.read('web/index.html'))).toMatchObject({
    refreshMs: null,
    overview: { status: { state: 'done' } },
  });
  expect([await box.out('ls -A web'), statSync(box.path('web/index.html')).mode & 0o777]).toEqual([
    'index.html\n',
    0o644,
  ]);
});
