/**
 * The TCP link: TLS 1.3 with a pre-shared key, and no certificates. Each side proves that it has the key, and
 * no byte from a peer reaches Drover's own parsers before that.
 */
import { constants } from 'node:crypto';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { hostname, networkInterfaces } from 'node:os';
import { connect, createServer, type Server, type TLSSocket } from 'node:tls';
import { codeOf, DroverError, messageOf } from '../model/errors.ts';

const TLS_OPTIONS = { minVersion: 'TLSv1.3', ciphers: 'TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256' } as const;
const HANDSHAKE_TIMEOUT_MS = 10_000;
/** Past this many connections that have shown no key, the oldest is dropped. */
const MAX_STRANGERS = 512;

export interface ListenOptions {
  /** All addresses, if not given. */
  bind: string | undefined;
  advertise: string[] | undefined;
  ports: [first: number, last: number] | undefined;
  /** Tried first, for the sake of workers that cannot be told of another. */
  formerPort?: number;
  keyFor(name: string): Buffer | undefined;
  accept(name: string, socket: TLSSocket): void;
}

export interface Listener {
  addresses: string[];
  port: number;
  close(): void;
}

/** Neither the port nor its links keep the process alive. */
export async function listen(options: ListenOptions): Promise<Listener> {
  const names = new WeakMap<TLSSocket, string | undefined>();
  const strangers = new Map<string, Socket>();
  const peerOf = (socket: Socket): string => `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`;
  const server = createServer({
    ...TLS_OPTIONS,
    // A resumed session would skip the key, which may since have become void.
    secureOptions: constants.SSL_OP_NO_TICKET,
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
    noDelay: true,
    pskCallback(socket, name) {
      const key = options.keyFor(name);
      names.set(socket, key && name);
      return key ?? null;
    },
  });
  server.on('connection', (socket: Socket) => {
    const peer = peerOf(socket.unref());
    strangers.set(peer, socket);
    socket.on('close', () => strangers.get(peer) === socket && strangers.delete(peer));
    for (const [oldest, stranger] of strangers) {
      if (strangers.size <= MAX_STRANGERS) break;
      strangers.delete(oldest);
      stranger.destroy();
    }
  });
  server.on('tlsClientError', (_error, socket) => socket.destroy());
  server.on('secureConnection', (socket) => {
    strangers.delete(peerOf(socket));
    const name = names.get(socket);
    if (name === undefined) socket.destroy();
    else options.accept(name, socket.unref());
  });
  const { formerPort: former, ports: [first, last] = [0, Infinity] } = options;
  const again = former !== undefined && former >= first && former <= last;
  const port =
    (again && (await bindFirstFree(server, { ...options, ports: [former, former] }).catch(() => 0))) ||
    (await bindFirstFree(server, options));
  server.unref().on('error', () => {}); // A failed accept, as when descriptors run out, costs that connection alone.
  return {
    addresses: options.advertise ?? addressesOf(options.bind),
    port,
    close() {
      server.close();
      for (const socket of strangers.values()) socket.destroy();
    },
  };
}

async function bindFirstFree(server: Server, { bind, ports }: ListenOptions): Promise<number> {
  const [first, last] = ports ?? [0, 0];
  for (let port = first; ; port++) {
    try {
      await once(server.listen({ host: bind, port, backlog: 4096 }), 'listening');
      const address = server.address();
      return typeof address === 'object' && address ? address.port : port;
    } catch (error) {
      if (codeOf(error) === 'EADDRINUSE' && port < last) continue;
      throw new DroverError('LINK', `cannot listen for workers on ${bind ?? 'this host'}`, {
        detail: messageOf(error),
        hint: 'Check --bind (or DROVER_BIND) and --port, which also takes a range such as 7000-7100.',
      });
    }
  }
}

function addressesOf(bind: string | undefined): string[] {
  if (bind !== undefined && bind !== '0.0.0.0' && bind !== '::') return [bind];
  const usable = Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ family, scopeid }) => (family === 'IPv4' ? true : bind !== '0.0.0.0' && !scopeid));
  const outward = usable.filter(({ internal }) => !internal);
  return [hostname(), ...(outward.length > 0 ? outward : usable).map(({ address }) => address)];
}

export interface DialOptions {
  addresses: string[];
  port: number;
  name: string;
  key: Buffer;
  timeoutMs: number;
}

/** Tries all addresses at once and keeps the first that proves the key. The error has a line for each. */
export async function dial({ addresses, port, name, key, timeoutMs }: DialOptions): Promise<TLSSocket> {
  // With no authorities, no certificate can stand in for the key.
  const sockets = addresses.map((host) =>
    connect({ ...TLS_OPTIONS, host, port, ca: [], pskCallback: () => ({ psk: key, identity: name }) }),
  );
  const errors: string[] = [];
  const timer = setTimeout(() => {
    for (const socket of sockets) socket.destroy(new Error('no answer'));
  }, timeoutMs);
  let winner: TLSSocket | undefined;
  try {
    const handshakes = sockets.map(async (socket, index) => {
      socket.on('error', (error) => {
        const why = /^ERR_SSL|^EPROTO$/.test(codeOf(error) ?? '') ? 'the key was not accepted' : messageOf(error);
        errors[index] ??= `${addresses[index]} port ${port}: ${why}`;
      });
      await once(socket, 'secureConnect');
      return socket;
    });
    winner = await Promise.any(handshakes);
    return winner.setNoDelay();
  } catch {
    throw new DroverError('LINK', 'cannot reach the coordinator', { detail: errors.join('\n') });
  } finally {
    clearTimeout(timer);
    for (const socket of sockets) if (socket !== winner) socket.destroy();
  }
}
