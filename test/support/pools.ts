import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { basename } from 'node:path';
import { onTestFinished } from 'vitest';
import { until } from './box.ts';

/** Starts pool `p` in the foreground, and waits until it is ready. */
export async function serve(box, options = '', prefix = '') {
  const server = box.start(`exec ${prefix} drover serve --pool p ${options}`);
  let isOver = false;
  void server.ended.then(() => (isOver = true));
  await until(() => isOver || server.sofar().stderr.includes('is ready'));
  if (isOver) throw new Error(server.sofar().stderr);
  return server;
}

export const workersOf = async (box, target = '--pool p') =>
  JSON.parse(await box.out(`drover workers --json ${target}`));
export const untilWorkers = (box, count, target = '--pool p') =>
  until(async () => (await workersOf(box, target)).length === count);

/** Runs the body of a function with `pool` joined, in a script of its own, and gives what it returns. */
export async function joined(box, body, target = 'p', prefix = '') {
  const source = `import { connectPool, shell } from 'drover';
    const pool = await connectPool(${JSON.stringify(target)});
    console.log(JSON.stringify(await (async () => { ${body} })()));
    await pool.close();`;
  return JSON.parse(await box.out(box.program(source).replace('exec ', `exec ${prefix} `)));
}

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** A Redis of the test's own, which keeps nothing. `REDIS_SERVER` names another program, such as valkey-server. */
export async function startRedis(box, { args = () => [], prefix = [], bind = ['127.0.0.1'] } = {}) {
  box.needs('redis');
  const port = await freePort();
  let child;
  const start = async () => {
    const argv = [
      ...prefix,
      process.env.REDIS_SERVER ?? 'redis-server',
      '--bind',
      ...bind,
      '--port',
      String(port),
      '--save',
      '',
      ...args(port),
    ];
    let log = '';
    child = spawn(argv[0], argv.slice(1), { cwd: box.folder });
    child.stdout.on('data', (chunk) => (log += chunk));
    await until(() => /ready to accept/i.test(log));
  };
  const stop = () => child.kill('SIGKILL') && once(child, 'exit');
  await start();
  onTestFinished(() => void child.kill('SIGKILL'));
  return { port, url: `redis://${bind[0]}:${port}`, cli: `redis-cli -p ${port}`, start, stop };
}

/**
 * Network namespaces from 1 up, each with a link to namespace 0, which has a Redis and forwards nothing. Party N is at
 * 10.99.N.2. `inside` gives the words that run a command there.
 */
export async function hubWithRedis(box, count) {
  box.needs('namespaces');
  const parties = Array.from({ length: count }, (_, index) => index + 1);
  const name = (party) => `${basename(box.folder)}-${party}`;
  const inside = (party) => `nsenter --net=/run/netns/${name(party)}`;
  onTestFinished(() => [0, ...parties].forEach((party) => spawnSync('ip', ['netns', 'del', name(party)])));
  await box.out(
    `set -e; ip netns add ${name(0)}; ${inside(0)} sh -c 'ip link set lo up; ip address add 10.99.0.1/32 dev lo'`,
  );
  for (const party of parties) {
    await box.out(`set -e; ip netns add ${name(party)}; ip link add out netns ${name(party)} type veth peer in${party} netns ${name(0)}
      ${inside(0)} sh -c 'ip address add 10.99.${party}.1/24 dev in${party}; ip link set in${party} up'
      ${inside(party)} sh -c 'ip address add 10.99.${party}.2/24 dev out; ip link set out up; ip route add 10.99.0.1 via 10.99.${party}.1'`);
  }
  const options = { prefix: inside(0).split(' '), bind: ['10.99.0.1'], args: () => ['--protected-mode', 'no'] };
  return { inside, redis: await startRedis(box, options) };
}
