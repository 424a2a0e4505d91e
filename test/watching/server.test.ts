// What the dashboard's server and the report give, and to whom.
import { readFileSync, statSync } from 'node:fs';
import { expect } from 'vitest';
import { gate, numbers, test, until } from '../support/box.ts';
import { serve } from '../support/pools.ts';
import { ask, startDashboard } from '../support/watching.ts';

const snapshotIn = (html) => JSON.parse(/id="snapshot">(.*?)<\/script>/s.exec(html)[1]);
const sum = (amounts) => amounts.reduce((total, amount) => total + amount, 0);

test('every route needs its own token, and a foreign Host or Origin is refused', async ({ box }) => {
  box.start(`drover run --name n '${gate()} # {}' ::: a`);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  const [{ origin, token }, other] = [await startDashboard(box), await startDashboard(box)];
  expect(other.origin).not.toBe(origin);
  const routes = [
    ...['', 'nothing', 'api/events', 'api/runs'].map((path) => ['GET', path]),
    ...['', '/timeline', '/tasks', '/tasks/1', '/tasks/1/1'].map((path) => ['GET', `api/runs/n${path}`]),
    ...['cancel', 'resume', 'rerun', 'drain/local-1'].map((path) => ['POST', `api/runs/n/${path}`]),
  ];
  for (const [method, path] of routes) {
    const statusOf = async (given, headers) => (await ask(`${origin}/${path}?token=${given}`, headers, method)).status;
    expect([
      path,
      await statusOf(''),
      await statusOf(other.token),
      await statusOf(token, { host: 'localhost.example' }),
      await statusOf(token, { origin: other.origin }),
      await statusOf(token, { origin: 'null' }),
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
  const { spread, failures, workers } = await api('runs/n');
  expect(sum(spread.bins.map(({ count }) => count))).toBe(1485);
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
  const output = await api(`runs/n/tasks/1/${(await api('runs/n/tasks/1')).history[0].ticket}`);
  expect(JSON.stringify(output).length).toBeLessThan(1e6);
  expect([output.stdout.text.slice(-5), output.stdout.omitted + output.stdout.text.length]).toEqual([
    '\0end\n',
    3 * 2 ** 20 + 4,
  ]);
});

test('a report of a live run has no key, and hides the secrets that tasks print', async ({ box }) => {
  box.env.API_TOKEN = 'hush-hush';
  const command = `echo $API_TOKEN $SALT $MODE redis://me:open-sesame@db; [ {} = 1 ] || ${gate()}`;
  box.start(`drover run --name n -j2 --env SALT=a1b2c3d4e5f6g7h8i9 --env MODE=verbose '${command}' ::: 1 2`);
  await box.untilStatus(({ tasks }) => tasks.done === 1);
  expect(await box.out('drover report')).toBe('n.html\n');
  const html = box.read('n.html');
  expect(Object.values(snapshotIn(html).outputs)[0].stdout.text).toBe(
    '[hidden] [hidden] verbose redis://me:[hidden]@db\n',
  );
  const keys = box.read('home/runs/n/client.access').match(/[\w+/=-]{24,}/g);
  expect(keys).not.toBeNull();
  for (const secret of ['hush-hush', 'a1b2c3d4', 'open-sesame', ...keys]) expect(html).not.toContain(secret);
});

test('no piece of a secret is left where a report has cut a text', async ({ box }) => {
  const [key, own] = ['/correct-horse-battery-9f8e7d6c5b4a', 'first line 1\nsecond line 2'];
  const cut = (at) => `printf %s $AWS_SECRET; printf %${2000 + at}s; printf "%${260 + at}s$AWS_SECRET" x >&2; false`;
  const tasks = [
    ...numbers(10).map((at) => ({ command: cut(4 * Number(at)) })),
    { command: 'echo "$MY_PASSWORD" >&2; false', env: { MY_PASSWORD: own } },
    { command: `: ${'x'.repeat(70)} redis://me:open-sesame-open-sesame@db; false` },
  ];
  box.write('tasks.jsonl', tasks.map((task) => JSON.stringify(task)).join('\n'));
  await box.sh(`export AWS_SECRET=${key}; drover run --name n --env AWS_SECRET --tasks tasks.jsonl; drover report`);
  expect(snapshotIn(box.read('n.html')).tasks).toHaveLength(12);
  expect(box.read('n.html')).not.toMatch(/correct-h|rse-batt|7d6c5b4a|second line|open-ses/);
  expect((await box.sh('drover report')).stderr).toContain('$AWS_SECRET is not set here');
});

test('a report is written through a link', async ({ box }) => {
  await box.out('drover run true ::: a; touch real; ln -s real link; drover report -o link; test -L link');
  expect(box.read('real')).toContain('id="snapshot"');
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

test('the overview catches up with a burst that a straggler follows', async ({ box }) => {
  box.write('f.mjs', 'export default (n) => (n == 1 ? new Promise(() => setInterval(() => {}, 1000)) : n);');
  box.start('drover run --name n -j2 --function f.mjs --range 1-9000 >/dev/null');
  const { api } = await startDashboard(box);
  await until(async () => (await api('runs/n')).workers?.[0]?.done === 8999);
  await until(async () => (await api('runs/n')).leftMs === null);
  expect((await api('runs/n')).status.tasks).toMatchObject({ done: 8999, running: 1 });
});

test('an attempt has its output while it runs on a restarted pool, and after it is lost', async ({ box }) => {
  await (await serve(box)).kill('SIGINT');
  await serve(box, '-j1');
  await box.out(`drover run --pool p --name n --detach --dashboard 'echo {}; ${gate()}' ::: hello`);
  const { api } = await startDashboard(box);
  const first = async () => (await api('runs/n/tasks/1')).history[0];
  const printed = async () => (await api(`runs/n/tasks/1/${(await until(first)).ticket}`)).stdout.text;
  await until(printed);
  process.kill(box.processes().find(({ command }) => /^\S*node .*worker/.test(command)).pid, 'SIGKILL');
  await until(async () => (await first())?.verdict === 'lost');
  expect(await printed()).toBe('hello\n');
});

test('report --watch replaces the file whole until the run ends', async ({ box }) => {
  box.start(`drover run --name n '${gate()} # {}' ::: a`);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  const report = box.start('mkdir web; umask 022; drover report -o web/index.html --watch');
  expect(snapshotIn(await until(() => box.read('web/index.html'))).refreshMs).toBeGreaterThan(0);
  await box.out('ln web/index.html first');
  box.write('go');
  expect((await report.ended).status).toBe(0);
  expect(snapshotIn(box.read('first')).overview.status.state).toBe('running');
  expect(snapshotIn(box.read('web/index.html'))).toMatchObject({
    refreshMs: null,
    overview: { status: { state: 'done' } },
  });
  expect([await box.out('ls -A web'), statSync(box.path('web/index.html')).mode & 0o777]).toEqual([
    'index.html\n',
    0o644,
  ]);
});
