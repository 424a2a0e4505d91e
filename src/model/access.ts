export interface RedisAccess {
  /** The URL has no user or password in it, and may be shown. */
  url: string;
  /** The login is `[user, password]` as JSON, in base64. */
  login: string;
  /** The pool's keys on the server begin with this prefix. */
  prefix: string;
  /** These are the certificates that NODE_EXTRA_CA_CERTS named. */
  ca?: string;
}

/** These names go with the key of clients, and with the key of workers that are started by hand. */
export const CLIENT_IDENTITY = 'client';
export const MANUAL_IDENTITY = 'guest';

/** A pilot or a client needs this to reach the coordinator. It holds a key, so only its owner may read its file. */
export interface Access {
  /** The epoch tells apart the coordinators that have owned the pool. */
  epoch: number;
  name: string;
  key: string;
  addresses: string[];
  port: number;
  here?: { host: string; path: string };
  redis?: RedisAccess;
  orphanMs: number;
}

/** This script, in the folder where an attached worker waits, joins its own stdio to that worker. */
export const RELAY_FILE = 'relay';

/** A worker leaves this file beside its access file when it can reach none of that coordinator's addresses. */
export function unreachableFile(accessFile: string, epoch: number): string {
  return `${accessFile}.unreachable.${epoch}`;
}

export const UNREACHABLE_HINT =
  'Give an address that compute nodes can reach with --advertise, or ports that the firewall leaves open with ' +
  '--port FIRST-LAST; check --bind and DROVER_BIND; use --connect attach; or run Drover itself inside a batch job.';
