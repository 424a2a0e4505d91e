// Starts two worker processes and, unless BENCH_REDIS_PORT names one, its own Redis on a Unix socket.
import { fork, spawn } from 'node:child_process';
import { once } from 'node:events';
import { resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { Queue, QueueEvents, Worker } from 'bullmq';
import { measure } from './common.mjs';

const BULK = 1000;
const port = Number(process.env.BENCH_REDIS_PORT);
const connection = port ? { host: '127.0.0.1', port } : { path: resolve('redis.sock') };

if (process.send) {
  await new Worker('bench', (job) => job.data.x, { connection, concurrency: 100 }).waitUntilReady();
  process.on('disconnect', () => process.exit()).send('ready');
} else {
  if (!port) {
    const redis = spawn('redis-server', ['--port', '0', '--unixsocket', connection.path, '--save', '']);
    process.on('exit', () => redis.kill());
    for await (const line of createInterface(redis.stdout)) if (/ready to accept/i.test(line)) break;
  }
  const workers = [1, 2].map(() => fork(process.argv[1]));
  const queue = new Queue('bench', { connection, streams: { events: { maxLen: 1e6 } } });
  const events = new QueueEvents('bench', { connection, lastEventId: '0' });
  await Promise.all([events.waitUntilReady(), ...workers.map((worker) => once(worker, 'message'))]);

  async function many(inputs) {
    const results = [];
    let left = inputs.length;
    const finished = new Promise((done) => {
      events.on('completed', ({ jobId, returnvalue }) => {
        results[Number(jobId) - 1] = returnvalue;
        if (--left === 0) done();
      });
    });
    for (let from = 0; from < inputs.length; from += BULK) {
      await queue.addBulk(inputs.slice(from, from + BULK).map((x) => ({ name: 'call', data: { x } })));
    }
    await finished;
    return results;
  }
  await measure({ many, single: async (x) => (await queue.add('call', { x })).waitUntilFinished(events) });
  await Promise.all([queue.close(), events.close()]);
  for (const worker of workers) worker.disconnect();
  await Promise.all(workers.map((worker) => once(worker, 'exit')));
  process.exit();
}
