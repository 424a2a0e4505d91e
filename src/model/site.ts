import type { NamedAmounts } from './amounts.ts';
import type { Hardware } from './resources.ts';
import { MINUTE_MS, SECOND_MS } from './units.ts';

/** Each type of site declares its capabilities in sites/types/, and other code tests them in place of the type. */
export interface SiteCapabilities {
  /** Drover starts and kills the site's workers. This is false of workers that a user starts by hand. */
  startsPilots: boolean;
  /** A pilot is a job, with an id that the user can look up, and waits in a queue before it starts. */
  hasQueue: boolean;
  /** The queue fills its gaps with short jobs, so a pilot that asks for less time often starts sooner. */
  backfills: boolean;
  /**
   * The site must be asked what has become of its pilots, and its answers may be late or wrong. A site that is not
   * polled reports each pilot's end by itself, and is always right.
   */
  isPolled: boolean;
  /** The site keeps its pilots when the coordinator dies, so they must be adopted or cancelled. */
  outlivesCoordinator: boolean;
  /** Pilots run inside the batch job that Drover runs in. They all end with that job, which cannot be renewed. */
  endsWithEnclosingJob: boolean;
  /** Each pilot asks for the resources that its tasks need. Otherwise a worker gets what its machine has. */
  sizesPilots: boolean;
  /** A pilot lands on any node that the site picks, on the host that Drover names for it, or always in one place. */
  placement: 'anyNode' | 'namedHost' | 'fixed';
  /** Workers run on the coordinator's host, where they see its files and its local socket. */
  isLocal: boolean;
  /** The worker's program runs from Drover's installation, from a copy in the pool's folder, or is sent on stdin. */
  workerDelivery: 'installed' | 'copied' | 'streamed';
}

/** Gives the object of a sentence that begins with "Try", for pilots that wait long in a site's queue. */
export function describeQueueRemedy({ backfills }: SiteCapabilities): string {
  return backfills ? 'another --queue or a shorter --walltime' : 'fewer CPUs or less memory for each pilot';
}

/** A worker meets its coordinator on the pilot's own pipes, by dialling it, or through a command of the site. */
export type LinkKind = 'pipe' | 'tcp' | 'attach';

export const MAX_SLOTS = 4096;

/** A worker has `perCpu` slots for each CPU that it was granted, and `plus` more. */
export interface SlotRule {
  perCpu: number;
  plus: number;
}

export function countSlots({ perCpu, plus }: SlotRule, cpus: number): number {
  return Math.max(1, Math.floor(perCpu * cpus + 1e-9) + plus);
}

/** These are the Where options as the user gave them, by flags or in a site's table. They are stored in this form. */
export interface SiteOptions {
  workers?: number;
  slots?: SlotRule;
  cpus?: number;
  memoryBytes?: number;
  gpus?: number;
  /** Each worker has these named resources. */
  resources?: NamedAmounts;
  /** All the workers of the pool have these between them. */
  sharedResources?: NamedAmounts;
  walltimeMs?: number;
  graceMs?: number;
  queue?: string;
  account?: string;
  submitArgs?: string[];
  setup?: string;
  nodes?: number;
  launcher?: string;
  /** This is the text of the user's submit file. */
  submitBase?: string;
  /** This mistake in the site's table matters only if the site is used. */
  problem?: string;
  submitHost?: string;
  hosts?: string[];
  image?: string;
  sshArgs?: string[];
  node?: string;
  sendNode?: boolean;
  /** Each site of this chain stands in for the one before it. */
  fallback?: string[];
  fallbackAfterMs?: number;
  tasksPerWorker?: number;
  connect?: 'tcp' | 'attach';
  /** Workers that dial meet the coordinator at the Redis server of this URL. */
  redis?: string;
  scriptBy?: 'stdin' | 'path';
  memoryUnit?: 'kb' | 'mb' | 'gb';
  parallelEnvironment?: string;
  /** The coordinator runs in batch jobs on this site, and not where the run was submitted. */
  detachTo?: string;
  idleTimeoutMs?: number;
  orphanTimeoutMs?: number;
  heartbeatTimeoutMs?: number;
  bind?: string;
  advertise?: string[];
  ports?: [first: number, last: number];
}

/** A definition is a `[sites.NAME]` table of drover.toml. */
export interface SiteDefinition extends SiteOptions {
  type: string;
  /** The table is in this file. */
  source: string;
}

export interface WhereOptions extends SiteOptions {
  on?: string[];
  /** This file was given with `--config`. */
  config?: string;
  sites?: Record<string, SiteDefinition>;
  /** Workers on sites without a queue start at once and stay, with their caches, while the pool is open. */
  warm?: boolean;
  /** Local workers dial too, so that they can wait for the next coordinator. */
  lasting?: boolean;
}

export interface Timeouts {
  orphanMs: number;
  heartbeatMs: number;
}

/** A spec is a site with its defaults filled in. What is still undefined is left to the site. */
export interface SiteSpec extends Omit<SiteOptions, 'fallback' | 'walltimeMs'> {
  name: string;
  /** Outside sites/, the name of the type is only stored and shown. */
  type: string;
  capabilities: SiteCapabilities;
  link: LinkKind;
  workers: number;
  /** The site keeps this many pilots even without demand. */
  minWorkers: number;
  slots: SlotRule;
  slotsAreGiven: boolean;
  /** The site's table gives a whole pilot these resources, and tasks cannot change them. */
  fixedCapacity: Partial<Hardware>;
  workersPerHost: number;
  /** Each pilot has this many nodes, with a worker on each. */
  nodes: number;
  walltimeMs: number | null;
  /** The submit file or a submit argument states the walltime, so Drover does not. */
  walltimeIsStated: boolean;
  idleTimeoutMs: number;
  /** The site is used only when a site that falls back on it does not deliver. */
  isFallbackOnly: boolean;
  fallback: string | null;
  fallbackAfterMs: number;
  /** One submission can start at most this many pilots. */
  maxArraySize: number;
}

export function resolveTimeouts(where: SiteOptions): Timeouts {
  return {
    orphanMs: where.orphanTimeoutMs ?? 10 * MINUTE_MS,
    heartbeatMs: where.heartbeatTimeoutMs ?? 60 * SECOND_MS,
  };
}

/** These settings only say how a pilot is queued, so one that is running is as good after they have changed. */
const QUEUE_SETTINGS = ['queue', 'account', 'walltimeMs'] as const;
const WORKER_SETTINGS = [
  'setup',
  'submitArgs',
  'submitBase',
  'fixedCapacity',
  'nodes',
  'launcher',
  'node',
  'link',
  'redis',
  'image',
  'workersPerHost',
] as const;

/** Says in which ways the pilots of one spec would differ from those of another, which is undefined if it is not in use. */
export function comparePilots(
  a: SiteSpec | undefined,
  b: SiteSpec | undefined,
): Record<'queueing' | 'slots' | 'worker', boolean> {
  const differs = (key: keyof SiteSpec): boolean => JSON.stringify(a?.[key]) !== JSON.stringify(b?.[key]);
  return { queueing: QUEUE_SETTINGS.some(differs), slots: differs('slots'), worker: WORKER_SETTINGS.some(differs) };
}
