import type { Grant } from './pilot.ts';
import { MINUTE_MS, SECOND_MS } from './units.ts';

export const BATCH_SYSTEMS = ['slurm', 'htcondor', 'pbs', 'torque', 'lsf', 'sge'] as const;
export type BatchSystem = (typeof BATCH_SYSTEMS)[number];
export const SITE_TYPES = ['local', ...BATCH_SYSTEMS, 'ssh', 'docker', 'allocation'] as const;
/** Nobody asks for `manual`: it is the site of workers that are started by hand. */
export type SiteType = (typeof SITE_TYPES)[number] | 'manual';

/** A batch system's pilots outlive their coordinator, and are polled. The others are its own child processes. */
export function isBatch(type: SiteType): type is BatchSystem {
  return BATCH_SYSTEMS.some((system) => system === type);
}

/** How a worker and its coordinator meet: on the pilot's own pipes, by the worker dialling, or through the site. */
export type LinkKind = 'pipe' | 'tcp' | 'attach';

export const MAX_SLOTS = 4096;

/** A worker has `perCpu` slots for each CPU that it was granted, and `plus` more. */
export interface SlotRule {
  perCpu: number;
  plus: number;
}

export function slotsFor({ perCpu, plus }: SlotRule, cpus: number): number {
  return Math.max(1, Math.floor(perCpu * cpus + 1e-9) + plus);
}

/** The Where options as the user gave them, by flags or in a site's table. This is how they are stored. */
export interface SiteOptions {
  workers?: number;
  slots?: SlotRule;
  cpus?: number;
  memoryBytes?: number;
  gpus?: number;
  walltimeMs?: number;
  graceMs?: number;
  queue?: string;
  account?: string;
  submitArgs?: string[];
  setup?: string;
  nodes?: number;
  launcher?: string;
  /** The text of the user's submit file. */
  submitBase?: string;
  /** What is wrong with its table, which matters only if the site is used. */
  problem?: string;
  submitHost?: string;
  hosts?: string[];
  image?: string;
  sshArgs?: string[];
  node?: string;
  sendNode?: boolean;
  /** A chain: each stands in for the one before it. */
  fallback?: string[];
  fallbackAfterMs?: number;
  tasksPerWorker?: number;
  connect?: 'tcp' | 'attach';
  /** The URL of the server at which workers that dial meet the coordinator. */
  redis?: string;
  scriptBy?: 'stdin' | 'path';
  memoryUnit?: 'kb' | 'mb' | 'gb';
  parallelEnvironment?: string;
  idleTimeoutMs?: number;
  orphanTimeoutMs?: number;
  heartbeatTimeoutMs?: number;
  bind?: string;
  advertise?: string[];
  ports?: [first: number, last: number];
}

/** A `[sites.NAME]` table. */
export interface SiteDefinition extends SiteOptions {
  type: SiteType;
  /** The file that it is in. */
  source: string;
}

export interface WhereOptions extends SiteOptions {
  on?: string[];
  /** The file given with `--config`. */
  config?: string;
  sites?: Record<string, SiteDefinition>;
  /** Local and SSH workers start at once and stay, with their caches, while the pool is open. */
  warm?: boolean;
  /** Local workers dial too, so that they can wait for the next coordinator. */
  lasting?: boolean;
}

export interface Timeouts {
  orphanMs: number;
  heartbeatMs: number;
}

/** A site with its defaults filled in. What is left undefined is left to the site. */
export interface SiteSpec extends Omit<SiteOptions, 'fallback' | 'walltimeMs'> {
  name: string;
  type: SiteType;
  link: LinkKind;
  workers: number;
  /** How many of them it keeps without any demand. */
  standing: number;
  slots: SlotRule;
  slotsAreGiven: boolean;
  /** What its table says of a whole pilot, and tasks cannot change. */
  fixed: Partial<Grant>;
  /** How many of its workers share one machine. */
  sharing: number;
  /** Workers for each pilot. */
  nodes: number;
  walltimeMs: number | null;
  /** The submit file or a submit argument states the walltime, so Drover does not. */
  walltimeIsStated: boolean;
  idleTimeoutMs: number;
  /** It is used only when a site that falls back on it does not deliver. */
  standby: boolean;
  fallback: string | null;
  fallbackAfterMs: number;
  /** The most pilots that one submission can start. */
  arraySize: number;
}

export function timeoutsOf(where: SiteOptions): Timeouts {
  return {
    orphanMs: where.orphanTimeoutMs ?? 10 * MINUTE_MS,
    heartbeatMs: where.heartbeatTimeoutMs ?? 60 * SECOND_MS,
  };
}
