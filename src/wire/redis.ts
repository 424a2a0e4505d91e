/**
 * Redis can carry links. Each party waits on a list of its own, and pushes packets to the other's. Redis keeps no
 * state: a list lasts until it is read, is cut at a fixed length, and expires if nobody pushes to it.
 */

import { randomBytes } from 'node:crypto';
import { isIP } from 'node:net';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { rootCertificates } from 'node:tls';
import { Redis } from 'ioredis';
import type { RedisAccess } from '../model/access.ts';
import { DroverError, errorMessage } from '../model/errors.ts';
import { getOrInsert } from '../model/maps.ts';
import { withTimeout } from '../model/timers.ts';
import { SECOND_MS } from '../model/units.ts';
import { buildReset, Channel, ID_BYTES, opensChannel, type Packet, parsePacket } from './channel.ts';

const COORDINATOR = 'coordinator';
const MAX_LIST_LENGTH = 2048;
const LIST_SECONDS = 60;
const WAIT_SECONDS = 2;
const SILENCE_MS = 10 * SECOND_MS;

const HINTS: [sign: RegExp, hint: string][] = [
  [/NOAUTH/, 'Give the password in DROVER_REDIS_PASSWORD, or in the URL.'],
  [/WRONGPASS|AUTH/, 'Check the user and the password.'],
  [/NOPERM|unknown command/, 'It needs Redis 7 or Valkey, and the keys drover:*.'],
  [/certificate/, 'NODE_EXTRA_CA_CERTS can name the authority of its certificate.'],
  [/ECONN|ETIMEDOUT|ENOTFOUND|EAI_|closed/, 'Check the host and the port, and whether it is redis:// or rediss://.'],
];

interface EndpointOptions {
  access: RedisAccess;
  ownList: string;
  /** After this long without Redis, every channel is given up. */
  patienceMs: number;
  onPacket(packet: Packet): void;
  /** Takes Redis's error when it has been down for some seconds, and undefined when it is back. */
  notify?: (error: string | undefined) => void;
}

class Endpoint {
  readonly channels = new Map<string, Channel>();
  readonly #options: EndpointOptions;
  /** A connection that waits on a list can do nothing else. */
  readonly #reader: Redis;
  readonly #writer: Redis;
  #outgoing = new Map<string, Buffer[]>();
  #flushed: Promise<unknown> = Promise.resolve();
  #lastError = '';
  /** The last push was refused, as by a server that is full or read-only. */
  #isRefused = false;
  #closed = false;

  static async open(options: EndpointOptions): Promise<Endpoint> {
    const endpoint = new Endpoint(options);
    try {
      await Promise.all([endpoint.#reader.connect(), endpoint.#writer.connect()]);
      // The client goes on with database 0 if it may not have another.
      const database = Number(new URL(options.access.url).pathname.slice(1));
      if (database > 0) await endpoint.#writer.select(database);
      // This finds a missing password, a user who may not write, and a server that is too old.
      await endpoint.#push(new Map([[options.ownList, [Buffer.alloc(0)]]]));
      endpoint.#deliver(await endpoint.#take());
    } catch (error) {
      await endpoint.close();
      const detail = endpoint.#lastError || errorMessage(error);
      const hint = HINTS.find(([sign]) => sign.test(detail))?.[1];
      throw new DroverError('LINK', `cannot use Redis at ${options.access.url}`, { detail, hint });
    }
    void endpoint.#listen();
    return endpoint;
  }

  private constructor(options: EndpointOptions) {
    this.#options = options;
    this.#reader = this.#connect();
    this.#writer = this.#connect().on('ready', () => {
      for (const channel of this.channels.values()) channel.resend();
    });
  }

  /** Redis cannot be reached at the moment. */
  readonly isDown = (): boolean =>
    this.#isRefused || this.#reader.status !== 'ready' || this.#writer.status !== 'ready';

