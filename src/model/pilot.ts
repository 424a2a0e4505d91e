import type { LinkKind, SiteCapabilities } from './site.ts';

export type PilotState =
  /** Recorded, and its submission under way. */
  | 'submitting'
  /** Its submission had no clear answer, so only a listing can tell whether it exists. */
  | 'unconfirmed'
  | 'queued'
  /** The site runs it, but its worker has not connected. */
  | 'starting'
  | 'running'
  /** Left by an earlier coordinator with other options. It finishes what it holds. */
  | 'draining'
  /** Told to stop, or about to be cancelled. */
  | 'ending'
  | 'ended';

/** How a pilot that was asked for with some tasks in mind differs from its site's usual one. */
export interface PilotSize extends Partial<Grant> {
  slots?: number;
  /** Each slot becomes this many, for tasks that need a part of a CPU. */
  split?: number;
  /** What one of those tasks needs. */
  each: Grant;
}

/** One submission. More pilots than one go as a job array. */
export interface PilotOrder extends Pick<PilotRecord, 'host' | 'size' | 'seat'> {
  pilots: string[];
  /** Nodes that have been set aside. */
  avoid: string[];
}

export interface PilotRecord {
  id: string;
  site: string;
  /** The type that its site had when it was submitted. A site of that name may have another today. */
  siteType: string;
  /** The SSH host that it runs on, or that it was submitted through. */
  host: string | null;
  link: LinkKind;
  nodes: number;
  size: PilotSize | null;
  /** Which of the workers on its machine it is, from 0, where the site itself puts several on one. */
  seat: number;
  state: PilotState;
  /** The site's own id for it. */
  job: string | null;
  /** Why it waits, or why it ended. */
  reason: string | null;
  walltimeMs: number | null;
  submittedAtMs: number;
  startedAtMs: number | null;
  /** Null for one that ended while no coordinator was watching. */
  endedAtMs: number | null;
}

/** A pilot that an earlier coordinator left, with the capabilities of the site type in its record. */
export interface StoredPilot {
  record: PilotRecord;
  capabilities: SiteCapabilities;
}

/** What a worker's site lets it use. */
export interface Grant {
  cpus: number;
  memoryBytes: number;
  gpus: number;
}

export interface WorkerRecord extends Grant {
  id: string;
  pilot: string;
  host: string;
  pid: number;
  slots: number;
  /** What the CPUs of its running tasks may add up to. Null if its slots alone decide. */
  cpuLimit: number | null;
  joinedAtMs: number;
}

export type PilotRef = Pick<PilotRecord, 'id' | 'job' | 'link' | 'nodes' | 'size'>;

/** The pilots of a job array are `slurm-5_1`, `slurm-5_2` and so on. They share a script and a job name. */
export function arrayPlaceOf(pilot: string): { submission: string; index: number | null } {
  const [, submission = pilot, index] = /^(.*-\d+)_(\d+)$/.exec(pilot) ?? [];
  return { submission, index: index === undefined ? null : Number(index) };
}

export type Submission =
  /** A job for each pilot, in order. */
  | { kind: 'accepted'; jobs: string[] }
  | {
      /** `invalid` can never succeed, `limit` is the user's quota of jobs, and `unclear` may have gone through. */
      kind: 'refused' | 'invalid' | 'limit' | 'unclear';
      words: string;
    };

export type PilotStatus = { id: string; job: string | null } & (
  | { kind: 'queued'; reason: string }
  /** If `isRough`, less time may be left than it says. */
  | { kind: 'running'; leftMs: number | null; isRough?: true }
  /** Held, unable ever to run, or running but unable to reach the coordinator. */
  | { kind: 'hopeless'; reason: string; words: string; hint: string }
  /** `expected` if the site ended it on purpose: walltime, pre-emption or cancellation. */
  | { kind: 'ended'; reason: string; words: string; expected: boolean }
  | { kind: 'unlisted'; words: string }
);

/** A failed query means unknown, never gone. */
export type PilotListing = { ok: true; pilots: PilotStatus[] } | { ok: false; words: string };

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
export const CLIENT = 'client';
export const GUEST = 'guest';
/** The site of those workers. Each is its own pilot. */
export const MANUAL = 'manual';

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

/** Whether a pilot's worker can wait for, and be adopted by, another coordinator. */
export function isAdoptable(link: LinkKind, capabilities: SiteCapabilities): boolean {
  return link !== 'pipe' && !capabilities.endsWithEnclosingJob;
}

/** The variable that marks every process of a pilot, so that they can be found when it ends. */
export const PILOT_MARK = 'DROVER_PILOT';

/** Holds NODE_EXTRA_CA_CERTS while a worker starts: Node is slow to load them, and only tasks may need them. */
export const PUT_ASIDE = 'DROVER_CA_CERTS';

/** Holds `ulimit -Sn` as it was before Node started, since Node raises it. Tasks get that limit back. */
export const OPEN_FILES = 'DROVER_OPEN_FILES';

/** PBS and HTCondor set these to all of a job's CPUs, which each of its tasks would then use. */
export const THREAD_COUNTS = [
  ...['OMP', 'MKL', 'OPENBLAS', 'NUMEXPR', 'JULIA', 'CUBACORES', 'TF'].map((name) => `${name}_NUM_THREADS`),
  'GOMAXPROCS',
  'ROOT_MAX_THREADS',
];
/** Holds the count that they had before `--setup`, by which a worker knows that it is not the user's. */
export const BATCH_THREADS = 'DROVER_BATCH_THREADS';

/** In the folder where an attached worker waits, the script that joins its stdio to that worker. */
export const RELAY_FILE = 'relay';

/** A worker leaves this file beside its access file when it can reach none of that coordinator's addresses. */
export function unreachableFile(accessFile: string, epoch: number): string {
  return `${accessFile}.unreachable.${epoch}`;
}

export const UNREACHABLE_HINT =
  'Give an address that compute nodes can reach with --advertise, or ports that the firewall leaves open with ' +
  '--port FIRST-LAST; check --bind and DROVER_BIND; use --connect attach; or run Drover itself inside a batch job.';
