// The real Redis, started by each test on a loopback port.
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { createServer as createTlsServer } from 'node:tls';
import { expect, onTestFinished } from 'vitest';
import { gate, lines, numbers, test, until } from '../support/box.ts';
import { hubWithRedis, joined, serve, startRedis, untilWorkers, workersOf } from '../support/pools.ts';
import { system } from '../support/systems.ts';

test('Redis sees ciphertext under keys that are prefixed and expire, and the password is shown nowhere', async ({
  box,
}) => {
  const { port, cli } = await startRedis(box, { args: () => ['--requirepass', 'sesame/1'] });
  const monitor = box.start(`REDISCLI_AUTH=sesame/1 exec ${cli} monitor`);
  await until(() => monitor.sofar().stdout);
  const run = `drover run --connect redis://:sesame%2F1@127.0.0.1:${port}`;
  expect(await box.sh(`${run} --name r 'echo {}-output' ::: plain-input`)).toMatchObject({
    stdout: 'plain-input-output\n',
    stderr: '',
  });
  const seen = (await monitor.kill('SIGKILL')).stdout;
  expect(seen).not.toMatch(/plain-input|-output/);
  const keysOf = (command) =>
    new Set([...seen.matchAll(new RegExp(`"${command}" "([^"]*)"`, 'gi'))].map(([, key]) => key));
  expect([...keysOf('rpush')]).toEqual([expect.stringMatching(/^drover:/), expect.stringMatching(/^drover:/)]);
  expect([keysOf('expire'), keysOf('ltrim')]).toEqual([keysOf('rpush'), keysOf('rpush')]);

  const shown = await box.sh(
    `${run} --on slurm --dry-run echo ::: a; drover status --json r; cat home/runs/r/pilots/*.{sh,log}; ${run}x echo ::: a; ${run.replace('connect', 'on')} echo ::: a; DROVER_REDIS_PASSWORD=sesame/1 ${run} 'env # {}' ::: a`,
  );
  const wrong = await box.sh(`drover run --connect redis://:sesame2@127.0.0.1:${port} echo ::: a`);
  expect(wrong).toMatchObject({ status: 3, stderr: expect.stringMatching(/cannot use Redis at .*\n.*WRONGPASS/) });
  expect(shown.stdout + shown.stderr + wrong.stderr).not.toContain('sesame');
  expect(
    await box.out(`DROVER_REDIS_PASSWORD=sesame/1 drover run --connect redis://127.0.0.1:${port} echo ::: a`),
  ).toBe('a\n');
});

test('rediss:// checks the certificate, against NODE_EXTRA_CA_CERTS too', async ({ box }) => {
  await box.out(
    'openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1',
  );
  const tls = (port) =>
    `--port 0 --tls-port ${port} --tls-cert-file cert --tls-key-file key --tls-auth-clients no`.split(' ');
  const line = `drover run --connect rediss://127.0.0.1:${(await startRedis(box, { args: tls })).port} echo ::: a`;
  expect(await box.sh(line)).toMatchObject({ status: 3, stderr: expect.stringContaining('certificate') });
  expect(await box.out(`NODE_EXTRA_CA_CERTS=$PWD/cert ${line}`)).toBe('a\n');
});

test('rediss:// names the server, for a proxy that stands before several', async ({ box }) => {
  const names = [];
  const proxy = createTlsServer({ SNICallback: (name, done) => done(new Error(String(names.push(name)))) });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  await box.sh(`drover run --connect rediss://localhost:${proxy.address().port} echo ::: a`);
  expect(names[0]).toBe('localhost');
});

test('after a failover, the run goes on with the new primary', async ({ box }) => {
  const [former, next] = [await startRedis(box), await startRedis(box)];
  let primary = former;
  const address = createServer((client) => {
    const server = connect(primary.port, '127.0.0.1').on('error', () => client.destroy());
    client
      .on('error', () => server.destroy())
      .pipe(server)
      .pipe(client);
  });
  await once(address.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void address.close());
  const task = `'touch began; ${gate()}; echo {}' ::: a`;
  const run = box.start(`drover run --connect redis://127.0.0.1:${address.address().port} ${task}`);
  await until(() => existsSync(box.path('began')));
  primary = next;
  await box.out(`${former.cli} replicaof 127.0.0.1 ${next.port}; touch go`);
  expect(await run.ended).toMatchObject({ status: 0, stdout: 'a\n' });
});

