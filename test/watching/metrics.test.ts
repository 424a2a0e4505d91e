import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { gate, ROOT, test, until } from '../support/box.ts';
import { serve } from '../support/pools.ts';
import { ask, awaitAddress } from '../support/watching.ts';

const samplesIn = (text) =>
  Object.fromEntries([...text.matchAll(/^drover_(\S+) (\S+)$/gm)].map(([, name, value]) => [name, Number(value)]));

/** One task is done in two steps, one has failed twice, one runs, and one waits. */
async function startRun(box) {
  const tasks = [
    { steps: ['echo 12345', 'printenv DROVER_METRICS_TOKEN; :'] },
    { command: 'false', retries: 1 },
    { id: 'slow', command: gate() },
    { command: 'true', after: ['slow'] },
  ];
  box.write('tasks.jsonl', tasks.map((task) => JSON.stringify(task)).join('\n'));
  const run = box.start('DROVER_METRICS_TOKEN=hush drover run -j2 --metrics 0 --deadline 2h --tasks tasks.jsonl');
  const url = await awaitAddress(run);
  await box.untilStatus(({ tasks: { done, failed, running } }) => done === 1 && failed === 1 && running === 1);
  return { run, url };
}

test('they count what has happened, pass promtool, and need the token', async ({ box }) => {
  box.needs('prometheus');
  const { run, url } = await startRun(box);
  expect([(await ask(url)).status, (await ask(url, { authorization: 'Bearer other' })).status]).toEqual([401, 401]);
  const { body } = await ask(url, { authorization: 'Bearer hush' });
  expect(await box.sh('promtool check metrics', body)).toMatchObject({ status: 0, stderr: '' });
  expect(samplesIn(body)).toMatchObject({
    runs: 1,
    ...Object.fromEntries(['done', 'failed', 'running', 'waiting'].map((state) => [`tasks{state="${state}"}`, 1])),
    'attempts_total{outcome="done"}': 1,
    'attempts_total{outcome="failed"}': 2,
    'steps_total{outcome="done"}': 2,
    task_duration_seconds_count: 3,
    'workers{state="busy"}': 1,
    'slots{state="busy"}': 1,
    'slots{state="idle"}': 1,
    'pilots{site="local",state="running"}': 1,
    'pilots_wanted{site="local"}': 1,
    'output_bytes_total{stream="stdout"}': 6,
    deadline_timestamp_seconds: expect.closeTo(Date.parse((await box.status()).deadline) / 1000, -1),
  });
  box.write('go');
  const { stdout, stderr } = await run.ended;
  expect([stdout, stderr.includes('hush')]).toEqual(['12345\n', false]);
});

test('they count paused runs and cancelled tasks', async ({ box }) => {
  const url = await awaitAddress(
    box.start(`DROVER_METRICS_TOKEN=hush drover run -j1 --metrics 0 '${gate()} # {}' ::: a b`),
  );
  await box.untilStatus(({ longestRunning }) => longestRunning.length === 1);
  await box.out('drover pause; drover cancel --task 1');
  const scrape = async () => samplesIn((await ask(url, { authorization: 'Bearer hush' })).body);
  expect(await scrape()).toMatchObject({ runs: 1, runs_paused: 1, 'tasks{state="cancelled"}': 1 });
  await until(async () => (await scrape())['attempts_total{outcome="cancelled"}'] === 1);
});

test("Prometheus scrapes them, and answers every query of Grafana's dashboard", async ({ box }) => {
  box.needs('prometheus');
  const { url } = await startRun(box);
  const job = {
    job_name: 'drover',
    scrape_interval: '1s',
    authorization: { credentials: 'hush' },
    static_configs: [{ targets: [new URL(url).host] }],
  };
  box.write('prometheus.yml', JSON.stringify({ scrape_configs: [job] }));
  const server = box.start(
    'exec prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:0',
  );
  const [, address] = await until(() => /Listening on" address=(\S+)\s.*ready to receive/s.exec(server.sofar().stderr));
  const query = async (text) =>
    JSON.parse((await ask(`http://${address}/api/v1/query?query=${encodeURIComponent(text)}`)).body).data.result;
  await until(async () => (await query('count_over_time(drover_runs[1m]) > 1')).length > 0);
  expect(await query('drover_attempts_total{outcome="failed"}')).toMatchObject([{ value: [expect.anything(), '2'] }]);
  const { panels } = JSON.parse(readFileSync(join(ROOT, 'grafana/drover.json'), 'utf8'));
  for (const { expr } of panels.flatMap(({ targets }) => targets)) {
    // Nothing ends while it is scraped, so the rates are 0.
    const filled = expr.replace(/\$job|\$instance/g, '.*').replaceAll('$__rate_interval', '5m');
    expect(await query(filled.replaceAll('> 0', '>= 0')), expr).not.toEqual([]);
  }
});

test("a pool's series are no more after more runs, and its token is printed", async ({ box }) => {
  const server = await serve(box, '--metrics 0');
  const [, url, token] = await until(() => /(http:\S+), with the bearer token (\w+)\n/.exec(server.sofar().stderr));
  const scrape = async () => samplesIn((await ask(url, { authorization: `Bearer ${token}` })).body);
  const before = await scrape();
  await box.out('drover run --pool p --range 1-30 true; drover run --pool p --range 1-12 true');
  const after = await scrape();
  expect(Object.keys(after)).toEqual(Object.keys(before));
  expect(after['attempts_total{outcome="done"}']).toBe(42);
});
