/** What the dashboard and the metrics share: a port, and a token that every request must have. */
import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { getRequestListener } from '@hono/node-server';
import type { Context, Hono } from 'hono';
import { errorCode, errorMessage, usageError } from '../model/errors.ts';

export const LOOPBACK = '127.0.0.1';

export interface HttpListener {
  port: number;
  close(): void;
}

export const newToken = (): string => randomBytes(16).toString('hex');

const sha256 = (text: string): Buffer => createHash('sha256').update(text).digest();

/** The token comes as a bearer, or else in the query, which is all that a link or an event source can do. */
export function hasToken({ req }: Context, token: string): boolean {
  const given = /^bearer +(.*)$/i.exec(req.header('authorization') ?? '')?.[1] ?? req.query('token') ?? '';
  return timingSafeEqual(sha256(given), sha256(token));
}

/** Port 0 is any free one. The server does not keep the process alive. */
export async function listen(app: Hono, host: string, port: number): Promise<HttpListener> {
  const listener = getRequestListener(app.fetch, { overrideGlobalObjects: false });
  const timeouts = { headersTimeout: 10_000, requestTimeout: 30_000 };
  const server = createServer(timeouts, (request, response) => void listener(request, response));
  server.maxConnections = 256;
  server.on('connection', (socket) => socket.unref());
  try {
    await once(server.listen(port, host).unref(), 'listening');
  } catch (error) {
    const why = errorCode(error) === 'EADDRINUSE' ? 'it is in use' : errorMessage(error);
    throw usageError(`cannot listen on port ${port} of ${host}: ${why}`, 'Give another, or 0 for any free one.');
  }
  const address = server.address();
  return {
    port: typeof address === 'object' && address ? address.port : port,
    close: () => server.close().closeAllConnections(),
  };
}
