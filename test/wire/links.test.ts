// What holds on every kind of link.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { hostname } from 'node:os';
import { buffer } from 'node:stream/consumers';
import * as fc from 'fast-check';
import { describe, expect, onTestFinished } from 'vitest';
import { Channel, parsePacket } from '../../src/wire/channel.ts';
import { dial } from '../../src/wire/dial.ts';
import { Link } from '../../src/wire/link.ts';
import { listenOnRedis } from '../../src/wire/redis.ts';
import { listen, listenLocally } from '../../src/wire/tcp.ts';
import { TlsAcceptor } from '../../src/wire/tls.ts';
import { test } from '../support/box.ts';
import { startRedis } from '../support/pools.ts';

const KEY = Buffer.alloc(32, 1);

const CARRIERS = {
  tcp: (_box, accept) => listen({ bind: '127.0.0.1' }, accept),
  async here(_box, accept) {
    const { path, close } = await listenLocally(accept);
    return { here: { host: hostname(), path }, close };
  },
  async redis(box, accept) {
    const redis = { url: (await startRedis(box)).url, login: btoa('[]'), prefix: 'drover:test' };
    return { redis, close: (await listenOnRedis({ access: redis, patienceMs: 60_000 }, accept)).close };
  },
};

describe.for(Object.keys(CARRIERS))('%s', (kind) => {
  async function open(box, accept) {
    const acceptor = new TlsAcceptor({
      findKey: (name) => (name === 'pilot' ? KEY : undefined),
      onAuthenticated: (_name, socket) => accept(socket.on('error', () => {})),
    });
    const { close, ...routes } = await CARRIERS[kind](box, (stream) => acceptor.accept(stream));
    onTestFinished(close);
    return async (more) => {
      const socket = await dial(
        { addresses: [], orphanMs: 60_000, ...routes, name: 'pilot', key: KEY.toString('hex'), ...more },
        60_000,
      );
      onTestFinished(() => socket.destroy());
      return socket;
    };
  }

  test('megabytes arrive whole and in order, both ways, on several links at once', async ({ box }) => {
    const call = await open(box, (socket) => socket.pipe(socket));
    const echo = async (bytes) => {
      const socket = await call();
      const pieces = [];
      let length = 0;
      socket.write(bytes);
      for await (const piece of socket) if (pieces.push(piece) && (length += piece.length) >= bytes.length) break;
      return Buffer.concat(pieces).equals(bytes);
    };
    expect(await Promise.all([1, 5e6, 9e6].map((size) => echo(randomBytes(size))))).toEqual([true, true, true]);
  });

  test('only the right key gets in', async ({ box }) => {
    const accepted = [];
    const call = await open(box, (socket) => accepted.push(socket));
    for (const wrong of [{ key: '02'.repeat(32) }, { name: 'stranger' }]) {
      await expect(call(wrong)).rejects.toMatchObject({ detail: expect.stringContaining('the key was not accepted') });
    }
    expect(accepted).toEqual([]);
  });

  test('last words arrive, and then the end', async ({ box }) => {
    const call = await open(box, (socket) => socket.end('bye'));
    expect(String(await buffer(await call()))).toBe('bye');
  });

  test('the far side sees a link that is destroyed', async ({ box }) => {
    let closed = Promise.resolve([]);
    const call = await open(box, (socket) => {
      closed = new Promise((resolve) => new Link(socket, { message() {}, closed: (...why) => resolve(why) }).send({}));
    });
    const socket = await call();
    await once(socket, 'data');
    socket.destroy();
    expect((await closed)[1]).toBe(false);
  });

  test('a link whose other side stops beating is closed as silent', async ({ box }) => {
    const socket = await (await open(box, (far) => far.resume()))();
    const closed = await new Promise((resolve) =>
      new Link(socket, { message() {}, closed: (...why) => resolve(why) }).startHeartbeats(50, true),
    );
    expect(closed).toEqual(['no heartbeat for 50ms', true]);
  });
});

test('a channel gives the same bytes whichever packets are lost or repeated', () =>
  fc.assert(
    fc.asyncProperty(fc.array(fc.constantFrom(0, 1, 1, 1, 2), { maxLength: 12 }), async (copies) => {
      const carry = (to) => (bytes) => {
        for (let left = copies.pop() ?? 1; left > 0; left--) setImmediate(() => to().receive(parsePacket(bytes)));
      };
      const near = new Channel(
        '00'.repeat(8),
        carry(() => far),
      );
      const far = new Channel(
        '00'.repeat(8),
        carry(() => near),
      );
      const sent = randomBytes(1_500_000);
      const received = buffer(far);
      near.write(sent.subarray(0, 9));
      near.write(sent.subarray(9));
      let length = 0;
      far.on('data', (piece) => (length += piece.length) >= sent.length && near.destroy());
      expect((await received).equals(sent)).toBe(true);
    }),
    { numRuns: 12 },
  ));
