/** Reaches a coordinator by whatever routes an access file gives. */
import { connect } from 'node:net';
import { hostname } from 'node:os';
import type { Duplex } from 'node:stream';
import type { Access } from '../model/access.ts';
import { DroverError } from '../model/errors.ts';
import { setOutageCheck } from './link.ts';
import { connectFirst, type Route } from './tls.ts';

/** All addresses are tried at once. The error has a line for each. */
export async function dial(
  { name, key, addresses, port, here, redis, orphanMs }: Access,
  timeoutMs: number,
): Promise<Duplex> {
  const errors: string[] = [];
  const attempt = async (routes: Route[]): Promise<Duplex | undefined> => {
    const socket = routes.length > 0 ? await connectFirst(routes, name, Buffer.from(key, 'hex'), timeoutMs) : undefined;
    if (typeof socket !== 'string') return socket;
    errors.push(socket);
    return undefined;
  };
  const direct =
    (await attempt(here?.host === hostname() ? [{ label: 'this host', stream: connect(here.path) }] : [])) ??
    (await attempt(
      addresses.map((host) => ({ label: `${host} port ${port}`, stream: connect({ host, port, noDelay: true }) })),
    ));
  if (direct) return direct;
  if (redis) {
    const { stream, isDown } = await (await import('./redis.ts')).dialThroughRedis(redis, orphanMs);
    const socket = await attempt([{ label: `the coordinator, through ${redis.url}`, stream }]);
    if (socket) setOutageCheck(socket, isDown);
    if (socket) return socket;
    stream.destroy();
  }
  throw new DroverError('LINK', 'cannot reach the coordinator', {
    detail: errors.join('\n') || `it can be reached only on ${here?.host}`,
  });
}