  readonly close = async (): Promise<void> => {
    if (this.#closed) return;
    for (const channel of this.channels.values()) channel.destroy();
    this.#closed = true;
    this.#flush();
    await withTimeout(this.#flushed, SECOND_MS);
    for (const client of [this.#reader, this.#writer]) client.disconnect();
  };

  openChannel(id: string, to: string): Channel {
    const channel = new Channel(id, (packet) => this.send(to, packet));
    channel.on('close', () => this.channels.delete(id));
    this.channels.set(id, channel);
    return channel;
  }

  send(to: string, packet: Buffer): void {
    if (this.#outgoing.size === 0) process.nextTick(() => this.#flush());
    getOrInsert(this.#outgoing, to, () => []).push(packet);
  }

  #connect(): Redis {
    const { url, login, ca } = this.#options.access;
    const { protocol, hostname, port, pathname } = new URL(url);
    const [username, password]: string[] = JSON.parse(Buffer.from(login, 'base64').toString());
    const host = hostname.replace(/^\[|\]$/g, '');
    // Node names the server only if told to, and a proxy before several servers chooses by that name.
    const servername = isIP(host) ? undefined : host;
    let readyAtMs = Infinity;
    const client = new Redis({
      host,
      port: Number(port || 6379),
      db: Number(pathname.slice(1)),
      username: username || undefined,
      password: password || undefined,
      tls: protocol === 'rediss:' ? { servername, ca: ca && [...rootCertificates, ca] } : undefined,
      protocol: 2,
      lazyConnect: true,
      enableReadyCheck: false,
      disableClientInfo: true,
      socketTimeout: SILENCE_MS,
      retryStrategy: (tries) => Math.min(500, 25 * tries),
      // After a failover, a connection stays with what is now a replica, while the address leads to the new primary.
      reconnectOnError: ({ message }) =>
        message.startsWith('READONLY') && performance.now() > readyAtMs + WAIT_SECONDS * SECOND_MS,
      // What is lost is sent again by its channel.
      enableOfflineQueue: false,
      autoResendUnfulfilledCommands: false,
      maxRetriesPerRequest: 0,
    });
    client.on('error', (error) => {
      this.#lastError = errorMessage(error);
    });
    return client.on('ready', () => {
      readyAtMs = performance.now();
      client.stream.unref();
    });
  }

  #flush(): void {
    const outgoing = this.#outgoing;
    this.#outgoing = new Map();
    if (outgoing.size === 0 || this.#writer.status !== 'ready') return;
    this.#flushed = this.#push(outgoing).catch((error: unknown) => {
      this.#lastError = errorMessage(error);
    });
  }

  /** The pushes are one transaction, so that no list is ever without its expiry. */
  async #push(outgoing: Map<string, Buffer[]>): Promise<void> {
    const transaction = this.#writer.multi();
    for (const [to, packets] of outgoing) {
      const key = `${this.#options.access.prefix}:${to}`;
      transaction
        .rpush(key, ...packets)
        .ltrim(key, 0, MAX_LIST_LENGTH - 1)
        .expire(key, LIST_SECONDS);
    }
    try {
      const error = (await transaction.exec())?.find(([failure]) => failure)?.[0];
      if (error) throw error;
      this.#isRefused = false;
    } catch (error) {
      this.#isRefused = true;
      throw Reflect.get(Object(error), 'previousErrors')?.[0] ?? error;
    }
  }

  async #take(): Promise<unknown[]> {
    const { access, ownList } = this.#options;
    const key = `${access.prefix}:${ownList}`;
    const reply = await this.#reader.callBuffer('BLMPOP', WAIT_SECONDS, 1, key, 'LEFT', 'COUNT', 256);
    return Array.isArray(reply) ? reply[1] : [];
  }

  #deliver(items: unknown[]): void {
    for (const item of items) {
      const packet = Buffer.isBuffer(item) ? parsePacket(item) : undefined;
      if (packet && !this.#closed) this.#options.onPacket(packet);
    }
  }

  async #listen(): Promise<void> {
    const { patienceMs, notify } = this.#options;
    let downSinceMs: number | undefined;
    let hasNotified = false;
    while (!this.#closed) {
      const items = await this.#take().catch(() => undefined);
      if (items) this.#deliver(items);
      if (items && !this.#isRefused) {
        if (hasNotified) notify?.(undefined);
        [downSinceMs, hasNotified] = [undefined, false];
        continue;
      }
      downSinceMs ??= performance.now();
      const downMs = performance.now() - downSinceMs;
      if (!hasNotified && downMs > WAIT_SECONDS * SECOND_MS) notify?.(this.#lastError);
      hasNotified = downMs > WAIT_SECONDS * SECOND_MS;
      if (downMs > patienceMs) for (const channel of this.channels.values()) channel.destroy();
      await sleep(25, undefined, { ref: false });
    }
  }
}

export async function listenOnRedis(
  options: Pick<EndpointOptions, 'access' | 'patienceMs' | 'notify'>,
  accept: (stream: Duplex) => void,
): Promise<Pick<Endpoint, 'isDown' | 'close'>> {
  let endpoint: Endpoint | undefined;
  const onPacket = (packet: Packet): void => {
    if (!endpoint) return;
    const known = endpoint.channels.get(packet.id);
    const channel = known ?? (opensChannel(packet) ? endpoint.openChannel(packet.id, packet.id) : undefined);
    if (channel && !known) accept(channel);
    channel?.receive(packet);
    const reset = channel ? undefined : buildReset(packet);
    if (reset) endpoint.send(packet.id, reset);
  };
  endpoint = await Endpoint.open({ ...options, ownList: COORDINATOR, onPacket });
  return endpoint;
}

/** The connections to Redis end with the stream. */
export async function dialThroughRedis(
  access: RedisAccess,
  patienceMs: number,
): Promise<{ stream: Duplex; isDown: () => boolean }> {
  const id = randomBytes(ID_BYTES).toString('hex');
  let stream: Channel | undefined;
  const onPacket = (packet: Packet): void => stream?.receive(packet);
  const endpoint = await Endpoint.open({ access, patienceMs, ownList: id, onPacket });
  stream = endpoint.openChannel(id, COORDINATOR).on('close', () => void endpoint.close());
  return { stream, isDown: endpoint.isDown };
}