test('a Redis that stops for longer than the heartbeat timeout, and comes back empty, costs nothing', async ({
  box,
}) => {
  const redis = await startRedis(box);
  const server = await serve(box, `-j2 --connect ${redis.url} --heartbeat-timeout 2s`);
  await box.out('drover access --pool p --client > client');
  const run = box.start(`drover run -k --pool ./client --name r --range 1-6 'echo {} >> began; ${gate()}; echo {}'`);
  await until(() => box.lines('began').length === 2);
  await redis.stop();
  await until(() => server.sofar().stderr.includes('waiting for Redis'));
  await box.out('sleep 3; touch go');
  await redis.start();
  expect(lines((await run.ended).stdout)).toEqual(numbers(6));
  expect(box.lines('began')).toHaveLength(6);
  expect(await workersOf(box)).toMatchObject([{ id: 'local-1' }]);
});

test('every task runs once while Redis keeps killing its clients and flushing', async ({ box }) => {
  const { url, cli } = await startRedis(box);
  await serve(box, `-j2 --connect ${url}`);
  await box.out('drover access --pool p --client > client');
  const run = box.start(
    `drover run -k --pool ./client --range 1-300 'echo {} >> began; sleep 0.02; head -c 30000 /dev/zero >&2; echo {}' 2>/dev/null`,
  );
  await until(() => box.read('began'));
  box.start(`for _ in {1..200}; do ${cli} client kill type normal; ${cli} flushall; sleep 0.5; done`);
  expect(lines((await run.ended).stdout)).toEqual(numbers(300));
  expect(box.lines('began')).toHaveLength(300);
});

test('a task that outlasts the heartbeat timeout starts once', async ({ box }) => {
  const { url } = await startRedis(box);
  await box.out(`drover run --connect ${url} --heartbeat-timeout 2s 'echo >> began; sleep 6 # {}' ::: a`);
  expect(box.read('began')).toHaveLength(1);
});

test('a batch worker hangs up, so the coordinator does not go on calling it after the run', async ({ box }) => {
  system('pbs').use(box);
  const { url, cli } = await startRedis(box);
  await box.out(`drover run --on pbs --workers 1 --connect ${url} echo ::: a`);
  const unread = lines(await box.out(`${cli} keys 'drover:*' | xargs -r -n1 ${cli} llen`));
  expect(Math.max(0, ...unread.map(Number))).toBeLessThan(15);
});

test('coordinator, worker and client reach Redis, and not each other', async ({ box }) => {
  const { inside, redis } = await hubWithRedis(box, 3);
  expect((await box.sh(`${inside(2)} ip route get 10.99.1.2`)).stderr).toContain('unreachable');
  await serve(box, `--workers 0 --connect ${redis.url}`, inside(1));
  await box.out(`${inside(1)} drover access --pool p > key; ${inside(1)} drover access --pool p --client > client`);
  box.start(`exec ${inside(2)} drover worker --access key`);
  const body = "return pool.map(() => require('node:os').networkInterfaces().out[0].address, [1]);";
  expect(await joined(box, body, './client', inside(3))).toEqual(['10.99.2.2']);
});

test('HTCondor pilots serve two scripts in turn through Redis, and the second finds the caches warm', async ({
  box,
}) => {
  box.needs('htcondor');
  const { url } = await startRedis(box);
  const first = await serve(box, `--on htcondor --workers 2 --connect ${url}`);
  await box.out('drover access --pool p --client > client');
  const body = `return pool.map((x, { cache }) => { const had = cache.has(x); cache.set(x, 1); return had; }, [1, 2], { affinity: (x) => x });`;
  expect([await joined(box, body, './client'), await joined(box, body, './client')]).toEqual([
    [false, false],
    [true, true],
  ]);
  await untilWorkers(box, 2);
  await first.kill('SIGKILL');
  await serve(box);
  await until(async () => (await workersOf(box)).filter(({ state }) => state === 'idle').length === 2);
  await box.out('drover stop --pool ./client');
  await until(async () => (await system('htcondor').live(box)).length === 0);
});

test('a Redis that is full is named, and not blamed on the worker', async ({ box }) => {
  const { url, cli } = await startRedis(box);
  const run = box.start(`drover run --connect ${url} --heartbeat-timeout 2s 'echo >> began; ${gate()}; echo {}' ::: a`);
  await until(() => box.read('began'));
  await box.out(`${cli} config set maxmemory 1`);
  await until(() => run.sofar().stderr.includes('OOM'));
  await box.out(`${cli} config set maxmemory 0; touch go`);
  expect([(await run.ended).stdout, box.read('began')]).toEqual(['a\n', '\n']);
  expect(await box.sh(`drover run --connect ${url}/99 echo ::: a`)).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('DB index'),
  });
});
