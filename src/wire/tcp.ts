/** Listens for links, on TCP or on a socket that only this host can reach. Neither keeps the process alive. */
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type Server, type Socket } from 'node:net';
import { hostname, networkInterfaces, tmpdir } from 'node:os';
import { join } from 'node:path';
import { DroverError, errorCode, errorMessage } from '../model/errors.ts';

export interface ListenOptions {
  /** Without an address, the listener binds all of them. */
  bind: string | undefined;
  advertise: string[] | undefined;
  ports: [first: number, last: number] | undefined;
  /** This port is tried first, for the sake of workers that cannot be told of another. */
  formerPort?: number;
}

export interface Listener {
  addresses: string[];
  port: number;
  close(): void;
}

function createLinkServer(accept: (socket: Socket) => void): Server {
  return createServer({ noDelay: true }, (socket) => accept(socket.on('error', () => {}).unref()));
}

function unrefServer(server: Server): () => void {
  server.unref().on('error', () => {}); // A failed accept, as when descriptors run out, costs that connection alone.
  return () => server.close();
}

export async function listen(options: ListenOptions, accept: (socket: Socket) => void): Promise<Listener> {
  const server = createLinkServer(accept);
  const { formerPort: former, ports: [first, last] = [0, Infinity] } = options;
  const triesFormer = former !== undefined && former >= first && former <= last;
  let port = triesFormer ? await bindFirstFree(server, { ...options, ports: [former, former] }).catch(() => 0) : 0;
  port ||= await bindFirstFree(server, options);
  return { addresses: options.advertise ?? listAddresses(options.bind), port, close: unrefServer(server) };
}

/** On Linux the socket has a name and no file, so nothing is left of it after a crash. */
export async function listenLocally(accept: (socket: Socket) => void): Promise<{ path: string; close: () => void }> {
  const name = `drover-${randomUUID().slice(0, 13)}`;
  const path = process.platform === 'linux' ? `\0${name}` : join(tmpdir(), name);
  const server = createLinkServer(accept);
  await once(server.listen(path), 'listening');
  return { path, close: unrefServer(server) };
}

async function bindFirstFree(server: Server, { bind, ports }: ListenOptions): Promise<number> {
  const [first, last] = ports ?? [0, 0];
  for (let port = first; ; port++) {
    try {
      await once(server.listen({ host: bind, port, backlog: 4096 }), 'listening');
      const address = server.address();
      return typeof address === 'object' && address ? address.port : port;
    } catch (error) {
      if (errorCode(error) === 'EADDRINUSE' && port < last) continue;
      throw new DroverError('LINK', `cannot listen for workers on ${bind ?? 'this host'}`, {
        detail: errorMessage(error),
        hint: 'Check --bind (or DROVER_BIND) and --port, which also takes a range such as 7000-7100.',
      });
    }
  }
}

function listAddresses(bind: string | undefined): string[] {
  if (bind !== undefined && bind !== '0.0.0.0' && bind !== '::') return [bind];
  const usable = Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ family, scopeid }) => (family === 'IPv4' ? true : bind !== '0.0.0.0' && !scopeid));
  const outward = usable.filter(({ internal }) => !internal);
  return [hostname(), ...(outward.length > 0 ? outward : usable).map(({ address }) => address)];
}
