// This test stops a real pool from this process, so that it can cut the link at a chosen message.
import { expect, onTestFinished, vi } from 'vitest';
import { RemotePool } from '../../src/client/remote-pool.ts';
import { test } from '../support/box.ts';
import { serve } from '../support/pools.ts';

const requests = vi.hoisted(() => ({ toStop: 0, dials: 0 }));

vi.mock('../../src/wire/dial.ts', async (importOriginal) => {
  const { dial } = await importOriginal();
  return {
    async dial(...args) {
      if (++requests.dials === 2) throw new Error('the network is down for a moment');
      const stream = await dial(...args);
      const write = stream.write.bind(stream);
      stream.write = (bytes, ...rest) =>
        Buffer.from(bytes).includes('pool.stop') && ++requests.toStop === 1 ? stream.destroy() : write(bytes, ...rest);
      return stream;
    },
  };
});

test('a pool is asked again to stop if the link is cut before it has heard, and cannot be made again at once', async ({
  box,
}) => {
  const server = await serve(box);
  vi.stubEnv('DROVER_HOME', box.home);
  onTestFinished(() => void vi.unstubAllEnvs());
  await (await RemotePool.connect({ pool: 'p' })).stop();
  expect((await server.ended).status).toBe(0);
  expect(requests.toStop).toBe(2);
});
