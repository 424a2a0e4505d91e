/** A Redis server, and a pool's place on it. */
export interface RedisAccess {
  /** It has no user or password in it, and may be shown. */
  url: string;
  /** `[user, password]` as JSON, in base64. */
  login: string;
  /** What its keys begin with. */
  prefix: string;
  /** The authorities that NODE_EXTRA_CA_CERTS named. */
  ca?: string;
}

/** The names that go with the keys of clients, and of workers that were started by hand. */
export const CLIENT_IDENTITY = 'client';
export const MANUAL_IDENTITY = 'guest';

/** What a pilot or a client needs in order to reach the coordinator. It holds a key, so it comes in an owner-only file. */
export interface Access {
  /** Tells apart the coordinators that have owned the pool. */
  epoch: number;
  name: string;
  key: string;
  addresses: string[];
  port: number;
  here?: { host: string; path: string };
  redis?: RedisAccess;
  orphanMs: number;
}

/** In the folder where an attached worker waits, the script that joins its stdio to that worker. */
export const RELAY_FILE = 'relay';

/** A worker leaves this file beside its access file when it can reach none of that coordinator's addresses. */
export function unreachableFile(accessFile: string, epoch: number): string {
  return `${accessFile}.unreachable.${epoch}`;
}

export const UNREACHABLE_HINT =
  'Give an address that compute nodes can reach with --advertise, or ports that the firewall leaves open with ' +
  '--port FIRST-LAST; check --bind and DROVER_BIND; use --connect attach; or run Drover itself inside a batch job.';
