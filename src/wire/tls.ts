/**
 * Links use TLS 1.3 with a pre-shared key and no certificates, over any stream. Each side proves that it has the key,
 * and no byte from a peer reaches Drover's own parsers before that.
 */
import { constants } from 'node:crypto';
import { once } from 'node:events';
import type { Duplex } from 'node:stream';
import { connect, createServer, type TLSSocket } from 'node:tls';
import { errorCode, errorMessage } from '../model/errors.ts';

const TLS_OPTIONS = { minVersion: 'TLSv1.3', ciphers: 'TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256' } as const;
const HANDSHAKE_TIMEOUT_MS = 10_000;
/** Past this many connections that have shown no key, the oldest is dropped. */
const MAX_UNAUTHENTICATED = 512;

export interface TlsAcceptorOptions {
  findKey(name: string): Buffer | undefined;
  onAuthenticated(name: string, socket: TLSSocket): void;
}

export class TlsAcceptor {
  readonly #options: TlsAcceptorOptions;
  readonly #unauthenticated = new Set<Duplex>();

  constructor(options: TlsAcceptorOptions) {
    this.#options = options;
  }

  accept(stream: Duplex): void {
    stream.on('error', () => {}).on('close', () => this.#unauthenticated.delete(stream));
    this.#unauthenticated.add(stream);
    for (const oldest of this.#unauthenticated) {
      if (this.#unauthenticated.size <= MAX_UNAUTHENTICATED) break;
      this.#unauthenticated.delete(oldest);
      oldest.destroy();
    }
    let name: string | undefined;
    // Each stream gets a server, since a shared one does not say which stream a TLS socket is on.
    const server = createServer({
      ...TLS_OPTIONS,
      // A resumed session would skip the key, which may since have become void.
      secureOptions: constants.SSL_OP_NO_TICKET,
      handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
      ca: [],
      pskCallback: (_socket, claimed) => {
        const key = this.#options.findKey(claimed);
        name = key && claimed;
        return key ?? null;
      },
    });
    server.on('tlsClientError', (_error, socket) => socket.destroy());
    server.on('secureConnection', (socket) => {
      this.#unauthenticated.delete(stream);
      if (name === undefined) socket.destroy();
      else this.#options.onAuthenticated(name, socket.unref());
    });
    server.emit('connection', stream);
  }

  close(): void {
    for (const stream of this.#unauthenticated) stream.destroy();
  }
}

export interface Route {
  /** An error names the route by its label. */
  label: string;
  stream: Duplex;
}

/** Keeps the first route on which the key is proved. If there is none, this gives a line of error text for each. */
export async function connectFirst(
  routes: Route[],
  name: string,
  key: Buffer,
  timeoutMs: number,
): Promise<TLSSocket | string> {
  // With no authorities, no certificate can stand in for the key.
  const sockets = routes.map(({ stream }) =>
    connect({ ...TLS_OPTIONS, socket: stream, ca: [], pskCallback: () => ({ psk: key, identity: name }) }),
  );
  const errors: string[] = [];
  const timer = setTimeout(() => {
    for (const socket of sockets) socket.destroy(new Error('no answer'));
  }, timeoutMs);
  let winner: TLSSocket | undefined;
  try {
    const handshakes = sockets.map(async (socket, index) => {
      socket.on('error', (error) => {
        const isWrongKey = /^ERR_SSL|^EPROTO$/.test(errorCode(error) ?? '');
        errors[index] ??= `${routes[index]?.label}: ${isWrongKey ? 'the key was not accepted' : errorMessage(error)}`;
      });
      await once(socket, 'secureConnect');
      return socket;
    });
    winner = await Promise.any(handshakes);
    return winner;
  } catch {
    return errors.join('\n');
  } finally {
    clearTimeout(timer);
    for (const socket of sockets) if (socket !== winner) socket.destroy();
  }
}
