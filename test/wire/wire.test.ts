import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import * as fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { dial } from '../../src/wire/dial.ts';
import { encodeFrame, FrameDecoder, HEARTBEAT_FRAME } from '../../src/wire/frames.ts';
import { listen } from '../../src/wire/tcp.ts';
import { TlsAcceptor } from '../../src/wire/tls.ts';

const KEY = Buffer.alloc(32, 1);

async function coordinator(options = {}) {
  const accepted = [];
  const acceptor = new TlsAcceptor({
    findKey: (name) => (name === 'pilot' ? KEY : undefined),
    onAuthenticated: (name, socket) => accepted.push(name) && socket.on('error', () => {}).pipe(socket),
    ...options,
  });
  const listener = await listen({ bind: '127.0.0.1', ...options }, (socket) => acceptor.accept(socket));
  onTestFinished(() => listener.close());
  const call = async (more) => {
    const socket = await dial({ ...listener, name: 'pilot', key: KEY.toString('hex'), ...more }, 60_000);
    onTestFinished(() => socket.destroy());
    return socket;
  };
  return { listener, accepted, call };
}

test('messages survive being cut anywhere', () => {
  const message = fc.record(
    { text: fc.string(), bytes: fc.uint8Array().map((bytes) => Buffer.from(bytes)) },
    { noNullPrototype: true },
  );
  fc.assert(
    fc.property(fc.array(message), fc.integer({ min: 1, max: 40 }), (messages, size) => {
      const stream = Buffer.concat(messages.flatMap((one) => [encodeFrame(one), HEARTBEAT_FRAME]));
      const decoder = new FrameDecoder();
      const received = [];
      for (let at = 0; at < stream.length; at += size) received.push(...decoder.push(stream.subarray(at, at + size)));
      expect(received).toEqual(messages);
    }),
  );
});

test('a frame over the limit is refused by its header', () => {
  expect(() => new FrameDecoder().push(Buffer.from('GET /'))).toThrow('over the limit');
});

test("only a pilot's own key gets in, and garbage disturbs nobody", async () => {
  const { listener, accepted, call } = await coordinator();
  for (const wrong of [{ key: '02'.repeat(32) }, { name: 'stranger' }]) {
    await expect(call(wrong)).rejects.toMatchObject({ detail: expect.stringContaining('the key was not accepted') });
  }
  const plain = connect(listener.port, '127.0.0.1').on('error', () => {});
  await new Promise((resolve) =>
    plain
      .end(encodeFrame({ kind: 'hello' }))
      .resume()
      .on('close', resolve),
  );
  const [echo] = await once((await call()).end('ping'), 'data');
  expect({ echo: String(echo), accepted }).toEqual({ echo: 'ping', accepted: ['pilot'] });
});

test('a dead first address is passed over; if all are dead, each is named', async () => {
  const { call, listener } = await coordinator();
  expect((await call({ addresses: ['127.0.0.2', '127.0.0.1'] })).remoteAddress).toBe('127.0.0.1');
  const { detail } = await call({ addresses: ['127.0.0.2', '127.0.0.3'] }).catch((error) => error);
  expect(detail).toMatch(new RegExp(`^127.0.0.2 port ${listener.port}: .*REFUSED.*\n127.0.0.3 port`));
});

test('a port that is taken is passed over within the range', async () => {
  const squatter = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => squatter.close());
  await once(squatter, 'listening');
  const { port } = squatter.address();
  expect((await coordinator({ ports: [port, port + 50] })).listener.port).toBeGreaterThan(port);
  await expect(coordinator({ ports: [port, port] })).rejects.toThrow('cannot listen');
});
